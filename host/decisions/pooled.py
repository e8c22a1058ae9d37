"""The decision rule of a classifier whose faults are faint but lasting: the logits of recent records are added up."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from drivewatch.host.decisions.argmax import Argmax, ArgmaxSettings
from drivewatch.host.decisions.base import Verdicts
from drivewatch.host.frontend.c_plan import Plan
from drivewatch.host.frontend.signal import Reasons, Signal

MAX_LAG = 127


@dataclass(frozen=True)
class Pooled(Argmax):
    """Keeps how far each class lags behind the best of its head. A record that the front end refuses clears that."""

    kind: ClassVar[str] = "pooled"
    remembers: ClassVar[bool] = True
    records: int = field(kw_only=True)
    lines: int = 1
    """The logits come once for each line. Only the first line gives a verdict, and the others are its rivals."""

    def apply(self, logits: NDArray[np.int8]) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        lines = logits.reshape(len(logits), self.lines, self.classes.sum())
        winners, uncertain = super().apply(lines[:, 0])
        if self.lines > 1:
            groups = self.groups if len(self.groups) else np.arange(lines.shape[2])
            rivals = lines.max(axis=1).astype(np.int16).max(axis=1, where=groups != groups[winners], initial=-512)
            needed = np.where(winners[:, 0] == 0, self.min_lead, 1)
            uncertain |= lines[:, 0].max(axis=1) - rivals < needed
        return winners, uncertain

    def decide(self, logits: NDArray[np.int8], reasons: Reasons) -> Verdicts:
        pooled, lags = np.zeros_like(logits), np.zeros(logits.shape[1], int)
        sizes = self.classes.astype(int) * self.lines
        for at, (own, refused) in enumerate(zip(logits, reasons, strict=True)):
            sums = own - lags * (self.records - 1) // self.records
            best = np.repeat(np.maximum.reduceat(sums, sizes.cumsum() - sizes), sizes)
            lags = np.minimum(best - sums, 0 if refused else MAX_LAG)
            pooled[at] = -lags
        return super().decide(pooled, reasons)

    def lay_out(self, plan: Plan) -> None:
        super().lay_out(plan)
        plan.settings(self.kind, argmax="&argmax", records=self.records, lines=self.lines)
        count = int(self.classes.sum()) * self.lines
        plan.member(f"int8_t pooled[{count}]", count, alignment=1)


class PooledSettings(ArgmaxSettings):
    """Like `argmax`, but on a fading sum of the logits, so that the verdict grows surer while the machine runs on."""

    kind: Literal["pooled"]  # type: ignore[assignment]
    records: Annotated[int, Field(ge=2, le=16)] = 4
    """The sum weighs as much as this many records. A new fault takes about as many to show."""
    wirings: Annotated[int, Field(ge=1, le=8)] = 1
    """The front end gives a line for each of so many ways to wire the machine, and a network such as `each_line` gives
    logits for each. The first line's winner must also lead the other classes of all the other lines, and the
    first class must do so by the `margin`."""

    @property
    def delay_records(self) -> int:
        return self.records

    def check(self, signals: Sequence[Signal], classes: Sequence[int]) -> None:
        super().check(signals, classes)
        if self.wirings > 1 and len(classes) > 1:
            raise ValueError("decision.wirings needs a single head")
        if self.wirings not in (1, lines := signals[-1].shape[0]):
            raise ValueError(f"decision.wirings is {self.wirings}, but the front end gives {lines} lines")

    def outputs(self, classes: Sequence[int], features: Signal) -> int:
        return super().outputs(classes, features) * self.wirings

    def design(self, *arguments: Any, **named: Any) -> Pooled:
        single = super().design(*arguments, **named)
        constants: dict[str, Any] = single.constants() | {"min_lead": min(single.min_lead, MAX_LAG)}
        return Pooled(**constants, records=self.records, lines=self.wirings)
