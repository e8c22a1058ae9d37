"""The acquisition that follows an inverter's currents as they arrive. A record tells what each switch has just done."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Annotated, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat

from drivewatch.host.frontend.acquisition import Acquisition, AcquisitionSettings, Record, Stream
from drivewatch.host.frontend.c_plan import Plan
from drivewatch.host.frontend.conduction import LEGS, RECORD_VALUES, Conduction
from drivewatch.host.frontend.sensor import Sensor
from drivewatch.host.frontend.signal import Integers, Signal

PERIOD_SAMPLES = 100, 50_000
"""The range of the longest period."""
STATE_BYTES = 244


@dataclass(frozen=True)
class HalfWaves(Acquisition):
    """A record ends one sample after its last stride."""

    kind: ClassVar[str] = "half_waves"
    marks_gaps: ClassVar[bool] = True
    noise: int
    slowest: int
    hop: int

    @property
    def record_samples(self) -> int:
        return self.hop

    @property
    def excerpt_samples(self) -> int:
        """A record covers only a part of a period. This is 16 of the slowest strides, or 1.6 of the longest period."""
        return max(self.slowest >> 4, self.hop)

    def records(self, counts: NDArray[np.int16], marks: Integers, periods: int | None = None) -> Iterator[Record]:
        for start, stop in pairwise([0, *marks.tolist(), len(counts)]):
            state, at, ended = Conduction(self.max_count, self.noise, self.slowest), start, start
            last = [[0] * LEGS] * 2
            while (end := at + (1 << (shift := state.shift))) < stop:
                block, at = counts[at:end].tolist(), end
                last = (last + block)[-3:]
                bend = sum(abs(x - 2 * y + z) for x, y, z in zip(*last, strict=True))
                state.follow([sum(leg) >> shift for leg in zip(*block, strict=True)], bend, len(block))
                if state.is_due(at - ended, self.hop):
                    values, ended = np.array([state.record()], np.int8), at
                    yield Record(None if state.reason else values, state.reason, at + 1)

    def fault_streams(self, sound: Sequence[Stream]) -> dict[str, Stream]:
        stream, half = sound[0], len(sound[0].counts) // 2
        dead, railed = stream.counts.copy(), stream.counts.copy()
        dead[half:, 1], railed[half:, 0] = 0, self.max_count
        return {
            "too_few_samples": stream.cut(0, 4),
            "open": replace(stream, counts=dead),
            "clipped": replace(stream, counts=railed),
            "inconclusive, at standstill": Stream(np.zeros((self.record_samples, LEGS), np.int16), stream.marks[:0]),
            "one after another": Stream.joined([each.cut(0, half) for each in sound]),
        }

    def lay_out(self, plan: Plan, output: Signal) -> None:
        bridge = f"{{.max_count = {self.max_count}, .noise = {self.noise}, .slowest = {self.slowest}}}"
        plan.settings("half_waves", bridge=bridge, hop=self.hop)
        plan.member("volatile bool has_room", 1, alignment=1)
        plan.structures("FOLLOWING", "dw_following", STATE_BYTES, until=math.inf)
        plan.latest = plan.buffer("STRIDES", np.int8, RECORD_VALUES)
        plan.phase(self.kind, [], 1, 1, output)


class HalfWavesSettings(AcquisitionSettings):
    """Follows an inverter's three phase currents, to find open switches. It takes no stages, and the rule `latch`."""

    kind: Literal["half_waves"]
    noise: PositiveFloat
    """The largest offset of a sensor, with any noise that is too slow to be told from a current, in the channels' unit.
    A verdict needs currents that peak at 4.5 times as much. Fast noise and ripple are measured as they come."""
    lowest_hz: PositiveFloat = 5
    """The lowest electrical frequency that must get a verdict. The highest is a twentieth of the sample rate."""
    hop: Annotated[int, Field(ge=2, le=1_000_000)] = 100
    """The samples from one record to the next while the currents turn evenly. Otherwise there are about five
    records a period."""

    def output(self, sensor: Sensor) -> Signal:
        if len(sensor.channels) != LEGS or len(set(sensor.full_scales)) > 1 or sensor.offsets.any():
            raise ValueError("takes three phase currents with one sensor.full_scale and no sensor.offset")
        if not 1 <= self.noise * sensor.counts_per_unit[0] <= sensor.max_count / 5:
            raise ValueError("noise must lie between one count and a fifth of sensor.full_scale")
        if not PERIOD_SAMPLES[0] <= sensor.rate_hz / self.lowest_hz <= PERIOD_SAMPLES[1]:
            highest, lowest = (sensor.rate_hz / period for period in PERIOD_SAMPLES)
            raise ValueError(f"lowest_hz must lie between {lowest:g} and {highest:g} at this sensor.rate_hz")
        switches = tuple(f"{phase} {side}" for phase in sensor.channels for side in ("high", "low"))
        # A capture at a tenth of the rate is still of use, for frequencies that are as much lower.
        return Signal((1, RECORD_VALUES), np.int8, 0, band_hz=sensor.rate_hz / 25, channels=switches)

    def design(self, sensor: Sensor) -> HalfWaves:
        noise, slowest = self.noise * sensor.counts_per_unit[0], 256 * sensor.rate_hz / self.lowest_hz / 10
        return HalfWaves(sensor.max_count, sensor.stuck_span(), round(noise), round(slowest), self.hop)
