import json
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from drivewatch.host.options import Json, Machine, listed


def diagnose(
    model: Annotated[str, Argument(help="A shipped monitor's name or a bundle's folder.")],
    capture: Annotated[Path, Argument(help="A recording, in physical units.")],
    reference: Annotated[
        Path | None,
        Option(metavar="PATH", help="The same unit when healthy: a capture, a folder of them or a stored record."),
    ] = None,
    save_reference: Annotated[
        Path | None, Option(metavar="FILE", help="Write the commissioning record of --reference.")
    ] = None,
    rate_hz: Annotated[float | None, Option("--rate", metavar="HZ", help="Override the captures' sample rate.")] = None,
    channels: Annotated[str, Option(metavar="A,B", help="The channels to use, in the recipe's order.")] = "",
    machine: Machine = None,
    on: Annotated[Literal["host", "renode"], Option(help="Run the Python monitor, or its firmware.")] = "host",
    periods: Annotated[
        int | None,
        Option(metavar="N", min=1, help="For a monitor that averages: the periods in a record. By default, all."),
    ] = None,
    timeline: Annotated[bool, Option("--timeline", help="Give the verdict and the score of every record.")] = False,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Write the timeline as CSV.")] = None,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draw the timeline, as .png or .svg.")] = None,
    as_json: Json = False,
) -> None:
    """Give the monitor's verdict at the end of a capture, or for each of its records."""
    from drivewatch.host import api
    from drivewatch.host.reports.timeline import timeline_lines

    report = api.diagnose(
        model,
        capture,
        reference=reference,
        save_reference=save_reference,
        rate_hz=rate_hz,
        channels=listed(channels),
        machine=machine or (),
        on=on,
        periods=periods,
        timeline=timeline,
        csv=csv,
        plot=plot,
    )
    if as_json:
        print(json.dumps(report))
        return
    status, verdict, remarks = report["status"], report["verdict"], report["remarks"]
    print(f"{status}: {report['explanation']}" if report["reason"] else status)
    for label in verdict | remarks:
        parts = [verdict[label] or "cannot be judged"] if label in verdict else []
        if alike := [name for name in report.get("groups", {}).get(label, []) if name != verdict[label]]:
            parts.append(f"which cannot be told from {' or '.join(alike)}")
        print(f"  {label}: {', '.join([*parts, remarks[label]] if label in remarks else parts)}")
    if "timeline" in report:
        print("", *timeline_lines(report["timeline"]), "", sep="\n")
    for note in report["notes"]:
        print(f"Note: {note}")
    caveat = " The monitor was trained on simulated data." if report["trained_on"] == "simulated" else ""
    print(f"Judged on {report['seconds']:.5g} s at the end of {capture}, read at {report['rate_hz']:.7g} Hz.{caveat}")
    for path in filter(None, (csv, plot)):
        print(f"Wrote {path}")
