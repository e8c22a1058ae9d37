"""Tries a monitor on input that differs from its training data in ways that are no fault.

A monitor declares its trials in models/NAME/nuisances.py, as a function `trials(recipe, data)` that yields `Trial`s.
`data` is the folder of measured data sets, or None. benchmarks/nuisances.py runs them all.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drivewatch.codegen.errors import InputError
from drivewatch.host.data.cases import case_indices, simulator_of
from drivewatch.host.data.dataset import case_recorder, dataset_of, recordings
from drivewatch.host.decisions.base import NO_CLASS
from drivewatch.host.evaluation.metrics import judge_all
from drivewatch.host.frontend.reasons import Reason
from drivewatch.host.monitor import Monitor
from drivewatch.host.recipe import Recipe
from drivewatch.host.recipe.data import Part
from drivewatch.host.simulator import Case
from drivewatch.host.training.features import grouped

MAX_WRONG = 0.02
"""The largest share of a trial's records that may get a verdict with a wrong class."""
Samples = NDArray[np.floating[Any]]
"""[samples, channels], in physical units and at the sensor's rate."""


@dataclass(frozen=True)
class Trial:
    name: str
    cases: Iterable[Case]


@dataclass
class Tally:
    """Counts records. One is right if each head that is judged names the true class, or one ambiguous with it."""

    right: int = 0
    wrong: int = 0
    refused: Counter[str] = field(default_factory=Counter)
    """By reason."""

    @property
    def records(self) -> int:
        return self.right + self.wrong + self.refused.total()


def tally(monitor: Monitor, cases: Iterable[Case]) -> Tally:
    """A unit whose commissioning fails is judged as the firmware would judge it, without a reference."""
    recipe, found = monitor.recipe, Tally()
    record = case_recorder(recipe)
    failed: dict[int, object] = {}
    """The references from which no unit can learn, by identity."""
    for case in cases:
        classes = recipe.class_indices(case.labels)
        try:
            known_bad = id(case.reference) in failed
            recording = record(replace(case, reference=None) if known_bad else case, "a trial's case")
        except InputError:
            failed[id(case.reference)] = case.reference
            recording = record(replace(case, reference=None), "a trial's case")
        verdicts, reasons = judge_all(monitor, dataset_of(recipe, [recording]))
        verdicts = np.where(verdicts == NO_CLASS, classes, verdicts)[reasons == Reason.NONE]
        right = (grouped(recipe, verdicts) == grouped(recipe, np.array([classes]))).all(axis=1)
        found.right += int(right.sum())
        found.wrong += int((~right).sum())
        found.refused.update(Reason(reason).name.lower() for reason in reasons if reason)
    return found


def simulated_cases(recipe: Recipe, count: int, **settings: Any) -> Iterator[Case]:
    """Up to `count` of the simulator's test cases, with these of its settings changed."""
    assert recipe.data.simulator
    plugin = recipe.data.simulator.model_copy(update={"settings": recipe.data.simulator.settings | settings})
    changed = recipe.model_copy(update={"data": recipe.data.model_copy(update={"simulator": plugin})})
    case = partial(simulator_of(changed, "test").case, rate_hz=recipe.sensor.rate_hz, seed=recipe.seed)
    return map(case, case_indices(changed, "test")[:count])


def measured_cases(recipe: Recipe, folder: Path, part: Part | None = "test") -> list[Case]:
    """The recordings in that part of the split, or in all of the folder, as the monitor's ADC reads them."""
    return [
        Case(
            recipe.sensor.physical(each.stream.counts).astype(np.float32),
            {head: names[index] for (head, names), index in zip(recipe.heads.items(), each.classes, strict=True)},
            conditions=each.conditions,
        )
        for each in recordings(recipe, part, folder)
    ]


def altered(cases: Iterable[Case], change: Callable[[Samples], Samples], *, when_new: bool = False) -> Iterator[Case]:
    """The cases with their samples changed. With `when_new` the unit was already like that at its commissioning."""
    cases = list(cases) if when_new else cases
    changed: dict[int, NDArray[np.float32]] = {}
    """Cases that shared a reference still do, so that their unit is commissioned once."""
    for case in cases:
        reference = case.reference
        if when_new and reference is not None:
            if id(reference) not in changed:
                changed[id(reference)] = change(reference).astype(np.float32)
            reference = changed[id(reference)]
        yield replace(case, samples=change(case.samples).astype(np.float32), reference=reference)
