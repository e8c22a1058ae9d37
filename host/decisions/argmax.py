"""The decision rule of a classifier: in each head, the highest logit wins."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat

from drivewatch.host.decisions.base import Rule, RuleSettings, Verdicts
from drivewatch.host.frontend.c_plan import Plan
from drivewatch.host.frontend.reasons import Reason, refuse
from drivewatch.host.frontend.signal import Reasons, Signal


@dataclass(frozen=True)
class Argmax(Rule):
    """The highest logit of each head wins, unless any head's winner leads by less than `min_lead`."""

    kind: ClassVar[str] = "argmax"
    classes: NDArray[np.uint8]
    """The number of classes in each head. The heads' logits follow one another."""
    min_lead: int
    """The lead that a winner needs, in int8 steps. It is at least 1, so that a tie is never a verdict."""
    groups: NDArray[np.uint8] = field(default_factory=lambda: np.empty(0, np.uint8))
    """Each logit's ambiguous group, or nothing. A winner need not lead the other classes of its group."""
    decoys: bool = False
    """The last logit of the one head stands for input that must get no verdict."""

    def apply(self, logits: NDArray[np.int8]) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """Takes logits of [records, classes]. Returns the winners, [records, heads], and which records are
        uncertain."""
        groups = self.groups if len(self.groups) else np.arange(logits.shape[1])
        ends, winners, leads = np.cumsum(self.classes[:-1], dtype=int), [], []
        for head, own in zip(np.split(logits.astype(np.int16), ends, axis=1), np.split(groups, ends), strict=True):
            winners.append(head.argmax(axis=1))
            leads.append(head.max(axis=1) - head.max(axis=1, where=own != own[winners[-1], None], initial=-512))
        found = np.stack(winners, axis=1)
        decoy = self.decoys & (found[:, 0] == self.classes[0] - 1)
        return np.where(decoy[:, None], 0, found), decoy | (np.min(leads, axis=0) < self.min_lead)

    def decide(self, logits: NDArray[np.int8], reasons: Reasons) -> Verdicts:
        classes, uncertain = self.apply(logits)
        return classes, refuse(reasons, uncertain, Reason.UNCERTAIN)

    def lay_out(self, plan: Plan) -> None:
        fields = {name: getattr(self, name) for name in ("classes", "min_lead", "groups", "decoys")}
        plan.settings("argmax", heads=len(self.classes), **fields)


class ArgmaxSettings(RuleSettings):
    kind: Literal["argmax"] = "argmax"
    trainer: ClassVar[str] = "classifier"
    training_tables: ClassVar[tuple[str, ...]] = "network", "training"
    margin: NonNegativeFloat = 0
    """The highest logit of each head wins. If any winner leads by no more than this, as the natural logarithm of a
    probability ratio, the record is `uncertain`. Classes of the winner's `ambiguous` group do not count."""
    decoys: bool = False
    """The network learns the records of `data.harden`, and a simulator's `hardening`, as one more class. A record is
    `uncertain` unless its winner leads that class too. It needs a single head."""
    refuse_unfamiliar: bool = True
    """Give no verdict for input that is unlike the training data."""
    tolerance: Annotated[float, Field(ge=1, le=100)] = 1.5
    """A familiar record may lie this many times as far from the training records as 99 % of the validation records
    do."""
    max_clusters: Annotated[int, Field(ge=1, le=256)] = 32
    """The most k-means clusters for that check. More fit the data more closely, and each takes 8 bytes of flash for
    each feature."""

    def check(self, signals: Sequence[Signal], classes: Sequence[int]) -> None:
        if self.decoys and len(classes) > 1:
            raise ValueError("decision.decoys needs a single head")

    def taught(self, classes: Sequence[int]) -> list[int]:
        return [count + self.decoys for count in classes]

    def outputs(self, classes: Sequence[int], features: Signal) -> int:
        return sum(self.taught(classes))

    def design(self, classes: Sequence[int], logit_scale: float, groups: Sequence[int] = ()) -> Argmax:
        min_lead = min(math.floor(self.margin / logit_scale) + 1, 256)
        groups = [*groups, len(groups)] if groups and self.decoys else groups
        return Argmax(np.array(self.taught(classes), np.uint8), min_lead, np.array(groups, np.uint8), self.decoys)
