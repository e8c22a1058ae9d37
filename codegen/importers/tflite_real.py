"""Converts the TFLite operators that are not int8, or have no int8 form here, to operators on real numbers."""

from dataclasses import replace
from typing import Any

import numpy as np

from drivewatch.codegen.graph import Reshape, Tensor
from drivewatch.codegen.importers.problems import support
from drivewatch.codegen.importers.tflite_converter import INTEGERS, UNQUANTIZED, Conversion, OnnxOp, RealConverter
from drivewatch.codegen.importers.tflite_file import Node
from drivewatch.codegen.importers.tflite_loops import LOOP_CONVERSIONS
from drivewatch.codegen.importers.tflite_operators import CONVERSIONS
from drivewatch.codegen.importers.tflite_recurrent import real_lstm
from drivewatch.codegen.tflite_names import LSTM

_ELEMENTWISE = {
    **{kind: kind.title() for kind in ("CEIL", "COS", "EQUAL", "EXP", "FLOOR", "GREATER", "LESS", "LOG", "NEG", "POW")},
    **{kind: kind.title() for kind in ("GELU", "ROUND", "SIGN", "SIN", "SQRT")},
    **{f"LOGICAL_{kind.upper()}": kind for kind in ("And", "Not", "Or")},
    **dict.fromkeys(["SELECT", "SELECT_V2"], "Where"),
    "GREATER_EQUAL": "GreaterOrEqual",
    "LESS_EQUAL": "LessOrEqual",
    "ADD_N": "Sum",
    "SQUARE": "Pow",
    "RELU_N1_TO_1": "Clip",
    "RELU_0_TO_1": "Clip",
}
_OPERANDS = {"SQUARE": (2,), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}
_FLOAT = 1
"""ONNX's code for float32."""


def _elementwise(converter: RealConverter, node: Node) -> Tensor:
    inputs = [converter.tensor(node, index) for index in range(len(node.inputs))]
    fields: dict[str, Any] = {"constants": tuple(np.array(each, np.float32) for each in _OPERANDS.get(node.kind, ()))}
    if node.kind == "GELU" and node.options and node.options.Approximate():
        fields["attributes"] = {"approximate": "tanh"}
    shape = np.broadcast_shapes(*(tensor.shape for tensor in inputs))
    support(
        node.kind != "SELECT" or inputs[0].shape in (shape, (), shape[:1] * (shape[:1] == (1,))),
        "it selects whole rows",
    )
    return converter.add(OnnxOp, node, *inputs, kind=_ELEMENTWISE[node.kind], shape=shape, **fields)


def _retype(converter: RealConverter, node: Node) -> Tensor:
    """Convert a change of type, which leaves a real number as it is, but for the rounding to its new scale."""
    source, before, after = converter.tensor(node), converter.operand(node, 0), node.outputs[0]
    if node.kind == "CAST":
        support(not len(before.scales) and not len(after.scales), "it takes quantized values for plain integers")
        keeps = after.type.startswith("float") or (after.type in INTEGERS and not before.type.startswith("float"))
        support(keeps, f"a cast from {before.type} to {after.type} is not supported; use a comparison or a rounding")
        if not before.type.startswith("float") and after.type not in INTEGERS:
            return converter.add(OnnxOp, node, source, kind="Cast", attributes={"to": _FLOAT})
    if converter.quantization(after) == UNQUANTIZED:
        return source
    if source.data is None:
        return converter.add(Reshape, node, source)
    scale, zero_point = converter.quantization(after)
    steps = np.rint(source.data / scale).clip(-128 - zero_point, 127 - zero_point)
    return replace(source, data=(steps * scale).astype(np.float32))


def _cumulative_sum(converter: RealConverter, node: Node) -> Tensor:
    source, options = converter.tensor(node), node.options
    attributes = {"exclusive": int(options.Exclusive()), "reverse": int(options.Reverse())} if options else {}
    axis = np.array(converter.vector(node, 1), np.int64).reshape(())
    return converter.add(
        OnnxOp, node, source, kind="CumSum", constants=(axis,), attributes=attributes, shape=source.shape
    )


def _zeros_like(converter: RealConverter, node: Node) -> Tensor:
    shape = converter.tensor(node).shape
    return Tensor(node.name, shape, *UNQUANTIZED, np.zeros(shape, np.float32))


def _resize_bilinear(converter: RealConverter, node: Node) -> Tensor:
    source, options = converter.tensor(node), node.options
    mode = "half_pixel" if options and options.HalfPixelCenters() else "asymmetric"
    attributes = {
        "mode": "linear",
        "coordinate_transformation_mode": "align_corners" if options and options.AlignCorners() else mode,
    }
    shape = (source.shape[0], *converter.vector(node, 1), source.shape[3])
    constants = None, None, np.array(shape, np.int64)
    return converter.add(OnnxOp, node, source, kind="Resize", constants=constants, attributes=attributes, shape=shape)


REAL_CONVERSIONS: dict[str, Conversion] = {
    **{kind: conversion for kind, conversion in CONVERSIONS.items() if kind.isupper()},
    **dict.fromkeys(_ELEMENTWISE, _elementwise),
    **dict.fromkeys(["QUANTIZE", "DEQUANTIZE", "CAST"], _retype),
    LSTM: real_lstm,
    **LOOP_CONVERSIONS,
    "CUMSUM": _cumulative_sum,
    "ZEROS_LIKE": _zeros_like,
    "RESIZE_BILINEAR": _resize_bilinear,
}
