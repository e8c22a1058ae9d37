"""The recipe: one TOML file that describes a monitor. See docs/reference/recipe.md."""

import math
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    Field,
    NonNegativeInt,
    ValidationError,
)
from pydantic import model_validator as validator

from drivewatch.codegen.errors import InputError
from drivewatch.host.decisions import AnyDecision
from drivewatch.host.decisions.argmax import ArgmaxSettings
from drivewatch.host.frontend.chain import AnyAcquisition, AnyStage, Frontend, signals_of
from drivewatch.host.frontend.commissioning import Learner
from drivewatch.host.frontend.machine import Fact
from drivewatch.host.frontend.part import PartSettings
from drivewatch.host.frontend.sensor import Sensor
from drivewatch.host.frontend.signal import Signal
from drivewatch.host.recipe.choice import Alternative, Choice
from drivewatch.host.recipe.data import Data
from drivewatch.host.recipe.training import Adversarial, Baseline, Training
from drivewatch.host.settings import Settings, Written
from drivewatch.host.settings.messages import describe, nearest
from drivewatch.host.settings.plugin import Plugin

MAX_RECIPE_BYTES = 1 << 20
NO_NETWORK = Plugin(source="torch.nn:Identity")
"""It stands in a recipe whose decision rule takes the front end's own output."""


class Recipe(Settings):
    format: Literal[1]
    """The version of the recipe format."""
    name: Annotated[str, Field(pattern=r"^[a-z][a-z0-9_-]*$", max_length=40)]
    """The monitor's name: lower-case letters, digits, `-` and `_`."""
    seed: Annotated[NonNegativeInt, Field(lt=1 << 32)] = 0
    """The seed for the split, the simulator's noise and the training."""
    heads: Annotated[dict[str, Annotated[list[str], Field(min_length=2, max_length=255)]], Field(min_length=1)]
    """The name of each question that the monitor answers, with the list of its classes."""
    ambiguous: list[Annotated[list[str], Field(min_length=2)]] = Field(default_factory=list)
    """Lists of classes that the signal cannot tell apart. A verdict still names one class, and the scores gain
    `group_accuracy`."""
    sensor: Sensor
    """The channels and the ADC."""
    acquisition: AnyAcquisition
    """How samples become records."""
    stages: list[AnyStage] = Field(default_factory=list)
    """The stages in order, ending with `to_int8`. Only the acquisition `half_waves` takes none. The kinds
    `subtract_reference` and `log2` have no keys."""
    network: Plugin = NO_NETWORK
    """The network to train."""
    decision: AnyDecision = ArgmaxSettings()
    """The decision rule. Its `kind` is `argmax` by default."""
    data: Data = Data()
    """The source of the recordings, their labels and their split."""
    training: Training = Training()
    """The training of a classifier."""
    choice: Choice | None = None
    """With this table, even an empty one, `train` chooses a classifier's front end and network by nested
    cross-validation, scores it over the folds, and trains it on all the data."""
    adversarial: Adversarial = Adversarial()
    """The training of an anomaly monitor's critic."""
    baseline: Baseline = Baseline()
    """The plain method that is scored beside the network: linear discriminant analysis on up to 64 principal
    components, or fixed limits for an anomaly monitor."""

    @property
    def classes(self) -> list[int]:
        """The number of classes in each head."""
        return [len(names) for names in self.heads.values()]

    @property
    def parts(self) -> list[PartSettings]:
        """In the order in which a record passes through them."""
        return [self.acquisition, *self.stages, self.decision]

    @property
    def facts(self) -> list[Fact]:
        """The facts of the machine that the monitor is told at run time."""
        return list(dict.fromkeys(fact for part in self.parts for fact in part.facts))

    @property
    def logits(self) -> int:
        """How many values the network gives."""
        return self.decision.outputs(self.classes, self.network_input)

    @property
    def signals(self) -> dict[str, Signal]:
        """What the acquisition and each stage give, by kind and in order."""
        return signals_of(self.sensor, self.acquisition, self.stages)

    @property
    def last_kind(self) -> str:
        """The last stage's, or the acquisition's if that needs no stages."""
        return self.parts[-2].kind

    @property
    def network_input(self) -> Signal:
        return self.signals[self.last_kind]

    @property
    def needs_reference(self) -> bool:
        return any(stage.needs_reference for stage in self.stages)

    @property
    def has_network(self) -> bool:
        return "network" in self.decision.training_tables

    @property
    def needs_own_references(self) -> bool:
        """Each recording must come with its unit's reference. An alarm can learn one from its healthy records."""
        learns_one = self.decision.healthy_only and any(
            stage.keeps_trained_reference for stage in self.stages if stage.needs_reference
        )
        return self.needs_reference and not learns_one

    @property
    def learner(self) -> Learner | None:
        """How a unit learns its reference, if the monitor needs one. No stage before that depends on training."""
        last = max((at for at, stage in enumerate(self.stages, 1) if stage.needs_reference), default=0)
        stages = (
            stage.design(signal, []) for stage, signal in zip(self.stages[:last], self.signals.values(), strict=False)
        )
        return Frontend(self.acquisition.design(self.sensor), tuple(stages)).learner(self.signals.values())

    @property
    def front_ends(self) -> dict[str, "Recipe"]:
        """For each front end of `choice`, by name and in order of preference, a recipe with that one and no choice."""
        choice = self.choice or Choice()
        own = Alternative(name=choice.name, stages=self.stages)
        found: dict[str, Recipe] = {}
        for vary in [self.data.vary, None] if choice.try_unvaried and self.data.vary else [self.data.vary]:
            for each in own, *choice.front_ends:
                if (name := each.name if vary == self.data.vary else f"{each.name} (unvaried)") in found:
                    raise ValueError(f"choice: two front ends are named {name!r}")
                acquisition = each.acquisition or self.acquisition
                if not (windowed := acquisition.kind == "window") and vary != self.data.vary:
                    continue
                changes = {"vary": vary if windowed else None, "overlap": each.overlap or self.data.overlap}
                tables = {
                    "stages": each.stages,
                    "acquisition": acquisition,
                    "data": self.data.model_copy(update=changes),
                }
                try:
                    found[name] = Recipe.model_validate(dict(self) | tables | {"choice": None})
                except ValidationError as error:
                    raise ValueError(f"choice: with the front end {name!r}, {describe(error, '', {})}") from error
        return found

    def group_of(self, name: str) -> list[str]:
        """The classes that cannot be told from this one, itself included."""
        return next((group for group in self.ambiguous if name in group), [name])

    @property
    def groups(self) -> list[int]:
        """For each class of each head, the index of the first in its ambiguous group. Empty if there are no groups."""
        heads = self.heads.values() if self.ambiguous else ()
        return [names.index(self.group_of(name)[0]) for names in heads for name in names]

    def class_indices(self, labels: Mapping[str, str]) -> list[int]:
        """Raises ValueError unless `labels` names a class for every head."""
        if missing := [head for head in self.heads if not labels.get(head)]:
            raise ValueError(f"no label for {', '.join(missing)}")
        return [self._class_index(head, labels[head]) for head in self.heads]

    def find_class(self, head: str, text: str) -> str:
        """The class of that name, in another case if need be; empty if there is none."""
        alike = [name for name in self.heads[head] if name.casefold() == text.casefold()]
        return text if text in alike else alike[0] if len(alike) == 1 else ""

    def class_named(self, head: str, text: str) -> str:
        """As `find_class`, or else the class of `data.otherwise`. Raises ValueError if there is neither."""
        if not (name := self.find_class(head, text) or self.data.otherwise.get(head, text)):
            raise ValueError(f"no label for {head}")
        return self.heads[head][self._class_index(head, name)]

    def is_anomaly(self, classes: list[int]) -> bool:
        """Such a recording is never learned from."""
        return self.decision.healthy_only and any(classes)

    def _class_index(self, head: str, name: str) -> int:
        if head not in self.heads:
            raise ValueError(f"{head!r} is not a head; {nearest(head, self.heads)}")
        if name not in self.heads[head]:
            raise ValueError(f"{name!r} is not a class of {head}; {nearest(name, self.heads[head])}")
        return self.heads[head].index(name)

    @validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.network_input.dtype is not np.int8:
            raise ValueError("the last stage must be to_int8, or another that gives int8")
        if math.prod(self.network_input.shape) > 1 << 20:
            raise ValueError(f"the network's input of shape {self.network_input.shape} is over the limit of 1 MiB")
        if self.baseline.stage and self.baseline.stage not in self.signals:
            raise ValueError(f"baseline.stage must be one of {', '.join(self.signals)}")
        if (self.data.overlap > 1 or self.data.vary or self.data.harden) and self.acquisition.kind != "window":
            raise ValueError("data.overlap, data.vary and data.harden apply to windows only")
        for head, names in self.heads.items():
            if len(set(names)) < len(names):
                raise ValueError(f"head {head} names a class twice")
        for group in self.ambiguous:
            if not any(set(group) <= set(names) for names in self.heads.values()):
                raise ValueError(f"ambiguous: {', '.join(group)} are not classes of one head")
            if any(0 < len(set(group) & set(names)) < len(set(group)) for names in self.heads.values()):
                raise ValueError(f"ambiguous: a head has only some of {', '.join(group)}")
        if len(grouped := [name for group in self.ambiguous for name in group]) > len(set(grouped)):
            raise ValueError("ambiguous names a class twice")
        for stage, signal in zip(self.stages, self.signals.values(), strict=False):
            stage.check(signal, self.classes)
        for labels in (self.data.otherwise, *(rule.labels for rule in self.data.rules)):
            for head, name in labels.items():
                self._class_index(head, name)
        return self

    @validator(mode="after")
    def _suits_its_decision(self) -> Self:
        self.decision.check(list(self.signals.values()), self.classes)
        if self.has_network and self.network == NO_NETWORK:
            raise ValueError("network: missing")
        for table in ("network", "training", "adversarial"):
            if (
                table not in self.decision.training_tables
                and getattr(self, table) != Recipe.model_fields[table].default
            ):
                raise ValueError(f'decision.kind = "{self.decision.kind}" has no use for [{table}]; leave that out')
        keys = self.decision.training_keys
        if keys and (unread := ", ".join(self.training.model_dump(exclude=set(keys), exclude_defaults=True))):
            raise ValueError(f'decision.kind = "{self.decision.kind}" has no use for {unread} in [training]')
        if self.training.tight:
            self.training.tight.check(self.network_input)
        channels = self.network_input.shape[-1]
        if any(len(pattern) != channels or not any(pattern) for pattern in self.adversarial.disturbances):
            raise ValueError(f"each of adversarial.disturbances needs {channels} values, not all zero")
        if self.choice and not (isinstance(self.decision, ArgmaxSettings) and self.front_ends):
            raise ValueError(f'[choice] is for classifiers, and decision.kind is "{self.decision.kind}"; leave it out')
        if self.choice and self.choice.sensor_errors and self.decision.taught(self.classes) != self.classes:
            raise ValueError("decision.decoys would refuse the records that choice.sensor_errors adds; turn one off")
        return self


def read_recipe(path: Path) -> Recipe:
    if path.stat().st_size > MAX_RECIPE_BYTES:
        raise InputError(f"{path} is over {MAX_RECIPE_BYTES} bytes, too long for a recipe")
    try:
        text = path.read_text("utf-8-sig")
        return parse_recipe(tomllib.loads(text), path, text)
    except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}") from error


def parse_recipe(table: Mapping[str, Any], path: Path, text: str = "") -> Recipe:
    """`path` is the file that the table stands for, and to which its paths are relative. `text` gives errors a line."""
    try:
        return Recipe.model_validate(table, context=Written(path, text))
    except ValidationError as error:
        raise InputError(f"{path}: {describe(error, text, table)}") from error
