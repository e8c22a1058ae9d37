"""What all stages share.

A stage comes as two classes. Its settings are a table of the recipe, and design the stage itself: a dataclass of
integers and integer arrays, which a bundle stores and the firmware is built from.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from drivewatch.host.frontend.acquisition import Acquisition, Vector
from drivewatch.host.frontend.c_plan import Plan
from drivewatch.host.frontend.commissioning import Learner
from drivewatch.host.frontend.part import Fields, Part, PartSettings
from drivewatch.host.frontend.reasons import Reason
from drivewatch.host.frontend.signal import Flags, Integers, Reasons, Signal

Hardened = Callable[[], tuple[Integers, Integers, Flags]]
"""Computes the training records' values, their classes, and which of them only harden the monitor."""
Labelled = Callable[[], tuple[Integers, Integers]]
"""Computes all training records as they reach a stage, and their classes as [records, heads]."""
BATCH_VALUES = 1 << 19
"""The most values of any one signal in a batch. It bounds the memory that the stages and the interpreter need."""


@dataclass(frozen=True)
class Stage(Part, ABC):
    """A function from records to records."""

    refusal: ClassVar[Reason] = Reason.OUT_OF_RANGE
    contradiction: ClassVar[Reason] = Reason.UNCERTAIN
    """The reason for a record whose classes the stage rules out."""
    checks_first: ClassVar[bool] = False
    """It gives no output for a record that it refuses."""

    @abstractmethod
    def apply(self, values: Integers, reference: Integers | None) -> tuple[Integers, Flags]:
        """The output for `values`, whose first axis counts records, and which of the records are refused."""

    @abstractmethod
    def lay_out(self, plan: Plan, output: Signal) -> None:
        """Add the stage's constants, buffers and phases to the plan of the monitor's C."""

    def run(self, values: Integers, reference: Integers | None) -> tuple[dict[str, Integers], Reasons]:
        """The stage's output under its kind, its outcome fields under their names, and each record's reason."""
        values, refused = self.apply(values, reference)
        return {self.kind: values}, np.where(refused, self.refusal, Reason.NONE).astype(np.uint8)

    def contradicts(self, outcome: Fields, classes: Integers) -> Flags:
        """Which records have classes, of [records, heads], that the stage's outcome fields rule out."""
        return none_of(classes)

    def learner(self, acquisition: Acquisition, earlier: Sequence["Stage"], signal: Signal) -> Learner | None:
        """How a unit learns its reference, if the stage needs one. `signal` is what the `earlier` stages give."""
        return None

    @property
    def trained_reference(self) -> Integers | None:
        """The reference of the machine that the monitor was trained on, if the stage keeps that."""
        return None

    def fault_vectors(self, sound: Vector, acquisition: Acquisition) -> dict[str, Vector]:
        """Returns copies of a good vector with each fault that the stage must detect, named for the expected reason."""
        return {}


@dataclass(frozen=True)
class Checking(Stage):
    """A stage with reasons of its own, which gives no output for a record that it refuses."""

    checks_first: ClassVar[bool] = True

    def apply(self, values: Integers, reference: Integers | None) -> tuple[Integers, Flags]:
        outputs, reasons = self.run(values, reference)
        return outputs[self.kind], reasons != Reason.NONE

    @abstractmethod
    def run(self, values: Integers, reference: Integers | None) -> tuple[dict[str, Integers], Reasons]: ...


class StageSettings(PartSettings, ABC):
    @property
    def needs_reference(self) -> bool:
        """The stage compares each record with the unit's own reference."""
        return False

    @property
    def keeps_trained_reference(self) -> bool:
        """Where healthy recordings come without a reference, `design` learns one from them."""
        return False

    @abstractmethod
    def output(self, signal: Signal) -> Signal:
        """Raises ValueError if the stage cannot take `signal`."""

    def check(self, signal: Signal, classes: Sequence[int]) -> None:
        """Raises ValueError if the stage, given `signal`, does not suit heads of so many classes."""

    def learn(self, signal: Signal, labelled: Labelled, random: np.random.Generator) -> Self:
        """Returns these settings, with any that are learned from labels filled in. Training calls it before
        `design`."""
        return self

    @abstractmethod
    def design(self, signal: Signal, examples: Iterable[Integers]) -> Stage:
        """Designs the stage. `examples` are the training records as they reach it, and are computed only if read."""

    def design_labelled(self, signal: Signal, records: Hardened, groups: Sequence[int] = ()) -> Stage | None:
        """Designs a stage that is made from labelled records. Training calls `design` only if this returns None.

        `groups` holds each class's ambiguous group, as the index of its first class. It is empty if there are none.
        """
        return None


def batch_records(signals: Iterable[Signal]) -> int:
    """How many records to take through the stages at a time."""
    return max(BATCH_VALUES // max(math.prod(signal.shape) for signal in signals), 1)


def none_of(values: Integers) -> Flags:
    return np.zeros(len(values), bool)
