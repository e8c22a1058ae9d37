"""Checks the rules that every graph keeps, so that later stages need not."""

import math

import numpy as np

from drivewatch.codegen import scales
from drivewatch.codegen.graph import (
    FOREST_SHIFT,
    ArgMax,
    Binary,
    Concat,
    Forest,
    Graph,
    MatMul,
    Normalize,
    Op,
    Pad,
    Proximity,
    Rank,
    Recurrent,
    Reduce,
    Softmax,
    Table,
    Tensor,
    Unary,
    Weighted,
)
from drivewatch.codegen.interpreter.recurrent import candidate_bits, cell_multipliers, gate_multipliers
from drivewatch.codegen.shapes import MAX_VALUES, GraphError, has_right_shape, output_shape, require
from drivewatch.codegen.state import opened

MAX_AXES = 6
MAX_OPS = 4096
MAX_TOTAL_VALUES = 1 << 28
MAX_SOFTMAX_CLASSES = 2**scales.SOFTMAX_SUM_BITS - 1
MAX_NORMALIZED_VALUES = 1 << 15
SCALE_RANGE = (1e-18, 1e18)
"""Any two such scales have a product and a quotient within float32's range."""


def verify(graph: Graph) -> Graph:
    """Return the graph if it is sound, else raise a GraphError that names the layer."""
    require(graph.inputs and graph.outputs, "the model has no input or no output")
    if graph.states:
        for state in graph.states:
            alike = state.read.shape == state.written.shape == state.initial.shape
            require(alike, f"the state {state.read.name!r} is read and written in different shapes")
        verify(opened(graph))
        return graph
    require(len(graph.ops) <= MAX_OPS, f"the model has {len(graph.ops):,} layers; the limit is {MAX_OPS:,}")
    for tensor in graph.inputs:
        verify_tensor(tensor)
        require(tensor.data is None, f"the input {tensor.name!r} is a constant")
    known = set(graph.inputs)
    require(len(known) == len(graph.inputs), "the model lists an input twice")
    for op in graph.ops:
        try:
            verify_op(op)
            require(all(t in known or t.data is not None for t in op.inputs), "it comes before one of its inputs")
            require(any(t in known for t in op.inputs), "all its inputs are constants")
            require(op.output not in known and op.output.data is None, "its output already has a value")
        except GraphError as error:
            raise GraphError(f"layer {op.name!r}: {error}") from None
        known.add(op.output)
    for tensor in graph.outputs:
        require(tensor in known, f"the output {tensor.name!r} does not depend on any input")
    total = sum(math.prod(tensor.shape) for tensor in known)
    require(total <= MAX_TOTAL_VALUES, f"the model's tensors hold {total:,} values; the limit is {MAX_TOTAL_VALUES:,}")
    return graph


def verify_tensor(tensor: Tensor) -> None:
    name, shape, scale = f"the tensor {tensor.name!r}", tensor.shape, tensor.scale
    require(len(shape) <= MAX_AXES, f"{name} has {len(shape)} axes; the limit is {MAX_AXES}")
    require(all(size > 0 for size in shape), f"{name} has the empty shape {shape}")
    require(math.prod(shape) <= MAX_VALUES, f"{name} has the shape {shape}; the limit is {MAX_VALUES:,} values")
    low, high = SCALE_RANGE
    require(low <= scale <= high, f"{name} has the scale {scale:g}, which is not from {low:g} to {high:g}")
    require(float(np.float32(scale)) == scale, f"{name} has a scale that is not a float32")
    require(-128 <= tensor.zero_point <= 127, f"{name} has the zero point {tensor.zero_point}, which is not an int8")
    if tensor.data is not None:
        require(tensor.data.dtype == np.int8 and tensor.data.shape == shape, f"{name} does not match its values")


def verify_op(op: Op) -> None:
    count = len(op.inputs)
    any_number = isinstance(op, Concat | Recurrent)
    require(count > 0 if any_number else count == 1 + isinstance(op, Binary | MatMul), f"it has {count} inputs")
    for tensor in (*op.inputs, op.output):
        verify_tensor(tensor)
    require(has_right_shape(op), f"its output has the shape {op.output.shape}, but it makes {output_shape(op)}")
    match op:
        case Weighted():
            _verify_weights(op)
        case Recurrent():
            _verify_recurrence(op)
        case Binary():
            _verify_binary(op)
        case Reduce(kind="mean" | "sum"):
            _require_headroom(scales.mean_multiplier(op), 255 * scales.reduced_count(op))
        case MatMul():
            _require_headroom(scales.mul_multiplier(op), 255 * 255 * op.inputs[0].shape[-1])
        case ArgMax():
            fits = (length := op.inputs[0].shape[op.axis]) + op.output.zero_point <= 128
            require(fits, f"an index into {length:,} values does not fit int8; leave this layer out of the model")
        case Rank():
            _verify_ranks(op)
        case Forest():
            _verify_forest(op)
        case Proximity():
            _verify_proximity(op)
        case Table():
            require(op.values.dtype == np.int8 and op.values.shape == (256,), "its table is not of 256 int8 values")
        case Normalize():
            _verify_normalization(op)
        case Pad():
            require(-128 <= op.value <= 127, f"it pads with {op.value}, which is not an int8")
        case Unary():
            _verify_unary(op)
        case Softmax():
            _verify_softmax(op)


def _verify_weights(op: Weighted) -> None:
    channels = len(op.weights)
    require(op.weights.dtype == np.int8 and op.bias.dtype == np.int32, "its weights are not int8 or its bias not int32")
    require(op.bias.shape == (channels,), f"it has {op.bias.size} biases for {channels} channels")
    count = op.weight_scales.size
    require(op.weight_scales.shape in ((1,), (channels,)), f"it has {count} weight scales for {channels} channels")
    require(np.all((op.weight_scales >= 0) & (op.weight_scales <= SCALE_RANGE[1])), "a weight scale is out of range")
    _require_headroom(max(scales.channel_multipliers(op), key=lambda multiplier: multiplier.shift), 1)


def _verify_ranks(op: Rank) -> None:
    typed = op.thresholds.dtype == np.float32 and op.features.ndim == op.thresholds.ndim == 1
    fit = op.starts.shape == (len(op.features) + 1,) and op.starts[[0, -1]].tolist() == [0, op.thresholds.size]
    require(typed and fit and np.isin(np.diff(op.starts), range(1, 256)).all(), "its tables do not fit each other")
    falling = 1 + np.flatnonzero(~(op.thresholds[1:] >= op.thresholds[:-1]))
    require(np.isin(falling, op.starts).all(), "its thresholds do not ascend")


def _verify_proximity(op: Proximity) -> None:
    typed = op.vectors.dtype == np.int16 and op.weights.dtype == op.bias.dtype == np.int32 and op.weights.ndim == 2
    fit = op.targets.shape == op.weights.shape and 0 <= op.nearest <= len(op.vectors) == len(op.weights)
    require(typed and fit and op.weights.size and op.bias.ndim == 1, "its tables do not fit each other")
    require(0 <= op.targets.min() <= op.targets.max() < len(op.bias), "a vector adds to no output")
    require(op.nearest or 1e-12 < op.decay < 1e3, "its kernel is too wide or too narrow for its input's scale")
    largest = np.abs(op.bias * 1.0) + np.bincount(op.targets.ravel(), np.abs(op.weights.ravel() * 1.0), len(op.bias))
    require(0 < op.shift <= FOREST_SHIFT and largest.max() < 2**31 - 2**op.shift, "its sums overflow 32 bits")


def _verify_forest(op: Forest) -> None:
    splits, (leaves, width) = len(op.features), op.leaves.shape
    typed = op.thresholds.dtype == np.int8 and op.leaves.dtype == np.uint16 and op.bias.dtype == np.int32
    fit = (op.thresholds.shape, op.children.shape, op.targets.shape) == ((splits,), (splits, 2), op.roots.shape)
    require(typed and fit and op.roots.size and op.leaves.size, "its tables do not fit each other")
    nodes, parents = (
        np.append(op.roots, op.children),
        np.append(np.full(len(op.roots), -1), np.arange(splits).repeat(2)),
    )
    require(((parents < nodes) & (nodes < splits + leaves)).all(), "its nodes do not form trees")
    require(0 <= op.targets.min() <= op.targets.max() <= len(op.bias) - width, "a tree adds to no output")
    largest = int(op.bias.max()) + int(np.bincount(op.targets).max()) * int(op.leaves.max())
    require(largest < 2**31 and 0 <= op.shift <= FOREST_SHIFT, "its sums overflow 32 bits")


def _verify_recurrence(op: Recurrent) -> None:
    for gates in op.gates:
        require(gates.weights.dtype == np.int8 and gates.bias.dtype == np.int32, "it is not int8 with an int32 bias")
        require(gates.bias.shape == gates.weight_scales.shape == gates.weights.shape[:1], "its biases do not fit")
        valid = (gates.weight_scales >= 0) & (gates.weight_scales <= SCALE_RANGE[1])
        require(valid.all(), "a weight scale is out of range")
    valid_cell = 0 <= op.gate_bits <= 12 and 0 <= op.cell_bits <= 24 and 0 <= op.cell_limit <= 1 << 15
    valid_cell &= op.kind != "gru" or op.cell_bits <= candidate_bits(op)
    require(valid_cell, "the scale or the limit of its cell state is out of range")
    for multipliers in gate_multipliers(op):
        _require_headroom(max(multipliers, key=lambda multiplier: multiplier.shift), 1)
    states = 0 if op.keeps_state else 1 + (op.kind == "lstm")
    require(len(op.inputs) in (1, 1 + states) and (states == 2 or not op.final_cell), "it cannot pass these states")
    if op.final_cell:
        verify_tensor(Tensor(op.name, (), *op.final_cell))
    largest = {"output": 1 << (30 if op.kind == "lstm" else 15), "added": 1 << 30, "first": 255, "final": 1 << 15}
    for name, multiplier in cell_multipliers(op).items():
        _require_headroom(multiplier, largest.get(name, 1))


def _verify_binary(op: Binary) -> None:
    if op.kind in ("mul", "prelu"):
        _require_headroom(scales.mul_multiplier(op), 255 * 255)
    if op.kind == "prelu":
        _require_headroom(scales.rescale_multiplier(op), 255)
    if op.kind in ("add", "sub", "squared_difference"):
        require(scales.add_multipliers(op).output.shift <= 0, "its output's scale is too small for its inputs'")
    require(op.activation == "none" or op.kind in ("add", "sub", "mul", "div"), "it cannot have a fused activation")


def _verify_normalization(op: Normalize) -> None:
    shape = op.output.shape
    require(shape and shape[-1] <= MAX_NORMALIZED_VALUES, f"it must span from 1 to {MAX_NORMALIZED_VALUES:,} values")
    valid = 0 <= op.epsilon <= SCALE_RANGE[1] and scales.normalization(op).epsilon < 2**56
    require(valid and float(np.float32(op.epsilon)) == op.epsilon, f"its epsilon {op.epsilon:g} is out of range")
    _require_headroom(scales.normalization(op).output, 1 << 21)
    if op.kind == "l2":
        _require_fixed_output(op, op.kind)


def _verify_unary(op: Unary) -> None:
    if op.kind in scales.FIXED_OUTPUTS:
        _require_fixed_output(op, op.kind)
    elif op.kind == "hard_swish":
        require(scales.hard_swish_multipliers(op)[0].shift <= 0, "its output's scale is under 1/128 of its input's")
    elif op.kind == "rsqrt":
        require(-11 <= scales.rsqrt_multiplier(op).shift <= 30, "its output's scale is out of range for its input's")
    elif op.kind not in ("relu6", "elu"):
        _require_headroom(scales.rescale_multiplier(op), 255)
    if op.kind == "leaky_relu":
        require(abs(op.alpha) <= 1e6, f"its slope {op.alpha:g} is out of range")
        _require_headroom(scales.leak_multiplier(op), 255)


def _verify_softmax(op: Softmax) -> None:
    _require_fixed_output(op, op.kind)
    shape = op.output.shape
    require(shape and shape[-1] <= MAX_SOFTMAX_CLASSES, f"it must have from 1 to {MAX_SOFTMAX_CLASSES:,} classes")
    valid = 0 < op.beta <= SCALE_RANGE[1] and scales.softmax_input(op).multiplier.shift > 0
    require(valid, f"its beta {op.beta:g} times its input's scale {op.inputs[0].scale:g} is out of range")


def _require_fixed_output(op: Op, kind: str) -> None:
    scale, zero_point = scales.FIXED_OUTPUTS[kind]
    right = math.isclose(op.output.scale, scale, rel_tol=1e-3) and op.output.zero_point == zero_point
    require(right, f"a {kind}'s output must have the scale 1/{1 / scale:g} and the zero point {zero_point}")


def _require_headroom(multiplier: scales.Multiplier, largest: int) -> None:
    require(largest << max(multiplier.shift, 0) < 2**31, "bringing its result to the output's scale overflows 32 bits")
