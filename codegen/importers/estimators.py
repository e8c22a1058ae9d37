"""Reads the ONNX files of scikit-learn's estimators, and of the boosting libraries that use the same operators.

Such a file becomes a plain float32 model. It gives the index of a class in place of its label, and a row of
probabilities in place of a dictionary. Of the domain ai.onnx.ml, only sums of trees remain.
"""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from drivewatch.codegen.builder import Builder
from drivewatch.codegen.errors import CheckError, InputError
from drivewatch.codegen.graph import Graph, Table
from drivewatch.codegen.importers.estimator_layers import CLASSIFIERS, Rewriter, attributes_of, labels_of, nodes_after
from drivewatch.codegen.importers.forest_sums import merge_forests
from drivewatch.codegen.importers.onnx_file import OLDEST_OPSET, Model, needed_nodes
from drivewatch.codegen.importers.onnx_runtime import run_each
from drivewatch.codegen.importers.problems import MALFORMED, Problems
from drivewatch.codegen.importers.trees import ML_DOMAIN

_WIDE = (TensorProto.DOUBLE, TensorProto.INT32, TensorProto.INT64)
_FAITHFUL = 0.8
"""A misreading changes most values. Tied votes, which onnxruntime settles by its rounding, change a few."""
_MISSING = "The model fills in missing values, which the network cannot take. Fill them in before you write the input."
_ONLY_LABEL = (
    "The network gives the SVC's label alone, since its probabilities take an iteration. Train it with "
    "probability=False to get its scores too."
)


@dataclass(frozen=True)
class Estimator:
    original: onnx.ModelProto
    """The file's own model, without the ZipMap that makes dictionaries of its probabilities."""
    plain: onnx.ModelProto
    labels: dict[str, list[Any]]
    """The classes of each output that gave a label."""
    notes: tuple[str, ...]

    def own_results(self, model: Model, examples: Mapping[str, NDArray], results: Sequence[NDArray]) -> list[NDArray]:
        """What the file as it stands gives, in the form of the plain model's `results`.

        Those must be nearly the same, since the file's operators have many variants.
        """
        found = []
        types = {each.name: each.type.tensor_type.elem_type for each in self.original.graph.input}
        typed = {name: x.astype(helper.tensor_dtype_to_np_dtype(types[name])) for name, x in examples.items()}
        for (name, _), ours, theirs in zip(model.outputs, results, run_each(self.original, typed), strict=True):
            values = np.ravel(theirs)
            if values.size != ours.size:
                raise CheckError(f"the output {name!r} has {values.size // len(ours)} values, not {ours[0].size}")
            if labels := self.labels.get(name):
                values = (values[:, np.newaxis] == np.array(labels)).argmax(axis=1)
            found.append(values.astype(np.float64).reshape(ours.shape))
            same = ours == found[-1] if labels else np.isclose(ours, found[-1], rtol=1e-3, atol=1e-2 * ours.std())
            if same.mean() < _FAITHFUL:
                raise CheckError(
                    f"the output {name!r} is not read as onnxruntime reads it: only {same.mean():.0%} of its values "
                    "are the same before any rounding. Export the model with the current skl2onnx or onnxmltools."
                )
        return found

    def labelled(self, graph: Graph) -> Graph:
        """Make each index a label again if the labels are integers that fit int8. Any others go into the header."""
        builder, outputs, texts = Builder(), list(graph.outputs), dict[str, tuple[str, ...]]()
        for at, index in enumerate(graph.outputs):
            labels = self.labels.get(index.name, [])
            if index.zero_point or not all(label in range(-128, 128) for label in labels):
                texts |= {index.name: tuple(map(str, labels))} if labels else {}
            elif labels != list(range(len(labels))):
                values = np.pad(np.array(labels, np.int8), (128, 128 - len(labels)))
                outputs[at] = builder.add(Table, index.name, index, values=values)
        ops, notes = (*graph.ops, *builder.ops), (*graph.notes, *self.notes)
        return replace(graph, ops=ops, outputs=tuple(outputs), labels=texts, notes=notes)


def is_estimator(proto: onnx.ModelProto) -> bool:
    return proto.producer_name == "skl2onnx" or any(node.domain == ML_DOMAIN for node in proto.graph.node)


def read_estimator(original: onnx.ModelProto) -> Estimator:
    original = deepcopy(original)
    for node in (node for node in original.graph.node if node.op_type == "ZipMap"):
        node.CopyFrom(helper.make_node("Identity", node.input, node.output, node.name))
    for value in original.graph.output:
        value.ClearField("type")
    try:
        notes = _drop_coupled_probabilities(original.graph)
        proto = deepcopy(original)
        _use_float32(proto.graph)
        labels = _take_labels(proto.graph)
        opsets = [each.version for each in proto.opset_import if each.domain in ("", "ai.onnx")]
        rewriter, problems = Rewriter(proto.graph, max([OLDEST_OPSET + 2, *opsets])), Problems()
        for node in needed_nodes(proto.graph, list(proto.graph.node)):
            with problems.of_layer(node.name or node.output[0], node.op_type):
                rewriter.rewrite(node)
        problems.raise_any()
        nodes = needed_nodes(proto.graph, merge_forests(rewriter))
    except MALFORMED as error:
        raise InputError(f"the model is damaged ({error}); copy or export it again") from error
    for node in {node.op_type: node for node in reversed(nodes)}.values():  # One step can be hundreds of nodes.
        with problems.of_layer(node.name or node.output[0], node.op_type):
            rewriter.require_plain(node)
    problems.raise_any()
    graph = helper.make_graph(nodes, "estimator", proto.graph.input, proto.graph.output, rewriter.initializers(nodes))
    notes += (_MISSING,) if any(node.op_type == "Imputer" for node in original.graph.node) else ()
    return Estimator(original, helper.make_model(graph, opset_imports=rewriter.opsets), labels, notes)


def _drop_coupled_probabilities(graph: onnx.GraphProto) -> tuple[str, ...]:
    """Keep only the label of an SVC whose probabilities take an iteration, and return a note if so."""
    for node in (node for node in graph.node if node.op_type == "SVMClassifier"):
        attributes = attributes_of(node)
        lost = {name for each in nodes_after(graph.node, node.output[1]) for name in each.output} | {node.output[1]}
        kept = [value for value in graph.output if value.name not in lost]
        if len(attributes.get("prob_a", ())) > 1 and kept:
            for each in [each for each in node.attribute if each.name in ("prob_a", "prob_b")]:
                node.attribute.remove(each)
            del graph.output[:]
            graph.output.extend(kept)
            return (_ONLY_LABEL,)
    return ()


def _use_float32(graph: onnx.GraphProto) -> None:
    """skl2onnx takes its types from the example that it is given, which is often of float64 or of integers."""
    for value in graph.input:
        if any(value.name == tensor.name for tensor in graph.initializer):
            continue
        if (element := value.type.tensor_type.elem_type) in (TensorProto.UNDEFINED, TensorProto.STRING):
            raise InputError(f"the input {value.name!r} does not hold numbers; encode it as numbers outside the model")
        value.type.tensor_type.elem_type = TensorProto.FLOAT if element in _WIDE else element
    attributes = [(node, each) for node in graph.node for each in node.attribute]
    for tensor in (*graph.initializer, *(each.t for _, each in attributes if each.HasField("t"))):
        if tensor.data_type == TensorProto.DOUBLE:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
    for node, each in attributes:
        if node.op_type == "Cast" and each.name == "to" and each.i == TensorProto.DOUBLE:
            each.i = TensorProto.FLOAT


def _take_labels(graph: onnx.GraphProto) -> dict[str, list[Any]]:
    """Make each output that gives a label give its index, and return the labels."""
    producers = {name: node for node in graph.node for name in node.output}
    tables, found = {tensor.name: tensor for tensor in graph.initializer}, {}
    for output in graph.output:
        name, path = output.name, list[onnx.NodeProto]()
        while (node := producers.get(name)) and node.op_type in ("Cast", "Identity", "Reshape") and node not in path:
            name, path = node.input[0], [*path, node]
        if node and node.op_type in CLASSIFIERS and name == node.output[0]:
            found[output.name] = labels_of(attributes_of(node))
            for listed in [each for each in node.attribute if each.name.startswith("classlabels_")]:
                node.attribute.remove(listed)
            node.attribute.append(helper.make_attribute("classlabels_ints", range(len(found[output.name]))))
        elif node and node.op_type in ("ArrayFeatureExtractor", "Gather") and node.input[0] in tables:
            index = producers.get(node.input[1])
            if not index or index.op_type not in ("ArgMax", "ArgMin"):
                continue
            found[output.name] = numpy_helper.to_array(tables[node.input[0]]).ravel().tolist()
            node.CopyFrom(helper.make_node("Identity", node.input[1:], node.output, node.name))
        for each in path if output.name in found else ():
            if each.op_type == "Cast":
                each.CopyFrom(helper.make_node("Identity", each.input, each.output, each.name))
    return found
