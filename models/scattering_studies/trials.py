"""One training on a split that no recipe can state."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from drivewatch.host.dataset import Dataset, load_parts
from drivewatch.host.decision import ArgmaxSettings
from drivewatch.host.frontend.scatter import ScatterSettings
from drivewatch.host.manifest import Part
from drivewatch.host.recipe import Recipe, read_recipe
from drivewatch.host.resolve import find_recipe
from drivewatch.host.training.fit import create_network
from drivewatch.host.training.pipeline import train_monitor

Split = Mapping[Part, Dataset]
Rows = list[dict[str, Any]]
"""A table. A float in it is a share."""


def recipe_and_split(name: str, folder: Path | None = None) -> tuple[Recipe, Split]:
    recipe = read_recipe(find_recipe(name))
    return recipe, load_parts(recipe, folder)[0]


def metrics_of(recipe: Recipe, split: Split) -> dict[str, Any]:
    return train_monitor(recipe, create_network(recipe), split)[-1]


def with_wavelet(recipe: Recipe, wavelet: str) -> Recipe:
    changed = [
        stage.model_copy(update={"wavelet": wavelet}) if isinstance(stage, ScatterSettings) else stage
        for stage in recipe.stages
    ]
    return recipe.model_copy(update={"stages": changed})


def always_answering(recipe: Recipe) -> Recipe:
    return recipe.model_copy(update={"decision": ArgmaxSettings(refuse_unfamiliar=False)})


def joined(datasets: Sequence[Dataset]) -> Dataset:
    values, reasons, classes = zip(*((each.values, each.reasons, each.classes) for each in datasets), strict=True)
    return Dataset(np.concatenate(values), None, np.concatenate(reasons), np.concatenate(classes))


def markdown(rows: Rows) -> str:
    cells = [[f"{100 * cell:.2f} %" if isinstance(cell, float) else str(cell) for cell in row.values()] for row in rows]
    header, rule = list(rows[0]), ["---" if isinstance(cell, str) else "--:" for cell in rows[0].values()]
    return "".join(f"| {' | '.join(line)} |\n" for line in (header, rule, *cells))
