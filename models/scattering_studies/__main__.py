import sys
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from typer import Argument, Option

from drivewatch.codegen.errors import DrivewatchError
from drivewatch.codegen.output import OutputFolder
from drivewatch.host.bundle import read_bundle
from drivewatch.host.frontend.lifting import TAP_BITS
from drivewatch.host.frontend.scatter import Scatter
from drivewatch.host.options import Output
from drivewatch.host.resolve import find_bundle
from drivewatch.models.scattering_studies import bearings, circuits
from drivewatch.models.scattering_studies.plot import draw_wavelets
from drivewatch.models.scattering_studies.trials import papers_method
from drivewatch.models.studies import markdown

app = typer.Typer(help="The scattering paper's comparisons, and harder ones. Tables are printed in Markdown.")
Cwru = Annotated[Path, Argument(help="The folder of CWRU's recordings.")]


@app.command()
def loads(cwru: Cwru, seeds: Annotated[int, Option(min=1, help="Searches for each task.")] = 3) -> None:
    """Train at two loads and test at the other two, with learned and with fixed wavelets."""
    print(markdown(bearings.across_loads(cwru, seeds)))


@app.command()
def sizes(cwru: Cwru) -> None:
    """Test on a size of fault, and so on bearings, that training never saw."""
    print(markdown(bearings.unseen_size(cwru)))


@app.command()
def circuit(name: Annotated[str, Argument(help="sallen-key or forward-converter.")]) -> None:
    """Show which faults mimic one another, and score fixed wavelets."""
    recipe, split = papers_method(name)
    print(markdown(circuits.mimics(recipe)), markdown(circuits.alternatives(recipe, split)), sep="\n")


@app.command()
def losses(name: Annotated[str, Argument(help="sallen-key or forward-converter.")]) -> None:
    """Show how much the averaging, int8 and a linear SVM each lose."""
    print(markdown(circuits.losses(*papers_method(name))))


@app.command()
def further(
    name: Annotated[str, Argument(help="sallen-key or forward-converter.")],
    seeds: Annotated[int, Option(min=1, help="Each gives four times as many circuits as the test has.")] = 2,
) -> None:
    """Score the shipped monitor on more circuits than its test has."""
    print(markdown(circuits.further_circuits(read_bundle(find_bundle(name)).monitor, seeds)))


@app.command()
def plot(models: Annotated[list[str], Argument(help="Monitors or bundles.")], output: Output) -> None:
    """Draw their wavelets into wavelets.png."""
    monitors = [read_bundle(find_bundle(model)).monitor for model in models]
    learned = {
        monitor.recipe.name: np.concatenate([stage.predict, stage.update]) / 2**TAP_BITS
        for monitor in monitors
        for stage in monitor.frontend.stages
        if isinstance(stage, Scatter)
    }
    with OutputFolder(output, "study").writing() as folder:
        draw_wavelets(learned).savefig(folder / "wavelets.png", dpi=80)


if __name__ == "__main__":
    try:
        app()
    except (DrivewatchError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(getattr(error, "exit_status", 2))
