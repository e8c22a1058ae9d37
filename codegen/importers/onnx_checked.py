"""From an ONNX model to a graph that is known to give the model's answers.

Reading an ONNX model always rounds something, so the graph is compared with onnxruntime and refused where it is poor.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from drivewatch.codegen import edges
from drivewatch.codegen.builder import Quantization
from drivewatch.codegen.errors import CheckError, InputError
from drivewatch.codegen.graph import Gather, Graph, Rearrangement, Table
from drivewatch.codegen.importers.agreement import OutputAgreement, Reference, summary
from drivewatch.codegen.importers.calibration_data import (
    Examples,
    hold_out,
    moved,
    read_calibration,
    widened,
)
from drivewatch.codegen.importers.error_scores import HEADROOM, error_scores
from drivewatch.codegen.importers.estimators import Estimator, is_estimator, read_estimator
from drivewatch.codegen.importers.feature_coding import code_features, with_outliers
from drivewatch.codegen.importers.feature_scales import Rescaled, rescale_input, rescale_output
from drivewatch.codegen.importers.long_tails import without_tails
from drivewatch.codegen.importers.onnx import check_float_onnx, convert_quantized, parse_onnx, read_onnx
from drivewatch.codegen.importers.onnx_file import Model, to_proto
from drivewatch.codegen.importers.onnx_inputs import input_names, settle_inputs
from drivewatch.codegen.importers.onnx_runtime import run_onnx
from drivewatch.codegen.importers.problems import Problems

_LEAST_GAIN = 0.06
"""One scale is the simplest for firmware. Features get a scale each only if that takes this much off the error."""
_CHOOSING_EXAMPLES = 100
_MOVED_EXAMPLES = 512
"""An estimator can be right on nearly all inputs and far off on a few, so it takes many to see its error."""
_RANDOM_EXAMPLES, _RANDOM_VALUES = 32, 1 << 25
"""A large model gets fewer random examples, so that its layers compute about so many values in all."""
_RANDOM_SPREAD_STEPS = 16
"""A model that came quantized is judged against a spread of at least so many steps of its output."""
_NETWORK_REMEDY = (
    "standardise the features outside the model, or train with quantization and export the quantized model."
)
_ESTIMATOR_REMEDY = (
    "scale every column, train on the logarithm of any feature with a long tail, or do the steps before any trees, "
    "such as PCA or a one-hot encoder, outside the model."
)
_WIDEN = "To tell larger errors apart, add examples of faults to the calibration data."
_HEADROOM = f"The model sums an error, which saturates at {HEADROOM} times the examples' largest. {_WIDEN}"
_NO_HEADROOM = (
    f"The model sums an error, which saturates at the examples' largest. Set any threshold below that. {_WIDEN}"
)


def convert_checked(proto: onnx.ModelProto, calibration: Path | None) -> tuple[Graph, dict[str, Any]]:
    """The graph, and its agreement with the file for the report. Raises CheckError where that is poor."""
    names = input_names(proto)
    proto, notes = settle_inputs(proto, calibration) if calibration else (proto, ())
    estimator = read_estimator(proto) if is_estimator(proto) else None
    proto = estimator.plain if estimator else proto
    if calibration is None:
        graph, agreement = _from_quantized(*parse_onnx(proto))
    else:
        model = check_float_onnx(proto)
        examples = read_calibration(calibration, {name: model.shapes[name] for name in model.inputs}, names)
        graph, agreement = _from_float(model, examples, estimator)
    graph = replace(graph, notes=(*graph.notes, *notes))
    return estimator.labelled(graph) if estimator else graph, agreement


def convert_island(proto: onnx.ModelProto) -> tuple[Graph, float | None]:
    """The graph of a few quantized layers, and its error, which is None if it only moves values or looks them up."""
    with suppress(InputError):
        graph = read_onnx(proto)
        rounded = proto.graph.node[-2].op_type == "DequantizeLinear" and proto.graph.node[0].op_type == "QuantizeLinear"
        moves = [isinstance(op, Rearrangement | Gather) for op in graph.ops]
        if all(moves) or (rounded and all(isinstance(op, Rearrangement | Gather | Table) for op in graph.ops)):
            return graph, None
    graph, agreement = _from_quantized(*parse_onnx(proto))
    return graph, agreement["outputs"][0]["error"]


def _from_float(
    model: Model, examples: dict[str, NDArray[np.float32]], estimator: Estimator | None
) -> tuple[Graph, dict[str, Any]]:
    from drivewatch.codegen.importers.calibrate import quantize_onnx

    held_out, calibration = hold_out(examples)
    held, count = (len(each[model.inputs[0]]) for each in (held_out, calibration))
    choosing_on = {name: values[:_CHOOSING_EXAMPLES] for name, values in calibration.items()}
    if estimator:
        held_out, choosing_on = (moved(each, calibration, _MOVED_EXAMPLES) for each in (held_out, choosing_on))
    inputs = {name: np.concatenate([held_out[name], choosing_on[name]]) for name in model.inputs}
    compared = len(held_out[model.inputs[0]])
    reference = Reference([x.astype(np.float64) for x in inputs.values()], run_onnx(model, inputs))
    if not all(np.isfinite(values).all() for values in reference.outputs):
        raise InputError("the float model gives NaN or infinity for some calibration examples; check both")
    if estimator:
        reference = replace(reference, outputs=estimator.own_results(model, inputs, reference.outputs))
    calibration = {name: widened(values) for name, values in calibration.items()}
    calibration = with_outliers(model, calibration) if estimator else calibration
    start, coded = code_features(model, calibration) if estimator else (Rescaled(model), {})

    def convert(rescaled: Rescaled, fixed: Mapping[str, Quantization] = {}, seen: Examples = calibration) -> Graph:
        values = [*model.inputs, *(name for node in rescaled.model.nodes for name in node.outputs)]
        present = {name: each for name, each in {**coded, **fixed}.items() if name in values}
        quantized = quantize_onnx(to_proto(rescaled.model), [rescaled.own_inputs(seen)], present)
        return rescaled.attach(read_onnx(quantized))

    choosing = replace(
        reference, inputs=[x[compared:] for x in reference.inputs], outputs=[y[compared:] for y in reference.outputs]
    )
    scores = error_scores(model, calibration)
    graph = _choose_scales(start, partial(convert, fixed=scores), choosing, calibration)
    if scores and any(each.faults for each in choosing.compare(graph, slice(None))):
        graph = replace(_choose_scales(start, convert, choosing, calibration), notes=(_NO_HEADROOM,))
    elif scores:
        graph = replace(graph, notes=(_HEADROOM,))
    if estimator and estimator.labels and any(map(_needs_improving, first := choosing.compare(graph, slice(None)))):
        other = without_tails(model, estimator, calibration, convert)
        graph = other if other and _is_better(choosing.compare(other, slice(None)), first) else graph
    outputs = reference.compare(graph, slice(compared))
    require_good(
        outputs,
        f"in int8 it does not agree with the float model on the {held} examples held out of calibration",
        "Give more examples, which cover the real range and are preprocessed as the model expects. If they do, "
        + (_ESTIMATOR_REMEDY if estimator else _NETWORK_REMEDY),
    )
    return graph, summary(outputs, count, held)


def _from_quantized(model: Model, problems: Problems) -> tuple[Graph, dict[str, Any]]:
    """There are no examples, so the comparison is on random inputs within the range that the model quantizes."""

    def convert(rescaled: Rescaled) -> Graph:
        return rescaled.attach(convert_quantized(rescaled.model, Problems()))

    graph, finest = convert_quantized(model, problems), Rescaled(model)
    for name in model.inputs:
        finest = rescale_input(finest, name, None)
    for name, _ in model.outputs:
        finest = rescale_output(finest, name, None)
    graph, random = convert(finest) if finest.edges else graph, np.random.default_rng(0)
    count = min(max(_RANDOM_VALUES // sum(math.prod(op.output.shape) for op in graph.ops), 2), _RANDOM_EXAMPLES)
    inputs = [
        edges.dequantize(graph, tensor, random.binomial(15, 0.5, (count, *tensor.shape)) * 17 - 128)
        for tensor in graph.inputs
    ]
    steps = [np.abs(np.diff(edges.dequantize(graph, t, np.indices((2, *t.shape))[0]), axis=0)) for t in graph.outputs]
    real = run_onnx(model, dict(zip(model.inputs, inputs, strict=True)))
    reference = Reference(inputs, real, [_RANDOM_SPREAD_STEPS * each for each in steps])
    if finest.edges:
        graph = _choose_scales(Rescaled(model), convert, reference, None)
    outputs = reference.compare(graph, slice(None))
    require_good(
        outputs,
        f"in int8 it does not agree with onnxruntime on {count} random inputs",
        "The layers that it leaves in float lose too much. Quantize them too, or give the float model to --calibrate.",
    )
    return graph, summary(outputs, 0, count)


def _choose_scales(
    start: Rescaled, convert: Callable[[Rescaled], Graph], reference: Reference, examples: dict[str, NDArray] | None
) -> Graph:
    """Convert with one scale for each input and output, and then with scales for each feature where that is needed.

    The edges that `start` has rescaled already stay as they are.
    """
    with_inputs = start
    for name in (name for name in start.model.inputs if name not in {**start.edges, **start.ranks}):
        with_inputs = rescale_input(with_inputs, name, examples[name] if examples else None)
    try:
        graph = convert(start)
    except InputError:  # Features of very unlike size can put a shared scale out of range.
        if with_inputs is start:
            raise
        graph = convert(with_inputs)
    outputs = reference.compare(graph, slice(None))
    if not any(map(_needs_improving, outputs)):
        return graph

    candidates = [with_inputs]
    real = run_onnx(start.model, start.own_inputs(examples)) if examples else [None] * len(outputs)
    for rescaled in (start,) if with_inputs is start else (start, with_inputs):
        before = rescaled
        for index, output in enumerate(outputs):
            if _needs_improving(output) and not reference.ranks_classes(graph, index):
                rescaled = rescale_output(rescaled, output.name, real[index])
        candidates += [rescaled] if rescaled is not before else []
    for candidate in (each for each in candidates if each is not start):
        with suppress(InputError):  # The graph in hand is then the one that is judged.
            other = convert(candidate)
            if _is_better(found := reference.compare(other, slice(None)), outputs):
                graph, outputs = other, found
        if not any(map(_needs_improving, outputs)):
            break
    return graph


def _needs_improving(output: OutputAgreement) -> bool:
    return bool(output.faults) or output.worst_error > _LEAST_GAIN


def _is_better(new: Sequence[OutputAgreement], old: Sequence[OutputAgreement]) -> bool:
    new_faults, old_faults = (sum(len(each.faults) for each in outputs) for outputs in (new, old))
    smaller = any(a.worst_error < b.worst_error - _LEAST_GAIN for a, b in zip(new, old, strict=True))
    return new_faults < old_faults or (new_faults == old_faults and smaller)


def require_good(outputs: Sequence[OutputAgreement], heading: str, remedy: str) -> None:
    if faults := [f"  output {each.name!r}: {fault}" for each in outputs for fault in each.faults]:
        raise CheckError("\n".join([f"{heading}:", *faults, remedy]))
