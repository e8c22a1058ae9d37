"""Trains bearing-orders once for each rig left out, and scores it on that rig beside the plain rule.

Run as `OMP_NUM_THREADS=1 python -m drivewatch.models.bearing_orders.folds FOLDER`, with the folder of the rigs.
"""

import sys
from collections.abc import Mapping, Sequence
from operator import itemgetter
from pathlib import Path

import numpy as np

from drivewatch.codegen.errors import DrivewatchError
from drivewatch.host.captures.capture import Capture
from drivewatch.host.captures.columns import Column
from drivewatch.host.captures.sampling import to_stream
from drivewatch.host.data.dataset import Dataset, load_dataset
from drivewatch.host.monitor import Monitor
from drivewatch.host.recipe import Recipe, read_recipe
from drivewatch.host.recipe.data import PARTS, Part
from drivewatch.host.resolve import find_recipe
from drivewatch.host.training.fit import create_network
from drivewatch.host.training.learned import prepare
from drivewatch.host.training.pipeline import learn
from drivewatch.models.bearing_orders.plain import rule_scores
from drivewatch.models.bearing_orders.rigs import RIGS, Measured, along_a_ramp, read_rigs
from drivewatch.models.bearing_orders.simulator import CLASSES
from drivewatch.models.studies import Rows, markdown

RAMP = 0.3
REFUSED = ""
Verdicts = list[tuple[Measured, str]]


def without(recipe: Recipe, parts: Mapping[Part, Dataset], rigs: Sequence[str]) -> Monitor:
    """The monitor, trained and validated on nothing from those rigs."""

    def kept(dataset: Dataset) -> Dataset:
        spans = [each.records for each in dataset.origins if each.conditions["rig"] not in rigs]
        return dataset[np.r_[*spans]]

    return learn(recipe, create_network(recipe), prepare(recipe, {part: kept(parts[part]) for part in parts})).monitor


def verdicts(monitor: Monitor, record: Measured, ramp: float = 0) -> list[str]:
    """The verdict on each 32 turns, as `diagnose --timeline` gives them."""
    samples, rpm = along_a_ramp(record.samples, record.rpm, ramp)
    channels: dict[str, Column] = {"acceleration": samples, "rpm": rpm}
    capture = Capture(Path(record.name), channels, True, monitor.recipe.sensor.rate_hz, conditions=record.bearing.facts)
    results = monitor.follow(to_stream(capture, monitor.recipe).records(monitor.frontend.acquisition))
    return [monitor.verdict(result.classes).get("fault") or REFUSED for result in results]


def rule_verdicts(records: Sequence[Measured], rate_hz: int) -> dict[str, Verdicts]:
    """At the two lowest thresholds that keep healthy records quiet. They are chosen in view of all the records."""
    scores = [
        rule_scores(each.samples, np.arange(len(each.samples)) * each.rpm / 60 / rate_hz, each.bearing, each.top)
        for each in records
    ]
    found = [(each, *max(own.items(), key=itemgetter(1))) for each, own in zip(records, scores, strict=True)]
    seeded = sorted(height for each, _, height in found if each.fault == "healthy" and each.hour is None)
    early = max(height for each, _, height in found if each.fault == "healthy" and each.hour is not None)
    return {
        f"Plain rule at {limit:.1f} dB": [
            (each, place if height > limit else "healthy") for each, place, height in found
        ]
        for limit in (seeded[-2], early)
    }


def rows(method: str, judged: Verdicts) -> Rows:
    groups = {name: [(each.fault, read) for each, read in judged if each.hour is None] for name in CLASSES}
    groups = {name: [pair for pair in pairs if pair[0] == name] for name, pairs in groups.items()}
    groups["Faults at no order"] = [(each.fault, read) for each, read in judged if not each.shows]
    for name, fault in ("IMS, to hour 85", "healthy"), ("IMS, from hour 95", "outer_race"):
        groups[name] = [(fault, read) for each, read in judged if each.hour is not None and each.fault == fault]
    return [
        {
            "Method": method,
            "Records": name,
            "Right": sum(read == true for true, read in pairs),
            "No verdict": sum(read == REFUSED for _, read in pairs),
            "Called healthy": sum(read == "healthy" != true for true, read in pairs),
            "Wrong place": sum(read not in (true, "healthy", REFUSED) for true, read in pairs),
        }
        for name, pairs in groups.items()
    ]


def main(folder: Path) -> None:
    recipe = read_recipe(find_recipe("bearing-orders"))
    data = recipe.data.model_copy(update={"augment": recipe.data.augment | {"rigs": str(folder.resolve())}})
    recipe = recipe.model_copy(update={"data": data})
    records = read_rigs(folder.resolve(), recipe.sensor.rate_hz)
    parts = {part: load_dataset(recipe, part) for part in PARTS[:2]}
    monitors, simulated = {rig: without(recipe, parts, [rig]) for rig in RIGS}, without(recipe, parts, RIGS)
    steady = [(each, verdicts(monitors[each.rig], each)) for each in records]
    methods = {
        "Rig left out": [(each, found[-1]) for each, found in steady],
        "The same, along a ramp": [(each, verdicts(monitors[each.rig], each, RAMP)[-1]) for each in records],
        "The same, every 32 turns": [(each, read) for each, found in steady for read in found],
        "Simulation alone": [(each, verdicts(simulated, each)[-1]) for each in records],
    } | rule_verdicts(records, recipe.sensor.rate_hz)
    print(markdown([row for method, judged in methods.items() for row in rows(method, judged)]))
    for each, read in methods["Rig left out"]:
        if each.shows and read != each.fault:
            print(f"{each.name}{'' if each.hour is None else f' at {each.hour:.1f} h'}: {read or 'no verdict'}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    try:
        main(Path(sys.argv[1]))
    except DrivewatchError as error:
        sys.exit(str(error))
