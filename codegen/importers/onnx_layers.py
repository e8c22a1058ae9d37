"""Converts the ONNX operators that have weights or windows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drivewatch.codegen.builder import Quantization, quantization_of, real_range, spanning
from drivewatch.codegen.graph import (
    PIXEL,
    Concat,
    Conv,
    Dense,
    Gates,
    Interpolate,
    Pad,
    Pair,
    Pool,
    Recurrent,
    Reshape,
    Slice,
    Tensor,
)
from drivewatch.codegen.importers import onnx_lookahead as lookahead
from drivewatch.codegen.importers import rewrites
from drivewatch.codegen.importers.onnx_converter import Converter
from drivewatch.codegen.importers.onnx_file import Node
from drivewatch.codegen.importers.onnx_patterns import adaptive_windows
from drivewatch.codegen.importers.onnx_runtime import run_nodes
from drivewatch.codegen.importers.onnx_views import View, arranged, channels_last, reshaped
from drivewatch.codegen.importers.problems import UnsupportedError, support
from drivewatch.codegen.scales import FIXED_OUTPUTS
from drivewatch.codegen.shapes import kernel_span, require

_LARGEST_BIAS = 2**30
"""This bound leaves half of the accumulator's range to the products."""
_RECURRENT_BITS = 10
"""The fractional bits of gates and cell states, which then reach to 32."""
_GATE_ORDERS = {"LSTM": (0, 2, 3, 1), "GRU": (0, 1, 2), "RNN": (0,)}


@dataclass(frozen=True)
class _Linear:
    """A layer's real weights and bias. The first axis is the output channel."""

    weights: NDArray[np.floating]
    bias: NDArray[np.floating]
    steps: NDArray[np.floating] | None
    """The scale of each weight, if the model has quantized them."""


def conv(converter: Converter, node: Node) -> dict[str, View]:
    model, view = converter.model, converter.view(node.inputs[0])
    image = _image(converter, view)

    def arrange(weights: NDArray) -> NDArray:
        return np.moveaxis(weights.reshape(*weights.shape[:3], -1), 1, 3)

    weights, steps = model.parameter(node, 1), model.steps.get(node.inputs[1])
    linear = _Linear(arrange(weights), model.parameter(node, 2, default=0), None if steps is None else arrange(steps))
    fields = {"stride": _pair(node, "strides"), "dilation": _pair(node, "dilations"), "padding": _padding(node)}
    groups = node.attributes.get("group", 1)
    name, tensor = _weighted(
        converter, partial(converter.builder.add, Conv), node, image, linear, groups=groups, **fields
    )
    return {name: _from_image(converter, tensor, view)}


def conv_transpose(converter: Converter, node: Node) -> dict[str, View]:
    model, view, groups = converter.model, converter.view(node.inputs[0]), node.attributes.get("group", 1)
    image = _image(converter, view)

    def arrange(weights: NDArray) -> NDArray:
        by_group = weights.reshape(groups, -1, *weights.shape[1:3], np.prod(weights.shape[3:], dtype=int))
        return np.concatenate(np.moveaxis(by_group, 1, 4))

    weights, steps = model.parameter(node, 1), model.steps.get(node.inputs[1])
    linear = _Linear(arrange(weights), model.parameter(node, 2, default=0), None if steps is None else arrange(steps))
    size, stride, dilation = (
        (*model.shapes[node.outputs[0]][2:], 1)[:2],
        _pair(node, "strides"),
        _pair(node, "dilations"),
    )
    cropped = [before for before, _ in _padding(node)]
    mode = node.attributes.get("auto_pad", b"NOTSET")
    if "output_shape" in node.attributes or mode.startswith(b"SAME"):
        extra, span = (
            (*node.attributes.get("output_padding", ()), 0, 0),
            kernel_span(linear.weights.shape[1:3], dilation),
        )
        spare = [max((image.shape[1 + i] - 1) * stride[i] + span[i] + extra[i] - size[i], 0) for i in (0, 1)]
        cropped = [(each + (mode != b"SAME_UPPER")) // 2 for each in spare]
    fields = {"size": size, "stride": stride, "dilation": dilation, "cropped": tuple(cropped), "groups": groups}
    name, tensor = _weighted(
        converter, partial(rewrites.transposed_conv, converter.builder), node, image, linear, **fields
    )
    return {name: _from_image(converter, tensor, view)}


def batch_norm(converter: Converter, node: Node) -> dict[str, View]:
    """Convert a batch normalization that follows no linear layer, as a depthwise convolution of one tap."""
    view = converter.view(node.inputs[0])
    affine = lookahead.as_affine(converter.model, node, node.inputs[0], 1)
    if affine is None:
        raise UnsupportedError("its statistics are not constants; export the model in evaluation mode")
    linear = _Linear(affine.gain.reshape(-1, 1, 1, 1), affine.offset, None)
    name, tensor = _weighted(
        converter, partial(converter.builder.add, Conv), node, _image(converter, view), linear, groups=view.shape[1]
    )
    return {name: _from_image(converter, tensor, view)}


def dense(converter: Converter, node: Node) -> dict[str, View]:
    model, view, attributes = converter.model, converter.view(node.inputs[0]), node.attributes
    if node.kind == "MatMul" and np.ndim(model.constants.get(node.inputs[1], 0)) != 2:
        return {node.outputs[0]: _matrix_product(converter, node)}
    support(node.inputs[1] in model.constants, "its second factor is not a constant; use a MatMul")
    if attributes.get("transA"):
        view = view.transposed((1, 0))

    def arrange(weights: NDArray) -> NDArray:
        weights = weights if attributes.get("transB") else weights.T
        return attributes.get("alpha", 1.0) * (weights if view.columns is None else weights[:, view.columns])

    weights, steps = arrange(model.constants[node.inputs[1]]), model.steps.get(node.inputs[1])
    bias = attributes.get("beta", 1.0) * model.parameter(node, 2, default=0)
    support(bias.size == 1 or bias.size == bias.shape[-1], "its bias differs from row to row")
    linear = _Linear(weights, bias.reshape(-1), None if steps is None else np.abs(arrange(steps)))
    order = view.order_ending_in(len(view.order) - 1)
    source = arranged(converter.builder, view, order)
    name, tensor = _weighted(
        converter, partial(converter.builder.add, Dense), node, source, linear, shape=(*source.shape[:-1], len(weights))
    )
    return {name: View(tensor, order)}


def recurrent(converter: Converter, node: Node) -> dict[str, View]:
    """Convert a layer in the form that `onnx_recurrent.py` leaves."""
    model, builder, name = converter.model, converter.builder, node.name
    source, initial = arranged(builder, converter.view(node.inputs[0])), list(map(converter.view, node.inputs[5:]))
    function = node.attributes["activations"][-1].decode().lower()
    quantization = _fed_back_quantization(converter, node, function, initial)
    initial[:1] = [converter.requantized(name, view, quantization) for view in initial[:1]]
    order, gates = _GATE_ORDERS[node.kind], []
    rows = np.arange(model.shapes[node.inputs[1]][1]).reshape(len(order), -1)[list(order)].ravel()
    biases = np.split(model.parameter(node, 3)[0], 2)
    for operand, bias, scale in zip(node.inputs[1:3], biases, (source.scale, quantization[0]), strict=True):
        weights = model.constants[operand][0, rows].astype(np.float64)
        gates.append(Gates(*_quantized(weights, bias[rows].astype(np.float64), _steps(weights, None), scale)))
    # A ReLU has no bound, so its gates get room for four times the largest output.
    integer_bits = max(math.ceil(math.log2(max(map(abs, real_range(quantization))))), 0)
    bits = max(min(_RECURRENT_BITS, 13 - integer_bits), 0)
    cell_bits = max(15 - integer_bits, 0) if node.kind == "GRU" and function == "tanh" else bits
    final_cell = converter.quantization(node.outputs[2], (1 / 16, 0)) if node.outputs[1:] else None
    fields: dict[str, Any] = {"kind": node.kind.lower(), "gates": tuple(gates), "function": function}
    fields |= {"gate_bits": bits, "cell_bits": cell_bits, "final_cell": final_cell, "quantization": quantization}
    result = builder.add(Recurrent, name, source, *(arranged(builder, view) for view in initial), **fields)
    views, steps = {}, source.shape[0]
    if final_cell:
        result, cell = (
            builder.add(Slice, name, result, ranges=(part, range(result.shape[1])))
            for part in (range(steps), range(steps, steps + 1))
        )
        views[node.outputs[2]] = View.plain(
            builder.add(Reshape, name, cell, shape=(1, *cell.shape), quantization=final_cell)
        )
    return views | {node.outputs[0]: View.plain(builder.reshape(name, result, model.shapes[node.outputs[0]]))}


def _fed_back_quantization(converter: Converter, node: Node, function: str, initial: list[View]) -> Quantization:
    """It must span all steps' outputs, so a scale that was chosen for some of them further on would not do."""
    model = converter.model
    found = [
        lookahead.declared(model, each) for each in model.consumers[node.outputs[0]] if each.kind == "QuantizeLinear"
    ]
    support(found or function == "tanh" or converter.rehearsal, "its ReLU's results have no scale; use --calibrate")
    own = found[0] if found else FIXED_OUTPUTS["tanh"]
    if not initial or (
        initial[0].tensor.data is not None and (initial[0].tensor.data == initial[0].tensor.zero_point).all()
    ):
        return own
    return spanning([own, quantization_of(initial[0].tensor)])


def pool(converter: Converter, node: Node) -> View:
    view, name = converter.view(node.inputs[0]), node.outputs[0]
    support(_pair(node, "dilations") == (1, 1), "a pool's dilation is not supported; slice its input instead")
    image, window = _image(converter, view), _pair(node, "kernel_shape")
    padding, stride = _padding(node), _pair(node, "strides")
    if node.attributes.get("count_include_pad") and np.any(padding):
        around = ((0, 0), *padding, (0, 0))
        image = converter.builder.add(Pad, f"{name}/padded", image, padding=around, value=image.zero_point)
        padding = (0, 0), (0, 0)
    # With ceil_mode the last window may reach beyond the stated padding.
    sizes = (*converter.model.shapes[name][2:], 1)
    reach = [(sizes[i] - 1) * stride[i] + window[i] - padding[i][0] - image.shape[1 + i] for i in (0, 1)]
    padding = tuple((before, max(after, 0)) for (before, _), after in zip(padding, reach, strict=True))
    kind = "max" if node.kind == "MaxPool" else "average"
    tensor = converter.builder.add(Pool, name, image, kind=kind, window=window, stride=stride, padding=padding)
    return _from_image(converter, tensor, view)


def adaptive_pool(converter: Converter, node: Node) -> View:
    """Along each axis, gather the windows of one size side by side, average them, and put the results in order."""
    builder, view, name = converter.builder, converter.view(node.inputs[0]), node.name
    image = _image(converter, view)
    for axis, outputs in enumerate(converter.model.shapes[node.outputs[0]][2:], 1):
        windows, parts = adaptive_windows(image.shape[axis], outputs), []
        for size in sorted(set(map(len, windows))):
            part = rewrites.gathered(builder, name, image, axis, [each for each in windows if len(each) == size])
            window = (size, 1) if axis == 1 else (1, size)
            parts.append(
                builder.add(Pool, name, part, kind="average", window=window, stride=window) if size > 1 else part
            )
        joined = builder.add(Concat, name, *parts, axis=axis) if parts[1:] else parts[0]
        image = rewrites.gathered(
            builder, name, joined, axis, np.argsort(list(map(len, windows)), kind="stable").argsort()
        )
    return _from_image(converter, image, view)


def resize(converter: Converter, node: Node) -> View:
    """Find where each output lies in the input by resizing ramps, which covers all of ONNX's ways to align them."""
    model, builder, view, attributes = (
        converter.model,
        converter.builder,
        converter.view(node.inputs[0]),
        node.attributes,
    )
    mode = attributes.get("mode", b"nearest").decode()
    cropping = attributes.get("coordinate_transformation_mode") == b"tf_crop_and_resize"
    support(
        mode != "cubic" and not attributes.get("antialias") and not cropping,
        "it is cubic, crops or antialiases; use the mode nearest or linear",
    )
    support(all(name in model.constants for name in node.inputs[1:] if name), "its scales or sizes are not constants")
    (ramps,) = run_nodes(model, [node], node.inputs[0], node.outputs, np.indices(view.shape))
    require(ramps.shape[1:] == model.shapes[node.outputs[0]], "onnxruntime gives its output another shape than ONNX")
    positions = [np.moveaxis(ramps[axis], axis, -1).reshape(-1, ramps.shape[1 + axis])[0] for axis in range(len(ramps))]
    if mode == "nearest":
        indices = [np.rint(positions[axis]).astype(int) for axis in view.order]
        return replace(view, tensor=rewrites.resampled(builder, node.name, view.tensor, indices))
    steps = [
        np.rint(each * PIXEL).astype(int).clip(0, (size - 1) * PIXEL).tolist()
        for each, size in zip(positions, view.shape, strict=True)
    ]
    moved = [axis for axis in view.order if steps[axis] != list(range(0, view.shape[axis] * PIXEL, PIXEL))]
    tensor = view.tensor
    while moved:  # Two neighbouring axes make an image, with one rounding for both.
        at, shape = view.order.index(moved[0]), tensor.shape
        axes = moved[:2] if list(view.order[at : at + 2]) == moved[:2] else moved[:1]
        pair, moved = (*(tuple(steps[axis]) for axis in axes), (0,))[:2], moved[len(axes) :]
        sizes = (*shape[at : at + len(axes)], 1)[:2]
        image = builder.reshape(node.name, tensor, (math.prod(shape[:at]), *sizes, math.prod(shape[at + len(axes) :])))
        resized = (*shape[:at], *map(len, pair[: len(axes)]), *shape[at + len(axes) :])
        tensor = builder.reshape(node.name, builder.add(Interpolate, node.name, image, positions=pair), resized)
    return replace(view, tensor=tensor)


def _matrix_product(converter: Converter, node: Node) -> View:
    builder, (first, second) = converter.builder, map(converter.view, node.inputs)
    first = reshaped(builder, node.name, first, first.shape if first.shape[1:] else (1, *first.shape))
    second = reshaped(builder, node.name, second, second.shape if second.shape[1:] else (*second.shape, 1))
    *batch, rows, columns = range(len(second.shape))
    factors = arranged(builder, first), arranged(builder, second, (*batch, columns, rows))
    product = rewrites.matrix_product(
        builder,
        node.name,
        *factors,
        quantization=converter.product_quantization(node.outputs[0], factors[0].scale * factors[1].scale),
    )
    return View.plain(builder.reshape(node.name, product, converter.model.shapes[node.outputs[0]]))


def _image(converter: Converter, view: View) -> Tensor:
    """Arrange a value as NHWC. A signal's time becomes the height."""
    rank = len(view.order)
    support(2 <= rank <= 4, "it has over two spatial axes; fold one of them into the channels")
    tensor = arranged(converter.builder, view, channels_last(rank))
    return converter.builder.reshape(tensor.name, tensor, (*tensor.shape[:-1], *(1,) * (4 - rank), tensor.shape[-1]))


def _from_image(converter: Converter, image: Tensor, like: View) -> View:
    rank = len(like.order)
    tensor = converter.builder.reshape(image.name, image, (*image.shape[: rank - 1], image.shape[-1]))
    return View(tensor, channels_last(rank))


def _pair(node: Node, attribute: str) -> Pair:
    values = [*node.attributes.get(attribute, []), 1, 1]
    return values[0], values[1]


def _padding(node: Node) -> tuple[Pair, ...]:
    pads = node.attributes.get("pads", [])
    return (*zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True), (0, 0), (0, 0))[:2]


def _weighted(
    converter: Converter, build: Callable[..., Tensor], node: Node, source: Tensor, linear: _Linear, **fields: Any
) -> tuple[str, Tensor]:
    """Add the layer with all that fuses into it. Returns the name of the last value fused, and its tensor."""
    name, channels = node.outputs[0], len(linear.weights)
    rows = linear.weights.reshape(channels, -1).astype(np.float64)
    steps, bias = _steps(rows, linear.steps), np.broadcast_to(linear.bias, channels).astype(np.float64)
    for follower, gain, offset in lookahead.affine_followers(converter.model, node):
        rows, steps, bias = rows * gain[:, np.newaxis], steps * np.abs(gain), bias * gain + offset
        name = converter.fuse(follower)
    weights, bias, steps = _quantized(rows, bias, steps, source.scale)
    name, activation = converter.fuse_activation(name)
    return name, build(
        node.name,
        source,
        weights=weights.reshape(linear.weights.shape),
        bias=bias,
        quantization=converter.product_quantization(name, source.scale * float(steps.max()) / 2**20),
        weight_scales=steps[:1] if steps.min() == steps.max() else steps,
        activation=activation,
        **fields,
    )


def _quantized(rows: NDArray, bias: NDArray, steps: NDArray, input_scale: float) -> tuple[NDArray, NDArray, NDArray]:
    """The int8 weights, the int32 bias, and the weights' scales."""
    require(np.isfinite(rows).all() and np.isfinite(bias).all(), "its weights or biases are not all finite")
    # A channel whose weights are nearly zero needs a coarser scale for its bias to fit.
    steps = np.maximum(steps, np.abs(bias) / (input_scale * _LARGEST_BIAS))
    steps = np.maximum(steps, np.finfo(np.float32).tiny).astype(np.float32)
    weights = np.rint(rows / steps[:, np.newaxis]).astype(np.int8, order="C")
    return weights, np.rint(bias / (steps.astype(np.float64) * input_scale)).astype(np.int32), steps


def _steps(rows: NDArray[np.float64], given: NDArray[np.floating] | None) -> NDArray[np.float64]:
    """Choose each channel's weight scale: the model's own if it fits symmetric int8, else the finest that does."""
    finest = np.abs(rows).max(axis=1) / 127
    if given is None:
        return finest
    given = given.reshape(rows.shape)
    integers = np.rint(rows / given)
    fits = ((given == given[:, :1]) & (integers >= -128) & (integers <= 127)).all(axis=1)
    return np.where(fits, given[:, 0], finest)
