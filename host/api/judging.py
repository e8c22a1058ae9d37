"""Runs a trained monitor on captures, and reports on it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import PositiveInt

from drivewatch.codegen.errors import InputError
from drivewatch.host.api.arguments import Place, Result, as_name, as_path, as_text, checked

if TYPE_CHECKING:
    from drivewatch.host.captures.capture import Capture

Samples = np.ndarray | Mapping[str, np.ndarray]
"""In physical units: [samples, channels] in the recipe's order, or a column for each channel by name."""
Facts = Mapping[str, float | str] | Sequence[str]
"""Facts of the machine, by name or as the command line's KEY=VALUE."""


@checked
def evaluate(
    model: Place,
    *,
    data: Place | None = None,
    split: Literal["test", "validation", "train", "new", "all"] = "test",
    changes: Sequence[str] = (),
    plot: Place | None = None,
    trust: bool = False,
) -> Result:
    """The int8 monitor's `accuracy` and `confusion`. `changes` replace settings of its simulator, in TOML."""
    from drivewatch.host.evaluation.evaluate import evaluate_bundle

    return evaluate_bundle(as_name(model), as_path(data), split=split, changes=changes, plot=as_path(plot))


@checked
def diagnose(
    model: Place,
    capture: Place | Samples,
    *,
    reference: Place | Samples | None = None,
    save_reference: Place | None = None,
    rate_hz: float | None = None,
    channels: Sequence[str] = (),
    on: Literal["host", "renode"] = "host",
    machine: Facts = (),
    periods: PositiveInt | None = None,
    timeline: bool = False,
    csv: Place | None = None,
    plot: Place | None = None,
) -> Result:
    """The `status` and `verdict` at the end of a capture. An array states no rate, so it needs `rate_hz`.

    `timeline` adds those of every record. `csv` and `plot` name files for it, and imply it.
    """
    from drivewatch.host.deploy.diagnose import diagnose_capture
    from drivewatch.host.reports.timeline import check_outputs, write_timeline

    check_outputs(as_path(csv), as_path(plot))
    when_new = None if reference is None else _capture(reference, "the reference array", rate_hz)
    recording = _capture(capture, "the array", rate_hz)
    diagnosis = diagnose_capture(
        as_name(model),
        recording,
        reference=when_new,
        save_reference=as_path(save_reference),
        rate_hz=rate_hz,
        channels=channels,
        on=on,
        machine=machine,
        periods=periods,
        timeline=timeline or bool(csv or plot),
    )
    write_timeline(diagnosis, as_path(csv), as_path(plot))
    return diagnosis


@checked
def learn(
    model: Place,
    sources: Sequence[Place | Samples] = (),
    *,
    output: Place | None = None,
    rate_hz: float | None = None,
    channels: Sequence[str] = (),
    machine: Facts = (),
    on: Literal["host", "renode"] = "host",
) -> Result:
    """Learn a unit's record from healthy captures or folders, and give its `coverage`.

    If the first source is a stored record, the others are added to it.
    """
    from drivewatch.host.deploy.learn import learn_unit

    given = [_capture(source, f"array {number}", rate_hz) for number, source in enumerate(sources, 1)]
    return learn_unit(
        as_name(model), given, as_path(output), rate_hz=rate_hz, channels=channels, machine=machine, on=on
    )


@checked
def report(
    model: Place, output: Place, *, data: Place | None = None, board: Place | None = None, trust: bool = False
) -> Result:
    """Write the monitor's HTML report to the file `output`. `data` gives the signals that it draws."""
    from drivewatch.host.reports.bundle_report import write_report

    return write_report(as_name(model), Path(output), as_path(data), as_text(board))


def _capture(given: Place | Samples, name: str, rate_hz: float | None) -> "Path | Capture":
    from drivewatch.host.captures.capture import Capture

    if isinstance(given, str | Path):
        return Path(given)
    if rate_hz is None:
        raise InputError(f"{name} states no rate; give rate_hz")
    if isinstance(given, Mapping):
        columns = dict(given)
    elif given.ndim == 1 or (given.ndim == 2 and given.shape[1] <= len(given)):
        columns = {str(number): column for number, column in enumerate(np.atleast_2d(given.T), 1)}
    else:
        raise InputError(f"{name} has the shape {given.shape}, and not samples by channels")
    if not columns or any(each.ndim != 1 or each.dtype.kind not in "iuf" or not each.size for each in columns.values()):
        raise InputError(f"{name} must give each channel as one column of real numbers")
    return Capture(Path(name), columns, named=isinstance(given, Mapping), rate_hz=rate_hz)
