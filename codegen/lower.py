"""Turns a graph into layers, by choosing a kernel for each operator."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import assert_never, cast

from drivewatch.codegen.graph import (
    ArgMax,
    Binary,
    Concat,
    Conv,
    Dense,
    Forest,
    Gather,
    Graph,
    Interpolate,
    MatMul,
    Normalize,
    Operator,
    Pad,
    Pool,
    Proximity,
    Rank,
    Recurrent,
    Reduce,
    Reshape,
    Slice,
    Softmax,
    Table,
    Tensor,
    Transpose,
    Unary,
)
from drivewatch.codegen.kernels.affine import affine, affine_chains
from drivewatch.codegen.kernels.elementwise import ramp, table
from drivewatch.codegen.kernels.estimators import forest, proximity, rank
from drivewatch.codegen.kernels.geometry import Axis, Geometry
from drivewatch.codegen.kernels.kernel_set import Candidate, KernelSet
from drivewatch.codegen.kernels.lines import arg_max, matrix_product, normalize
from drivewatch.codegen.kernels.loops import row_count
from drivewatch.codegen.kernels.pool import Statistic
from drivewatch.codegen.kernels.rearrange import rearrange
from drivewatch.codegen.kernels.recurrent import recurrent
from drivewatch.codegen.kernels.requantize import Filters
from drivewatch.codegen.kernels.resample import gather, interpolate
from drivewatch.codegen.kernels.shared_dense import shared_dense
from drivewatch.codegen.kernels.shared_vectors import shared_vector
from drivewatch.codegen.layers import SLICE_CYCLES, Buffer, Layer, Network, Window
from drivewatch.codegen.state import opened
from drivewatch.codegen.summaries import summarise
from drivewatch.codegen.views import without_copies

ROW_CYCLES = 30
"""The cycles that a streamed row costs its caller, besides copying it."""


def lower(graph: Graph, kernels: KernelSet, stream: bool) -> Network:
    kernels = kernels.suited_to(graph)
    buffers: dict[Tensor, Buffer] = {}

    def buffer(tensor: Tensor) -> Buffer:
        if tensor not in buffers:
            buffers[tensor] = Buffer(tensor.name, math.prod(tensor.shape), tensor.zero_point, tensor.data)
        return buffers[tensor]

    layers = [_source(buffer(tensor), streamed_rows(tensor)) for tensor in graph.inputs if stream]
    inputs, states = tuple(map(buffer, graph.inputs)), []
    for state in graph.states:
        states.append(replace(buffer(state.read), data=state.initial))
        readers = (op for op in graph.ops if state.read in op.inputs)
        if all(isinstance(op, Binary | Concat | Dense) for op in readers):
            buffers[state.read] = states[-1]
        else:  # Other kernels may need margins around their input.
            copy = Reshape(name=state.read.name, inputs=(state.read,), output=state.read)
            layers.append(replace(rearrange(copy, states[-1:], buffer(state.read)), summary="A copy of the state."))
    graph = opened(graph)
    chains = affine_chains(graph, kernels.affine_kinds)
    for op in (op for op in graph.ops if chains.get(op) != ()):
        sources = tuple(map(buffer, op.inputs))
        if isinstance(op, Reshape) and op.output.zero_point == sources[0].fill:
            buffers[op.output] = sources[0]
        elif stages := chains.get(op):
            layer = affine(stages, buffer(stages[0].source), buffer(op.output), kernels.instructions)
            layers.append(replace(layer, summary=" ".join(summarise(stage.op) for stage in stages)))
        else:
            known = cast("Operator", op)
            chosen = min(_candidates(known, sources, buffer(op.output), kernels), key=_price)
            layers += [replace(layer, summary=summarise(known)) for layer in chosen]
    outputs = tuple(map(buffer, graph.outputs))
    if kernels.unrolled:
        layers = without_copies(layers, outputs)
    return Network(inputs, outputs, _skip_unread_rows(layers, outputs), tuple(states))


def streamed_rows(tensor: Tensor) -> int:
    """Count the rows of a streamed input, which lie along the first axis after the batch."""
    return math.prod(tensor.shape[:2])


def _source(buffer: Buffer, rows: int) -> Layer:
    return Layer(
        name=buffer.name,
        rows=rows,
        inputs=(),
        output=Window.rows_of(buffer, rows),
        cycles=lambda count: ROW_CYCLES * count,
        kernel="input",
        why="the caller pushes it row by row",
    )


def _candidates(op: Operator, sources: tuple[Buffer, ...], target: Buffer, kernels: KernelSet) -> list[Candidate]:
    source = sources[0]
    match op:
        case Dense() if (
            kernels.shares_weights
            and op in kernels.unrolled
            and (layer := shared_dense(op, source, target, kernels.instructions))
        ):
            return [[layer]]
        case Binary() | Table() if kernels.unrolled and (
            layer := shared_vector(op, sources, target, kernels.instructions)
        ):
            return [[layer]]
        case Conv() | Dense():
            return [_weighted(op, source, target, kernels)]
        case Recurrent():
            return [[recurrent(op, sources, target, kernels.instructions)]]
        case Pool():
            return kernels.pool(op.name, source, target, Geometry.of(op), Statistic.of(op))
        case Reduce():
            return kernels.reduce(op, source, target)
        case Binary():
            return kernels.binary(op, sources, target)
        case Softmax():
            return kernels.softmax(op, source, target)
        case Table():
            return [[table(op.name, source, target, row_count(op.output.shape), op.values)]]
        case Unary():
            return [[ramp(op, source, target)]]
        case MatMul():
            return [[matrix_product(op, sources, target)]]
        case ArgMax():
            return [[arg_max(op, source, target)]]
        case Normalize():
            return [[normalize(op, source, target)]]
        case Rank():
            return [[rank(op, source, target)]]
        case Forest():
            return [[forest(op, source, target)]]
        case Proximity():
            return [[proximity(op, source, target)]]
        case Gather():
            return [[gather(op, source, target)]]
        case Interpolate():
            return [[interpolate(op, source, target)]]
        case Concat() | Pad() | Reshape() | Slice() | Transpose():
            return [[rearrange(op, sources, target)]]
        case _:
            assert_never(op)


def _price(candidate: Candidate) -> float:
    return sum(layer.cycles(layer.rows) for layer in candidate)


def _weighted(op: Conv | Dense, source: Buffer, target: Buffer, kernels: KernelSet) -> Candidate:
    """The cheapest candidate, with its rows cut short enough for one of them to fit a slice of time."""
    filters = Filters.of(op).simplified()
    if isinstance(op, Conv):
        geometry, groups = Geometry.of(op), op.groups
    else:
        rows = source.size // op.weights.shape[1]
        geometry, groups = Geometry(Axis(rows, rows), Axis(), op.weights.shape[1]), 1
    for cut in geometry.ever_shorter_rows():
        layers = min(kernels.weighted(op.name, source, target, cut, filters, groups), key=_price)
        if all(layer.cycles(1) <= SLICE_CYCLES for layer in layers):
            break
    if filters.can_overflow().any():
        note = "some inputs overflow its 32-bit sums, which wrap as in TFLite Micro"
        return [replace(layer, caveat=note) for layer in layers]
    return layers


def _skip_unread_rows(layers: Sequence[Layer], outputs: Sequence[Buffer]) -> tuple[Layer, ...]:
    """Mark the rows that nothing reads.

    For example, a network that ends in its last time step needs only that step's receptive field.
    """
    read = {buffer: (0, buffer.size) for buffer in outputs}
    trimmed = []
    for layer in reversed(layers):
        if layer.template and not layer.accumulates and not layer.memory:
            begin, end = read[layer.output.buffer]
            first = min(max(begin // layer.output.step, 0), layer.rows - 1)
            stop = min(max(-(-end // layer.output.step), first + 1), layer.rows)
            layer = replace(layer, skipped=(first, layer.rows - stop))
        for window in layer.inputs:
            ours = window.begin(layer.used_rows[0]), window.end(layer.used_rows[-1])
            begin, end = read.get(window.buffer, ours)
            read[window.buffer] = min(begin, ours[0]), max(end, ours[1])
        trimmed.append(layer)
    return tuple(reversed(trimmed))
