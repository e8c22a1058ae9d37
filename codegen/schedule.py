"""Schedules depth-first: simulates a run of the network, and notes each step and how long each byte is needed.

A layer runs when a later one needs its rows, so a tensor need only hold what its readers still want.
Kernels take contiguous windows: when a tensor's oldest rows are spent, the rest move to a new segment
of memory, behind which the next rows are written.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from drivewatch.codegen.layers import WORD, Buffer, Layer, Network, Window, round_up

STEP_CYCLES = 30
"""The cycles to read a step from the table and call its function."""
MOVE_CYCLES_A_BYTE = 0.95
FILL_CYCLES_A_BYTE = 0.6
MAX_FUSED_LAYERS = 150
"""This bounds the depth of the scheduler's recursion."""


@dataclass(eq=False)
class Segment:
    """A stretch of a buffer that lies contiguous in the arena, at an address yet to be chosen."""

    lives: list[tuple[int, int, int, int]] = field(default_factory=list)
    """Bytes `begin` to `end` of the buffer are in use from step `born` until before step `dead`."""


@dataclass(frozen=True, slots=True)
class Place:
    home: Segment | Buffer
    """The segment of the arena, or the buffer itself if it is a constant in flash."""
    offset: int


@dataclass(frozen=True, slots=True)
class Call:
    layer: Layer
    places: tuple[Place, ...]
    """The places of the inputs, the output and any scratch memory."""
    first_row: int
    rows: int

    @property
    def cycles(self) -> float:
        return STEP_CYCLES + self.layer.cycles(self.rows)


@dataclass(frozen=True, slots=True)
class Move:
    """A step that copies whole words. Source and target may overlap."""

    target: Place
    source: Place
    size: int

    @property
    def cycles(self) -> float:
        return 2 * STEP_CYCLES + MOVE_CYCLES_A_BYTE * self.size


@dataclass(frozen=True, slots=True)
class Fill:
    target: Place
    value: int
    size: int

    @property
    def cycles(self) -> float:
        return 2 * STEP_CYCLES + FILL_CYCLES_A_BYTE * self.size


Step = Call | Move | Fill


@dataclass(frozen=True)
class Schedule:
    steps: tuple[Step, ...]
    segments: tuple[Segment, ...]
    inputs: tuple[Place, ...]
    outputs: tuple[Place, ...]


def schedule(network: Network, blocks: Mapping[Layer, int], whole: frozenset[Buffer]) -> Schedule:
    """Make a schedule in which each layer takes about `blocks[layer]` rows in one call.

    The buffers in `whole` are finished before they are read.
    """
    return _Scheduler(network, blocks, whole).run()


def _always_whole(network: Network) -> set[Buffer]:
    whole = {*network.outputs, *(network.readers.keys() - network.writers.keys())}
    fused: dict[Buffer, int] = {}
    for buffer, layer in network.writers.items():
        depth = 1 + max((fused.get(window.buffer, 0) for window in layer.inputs), default=0)
        # A single row is made when it is needed, so that the time steps of a cell do not all start at once.
        read_at_once = layer.rows > 1 and any(
            w.start <= 0 and w.end(0) >= buffer.size for _, w in network.readers[buffer]
        )
        if layer.accumulates or read_at_once or depth > MAX_FUSED_LAYERS:
            whole.add(buffer)
        else:
            fused[buffer] = depth
    return whole


class _Stream:
    """The part of one buffer that is in memory."""

    def __init__(self, buffer: Buffer, readers: Sequence[tuple[Layer, Window]], whole: bool, begin: int) -> None:
        self.buffer, self.readers, self.whole = buffer, readers, whole
        self.segment = Segment()
        self.wanted = min((window.begin(layer.used_rows.start) for layer, window in readers), default=0)
        """The first byte that is still to be read."""
        self.origin = min(begin, self.wanted)
        """The first byte of the segment."""
        self.begin = self.end = begin
        """The range of the bytes written so far, margins included."""
        self.chunks: deque[tuple[int, int, int]] = deque()

    def release(self, upto: int, step: int) -> None:
        while self.chunks and self.chunks[0][0] < upto:
            begin, end, born = self.chunks.popleft()
            self.segment.lives.append((begin, min(end, upto), born, step))
            if end > upto:
                self.chunks.appendleft((upto, end, born))


class _Scheduler:
    def __init__(self, network: Network, blocks: Mapping[Layer, int], whole: frozenset[Buffer]) -> None:
        self.network, self.blocks = network, blocks
        self.steps: list[Step] = []
        self.done = {layer: layer.used_rows.start for layer in network.layers}
        self.writer = network.writers
        whole |= _always_whole(network)
        begins = {buffer: layer.output.begin(self.done[layer]) for buffer, layer in self.writer.items()}
        self.streams = {
            buffer: _Stream(buffer, readers, buffer in whole, begins.get(buffer, 0))
            for buffer, readers in network.readers.items()
        }
        self.segments = [stream.segment for stream in self.streams.values()]

    def run(self) -> Schedule:
        given = [self.streams[buffer] for buffer in self.network.inputs if buffer not in self.writer]
        inputs = tuple(Place(stream.segment, 0) for stream in given)
        for stream in given:
            self._append(stream, stream.buffer.size)
        for stream in given:
            self._retire(stream, step=1)
        for sinks in self._stages():
            while unfinished := [layer for layer in sinks if self._left(layer)]:
                layer = max(unfinished, key=lambda layer: self._left(layer) / len(layer.used_rows))
                self._advance(layer, self.done[layer] + 1)
        # A layer's memory must take in every row, and the caller sends every row, whether or not it is used.
        for layer in reversed(self.network.layers):
            if layer.memory or not layer.template:
                self._advance(layer, layer.rows)
        for stream in self.streams.values():
            stream.release(stream.end, len(self.steps) + 1)
        outputs = tuple(Place(self.streams[buffer].segment, 0) for buffer in self.network.outputs)
        return Schedule(tuple(self.steps), tuple(s for s in self.segments if s.lives), inputs, outputs)

    def _stages(self) -> list[list[Layer]]:
        """Group the writers of whole buffers.

        A group advances together, so that an input it shares can be released early.
        """
        depth: dict[Layer, int] = {}
        for layer in self.network.layers:
            made = [window.buffer for window in layer.inputs if window.buffer in self.writer]
            depth[layer] = max((depth[self.writer[b]] + self.streams[b].whole for b in made), default=0)
        sinks = [layer for layer in self.network.layers if self.streams[layer.output.buffer].whole]
        return [list(group) for _, group in groupby(sorted(sinks, key=depth.__getitem__), depth.__getitem__)]

    def _left(self, layer: Layer) -> int:
        return layer.used_rows.stop - self.done[layer]

    def _advance(self, layer: Layer, rows: int) -> None:
        """Run `layer` until at least `rows` rows are done."""
        block = self.blocks[layer]
        while (missing := min(rows - self.done[layer], self._left(layer))) > 0:
            count = round_up(missing, layer.tile_rows) if block < missing < 1.5 * block else block
            self._call(layer, min(count, self._left(layer), layer.max_rows))

    def _call(self, layer: Layer, rows: int) -> None:
        first = self.done[layer]
        last = first + rows - 1
        reads = [(self.streams[w.buffer], w) for w in layer.inputs if w.buffer.data is None]
        for stream, window in reads:
            self._demand(stream, window.end(last))
        for stream, window in reads:
            self._fill_margins(stream, window.begin(first), window.end(last))
        output = self.streams[layer.output.buffer]
        self._append(output, layer.output.end(last))
        now = len(self.steps)
        places = [self._place(window.buffer, window.begin(first)) for window in (*layer.inputs, layer.output)]
        if layer.scratch_bytes:
            self.segments.append(Segment([(0, layer.scratch_bytes, now, now + 1)]))
            places.append(Place(self.segments[-1], 0))
        self.steps.append(Call(layer, tuple(places), first, rows))
        self.done[layer] += rows
        for stream in (output, *(stream for stream, _ in reads)):
            self._retire(stream, now + 1)

    def _place(self, buffer: Buffer, offset: int) -> Place:
        return Place(self.streams[buffer].segment if buffer.data is None else buffer, offset)

    def _demand(self, stream: _Stream, end: int) -> None:
        if writer := self.writer.get(stream.buffer):
            self._advance(writer, writer.rows if stream.whole else -(-end // writer.output.step))

    def _fill_margins(self, stream: _Stream, begin: int, end: int) -> None:
        buffer = stream.buffer
        if begin < stream.begin:
            size = stream.begin - stream.origin
            stream.chunks.appendleft((stream.origin, stream.begin, len(self.steps)))
            stream.begin = stream.origin
            self.steps.append(Fill(self._place(buffer, stream.origin), buffer.fill, size))
        if end > stream.end:
            filled = stream.end
            self._append(stream, end)
            self.steps.append(Fill(self._place(buffer, filled), buffer.fill, end - filled))

    def _append(self, stream: _Stream, end: int) -> None:
        """Make room for the next step to write `stream` up to `end`."""
        if end <= stream.end:
            return
        keep = min(stream.wanted, stream.end)
        if keep > stream.origin and not stream.whole:
            old, now = stream.segment, len(self.steps)
            stream.release(stream.end, now)
            stream.segment, stream.origin = Segment(), keep
            self.segments.append(stream.segment)
            if keep < stream.end:
                stream.chunks.append((keep, stream.end, now))
                aligned = keep // WORD * WORD
                size = round_up(stream.end, WORD) - aligned
                self.steps.append(Move(Place(stream.segment, aligned), Place(old, aligned), size))
        stream.chunks.append((stream.end, end, len(self.steps)))
        stream.end = end

    def _retire(self, stream: _Stream, step: int) -> None:
        """Release the bytes that no reader needs from `step` on."""
        wanted = [window.begin(self.done[layer]) for layer, window in stream.readers if self._left(layer)]
        if stream.buffer in self.network.outputs:
            wanted.append(0)
        stream.wanted = min(wanted, default=stream.end)
        stream.release(stream.wanted, step)
