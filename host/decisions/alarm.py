"""The decision rule of an anomaly monitor: an out-of-bounds score, and an alarm with debounce and hysteresis."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from drivewatch.host.decisions.base import Rule, RuleSettings, Verdicts
from drivewatch.host.frontend.c_plan import Plan
from drivewatch.host.frontend.part import Description, Fields, OutcomeField
from drivewatch.host.frontend.reasons import Reason, refuse
from drivewatch.host.frontend.signal import Flags, Integers, Reasons, Signal

AT_BOUND = 100
"""The integer OBAS counts hundredths."""
OBAS = OutcomeField("obas", np.uint8, "The out-of-bounds score, which is healthy up to DW_OBAS_AT_BOUND.")
MAX_GAIN = 1 << 14
Count = Annotated[int, Field(ge=1, le=255)]


@dataclass(frozen=True)
class Bounds:
    """The out-of-bounds score (OBAS): 0 at the healthy median, and 1 at either bound, each at its own distance."""

    low: float
    centre: float
    high: float

    def obas(self, scores: NDArray) -> NDArray[np.float64]:
        away = np.asarray(scores, float) - self.centre
        return np.maximum(away / (self.high - self.centre), away / (self.low - self.centre))


@dataclass(frozen=True)
class Alarm(Rule):
    """Class 0 is healthy, and class 1 the alarm."""

    kind: ClassVar[str] = "alarm"
    remembers: ClassVar[bool] = True
    centre: int
    """The healthy median of the network's int8 score, in Q8."""
    gain_below: int
    gain_above: int
    """The gains below and above the median, in hundredths of the OBAS for 256 steps of the score."""
    calm: int
    raise_after: int
    clear_after: int
    hold_idle: int = 0
    warm_up: int = 0

    def obas(self, logits: NDArray[np.int8]) -> Integers:
        """Returns the OBAS in hundredths, rounded up and limited to 255."""
        away = 256 * logits[..., 0].astype(np.int64) - self.centre
        return np.minimum(np.maximum(away * self.gain_above, -away * self.gain_below) + 0xFFFF >> 16, 255)

    @property
    def outcome_fields(self) -> list[OutcomeField]:
        return [OBAS]

    def outcome(self, logits: NDArray[np.int8]) -> Fields:
        return {OBAS.name: self.obas(logits)}

    def decide(self, logits: NDArray[np.int8], reasons: Reasons) -> Verdicts:
        obas = self.obas(logits)
        verdicts = debounce(obas > AT_BOUND, obas <= self.calm, reasons, self.raise_after, self.clear_after)
        return held(verdicts, self.hold_idle, self.warm_up)

    def lay_out(self, plan: Plan) -> None:
        plan.settings("alarm", centre=self.centre, gain_below=self.gain_below, gain_above=self.gain_above)
        lay_out_debounce(plan, self.calm, self.raise_after, self.clear_after)
        if self.hold_idle:
            plan.counter("hold_left", self.hold_idle)
            plan.defines["DW_HOLD_IDLE"] = str(self.hold_idle)


def lay_out_debounce(plan: Plan, calm: int, raise_after: int, clear_after: int) -> None:
    plan.settings("debounce", calm=calm, raise_after=raise_after, clear_after=clear_after)
    plan.member("bool alarm_raised", 1, alignment=1)
    plan.counter("alarm_count", max(raise_after, clear_after))


def debounce(
    outside: Flags, calm: Flags, reasons: Reasons, raise_after: int, clear_after: int, resets: Flags | None = None
) -> Verdicts:
    """Switches the alarm when a counter reaches its limit. The counter goes up for each record that disagrees with the
    alarm's state, and down for any other.

    A refused record leaves the alarm as it is. It resets the counter if it is among `resets`, as all are by default. A
    record outside the bounds is never called healthy.
    """
    alarms, raised, count = [], False, 0
    flags = outside, calm, reasons, reasons if resets is None else resets
    for is_outside, is_calm, refused, reset in zip(*(each.tolist() for each in flags), strict=True):
        speaks = is_calm if raised else is_outside
        count = 0 if reset else count if refused else count + 1 if speaks else max(count - 1, 0)
        if count == (clear_after if raised else raise_after):
            raised, count = not raised, 0
        alarms.append(raised)
    classes = np.array(alarms, np.int64)
    return classes[:, None], refuse(reasons, outside & (classes == 0), Reason.PENDING)


def held(verdicts: Verdicts, most: int, warm_up: int = 0) -> Verdicts:
    """Lets a verdict stand through idle records. Each verdict in a row earns two of those, up to `most`.

    The first `warm_up` verdicts in a row earn that too, but are not given unless they are alarms.
    """
    classes, reasons, left = verdicts[0], verdicts[1].copy(), 0
    for at, reason in enumerate(reasons.tolist() if most else ()):
        if reason == Reason.IDLE and left:
            reasons[at], left = Reason.NONE, left - 1
        else:
            left = 0 if reason else min(left + 2, most)
        if warm_up and not (reasons[at] or classes[at, 0]) and left <= 2 * warm_up:
            reasons[at] = Reason.UNCERTAIN
    return classes, reasons


class DebouncedSettings(RuleSettings):
    """The settings of a rule that raises an alarm on an out-of-bounds score (OBAS)."""

    healthy_only: ClassVar[bool] = True
    raise_after: Count = 3
    """The count of out-of-bounds records that raises the alarm. With `sliding` it must exceed `rows`, so that a stuck
    sensor is found first."""
    clear_below: Annotated[float, Field(gt=0, le=1)] = 0.75
    """The OBAS at or below which a record counts towards clearing the alarm."""
    clear_after: Count = 10
    """The count of such records that clears the alarm."""

    def check(self, signals: Sequence[Signal], classes: Sequence[int]) -> None:
        super().check(signals, classes)
        if 1 < (overlap := signals[0].overlap) >= self.raise_after:
            raise ValueError(
                f"decision.raise_after must be over the window's {overlap} rows, "
                "or a sensor that sticks could raise the alarm before it is found"
            )

    @property
    def delay_records(self) -> int:
        return self.raise_after

    def describe(self, outcome: Fields, heads: Sequence[str], output: Signal) -> Description:
        if OBAS.name not in outcome:
            return Description({"obas": None, "score": None})
        score = int(outcome[OBAS.name]) / AT_BOUND
        return Description({"obas": score, "score": score}, {"out-of-bounds score of the last window": f"{score:.2f}"})


class AlarmSettings(DebouncedSettings):
    """Raises an alarm when the network's score stays outside the bounds of the healthy training records."""

    kind: Literal["alarm"]
    trainer: ClassVar[str] = "anomalies"
    training_tables: ClassVar[tuple[str, ...]] = "network", "adversarial"
    tail: Annotated[float, Field(ge=0, lt=0.25)] = 0.01
    """Each bound is based on the score that this share of the healthy records exceeds."""
    margin: Annotated[float, Field(ge=1)] = 1.5
    """Each bound lies this many times as far from the median as that score."""
    hold_idle: Annotated[int, Field(ge=0, le=65_535)] = 0
    """The last verdict stands for up to this many records that a stage finds `idle`, and for no more than twice as many
    as had a verdict before them."""
    warm_up: Annotated[int, Field(ge=0, le=255)] = 0
    """So many verdicts in a row, after a start or a refusal, are `uncertain` in place of healthy. Use it where a fault
    shows only once the machine is warm. `hold_idle` must be over twice as many."""

    def check(self, signals: Sequence[Signal], classes: Sequence[int]) -> None:
        super().check(signals, classes)
        if self.warm_up and self.hold_idle <= 2 * self.warm_up:
            raise ValueError("decision.hold_idle must be over twice decision.warm_up")

    def outputs(self, classes: Sequence[int], features: Signal) -> int:
        return 1

    def bounds(self, healthy: NDArray) -> Bounds:
        low, centre, high = np.quantile(np.asarray(healthy, float), [self.tail, 0.5, 1 - self.tail]).tolist()
        least = 1e-9 * (1 + abs(centre))
        below, above = (max(self.margin * reach, least) for reach in (centre - low, high - centre))
        return Bounds(centre - below, centre, centre + above)

    def decide(self, obas: NDArray, reasons: Reasons) -> Verdicts:
        """Applies the same rule in floating point, to score the float network and the baseline."""
        verdicts = debounce(obas > 1, obas <= self.clear_below, reasons, self.raise_after, self.clear_after)
        return held(verdicts, self.hold_idle, self.warm_up)

    def design(self, bounds: Bounds, scale: float, zero_point: int) -> Alarm:
        """Designs the integer rule for a score with this scale and zero point."""
        centre = round(256 * min(max(bounds.centre / scale + zero_point, -128), 127))
        reaches = bounds.centre - bounds.low, bounds.high - bounds.centre
        below, above = (min(round(256 * AT_BOUND * scale / reach), MAX_GAIN) for reach in reaches)
        calm = round(AT_BOUND * self.clear_below)
        return Alarm(centre, below, above, calm, self.raise_after, self.clear_after, self.hold_idle, self.warm_up)
