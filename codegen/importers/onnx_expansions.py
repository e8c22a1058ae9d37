"""Spells compound ONNX operators as plainer ones: the QOperator format, dynamic quantization and normalizations.

This happens while the model is parsed, so calibration gives each step a scale of its own.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

from drivewatch.codegen.importers.onnx_recurrent import ACTIVATIONS, expand_quantized_lstm, expand_recurrent
from drivewatch.codegen.importers.problems import support

if TYPE_CHECKING:
    from drivewatch.codegen.importers.onnx_file import Model, Node

_ON_QUANTIZED = {
    **dict.fromkeys(("Add", "Conv", "MatMul", "Mul"), 2),
    **dict.fromkeys(("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax"), 1),
}
"""The operators that have a QLinear form, each with its number of quantized operands."""
_LONGEST_SUM, _MOST_FACTORS, _MOST_TURNS = 1024, 4, 256
COMPARISONS = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")


def expand(model: Model, node: Node) -> list[onnx.NodeProto]:
    """The nodes that replace this one. The list is empty if it stays."""
    steps = _Steps(model, node)
    if node.kind in _EXPANSIONS and (result := _EXPANSIONS[node.kind](steps, *node.inputs)):
        steps.nodes.append(helper.make_node("Identity", [result], node.outputs[:1]))
    return steps.nodes


class _Steps:
    def __init__(self, model: Model, node: Node) -> None:
        self.model, self.node, self.attributes = model, node, dict(node.attributes)
        self.nodes: list[onnx.NodeProto] = []

    def add(self, kind: str, *operands: str | ArrayLike, output: str = "", **attributes: Any) -> str:
        inputs = [each if isinstance(each, str) else self.constant(each) for each in operands]
        output = output or f"{self.node.outputs[0] or self.node.name}/{kind}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [output], self.node.name, **attributes))
        return output

    def constant(self, values: ArrayLike, output: str = "") -> str:
        return self.add("Constant", output=output, value=numpy_helper.from_array(np.asarray(values)))

    def array(self, name: str, default: float = 0) -> np.ndarray:
        return self.model.parameter(
            self.node, self.node.inputs.index(name) if name else len(self.node.inputs), "", default
        )

    def reduce(self, kind: str, x: str, axes: ArrayLike, **attributes: Any) -> str:
        if not np.size(axes):
            return self.add(kind, x, **attributes)
        if self.model.opset >= (13 if kind == "ReduceSum" else 18):
            return self.add(kind, x, np.array(axes, np.int64), **attributes)
        return self.add(kind, x, axes=np.ravel(axes).tolist(), **attributes)

    def real(self, operand: Sequence[str], axis: int = 0) -> str:
        """Dequantize values with their scale and zero point. Those of a constant may differ along the `axis`."""
        name, scale, zero_point = operand
        if name not in self.model.constants:
            return self.add("DequantizeLinear", name, scale, zero_point)
        values, steps = self.array(name), self.array(scale)
        if steps.size == 1:
            return self.add(
                "DequantizeLinear", name, steps.reshape(()), self.array(zero_point).astype(values.dtype).flat[0]
            )
        zero_points = np.resize(self.array(zero_point), steps.size).astype(values.dtype)
        return self.add("DequantizeLinear", name, steps.ravel(), zero_points, axis=axis % values.ndim)

    def bias(self, name: str, input_scale: str, weight_scales: str) -> str:
        return self.constant(
            (self.array(name) * self.array(input_scale) * self.array(weight_scales)).astype(np.float32)
        )

    def rounded(self, real: str, like: str, scale: str, zero_point: str = "") -> str:
        """Quantize a result. Without a zero point, it takes the type of the operand `like`."""
        zero = np.zeros((), helper.tensor_dtype_to_np_dtype(self.model.types[like]))
        return self.add("QuantizeLinear", real, scale, zero_point or zero)


def _qlinear(steps: _Steps, *inputs: str) -> str:
    kind, attributes = steps.node.kind.removeprefix("QLinear"), steps.attributes
    count, inputs = _ON_QUANTIZED[kind], (*inputs, "", "")
    operands = [steps.real(inputs[at : at + 3], axis=-(kind == "MatMul")) for at in range(0, 3 * count, 3)]
    if bias := inputs[3 * count + 2]:
        operands.append(steps.bias(bias, inputs[1], inputs[4]))
    support(not attributes.pop("channels_last", 0), "its channels come last; quantize the model before optimizing it")
    if attributes.get("count_include_pad") and attributes.pop("ceil_mode", 0):
        # This operator also counts the part of a last window that lies beyond the padding.
        sizes, kernel = np.array(steps.model.shapes[inputs[0]][2:]), attributes["kernel_shape"]
        before, after = np.reshape(attributes.get("pads", [0] * 2 * len(sizes)), (2, -1))
        beyond = (kernel - sizes - before - after) % attributes.get("strides", 1)
        attributes["pads"] = [*before.tolist(), *(after + beyond * (after + beyond < kernel)).tolist()]
    if attributes.pop("opset", 13) < 13:
        attributes.setdefault("axis", 1)
    return steps.rounded(steps.add(kind, *operands, **attributes), inputs[0], *inputs[3 * count : 3 * count + 2])


def _qgemm(steps: _Steps, *inputs: str) -> str:
    bias, scale, zero_point = (*inputs[6:], "", "", "")[:3]
    operands = [steps.real(inputs[:3]), steps.real(inputs[3:6], axis=0 if steps.attributes.get("transB") else 1)]
    operands += [steps.bias(bias, inputs[1], inputs[4])] if bias else []
    real = steps.add("Gemm", *operands, beta=steps.attributes.get("alpha", 1.0), **steps.attributes)
    return steps.rounded(real, inputs[0], scale, zero_point) if scale else real


def _qlinear_concat(steps: _Steps, scale: str, zero_point: str, *inputs: str) -> str:
    parts = [steps.real(inputs[at : at + 3]) for at in range(0, len(inputs), 3)]
    return steps.rounded(steps.add("Concat", *parts, **steps.attributes), inputs[0], scale, zero_point)


def _dynamic_quantize(steps: _Steps, x: str) -> str:
    """Leave the activations in float, with a scale of 1, so that the model calibrates as a float one does."""
    steps.constant(np.float32(1), output=steps.node.outputs[1])
    steps.constant(np.uint8(0), output=steps.node.outputs[2])
    return x


def _integer_product(steps: _Steps, x: str, weights: str, _: str = "", zero_point: str = "") -> str:
    support(steps.model.types[x] == TensorProto.FLOAT, "it computes on integers; quantize the model in the QDQ format")
    values, zero_points = steps.array(weights).astype(np.float32), steps.array(zero_point)
    if steps.node.kind == "ConvInteger":
        zero_points = zero_points.reshape(-1, *(1,) * (values.ndim - 1))
    return steps.add(
        steps.node.kind.removesuffix("Integer"), x, (values - zero_points).astype(np.float32), **steps.attributes
    )


def _standardized(steps: _Steps, x: str, axes: ArrayLike, centred: bool = True) -> str:
    x = steps.add("Sub", x, steps.reduce("ReduceMean", x, axes)) if centred else x
    variance = steps.reduce("ReduceMean", steps.add("Mul", x, x), axes)
    return steps.add(
        "Div", x, steps.add("Sqrt", steps.add("Add", variance, np.float32(steps.attributes.get("epsilon", 1e-5))))
    )


def _layer_norm(steps: _Steps, x: str, gain: str, offset: str = "") -> str:
    rank = len(steps.model.shapes[x])
    axes = range(steps.attributes.get("axis", -1) % rank, rank)
    scaled = steps.add("Mul", _standardized(steps, x, axes, centred=steps.node.kind == "LayerNormalization"), gain)
    return steps.add("Add", scaled, offset) if offset else scaled


def _group_norm(steps: _Steps, x: str, gain: str, offset: str) -> str:
    batch, channels, *_ = shape = steps.model.shapes[x]
    groups = steps.attributes.get("num_groups", channels)
    split = (batch, groups, channels // groups, *shape[2:])
    x = _standardized(steps, steps.add("Reshape", x, np.array(split, np.int64)), range(2, len(split)))
    for kind, values in (("Mul", steps.array(gain)), ("Add", steps.array(offset))):
        x = steps.add(kind, x, values.reshape(groups, -1, *(1,) * len(shape[2:])))
    return steps.add("Reshape", x, np.array(shape, np.int64))


def _sum_of_powers(steps: _Steps, x: str, *_: str) -> str:
    kind, axes = steps.node.kind, steps.model.parameter(steps.node, 1, "axes", ())
    if kind == "LpNormalization":
        kind, axes = f"ReduceL{steps.attributes.get('p', 2)}", [steps.attributes.get("axis", -1)]
    powers = steps.add("Abs", x) if kind == "ReduceL1" else steps.add("Mul", x, x)
    if np.size(axes) or not steps.attributes.get("noop_with_empty_axes"):
        powers = steps.reduce("ReduceSum", powers, axes, keepdims=steps.attributes.get("keepdims", 1))
    norm = steps.add("Sqrt", powers) if kind == "ReduceL2" else powers
    return steps.add("Div", x, steps.add("Max", norm, np.float32(1e-12))) if kind != steps.node.kind else norm


def _in_pairs(steps: _Steps, *terms: str) -> str:
    kind = steps.node.kind
    if kind in ("Max", "Min") and len(terms) == 2:
        return ""
    result = functools.reduce(functools.partial(steps.add, kind if kind in ("Max", "Min") else "Add"), terms)
    return steps.add("Mul", result, np.float32(1 / len(terms))) if kind == "Mean" else result


def _compare(steps: _Steps, first: str, second: str) -> str:
    """A comparison with one number is a table. Any other becomes one, after a subtraction."""
    if any(np.unique(steps.model.constants.get(name, ())).size == 1 for name in (first, second)):
        return ""
    return steps.add(steps.node.kind, steps.add("Sub", first, second), np.float32(0))


def _cumulative_sum(steps: _Steps, x: str, axis: str) -> str:
    """Spell it as a dense layer whose weights are a triangle of ones."""
    shape, exclusive = steps.model.shapes[x], steps.attributes.get("exclusive", 0)
    order, at = list(range(len(shape))), steps.array(axis).item()
    order[at], order[-1] = order[-1], order[at]
    support(shape[at] <= _LONGEST_SUM, f"it runs along more than {_LONGEST_SUM:,} values; sum them in your firmware")
    ones = np.tri(shape[at], k=-exclusive, dtype=np.float32)
    sums = steps.add(
        "MatMul", steps.add("Transpose", x, perm=order), ones if steps.attributes.get("reverse") else ones.T
    )
    return steps.add("Transpose", sums, perm=order)


def _product(steps: _Steps, x: str, *_: str) -> str:
    shape, axes = steps.model.shapes[x], steps.model.parameter(steps.node, 1, "axes", ())
    support(
        axes.size == 1 and shape[axes.item()] <= _MOST_FACTORS,
        f"it multiplies over {_MOST_FACTORS} values or along several axes",
    )
    along = {"axis": axes.item()}
    factors = [
        steps.add("Gather", x, [i] if steps.attributes.get("keepdims", 1) else i, **along)
        for i in range(shape[axes.item()])
    ]
    return functools.reduce(functools.partial(steps.add, "Mul"), factors)


def _reverse_sequence(steps: _Steps, x: str, lengths: str) -> str:
    axis = steps.attributes.get("time_axis", 0)
    length = steps.model.shapes[x][axis]
    support((steps.array(lengths) == length).all(), "its sequences are of unlike length; export without packing")
    return steps.add("Gather", x, np.arange(length, dtype=np.int64)[::-1], axis=axis)


def _loop(steps: _Steps, turns: str, going: str, *operands: str) -> str:
    """Spell one turn, and a loop for the rest. What the turns so far have given follows that loop's own operands."""
    model, node, body = steps.model, steps.node, steps.attributes["body"]
    turn, count = steps.attributes.get("turn", 0), len(body.input) - 2
    carried, given = operands[:count], operands[count:]
    fixed = (turns or going) and all(name in model.constants for name in (turns, going) if name)
    flat = not any(each.HasField("g") for step in body.node for each in step.attribute)
    support(fixed and flat, "its input decides how often it runs, or it branches; export a fixed number of plain steps")
    if turn >= steps.array(turns, math.inf) or not steps.array(going, True):
        scanned = node.outputs[count:]
        for index, name in enumerate(scanned):
            rows = [steps.add("Reshape", x, np.array([1, *model.shapes[x]])) for x in given[index :: len(scanned)]]
            steps.add("Concat", *rows, output=name, axis=0)
        for value, name in zip(carried, node.outputs, strict=False):
            steps.add("Identity", value, output=name)
        return ""
    support(turn < _MOST_TURNS, f"it runs more than {_MOST_TURNS} times; export the layer as an LSTM, GRU or RNN")
    own = [each.name for each in body.initializer] + [name for step in body.node for name in step.output if name]
    stem = f"{node.outputs[0]}/{turn}/"
    names = {name: f"{stem}body/{name}" for name in own}
    arguments = steps.constant(np.int64(turn), f"{stem}turn"), steps.constant(True, f"{stem}going"), *carried
    names |= {value.name: name for value, name in zip(body.input, arguments, strict=True)}
    for tensor in body.initializer:
        steps.constant(numpy_helper.to_array(tensor), names[tensor.name])
    for step in map(deepcopy, body.node):
        step.input[:], step.output[:] = ([names.get(name, name) for name in each] for each in (step.input, step.output))
        steps.nodes.append(step)
    goes_on, *results = (names.get(value.name, value.name) for value in body.output)
    inputs = [turns, going and goes_on, *results[:count], *given, *results[count:]]
    steps.nodes.append(helper.make_node("Loop", inputs, node.outputs, f"{stem}loop", body=body, turn=turn + 1))
    return ""


def _einsum(steps: _Steps, *operands: str) -> str:
    """Spell a contraction of two tensors as a MatMul between transpositions."""
    terms, arrow, result = steps.attributes["equation"].decode().replace(" ", "").partition("->")
    first, _, second = terms.partition(",")
    plain = (
        arrow and len(operands) == 2 and all(each.isalpha() and len(set(each)) == len(each) for each in (first, second))
    )
    support(plain and set(first) ^ set(second) <= set(result), "only a product of two tensors is supported; use matmul")
    sizes = dict(zip(first + second, (size for name in operands for size in steps.model.shapes[name]), strict=True))
    batch, inner = ([axis for axis in first if axis in second and (axis in result) == kept] for kept in (True, False))
    rows, columns = [axis for axis in first if axis not in second], [axis for axis in second if axis not in first]

    def matrices(name: str, axes: str, down: list[str], across: list[str]) -> str:
        moved = steps.add("Transpose", name, perm=[axes.index(axis) for axis in batch + down + across])
        groups = [*batch, down, across]
        return steps.add(
            "Reshape", moved, np.array([math.prod(map(sizes.__getitem__, each)) for each in groups], np.int64)
        )

    product = steps.add(
        "MatMul", matrices(operands[0], first, rows, inner), matrices(operands[1], second, inner, columns)
    )
    order = batch + rows + columns
    split = steps.add("Reshape", product, np.array([sizes[axis] for axis in order], np.int64))
    return steps.add("Transpose", split, perm=[order.index(axis) for axis in result])


_EXPANSIONS: dict[str, Callable[..., str]] = {
    **{f"QLinear{kind}": _qlinear for kind in _ON_QUANTIZED},
    "QGemm": _qgemm,
    "Einsum": _einsum,
    "CumSum": _cumulative_sum,
    "ReduceProd": _product,
    "ReverseSequence": _reverse_sequence,
    "Loop": _loop,
    **dict.fromkeys(ACTIVATIONS, expand_recurrent),
    "DynamicQuantizeLSTM": expand_quantized_lstm,
    "QLinearConcat": _qlinear_concat,
    "DynamicQuantizeLinear": _dynamic_quantize,
    **dict.fromkeys(["ConvInteger", "MatMulInteger"], _integer_product),
    **dict.fromkeys(["LayerNormalization", "RMSNormalization"], _layer_norm),
    **dict.fromkeys(["GroupNormalization", "InstanceNormalization"], _group_norm),
    **dict.fromkeys(["LpNormalization", "ReduceL1", "ReduceL2", "ReduceSumSquare"], _sum_of_powers),
    **dict.fromkeys(["Max", "Mean", "Min", "Sum"], _in_pairs),
    **dict.fromkeys(COMPARISONS, _compare),
}
EXPANDED = frozenset(_EXPANSIONS)
