"""What to try next, concluded from a bundle's metrics. The most pressing advice comes first.

Backticks enclose the names of commands and recipe keys.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from drivewatch.host.data.words import named_like_a_label
from drivewatch.host.evaluation.metrics import REFUSED
from drivewatch.host.evaluation.summary import LEAST_RELIANCE, accuracy_of, percent, shares_recordings
from drivewatch.host.recipe import Recipe

Metrics = Mapping[str, Any]
NOTABLE = 0.02
"""A difference in a share of the records that is worth a word."""
OFTEN = 0.1
ENOUGH_HEALTHY = 300
"""So many healthy records without an alarm show, at 95 % confidence, that under 1 % of such records raise one."""
REMEDIES = {
    "not_learned": "Add healthy recordings at those operating points, or widen their reach in the stage `normal`.",
    "unfamiliar": "Train on recordings from more machines and loads, or raise `decision.tolerance`.",
    "uncertain": "Add recordings of the classes that are confused, or lower `decision.margin`.",
    "pending": "Record faults for longer, or lower `decision.raise_after`.",
    "unsteady": "Record at a steady speed and load, or shorten the record.",
    "clipped": "Raise `sensor.full_scale`, or check the sensor's range.",
    "stuck": "Leave out a channel that does not vary, or check its sensor.",
}


def advice(recipe: Recipe, metrics: Metrics) -> list[str]:
    steps = (_evidence, _refusals, _limit if recipe.decision.healthy_only else _classes, _sensors)
    found = [line for step in steps for line in step(recipe, metrics)]
    return [*found, "Run `drivewatch diagnose --timeline` on a new recording. Then build the firmware, and verify it."]


def _evidence(recipe: Recipe, metrics: Metrics) -> Iterator[str]:
    for name, lost in (metrics.get("reliance") or {}).get("lost", {}).items():
        if lost >= LEAST_RELIANCE and named_like_a_label(name):
            yield f"Train again without {name}, unless a drive in the field can measure it. It may give the label away."
    if metrics["data"] == "simulated":
        yield "Record a real machine, and score the monitor on that with `drivewatch evaluate --data`."
    if accuracy_of(metrics["int8"]) is None:
        yield "Record a fault, even a staged one, and train again. Only that can show what the monitor finds."
    if shares_recordings(metrics):
        yield "Add recordings from other runs or machines, so that whole ones can be kept for the test."


def _refusals(recipe: Recipe, metrics: Metrics) -> Iterator[str]:
    for reason, count in metrics["int8"]["refused"].items():
        if (share := count / metrics["int8"]["records"]) >= OFTEN:
            remedy = REMEDIES.get(reason, "Find those records with `drivewatch diagnose --timeline`.")
            yield f"{percent(share, 0)} of the test records were refused as {reason.replace('_', ' ')}. {remedy}"


def _limit(recipe: Recipe, metrics: Metrics) -> Iterator[str]:
    """Whether another limit would have done better."""
    if not (found := metrics.get("detection")):
        return
    own = next(row for row in found["trade"] if row["limit"] == found["limit"])
    quiet = next((row for row in found["trade"] if row["fpr"] == 0), None)
    keys = "`sigmas` and `least` in the stage `normal`" if "coverage" in metrics else "`decision.margin`"
    healthy = next(iter(metrics["int8"]["confusion"]))
    caution = "That is read from the test, so check it on new recordings."
    if own["false_alarms"]:
        yield "Add healthy recordings like those that alarmed falsely, or raise `decision.raise_after`."
        if quiet:
            yield f"Or raise {keys}: a limit {quiet['limit']:g} times as high gave no false alarm. {caution}"
    elif metrics["int8"]["confusion"][healthy].get(healthy, 0) < ENOUGH_HEALTHY:
        yield "Record more healthy running, at every speed and load. Too little was judged to rule out false alarms."
    elif quiet and (quiet["tpr"] or 0) > (own["tpr"] or 0) + NOTABLE:
        yield (
            f"Lower {keys}: at {quiet['limit']:g} times the limit, {percent(quiet['tpr'])} of the faulty records "
            f"were under alarm, and no healthy one. {caution}"
        )
    if own["detected"] < own["runs"]:
        missed = own["runs"] - own["detected"]
        yield f"{missed} faulty recording(s) raised no alarm. Watch a channel or a feature that those faults move."


def _classes(recipe: Recipe, metrics: Metrics) -> Iterator[str]:
    if (accuracy := accuracy_of(metrics["int8"])) is None:
        return
    if metrics.get("baseline", {}).get("accuracy", 0) > accuracy + NOTABLE:
        remedy = "add recordings, or list more `choice.networks`" if "choice" in metrics else "add a table `[choice]`"
        yield f"The plain method does better, so {remedy}, or try other networks and features with `drivewatch sweep`."
    shares = {
        (name, read): count / sum(row.values())
        for name, row in metrics["int8"]["confusion"].items()
        for read, count in row.items()
        if read not in (REFUSED, *recipe.group_of(name))
    }
    if shares and shares[worst := max(shares, key=shares.__getitem__)] >= OFTEN:
        yield (
            f"{percent(shares[worst], 0)} of {worst[0]} was read as {worst[1]}. Compare their signals below. If they "
            "look alike, add a channel that differs, or list the two under `ambiguous`. If not, add recordings of both."
        )


def _sensors(recipe: Recipe, metrics: Metrics) -> Iterator[str]:
    trials = (metrics.get("sensitivity") or {}).get("trials", [])
    if not (changes := {trial["change"] for trial in trials if is_notably_worse(trial, trials[0])}):
        return
    if "coverage" in metrics and changes & {"gain", "offset"}:
        yield "Let each unit learn its own normal, and learn again after a sensor is replaced: see `drivewatch learn`."
    elif recipe.choice and not recipe.data.vary:
        yield f"Calibrate each unit's sensors, or add recordings with these errors: {', '.join(sorted(changes))}."
    elif recipe.data.vary:
        yield f"Widen `data.vary`, or add `data.harden` or recordings with these errors: {', '.join(sorted(changes))}."
    else:
        yield f"Set `data.vary`, so that training meets the sensor errors that hurt: {', '.join(sorted(changes))}."


def is_notably_worse(trial: Metrics, unchanged: Metrics) -> bool:
    """False alarms count by themselves, as the healthy records may be few among the faulty."""
    return any((trial.get(key) or 0) > (unchanged.get(key) or 0) + NOTABLE + 1e-9 for key in ("wrong", "false_alarms"))
