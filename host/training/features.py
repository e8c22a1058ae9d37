"""Designs the front end on training records, and runs it to give what the network and the baseline learn from."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from drivewatch.codegen.errors import InputError
from drivewatch.host.data.dataset import Dataset
from drivewatch.host.frontend.chain import Frontend
from drivewatch.host.frontend.reasons import Reason, commonest
from drivewatch.host.frontend.signal import Flags, Integers
from drivewatch.host.recipe import Recipe
from drivewatch.host.recipe.data import Part

if TYPE_CHECKING:  # Checkpoints need torch, and `init` must work without it.
    from drivewatch.host.training.checkpoints import Checkpoints

LEARNABLE = [reason for reason in Reason.all() if reason.learnable]
LEAST: dict[Part, int] = {"train": 4, "validation": 1, "test": 1}
"""Records of each class, not counting those that overlap."""
MAX_NAMED = 6


@dataclass(frozen=True)
class Features:
    """The first axis of each array counts records."""

    images: Integers
    baseline: NDArray[np.float32]
    reasons: NDArray[np.uint8]
    classes: NDArray[np.int64]

    @property
    def accepted(self) -> Integers:
        """The indices of the records to learn from."""
        return np.flatnonzero(np.isin(self.reasons, LEARNABLE))


def design_frontend(recipe: Recipe, training: Dataset, checkpoints: "Checkpoints | None" = None) -> Frontend:
    def examples(frontend: Frontend, refusals: list[NDArray[np.uint8]]) -> Iterator[Integers]:
        for outputs, reasons in training.through(frontend, recipe, "Fitting the front end"):
            *_, values = outputs.values()
            yield from values[np.isin(reasons, LEARNABLE)]
            refusals.append(reasons)
        require_accepted(np.concatenate(refusals), "training")

    def records(frontend: Frontend) -> tuple[Integers, Integers, Flags]:
        refusals: list[NDArray[np.uint8]] = []
        values = np.array(list(examples(frontend, refusals)))
        learnable = np.isin(np.concatenate(refusals), LEARNABLE)
        return values, training.classes[learnable], training.reasons[learnable] == Reason.UNFAMILIAR

    def labelled(frontend: Frontend) -> tuple[Integers, Integers]:
        values, classes, _ = records(frontend)
        return values, grouped(recipe, classes)

    frontend, random = Frontend(recipe.acquisition.design(recipe.sensor), ()), np.random.default_rng(recipe.seed)
    for settings, signal in zip(recipe.stages, recipe.signals.values(), strict=False):
        name = f"stage {len(frontend.stages)}"
        if checkpoints and (saved := checkpoints.load(name)):
            learned, random.bit_generator.state = settings.model_validate_json(saved[0]), saved[1]
        elif (learned := settings.learn(signal, partial(labelled, frontend), random)) is not settings and checkpoints:
            checkpoints.save(name, (learned.model_dump_json(), random.bit_generator.state))
        # Where each unit has a reference of its own, the monitor must not keep one of them all together.
        pooled = settings.needs_reference and training.references is not None
        stage = learned.design_labelled(signal, partial(records, frontend), recipe.groups)
        stage = stage or learned.design(signal, [] if pooled else examples(frontend, []))
        frontend = Frontend(frontend.acquisition, (*frontend.stages, stage))
    return frontend


def grouped(recipe: Recipe, classes: Integers) -> Integers:
    """Each ambiguous group as one class, or a search would spend itself on parting what cannot be parted."""
    firsts = ([names.index(recipe.group_of(name)[0]) for name in names] for names in recipe.heads.values())
    return np.stack([np.take(first, head) for first, head in zip(firsts, classes.T, strict=True)], axis=1)


def extract(recipe: Recipe, frontend: Frontend, dataset: Dataset) -> Features:
    images = np.empty((len(dataset), *recipe.network_input.shape), np.int8)
    baseline, reasons, done = [], [], 0
    for outputs, refusals in dataset.through(frontend, recipe, "Front end"):
        images[done : (done := done + len(refusals))] = outputs[recipe.last_kind]
        plain = outputs[recipe.baseline.stage or recipe.last_kind].astype(np.float32)
        baseline.append((plain.mean(axis=1) if recipe.baseline.mean_over_time else plain).reshape(len(plain), -1))
        reasons.append(refusals)
    return Features(images, np.concatenate(baseline), np.concatenate(reasons), dataset.classes)


def require_accepted(reasons: NDArray[np.uint8], part: str) -> None:
    """A few refused records are left out; most of them refused means that the recipe does not suit the data."""
    refused = reasons[~np.isin(reasons, LEARNABLE)]
    if 2 * len(refused) > len(reasons):
        raise InputError(
            f"the front end refuses {len(refused)} of {len(reasons)} {part} records, mostly because "
            f"{commonest(refused).explanation}; check the recipe's sensor and stages"
        )


def require_enough(recipe: Recipe, parts: Mapping[Part, Dataset | Features], every_class: bool = False) -> None:
    """Datasets show what the sensor checks leave, and features what the whole front end does.

    Unless `every_class`, a held-out part may lack a class altogether, as where the user has named its groups.
    """
    for part, records in parts.items():
        # A unit's normal covers only the operating points that it was learned at, which validation may lie beyond.
        if part == "train" or (part == "validation" and recipe.has_network):
            require_accepted(records.reasons, "training" if part == "train" else part)
        from_labels = recipe.has_network and not recipe.decision.healthy_only
        if from_labels and (scarce := _scarce(recipe, part, records, every_class or part == "train")):
            more = f" and {len(scarce) - MAX_NAMED} more" * (len(scarce) > MAX_NAMED)
            raise InputError(
                f"too little data: each class needs {LEAST[part]} or more records in the {part} part, but "
                f"{', '.join(scarce[:MAX_NAMED])}{more}. Add more or longer recordings of each, make the records "
                "shorter, change the split, or take the class out of the recipe"
            )


def _scarce(recipe: Recipe, part: Part, records: Dataset | Features, every_class: bool) -> list[str]:
    sound, overlap = np.isin(records.reasons, LEARNABLE), recipe.data.overlap if part == "train" else 1
    found = []
    for (head, names), classes in zip(recipe.heads.items(), records.classes.T, strict=True):
        for index, name in enumerate(names):
            count = math.ceil(np.sum(sound & (classes == index)) / overlap)
            if count < LEAST[part] and (every_class or index in classes):
                found.append(f"{head} = {name} has {count}")
                if len(refused := records.reasons[~sound & (classes == index)]):
                    why = commonest(refused).explanation
                    found[-1] += f" (the front end refuses {len(refused)} more, mostly because {why})"
    return found
