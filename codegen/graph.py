"""The typed, immutable graph of an int8 network, with TFLite's layouts and meanings.

Shapes include the batch axis. Images are NHWC; a 1-D convolution is a 2-D one of height or width 1.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Pair = tuple[int, int]
Activation = Literal["none", "relu", "relu6", "relu_n1_to_1"]


@dataclass(frozen=True, eq=False)
class Tensor:
    """A tensor of int8 values, which stand for `scale * (value - zero_point)`. Tensors are compared by identity."""

    name: str
    shape: tuple[int, ...]
    scale: float
    """The scale must be exactly representable as a float32."""
    zero_point: int
    data: NDArray[np.int8] | None = None
    """The values of a constant."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Op:
    name: str
    inputs: tuple[Tensor, ...]
    output: Tensor


@dataclass(frozen=True, eq=False, kw_only=True)
class Weighted(Op):
    weights: NDArray[np.int8]
    """The first axis is the output channel."""
    bias: NDArray[np.int32]
    weight_scales: NDArray[np.float32]
    """There is a scale for each output channel, or a single one for all."""
    activation: Activation = "none"


@dataclass(frozen=True, eq=False, kw_only=True)
class Conv(Weighted):
    """A convolution, with weights [out, height, width, in / groups].

    It is depthwise if each input channel is a group.
    """

    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    padding: tuple[Pair, Pair] = ((0, 0), (0, 0))
    """The padding at (top, bottom) and (left, right), which holds the input's zero point."""
    groups: int = 1


@dataclass(frozen=True, eq=False, kw_only=True)
class Dense(Weighted):
    """A dense layer, with weights [out, in]. It reads its input as rows of `in` values."""


@dataclass(frozen=True, eq=False, kw_only=True)
class MatMul(Op):
    """Multiplies two tensors [..., m, k] and [..., n, k] to one of [..., m, n], as in attention."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Pool(Op):
    """The maximum or the average of each window. Padding counts towards neither."""

    kind: Literal["max", "average"]
    window: Pair
    stride: Pair
    padding: tuple[Pair, Pair] = ((0, 0), (0, 0))
    activation: Activation = "none"


@dataclass(frozen=True, eq=False, kw_only=True)
class Reduce(Op):
    """A statistic along some axes. The output's shape tells whether those axes are kept."""

    kind: Literal["mean", "sum", "max", "min"]
    axes: tuple[int, ...]
    """The axes are in ascending order, and none is negative."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ArgMax(Op):
    """The index of the first largest value along an axis, plus the output's zero point. That axis is dropped."""

    axis: int
    smallest: bool = False
    """If set, it is the index of the first smallest value."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Binary(Op):
    """Element-wise arithmetic, which broadcasts as NumPy does. Either input may be a constant."""

    kind: Literal["add", "sub", "mul", "div", "squared_difference", "max", "min", "prelu"]
    """A maximum or a minimum does not rescale. The second input of a PReLU is its slope below zero."""
    activation: Activation = "none"


@dataclass(frozen=True, eq=False, kw_only=True)
class Unary(Op):
    """A function that is applied to each value on its own."""

    kind: Literal["relu", "relu6", "leaky_relu", "tanh", "logistic", "hard_swish", "abs", "elu", "rsqrt", "requantize"]
    alpha: float = 0.0
    """The slope of a leaky ReLU below zero."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Table(Op):
    """Any function of one int8 value."""

    values: NDArray[np.int8]
    """The results for the inputs -128 to 127."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Normalize(Op):
    """Divides the values along the last axis by their length ("l2") or their RMS ("rms").

    The kind "layer" takes their mean away first.
    """

    kind: Literal["l2", "rms", "layer"]
    epsilon: float = 0.0
    """This float32 is added to the mean square."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Softmax(Op):
    """A softmax along the last axis."""

    beta: float = 1.0
    kind: Literal["softmax", "log_softmax"] = "softmax"


@dataclass(frozen=True, eq=False, kw_only=True)
class Rank(Op):
    """Reads its last axis as little-endian float32 features, so that trees can compare them without any rounding.

    Each output counts, from -128, how many of its own thresholds lie below its feature.
    """

    features: NDArray[np.int32]
    starts: NDArray[np.int32]
    """Where each output's thresholds start, and where the last end. An output has 1 to 255, in ascending order."""
    thresholds: NDArray[np.float32]


@dataclass(frozen=True, eq=False, kw_only=True)
class Forest(Op):
    """Decision trees over the last axis. The output is `bias` plus one leaf of each tree, shifted right by `shift`.

    The nodes of all trees share one numbering, with the splits first and then the leaves.
    """

    roots: NDArray[np.int32]
    targets: NDArray[np.int32]
    """For each tree, the first output that its leaves add to."""
    features: NDArray[np.int32]
    thresholds: NDArray[np.int8]
    children: NDArray[np.int32]
    """For each split, the next node if its feature is at most its threshold, and the next if it is above."""
    leaves: NDArray[np.uint16]
    """The values [leaves, outputs that a tree adds to]."""
    bias: NDArray[np.int32]
    """This includes the output's zero point, and half a step for rounding."""
    shift: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Proximity(Op):
    """Adds to `bias` the weights of each vector, by how near it lies to the last axis, and shifts the sums right.

    A sum that is not zero never becomes the zero point, since its sign may be a decision.
    """

    vectors: NDArray[np.int16]
    """The points [vectors, features] on the input's scale, with VECTOR_BITS fractional bits."""
    targets: NDArray[np.int32]
    weights: NDArray[np.int32]
    """Both are [vectors, outputs that a vector adds to]."""
    bias: NDArray[np.int32]
    shift: int
    nearest: int = 0
    """If this is set, so many of the nearest vectors count in full, and the others not at all."""
    decay: float = 0.0
    """Otherwise a vector counts by 2 ** (-decay * its squared distance in steps). This is a float32."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Concat(Op):
    """Joins tensors along an axis, without rescaling their values. Any input may be a constant."""

    axis: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Pad(Op):
    padding: tuple[Pair, ...]
    """The number of values added (before, after) on each axis."""
    value: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Reshape(Op):
    """Gives the same values, in the same order, another shape. It also stands for squeeze and expand-dims."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Transpose(Op):
    permutation: tuple[int, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class Slice(Op):
    """Takes evenly spaced indices along each axis. The output's shape may leave out axes of length 1."""

    ranges: tuple[range, ...]
    """The indices taken along each axis of the input."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Gather(Op):
    """Takes any indices along one axis. It also stands for tiling, mirrored padding and nearest-neighbour resizing."""

    axis: int
    indices: tuple[int, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class Interpolate(Op):
    """Resizes an image by bilinear interpolation, without rescaling its values."""

    positions: tuple[tuple[int, ...], tuple[int, ...]]
    """Where each row and each column of the output lies in the input, in units of 1 / PIXEL."""


@dataclass(frozen=True, eq=False)
class Gates:
    """One of a recurrent layer's two products. An array's first axis has the units of one gate after another."""

    weights: NDArray[np.int8]
    bias: NDArray[np.int32]
    weight_scales: NDArray[np.float32]


@dataclass(frozen=True, eq=False, kw_only=True)
class Recurrent(Op):
    """Takes the rows of its input as time steps, and gives the output of each. Gates and cell state are int16.

    An LSTM's gates are input, forget, cell and output. A GRU's are update, reset and candidate, and its reset applies
    after the recurrent product. A plain RNN has a single gate.

    Further inputs, if any, are the output before the first step, on the output's scale, and an LSTM's first cell state.
    """

    kind: Literal["lstm", "gru", "rnn"]
    gates: tuple[Gates, Gates]
    """The products with the input and with the previous output."""
    function: Literal["tanh", "relu"] = "tanh"
    """What is applied to the candidate, and to an LSTM's cell state."""
    gate_bits: int = 12
    cell_bits: int = 12
    """These two count fractional bits. A GRU's cell state is its output before that is rounded to int8."""
    cell_limit: int = 1 << 15
    """The largest magnitude of an LSTM's cell state, in its own steps."""
    keeps_state: bool = False
    """Whether an inference goes on from the state that the one before has left, instead of from zero."""
    final_cell: tuple[float, int] | None = None
    """If given, the output has one more row: the last cell state, with this scale and zero point."""


GATE_COUNTS = {"lstm": 4, "gru": 3, "rnn": 1}
PIXEL = 1024
FLOAT_BYTES = 4
VECTOR_BITS = 6
FOREST_SHIFT = 16
"""The most fractional bits that the sums of a `Forest` or a `Proximity` have."""

Rearrangement = Concat | Pad | Reshape | Slice | Transpose
Reduction = Pool | Reduce | ArgMax | Normalize | Softmax | Rank | Forest | Proximity
Operator = Conv | Dense | Recurrent | MatMul | Binary | Unary | Table | Reduction | Interpolate | Gather | Rearrangement
"""Every kind of operator. When one is added here, mypy names the `match` in `lower.py` that must handle it."""


@dataclass(frozen=True, eq=False)
class FeatureScales:
    """A value stands for `scales * value + offsets`. Both arrays broadcast to the tensor's shape."""

    scales: NDArray[np.float64]
    offsets: NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class State:
    """An inference finds in `read` the values that the one before has left in `written`."""

    read: Tensor
    written: Tensor
    initial: NDArray[np.int8]


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    ops: tuple[Op, ...]
    """Each operator comes after those that make its inputs."""
    feature_scales: Mapping[Tensor, FeatureScales] = field(default_factory=dict)
    """The inputs and outputs whose features have a scale each. For the user, these replace the tensor's own scale."""
    labels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For each output, by name, that gives the index of a class: the labels of the classes."""
    notes: tuple[str, ...] = ()
    """What the user should know of how the model file was read, such as where TFLite Micro gives other results."""
    states: tuple[State, ...] = ()
