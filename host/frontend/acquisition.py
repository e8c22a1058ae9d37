"""What all acquisitions share. An acquisition cuts the stream of ADC counts into records, and checks the sensors."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from drivewatch.host.frontend.c_plan import Plan
from drivewatch.host.frontend.machine import Machine
from drivewatch.host.frontend.part import Part, PartSettings
from drivewatch.host.frontend.reasons import Reason
from drivewatch.host.frontend.sensor import ByChannel, Sensor
from drivewatch.host.frontend.signal import Integers, Signal


@dataclass(frozen=True)
class Record:
    """The stretch of signal that one verdict rests on."""

    values: Integers | None
    """The samples, as [time, channels]. It is None if the record was never completed."""
    reason: Reason
    end: int
    """The number of samples pushed when the record was completed or abandoned."""
    machine: Machine = field(default_factory=dict, kw_only=True)
    """The facts that the monitor had been told, and any that the acquisition has found."""


@dataclass(frozen=True)
class Stream:
    """The samples and marks that the controller pushes."""

    counts: NDArray[np.int16]
    """The ADC's counts, as [samples, channels]."""
    marks: Integers
    """The indices of the samples that start a period or, for a sliding window, follow a gap. Ascending."""
    periods: int | None = None
    """The number of periods to average into a record, in place of the recipe's default."""
    machine: Machine = field(default_factory=dict, kw_only=True)
    """The facts that the controller tells the monitor before the first sample."""

    @staticmethod
    def joined(streams: Sequence["Stream"]) -> "Stream":
        """Joins streams with a mark at each joint, for an acquisition whose marks stand for gaps."""
        starts = list(accumulate((len(stream.counts) for stream in streams[:-1]), initial=0))
        inner = (stream.marks + start for stream, start in zip(streams, starts, strict=True))
        marks = np.unique(np.concatenate([np.array(starts[1:], np.int64), *inner]))
        return Stream(np.concatenate([stream.counts for stream in streams]), marks, machine=streams[0].machine)

    def records(self, acquisition: "Acquisition") -> Iterator[Record]:
        records = acquisition.told(self.machine).records(self.counts, self.marks, self.periods)
        return (
            (replace(each, machine={**self.machine, **each.machine}) for each in records) if self.machine else records
        )

    def first_record(self, acquisition: "Acquisition") -> Record:
        return next(self.records(acquisition), Record(None, Reason.TOO_FEW_SAMPLES, len(self.counts)))

    def cut(self, start: int, stop: int) -> "Stream":
        marks = self.marks[(start <= self.marks) & (self.marks < stop)]
        return replace(self, counts=self.counts[start:stop], marks=marks - start)

    def flattened(self) -> "Stream":
        """Returns the stream as it would come from a sensor that saturates inside the ADC's range."""
        return replace(self, counts=np.minimum(self.counts, int(np.percentile(self.counts, 85))))

    def repeated(self, times: int) -> "Stream":
        """Returns the stream played `times` times in a row."""
        marks = self.marks + len(self.counts) * np.arange(times)[:, None]
        return replace(self, counts=np.tile(self.counts, (times, 1)), marks=marks.ravel())


@dataclass(frozen=True)
class Vector:
    """A check vector: raw input on which firmware must equal Python. It never holds measured samples."""

    stream: Stream
    """It holds one record, or many for an alarm. For an average it is whole cycles, so that it can be repeated."""
    reference: Integers | None = None


@dataclass(frozen=True)
class Acquisition(Part, ABC):
    """The first stage, which turns a stream of ADC counts into records and checks the sensors."""

    marks_gaps: ClassVar[bool] = False
    """A mark is the first sample after a gap, and not the start of a period."""
    max_count: int
    """A count of `max_count` or more, or of `-max_count - 1` or less, is clipped."""
    min_span: ByChannel
    """A channel that varies by no more than this is stuck. It is in the units of the record's values."""

    @property
    @abstractmethod
    def record_samples(self) -> int:
        """The number of samples in a record, by default. Where that depends on the speed, it is the most."""

    @property
    def shortest_samples(self) -> int:
        """Fewer samples than this never make a record."""
        return self.record_samples

    @property
    def excerpt_samples(self) -> int:
        """An excerpt of this many samples shows the machine's state by itself."""
        return self.record_samples

    @abstractmethod
    def records(self, counts: NDArray[np.int16], marks: Integers, periods: int | None = None) -> Iterator[Record]:
        """The records in `counts`, [samples, channels], one after the other. An unfinished one is left out."""

    @abstractmethod
    def lay_out(self, plan: Plan, output: Signal) -> None:
        """Add the acquisition's constants, buffers and phases to the plan of the monitor's C."""

    def marks(self, samples: int) -> Integers:
        """The controller's marks for a stream that begins at the start of a period."""
        return np.empty(0, np.int64)

    def longest(self, marks: Integers, samples: int) -> int | None:
        """If records can vary in length, returns the `periods` that put as much of a stream as possible in one."""
        return None

    def fault_streams(self, sound: Sequence[Stream]) -> dict[str, Stream]:
        """Returns copies of the first stream with each fault that must be detected, named for the expected reason."""
        stream = sound[0]
        clipped, stuck = stream.counts.copy(), stream.counts.copy()
        clipped[1 - min(self.record_samples, len(clipped)), -1] = self.max_count
        stuck[:, -1] = stuck[0, -1]
        return {
            "too_few_samples": stream.cut(0, self.record_samples // 2),
            "clipped": replace(stream, counts=clipped),
            "stuck": replace(stream, counts=stuck),
        }

    def _checked(self, values: Integers, lowest: int, highest: int, end: int) -> Record:
        if lowest < -self.max_count or highest >= self.max_count:
            return Record(values, Reason.CLIPPED, end)
        quarters = np.arange(4) * len(values) // 4
        spans = np.maximum.reduceat(values, quarters).astype(np.int64) - np.minimum.reduceat(values, quarters)
        return Record(values, Reason.STUCK if (spans <= self.min_span).any() else Reason.NONE, end)


class AcquisitionSettings(PartSettings, ABC):
    @property
    def shaft_channel(self) -> str:
        """The channel of the shaft's speed, if there is one. A capture may hold an angle there, or lack it."""
        return ""

    @property
    def autoranges(self) -> bool:
        """Whether each capture is scaled to fill the ADC's range."""
        return False

    @abstractmethod
    def output(self, sensor: Sensor) -> Signal:
        """Raises ValueError if the settings do not suit the sensor."""

    @abstractmethod
    def design(self, sensor: Sensor) -> Acquisition: ...


def check_sensors(plan: Plan, stage: Acquisition, output: Signal) -> None:
    length, channels = output.shape
    plan.settings(
        "sensor",
        length=length,
        channels=channels,
        wide=plan.wide,
        max_count=stage.max_count,
        min_span=plan.by_channel("min_span", stage.min_span),
    )
    call = f"dw_sensor_check(&sensor, {plan.read()}, state->reason, first, last)"
    plan.phase("sensor", [f"state->reason = {call};"], 4, (4 if plan.wide else 1) * length * channels, may_refuse=True)
