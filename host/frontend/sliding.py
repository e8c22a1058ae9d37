"""A sliding window, for slow signals: samples are summed into rows, and each new row ends a record."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Annotated, ClassVar, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from pydantic import Field, PositiveInt

from drivewatch.host.frontend.acquisition import Acquisition, AcquisitionSettings, Record, Stream
from drivewatch.host.frontend.c_plan import Plan, refusal
from drivewatch.host.frontend.heat_balance import IMBALANCE, HeatSink, followed
from drivewatch.host.frontend.reasons import Reason
from drivewatch.host.frontend.sensor import ByChannel, OneOrTable, Sensor, by_channel
from drivewatch.host.frontend.signal import Integers, Signal

GAP = Reason.declare(17, "GAP", "samples are missing, and too few have come since to fill the window")


@dataclass(frozen=True)
class Sliding(Acquisition):
    """The window starts afresh after a gap, and after a row with a clipped sample."""

    kind: ClassVar[str] = "sliding"
    marks_gaps: ClassVar[bool] = True
    rows: int
    row_samples: int
    lowest: ByChannel
    highest: ByChannel
    """A count below `lowest` or above this is clipped."""
    balance: NDArray[np.int32] = field(default_factory=lambda: np.empty(0, np.int32))
    """The constants of the heat sink's balance, or nothing."""

    @property
    def record_samples(self) -> int:
        return self.rows * self.row_samples

    def records(self, counts: NDArray[np.int16], marks: Integers, periods: int | None = None) -> Iterator[Record]:
        imbalance = 0
        for record in self._windows(counts, marks):
            if self.balance.size and record.values is not None and not record.reason:
                imbalance = followed(self.balance, record.values, imbalance)
            yield replace(record, machine={IMBALANCE: imbalance}) if self.balance.size else record

    def _windows(self, counts: NDArray[np.int16], marks: Integers) -> Iterator[Record]:
        for start, stop in pairwise(np.unique([0, *marks[marks < len(counts)], len(counts)]).tolist()):
            latest = Record(None, Reason.CLIPPED, start)
            for latest in self._unbroken(counts[start:stop], start):
                yield latest
            if stop < len(counts) and (latest.reason, latest.end) != (Reason.CLIPPED, stop):
                yield Record(None, GAP, stop)

    def fault_streams(self, sound: Sequence[Stream]) -> dict[str, Stream]:
        """Adds the gaps and sensor faults that the window must recover from, and that an alarm must follow."""
        stream, samples = sound[0], len(sound[0].counts)
        frozen, loose = stream.counts.copy(), stream.counts.copy()
        frozen[samples // 2 :, 0] = frozen[samples // 2, 0]
        loose[samples // 4 : samples // 3, -1] = np.ravel(self.lowest)[-1] - 1
        return super().fault_streams(sound) | {
            "gap": replace(stream, marks=np.array([samples // 3 + 1, samples - self.record_samples + 1])),
            "stuck, from halfway": replace(stream, counts=frozen),
            "open for a while": replace(stream, counts=loose),
            "one after another": Stream.joined([*sound, *sound[::-1]]),
        }

    def _unbroken(self, counts: NDArray[np.int16], start: int) -> Iterator[Record]:
        rows = len(counts) // self.row_samples
        blocks = counts[: rows * self.row_samples].reshape(rows, self.row_samples, counts.shape[1])
        clipped = np.count_nonzero((blocks < self.lowest) | (blocks > self.highest), axis=(1, 2))
        sums = np.pad(blocks.sum(axis=1, dtype=np.int16), ((self.rows, 0), (0, 0)))
        windows = sliding_window_view(sums, self.rows, axis=0)[1:].transpose(0, 2, 1)
        stuck = (np.ptp(windows.astype(np.int32), axis=1) <= self.min_span).any(axis=1)
        filled = 0
        for row in range(rows):
            end, filled = start + (row + 1) * self.row_samples, 0 if clipped[row] else filled + 1
            if clipped[row]:
                yield Record(None, Reason.CLIPPED, end)
            elif filled >= self.rows:
                yield Record(windows[row], Reason.STUCK if stuck[row] else Reason.NONE, end)

    def lay_out(self, plan: Plan, output: Signal) -> None:
        rows, channels = output.shape
        plan.settings(
            "sliding",
            rows=rows,
            channels=channels,
            row_samples=self.row_samples,
            lowest=plan.by_channel("lowest", self.lowest),
            highest=plan.by_channel("highest", self.highest),
            min_span=plan.by_channel("min_span", self.min_span),
        )
        plan.member("dw_filling filling", 4, alignment=1)
        plan.latest = plan.buffer("WINDOW", output.dtype, rows * channels, until=math.inf)
        check = refusal("dw_sliding_varies(&sliding, DW_BUF_WINDOW, first, last)", Reason.STUCK)
        if self.balance.size:
            gains = dict(zip(("drop_gain", "rise_gain", "lag_gain", "cool"), self.balance.tolist(), strict=True))
            balance = plan.settings("heat_balance", rows=rows, channels=channels, **gains)
            plan.member("int32_t imbalance", 4)
            check += [
                f"if (last == {channels} && !state->reason)",
                f"    state->imbalance = dw_heat_balance_follow({balance}, DW_BUF_WINDOW, state->imbalance);",
            ]
        plan.phase("sliding", check, channels, 10 * rows, output, may_refuse=True)


class SlidingSettings(AcquisitionSettings):
    kind: Literal["sliding"]
    rows: Annotated[int, Field(ge=4, le=255)]
    """The number of rows in a record."""
    row_samples: Annotated[PositiveInt, Field(le=255)] = 1
    """The number of samples summed into each row. The sum must fit 16 bits."""
    plausible: OneOrTable[tuple[float, float]] = Field(default_factory=dict)
    """The least and most that a sound sensor can read, for all channels or as a table by channel.

    An open or shorted sensor reads beyond them.
    """
    heat_sink: HeatSink | None = None
    """Measure the sensors' offsets whenever the heat sink is cool, for `subtract_ambient` to take out their drift."""

    def output(self, sensor: Sensor) -> Signal:
        if self.row_samples << sensor.adc_bits > 1 << 16:
            raise ValueError(
                f"a sum of {self.row_samples} samples of {sensor.adc_bits} bits does not fit 16 bits; "
                "lower row_samples or sensor.adc_bits"
            )
        if len(sensor.channels) > 255:
            raise ValueError("takes at most 255 channels")
        if isinstance(self.plausible, dict):
            sensor.require_channels("plausible", self.plausible)
        if (np.diff(self._limits(sensor), axis=0) <= 0).any():
            raise ValueError("plausible must give the lower limit first")
        shape, bits = (self.rows, len(sensor.channels)), sensor.adc_bits + (self.row_samples - 1).bit_length()
        signal = Signal(shape, np.int16, sensor.rate_hz / self.row_samples, sensor=sensor, bits=bits, overlap=self.rows)
        if self.heat_sink:
            self.heat_sink.design(signal)
        return replace(signal, has_imbalance=self.heat_sink is not None)

    def design(self, sensor: Sensor) -> Sliding:
        lowest, highest = map(
            by_channel, sensor.digitize(self._limits(sensor)).clip(-sensor.max_count, sensor.max_count - 1)
        )
        min_span = sensor.stuck_span(self.row_samples)
        plain = Sliding(sensor.max_count, min_span, self.rows, self.row_samples, lowest, highest)
        return replace(plain, balance=self.heat_sink.design(self.output(sensor))) if self.heat_sink else plain

    def _limits(self, sensor: Sensor) -> NDArray[np.float64]:
        """Returns the lower and upper plausible readings, as [2, channels]."""
        table = self.plausible if isinstance(self.plausible, dict) else dict.fromkeys(sensor.channels, self.plausible)
        return np.array([table.get(name, (-math.inf, math.inf)) for name in sensor.channels]).T
