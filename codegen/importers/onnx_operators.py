"""Converts each ONNX operator to operators of the graph."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike, NDArray
from onnx import TensorProto

from drivewatch.codegen import scales, shapes
from drivewatch.codegen.builder import (
    Quantization,
    constant,
    index_quantization,
    quantization_for,
    quantization_of,
    real_range,
    spanning,
)
from drivewatch.codegen.graph import (
    ArgMax,
    Binary,
    Forest,
    Normalize,
    Proximity,
    Reduce,
    Reshape,
    Softmax,
    Table,
    Tensor,
    Unary,
)
from drivewatch.codegen.importers import onnx_layers as layers
from drivewatch.codegen.importers import onnx_lookahead as lookahead
from drivewatch.codegen.importers.onnx_converter import Converter
from drivewatch.codegen.importers.onnx_file import NO_SCALES, Node
from drivewatch.codegen.importers.onnx_moves import MOVES, tiled
from drivewatch.codegen.importers.onnx_patterns import FUNCTIONS
from drivewatch.codegen.importers.onnx_runtime import run_nodes
from drivewatch.codegen.importers.onnx_views import View, arranged, leading_order, reshaped
from drivewatch.codegen.importers.problems import support, unsupported
from drivewatch.codegen.importers.trees import TREES, Trees
from drivewatch.codegen.interpreter.nonlinear import round_to_int8

_UNARY = {"Abs": "abs", "HardSwish": "hard_swish", "LeakyRelu": "leaky_relu", "PRelu": "leaky_relu"}
_SIGMOIDS = {"Sigmoid": "logistic", "Tanh": "tanh"}
_BINARY = {"Add": "add", "Sub": "sub", "Mul": "mul", "Div": "div", "Neg": "mul"}
_EXTREMES: dict[str, Callable[[NDArray, NDArray], NDArray]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "prelu": lambda x, slope: np.where(x < 0, x * slope, x),
}
"""These take their least and greatest results at the ends of their operands' ranges."""
_REDUCTIONS = {
    **dict.fromkeys(["GlobalAveragePool", "ReduceMean"], "mean"),
    **dict.fromkeys(["GlobalMaxPool", "ReduceMax"], "max"),
    "ReduceMin": "min",
    "ReduceSum": "sum",
}


def convert(converter: Converter, node: Node) -> None:
    if node.kind not in _CONVERTERS and node.kind not in FUNCTIONS:
        raise unsupported(node.kind)
    if node in converter.fused or node.outputs[0] not in converter.model.shapes:
        return
    support(node.kind in _CONVERTERS, "it is supported only as a function of one real tensor, with scalar constants")
    if converter.model.types.get(node.inputs[0]) not in lookahead.FLOATS:
        support(node.kind in lookahead.ON_INTEGERS, NO_SCALES)
    result = _CONVERTERS[node.kind](converter, node)
    converter.views |= result if isinstance(result, dict) else {node.outputs[0]: result}
    if node.kind == "MaxPool" and node.outputs[1:]:
        indices = node.outputs[1]
        support(
            not lookahead.uses(converter.model, indices, frozenset()), "its indices are not supported; upsample instead"
        )


def _quantize(converter: Converter, node: Node) -> View:
    quantization = lookahead.declared(converter.model, node)
    return converter.requantized(node.name, converter.view(node.inputs[0]), quantization)


def _dequantize(converter: Converter, node: Node) -> View:
    view, quantization = converter.view(node.inputs[0]), lookahead.declared(converter.model, node)
    if quantization_of(view.tensor) == quantization:
        return view
    return converter.apply(Reshape, node.name, view, quantization=quantization)


def _unary(converter: Converter, node: Node) -> View:
    view = converter.view(node.inputs[0])
    if node.kind in _SIGMOIDS:
        kind = _SIGMOIDS[node.kind]
        return converter.apply(Unary, node.name, view, kind=kind, quantization=scales.FIXED_OUTPUTS[kind])
    kind, alpha = _UNARY[node.kind], 0.0
    low, high = real_range(quantization_of(view.tensor))
    if kind == "leaky_relu":
        slopes = np.unique(converter.model.parameter(node, 1, "alpha", 0.01))
        if len(slopes) > 1:
            views = [view, converter.view(node.inputs[1])]
            return _combine(
                converter, node.name, "prelu", views, converter.quantization(node.outputs[0], _span("prelu", views))
            )
        alpha = float(np.float32(slopes[0]))
    least = {"abs": -low, "leaky_relu": alpha * low, "hard_swish": max(low / 2, -0.375)}[kind]
    quantization = converter.quantization(node.outputs[0], quantization_for(least, max(least, high)))
    return converter.apply(Unary, node.name, view, kind=kind, alpha=alpha, quantization=quantization)


def _clip(converter: Converter, node: Node) -> View:
    """Convert a clamp, a maximum or a minimum. If it can, saturation clamps, on a scale that ends at the bounds."""
    bounds = lookahead.clip_bounds(converter.model, node)
    if bounds is None:
        views = converter.on_one_scale(node.outputs[0], [converter.view(name) for name in node.inputs])
        return _combine(converter, node.name, node.kind.lower(), views, quantization_of(views[0].tensor))
    view = converter.view(node.inputs[0])
    if not bounds[0] <= 0 <= bounds[1]:
        return _table(converter, node, view, _all_values(view).clip(*bounds))
    own = quantization_of(view.tensor)
    target = converter.quantization(node.outputs[0], own)
    for quantization in (own, target):
        low, high = real_range(quantization)
        if bounds[0] - quantization[0] / 2 < low and high < bounds[1] + quantization[0] / 2:
            return converter.requantized(node.name, view, quantization)
    if bounds == (0, math.inf):
        return converter.apply(Unary, node.name, view, kind="relu", quantization=target)
    if bounds == (0, 6):
        return converter.apply(Unary, node.name, view, kind="relu6")
    low, high = real_range(own)
    return converter.requantized(node.name, view, quantization_for(max(low, bounds[0]), min(high, bounds[1])))


def _function(converter: Converter, node: Node) -> View:
    model, view = converter.model, converter.view(node.inputs[0])
    (results,) = run_nodes(model, node.attributes["parts"], node.inputs[0], node.outputs, [_all_values(view)])
    return _table(converter, node, view, results.ravel())


def _all_values(view: View) -> NDArray[np.float32]:
    return np.float32(view.tensor.scale) * (np.arange(-128, 128, dtype=np.float32) - view.tensor.zero_point)


def _table(converter: Converter, node: Node, view: View, results: NDArray) -> View:
    """Look up the real `results`, one for each int8 value. Where the function has none, the lowest output stands in."""
    finite = np.append(results[np.isfinite(results)], 0)
    if results.dtype.kind == "f":
        scale, zero_point = converter.quantization(node.outputs[0], quantization_for(finite.min(), finite.max()))
    else:
        support(finite.min() >= -128 and finite.max() <= 127, "its integers do not fit int8")
        scale, zero_point = 1.0, 0
    values = round_to_int8(np.nan_to_num(results / np.float32(scale), nan=-np.inf), zero_point)
    return converter.apply(Table, node.name, view, values=values, quantization=(scale, zero_point))


def _cast(converter: Converter, node: Node) -> View:
    fits = converter.model.types[node.inputs[0]] in lookahead.LABELS and node.attributes["to"] != TensorProto.BOOL
    support(fits and node.inputs[0] not in converter.model.inputs, "it changes a tensor's type; use float32 throughout")
    return converter.view(node.inputs[0])


def _combine(
    converter: Converter, name: str, kind: str, views: list[View], quantization: Quantization, activation: str = "none"
) -> View:
    """Add element-wise arithmetic, which broadcasts."""
    builder, rank = converter.builder, max(len(view.order) for view in views)
    views = [reshaped(builder, view.tensor.name, view, (1,) * (rank - len(view.order)) + view.shape) for view in views]
    order = leading_order(views)
    operands = (arranged(builder, view, order) for view in views)
    return View(
        builder.add(Binary, name, *operands, kind=kind, activation=activation, quantization=quantization), order
    )


def _span(kind: str, views: list[View]) -> Quantization:
    """A quantization that holds every result of the arithmetic."""
    first, second = (np.array(real_range(quantization_of(view.tensor))) for view in views)
    results = _EXTREMES[kind](first[:, np.newaxis], second)
    return quantization_for(results.min(), results.max())


def _constant(name: str, values: ArrayLike) -> View:
    return View.plain(constant(name, values))


def _binary(converter: Converter, node: Node) -> dict[str, View]:
    model, kind = converter.model, _BINARY[node.kind]
    if node.kind == "Neg" or (node.kind == "Div" and node.inputs[1] in model.constants):
        factor = _constant(f"{node.name}/factor", 1 / model.parameter(node, 1, default=-1))
        kind, views = "mul", [converter.view(node.inputs[0]), factor]
    else:
        views = [converter.view(name) for name in node.inputs]
    name, activation = converter.fuse_activation(node.outputs[0])
    quantization = converter.quantization(name, None if kind == "div" else _span(kind, views))
    result = _combine(converter, node.name, kind, views, quantization, activation)
    return {name: tiled(converter, node.name, result, model.shapes[node.outputs[0]])}


def _where(converter: Converter, node: Node) -> View:
    """Multiply each choice by a mask of 0 and 1, which is exact, and add the two."""
    mask, *choices = map(converter.view, node.inputs)
    inverse = converter.apply(Table, f"{node.name}/not", mask, values=(np.arange(-128, 128) == 0).astype(np.int8))
    terms = [
        _combine(converter, node.name, "mul", [choice, where], quantization_of(choice.tensor))
        for choice, where in zip(choices, (mask, inverse), strict=True)
    ]
    quantization = converter.quantization(node.outputs[0], spanning(quantization_of(term.tensor) for term in terms))
    return _combine(converter, node.name, "add", terms, quantization)


def _normalization(converter: Converter, node: Node) -> View:
    builder, view, found = converter.builder, converter.view(node.inputs[0]), node.attributes
    axes, typical = found["axes"], float(np.median(np.abs(found["gain"])) or np.abs(found["gain"]).max())
    gain, offset = (_compact(found[key], 1e-3 * typical) for key in ("gain", "offset"))
    count = math.prod(view.shape[axis] for axis in axes)
    reach = math.sqrt(count) * np.abs(gain)
    target = converter.quantization(node.outputs[0], quantization_for((offset - reach).min(), (offset + reach).max()))
    steps = [] if gain.size == 1 and abs(gain.item() - 1) < 1e-3 else [("mul", gain)]
    steps += [("add", offset)] if np.abs(offset).max() > 1e-3 * typical else []
    # Each step gets the range that the later ones map onto the output's.
    low, high = real_range(target)
    scaled = quantization_for((low - offset).min(), (high - offset).max())
    largest = (np.maximum(high - offset, offset - low) / np.maximum(np.abs(gain), typical)).max()
    ranges = {"mul": quantization_for(-min(largest, math.sqrt(count)), min(largest, math.sqrt(count))), "add": scaled}
    first, *later = [*(ranges[kind] for kind, _ in steps), target]

    order = (*(axis for axis in view.order if axis not in axes), *(axis for axis in view.order if axis in axes))
    source = arranged(builder, view, order)
    rows = builder.reshape(node.name, source, (*source.shape[: -len(axes)], count))
    fields = {"kind": found["kind"], "epsilon": float(np.float32(found["epsilon"])), "quantization": first}
    view = View(builder.reshape(node.name, builder.add(Normalize, node.name, rows, **fields), source.shape), order)
    for (kind, values), quantization in zip(steps, later, strict=True):
        view = _combine(converter, node.name, kind, [view, _constant(f"{node.name}/{kind}", values)], quantization)
    return view


def _compact(values: NDArray, tolerance: float) -> NDArray:
    """Shorten to length 1 each axis along which the values do not vary."""
    for axis in range(values.ndim):
        values = values.mean(axis, keepdims=True) if np.ptp(values, axis).max() <= tolerance else values
    return values


def _arg_max(converter: Converter, node: Node) -> View:
    view, name = converter.view(node.inputs[0]), node.name
    support(not node.attributes.get("select_last_index"), "it takes the last of equal values; leave that option out")
    axis = normalize_axis_index(node.attributes.get("axis", 0), len(view.order))
    fields: dict[str, Any] = {"smallest": node.kind == "ArgMin", "quantization": index_quantization(view.shape[axis])}
    tensor = converter.builder.add(ArgMax, name, view.tensor, axis=view.order.index(axis), **fields)
    kept = View(tensor, tuple(each - (each > axis) for each in view.order if each != axis))
    return reshaped(converter.builder, name, kept, converter.model.shapes[node.outputs[0]])


def _trees(converter: Converter, node: Node) -> View:
    source, trees = arranged(converter.builder, converter.view(node.inputs[0])), Trees.read(node.attributes)
    low, high = (trees.base + each.sum(axis=0) for each in trees.extremes())
    span = quantization_for(low.min(), high.max())
    target = span if converter.rehearsal else converter.quantization(node.outputs[0], span)
    fields = trees.quantized(quantization_of(source), target)
    return View.plain(converter.builder.add(Forest, node.name, source, quantization=target, **fields))


def _proximity(converter: Converter, node: Node) -> dict[str, View]:
    source, name = arranged(converter.builder, converter.view(node.inputs[0])), node.outputs[0]
    vectors = node.attributes["vectors"]
    for follower, gain, offset in lookahead.affine_followers(converter.model, node.attributes["parts"][-1]):
        vectors = replace(vectors, weights=vectors.weights * gain, bias=vectors.bias * gain + offset)
        name = converter.fuse(follower)
    target = converter.product_quantization(name, float(np.abs(vectors.weights).sum() + np.abs(vectors.bias).max()))
    fields = vectors.quantized(quantization_of(source), target) | ({"decay": 1.0} if converter.rehearsal else {})
    return {name: View.plain(converter.builder.add(Proximity, node.name, source, quantization=target, **fields))}


def _reduce(converter: Converter, node: Node) -> View:
    view, kind = converter.view(node.inputs[0]), _REDUCTIONS[node.kind]
    rank = len(view.order)
    listed = converter.model.parameter(node, 1, "axes", range(2, rank) if node.kind.startswith("Global") else ())
    if not listed.size and node.attributes.get("noop_with_empty_axes"):
        return view
    reduced = {normalize_axis_index(axis, rank) for axis in listed.tolist()} or set(range(rank))
    axes = tuple(sorted(map(view.order.index, reduced)))
    quantization = quantization_of(view.tensor)
    if kind == "sum":
        quantization = (
            float(np.float32(quantization[0] * math.prod(view.shape[axis] for axis in reduced))),
            quantization[1],
        )
    if kind in ("mean", "sum"):
        quantization = converter.quantization(node.outputs[0], quantization)
    if node.attributes.get("keepdims", 1):
        return converter.apply(Reduce, node.name, view, kind=kind, axes=axes, quantization=quantization)
    shape, kept = shapes.without(view.tensor.shape, axes), shapes.without(view.order, axes)
    result = converter.apply(Reduce, node.name, view, kind=kind, axes=axes, quantization=quantization, shape=shape)
    return View(result.tensor, tuple(sorted(kept).index(axis) for axis in kept))


def _softmax(converter: Converter, node: Node) -> View:
    builder, view = converter.builder, converter.view(node.inputs[0])
    shape, joins_axes = view.shape, converter.model.opset < 13
    axis = normalize_axis_index(node.attributes.get("axis", 1 if joins_axes else -1), len(shape))
    if joins_axes:
        view = reshaped(builder, node.name, view, (*shape[:axis], math.prod(shape[axis:])))
    order = view.order_ending_in(axis)
    source = arranged(builder, view, order)
    tensor = builder.add(Softmax, node.name, source, quantization=scales.FIXED_OUTPUTS["softmax"])
    if node.kind == "LogSoftmax":
        tensor = _log_softmax(converter, node, source, tensor)
    return reshaped(builder, node.name, View(tensor, order), shape)


def _log_softmax(converter: Converter, node: Node, logits: Tensor, probabilities: Tensor) -> Tensor:
    """Add the logarithm of the largest probability to the logits less their maximum.

    This can have any scale. TFLite's own operator has steps of 1/16 and ends at -16, which would make classes tie.
    """
    add, name, least = converter.builder.add, node.name, -math.log(logits.shape[-1])
    largest, top = (add(Reduce, name, x, kind="max", axes=(len(x.shape) - 1,)) for x in (logits, probabilities))
    logarithms = constant(name, np.log(np.arange(256) / 256).clip(least))
    top = add(Table, name, top, values=logarithms.data, quantization=quantization_of(logarithms))
    below = add(Binary, name, logits, largest, kind="sub", quantization=(logits.scale, 127))
    target = converter.quantization(node.outputs[0], quantization_for(least - 255 * logits.scale, 0))
    return add(Binary, name, below, top, kind="add", quantization=target)


_PATTERNS: dict[str, Callable[[Converter, Node], View | dict[str, View]]] = {
    "Proximity": _proximity,
    "Function": _function,
    "Normalization": _normalization,
    "AdaptivePool": layers.adaptive_pool,
}
_CONVERTERS: dict[str, Callable[[Converter, Node], View | dict[str, View]]] = {
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "Conv": layers.conv,
    "BatchNormalization": layers.batch_norm,
    **dict.fromkeys(["Gemm", "MatMul"], layers.dense),
    **dict.fromkeys(["MaxPool", "AveragePool"], layers.pool),
    **dict.fromkeys([*_UNARY, *_SIGMOIDS], _unary),
    **dict.fromkeys(lookahead.CLIPS, _clip),
    **dict.fromkeys(_BINARY, _binary),
    **dict.fromkeys(_REDUCTIONS, _reduce),
    **dict.fromkeys(["ArgMax", "ArgMin"], _arg_max),
    **dict.fromkeys(["Softmax", "LogSoftmax"], _softmax),
    "ConvTranspose": layers.conv_transpose,
    "Resize": layers.resize,
    **dict.fromkeys(lookahead.RECURRENT, layers.recurrent),
    "Where": _where,
    "Cast": _cast,
    TREES: _trees,
    **MOVES,
    **_PATTERNS,
}
KINDS = FUNCTIONS.union(_CONVERTERS).difference(_PATTERNS)
