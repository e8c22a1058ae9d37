"""Copies of training records with a sensor's errors, for `choice.sensor_errors`. See docs/guide/2-training.md."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import cycle, islice

import numpy as np

from drivewatch.host.data.dataset import Dataset, Recording, dataset_of
from drivewatch.host.evaluation.sensitivity import Excerpts, deviations_of, spoil
from drivewatch.host.frontend.reasons import Reason
from drivewatch.host.recipe import Recipe
from drivewatch.host.training.features import Features

LARGEST = 0.25
"""The largest error, as the sensitivity trials measure it. Half of the errors are below a quarter of this."""
SHARE, MAX_COPIES = 1 / 6, 1000
"""Each kind of error gets this many copies for each training record, up to that number."""


def copies_with_error(recipe: Recipe, recordings: Sequence[Recording], kind: str, records: int) -> Dataset:
    """The copies that go with so many training records.

    An error's size follows all the recordings together, as a sensor is no quieter for a quiet machine.
    """
    excerpts, random = Excerpts(recipe), np.random.default_rng([recipe.seed, *b"training", *kind.encode()])
    for recording in recordings:
        excerpts.offer(recording)
    sample = list(excerpts)
    deviations, drawn = deviations_of(sample), islice(cycle(sample), min(math.ceil(SHARE * records), MAX_COPIES))
    return dataset_of(
        recipe, (spoil(recipe, each, kind, LARGEST * random.random() ** 2, deviations, random) for each in drawn)
    )


def with_copies(training: Features, copies: Iterable[Features]) -> Features:
    """Adds the copies that the front end lets through. Like those of `data.harden`, they do not count as familiar."""
    parts = [vars(training)]
    for each in copies:
        marked = replace(each, reasons=np.full_like(each.reasons, Reason.UNFAMILIAR))
        parts.append({name: values[each.reasons == Reason.NONE] for name, values in vars(marked).items()})
    return Features(**{name: np.concatenate([part[name] for part in parts]) for name in parts[0]})
