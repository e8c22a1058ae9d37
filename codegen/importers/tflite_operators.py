"""Converts each TFLite operator to operators of the graph."""

import math
from dataclasses import replace
from typing import Any

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from drivewatch.codegen import resizing, shapes
from drivewatch.codegen.builder import index_quantization
from drivewatch.codegen.graph import (
    ArgMax,
    Binary,
    Concat,
    Conv,
    Dense,
    Forest,
    Interpolate,
    Normalize,
    Pad,
    Pair,
    Pool,
    Proximity,
    Rank,
    Reduce,
    Reshape,
    Slice,
    Softmax,
    Table,
    Tensor,
    Transpose,
    Unary,
)
from drivewatch.codegen.importers import dilation, rewrites, tflite_indices
from drivewatch.codegen.importers.problems import UnsupportedError, support
from drivewatch.codegen.importers.slicing import split_ranges
from drivewatch.codegen.importers.tflite_converter import Conversion, Converter, has_input
from drivewatch.codegen.importers.tflite_file import Node
from drivewatch.codegen.importers.tflite_recurrent import RECURRENT_CONVERSIONS
from drivewatch.codegen.tflite_names import (
    ACTIVATIONS,
    BINARY,
    FOREST,
    FOREST_TABLES,
    INTERPOLATE,
    NORMALIZATIONS,
    POOLS,
    PROXIMITY,
    PROXIMITY_TABLES,
    RANK,
    RANK_TABLES,
    REDUCTIONS,
    SAME,
    SOFTMAXES,
    UNARY,
)


def _activation(node: Node) -> str:
    code = node.options.FusedActivationFunction() if node.options else 0
    support(code < len(ACTIVATIONS) and code >= 0, f"its fused activation (code {code}) is not supported")
    return ACTIVATIONS[code]


def _window(node: Node, source: Tensor, span: Pair) -> dict[str, Any]:
    stride = node.options.StrideH(), node.options.StrideW()
    if node.options.Padding() == SAME:
        return {"stride": stride, "padding": shapes.same_padding(source.shape, span, stride)}
    return {"stride": stride}


def _conv(converter: Converter, node: Node) -> Tensor:
    fields = converter.weights(node, 1, 3 if node.kind == "DEPTHWISE_CONV_2D" else 0, 2)
    source = converter.tensor(node)
    _, *kernel, depth = fields["weights"].shape
    steps = node.options.DilationHFactor(), node.options.DilationWFactor()
    fields |= _window(node, source, shapes.kernel_span(kernel, steps)) | {"activation": _activation(node)}
    return converter.add(Conv, node, source, dilation=steps, groups=source.shape[-1] // depth, **fields)


def _transposed_conv(converter: Converter, node: Node) -> Tensor:
    fields, source = converter.weights(node, 1, 0, 3), converter.tensor(node, 2)
    shape = converter.vector(node, 0)
    window = _window(node, replace(source, shape=shape), fields["weights"].shape[1:3])
    (top, _), (left, _) = window.get("padding", ((0, 0), (0, 0)))
    fields |= {"activation": _activation(node), "quantization": converter.quantization(node.outputs[0])}
    return rewrites.transposed_conv(
        converter.builder,
        node.name,
        source,
        size=(shape[1], shape[2]),
        stride=window["stride"],
        cropped=(top, left),
        **fields,
    )


def _batch_matmul(converter: Converter, node: Node) -> Tensor:
    def factor(index: int, turn: bool) -> Tensor:
        tensor = converter.tensor(node, index)
        *batch, rows, columns = range(len(tensor.shape))
        order = (*batch, columns, rows)
        return converter.builder.add(Transpose, node.name, tensor, permutation=order) if turn else tensor

    turn_first, turn_second = (node.options.AdjX(), node.options.AdjY()) if node.options else (False, False)
    first, value = factor(0, turn_first), converter.operand(node, 1)
    if value.content is not None and len(value.shape) == 2 and not value.zero_points.any():
        fields = converter.weights(node, 1, 0 if turn_second else 1, 2)
        return converter.add(Dense, node, first, shape=(*first.shape[:-1], len(fields["weights"])), **fields)
    quantization = converter.quantization(node.outputs[0])
    return rewrites.matrix_product(
        converter.builder, node.name, first, factor(1, not turn_second), quantization=quantization
    )


def _dense(converter: Converter, node: Node) -> Tensor:
    support(not (node.options and node.options.WeightsFormat()), "its weights are stored shuffled")
    fields: dict[str, Any] = converter.weights(node, 1, 0, 2) | {"activation": _activation(node)}
    source = converter.tensor(node)
    if node.options and node.options.KeepNumDims():
        fields["shape"] = (*source.shape[:-1], len(fields["weights"]))
    return converter.add(Dense, node, source, **fields)


def _pool(converter: Converter, node: Node) -> Tensor:
    source, window = converter.tensor(node), (node.options.FilterHeight(), node.options.FilterWidth())
    fields = _window(node, source, window)
    return converter.add(
        Pool, node, source, kind=POOLS[node.kind], window=window, activation=_activation(node), **fields
    )


def _reduce(converter: Converter, node: Node) -> Tensor:
    source = converter.tensor(node)
    axes = tuple(sorted({normalize_axis_index(axis, len(source.shape)) for axis in converter.vector(node, 1)}))
    shape = None if node.options and node.options.KeepDims() else shapes.without(source.shape, axes)
    return converter.add(Reduce, node, source, kind=REDUCTIONS[node.kind], axes=axes, shape=shape)


def _binary(converter: Converter, node: Node) -> Tensor:
    activation = _activation(node) if node.kind in ("ADD", "SUB", "MUL", "DIV") else "none"
    inputs = converter.tensor(node, 0), converter.tensor(node, 1)
    if node.kind in ("MAXIMUM", "MINIMUM"):
        converter.require_one_scale(node, inputs)
    return converter.add(Binary, node, *inputs, kind=BINARY[node.kind], activation=activation)


def _unary(converter: Converter, node: Node) -> Tensor:
    alpha = node.options.Alpha() if node.kind == "LEAKY_RELU" else 0.0
    return converter.add(Unary, node, converter.tensor(node), kind=UNARY[node.kind], alpha=alpha)


def _softmax(converter: Converter, node: Node) -> Tensor:
    beta = node.options.Beta() if node.kind == "SOFTMAX" else 1.0
    return converter.add(Softmax, node, converter.tensor(node), kind=SOFTMAXES[node.kind], beta=beta)


def _normalize(converter: Converter, node: Node) -> Tensor:
    epsilon = float(converter.operand(node, 1).array().item()) if has_input(node, 1) else 0.0
    return converter.add(Normalize, node, converter.tensor(node), kind=NORMALIZATIONS[node.kind], epsilon=epsilon)


def _arg_max(converter: Converter, node: Node) -> Tensor:
    source = converter.tensor(node)
    axis = normalize_axis_index(converter.vector(node, 1)[0], len(source.shape))
    smallest, quantization = node.kind == "ARG_MIN", index_quantization(source.shape[axis])
    return converter.builder.add(ArgMax, node.name, source, axis=axis, smallest=smallest, quantization=quantization)


def _lookup(converter: Converter, node: Node) -> Tensor:
    return converter.add(Table, node, converter.tensor(node, 1), values=converter.operand(node, 0).array())


def _concat(converter: Converter, node: Node) -> Tensor:
    inputs = [converter.tensor(node, index) for index in range(len(node.inputs))]
    rank = len(inputs[0].shape) + (node.kind == "PACK")
    axis = normalize_axis_index(node.options.Axis() if node.options else 0, rank)
    if node.kind == "PACK":
        inputs = [converter.builder.reshape(t.name, t, (*t.shape[:axis], 1, *t.shape[axis:])) for t in inputs]
    else:
        support(_activation(node) == "none", "it has a fused activation")
    converter.require_one_scale(node, inputs)
    return converter.add(Concat, node, *inputs, axis=axis)


def _pad(converter: Converter, node: Node) -> Tensor:
    value = converter.zero(node.outputs[0])
    if len(node.inputs) > 2:
        filler = converter.tensor(node, 2).data
        if filler is None:
            raise UnsupportedError("the value that it pads with is not a constant")
        value = filler.item()
    return converter.add(Pad, node, converter.tensor(node), padding=converter.pairs(node, 1), value=value)


def _reshape(converter: Converter, node: Node) -> Tensor:
    source = converter.tensor(node)
    rank, shape = len(source.shape), node.outputs[0].shape
    if node.kind == "EXPAND_DIMS":
        axis = normalize_axis_index(converter.vector(node, 1)[0], rank + 1)
        shape = (*source.shape[:axis], 1, *source.shape[axis:])
    elif node.kind == "SQUEEZE" and node.options and node.options.SqueezeDimsLength():
        shape = shapes.without(source.shape, [axis % rank for axis in node.options.SqueezeDimsAsNumpy().tolist()])
    elif node.kind == "SQUEEZE":
        shape = shapes.squeezed(source.shape)
    elif len(node.inputs) > 1 and (-1 in shape or not shape):
        shape = converter.vector(node, 1)
    return converter.add(Reshape, node, source, shape=shapes.resolved(shape, math.prod(source.shape)))


def _transpose(converter: Converter, node: Node) -> Tensor:
    source = converter.tensor(node)
    permutation = tuple(normalize_axis_index(axis, len(source.shape)) for axis in converter.vector(node, 1))
    return converter.add(Transpose, node, source, permutation=permutation)


def _slice(converter: Converter, node: Node) -> Tensor:
    source = converter.tensor(node)
    operands = [converter.vector(node, index) for index in range(1, len(node.inputs))]
    index = tflite_indices.subscript(node, *operands)
    ranges, shape = tflite_indices.ranges(index, source.shape)
    return converter.add(Slice, node, source, ranges=ranges, shape=shape)


def _gather(converter: Converter, node: Node) -> Tensor:
    source, indices = converter.tensor(node), converter.integers(node, 1)
    support(not (node.options and node.options.BatchDims()), "it has batch axes")
    axis = normalize_axis_index(node.options.Axis() if node.options else 0, len(source.shape))
    part = rewrites.gathered(converter.builder, node.name, source, axis, indices)
    return converter.add(Reshape, node, part, shape=(*source.shape[:axis], *indices.shape, *source.shape[axis + 1 :]))


def _gather_nd(converter: Converter, node: Node) -> Tensor:
    source, indices = converter.tensor(node), converter.integers(node, 1)
    part = rewrites.resampled(converter.builder, node.name, source, rewrites.grid_lines(indices))
    return converter.add(Reshape, node, part, shape=(*indices.shape[:-1], *source.shape[indices.shape[-1] :]))


def _tile(converter: Converter, node: Node) -> Tensor:
    """Convert an operator that repeats a tensor to a shape."""
    if node.kind == "FILL":
        source, shape = converter.tensor(node, 1), converter.vector(node, 0)
    else:
        source, shape = converter.tensor(node), converter.vector(node, 1)
    if node.kind == "TILE":
        shape = tuple(size * times for size, times in zip(source.shape, shape, strict=True))
    return converter.add(Reshape, node, rewrites.tiled(converter.builder, node.name, source, shape))


def _mirror_pad(converter: Converter, node: Node) -> Tensor:
    mode = "symmetric" if node.options and node.options.Mode() else "reflect"
    padded = rewrites.mirrored(converter.builder, node.name, converter.tensor(node), converter.pairs(node, 1), mode)
    return converter.add(Reshape, node, padded)


def _resize(converter: Converter, node: Node) -> Tensor:
    source, options = converter.tensor(node), node.options
    mode = (options.AlignCorners(), options.HalfPixelCenters()) if options else (False, False)
    sizes = list(zip(source.shape[1:3], converter.vector(node, 1), strict=True))
    shapes.require(max(map(max, sizes)) <= shapes.MAX_VALUES, f"it makes over {shapes.MAX_VALUES:,} values")
    if node.kind == "RESIZE_BILINEAR":
        positions = tuple(resizing.bilinear_positions(*each, *mode) for each in sizes)
        return converter.add(Interpolate, node, source, positions=positions)
    indices = [range(source.shape[0]), *(resizing.nearest_indices(*each, *mode) for each in sizes)]
    return converter.add(Reshape, node, rewrites.resampled(converter.builder, node.name, source, indices))


def _interpolate(converter: Converter, node: Node) -> Tensor:
    positions = converter.vector(node, 1), converter.vector(node, 2)
    return converter.add(Interpolate, node, converter.tensor(node), positions=positions)


def _tables(converter: Converter, node: Node, fields: tuple[str, ...]) -> dict[str, Any]:
    return {name: converter.operand(node, 1 + index).array() for index, name in enumerate(fields)}


def _rank(converter: Converter, node: Node) -> Tensor:
    return converter.add(Rank, node, converter.tensor(node), **_tables(converter, node, RANK_TABLES))


def _forest(converter: Converter, node: Node) -> Tensor:
    tables = _tables(converter, node, FOREST_TABLES)
    (shift,) = converter.vector(node, 1 + len(tables))
    return converter.add(Forest, node, converter.tensor(node), **tables, shift=shift)


def _proximity(converter: Converter, node: Node) -> Tensor:
    tables = _tables(converter, node, PROXIMITY_TABLES)
    (shift, nearest), decay = converter.vector(node, 1 + len(tables)), converter.operand(node, 2 + len(tables)).array()
    fields: dict[str, Any] = {"shift": shift, "nearest": nearest, "decay": float(decay.item())}
    return converter.add(Proximity, node, converter.tensor(node), **tables, **fields)


def _shuffle(converter: Converter, node: Node) -> Tensor:
    source, block = converter.tensor(node), node.options.BlockSize()
    batch, height, width, depth = source.shape
    if node.kind == "DEPTH_TO_SPACE":
        split = batch * height, width, block, depth // block
        shape = batch, height * block, width * block, depth // block**2
    else:
        split = batch * height // block, block, width // block, block * depth
        shape = batch, height // block, width // block, depth * block**2
    moved = rewrites.shuffled(converter.builder, node.name, source, split, (0, 2, 1, 3), shape)
    return converter.add(Reshape, node, moved)


def _reverse(converter: Converter, node: Node) -> Tensor:
    source = converter.tensor(node)
    axes = normalize_axis_tuple(converter.vector(node, 1), len(source.shape))
    ranges = tuple(range(size)[:: -1 if axis in axes else 1] for axis, size in enumerate(source.shape))
    return converter.add(Slice, node, source, ranges=ranges)


def _split(converter: Converter, node: Node) -> list[Tensor]:
    source, count = converter.tensor(node, 1 if node.kind == "SPLIT" else 0), len(node.outputs)
    if node.kind == "UNPACK":
        axis = node.options.Axis() if node.options else 0
    else:
        (axis,) = converter.vector(node, 0 if node.kind == "SPLIT" else 2)
    axis = normalize_axis_index(axis, len(source.shape))
    length = source.shape[axis]
    sizes = converter.vector(node, 1) if node.kind == "SPLIT_V" else (length // count,) * count
    sizes = tuple(length - sum(sizes) - 1 if size == -1 else size for size in sizes)
    shape = shapes.without(source.shape, [axis]) if node.kind == "UNPACK" else None
    return [
        converter.add(Slice, node, source, output=index, ranges=ranges, shape=shape)
        for index, ranges in enumerate(split_ranges(source.shape, axis, sizes))
    ]


def _space_to_batch(converter: Converter, node: Node) -> Tensor:
    dealt = dilation.Dealt(converter.tensor(node), converter.vector(node, 1), converter.pairs(node, 2))
    tensor = dealt.stand_in(node.name)
    converter.dealt[tensor] = dealt
    return tensor


def _batch_to_space(converter: Converter, node: Node) -> Tensor:
    block, crops = converter.vector(node, 1), converter.pairs(node, 2)
    tensor = dilation.gather(converter.builder, converter.dealt, converter.tensor(node), block, crops)
    return converter.add(Reshape, node, tensor)


CONVERSIONS: dict[str, Conversion] = {
    **dict.fromkeys(["CONV_2D", "DEPTHWISE_CONV_2D"], _conv),
    "FULLY_CONNECTED": _dense,
    **dict.fromkeys(POOLS, _pool),
    **dict.fromkeys(REDUCTIONS, _reduce),
    **dict.fromkeys(BINARY, _binary),
    **dict.fromkeys(UNARY, _unary),
    **dict.fromkeys(SOFTMAXES, _softmax),
    **dict.fromkeys(NORMALIZATIONS, _normalize),
    **dict.fromkeys(["ARG_MAX", "ARG_MIN"], _arg_max),
    "TRANSPOSE_CONV": _transposed_conv,
    "BATCH_MATMUL": _batch_matmul,
    **RECURRENT_CONVERSIONS,
    "lookup": _lookup,
    **dict.fromkeys(["TILE", "BROADCAST_TO", "FILL"], _tile),
    "MIRROR_PAD": _mirror_pad,
    **dict.fromkeys(["RESIZE_NEAREST_NEIGHBOR", "RESIZE_BILINEAR"], _resize),
    INTERPOLATE: _interpolate,
    RANK: _rank,
    FOREST: _forest,
    PROXIMITY: _proximity,
    **dict.fromkeys(["DEPTH_TO_SPACE", "SPACE_TO_DEPTH"], _shuffle),
    **dict.fromkeys(["CONCATENATION", "PACK"], _concat),
    **dict.fromkeys(["PAD", "PADV2"], _pad),
    **dict.fromkeys(["RESHAPE", "SQUEEZE", "EXPAND_DIMS"], _reshape),
    "TRANSPOSE": _transpose,
    **dict.fromkeys(["SLICE", "STRIDED_SLICE"], _slice),
    **dict.fromkeys(["SPLIT", "SPLIT_V", "UNPACK"], _split),
    "GATHER": _gather,
    "GATHER_ND": _gather_nd,
    "REVERSE_V2": _reverse,
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "BATCH_TO_SPACE_ND": _batch_to_space,
}
