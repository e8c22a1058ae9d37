"""Runs an ONNX model in onnxruntime, whose results are the reference for the graph's."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

from drivewatch.codegen.importers import onnx_lookahead as lookahead
from drivewatch.codegen.importers.onnx_file import Model, Node, to_proto
from drivewatch.codegen.importers.problems import UnsupportedError

FATAL_ERRORS_ONLY = 4


def open_session(proto: onnx.ModelProto) -> onnxruntime.InferenceSession:
    """A session that runs the nodes as they stand. Fusing them into int8 kernels would change their results."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, FATAL_ERRORS_ONLY
    return onnxruntime.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"])


def run_each(proto: onnx.ModelProto, feeds: Mapping[str, Iterable[NDArray]]) -> list[NDArray]:
    """Run the model on one example after another. Axis 0 of each output counts them."""
    try:
        session, examples = open_session(proto), zip(*feeds.values(), strict=True)
        results = [session.run(None, dict(zip(feeds, example, strict=True))) for example in examples]
    except Exception as error:  # onnxruntime's errors have no narrower base class in common.
        raise UnsupportedError(f"onnxruntime cannot run the model, so the result cannot be checked: {error}") from error
    return [np.array(values) for values in zip(*results, strict=True)]


def run_onnx(model: Model, inputs: Mapping[str, NDArray]) -> list[NDArray[np.float64]]:
    """The real outputs for real inputs, even where the model takes or gives integers. Axis 0 counts examples."""
    feeds = {}
    for name, values in inputs.items():
        scale, zero_point = _integer_coding(model, name)
        coded = values if model.types[name] in lookahead.FLOATS else np.rint(values / scale + zero_point)
        feeds[name] = coded.astype(onnx.helper.tensor_dtype_to_np_dtype(model.types[name]))
    codings = (_integer_coding(model, value) for _, value in model.outputs)
    return [
        (np.array(values, np.float64) - zero_point) * scale
        for values, (scale, zero_point) in zip(run_each(to_proto(model), feeds), codings, strict=True)
    ]


def run_nodes(
    model: Model, nodes: Sequence[Node], source: str, ends: Sequence[str], examples: Iterable[NDArray]
) -> list[NDArray]:
    """The values `ends` that these nodes make from real examples of `source`, which may have any shape."""
    proto = to_proto(replace(model, inputs=[], outputs=[], nodes=list(nodes)))
    proto.graph.input.append(onnx.helper.make_tensor_value_info(source, onnx.TensorProto.FLOAT, None))
    proto.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, ends))
    return run_each(proto, {source: [np.asarray(example, np.float32) for example in examples]})


def _integer_coding(model: Model, name: str) -> tuple[float, int]:
    """The scale and the zero point of an input or output, in its own type; 1 and 0 for floats."""
    if (element := model.types[name]) not in lookahead.INTEGER_OFFSETS:
        return 1.0, 0
    producers = {output: node for node in model.nodes for output in node.outputs}
    while (node := producers.get(name)) and node.kind != "QuantizeLinear":
        name = node.inputs[0]
    scale, zero_point = lookahead.declared(model, node) if node else lookahead.quantization_ahead(model, name) or (1, 0)
    return scale, zero_point - lookahead.INTEGER_OFFSETS[element]
