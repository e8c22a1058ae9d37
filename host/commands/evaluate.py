import json
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from drivewatch.codegen.errors import InputError
from drivewatch.host.options import Json


def evaluate(
    model: Annotated[str, Argument(help="A shipped monitor's name or a bundle's folder.")],
    data: Annotated[Path | None, Option(help="A folder of labelled captures, in place of the simulator.")] = None,
    split: Annotated[
        Literal["test", "validation", "train", "all"],
        Option(help="The part to score. `all` is for recordings that training never saw."),
    ] = "test",
    changes: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting of the simulator, in TOML.")
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="DIR", help="Draw an anomaly monitor's scores into this folder.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Score the int8 monitor, front end included, on held-out data. A refusal counts as wrong."""
    from drivewatch.codegen.output import output_folder
    from drivewatch.host.anomaly import anomaly_lines
    from drivewatch.host.bundle import read_bundle
    from drivewatch.host.dataset import load_dataset, with_simulator
    from drivewatch.host.evaluation import evaluate_monitor
    from drivewatch.host.resolve import find_bundle

    monitor = read_bundle(find_bundle(model)).monitor
    if plot and not monitor.recipe.finds_anomalies:
        raise InputError(f"--plot is for anomaly monitors, and {monitor.recipe.name} is a classifier")
    if changes and data:
        raise InputError("--set changes the simulator, which --data replaces; give one of them")
    recipe = with_simulator(monitor.recipe, changes) if changes else monitor.recipe
    scores = evaluate_monitor(monitor, load_dataset(recipe, None if split == "all" else split, data))
    if plot:
        from drivewatch.host.anomaly_plot import draw_scores

        with output_folder(plot) as folder:
            draw_scores(scores["anomalies"], recipe.name).savefig(folder / "anomalies.png")
    origin = "captures" if data else "simulated"
    if as_json:
        print(json.dumps({"monitor": monitor.recipe.name, "data": origin, "split": split, **scores}))
        return
    print(
        f"{monitor.recipe.name}: accuracy {scores['accuracy']:.2%} on {scores['records']} records ({split}, {origin})"
    )
    if recipe.ambiguous:
        print(f"  with {'; '.join(map(', '.join, recipe.ambiguous))} taken as one: {scores['group_accuracy']:.2%}")
    for name, row in scores["confusion"].items():
        mistakes = "".join(f"; {count} read as {read}" for read, count in row.items() if read != name)
        print(f"  {name}: {row.get(name, 0)} of {sum(row.values())} right{mistakes}")
    for reason, count in scores["refused"].items():
        print(f"  refused as {reason}: {count} records")
    if "anomalies" in scores:
        print("", *anomaly_lines(scores["anomalies"]), sep="\n")
