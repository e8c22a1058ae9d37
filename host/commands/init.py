import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from drivewatch.host.options import Json, Trust, command_line, listed

FEW = 5


def init(
    folder: Annotated[Path, Argument(help="The folder to write recipe.toml in.")],
    data: Annotated[Path | None, Option(help="A folder of captures to make the recipe for.")] = None,
    template: Annotated[
        str | None, Option("--from", metavar="MONITOR", help="A shipped monitor to start from.")
    ] = None,
    rate_hz: Annotated[
        float | None, Option("--rate", metavar="HZ", help="The rate of captures that state none.")
    ] = None,
    channels: Annotated[str, Option(metavar="A,B", help="The channels to use; by default up to 16 that vary.")] = "",
    columns: Annotated[str, Option(metavar="A,B", help="A name for each column of numbers.")] = "",
    files: Annotated[str, Option(metavar="PATTERN,..", help="The captures to use; by default all.")] = "",
    ignore: Annotated[str, Option(metavar="PATTERN,..", help="Files and folders to leave out.")] = "",
    paths: Annotated[
        str,
        Option(metavar="PATTERN", help="How each path ends, with labels and groups in braces: '{fault}_{load}_*.csv'."),
    ] = "",
    stretches: Annotated[
        list[str] | None,
        Option(
            "--stretch",
            metavar="LABEL=START:STOP",
            help="Label these rows of each file, as in healthy=:128, ignore=128:167 or faulty=2.5s:. Repeatable.",
        ),
    ] = None,
    labels: Annotated[str, Option(metavar="A,B", help="The columns, or fields of --paths, that hold labels.")] = "",
    group: Annotated[
        str, Option(metavar="NAME", help="The manifest's column, or the field of --paths, of machines, runs or loads.")
    ] = "",
    healthy: Annotated[str, Option(metavar="CLASS", help="Learn this class alone, for an anomaly monitor.")] = "",
    trust: Trust = False,
    as_json: Json = False,
) -> None:
    """Start a recipe, from a look at your captures or from a shipped monitor."""
    from drivewatch.host import api

    lists = {"channels": channels, "columns": columns, "files": files, "ignore": ignore, "labels": labels}
    names: dict[str, Any] = {key: list(filter(None, listed(text))) for key, text in lists.items()}
    given = {"paths": paths, "stretches": stretches or (), "group": group, "healthy": healthy, **names}
    report = api.init(folder, data=data, template=template, rate_hz=rate_hz, trust=trust, **given)
    print(json.dumps(report) if as_json else "\n".join(_lines(report, folder)))


def _lines(report: dict[str, Any], folder: Path) -> Iterator[str]:
    from drivewatch.host.data.audit import account_lines

    if "captures" in report:
        yield f"Found {report['captures']} capture(s) at {_range(report['captured_hz'])} Hz."
        yield f"  Labels: {report['labels']}."
        for head, classes in report["seconds"].items():
            yield f"  {head}: " + ", ".join(f"{name} ({seconds:.5g} s)" for name, seconds in classes.items())
        if len(report["seconds"]) > 1:
            yield "  The monitor will answer each of these. To keep fewer, name them in --labels."
        if report["fundamental_hz"]:
            phases = "".join(f"; {', '.join(names)} are phases" for names in report["phases"])
            yield f"  A fundamental of {_range(report['fundamental_hz'], 3)} Hz{phases}."
        yield from (f"  Left out {name}: {reason}." for name, reason in report["left_out"].items())
    if len(report.get("front_ends", ())) > 1:
        yield f"train will choose among {len(report['front_ends'])} front ends, from {report['front_end']} on."
    yield (
        f"{'An anomaly monitor' if report['anomaly_monitor'] else 'A classifier'} on {', '.join(report['channels'])}: "
        f"{report['rate_hz']} Hz, full scale {_full_scales(report)}, records of {report['record_s']:.3g} s."
    )
    if report["acquisition"] == "orders":
        yield "It tracks orders, so a record is a number of turns of the shaft, and is shorter at higher speeds."
    if "account" in report:
        yield report["split"]
        yield from account_lines(report["account"])
    if report.get("fewest_recordings", FEW) < FEW:
        yield f"A class has under {FEW} recordings. More, from other days and loads, make the score worth trusting."
    here = folder if folder.is_absolute() or not folder.parts else f"./{folder}"
    recipe, bundle, firmware = (f"{here}/{name}" for name in ("recipe.toml", "bundle", "firmware"))
    yield f"Wrote {report['recipe']}. Next:"
    yield "  " + command_line("train", recipe, "-o", bundle)
    yield "  " + command_line("build", bundle, "--board", "nucleo-g474re", "-o", firmware)


def _full_scales(report: dict[str, Any]) -> str:
    scales, offsets = report["full_scale"], report["offset"]
    if not isinstance(scales, dict) and not offsets:
        return f"{scales:g}"
    texts = []
    for name in report["channels"]:
        scale, offset = (each.get(name) if isinstance(each, dict) else each for each in (scales, offsets))
        texts.append(f"{scale:g} about {offset:.10g} ({name})" if offset else f"{scale:g} ({name})")
    return ", ".join(texts)


def _range(ends: list[float], digits: int = 7) -> str:
    return " to ".join(dict.fromkeys(f"{end:.{digits}g}" for end in ends))
