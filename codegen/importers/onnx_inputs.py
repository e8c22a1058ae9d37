"""Settles what an ONNX file leaves open about its inputs, from the calibration examples."""

import math
from copy import deepcopy
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray

from drivewatch.codegen.importers.calibration_data import given_arrays

_CONSTANT = (
    "The input {!r} is {:g} in every example, so the network has that as a constant, and one input fewer. To keep the "
    "input, give examples in which it varies."
)


def input_names(proto: onnx.ModelProto) -> list[str]:
    constants = {tensor.name for tensor in proto.graph.initializer}
    return [each.name for each in proto.graph.input if each.name not in constants]


def settle_inputs(proto: onnx.ModelProto, calibration: Path) -> tuple[onnx.ModelProto, tuple[str, ...]]:
    """Give open axes, other than a batch, their lengths, and make constants of settings. Return notes of the latter."""
    if not (names := input_names(proto)):
        return proto, ()
    proto, arrays, notes = deepcopy(proto), given_arrays(calibration, names), []
    inputs = {each.name: each.type.tensor_type for each in proto.graph.input if each.name in names}
    for name, tensor in inputs.items():
        axes, shape = tensor.shape.dim[1:], arrays[name].shape[1:]
        if len(shape) - len(axes) in (0, 1):
            for axis, length in zip(axes, shape[len(shape) - len(axes) :], strict=True):
                axis.dim_value = axis.dim_value if axis.dim_value > 0 else length
    settings = [name for name, tensor in inputs.items() if _is_setting(tensor, arrays[name])]
    for name in settings if len(settings) < len(inputs) else ():
        tensor, value = inputs[name], arrays[name].flat[0]
        kind = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.full(_shape(tensor), value, kind), name))
        notes.append(_CONSTANT.format(name, value))
    return proto, tuple(notes)


def _shape(tensor: onnx.TypeProto.Tensor) -> list[int]:
    return [max(axis.dim_value, 1) for axis in tensor.shape.dim]


def _is_setting(tensor: onnx.TypeProto.Tensor, examples: NDArray) -> bool:
    """Whether the input is a number that never changes, such as a sample rate, or a state that starts at zero."""
    if not (tensor.elem_type and tensor.HasField("shape") and examples.dtype.kind in "fiub"):
        return False
    if not examples.size or examples.size % math.prod(_shape(tensor)):
        return False
    return bool((examples == (0 if tensor.shape.dim else examples.flat[0])).all())
