"""What `learn` does: a unit's record from its healthy captures, and the operating points that the record covers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from drivewatch.codegen.errors import InputError
from drivewatch.host.bundle import read_bundle
from drivewatch.host.deploy.commissioning import Source, commission, firmware_on, save_record
from drivewatch.host.frontend.machine import Given, given_facts
from drivewatch.host.resolve import find_bundle


def learn_unit(
    model: str,
    sources: Sequence[Source],
    output: Path | None = None,
    *,
    rate_hz: float | None = None,
    channels: Sequence[str] = (),
    machine: Given = (),
    on: Literal["host", "renode"] = "host",
) -> dict[str, Any]:
    """What `drivewatch learn --json` prints. Without sources, the record is that of the training machine."""
    bundle = read_bundle(find_bundle(model))
    monitor, name, trained = bundle.monitor, bundle.monitor.recipe.name, bundle.monitor.frontend.trained_reference
    if not (learner := monitor.learner):
        raise InputError(
            f"{name} does not learn its unit; `init` makes a monitor that does from healthy captures alone"
        )
    facts = given_facts(monitor.recipe.facts, machine)
    if sources:
        with firmware_on(on, bundle) as firmware:
            record, notes = commission(monitor, sources, rate_hz, channels, firmware, facts)
    elif trained is not None:
        record, notes = learner.pack(trained, 0), ["this is the normal of the machine that the monitor was trained on"]
    else:
        raise InputError(f"{name} holds no unit's normal; name a capture of the unit when healthy, or its record")
    if output:
        save_record(output, record)
    reference, count = learner.unpack(record)
    return {
        "monitor": name,
        "on": on,
        "learned_from": count,
        "coverage": learner.coverage(reference),
        "record": str(output) if output else None,
        "record_bytes": len(record),
        "notes": notes,
    }
