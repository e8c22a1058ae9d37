"""Scores of the int8 monitor, front end included. A refusal counts as wrong."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drivewatch.host.dataset import Dataset
from drivewatch.host.monitor import Monitor
from drivewatch.host.recipe import Recipe
from drivewatch.host.status import Reason

REFUSED = "(refused)"


def evaluate_monitor(monitor: Monitor, dataset: Dataset) -> dict[str, Any]:
    return score(monitor.recipe, dataset.classes, *judge_all(monitor, dataset))


def judge_all(monitor: Monitor, dataset: Dataset) -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
    """The network's classes, [records, heads], even where they are refused, and each record's reason."""
    verdicts, reasons = [], []
    for outputs, refusals in dataset.through(monitor.frontend, monitor.recipe, "Evaluating"):
        classes, uncertain = monitor.decision.apply(monitor.logits(outputs[monitor.recipe.stages[-1].kind]))
        uncertain |= monitor.frontend.contradicts(outputs, classes)
        refusals[uncertain & (refusals == Reason.NONE)] = Reason.UNCERTAIN
        verdicts.append(classes)
        reasons.append(refusals)
    return np.concatenate(verdicts), np.concatenate(reasons)


def score(
    recipe: Recipe, truth: NDArray[np.int64], verdicts: NDArray[np.int64], reasons: NDArray[np.uint8]
) -> dict[str, Any]:
    """`truth` and `verdicts` are [records, heads]. `confusion[true][read]` sums over heads, by class name."""
    verdicts = np.where(reasons[:, None] == Reason.NONE, verdicts, -1)
    confusion: dict[str, Counter[str]] = {}
    heads = {}
    for (head, names), true, read in zip(recipe.heads.items(), truth.T, verdicts.T, strict=True):
        heads[head] = float(np.mean(true == read))
        readings = [*names, REFUSED]
        for index, name in enumerate(names):
            confusion.setdefault(name, Counter()).update(readings[reading] for reading in np.sort(read[true == index]))
    return {
        "accuracy": float(np.mean(truth == verdicts)),
        "records": len(truth),
        "refused": dict(Counter(Reason(reason).name.lower() for reason in np.sort(reasons) if reason)),
        "heads": heads,
        "confusion": {name: dict(row) for name, row in confusion.items()},
    }
