"""From captures to a trained monitor."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import PositiveInt

from drivewatch.host.api.arguments import Place, Result, as_name, as_path, as_text, checked


@checked
def inspect(
    capture: Place,
    *,
    plot: bool = False,
    picture: Place | None = None,
    rate_hz: float | None = None,
    columns: Sequence[str] = (),
    rows: Literal["samples", "channels", "cycles"] = "samples",
    decimal: Literal[".", ","] | None = None,
) -> Result:
    """What a capture holds: `samples`, `rate_hz`, and `channels` with their names, units and ranges."""
    from drivewatch.host.captures.inspect import inspect_capture

    return inspect_capture(
        Path(capture), plot=plot, picture=as_path(picture), rate_hz=rate_hz, columns=columns, rows=rows, decimal=decimal
    )


@checked
def init(
    folder: Place,
    *,
    data: Place | None = None,
    template: str | None = None,
    rate_hz: float | None = None,
    channels: Sequence[str] = (),
    columns: Sequence[str] = (),
    files: Sequence[str] = (),
    ignore: Sequence[str] = (),
    paths: str = "",
    stretches: Sequence[str] = (),
    labels: Sequence[str] = (),
    group: str = "",
    healthy: str = "",
    trust: bool = False,
) -> Result:
    """Write a recipe into `folder`, from a look at `data` or from the shipped monitor named by `template`."""
    from drivewatch.host.autorecipe.init import init_recipe

    return init_recipe(
        Path(folder),
        data=as_path(data),
        template=template,
        rate_hz=rate_hz,
        channels=channels,
        columns=columns,
        files=files,
        ignore=ignore,
        paths=paths,
        stretches=stretches,
        labels=labels,
        group=group,
        healthy=healthy,
    )


@checked
def simulate(recipe: Place, output: Place, *, cases: PositiveInt = 40, trust: bool = False) -> Result:
    """Write up to `cases` labelled captures from the recipe's simulator into `output`."""
    from drivewatch.host.data.simulation import simulate_recipe

    return simulate_recipe(as_name(recipe), Path(output), cases)


@checked
def train(recipe: Place, output: Place, *, data: Place | None = None, trust: bool = False) -> Result:
    """Train, quantize and score a monitor, and write its bundle and report into `output`."""
    from drivewatch.host.training import train_recipe

    return train_recipe(as_name(recipe), Path(output), as_path(data))


@checked
def sweep(
    recipe: Place,
    output: Place | None = None,
    *,
    data: Place | None = None,
    vary: Sequence[str] = (),
    search: bool | None = None,
    trials: PositiveInt = 12,
    flash: PositiveInt | None = None,
    ram: PositiveInt | None = None,
    cycles: PositiveInt | None = None,
    board: Place | None = None,
    storage: str | None = None,
    trust: bool = False,
) -> Result:
    """Train variants of a recipe, and write the most accurate that fits the budgets `flash`, `ram` and `cycles`."""
    from drivewatch.host.training import require_libraries

    require_libraries("optuna")
    from drivewatch.host.training.sweep.run import sweep_recipe

    return sweep_recipe(
        as_name(recipe),
        as_path(output),
        data=as_path(data),
        vary=vary,
        search=search,
        trials=trials,
        flash=flash,
        ram=ram,
        cycles=cycles,
        board=as_text(board),
        storage=storage,
    )
