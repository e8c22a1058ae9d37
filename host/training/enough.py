"""Whether each class has enough records to learn from and to be judged by."""

import math
from collections.abc import Mapping

import numpy as np

from drivewatch.codegen.errors import InputError
from drivewatch.host.data_settings import Part
from drivewatch.host.dataset import Dataset
from drivewatch.host.decision import commonest
from drivewatch.host.recipe import Recipe
from drivewatch.host.training.features import LEARNABLE, Features, require_accepted

LEAST: dict[Part, int] = {"train": 4, "validation": 1, "test": 1}
"""Records of each class, not counting those that overlap."""
MAX_NAMED = 6


def require_enough(recipe: Recipe, parts: Mapping[Part, Dataset | Features], every_class: bool = False) -> None:
    """Datasets show what the sensor checks leave, and features what the whole front end does.

    Unless `every_class`, a held-out part may lack a class altogether, as where the user has named its groups.
    """
    for part, records in parts.items():
        if part != "test":
            require_accepted(records.reasons, "training" if part == "train" else part)
        if not recipe.finds_anomalies and (scarce := _scarce(recipe, part, records, every_class or part == "train")):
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
