import json
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from drivewatch.codegen.errors import InputError
from drivewatch.host.options import Json


def diagnose(
    model: Annotated[str, Argument(help="A shipped monitor's name or a bundle's folder.")],
    capture: Annotated[Path, Argument(help="A .npy, .npz, .mat or .csv file, in physical units.")],
    reference: Annotated[
        Path | None, Option(metavar="FILE", help="The same unit when new: a capture or its commissioning record.")
    ] = None,
    save_reference: Annotated[
        Path | None, Option(metavar="FILE", help="Write the commissioning record of --reference.")
    ] = None,
    rate: Annotated[float | None, Option(metavar="HZ", help="The captures' rate, whatever they state.")] = None,
    channels: Annotated[str, Option(metavar="A,B", help="The channels to use, in the recipe's order.")] = "",
    on: Annotated[Literal["host", "renode"], Option(help="Run the Python monitor, or its firmware.")] = "host",
    as_json: Json = False,
) -> None:
    """Give the monitor's verdict as it stands at the end of a capture."""
    from drivewatch.host.alarm import AT_BOUND
    from drivewatch.host.bundle import read_bundle
    from drivewatch.host.captures.readers import read_capture
    from drivewatch.host.captures.sampling import capture_rate_hz, choose_channels, to_streams
    from drivewatch.host.commissioning import load_reference
    from drivewatch.host.diagnosis import deciding, estimates_report
    from drivewatch.host.resolve import find_bundle

    bundle = read_bundle(find_bundle(model))
    monitor, recipe = bundle.monitor, bundle.monitor.recipe
    names = [name.strip() for name in channels.split(",")] if channels else []
    if reference and not recipe.needs_reference:
        raise InputError(f"{recipe.name} uses no reference; leave out --reference")
    if save_reference and not reference:
        raise InputError("--save-reference needs --reference, the capture of the unit when new")
    when_new = load_reference(monitor, reference, rate, names, save_reference) if reference else None
    recording = read_capture(capture, recipe.data.layout)
    stream = deciding(monitor, to_streams(recording, recipe, rate, names))
    if on == "renode":
        from drivewatch.host.emulate import run_on_renode

        result = run_on_renode(bundle, stream, when_new)
    else:
        result = monitor.run(stream, when_new)

    verdict = monitor.verdict(result.classes)
    report: dict[str, Any] = {
        "status": result.status,
        "reason": result.reason.name.lower() if result.reason else None,
        "verdict": verdict,
        **({"groups": {head: recipe.group_of(name) for head, name in verdict.items()}} if recipe.ambiguous else {}),
        **estimates_report(recipe, result),
        **({"obas": None if result.obas is None else result.obas / AT_BOUND} if recipe.finds_anomalies else {}),
        "logits": None if result.logits is None else result.logits.tolist(),
        "monitor": recipe.name,
        "trained_on": bundle.metrics["data"],
        "on": on,
        "channels": choose_channels(recording, recipe, names),
        "rate_hz": capture_rate_hz(recording, recipe, rate),
        "seconds": len(stream.counts) / recipe.sensor.rate_hz,
    }
    if as_json:
        print(json.dumps(report))
        return
    print(f"{result.status}: {result.reason.explanation}" if result.reason else result.status)
    for head in report.get("estimates") or verdict:
        parts = [verdict[head]] if verdict else []
        if verdict and (alike := [name for name in recipe.group_of(verdict[head]) if name != verdict[head]]):
            parts.append(f"which cannot be told from {' or '.join(alike)}")
        if report.get("estimates"):
            parts.append(
                f"{report['estimates'][head]:+} +- {report['estimate_sigmas'][head]} {report['estimate_unit']}"
            )
        print(f"  {head}: {', '.join(parts)}")
    if report.get("obas") is not None:
        print(f"  out-of-bounds score of the last window: {report['obas']:.2f}")
    caveat = " The monitor was trained on simulated data." if report["trained_on"] == "simulated" else ""
    print(f"Judged on {report['seconds']:.5g} s of {capture}, read at {report['rate_hz']:.7g} Hz.{caveat}")
