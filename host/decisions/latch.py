"""The decision rule for open switches: a recurrent network finds them, and each is held until the fault has gone."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from drivewatch.host.decisions.base import NO_CLASS, Rule, RuleSettings, Verdicts
from drivewatch.host.decisions.ring import ODDS_UNIT, ring_odds
from drivewatch.host.frontend.c_plan import Plan
from drivewatch.host.frontend.conduction import FEATURES, IDLE, RECORD_VALUES, RING, SWITCHES, Mode
from drivewatch.host.frontend.part import Fields, OutcomeField
from drivewatch.host.frontend.reasons import Reason, refuse
from drivewatch.host.frontend.signal import Reasons, Signal

INCONCLUSIVE = Reason.declare(
    30, "INCONCLUSIVE", "no fault is proven, but not every part has been seen to work, as at standstill or without load"
)
HEALTHY, FAULTY = 0, 1
LONGEST_IDLE = 96
"""A switch that has carried nothing for about 2.5 periods is not called healthy, whatever the network finds."""
PLACES = np.argsort(RING)
OPEN_ODDS = OutcomeField(
    "open_odds", np.int8, "The log odds that each switch is open, in eighths, or 0 while the network rests.", SWITCHES
)


@dataclass(frozen=True)
class Latch(Rule):
    """The logits are the acquisition's record. With a fault there is always a verdict, even once the machine has
    stopped. Without one there is a verdict only while every switch is seen to work."""

    kind: ClassVar[str] = "latch"
    remembers: ClassVar[bool] = True
    open_above: int
    healthy_below: int
    clear_after: int
    parameters: NDArray[np.int8] = field(default_factory=lambda: np.zeros(0, np.int8))

    @property
    def outcome_fields(self) -> list[OutcomeField]:
        return [OPEN_ODDS]

    def outcome(self, logits: NDArray[np.int8]) -> Fields:
        return {OPEN_ODDS.name: ring_odds(self.parameters, logits)[:, PLACES, 0]}

    def decide(self, logits: NDArray[np.int8], reasons: Reasons) -> Verdicts:
        odds, modes = ring_odds(self.parameters, logits)[:, PLACES], logits[:, -1:]
        conducts = logits[:, IDLE * SWITCHES + PLACES] < LONGEST_IDLE
        opened = odds[..., 0] > self.open_above
        works = (modes == Mode.CALM) | ((odds[..., 1] < self.healthy_below) & conducts & ~opened)
        sound = works.all(axis=1)
        classes, held, calm_records = np.full(works.shape, NO_CLASS), np.full(SWITCHES, NO_CLASS), 0
        for at in np.flatnonzero(reasons == Reason.NONE).tolist():
            if modes[at] != Mode.BLIND:
                latched = (held == FAULTY) & (calm_records < self.clear_after)
                held = np.where(opened[at] | latched, FAULTY, np.where(works[at], HEALTHY, NO_CLASS))
            classes[at], calm_records = held, calm_records + 1 if modes[at] == Mode.CALM else 0
        return classes, refuse(reasons, ~(sound | (classes == FAULTY).any(axis=1)), INCONCLUSIVE)

    def lay_out(self, plan: Plan) -> None:
        plan.settings("latch", **self.constants())
        plan.member(f"int16_t recalled[{2 * SWITCHES * FEATURES}]", 4 * SWITCHES * FEATURES)
        plan.member(f"uint8_t held[{SWITCHES}]", SWITCHES, alignment=1)
        plan.counter("calm_records", self.clear_after)


class LatchSettings(RuleSettings):
    """Names open switches from the records of `half_waves`, and holds each, also after a trip. It brings its own
    recurrent network, which learns from whole recordings: a switch's label says whether it is open at the end. Of
    `[training]` it takes only `epochs`, `batch_size`, `learning_rate`, `weight_decay` and `seed`."""

    kind: Literal["latch"]
    trainer: ClassVar[str] = "latch"
    training_tables: ClassVar[tuple[str, ...]] = ("training",)
    training_keys: ClassVar[tuple[str, ...]] = "epochs", "batch_size", "learning_rate", "weight_decay", "seed"
    open_above: Annotated[float, Field(ge=0, le=15)] = 1.5
    """A switch is open once the natural logarithm of the odds for that exceeds this."""
    healthy_below: Annotated[float, Field(ge=-15, le=0)] = -1
    """A switch is healthy while the logarithm of the odds that it is in doubt is below this."""
    clear_after: Annotated[int, Field(ge=1, le=255)] = 50
    """A fault is dropped after this many records in a row in which the currents turn evenly."""

    def outputs(self, classes: Sequence[int], features: Signal) -> int:
        return features.shape[-1]

    def check(self, signals: Sequence[Signal], classes: Sequence[int]) -> None:
        if signals[-1].shape != (1, RECORD_VALUES) or len(signals) > 1:
            raise ValueError('decision.kind = "latch" needs the acquisition `half_waves`, and no stages')
        if list(classes) != [2] * len(parts := signals[-1].channels):
            raise ValueError(
                f"heads must be one for each of {', '.join(parts)} in that order, "
                "each with two classes and the healthy one first"
            )

    def design(self) -> Latch:
        return Latch(round(ODDS_UNIT * self.open_above), round(ODDS_UNIT * self.healthy_below), self.clear_after)
