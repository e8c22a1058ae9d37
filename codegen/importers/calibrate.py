"""Post-training quantization of a float ONNX model, by onnxruntime's static quantizer."""

import contextlib
import io
import logging
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnxruntime import quantization

from drivewatch.codegen import scales
from drivewatch.codegen.builder import Quantization
from drivewatch.codegen.errors import InputError
from drivewatch.codegen.importers import onnx_lookahead as lookahead
from drivewatch.codegen.importers.onnx import check_float_onnx
from drivewatch.codegen.importers.onnx_file import Model, needed_nodes, to_proto, with_opset
from drivewatch.codegen.importers.onnx_operators import KINDS
from drivewatch.codegen.importers.onnx_patterns import fuse_patterns
from drivewatch.codegen.importers.onnx_runtime import FATAL_ERRORS_ONLY

Batch = dict[str, NDArray]

_FIXED_OUTPUTS = {"Softmax": "softmax", "Sigmoid": "logistic", "Tanh": "tanh"}
_PER_CHANNEL_OPSET = 13


def quantize_onnx(
    float_model: onnx.ModelProto, batches: Iterable[Batch], fixed: Mapping[str, Quantization] = {}
) -> onnx.ModelProto:
    """Make a QDQ model whose int8 activations span the values seen, with symmetric weights scaled by channel.

    A batch maps each input's name to any number of examples. If the model's batch is open, the result's is 1.
    `fixed` names the values whose scale and zero point are given.
    """
    model = check_float_onnx(float_model)
    if model.opset < _PER_CHANNEL_OPSET:
        model = check_float_onnx(with_opset(to_proto(model), _PER_CHANNEL_OPSET))
    model = _with_plain_gemms(_with_private_constants(model))
    options = {
        "ForceQuantizeNoInputCheck": True,
        "QDQKeepRemovableActivations": True,
        "TensorQuantOverrides": _overrides(model, fixed),
    }
    with tempfile.TemporaryDirectory() as folder, _quiet():
        path = Path(folder, "model.onnx")
        onnx.save(to_proto(model), path)
        try:
            quantization.quantize_static(
                path,
                path,
                _Reader(model, batches),
                op_types_to_quantize=sorted(KINDS),
                per_channel=True,
                calibration_providers=["CPUExecutionProvider"],
                extra_options=options,
            )
        except InputError:
            raise
        except Exception as error:  # onnxruntime's errors have no narrower base in common.
            raise InputError(f"onnxruntime cannot quantize the model: {error}") from error
        quantized = onnx.load(path)
        _restore_floats(quantized, model)
    return quantized


class _Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
    """Gives the quantizer its examples, one batch of the static model at a time."""

    def __init__(self, model: Model, batches: Iterable[Batch]) -> None:
        self.feeds = (feed for batch in batches for feed in self._split(model, batch))

    def get_next(self) -> Batch | None:
        return next(self.feeds, None)

    @staticmethod
    def _split(model: Model, batch: Batch) -> Iterator[Batch]:
        arrays = [np.asarray(batch[name], np.float32).reshape(-1, *model.shapes[name]) for name in model.inputs]
        return (dict(zip(model.inputs, feed, strict=True)) for feed in zip(*arrays, strict=True))


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Silence the quantizer, which prints advice, logs through the root logger and installs a handler there."""
    root, handler = logging.getLogger(), logging.NullHandler()
    onnxruntime.set_default_logger_severity(FATAL_ERRORS_ONLY)
    root.addHandler(handler)
    try:
        with contextlib.redirect_stdout(io.StringIO()), np.errstate(all="ignore"):
            yield
    finally:
        root.removeHandler(handler)


def _with_private_constants(model: Model) -> Model:
    """Give each node its own copy of its constants.

    Exporters share equal constants between nodes, but the quantizer gives a constant one scale for all its uses.
    """
    nodes, private = [], dict[str, NDArray]()
    for node in model.nodes:
        names = [f"{node.name}/{i}" if name in model.constants else name for i, name in enumerate(node.inputs)]
        private |= {new: model.constants[old] for new, old in zip(names, node.inputs, strict=True) if new != old}
        nodes.append(replace(node, inputs=tuple(names)))
    return replace(model, nodes=nodes, constants={}).with_constants(private)


def _with_plain_gemms(model: Model) -> Model:
    """Move each Gemm's alpha and beta into its private constants, and give it a bias for each output.

    The quantizer drops beta, and takes a bias of no other shape.
    """
    nodes, constants = [], {}
    for node in model.nodes:
        if node.kind == "Gemm":
            attributes, (_, weights, *bias) = dict(node.attributes), node.inputs
            constants[weights] = attributes.pop("alpha", 1.0) * model.constants[weights]
            beta, outputs = attributes.pop("beta", 1.0), model.shapes[node.outputs[0]][1]
            constants |= {name: np.resize(beta * model.constants[name], outputs) for name in bias if name}
            node = replace(node, attributes=attributes)
        nodes.append(node)
    return replace(model, nodes=nodes).with_constants(constants)


def _overrides(model: Model, fixed: Mapping[str, Quantization]) -> dict[str, list[dict[str, Any]]]:
    """Fix the scales in `fixed`, and those that some kernels always have, which saves a requantization after each."""
    given = {
        n.outputs[0]: scales.FIXED_OUTPUTS[_FIXED_OUTPUTS[n.kind]] for n in model.nodes if n.kind in _FIXED_OUTPUTS
    }
    return {
        name: [{"scale": np.array(scale, np.float32), "zero_point": np.array(zero_point, np.int8)}]
        for name, (scale, zero_point) in (given | dict(fixed)).items()
    }


def _restore_floats(quantized: onnx.ModelProto, model: Model) -> None:
    """Undo the quantization of values that need none, so that they are rounded once and not twice.

    A value that folds into weights needs no quantization. Nor does one that is only clamped, sliced or moved before it
    is quantized again, because its layer can write it on that later scale. Nor does one inside a fused pattern.
    """
    originals: dict[str, tuple[str, ...]] = {}
    fed_back = {node.outputs[0] for node in model.nodes if node.kind in lookahead.RECURRENT}
    for node in model.nodes:
        if node.kind in lookahead.LINEAR:
            originals |= {each.node.name: each.node.inputs for each in lookahead.affine_followers(model, node)}
        divides = node.kind == "Div" and node.inputs[1] in model.constants
        if node.kind in lookahead.RECURRENT:
            originals[node.name] = tuple(name if name in model.constants else "" for name in node.inputs)
        if divides or node.kind == "BatchNormalization":
            originals.setdefault(node.name, ("", *node.inputs[1:]))
        if node.kind in lookahead.TRANSPARENT and fed_back.isdisjoint(node.inputs):
            private = (name in model.constants or (name and model.sole_consumer(name)) for name in node.inputs)
            originals[node.name] = tuple(name if own else "" for name, own in zip(node.inputs, private, strict=True))
    for fused in fuse_patterns(model).nodes:
        for part in fused.attributes.get("parts", ()):
            originals[part.name] = tuple("" if name in fused.inputs else name for name in part.inputs)
    graph = quantized.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for each in graph.node:
        for index, name in enumerate(originals.get(each.name, ())):
            if name in model.constants:
                each.input[index] = f"{name}/float"
                constants[each.input[index]] = onnx.numpy_helper.from_array(model.constants[name], each.input[index])
            elif name:
                each.input[index] = name
    kept = needed_nodes(graph, graph.node)
    needed = {name for each in kept for name in each.input}
    initializers = [tensor for name, tensor in constants.items() if name in needed]
    graph.CopyFrom(onnx.helper.make_graph(kept, graph.name, graph.input, graph.output, initializers))
