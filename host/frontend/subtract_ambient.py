"""Temperature rises: the first channel is the ambient, and is subtracted from each of the others."""

import math
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

from drivewatch.codegen.errors import InputError
from drivewatch.host.frontend.acquisition import Acquisition, Record, Vector
from drivewatch.host.frontend.c_plan import Plan
from drivewatch.host.frontend.commissioning import Learner, Lesson, Start
from drivewatch.host.frontend.fixed import Longs, saturate16
from drivewatch.host.frontend.heat_balance import IMBALANCE
from drivewatch.host.frontend.machine import stacked
from drivewatch.host.frontend.part import Description, Fields, OutcomeField
from drivewatch.host.frontend.reasons import Reason, commonest, refuse
from drivewatch.host.frontend.signal import Integers, Reasons, Signal
from drivewatch.host.frontend.sliding import Sliding
from drivewatch.host.frontend.stage import Checking, Stage, StageSettings

NO_LIMIT = 1 << 16
MEAN_BITS = 12
"""The fractional bits of a learned mean, and of a share of the window."""
MAX_SHIFT = 16
"""A new record weighs at least 2 to the power of minus this in the mean."""
NEVER_COOL = Reason.declare(
    57, "NEVER_COOL", "the heat sink has not been cool since the start, so its sensors' drift is not known"
)
IDLE = OutcomeField("idle", np.bool_, "The machine is idle. A verdict is then the last one under load.", unscored=True)


@dataclass(frozen=True)
class SubtractAmbient(Checking):
    """A difference beyond int16 saturates. The checks look at the newest time step.

    A unit's reference is the mean of its records' first time steps, and that of their last. The line between the two is
    itself a sound record of that unit, even if the unit was warming up while it learned.
    """

    kind: ClassVar[str] = "subtract_ambient"
    lowest: int
    highest: int
    """`lowest` and `highest` bound the ambient that the monitor covers."""
    min_rise: int
    idle_rise: int = 0
    """With 0 the machine never counts as idle."""
    min_records: int = 0
    """The fewest records that make a reference. With 0 the stage takes none."""
    max_drop: int = NO_LIMIT
    """The most by which the second channel may exceed the third."""
    trained: Integers = field(default_factory=lambda: np.empty(0, np.int32))
    """The reference of the machine that the monitor was trained on, or nothing."""
    corrects: bool = False
    """The reference has a third row, which starts with the unit's imbalance. Its drift is taken off the heat source."""
    machine: Fields = field(default_factory=dict)

    @property
    def trained_reference(self) -> Integers | None:
        return self.trained if self.trained.size else None

    @property
    def outcome_fields(self) -> list[OutcomeField]:
        return [IDLE] if self.idle_rise else []

    def check(self, values: Integers) -> Reasons:
        ambient, rises = values[:, -1, 0].astype(int), values[:, -1, 1:].astype(int) - values[:, -1, :1]
        idle = (rises[:, 0] < rises.max(axis=1, initial=self.idle_rise)) & bool(self.idle_rise)
        overloaded = rises[:, 0] - rises[:, :2][:, -1] > self.max_drop
        uncovered = (ambient < self.lowest) | (ambient > self.highest) | overloaded
        faults = [rises.min(axis=1) < self.min_rise, uncovered, idle]
        return np.select(faults, [Reason.OPEN, Reason.OPERATING_POINT, Reason.IDLE]).astype(np.uint8)

    def run(self, values: Integers, reference: Integers | None) -> tuple[dict[str, Integers], Reasons]:
        reasons, changes = self.check(values), values.astype(np.int64)
        if self.min_records and reference is None:
            reasons[:] = Reason.NO_REFERENCE
        elif self.min_records and reference is not None:
            first, last, steps = reference[..., :1, :], reference[..., 1:2, :], values.shape[1]
            shares = np.arange(steps)[:, None] * _step_share(steps)
            changes -= first + (last - first >> MEAN_BITS) * shares >> MEAN_BITS
            if self.corrects:
                now, then = self.machine.get(IMBALANCE, 0), reference[..., 2, 0]
                changes[..., 1] -= np.where(then, now - then, 0)[..., None]
                reasons = refuse(reasons, (now == 0) & (then != 0), NEVER_COOL)
        rises = changes[..., 1:] - changes[..., :1]
        given = np.dstack([rises, changes[..., :1]]) if self.min_records else rises
        return {self.kind: saturate16(given)} | ({IDLE.name: reasons == Reason.IDLE} if self.idle_rise else {}), reasons

    def learn(self, values: Integers, reasons: Reasons) -> Lesson:
        """The weight of a new record is a power of two, so that the firmware needs no division."""
        reasons, imbalances = np.where(reasons, reasons, self.check(values)), self.machine.get(IMBALANCE)
        if self.corrects and imbalances is not None:
            reasons = refuse(reasons, imbalances == 0, NEVER_COOL)
        reasons = refuse(reasons, np.ones(len(values), bool), Reason.LEARNING)
        means: Longs = np.zeros((2 + self.corrects, values.shape[2]), np.int64)
        for count, ends in enumerate(taken := values[reasons == Reason.LEARNING][:, [0, -1]].astype(np.int64), 1):
            means[:2] += (ends << MEAN_BITS) - means[:2] >> min(count.bit_length() - 1, MAX_SHIFT)
        if self.corrects and len(taken) and imbalances is not None:
            means[2, 0] = imbalances[reasons == Reason.LEARNING][-1]
        reference = means.astype(np.int32) if len(taken) >= self.min_records else None
        return Lesson(list(map(Reason, reasons.tolist())), reference, len(taken), commonest(reasons))

    def learner(self, acquisition: Acquisition, earlier: Sequence[Stage], signal: Signal) -> Learner | None:
        if not self.min_records:
            return None
        meaning = [(each.name, f"{each.step:.6g}", f"{each.offset:.6g}") for each in signal.counts]
        balance = acquisition.balance.tolist() if isinstance(acquisition, Sliding) else []
        setup = zlib.crc32(repr((meaning, signal.shape, f"{signal.rate_hz:.6g}", *balance)).encode())
        return MeanWindow(
            acquisition, (2 + self.corrects, signal.shape[1]), setup, 1 << 15 + MEAN_BITS, self, signal.shape
        )

    def fault_vectors(self, sound: Vector, acquisition: Acquisition) -> dict[str, Vector]:
        """Returns vectors with a reading just past each limit, unless the acquisition would refuse that as
        implausible."""
        if not isinstance(acquisition, Sliding):
            return {}
        counts, row = sound.stream.counts.astype(int), acquisition.row_samples
        spoilt = {
            "operating_point": counts - counts[:, 0].max() + self.lowest // row - 1,
            "open": np.column_stack([counts[:, :-1], counts[:, 0] + self.min_rise // row - 1]),
        }
        if self.idle_rise:
            spoilt["idle"] = idle = np.repeat(counts[:, :1], counts.shape[1], axis=1)
            spoilt["at work, then idle"] = np.vstack([counts, idle[: 2 * acquisition.record_samples]])
        vectors = {
            name: Vector(replace(sound.stream, counts=each.astype(np.int16)), sound.reference)
            for name, each in spoilt.items()
            if (each >= acquisition.lowest).all()
        }
        return vectors | ({"no_reference": Vector(sound.stream)} if self.min_records else {})

    def lay_out(self, plan: Plan, output: Signal) -> None:
        """Directly before to_int8, the stage works one line at a time. It then writes over the record's first line,
        which is no longer needed."""
        (steps, channels), record = plan.signal.shape, plan.read()
        limits = {name: getattr(self, name) for name in ("lowest", "highest", "min_rise", "idle_rise", "max_drop")}
        share = _step_share(steps) if self.min_records else 0
        settings = plan.settings(
            self.kind, steps=steps, channels=channels, **limits, step_share=share, corrects=self.corrects
        )
        imbalance = "state->imbalance" if self.corrects else "0"
        statements, reference = [f"state->reason = dw_subtract_ambient_check({settings}, {record});"], "NULL"
        if self.min_records:
            plan.member("uint32_t records_to_learn", 4)
            plan.buffer("LEARNED", np.int32, plan.reference_bytes // 4, until=math.inf).first_phase = 0
            reference = "state->reference"
            statements += [
                "if (!state->learning)",
                f"    state->reason = dw_reference_refusal(&record_format, {reference}, state->reason);",
            ]
            if self.corrects:
                statements += [
                    f"if (!state->reason && !{imbalance} && (state->learning || {reference}[2 * {channels}]))",
                    "    state->reason = DW_REASON_NEVER_COOL;",
                ]
            statements += [
                "if (state->learning && !state->reason)",
                f"    state->reason = dw_subtract_ambient_learn({settings}, &record_format, {record}, {imbalance},",
                "                                              DW_BUF_LEARNED);",
            ]
        plan.phase("ambient", statements, 1, 10 * channels, may_refuse=True)
        first = "first"
        if list(plan.signals)[-2] == plan.part_name:
            record, first, steps = plan.read(until=math.inf), "state->line + first", 1
            plan.start_lines(self.kind)
        else:
            plan.read()
            plan.latest = plan.buffer("RISES", output.dtype, math.prod(output.shape))
        rises = f"{plan.latest.name} + first * {output.shape[1]}"
        arguments = f"{settings}, {record}, {reference}, {imbalance}, {rises}, {first}, last - first"
        call = f"dw_subtract_ambient_apply({arguments});"
        plan.phase(self.kind, [call], steps, 40 * channels, output)


def _step_share(steps: int) -> int:
    return (1 << MEAN_BITS) // (steps - 1)


@dataclass(frozen=True)
class MeanWindow(Learner):
    stage: SubtractAmbient
    record_shape: tuple[int, ...]

    @property
    def least_records(self) -> int:
        return self.stage.min_records

    def follow(self, records: Sequence[Record], periods: int | None = None, start: Start | None = None) -> Lesson:
        values = np.array([np.zeros(self.record_shape, int) if r.values is None else r.values for r in records])
        stage = self.stage.told(stacked([record.machine for record in records]))
        return stage.learn(values, np.array([record.reason for record in records], np.uint8))


class SubtractAmbientSettings(StageSettings):
    kind: Literal["subtract_ambient"]
    ambient: tuple[float, float] | None = None
    """The `[low, high]` range of the ambient that training covers. Outside it the reason is `operating_point`."""
    max_below: NonNegativeFloat | None = None
    """A sensor that reads more than this below the ambient counts as `open`."""
    idle_below: PositiveFloat | None = None
    """The second channel is the sensor on the heat source. The reason is `idle` while its rise is below this, or below
    another channel's."""
    max_drop: PositiveFloat | None = None
    """The third channel is the heat sink. The drop to it from the heat source shows the load, however good the cooling
    is. Above this drop the machine is overloaded, and the reason is `operating_point`."""
    learn_from: Annotated[int, Field(ge=2)] | None = None
    """Each unit learns its mean temperatures from at least this many records, which takes out its sensors' offsets. The
    stage then gives the change of each rise from that mean and, last, the change of the ambient."""

    @property
    def needs_reference(self) -> bool:
        return self.learn_from is not None

    @property
    def keeps_trained_reference(self) -> bool:
        return True

    def output(self, signal: Signal) -> Signal:
        signal.require_waveform()
        steps, channels = signal.shape
        if channels < 2 or signal.complex_pair:
            raise ValueError("needs the ambient as the first channel, and at least one more of its kind")
        if signal.sensor is None and (self.ambient or self.max_below is not None):
            raise ValueError("can check ambient and max_below only after the acquisition `sliding`")
        if (signal.sensor is None or signal.overlap == 1) and (self.idle_below or self.max_drop or self.learn_from):
            raise ValueError("takes idle_below, max_drop and learn_from only right after the acquisition `sliding`")
        if self.max_drop and channels < 3:
            raise ValueError("needs a third channel, the heat sink, to check max_drop")
        if self.ambient and self.ambient[0] >= self.ambient[1]:
            raise ValueError("ambient must give the lower limit first")
        if len({scale.offset for scale in signal.scales}) > 1:
            raise ValueError("subtracts counts, so give all channels the same sensor.offset")
        names = signal.channels[1:] + (signal.channels[:1] if self.learn_from else ())
        scales = (signal.shared_scale(signal.channels),) * len(names)
        return replace(signal, shape=(steps, len(names)), channels=names, scales=scales, sensor=None, filtered=True)

    def describe(self, outcome: Fields, heads: Sequence[str], output: Signal) -> Description:
        idle = bool(outcome.get(IDLE.name, False))
        remarks = {"idle": "a verdict is the last one that was made under load"} if idle else {}
        return Description({"idle": idle}, remarks) if self.idle_below else Description()

    def design(self, signal: Signal, examples: Iterable[Integers]) -> SubtractAmbient:
        def summed(limit: float | None, otherwise: int) -> int:
            if limit is None or signal.sensor is None:
                return otherwise
            counts = limit * float(signal.sensor.counts_per_unit[0]) * signal.sensor.rate_hz / signal.rate_hz
            return round(min(max(counts, -NO_LIMIT), NO_LIMIT))

        offset = float(signal.sensor.offsets[0]) if signal.sensor else 0
        low, high = (limit - offset for limit in self.ambient) if self.ambient else (None, None)
        limits = summed(low, -NO_LIMIT), summed(high, NO_LIMIT), -summed(self.max_below, NO_LIMIT)
        stage = SubtractAmbient(
            *limits, summed(self.idle_below, 0), self.learn_from or 0, summed(self.max_drop, NO_LIMIT)
        )
        stage = replace(stage, corrects=signal.has_imbalance and self.needs_reference)
        if not (self.learn_from and len(values := np.array(list(examples)))):
            return stage
        if (lesson := stage.learn(values, np.zeros(len(values), np.uint8))).reference is None:
            raise InputError(
                f"only {lesson.count} healthy training records show the machine at work, but learn_from is "
                f"{self.learn_from}. Check the recordings, or ambient and idle_below of the stage subtract_ambient"
            )
        return replace(stage, trained=lesson.reference)
