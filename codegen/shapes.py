"""Computes the shape of each operator's output."""

import math
from collections.abc import Sequence

import numpy as np

from drivewatch.codegen.errors import InputError
from drivewatch.codegen.graph import (
    FLOAT_BYTES,
    GATE_COUNTS,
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
    Op,
    Pad,
    Pair,
    Pool,
    Proximity,
    Rank,
    Recurrent,
    Reduce,
    Reshape,
    Slice,
    Transpose,
    Weighted,
)

Shape = tuple[int, ...]

MAX_VALUES = 1 << 24
"""The most values in one tensor, with a window's padding. That is far more than any Cortex-M has RAM for."""


class GraphError(InputError):
    """A tensor or an operator breaks a rule of the graph."""


def require(condition: object, fault: str) -> None:
    if not condition:
        raise GraphError(fault)


def output_shape(op: Op) -> Shape:
    """Compute the output's shape.

    Reduced and sliced axes are kept, a dense layer gives rows, and a reshape gives its input's shape.
    """
    shape = op.inputs[0].shape
    match op:
        case Conv():
            require(op.weights.ndim == 4, f"weights of shape {op.weights.shape} are not those of a convolution")
            channels, depth = op.weights.shape[::3]
            fits = op.groups > 0 and shape[-1:] == (depth * op.groups,) and channels % op.groups == 0
            require(fits, f"weights of shape {op.weights.shape} do not fit an input of shape {shape}")
            require(min(op.dilation) > 0, f"the dilation {op.dilation} is not positive")
            return (*_windowed(op, kernel_span(op.weights.shape[1:3], op.dilation)), channels)
        case Pool():
            inside = all(max(pair) < size for pair, size in zip(op.padding, op.window, strict=True))
            require(inside, f"the padding {op.padding} is not smaller than the window {op.window}")
            return (*_windowed(op, op.window), shape[3])
        case Dense():
            fits = op.weights.ndim == 2 and op.weights.size and math.prod(shape) % op.weights.shape[1] == 0
            require(fits, f"weights of shape {op.weights.shape} do not fit an input of shape {shape}")
            return math.prod(shape) // op.weights.shape[1], len(op.weights)
        case Recurrent():
            units = op.gates[1].weights.shape[-1]
            fits = [(GATE_COUNTS[op.kind] * units, size) for size in (*shape[-1:], units)]
            found = [gates.weights.shape for gates in op.gates]
            require(found == fits, f"weights of the shapes {found} do not fit an input of shape {shape}")
            require(all(math.prod(t.shape) == units for t in op.inputs[1:]), "its initial state has another size")
            return (math.prod(shape[:-1]) + 1, units) if op.final_cell else (*shape[:-1], units)
        case Reduce():
            valid = op.axes and list(op.axes) == sorted(set(op.axes) & set(range(len(shape))))
            require(valid, f"{op.axes} are not axes of the shape {shape}")
            return tuple(1 if axis in op.axes else size for axis, size in enumerate(shape))
        case MatMul():
            other = op.inputs[1].shape
            fits = len(shape) == len(other) > 1 and without(shape, [len(shape) - 2]) == without(other, [len(shape) - 2])
            require(fits, f"matrices of the shapes {shape} and {other} do not multiply")
            return *shape[:-1], other[-2]
        case ArgMax():
            require(0 <= op.axis < len(shape), f"{op.axis} is not an axis of the shape {shape}")
            return without(shape, [op.axis])
        case Rank():
            inside = bool(shape and ((op.features >= 0) & (op.features < shape[-1] // FLOAT_BYTES)).all())
            require(inside and shape[-1] % FLOAT_BYTES == 0, f"it reads floats outside the shape {shape}")
            return *shape[:-1], len(op.features)
        case Forest():
            inside = bool(shape and ((op.features >= 0) & (op.features < shape[-1])).all())
            require(inside, f"its trees read features outside the shape {shape}")
            return *shape[:-1], len(op.bias)
        case Proximity():
            require(shape and op.vectors.shape[1:] == shape[-1:], f"its vectors do not fit the shape {shape}")
            return *shape[:-1], len(op.bias)
        case Gather():
            inside = 0 <= op.axis < len(shape) and all(0 <= index < shape[op.axis] for index in op.indices)
            require(inside, f"its indices lie outside the shape {shape}")
            return (*shape[: op.axis], len(op.indices), *shape[op.axis + 1 :])
        case Interpolate():
            _require_image(shape, (1, 1))
            inside = all(0 <= at <= (shape[1 + i] - 1) * PIXEL for i in (0, 1) for at in op.positions[i])
            require(inside, f"its positions lie outside the shape {shape}")
            return shape[0], *map(len, op.positions), shape[3]
        case Binary():
            try:
                return np.broadcast_shapes(shape, op.inputs[1].shape)
            except ValueError:
                raise GraphError(f"the shapes {shape} and {op.inputs[1].shape} do not broadcast") from None
        case Concat():
            return _concatenated([tensor.shape for tensor in op.inputs], op.axis)
        case Pad():
            valid = len(op.padding) == len(shape) and all(min(pair) >= 0 for pair in op.padding)
            require(valid, f"{op.padding} is no padding for the shape {shape}")
            return tuple(size + sum(pair) for size, pair in zip(shape, op.padding, strict=True))
        case Transpose():
            require(sorted(op.permutation) == list(range(len(shape))), f"{op.permutation} does not permute {shape}")
            return tuple(shape[axis] for axis in op.permutation)
        case Slice():
            within = (r and 0 <= r[0] < size and 0 <= r[-1] < size for r, size in zip(op.ranges, shape, strict=True))
            require(len(op.ranges) == len(shape) and all(within), f"the slice is empty or outside the shape {shape}")
            return tuple(map(len, op.ranges))
    return shape


def has_right_shape(op: Op) -> bool:
    """Whether the output has the shape of `output_shape`, or one that the operator may give in its place."""
    actual, expected = op.output.shape, output_shape(op)
    match op:
        case Reshape():
            return math.prod(actual) == math.prod(expected)
        case Dense():
            return math.prod(actual) == math.prod(expected) and actual[-1:] == expected[-1:]
        case Reduce():
            return actual in (expected, without(expected, op.axes))
        case Slice():
            return squeezed(actual) == squeezed(expected)
    return actual == expected


def macs_per_value(op: Op) -> int:
    """Count the products with weights that go into each of the output's values."""
    if isinstance(op, Recurrent):
        return sum(gates.weights.size for gates in op.gates) // op.output.shape[-1]
    return op.weights[0].size if isinstance(op, Weighted) else 0


def squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def without(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def resolved(shape: Sequence[int], values: int) -> Shape:
    """Replace a -1 in a reshape's target by the length that gives so many values."""
    return tuple(values // max(-math.prod(shape), 1) if size == -1 else size for size in shape)


def kernel_span(kernel: Sequence[int], dilation: Pair) -> Pair:
    """Count the rows and columns from a kernel's first tap to its last."""
    return (kernel[0] - 1) * dilation[0] + 1, (kernel[1] - 1) * dilation[1] + 1


def same_padding(shape: Shape, span: Pair, stride: Pair) -> tuple[Pair, Pair]:
    """Compute TensorFlow's SAME padding for NHWC: one output for each stride, with any odd padding at the end."""
    _require_image(shape, stride)
    rows, columns = (max(span[i] - 1 - (shape[1 + i] - 1) % stride[i], 0) for i in (0, 1))
    return (rows // 2, rows - rows // 2), (columns // 2, columns - columns // 2)


def _require_image(shape: Shape, stride: Pair) -> None:
    require(len(shape) == 4, f"the input's shape {shape} does not have four axes")
    require(min(stride) > 0, f"the stride {stride} is not positive")


def _windowed(op: Conv | Pool, span: Pair) -> Shape:
    shape = op.inputs[0].shape
    _require_image(shape, op.stride)
    require(min(*op.padding[0], *op.padding[1]) >= 0, f"the padding {op.padding} is negative")
    height, width = (size + sum(pair) for size, pair in zip(shape[1:3], op.padding, strict=True))
    require(0 < span[0] <= height and 0 < span[1] <= width, f"a window of {span} does not fit in {height, width}")
    require(shape[0] * height * width * shape[3] <= MAX_VALUES, f"the padded input has over {MAX_VALUES:,} values")
    return shape[0], (height - span[0]) // op.stride[0] + 1, (width - span[1]) // op.stride[1] + 1


def _concatenated(shapes: list[Shape], axis: int) -> Shape:
    others = {(len(shape), without(shape, [axis])) for shape in shapes}
    require(0 <= axis < len(shapes[0]) and len(others) == 1, f"the shapes {shapes} do not join along axis {axis}")
    return (*shapes[0][:axis], sum(shape[axis] for shape in shapes), *shapes[0][axis + 1 :])
