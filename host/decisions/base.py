"""What all decision rules share. Like a stage, a rule is a table of the recipe and the part that it designs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from drivewatch.host.frontend.c_plan import Plan
from drivewatch.host.frontend.part import Fields, Part, PartSettings
from drivewatch.host.frontend.signal import Reasons, Signal

Verdicts = tuple[NDArray[np.int64], Reasons]
"""The classes, as [records, heads], and each record's reason. A refused record has classes too."""
NO_CLASS = 255
"""The class of a head that the rule cannot judge, although it judges others of the same record."""


@dataclass(frozen=True)
class Rule(Part, ABC):
    remembers: ClassVar[bool] = False
    """A verdict depends on earlier records too."""

    @abstractmethod
    def decide(self, logits: NDArray[np.int8], reasons: Reasons) -> Verdicts:
        """Judges the records that follow one start of the monitor. `reasons` marks those that the front end refused."""

    def outcome(self, logits: NDArray[np.int8]) -> Fields:
        """The rule's outcome fields, with a first axis of records."""
        return {}

    @abstractmethod
    def lay_out(self, plan: Plan) -> None:
        """Add the rule's constants and state to the plan of the monitor's C."""


class RuleSettings(PartSettings, ABC):
    trainer: ClassVar[str]
    """The module of host/training whose function `learn` makes a monitor with this rule."""
    training_tables: ClassVar[tuple[str, ...]]
    """The recipe's tables that the trainer reads. Without `network`, the rule takes the front end's own output."""
    training_keys: ClassVar[tuple[str, ...]] = ()
    """The keys of `training` that the trainer reads, if not all."""
    healthy_only: ClassVar[bool] = False
    """It learns from the first class of its one head alone, and is scored by detections and false alarms."""

    @abstractmethod
    def outputs(self, classes: Sequence[int], features: Signal) -> int:
        """How many values the rule takes from the network. `features` is the front end's output."""

    def check(self, signals: Sequence[Signal], classes: Sequence[int]) -> None:
        """Raises ValueError if the rule does not suit this front end, or heads of so many classes."""
        if self.healthy_only and list(classes) != [2]:
            raise ValueError("an alarm needs one head with two classes, the healthy one first")

    def taught(self, classes: Sequence[int]) -> list[int]:
        """How many classes the network learns for each head."""
        return list(classes)

    @property
    def delay_records(self) -> int:
        """How many records it takes for a fault to show in the verdict."""
        return 1
