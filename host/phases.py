"""Lays a monitor's front end out for C: its constants, its buffers, and the phases that `step` goes through.

A phase does some items of one stage's work at a time. A new stage gets its header in firmware/monitor and a
method of `Plan` here.
"""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from functools import singledispatchmethod

import numpy as np
from numpy.typing import DTypeLike, NDArray

from drivewatch.host.frontend.average import Average
from drivewatch.host.frontend.fortescue import Fortescue
from drivewatch.host.frontend.log2 import Log2
from drivewatch.host.frontend.morlet import Morlet
from drivewatch.host.frontend.reference import SubtractReference
from drivewatch.host.frontend.stage import Acquisition, Signal, Stage
from drivewatch.host.frontend.to_int8 import ToInt8
from drivewatch.host.frontend.window import Window
from drivewatch.host.monitor import Monitor

SLICE_CYCLES = 400_000
"""The aim for one step on a Cortex-M4, by the rough and generous costs that each phase states for an item."""


@dataclass
class Buffer:
    name: str
    c_type: str
    bytes: int
    first_phase: int
    last_phase: float
    offset: int = 0


@dataclass(frozen=True)
class Phase:
    name: str
    statements: Sequence[str]
    items: int
    slice_items: int
    may_refuse: bool
    output: str | None
    """Where the stage's values are, if this phase makes them."""
    item_values: int
    item_bytes: int


class Plan:
    """Record stages run once each. Then the line stages and the network take turns, a line at a time."""

    def __init__(self, monitor: Monitor, net: str, arena_bytes: int) -> None:
        self.headers = {"dw_argmax.h"}
        self.constants: list[str] = []
        self.buffers: list[Buffer] = []
        self.phases: list[Phase] = []
        self.first_line_phase = ""
        self.max_outside = 0
        self._net, self._arena_bytes = net, arena_bytes
        self._signal = next(iter(monitor.recipe.signals.values()))
        stages: list[Acquisition | Stage] = [monitor.frontend.acquisition, *monitor.frontend.stages]
        for stage, output in zip(stages, monitor.recipe.signals.values(), strict=True):
            self.headers.add(f"dw_{stage.kind}.h")
            self._add(stage, output)
            self._signal = output
        rule = monitor.decision
        self._settings("argmax", heads=len(rule.classes), classes=rule.classes, min_lead=rule.min_lead)
        self.memory_bytes = _place(self.buffers)

    @singledispatchmethod
    def _add(self, stage: Acquisition | Stage, output: Signal) -> None:
        raise TypeError(f"the stage {stage.kind} has no C")

    @_add.register
    def _(self, stage: Average, output: Signal) -> None:
        bins, channels = output.shape
        self._settings(
            "average",
            bins=bins,
            channels=channels,
            period_samples=stage.period_samples,
            max_period_samples=stage.max_period_samples,
            max_count=stage.max_count,
            fraction_bits=stage.fraction_bits,
        )
        self.buffers.append(Buffer("SUMS", "dw_sum", 8 * bins * channels, -1, -1))
        self._latest = self._buffer("AVERAGE", output.dtype, bins * channels)
        call = "dw_average_means(&average, SUMS, state->periods, AVERAGE, first, last);"
        self._phase("average", [call], bins, 200 * channels, output)
        self._check_sensors(stage, output)

    @_add.register
    def _(self, stage: Window, output: Signal) -> None:
        self._latest = self._buffer("WINDOW", output.dtype, math.prod(output.shape))
        self._phase("window", [], stage.length, 1, output)
        self._check_sensors(stage, output)

    def _check_sensors(self, stage: Acquisition, output: Signal) -> None:
        length, channels = output.shape
        self._settings(
            "sensor",
            length=length,
            channels=channels,
            wide=self._wide,
            max_count=stage.max_count,
            min_span=min(stage.min_span, 2**31 - 1),
        )
        call = f"dw_sensor_check(&sensor, {self._read()}, state->intake.clipped, state->reason, first, last)"
        self._phase("sensor", [f"state->reason = {call};"], 4 * channels, 4 * length, may_refuse=True)

    @_add.register
    def _(self, stage: SubtractReference, output: Signal) -> None:
        check = _refusal(f"dw_subtract_reference({self._read()}, state->reference, first, last)", stage)
        self._phase(stage.kind, check, math.prod(output.shape), 10, output, may_refuse=True)

    @_add.register
    def _(self, stage: Fortescue, output: Signal) -> None:
        self._settings("fortescue", matrix=stage.matrix, shift=stage.shift, wide=self._wide)
        check = _refusal(f"dw_fortescue_apply(&fortescue, {self._read()}, FORTESCUE, first, last)", stage)
        self._latest = self._buffer("FORTESCUE", output.dtype, math.prod(output.shape))
        self._phase(stage.kind, check, output.shape[0], 200, output, may_refuse=True)

    @_add.register
    def _(self, stage: Morlet, output: Signal) -> None:
        (samples, channels), levels = self._signal.shape, int(stage.levels[-1]) + 1
        wavelets = [_quads(taps) for taps in np.split(stage.taps, np.cumsum(2 * stage.lengths[:-1], dtype=int))]
        quads = np.array([len(wavelet) for wavelet in wavelets])
        octaves = [(np.sum(stage.levels <= d), quads[stage.levels == d].max(initial=0)) for d in range(levels)]
        self.constants.append(_array("dw_octave", "morlet_octaves", [f"{{{end}, {most}}}" for end, most in octaves]))
        self._settings(
            "morlet",
            samples=samples,
            channels=channels,
            lines=stage.lines,
            levels=levels,
            complex_pair=stage.complex_pair,
            lowpass_taps=len(stage.lowpass),
            lowpass=stage.lowpass,
            octaves="morlet_octaves",
            first_quads=np.cumsum([0, *quads]).astype(np.uint32),
            taps=np.concatenate(wavelets),
        )
        record, pyramid = self._read(until=math.inf), "NULL"
        if halved := samples - (samples >> levels - 1):
            pyramid = self._buffer("PYRAMID", np.int16, halved * channels, until=math.inf).name
            self._phase("halve", [f"dw_morlet_halve(&morlet, {record}, PYRAMID, first, last);"], halved, 150 * channels)
        self._start_lines(stage.kind)
        self._buffer("PATCH", np.int16, 4 * int(quads.max()) * channels)
        self._latest = self._buffer("MORLET", output.dtype, math.prod(output.shape[1:]))
        call = f"dw_morlet_line(&morlet, {record}, {pyramid}, PATCH, state->line, MORLET, first, last);"
        self._phase(stage.kind, [call], len(quads), (100 + 20 * int(quads.max())) * channels, output)

    @_add.register
    def _(self, stage: Log2, output: Signal) -> None:
        values, call = math.prod(output.shape[1:]), f"dw_log2({self._read()}, LOG2, first, last);"
        self._latest = self._buffer("LOG2", output.dtype, values)
        self._phase(stage.kind, [call], values, 20, output)

    @_add.register
    def _(self, stage: ToInt8, output: Signal) -> None:
        channels, line = output.shape[-1], self._read(until=math.inf)
        if not self.first_line_phase:
            self._start_lines(stage.kind)
            line = f"{line} + state->line * {channels}"
        self._settings(
            "to_int8", channels=channels, wide=self._wide, offsets=stage.offsets, multipliers=stage.multipliers
        )
        self.max_outside = stage.max_outside
        statements = [
            f"int8_t *row = {self._net}_row(ARENA);",
            f"state->outside += dw_to_int8_line(&to_int8, {line}, row, first, last);",
        ]
        self._phase(stage.kind, statements, math.prod(output.shape[1:-1]), 30 * channels, output, place="row")

    def _start_lines(self, kind: str) -> None:
        """The network's arena comes into use only now, when the record's early forms are dead."""
        self._buffer("ARENA", np.uint8, self._arena_bytes, until=math.inf)
        self._phase("begin", [f"(void){self._net}_begin(ARENA); /* init has seen it succeed */"], 1, SLICE_CYCLES)
        self.first_line_phase = kind

    @property
    def _wide(self) -> bool:
        return self._latest.c_type == "int32_t"

    def _read(self, until: float = 0) -> str:
        """The latest stage's output, which is kept for the phase about to be added."""
        self._latest.last_phase = max(self._latest.last_phase, len(self.phases), until)
        return self._latest.name

    def _buffer(self, name: str, dtype: DTypeLike, values: int, until: float = 0) -> Buffer:
        last = math.inf if self.first_line_phase else max(len(self.phases), until)
        self.buffers.append(Buffer(name, _c_type(dtype), values * np.dtype(dtype).itemsize, len(self.phases), last))
        return self.buffers[-1]

    def _phase(
        self,
        name: str,
        statements: Sequence[str],
        items: int,
        item_cycles: int,
        output: Signal | None = None,
        *,
        may_refuse: bool = False,
        place: str | None = None,
    ) -> None:
        values = math.prod(output.shape[1:] if self.first_line_phase else output.shape) // items if output else 0
        item_bytes = values * np.dtype(output.dtype).itemsize if output else 0
        slice_items = min(items, max(1, SLICE_CYCLES // item_cycles))
        place = (place or self._latest.name) if output else None
        self.phases.append(Phase(name, statements, items, slice_items, may_refuse, place, values, item_bytes))

    def _settings(self, kind: str, **fields: int | str | NDArray) -> None:
        """A constant `dw_KIND` called KIND, with its arrays."""
        for field, value in fields.items():
            if isinstance(value, np.ndarray):
                fields[field] = name = f"{kind}_{field}"
                suffix = "u" if value.dtype == np.uint32 else ""
                self.constants.append(_array(_c_type(value.dtype), name, [f"{n}{suffix}" for n in value.flat]))
        members = "".join(f"    .{field} = {str(value).lower()},\n" for field, value in fields.items())
        self.constants.append(f"static const dw_{kind} {kind} = {{\n{members}}};")


def _refusal(call: str, stage: Stage) -> list[str]:
    return [f"if (!{call})", f"    state->reason = DW_REASON_{stage.refusal.name};"]


def _quads(taps: NDArray[np.int16]) -> NDArray[np.int16]:
    """A wavelet's real and imaginary taps, padded evenly to a multiple of four, in the order of dw_morlet's."""
    parts = taps.reshape(2, -1)
    parts = np.pad(parts, ((0, 0), (parts.shape[1] % 4 // 2,) * 2))
    return parts.reshape(2, -1, 2).transpose(1, 0, 2).reshape(-1, 8)


def _c_type(dtype: DTypeLike) -> str:
    return f"{np.dtype(dtype).name}_t"


def _array(c_type: str, name: str, values: Sequence[str]) -> str:
    body = textwrap.fill(
        ", ".join(values), 120, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False
    )
    return f"static const DW_ALIGNED(4) {c_type} {name}[{len(values)}] = {{\n{body}\n}};"


def _place(buffers: Sequence[Buffer]) -> int:
    """Give each buffer the lowest offset that is free while it lives, and return the bytes that all take.

    The acquisition's go first, to offset 0, where the means overwrite the sums. The rest go largest first.
    """
    placed: list[Buffer] = []
    for buffer in sorted(buffers, key=lambda each: (each.first_phase > 0, -each.bytes)):
        for other in sorted(placed, key=lambda each: each.offset):
            together = other.first_phase <= buffer.last_phase and buffer.first_phase <= other.last_phase
            if together and other.offset < buffer.offset + buffer.bytes:
                buffer.offset = max(buffer.offset, -(-(other.offset + other.bytes) // 16) * 16)
        placed.append(buffer)
    return max(buffer.offset + buffer.bytes for buffer in buffers)
