import json
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from drivewatch.codegen.errors import InputError
from drivewatch.host.options import Json

if TYPE_CHECKING:
    from drivewatch.host.captures.capture import Capture

SHOWN = 20


def inspect(
    capture: Annotated[Path, Argument(help="A recording, or a part of one such as runs.zip/1.csv or rig.mat/run1.")],
    picture: Annotated[Path | None, Argument(help="A new .png, .svg or .pdf file for --plot.")] = None,
    plot: Annotated[bool, Option("--plot", help="Draw it; by default to its name with .png, in this folder.")] = False,
    rate: Annotated[float | None, Option(metavar="HZ", help="Its rate, whatever it states.")] = None,
    columns: Annotated[str, Option(metavar="A,B", help="A name for each column of numbers.")] = "",
    rows: Annotated[Literal["samples", "channels", "cycles"], Option(help="What a row is.")] = "samples",
    decimal: Annotated[Literal[".", ","] | None, Option(help="Its decimal sign, where that is ambiguous.")] = None,
    as_json: Json = False,
) -> None:
    """Say what a capture holds: its channels, units, rate and gaps."""
    from dataclasses import replace

    from drivewatch.host.captures.layout import Layout
    from drivewatch.host.captures.readers import read_capture

    if rate is not None and not 0 < rate < float("inf"):
        raise InputError(f"--rate is {rate:g}, but must be above 0")
    if picture and (picture.exists() or picture.suffix.lower() not in (".png", ".svg", ".pdf")):
        raise InputError(f"{picture} cannot take the picture; name a .png, .svg or .pdf file that does not exist yet")
    names = [name.strip() for name in columns.split(",")] if columns else []
    recording = read_capture(capture, Layout(columns=names, rows=rows, decimal=decimal))
    recording = replace(recording, rate_hz=rate or recording.rate_hz)
    report = _describe(recording)
    if plot or picture:
        report["plot"] = str(_draw(recording, picture))
    print(json.dumps(report) if as_json else _text(report))


def _describe(capture: "Capture") -> dict[str, Any]:
    from drivewatch.host.captures.columns import extremes

    unnamed_time = f"channel {capture.possible_time} climbs as time would; if it is, call it time_s with --columns"
    return {
        "samples": capture.samples,
        "rate_hz": capture.rate_hz,
        "channels": [
            {"name": name, "unit": capture.units.get(name), "samples": len(column)}
            | dict(zip(("min", "max", "missing"), extremes(column), strict=True))
            for name, column in capture.channels.items()
        ],
        "gaps": list(capture.gaps),
        "labels": {name: list(dict.fromkeys(text for _, text in changes)) for name, changes in capture.labels.items()},
        "problem": capture.problem or None,
        "notes": [*capture.notes, *[unnamed_time] * bool(capture.possible_time)],
    }


def _draw(capture: "Capture", target: Path | None) -> Path:
    import io

    from drivewatch.host.captures.plot import draw

    free = (Path(f"{capture.path.stem}{f'-{number}' * (number > 1)}.png") for number in count(1))
    target = target or next(path for path in free if not path.exists())
    draw(capture).savefig(image := io.BytesIO(), format=target.suffix[1:].lower())
    with target.open("xb") as file:
        file.write(image.getvalue())
    return target


def _text(report: dict[str, Any]) -> str:
    samples, rate_hz, gaps = report["samples"], report["rate_hz"], report["gaps"]
    lines = [
        f"{samples} samples" + (f" at {rate_hz:.7g} Hz, {samples / rate_hz:.4g} s" if rate_hz else ", rate unknown")
    ]
    table = [["channel", "unit", "min", "max", ""]]
    for one in report["channels"]:
        bounds = ("-" if one[end] is None else f"{one[end]:.6g}" for end in ("min", "max"))
        remarks = [f"{one['samples']} samples"] * (one["samples"] != samples)
        remarks += [f"{one['missing']} missing"] * bool(one["missing"])
        table.append([one["name"], one["unit"] or "-", *bounds, ", ".join(remarks)])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines += ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
    lines += [f"Labels in {name}: {_some(texts)}" for name, texts in report["labels"].items()]
    lines += [f"Gaps before samples {_some([gap + 1 for gap in gaps])}"] * bool(gaps)
    lines += [f"Note: {note}" for note in report["notes"]]
    lines += [f"No monitor can use it as it is: {report['problem']}"] * bool(report["problem"])
    lines += [f"Drawn in {report['plot']}"] if "plot" in report else []
    return "\n".join(lines)


def _some(items: list[Any]) -> str:
    return ", ".join(map(str, items[:SHOWN])) + f" and {len(items) - SHOWN} more" * (len(items) > SHOWN)
