"""From a trained torch module, through ONNX, to an int8 .tflite."""

import io
import warnings

import onnx
import torch
from torch import nn

from drivewatch.codegen.importers.calibrate import quantize_onnx
from drivewatch.codegen.importers.onnx import read_onnx
from drivewatch.codegen.tflite_writer import write_tflite
from drivewatch.host.frontend.stage import Integers
from drivewatch.host.frontend.to_int8 import INPUT_SCALE, INPUT_ZERO_POINT
from drivewatch.host.training.fit import to_float

INPUT = "image"
CALIBRATION_RECORDS = 512


def export_int8(network: nn.Module, calibration: Integers) -> bytes:
    """`calibration` holds training images, from which the range of every activation is taken."""
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        example = (to_float(calibration[:1]),)
        torch.onnx.export(network, example, file, input_names=[INPUT], output_names=["logits"], dynamo=False)  # type: ignore[arg-type]
    batches = ({INPUT: to_float(image[None]).numpy()} for image in calibration)
    fixed = {INPUT: (INPUT_SCALE, INPUT_ZERO_POINT)}
    return write_tflite(read_onnx(quantize_onnx(onnx.load_from_string(file.getvalue()), batches, fixed)))
