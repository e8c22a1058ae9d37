"""Coherent averaging: each sample is added to its bin of the period that the controller last marked."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat, PositiveInt

from drivewatch.codegen.errors import InputError
from drivewatch.host.frontend.sensor import Sensor
from drivewatch.host.frontend.stage import Acquisition, AcquisitionSettings, Integers, Record, Signal
from drivewatch.host.status import Reason

MEAN_BITS = 24
"""A mean spans this many bits whatever the ADC's width, which keeps the resolution that averaging gains."""


@dataclass(frozen=True)
class Average(Acquisition):
    kind: ClassVar[str] = "average"
    bins: int
    cycle_samples: int
    cycle_periods: int
    """The fewest periods that last a whole number of samples. Only over whole cycles is the mean free of jitter."""
    periods: int
    """The default, and the least."""
    max_periods: int
    fraction_bits: int

    @property
    def record_samples(self) -> int:
        return self.periods // self.cycle_periods * self.cycle_samples

    @property
    def period_samples(self) -> int:
        """The samples used after each mark. Where a period is one longer, its last sample is dropped."""
        return self.cycle_samples // self.cycle_periods

    @property
    def max_period_samples(self) -> int:
        return -(-self.cycle_samples // self.cycle_periods)

    def marks(self, samples: int) -> Integers:
        count = (samples - 1) * self.cycle_periods // self.cycle_samples + 1
        return -(-np.arange(count) * self.cycle_samples // self.cycle_periods)

    def longest(self, marks: Integers, samples: int) -> int:
        whole = int(np.count_nonzero(marks + self.period_samples <= samples))
        return min(max(whole - whole % self.cycle_periods, self.periods), self.max_periods)

    def records(self, counts: NDArray[np.int16], marks: Integers, periods: int | None = None) -> Iterator[Record]:
        periods = self.periods if periods is None else periods
        if periods % self.cycle_periods or not self.periods <= periods <= self.max_periods:
            raise InputError(
                f"cannot average {periods} periods: "
                f"choose a multiple of {self.cycle_periods} from {self.periods} to {self.max_periods}"
            )
        marks, end = np.asarray(marks, np.int64), 0
        while len(marks := marks[marks >= end]):
            lost = self._sync_lost_at(marks, periods)
            end = int(marks[periods - 1]) + self.period_samples if lost is None else lost + 1
            if end > len(counts):
                return
            yield self._mean(counts, marks[:periods], end) if lost is None else Record(None, Reason.LOST_SYNC, end)

    def _sync_lost_at(self, marks: Integers, periods: int) -> int | None:
        """The first sample that carries a mark too early, or lacks one that is overdue."""
        starts = marks[:periods]
        gaps = np.diff(marks[: periods + 1], append=np.iinfo(np.int64).max)[:periods]
        overdue = gaps > self.max_period_samples
        overdue[periods - 1 :] = False  # The record is complete before the mark after its last period is due.
        faults = np.flatnonzero((gaps < self.period_samples) | overdue)
        return int(starts[faults[0]] + min(gaps[faults[0]], self.max_period_samples)) if len(faults) else None

    def _mean(self, counts: NDArray[np.int16], starts: Integers, end: int) -> Record:
        folded = np.zeros_like(counts[: self.period_samples], np.int64)
        lowest = highest = 0
        for start in starts:
            period = counts[start : start + self.period_samples]
            folded += period
            lowest, highest = min(lowest, period.min()), max(highest, period.max())
        edges = np.arange(self.bins + 1) * self.period_samples // self.bins
        sums, terms = np.add.reduceat(folded, edges[:-1]), np.diff(edges)[:, None] * len(starts)
        means = np.sign(sums) * (((np.abs(sums) << self.fraction_bits) + terms // 2) // terms)
        return self._checked(means.astype(np.int32), lowest, highest, end)


class AverageSettings(AcquisitionSettings):
    kind: Literal["average"]
    fundamental_hz: PositiveFloat
    bins: Annotated[int, Field(ge=8, le=8192)]
    periods: PositiveInt
    max_seconds: Annotated[float, Field(gt=0, le=3600)] = 900

    def output(self, sensor: Sensor) -> Signal:
        stage = self.design(sensor)
        if not self.bins <= stage.period_samples <= self.bins << 15:
            raise ValueError(f"a period has {stage.period_samples} samples, but each bin must get from 1 to 32768")
        if self.periods % stage.cycle_periods:
            raise ValueError(f"periods must be a multiple of {stage.cycle_periods}, to last a whole number of samples")
        if self.periods > stage.max_periods:
            raise ValueError(f"{self.periods} periods last longer than max_seconds")
        return Signal((self.bins, len(sensor.channels)), np.int32, self.bins * self.fundamental_hz)

    def design(self, sensor: Sensor) -> Average:
        period = sensor.rate_hz / Fraction(str(self.fundamental_hz))
        fraction_bits = MEAN_BITS - sensor.adc_bits
        return Average(
            max_count=sensor.max_count,
            min_span=round(sensor.min_span * sensor.counts_per_unit) << fraction_bits,
            bins=self.bins,
            cycle_samples=period.numerator,
            cycle_periods=period.denominator,
            periods=self.periods,
            max_periods=math.floor(self.max_seconds * sensor.rate_hz / period.numerator) * period.denominator,
            fraction_bits=fraction_bits,
        )
