"""Plain windows: each record is the next `length` samples."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from drivewatch.host.frontend.sensor import Sensor
from drivewatch.host.frontend.stage import Acquisition, AcquisitionSettings, Integers, Record, Signal


@dataclass(frozen=True)
class Window(Acquisition):
    kind: ClassVar[str] = "window"
    length: int

    @property
    def record_samples(self) -> int:
        return self.length

    def records(self, counts: NDArray[np.int16], marks: Integers, periods: int | None = None) -> Iterator[Record]:
        for end in range(self.length, len(counts) + 1, self.length):
            values = counts[end - self.length : end]
            yield self._checked(values, values.min(), values.max(), end)


class WindowSettings(AcquisitionSettings):
    kind: Literal["window"]
    length: Annotated[int, Field(ge=8, le=32768)]

    def output(self, sensor: Sensor) -> Signal:
        return Signal((self.length, len(sensor.channels)), np.int16, sensor.rate_hz)

    def design(self, sensor: Sensor) -> Window:
        return Window(sensor.max_count, round(sensor.min_span * sensor.counts_per_unit), self.length)
