"""Compares features with the unit's own normal at the same operating point, which the unit learns when it is asked."""

import math
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Annotated, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, PositiveFloat

from drivewatch.codegen.errors import InputError
from drivewatch.host.frontend.acquisition import Acquisition, Vector
from drivewatch.host.frontend.c_plan import Plan
from drivewatch.host.frontend.commissioning import Lesson, Start
from drivewatch.host.frontend.fixed import Longs, quotient
from drivewatch.host.frontend.normal_learner import NormalLearner
from drivewatch.host.frontend.points import AT_LIMIT, LIMIT, REACH, Expected, Points
from drivewatch.host.frontend.readings import FRACTION_BITS, logarithm, reading_of, step_of
from drivewatch.host.frontend.reasons import Reason
from drivewatch.host.frontend.signal import Flags, Integers, Reasons, Signal
from drivewatch.host.frontend.stage import Checking, Stage, StageSettings
from drivewatch.host.settings import Settings
from drivewatch.host.settings.messages import nearest

NOT_LEARNED = Reason.declare(21, "NOT_LEARNED", "the unit has not learned its normal at or around this operating point")
FAULTY_UNIT = Reason.declare(23, "FAULTY_UNIT", "the unit looks faulty already, so it must not be learned as normal")

GROSS_DEVIATION = 1 << 20
NEARBY = 3 * REACH
"""A fault can move the operating point too, so a jump is looked for this far from a point."""
MAX_VALUE = LIMIT >> FRACTION_BITS
MAX_COORDINATE = 1 << 25
SIGMA_BITS, SIGMA_PER_SPREAD = 4, (np.pi / 2) ** 0.5
SUSPECT_SHARE = 8
"""A unit is not learned if it shows more than one suspect record to this many sound ones."""
MAX_WORDS = 4000
"""Of a table, so that its record fits the 16 KiB that boards keep for it."""
TURN_BITS = 14
OTHER_PART = {"real": "imaginary", "imaginary": "real"}
Table = NDArray[np.int32]


@dataclass(frozen=True)
class Normal(Checking):
    """Gives [lines, 1, features]. Each table has an entry for each axis, then each feature, then each check."""

    kind: ClassVar[str] = "normal"
    rows: int
    axes: int
    min_records: int
    states: int
    sigmas: int
    """The limit in spreads, in Q4. With 0 the stage gives changes, and not deviations."""
    sources: NDArray[np.uint16]
    bases: NDArray[np.int16]
    """The value that is subtracted from the source, or -1."""
    by_ratio: NDArray[np.uint8]
    gains: Table
    """For each axis: from a reading to a coordinate, in Q16."""
    lows: Table
    highs: Table
    """A reading outside these is suspect while learning or, for a steadiness check, shows a transient."""
    running: int
    """The last so many checks show a standstill where their readings lie inside."""
    rises: NDArray[np.uint8]
    """For each feature: only a rise counts."""
    gross: Table
    """For each feature: a reading above this is a fault at any operating point."""
    jumps: Table
    """For each feature: a change larger than this is a fault, also a little beyond the points that were learned."""
    least: Table
    """For each feature: the least limit."""
    trained: Integers
    """The table of the machine that the monitor was trained on, or nothing."""
    context: int = 0
    """So many checks before those for a standstill must lie inside. Their readings follow the changes."""
    turns: NDArray[np.int16] = field(default_factory=lambda: np.empty(0, np.int16))
    """From the learned means to what each line expects, as [lines, features, features] in Q14. Empty for one line."""

    @property
    def points(self) -> Points:
        return Points(self.axes, self.min_records, self.states)

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, 1 + self.axes + 2 * len(self.least)

    @property
    def trained_reference(self) -> Integers | None:
        return self.trained if self.trained.size else None

    @property
    def context_span(self) -> slice:
        return slice(len(self.sources) - self.running - self.context, len(self.sources) - self.running)

    def readings(self, values: Integers) -> Longs:
        line = values.reshape(len(values), -1).astype(np.int64)
        plain = line[:, self.sources] - np.where(self.bases < 0, 0, line[:, self.bases])
        return np.where(self.by_ratio, logarithm(plain), plain.clip(-MAX_VALUE, MAX_VALUE) << FRACTION_BITS)

    def read(self, values: Integers) -> tuple[Longs, Longs, Reasons, Flags]:
        """The coordinates and the features of records, the checks' reasons, and which could be a sound unit's."""
        readings = self.readings(values)
        inside, end = (self.lows <= readings) & (readings <= self.highs), self.axes + len(self.least)
        coordinates = (readings[:, : self.axes] * self.gains >> 16).clip(-MAX_COORDINATE, MAX_COORDINATE)
        sound, steady, usual, still = np.split(inside, [end, self.context_span.start, self.context_span.stop], axis=1)
        uncovered = still.any(axis=1) | ~usual.all(axis=1)
        reasons = np.select([uncovered, ~steady.all(axis=1)], [Reason.OPERATING_POINT, Reason.UNSTEADY])
        return coordinates, readings[:, self.axes : end], reasons.astype(np.uint8), np.asarray(sound.all(axis=1))

    def changes(self, features: Longs, expected: Expected) -> Longs:
        """The changes that count: a fall does not, where only rises do."""
        return np.maximum(features - expected.means, np.where(self.rises, 0, -4 * LIMIT))

    def limits(self, expected: Expected) -> Longs:
        return np.maximum(expected.spreads * self.sigmas >> SIGMA_BITS, self.least) + expected.doubts

    def deviations(self, features: Longs, expected: Expected) -> Longs:
        """AT_LIMIT times each feature's change over its limit. Where the table is silent, only a gross fault shows."""
        changes = self.changes(features, expected)
        found = quotient(changes * AT_LIMIT, self.limits(expected))
        found = np.where(expected.covered[:, None], found.clip(-GROSS_DEVIATION, GROSS_DEVIATION), 0)
        jumped = (np.abs(changes) > self.jumps) & (~expected.covered & (expected.distances <= NEARBY**2))[:, None]
        return np.where((features > self.gross) | jumped, GROSS_DEVIATION, found)

    def mismatch(self, features: Longs, expected: Expected) -> Longs:
        return np.asarray(np.abs(self.deviations(features, expected)).max(axis=1))

    def expect(self, table: Integers, coordinates: Longs, features: Longs) -> Expected:
        return self.points.expect(table, coordinates, features, self.mismatch)

    def run(self, values: Integers, reference: Integers | None) -> tuple[dict[str, Integers], Reasons]:
        coordinates, features, refusals, _ = self.read(values)
        expected = self.expect(np.zeros(self.shape, int) if reference is None else reference, coordinates, features)
        if self.sigmas:
            # Scaling them down together keeps the order of the deviations, so the largest can still be named.
            deviations = self.deviations(features, expected)
            largest = np.abs(deviations).max(axis=1, keepdims=True, initial=127)
            output = quotient(deviations * 127, largest).astype(np.int8)[:, None]
            known = largest[:, 0] == GROSS_DEVIATION
        else:
            means = expected.means[:, None]
            if self.turns.size:
                means = (means[:, None] * self.turns).sum(axis=3) >> TURN_BITS
            context = self.readings(values)[:, None, self.context_span].repeat(means.shape[1], axis=1)
            output, known = np.dstack([features[:, None] - means, context]).astype(np.int32), expected.covered
        checks = np.broadcast_arrays(reference is None, refusals != 0, ~(expected.covered | known))
        reasons = np.select(checks, [Reason.NO_REFERENCE, refusals, NOT_LEARNED]).astype(np.uint8)
        return {self.kind: output[:, :, None]}, reasons

    def learn(self, lines: Integers, start: Start | None = None) -> Lesson:
        """A unit that adds to its table is judged wherever that can be done, and leaves its points as they are."""
        earlier, count = start or (np.zeros(self.shape, int), 0)
        table, frozen = earlier.astype(np.int64), earlier[:, 0] >= self.min_records
        if not len(lines):
            return Lesson([], earlier if frozen.any() else None, count, Reason.LEARNING)
        coordinates, features, refusals, sound = self.read(lines)
        expected = self.expect(earlier, coordinates, features)
        if self.sigmas:
            sound &= self.mismatch(features, expected) <= AT_LIMIT
        for at in np.flatnonzero((refusals == 0) & sound & (expected.distances > REACH**2)):
            self.points.learn(table, frozen, coordinates[at], features[at], self.mismatch)
        reasons = np.select([refusals != 0, ~sound], [refusals, FAULTY_UNIT], Reason.LEARNING).tolist()
        faulty = SUSPECT_SHARE * reasons.count(FAULTY_UNIT) > reasons.count(Reason.LEARNING)
        reference = table.astype(np.int32) if table[:, 0].max() >= self.min_records and not faulty else None
        problem = FAULTY_UNIT if faulty else Reason.LEARNING
        return Lesson(list(map(Reason, reasons)), reference, count + reasons.count(Reason.LEARNING), problem)

    def learner(self, acquisition: Acquisition, earlier: Sequence[Stage], signal: Signal) -> NormalLearner:
        learned = zip(self.sources[: self.axes + len(self.least)], self.by_ratio, strict=False)
        quantities = [replace(signal.quantities[source], by_ratio=bool(by_ratio)) for source, by_ratio in learned]
        meaning = [(each.name, f"{each.step:.6g}", f"{each.offset:.6g}") for each in quantities]
        layout = self.shape, self.min_records, self.gains.tolist(), self.bases[: len(quantities)].tolist()
        setup = zlib.crc32(repr((meaning, layout, acquisition.record_samples)).encode())
        return NormalLearner(acquisition, self.shape, setup, LIMIT, self, tuple(earlier), tuple(quantities))

    def fault_vectors(self, sound: Vector, acquisition: Acquisition) -> dict[str, Vector]:
        return {"no_reference": Vector(sound.stream), "not_learned": Vector(sound.stream, np.zeros(self.shape, int))}

    def lay_out(self, plan: Plan, output: Signal) -> None:
        features, line = len(self.least), plan.read()
        tables = ("sources", "bases", "by_ratio", "gains", "lows", "highs", "rises", "gross", "jumps", "least")
        plan.settings(
            self.kind,
            points=f"{{{self.rows}, {self.axes}, {features}, {self.min_records}, {self.states}}}",
            readings=len(self.sources),
            running=self.running,
            context=self.context,
            sigmas=self.sigmas,
            lines=output.shape[0],
            turns=self.turns,
            **{name: getattr(self, name) for name in tables},
        )
        plan.member("dw_lessons lessons", 12)
        plan.buffer("LEARNED", np.int32, plan.reference_bytes // 4, until=np.inf).first_phase = 0
        readings, checksum_cycles = plan.buffer("READINGS", np.int32, len(self.sources)), 15 * plan.reference_bytes
        plan.phase("readings", [f"state->reason = dw_normal_read(&normal, {line}, {readings.name});"], 1, 5000)
        arguments = f"&normal, &record_format, state->reference, {plan.keep(readings)}"
        plan.latest = plan.buffer("NORMAL", output.dtype, math.prod(output.shape))
        statements = [
            "if (!state->learning)",
            f"    state->reason = dw_normal_judge({arguments}, state->reason, {plan.latest.name});",
            "else if (!state->reason)",
            f"    state->reason = dw_normal_learn({arguments}, &state->lessons, DW_BUF_LEARNED);",
        ]
        compared = 1 + (min(2 * self.states + 4, self.rows) if self.states > 1 else 0)
        plan.phase("compare", statements, 1, checksum_cycles + 500 * (self.rows + features * compared), may_refuse=True)
        plan.deal_lines(self.kind, output)


class Watch(Settings):
    """How one feature is watched. A change is in the feature's unit, or in percent for a level such as an RMS."""

    least: PositiveFloat
    """No smaller change raises the alarm, however steady the feature is. Training raises this if it must."""
    over: str = ""
    """Another feature that is subtracted first, such as the mean of the ambient temperature."""
    rises: bool = False
    """Only a rise is a fault, as with a level of vibration."""
    drift: NonNegativeFloat = 0
    """Training raises `least` to this many times the feature's steady drift over a healthy recording."""
    sound: tuple[float, float] | None = None
    """The range in which the feature lies on any sound unit. A unit outside it is not learned."""
    gross: PositiveFloat | None = None
    """A value above this is a fault at any operating point, learned or not."""
    jump: PositiveFloat | None = None
    """A larger change is a fault even up to three reaches from a learned point, where a fault may move the machine."""
    turned_by: Annotated[list[float], Field(max_length=7)] = Field(default_factory=list)
    """For the two parts of a phasor: the angles in degrees by which rewiring could turn it. Each adds a line of
    changes, against the normal turned by that angle."""


class NormalSettings(StageSettings):
    """Compares each feature with what this unit has learned as normal at the same operating point."""

    kind: Literal["normal"]
    watch: Annotated[dict[str, Watch], Field(min_length=1)]
    """The features to watch, by name or pattern. The first pattern that matches a feature applies."""
    operating_point: Annotated[dict[str, PositiveFloat], Field(max_length=6)] = Field(default_factory=dict)
    """The features that give the operating point, each with its reach: the change that still counts as one point."""
    steady: dict[str, PositiveFloat] = Field(default_factory=dict)
    """Features that show a transient, each with the size above which the record gets no verdict."""
    running: dict[str, PositiveFloat] = Field(default_factory=dict)
    """Features that show a standstill, each with the size up to which the record gets no verdict."""
    context: dict[str, tuple[float, float]] = Field(default_factory=dict)
    """Features that a network gets as they are, after the changes. Each has its `[low, high]` range, outside which the
    reason is `operating_point`."""
    linear: list[str] = Field(default_factory=list)
    """Levels, such as a current, whose changes and reach are taken in their own unit and not in percent."""
    max_points: Annotated[int, Field(ge=1, le=255)] = 48
    """The most operating points that a unit can learn. Each takes RAM while learning, and room in the record."""
    min_records: Annotated[int, Field(ge=2, le=255)] = 8
    """An operating point is used once it has this many records."""
    max_states: Annotated[int, Field(ge=1, le=255)] = 1
    """The most normal states at one operating point. While learning, a record that is unlike all of them starts
    another, which counts as a point. With 1, such records widen the spread instead."""
    sigmas: Annotated[float, Field(ge=1, le=20)] = 5
    """A feature's limit is at least this many of its standard deviations at the operating point."""
    gives: Literal["deviations", "changes"] = "deviations"
    """Deviations are int8 and relative to the limits, for the decision `limits`. Changes are int32, for a network."""

    @property
    def needs_reference(self) -> bool:
        return True

    @property
    def keeps_trained_reference(self) -> bool:
        return self.gives == "deviations"

    def output(self, signal: Signal) -> Signal:
        stage = self.design(signal, [])
        if np.prod(stage.shape) > MAX_WORDS or len(stage.least) > 255:
            raise ValueError(f"would learn {np.prod(stage.shape)} values, over {MAX_WORDS}; lower max_points")
        context = stage.sources[slice(0) if stage.sigmas else stage.context_span]
        quantities = tuple(signal.quantities[at] for at in (*stage.sources[stage.axes :][: len(stage.least)], *context))
        dtype, shape = np.int8 if stage.sigmas else np.int32, (max(len(stage.turns), 1), 1, len(quantities))
        return replace(signal, shape=shape, dtype=dtype, signed_lines=True, subtracted=True, quantities=quantities)

    def design(self, signal: Signal, examples: Iterable[Integers]) -> Normal:
        """The examples of an alarm are healthy, so it learns them as a unit would. A classifier's are not."""
        stage = self._untrained(signal)
        if not (stage.sigmas and len(lines := np.array(list(examples)))):
            return stage
        if (lesson := stage.learn(lines)).reference is None:
            raise InputError(
                f"the healthy training records teach no normal: {lesson.problem.explanation}. "
                "Check the recordings, or the `sound` ranges and min_records of the stage normal"
            )
        return replace(stage, trained=lesson.reference)

    def _untrained(self, signal: Signal) -> Normal:
        signal.require_lines()
        if signal.shape[0] != 1 or not signal.quantities or signal.subtracted:
            raise ValueError("takes one line of named features, from features, sequence, rms or spectrum")
        quantities = {quantity.name: quantity for quantity in signal.quantities}
        steady, running = (
            [(name, (-size, size)) for name, size in each.items()] for each in (self.steady, self.running)
        )
        watched, checks = self.watched(list(quantities)), [*steady, *self.context.items(), *running]
        names = [*self.operating_point, *watched, *(name for name, _ in checks)]
        bases = [""] * len(self.operating_point) + [each.over for each in watched.values()] + [""] * len(checks)
        for name in filter(None, (*names, *bases, *self.linear)):
            if name not in quantities:
                raise ValueError(f"is given no feature {name!r}; {nearest(name, quantities)}")
        quantities |= {name: replace(quantities[name], by_ratio=False) for name in self.linear}
        for name, watch in watched.items():
            if watch.over:
                own, base = quantities[name], quantities[watch.over]
                if own.by_ratio or base.by_ratio or own.step != base.step:
                    raise ValueError(f"can subtract {base.name} from {name} only if both are means of one full_scale")
                quantities[name] = replace(own, offset=own.offset - base.offset)

        def table(values: Iterable[float], lowest: int = -LIMIT) -> Table:
            return np.clip(np.rint(list(values)), lowest, (1 << 31) - 1).astype(np.int32)

        ranges = [(-np.inf, np.inf)] * len(self.operating_point)
        ranges += [watch.sound or (-np.inf, np.inf) for watch in watched.values()]
        ranges += [limits for _, limits in checks]
        index = {quantity.name: at for at, quantity in enumerate(signal.quantities)}
        return Normal(
            rows=self.max_points if self.operating_point else self.max_states,
            states=self.max_states if self.gives == "deviations" else 1,
            axes=len(self.operating_point),
            min_records=self.min_records,
            sigmas=round(self.sigmas * SIGMA_PER_SPREAD * 2**SIGMA_BITS) if self.gives == "deviations" else 0,
            sources=np.array([index[name] for name in names], np.uint16),
            bases=np.array([index.get(base, -1) for base in bases], np.int16),
            by_ratio=np.array([quantities[name].by_ratio for name in names], np.uint8),
            gains=table(2**32 / step_of(quantities[name], reach) for name, reach in self.operating_point.items()),
            lows=table(reading_of(quantities[name], low) for name, (low, _) in zip(names, ranges, strict=True)),
            highs=table(reading_of(quantities[name], high) for name, (_, high) in zip(names, ranges, strict=True)),
            running=len(self.running),
            rises=np.array([each.rises for each in watched.values()], np.uint8),
            gross=table(reading_of(quantities[name], each.gross or np.inf) for name, each in watched.items()),
            jumps=table(step_of(quantities[name], each.jump or np.inf) for name, each in watched.items()),
            least=table((step_of(quantities[name], each.least) for name, each in watched.items()), 1),
            trained=np.empty(0, np.int32),
            context=len(self.context),
            turns=self._turns(watched),
        )

    def _turns(self, watched: dict[str, Watch]) -> NDArray[np.int16]:
        turned = {name: watch.turned_by for name, watch in watched.items() if watch.turned_by}
        if not turned:
            return np.empty(0, np.int16)
        if self.gives != "changes" or len(counts := set(map(len, turned.values()))) > 1:
            raise ValueError('takes turned_by only with gives = "changes", and with as many angles for each phasor')
        names, turns = list(watched), np.tile(np.eye(len(watched)), (1 + max(counts), 1, 1))
        for name, degrees in turned.items():
            phasor, _, part = name.rpartition(" ")
            if part not in OTHER_PART or turned.get(other := f"{phasor} {OTHER_PART[part]}") != degrees:
                raise ValueError(f"can turn {name} only with the other part of its phasor, and by the same angles")
            turns[1:, names.index(name), names.index(name)] = np.cos(np.radians(degrees))
            turns[1:, names.index(name), names.index(other)] = np.sin(np.radians(degrees)) * (-1) ** (part == "real")
        return np.rint(turns * 2**TURN_BITS).astype(np.int16)

    def watched(self, names: Sequence[str]) -> dict[str, Watch]:
        """Those of the named features that are watched, in the order of the stage's output."""
        watched: dict[str, Watch] = {}
        for pattern, watch in self.watch.items():
            if not (matches := [pattern] if pattern in names else [n for n in names if fnmatchcase(n, pattern)]):
                raise ValueError(f"is given no feature {pattern!r}; {nearest(pattern, names)}")
            watched |= {name: watch for name in matches if name not in watched}
        return watched
