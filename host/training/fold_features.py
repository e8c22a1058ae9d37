"""A sample of each fold's features, for trials that fit many front ends to many sets of folds."""

import math
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache

import numpy as np

from drivewatch.codegen.errors import InputError
from drivewatch.host.data.dataset import Dataset
from drivewatch.host.data.folds import Fold, joined
from drivewatch.host.frontend.chain import Frontend
from drivewatch.host.frontend.reasons import commonest
from drivewatch.host.recipe import Recipe
from drivewatch.host.recipe.training import Baseline
from drivewatch.host.training.features import Features, design_frontend, extract, require_accepted
from drivewatch.host.training.sensor_errors import copies_with_error
from drivewatch.host.training.staged import KEPT_BYTES, Records, Staged, fixed_part, through_fixed, unvaried

FOLD_RECORDS, CLASS_RECORDS = 400, 20
"""The sample has about this many records of a fold, but no fewer than this many of a class that has them."""
Folds = tuple[Fold, ...]


class FoldFeatures:
    """The first stages, which no data shapes, take most of the time. They run once for each fold."""

    def __init__(self, front_ends: Mapping[str, Recipe], records: Records) -> None:
        self._whole = records
        self._recipes = {name: each.model_copy(update={"baseline": Baseline()}) for name, each in front_ends.items()}
        self._samples: dict[tuple[Fold, str], Dataset] = {}
        self._staged: dict[tuple[Fold, str, str], Staged] = {}
        largest = max(math.prod(each.network_input.shape) for each in front_ends.values())
        kept = lru_cache(max(KEPT_BYTES // (16 * FOLD_RECORDS * largest), 1))
        self._frontend = cache(self._designed)
        self._copies = cache(self._staged_copies)
        self.training, self.held_out = kept(self._training), kept(self._held_out)

    def count(self, name: str, folds: Folds) -> int:
        """The number of records that `held_out` gives for all the folds together."""
        return sum(len(self._records(unvaried(self._recipes[name]), [fold])) for fold in folds)

    def with_error(self, name: str, folds: Folds, fold: Fold, kind: str) -> Features:
        """Copies of the fold's records with a kind of sensor error, through the front end of `folds`."""
        return extract(self._recipes[name], self._frontend(name, folds), self._copies(name, fold, kind))

    def _staged_copies(self, name: str, fold: Fold, kind: str) -> Staged:
        recipe = self._recipes[name]
        copies = copies_with_error(recipe, fold.recordings, kind, len(self._records(recipe, [fold])))
        return through_fixed(recipe, fixed_part(recipe), copies)

    def _designed(self, name: str, folds: Folds) -> Frontend:
        return design_frontend(self._recipes[name], self._records(self._recipes[name], folds))

    def _training(self, name: str, folds: Folds) -> Features:
        recipe = self._recipes[name]
        features = extract(recipe, self._frontend(name, folds), self._records(recipe, folds))
        require_accepted(features.reasons, "training")
        for names, classes in zip(recipe.heads.values(), features.classes.T, strict=True):
            for lost in np.setdiff1d(classes, classes[features.accepted]):
                why = commonest(features.reasons[classes == lost]).explanation
                raise InputError(f"the front end refuses every record of {names[lost]}, mostly because {why}")
        return features

    def _held_out(self, name: str, folds: Folds, fold: Fold, varied: bool) -> Features:
        """Its records overlap, which steadies the score."""
        recipe = self._recipes[name] if varied else unvaried(self._recipes[name])
        return extract(recipe, self._frontend(name, folds), self._records(recipe, [fold]))

    def _records(self, recipe: Recipe, folds: Sequence[Fold]) -> Staged:
        data = recipe.data
        cutting, stages = repr((recipe.acquisition, data.overlap, data.vary, data.harden)), repr(recipe.stages)
        for fold in folds:
            if (fold, cutting) not in self._samples:
                self._samples[fold, cutting] = _sample(self._whole.cut(recipe, fold.recordings), recipe.seed)
            if (fold, cutting, stages) not in self._staged:
                self._staged[fold, cutting, stages] = through_fixed(
                    recipe, fixed_part(recipe), self._samples[fold, cutting]
                )
        parts = [self._staged[fold, cutting, stages] for fold in folds]
        return Staged(**vars(joined(parts)), done=parts[0].done)


def _sample(dataset: Dataset, seed: int) -> Dataset:
    order, keep = np.random.default_rng(seed).permutation(len(dataset)), np.zeros(len(dataset), bool)
    keep[order[:FOLD_RECORDS]] = True
    for head in dataset.classes[order].T:
        for each in np.unique(head):
            keep[order[head == each][:CLASS_RECORDS]] = True
    return dataset[np.flatnonzero(keep)]
