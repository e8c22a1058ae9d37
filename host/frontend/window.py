"""Plain windows: each record is the next `length` samples."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from drivewatch.host.frontend.acquisition import Acquisition, AcquisitionSettings, Record, Stream, check_sensors
from drivewatch.host.frontend.c_plan import Plan, refusal
from drivewatch.host.frontend.reasons import Reason
from drivewatch.host.frontend.sensor import Sensor
from drivewatch.host.frontend.signal import Integers, Signal

WHITE = 8
"""A channel is white noise if its normalized autocorrelation stays below 1 / WHITE."""


@dataclass(frozen=True)
class Window(Acquisition):
    kind: ClassVar[str] = "window"
    length: int
    max_ties: int = 0
    white_lags: int = 0

    @property
    def record_samples(self) -> int:
        return self.length

    def records(self, counts: NDArray[np.int16], marks: Integers, periods: int | None = None) -> Iterator[Record]:
        for end in range(self.length, len(counts) + 1, self.length):
            values = counts[end - self.length : end]
            record = self._checked(values, values.min(), values.max(), end)
            yield replace(record, reason=record.reason or self._sensor_fault(values))

    def fault_streams(self, sound: Sequence[Stream]) -> dict[str, Stream]:
        return super().fault_streams(sound) | (
            {"clipped, by the sensor": sound[0].flattened()} if self.max_ties else {}
        )

    def _sensor_fault(self, values: Integers) -> Reason:
        ties = ((values == end(axis=0)).sum(axis=0).max() for end in (values.min, values.max))
        if self.max_ties and max(ties) > self.max_ties:
            return Reason.CLIPPED
        if self.white_lags:
            swing = values - values.sum(axis=0, dtype=np.int64) // len(values)
            power, *lagged = (
                (swing[lag:] * swing[: len(swing) - lag]).sum(axis=0) for lag in range(self.white_lags + 1)
            )
            if (WHITE * np.abs(lagged).max(axis=0) < power).any():
                return Reason.OPEN
        return Reason.NONE

    def lay_out(self, plan: Plan, output: Signal) -> None:
        plan.member("uint32_t filled", 4)
        plan.latest = plan.buffer("WINDOW", output.dtype, math.prod(output.shape))
        plan.phase("window", [], self.length, 1, output)
        check_sensors(plan, self, output)
        if self.max_ties:
            check = refusal(f"dw_window_few_ties(&sensor, {plan.read()}, {self.max_ties}, first, last)", Reason.CLIPPED)
            plan.phase("ties", check, output.shape[1], 15 * self.length, may_refuse=True)
        if lags := self.white_lags:
            plan.structures("COLOUR", "dw_colour", 16)
            check = refusal(
                f"dw_window_coloured(&sensor, {plan.read()}, {lags}, DW_BUF_COLOUR, first, last)", Reason.OPEN
            )
            plan.phase("colour", check, output.shape[1] * (lags + 2), 15 * self.length, may_refuse=True)


class WindowSettings(AcquisitionSettings):
    kind: Literal["window"]
    length: Annotated[int, Field(ge=8, le=32768)]
    """The number of samples in a record."""
    max_ties: Annotated[int, Field(ge=0, le=32768)] = 0
    """A record is `clipped` if more samples than this equal a channel's maximum or minimum. 0 turns the check off."""
    white_lags: Annotated[int, Field(ge=0, le=7)] = 0
    """A record is `open` if a channel's autocorrelation is below 1/8 at every lag up to this one. It needs windows of
    about 2,000 samples or more. 0 turns the check off."""

    def output(self, sensor: Sensor) -> Signal:
        shape = self.length, len(sensor.channels)
        return Signal(shape, np.int16, sensor.rate_hz, bits=sensor.adc_bits, filtered=False)

    def design(self, sensor: Sensor) -> Window:
        return Window(sensor.max_count, sensor.stuck_span(), self.length, self.max_ties, self.white_lags)
