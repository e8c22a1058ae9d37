"""From a graph to layers: gives each operator its kernel."""

import math
from collections.abc import Sequence
from dataclasses import replace

from drivewatch.codegen.cores import Core
from drivewatch.codegen.graph import (
    Binary,
    Conv,
    Dense,
    Graph,
    Op,
    Pool,
    Reduce,
    Reshape,
    Softmax,
    Tensor,
    Unary,
    Weighted,
)
from drivewatch.codegen.kernels import cmsis
from drivewatch.codegen.kernels.convolution import convolution
from drivewatch.codegen.kernels.depthwise import depthwise
from drivewatch.codegen.kernels.elementwise import binary, ramp, table
from drivewatch.codegen.kernels.geometry import Axis, Geometry
from drivewatch.codegen.kernels.loops import row_count
from drivewatch.codegen.kernels.pool import Statistic, global_pool, pool
from drivewatch.codegen.kernels.rearrange import rearrange
from drivewatch.codegen.kernels.requantize import Filters
from drivewatch.codegen.kernels.softmax import softmax
from drivewatch.codegen.layers import SLICE_CYCLES, Buffer, Layer, Network, Window
from drivewatch.codegen.passes.tables import Table

PLAIN_C_MACS = 100
"""For so small a network, assembly would cost more flash and stack than its few cycles are worth."""
ROW_CYCLES = 30
"""What a streamed row costs its caller, besides copying it."""


def lower(graph: Graph, core: Core, use_cmsis: bool, stream: bool) -> Network:
    macs = sum(math.prod(op.output.shape) * op.weights[0].size for op in graph.ops if isinstance(op, Weighted))
    if 0 < macs <= PLAIN_C_MACS:
        core = replace(core, dsp=False)
    buffers: dict[Tensor, Buffer] = {}

    def buffer(tensor: Tensor) -> Buffer:
        if tensor not in buffers:
            buffers[tensor] = Buffer(tensor.name, math.prod(tensor.shape), tensor.zero_point, tensor.data)
        return buffers[tensor]

    layers = [_source(buffer(tensor), streamed_rows(tensor)) for tensor in graph.inputs if stream]
    for op in graph.ops:
        sources = tuple(map(buffer, op.inputs))
        if isinstance(op, Reshape) and op.output.zero_point == sources[0].fill:
            buffers[op.output] = sources[0]
        else:
            layers += _layers(op, sources, buffer(op.output), core, use_cmsis)
    outputs = tuple(map(buffer, graph.outputs))
    return Network(tuple(map(buffer, graph.inputs)), outputs, _skip_unread_rows(layers, outputs))


def streamed_rows(tensor: Tensor) -> int:
    """The length of the first axis after the batch."""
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


def _layers(op: Op, sources: tuple[Buffer, ...], target: Buffer, core: Core, use_cmsis: bool) -> list[Layer]:
    source = sources[0]
    match op:
        case Conv() | Dense():
            return [_weighted(op, source, target, core, use_cmsis)]
        case Pool():
            geometry, statistic = Geometry.of(op), Statistic.of(op)
            if use_cmsis and cmsis.takes(geometry, geometry.channels):
                return [cmsis.pool(op.name, source, target, geometry, statistic)]
            if all(
                axis.outputs == 1 and axis.before + axis.size <= axis.taps for axis in (geometry.rows, geometry.columns)
            ):
                return global_pool(op.name, source, target, geometry.rows.size, statistic)
            return [pool(op.name, source, target, geometry, statistic, core.dsp)]
        case Reduce():
            return _reduce(op, source, target, core)
        case Binary():
            return [binary(op, sources, target, core.dsp)]
        case Table():
            return [table(op.name, source, target, row_count(op.output.shape), op.values)]
        case Unary():
            return [ramp(op, source, target)]
        case Softmax():
            return [softmax(op, source, target)]
    return [rearrange(op, sources, target)]


def _weighted(op: Conv | Dense, source: Buffer, target: Buffer, core: Core, use_cmsis: bool) -> Layer:
    filters = Filters.of(op).simplified()
    if isinstance(op, Conv):
        geometry, groups = Geometry.of(op), op.groups
    else:
        rows = source.size // op.weights.shape[1]
        geometry, groups = Geometry(Axis(rows, rows), Axis(), op.weights.shape[1]), 1
    is_depthwise = 1 < groups == geometry.channels
    for cut in geometry.ever_shorter_rows():
        if use_cmsis and (groups == 1 or is_depthwise) and cmsis.takes(cut, len(op.weights)):
            layer = cmsis.convolution(op.name, source, target, cut, filters, is_depthwise, core)
        elif is_depthwise:
            layer = depthwise(op.name, source, target, cut, filters, core.dsp)
        else:
            layer = convolution(op.name, source, target, cut, filters, groups, core.dsp)
        if layer.cycles(1) <= SLICE_CYCLES:
            break
    if filters.can_overflow().any():
        return replace(layer, why=f"{layer.why}; some inputs overflow its 32-bit sums, which wrap as in TFLite Micro")
    return layer


def _reduce(op: Reduce, source: Buffer, target: Buffer, core: Core) -> list[Layer]:
    """The passes have made its axes neighbours."""
    shape = op.inputs[0].shape
    long_axes = [axis for axis in op.axes if shape[axis] > 1]
    outer, count = math.prod(shape[: min(long_axes, default=0)]), source.size // target.size
    if outer == 1:
        return global_pool(op.name, source, target, shape[long_axes[0]] if long_axes else 1, Statistic.of(op))
    geometry = Geometry(Axis(outer, outer), Axis(count, taps=count), target.size // outer)
    return [pool(op.name, source, target, geometry, Statistic.of(op), core.dsp)]


def _skip_unread_rows(layers: Sequence[Layer], outputs: Sequence[Buffer]) -> tuple[Layer, ...]:
    """A network that ends in its last time step, say, needs only that step's receptive field."""
    read = {buffer: (0, buffer.size) for buffer in outputs}
    trimmed = []
    for layer in reversed(layers):
        if layer.template and not layer.accumulates:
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
