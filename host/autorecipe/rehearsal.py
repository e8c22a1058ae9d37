"""Makes the checks of `train` on a draft recipe, so that `init` never writes one that `train` rejects."""

from pathlib import Path
from typing import Any

from drivewatch.codegen.errors import CheckError, InputError
from drivewatch.host.data.audit import audit
from drivewatch.host.data.dataset import Dataset, captured, dataset_of
from drivewatch.host.data.folds import Nesting, load_folds
from drivewatch.host.data.labels import read_labelled
from drivewatch.host.data.split import describe_split, split_recordings
from drivewatch.host.frontend.stage import StageSettings
from drivewatch.host.recipe import Recipe
from drivewatch.host.recipe.data import PARTS, Part
from drivewatch.host.training import limits
from drivewatch.host.training.features import design_frontend, extract, require_enough
from drivewatch.host.training.learned import prepare
from drivewatch.host.training.staged import Records, unvaried


class Rehearsal:
    """The audited and split recordings of a folder, for recipes that share their sensor, labels and record length."""

    def __init__(self, recipe: Recipe, folder: Path) -> None:
        self.folder, self.nesting = folder, load_folds(recipe, folder) if recipe.choice else None
        if self.nesting:
            account, split = self.nesting.source["account"], self.nesting.source["split"]
        else:
            self.split = split_recordings(recipe, labelled := read_labelled(recipe, folder))
            account, split = audit(recipe, folder, labelled, self.split), describe_split(recipe, labelled, self.split)
        self.findings: dict[str, Any] = {"account": account, "split": split["method"]}

    def datasets(self, recipe: Recipe) -> dict[Part, Dataset]:
        """The records of each part, for a recipe without a choice. Raises InputError if there are too few."""
        parts = self.split.parts
        found = {part: dataset_of(recipe, captured(recipe, part, self.folder, parts), part) for part in PARTS}
        require_enough(recipe, found, every_class=not recipe.data.named_groups)
        return found

    def check(self, recipe: Recipe) -> None:
        """Raises InputError where `train` would stop. No network is trained, and no stage's search is run."""
        if self.nesting:
            _check_rounds(recipe, self.nesting)
            return
        datasets = self.datasets(recipe)
        if recipe.decision.trainer == "limits":
            try:
                limits.learn(recipe, None, prepare(recipe, datasets))
            except CheckError as error:
                raise InputError(str(error)) from error
        elif not _searches(recipe):
            frontend = design_frontend(recipe, datasets["train"])
            require_enough(recipe, {part: extract(recipe, frontend, datasets[part]) for part in PARTS[:2]})


def _check_rounds(recipe: Recipe, nesting: Nesting) -> None:
    """It is enough that the recipe's own front end can be trained, as `train` passes over any that cannot."""
    recipe, records = unvaried(recipe), Records()
    for each in nesting.scored:
        require_enough(recipe, {"train": records.cut(recipe, each.training)})
    if not _searches(recipe):
        training = records.staged(recipe, nesting.shipped.training)
        require_enough(recipe, {"train": extract(recipe, design_frontend(recipe, training), training)})


def _searches(recipe: Recipe) -> bool:
    return any(type(stage).learn is not StageSettings.learn for stage in recipe.stages)
