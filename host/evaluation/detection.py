"""How a monitor tells faulty from healthy: its score against time, and what other limits on that score would do."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drivewatch.host.data.dataset import Dataset
from drivewatch.host.data.words import HEALTHY
from drivewatch.host.decisions.alarm import AT_BOUND, OBAS
from drivewatch.host.decisions.argmax import Argmax
from drivewatch.host.decisions.base import Rule
from drivewatch.host.evaluation.anomaly import Run, anomaly_scores
from drivewatch.host.evaluation.metrics import by_recording, runs_of, scores_of
from drivewatch.host.frontend.average import Average
from drivewatch.host.frontend.reasons import Reason
from drivewatch.host.frontend.signal import Reals
from drivewatch.host.monitor import Monitor, Result

ALARM_LIMITS = 0.5, 0.75, 1.0, 1.25, 1.5, 2.0, 2.5
LEAD_LIMITS = -4.0, -2.0, -1.0, 0.0, 1.0, 2.0, 4.0
EVERY_LOGIT = np.arange(-128, 128, dtype=np.int8)[:, None]
MAX_STEPS = 100
"""The most points of a score against time."""


@dataclass(frozen=True)
class Tested:
    """One monitor's scores on one test, with its runs as they would be under each limit."""

    limit: float
    runs: dict[float, list[Run]]
    times: dict[str, Reals]
    scores: dict[str, Reals]
    moved: dict[str, Counter[str]]


def detection(monitor: Monitor, test: Dataset) -> dict[str, Any] | None:
    """What the metrics hold under `detection`. None for a monitor that has no healthy class, or no such score."""
    return detection_in([tested(monitor, test)])


def detection_in(tests: Sequence[Tested | None]) -> dict[str, Any] | None:
    """The same for several tests together, such as the folds of a cross-validation."""
    if not (found := [each for each in tests if each]):
        return None
    times, scores = (
        {name: np.concatenate([own[name] for own in each]) for name in each[0]}
        for each in ([one.times for one in found], [one.scores for one in found])
    )
    runs = {limit: [run for each in found for run in each.runs[limit]] for limit in found[0].runs}
    return {
        "limit": found[0].limit,
        "trade": [{"limit": limit} | _outcome(runs[limit]) for limit in runs],
        "scores": {name: _over_time(times[name], scores[name]) for name in times if len(times[name])},
        "moved": {name: dict(sum((each.moved[name] for each in found), Counter()).most_common()) for name in times},
    }


def tested(monitor: Monitor, test: Dataset) -> Tested | None:
    """An alarm's score is its OBAS. A classifier's is the largest lead of a fault's logit over its healthy class's."""
    rule, healthy = monitor.decision, _healthy_classes(monitor)
    alarms = OBAS in rule.outcome_fields
    if healthy is None or not (alarms or isinstance(rule, Argmax)):
        return None
    if isinstance(monitor.frontend.acquisition, Average):
        return None  # The controller chooses how long to average, and with that the delay.
    (logits, reasons, _), faulty = scores_of(monitor, test), np.any(test.classes != healthy, axis=1)
    if alarms:
        obas = rule.outcome(logits)[OBAS.name]
        scores, own, most = obas / AT_BOUND, 1.0, rule.outcome(EVERY_LOGIT)[OBAS.name].max() / AT_BOUND
        # The int8 score saturates, so a limit beyond its range would seem to miss every fault.
        limits = [limit for limit in ALARM_LIMITS if limit < most or limit == own]
        verdicts = [by_recording(test, rule.decide, _logits_for(rule, obas / limit), reasons) for limit in limits]
    else:
        scores, own, limits = _leads(monitor, logits, healthy), 0.0, list(LEAD_LIMITS)
        verdicts = [((scores > limit).astype(np.int64)[:, None], reasons) for limit in limits]
    two_classes = replace(test, classes=faulty.astype(np.int64)[:, None])
    times = np.concatenate([origin.ends_s for origin in test.origins])
    scored = {"healthy": ~faulty & (reasons == Reason.NONE), "faulty": faulty & (reasons == Reason.NONE)}
    return Tested(
        own,
        {limit: runs_of(two_classes, each) for limit, each in zip(limits, verdicts, strict=True)},
        {name: times[which] for name, which in scored.items()},
        {name: scores[which] for name, which in scored.items()},
        {name: _moved(monitor, logits[which & (scores > own)]) for name, which in scored.items()},
    )


def _healthy_classes(monitor: Monitor) -> list[int] | None:
    """Each head's healthy class, if every head has exactly one."""
    if monitor.recipe.decision.healthy_only:
        return [0]
    found = [
        [at for at, name in enumerate(names) if HEALTHY.fullmatch(name)] for names in monitor.recipe.heads.values()
    ]
    return [each[0] for each in found] if all(len(each) == 1 for each in found) else None


def _logits_for(rule: Rule, obas: Reals) -> NDArray[np.int8]:
    """Logits that give nearly these scores, each on the same side of the bound. The rule itself can then judge them."""
    reached, first = np.unique(rule.outcome(EVERY_LOGIT)[OBAS.name], return_index=True)
    above, below = np.searchsorted(reached, obas), np.searchsorted(reached, obas, "right") - 1
    return EVERY_LOGIT[first.take(np.where(obas > AT_BOUND, above, below), mode="clip")]


def _leads(monitor: Monitor, logits: NDArray[np.int8], healthy: list[int]) -> NDArray[np.float64]:
    """As the natural logarithm of a probability ratio."""
    *heads, _ = np.split(logits.astype(float), np.cumsum(monitor.recipe.classes), axis=1)
    leads = [np.delete(head, own, axis=1).max(axis=1) - head[:, own] for head, own in zip(heads, healthy, strict=True)]
    return np.max(leads, axis=0) * monitor.graph.outputs[0].scale


def _outcome(runs: Sequence[Run]) -> dict[str, Any]:
    """The scores of all faults taken as one."""
    scores = anomaly_scores([replace(run, conditions={}, phases={}) for run in runs])
    faults = scores["faults"].get("any", {"runs": 0, "detected": 0, "seconds_to_detect": None})
    return {key: scores[key] for key in ("fpr", "tpr", "false_alarms")} | {
        key: faults[key] for key in ("runs", "detected", "seconds_to_detect")
    }


def _over_time(times: Reals, scores: Reals) -> dict[str, list[float]]:
    """The spread of the scores over the recordings, at each time from their start."""
    steps = np.ceil(times / times.max() * MAX_STEPS)
    groups = [steps == step for step in np.unique(steps)]
    measures: dict[str, Callable[[Reals], Any]] = {"highest": np.max, "median": np.median, "lowest": np.min}
    curves = {name: [round(float(of(scores[group])), 2) for group in groups] for name, of in measures.items()}
    return {"time_s": [round(float(times[group].max()), 6) for group in groups], **curves}


def _moved(monitor: Monitor, logits: NDArray[np.int8]) -> Counter[str]:
    """How many of these records each feature took furthest beyond its limit, where the rule names features."""
    outcome = monitor.decision.outcome(logits)
    results = (Result(Reason.NONE, outcome={key: outcome[key][at] for key in outcome}) for at in range(len(logits)))
    names = (monitor.describe(result).values.get("moved") for result in results) if "moved" in outcome else ()
    return Counter(filter(None, names))
