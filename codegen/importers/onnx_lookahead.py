"""Looks at the nodes after a value, to find its quantization and the nodes that can fuse into its layer."""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from drivewatch.codegen.builder import Quantization, quantization_for, real_range, spanning
from drivewatch.codegen.importers.onnx_file import Model, Node
from drivewatch.codegen.importers.problems import support
from drivewatch.codegen.shapes import require

QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")
RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
CLIPS = ("Clip", "Max", "Min", "Relu")
LINEAR = ("BatchNormalization", "Conv", "ConvTranspose", "Gemm", "MatMul")
RECURRENT = ("GRU", "LSTM", "RNN")
INTEGER_OFFSETS: dict[int, int] = {TensorProto.INT8: 0, TensorProto.UINT8: -128}
"""The offset that brings each supported type of activation to int8."""
_SELECTING = (
    "Concat",
    "Expand",
    "Gather",
    "GlobalMaxPool",
    "MaxPool",
    "Pad",
    "ReduceMax",
    "ReduceMin",
    "Slice",
    "Split",
)
_MOVING = ("DepthToSpace", "GatherND", "SpaceToDepth", "Tile", "Transpose")
TRANSPARENT = frozenset([*RESHAPES, *CLIPS, *_SELECTING, *_MOVING])
"""Quantizing before one of these operators gives the same result as quantizing after it."""
ON_INTEGERS = TRANSPARENT.difference(CLIPS) | {"ArgMax", "ArgMin", "Cast", "DequantizeLinear", "Resize", "Where"}
"""These operators mean the same on quantized values as on real ones."""
FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)
LABELS = (TensorProto.BOOL, TensorProto.INT32, TensorProto.INT64)
"""A tensor of these types holds truth values or indices, on a scale of 1."""


class Affine(NamedTuple):
    """A node that computes `gain * x + offset`."""

    node: Node
    gain: NDArray[np.float64]
    offset: NDArray[np.float64]


def uses(model: Model, name: str, through: Collection[str]) -> list[Node | None]:
    """Follow a value through nodes of the kinds `through`, and list the other nodes that it reaches.

    None stands for an output of the model.
    """
    found: list[Node | None] = []
    pending, seen = [name], set()
    while pending:
        name = pending.pop()
        if model.is_output(name):
            found.append(None)
        for node in (node for node in model.consumers[name] if node not in seen):
            seen.add(node)
            if node.kind in through:
                pending.extend(node.outputs)
            else:
                found.append(node)
    return found


def declared(model: Model, node: Node) -> Quantization:
    """Return the quantization that a QuantizeLinear or DequantizeLinear names, with uint8 shifted to int8."""
    scale, zero_point = model.parameter(node, 1), model.parameter(node, 2, default=0)
    element = model.types[node.outputs[0] if node.kind == "QuantizeLinear" else node.inputs[0]]
    kind = TensorProto.DataType.Name(element).lower()
    support(element in INTEGER_OFFSETS, f"its activations are {kind}, not int8 or uint8")
    support(scale.size == zero_point.size == 1, "its activations have a scale for each channel")
    require(0 < scale.item() < math.inf, f"its scale {scale.item()} is not a positive number")
    return float(np.float32(scale.item())), int(zero_point.item()) + INTEGER_OFFSETS[element]


def quantization_ahead(model: Model, name: str) -> Quantization | None:
    """Find the quantization that the model gives a value further on. If it gives several, return one that spans all."""
    ends = uses(model, name, TRANSPARENT)
    if not all(node and node.kind in QUANTIZERS for node in ends):
        # A range that was chosen after a clamp or a selection may be too narrow for the value's other users.
        ends = uses(model, name, (*RESHAPES, "Transpose"))
    found = {declared(model, node) for node in ends if node and node.kind in QUANTIZERS}
    return spanning(found) if found else None


def input_quantization(model: Model, name: str) -> Quantization | None:
    """Find an input's quantization.

    By default onnxruntime leaves an input's normalization in float. The input then gets the range that the
    normalization maps onto the quantized value after it.
    """
    found, node = quantization_ahead(model, name), model.sole_consumer(name)
    if found or not node or len(model.shapes[name]) < 2 or not (affine := as_affine(model, node, name, 1)):
        return found
    if not (later := input_quantization(model, node.outputs[0])):
        return None
    bounds = (np.reshape(real_range(later), (2, 1)) - affine.offset) / affine.gain
    return quantization_for(bounds.min(), bounds.max())


def clip_bounds(model: Model, node: Node) -> tuple[float, float] | None:
    """Return the least and the greatest result of a node that only clamps, or None for any other node."""
    if node.kind == "Relu":
        return 0.0, math.inf
    if node.kind == "Clip":
        low, high = model.parameter(node, 1, "min", -math.inf), model.parameter(node, 2, "max", math.inf)
        return low.item(), high.item()
    if node.kind in ("Max", "Min") and len(node.inputs) == 2:
        bound = model.constants.get(node.inputs[1])
        if bound is not None and bound.size == 1:
            return (bound.item(), math.inf) if node.kind == "Max" else (-math.inf, bound.item())
    return None


def affine_followers(model: Model, layer: Node) -> list[Affine]:
    """List the batch normalizations and the arithmetic with constants that can fold into a linear layer's weights."""
    followers: list[Affine] = []
    name = layer.outputs[0]
    if layer.inputs[1] not in model.constants or (layer.kind == "MatMul" and len(model.shapes[layer.inputs[1]]) != 2):
        return followers
    axis = len(model.shapes[name]) - 1 if layer.kind == "MatMul" else 1
    while (node := model.sole_consumer(name)) and (affine := as_affine(model, node, name, axis)):
        followers.append(affine)
        name = node.outputs[0]
    return followers


def as_affine(model: Model, node: Node, source: str, axis: int) -> Affine | None:
    """The node as a function of `source`, if it is affine with constants that vary along `axis` alone."""
    shape, affine = model.shapes[source], elementwise_affine(model, node, source)
    if affine is None:
        return None
    gain, offset = np.broadcast_arrays(affine.gain, affine.offset)
    if gain.size not in (1, (*(1,) * len(shape), *gain.shape)[axis - len(shape)]):
        return None
    return Affine(node, *(np.broadcast_to(each.reshape(-1), shape[axis]) for each in (gain, offset)))


def elementwise_affine(model: Model, node: Node, source: str) -> Affine | None:
    """The node as a function of `source`, if it is affine. The gain and the offset broadcast to the source's shape."""
    shape = model.shapes[source]
    others = [model.constants.get(name) for name in node.inputs if name != source]
    constants = [each.astype(np.float64) for each in others if each is not None]
    if len(constants) != len(node.inputs) - 1 or model.shapes.get(node.outputs[0]) != shape:
        return None
    if node.kind == "BatchNormalization":
        # Before opset 14, further outputs are what asks for the statistics of the batch.
        if node.attributes.get("training_mode") or any(node.outputs[1:]) or node.inputs[0] != source:
            return None
        scale, offset, mean, variance = (each.reshape(-1, *(1,) * (len(shape) - 2)) for each in constants)
        gain = scale / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
        return Affine(node, gain, offset - gain * mean)
    if node.kind not in ("Add", "Sub", "Mul", "Div") or (node.kind == "Div" and node.inputs[0] != source):
        return None
    (constant,), one = constants, np.ones(())
    if node.kind in ("Mul", "Div"):
        return Affine(node, constant if node.kind == "Mul" else 1 / constant, 0 * one)
    if node.kind == "Sub":
        return Affine(node, one, -constant) if node.inputs[0] == source else Affine(node, -one, constant)
    return Affine(node, one, constant)


def feeds_only_dense(model: Model, name: str) -> bool:
    """Whether a matrix only reaches dense layers, whose weights can be reordered to suit any order of its columns."""
    through = frozenset([*QUANTIZERS, "Clip", "Concat", "LeakyRelu", "Relu"])
    ends = uses(model, name, through)
    rows = model.shapes[name][0]
    return all(
        node
        and node.kind in ("Gemm", "MatMul")
        and not node.attributes.get("transA")
        and all(each in model.constants for each in node.inputs[1:] if each)
        and model.shapes.get(node.inputs[0], (0,))[0] == rows
        for node in ends
    )
