"""Each recording's records, cut and taken through the front end's fixed stages once for all the folds that have it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from zlib import crc32

import numpy as np

from drivewatch.host.data.dataset import Dataset, Recording, dataset_of
from drivewatch.host.data.folds import joined
from drivewatch.host.frontend.chain import Frontend, names_of
from drivewatch.host.frontend.signal import Integers, Reasons
from drivewatch.host.frontend.stage import Stage, StageSettings
from drivewatch.host.recipe import Recipe
from drivewatch.host.training.digest import digest

KEPT_BYTES = 1 << 28


@dataclass(frozen=True)
class Staged(Dataset):
    """Records that have already passed the first `done` stages, and so run through the others only."""

    done: int = 0

    def through(
        self, frontend: Frontend, recipe: Recipe, description: str
    ) -> Iterator[tuple[dict[str, Integers], Reasons]]:
        rest = replace(frontend, stages=frontend.stages[self.done :])
        # A later stage of a kind has another name once the earlier ones are gone.
        names = names_of([frontend.acquisition, *frontend.stages])[self.done :]
        own = dict(zip(names, names_of([rest.acquisition, *rest.stages]), strict=True))
        for outputs, reasons in self[:].through(rest, recipe, description):
            yield {name: outputs[own[name]] for name in names}, reasons


class Records:
    """A recording is varied alike in every set that has it, so that a candidate is trained as it was tried."""

    def __init__(self) -> None:
        self._kept: dict[str, Dataset] = {}
        self._room = KEPT_BYTES

    def cut(self, recipe: Recipe, recordings: Sequence[Recording]) -> Dataset:
        """The training records, as the acquisition gives them."""
        return joined([self._cut(recipe, key, each) for key, each in _keyed(recipe, recordings)])

    def staged(self, recipe: Recipe, recordings: Sequence[Recording]) -> Staged:
        fixed, keyed = fixed_part(recipe), _keyed(recipe, recordings)
        keys = {key: digest(key, recipe.stages[: len(fixed.stages)]) for key, _ in keyed}
        found = {key: self._kept[own] for key, own in keys.items() if own in self._kept}
        if new := {key: self._cut(recipe, key, each) for key, each in dict(keyed).items() if key not in found}:
            together = through_fixed(recipe, fixed, joined(list(new.values())))
            for key, ends in zip(new, pairwise(accumulate(map(len, new.values()), initial=0)), strict=True):
                found[key] = self._keep(keys[key], together[np.arange(*ends)])
        return Staged(**vars(joined([found[key] for key, _ in keyed])), done=len(fixed.stages))

    def _cut(self, recipe: Recipe, key: str, recording: Recording) -> Dataset:
        if key in self._kept:
            return self._kept[key]
        seeded = recipe.model_copy(update={"seed": crc32(recording.stream.counts.tobytes(), recipe.seed)})
        return self._keep(key, dataset_of(seeded, [recording], "train"))

    def _keep(self, key: str, dataset: Dataset) -> Dataset:
        if dataset.values.nbytes <= self._room:
            self._kept[key], self._room = dataset, self._room - dataset.values.nbytes
        return dataset


def unvaried(recipe: Recipe, overlap: int | None = None) -> Recipe:
    changes = {"vary": None, "harden": None, "overlap": overlap or recipe.data.overlap}
    return recipe.model_copy(update={"data": recipe.data.model_copy(update=changes)})


def fixed_part(recipe: Recipe) -> Frontend:
    """The stages before the first one that looks at training records, and none after the baseline's."""
    return Frontend(recipe.acquisition.design(recipe.sensor), tuple(_fixed_stages(recipe)))


def through_fixed(recipe: Recipe, fixed: Frontend, dataset: Dataset) -> Staged:
    values, reasons = dataset.output_of(fixed, recipe)
    return Staged(values, dataset.references, reasons, dataset.classes, len(fixed.stages), machines=dataset.machines)


def _keyed(recipe: Recipe, recordings: Sequence[Recording]) -> list[tuple[str, Recording]]:
    """The recordings that hold a record, each with a hash of all that decides its records."""
    data, acquisition = recipe.data, recipe.acquisition.design(recipe.sensor)
    cutting = digest(recipe.acquisition, data.overlap, data.vary, data.harden)

    def key(each: Recording) -> str:
        stream, drawn = each.stream, each.drawn and each.drawn.values
        return digest(cutting, stream.counts, stream.marks, stream.machine, each.classes, each.reference, drawn)

    def holds_record(each: Recording) -> bool:
        if data.vary or data.harden:
            return len(each.stream.counts) >= acquisition.record_samples
        return bool(each.drawn or next(each.stream.records(acquisition), None))

    # If none does, `dataset_of` says so.
    return [(key(each), each) for each in list(filter(holds_record, recordings)) or recordings]


class _AsksForData(Exception):
    pass


def _fixed_stages(recipe: Recipe) -> Iterator[Stage]:
    def examples() -> Iterator[Integers]:
        raise _AsksForData
        yield

    for settings, (name, signal) in zip(recipe.stages, recipe.signals.items(), strict=False):
        if name == recipe.baseline.stage or type(settings).learn is not StageSettings.learn:
            return
        try:
            yield settings.design(signal, examples())
        except _AsksForData:
            return
