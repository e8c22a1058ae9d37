"""Evaluates a single operator."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from drivewatch.codegen import scales
from drivewatch.codegen.graph import (
    PIXEL,
    ArgMax,
    Binary,
    Concat,
    Conv,
    Dense,
    Forest,
    Gather,
    Interpolate,
    MatMul,
    Normalize,
    Op,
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
    Transpose,
    Unary,
)
from drivewatch.codegen.interpreter import estimators, fixed_point, nonlinear, recurrent, windows
from drivewatch.codegen.interpreter.fixed_point import Integers, high_product, rescale, rounding_shift


def evaluate(op: Op, operands: Sequence[NDArray[np.int8]]) -> NDArray[np.int8]:
    """Compute the operator's output for each example. An operand that is the same for all may hold just one example."""
    examples = max(map(len, operands))
    result = apply(op, [np.broadcast_to(x, (examples, *x.shape[1:])) for x in operands])
    if result.dtype != np.int8:
        result = np.clip(result, -128, 127).astype(np.int8)
    return np.ascontiguousarray(result.reshape(examples, *op.output.shape))


def apply(op: Op, operands: list[NDArray[np.int8]]) -> NDArray[np.integer]:
    """Compute the output's values in the right order, before they are reshaped and saturated."""
    x = operands[0]
    match op:
        case Conv():
            return windows.conv(op, x.reshape(-1, *x.shape[2:]))
        case Dense():
            return windows.dense(op, x)
        case Recurrent():
            return recurrent.recur(op, operands)[0]
        case Pool():
            return np.clip(windows.pool(op, x.reshape(-1, *x.shape[2:])), *scales.activation_range(op))
        case Reduce():
            return _reduce(op, x)
        case Binary():
            return np.clip(_binary(op, operands) + op.output.zero_point, *scales.activation_range(op))
        case Unary():
            return np.roll(nonlinear.unary_table(op), 128).take(x.view(np.uint8))
        case MatMul():
            a, b = (each.astype(np.int64) - t.zero_point for each, t in zip(operands, op.inputs, strict=True))
            return rescale(a @ b.swapaxes(-1, -2), scales.mul_multiplier(op)) + op.output.zero_point
        case Table():
            return np.roll(op.values, 128).take(x.view(np.uint8))
        case ArgMax():
            return (np.argmin if op.smallest else np.argmax)(x, axis=op.axis + 1) + op.output.zero_point
        case Normalize():
            return nonlinear.normalize(op, x)
        case Rank():
            return estimators.rank(op, x)
        case Forest():
            return estimators.forest(op, x.reshape(-1, x.shape[-1]))
        case Proximity():
            return estimators.proximity(op, x.reshape(-1, x.shape[-1]))
        case Gather():
            return x.take(op.indices, axis=op.axis + 1)
        case Interpolate():
            return _interpolate(op, x.astype(np.int64))
        case Softmax():
            return nonlinear.softmax(op, x)
        case Concat():
            return np.concatenate(operands, axis=op.axis + 1)
        case Pad():
            return np.pad(x, ((0, 0), *op.padding), constant_values=op.value)
        case Reshape():
            return x
        case Transpose():
            return x.transpose(0, *(axis + 1 for axis in op.permutation))
        case Slice():
            return x[:, *(slice(r.start, r.stop if r.stop >= 0 else None, r.step) for r in op.ranges)]
    raise NotImplementedError(type(op).__name__)


def _reduce(op: Reduce, x: NDArray[np.int8]) -> NDArray[np.integer]:
    axes = tuple(axis + 1 for axis in op.axes)
    if op.kind in ("max", "min"):
        return getattr(x, op.kind)(axis=axes)
    total = x.sum(axis=axes, dtype=np.int64) - op.inputs[0].zero_point * scales.reduced_count(op)
    return rescale(total, scales.mean_multiplier(op)) + op.output.zero_point


def _interpolate(op: Interpolate, x: Integers) -> Integers:
    for axis, positions in enumerate(op.positions, 2):
        lower, share = np.divmod(positions, PIXEL)
        weight = share.reshape(-1, *(1,) * (4 - axis))
        x = x.take(lower, axis) * (PIXEL - weight) + x.take(lower + (share > 0), axis) * weight
    return rounding_shift(x, 20)


def _binary(op: Binary, operands: list[NDArray[np.int8]]) -> Integers:
    rank = len(op.output.shape)
    a, b = (
        x.reshape(len(x), *(1,) * (rank - len(tensor.shape)), *tensor.shape).astype(np.int32) - tensor.zero_point
        for x, tensor in zip(operands, op.inputs, strict=True)
    )
    if op.kind == "mul":
        return rescale(a * b, scales.mul_multiplier(op))
    if op.kind == "prelu":
        return np.where(a < 0, rescale(a * b, scales.mul_multiplier(op)), rescale(a, scales.rescale_multiplier(op)))
    if op.kind in ("max", "min"):
        choose = np.maximum if op.kind == "max" else np.minimum
        return choose(a + op.inputs[0].zero_point, b + op.inputs[1].zero_point) - op.output.zero_point
    if op.kind == "div":
        return _divide(np.where(b < 0, -a, a).astype(np.int64), np.abs(b).astype(np.int64), scales.div_multiplier(op))
    multipliers = scales.add_multipliers(op)
    first = rescale(a << multipliers.bits, multipliers.first)
    second = rescale(b << multipliers.bits, multipliers.second)
    result = first + second if op.kind == "add" else first - second
    return rescale(result * result if op.kind == "squared_difference" else result, multipliers.output)


def _divide(a: Integers, b: Integers, multiplier: scales.Multiplier) -> Integers:
    """Multiply by the reciprocal of b, which is not negative. A division by zero saturates, but 0 / 0 is 0."""
    headroom = np.minimum(31 - fixed_point.bit_length(np.where(a < 0, ~a, a)), 30)
    quotient = high_product(a << headroom, fixed_point.reciprocal(np.maximum(b, 1)))
    shift = headroom + fixed_point.bit_length(b) - 1 - multiplier.shift
    result = rounding_shift(high_product(quotient, multiplier.value), shift.clip(1, 31)) * (shift <= 31)
    return np.where((shift > 0) & (b > 0), result, 255 * np.sign(a))
