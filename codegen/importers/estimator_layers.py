"""Spells the operators of the domain ai.onnx.ml as plain ONNX operators and sums of trees."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import TensorProto, helper, numpy_helper

from drivewatch.codegen.importers.naive_bayes import gaussian_logits
from drivewatch.codegen.importers.onnx_runtime import open_session
from drivewatch.codegen.importers.problems import UnsupportedError, support
from drivewatch.codegen.importers.proximity import Vectors
from drivewatch.codegen.importers.trees import ML_DOMAIN, ML_OPSET, TREES, Trees

Attributes = dict[str, Any]

LOGIT_LIMIT = 6.5
"""Beyond this, a sigmoid rounds to 0 or 1 in int8. Clamping there gives the logit a finer scale."""
_TIE = 1e-5
"""This much is added to the first of two classes, so that it wins a tied vote as it does in scikit-learn."""
_ENCODE = "it encodes categories; number them from 0 outside the model, which may then have a OneHotEncoder"
_SPECIAL = (
    "it replaces a special number, as an imputer or a power transform does, and rounding to int8 would blur that "
    "number; do this step outside the model"
)
_WAYS_OUT = {
    **dict.fromkeys(["CategoryMapper", "DictVectorizer", "LabelEncoder"], _ENCODE),
    "TreeEnsemble": "this form of trees is not read; export with target_opset={'': 17, 'ai.onnx.ml': 3}",
    "CumSum": "it takes a weighted median, as an AdaBoostRegressor does; train gradient-boosted trees instead",
    "Scan": (
        "it computes with its distances to the training examples. Train nearest neighbours with the default weights "
        "and metric, a radial SVM in place of a Gaussian process, or an isolation forest for outliers"
    ),
}


def attributes_of(node: onnx.NodeProto) -> Attributes:
    found = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    tensors = {name: value for name, value in found.items() if name.endswith("_as_tensor")}
    return found | {name.removesuffix("_as_tensor"): numpy_helper.to_array(t).tolist() for name, t in tensors.items()}


def labels_of(attributes: Attributes) -> list[Any]:
    labels: list[Any] = next(
        (each for name, each in attributes.items() if name.startswith("classlabels_") and each), []
    )
    return [each.decode(errors="replace") if isinstance(each, bytes) else each for each in labels]


def nodes_after(nodes: Iterable[onnx.NodeProto], name: str) -> Iterator[onnx.NodeProto]:
    """The nodes that depend on a value, in order."""
    reached = {name}
    for node in nodes:
        if reached.intersection(node.input):
            reached.update(node.output)
            yield node


class Rewriter:
    def __init__(self, graph: onnx.GraphProto, opset: int) -> None:
        self.opsets = [helper.make_opsetid("", opset), helper.make_opsetid(ML_DOMAIN, ML_OPSET)]
        self.nodes: list[onnx.NodeProto] = []
        self.tensors = {tensor.name: tensor for tensor in graph.initializer}
        self.originals = list(graph.node)
        self.replaced: dict[str, str] = {}
        """For a value that the file computes in many steps, the value that gives it in few."""
        self.forests: dict[str, Trees] = {}
        """The trees of each sum, by the name of its result. Its node gets their attributes last."""
        self.normalized: dict[str, str] = {}
        """For class probabilities, the value that gives them divided by their sum."""
        self.node = onnx.NodeProto()

    def rewrite(self, node: onnx.NodeProto) -> None:
        self.node = node
        if node.op_type in _SHORTCUTS:
            _SHORTCUTS[node.op_type](self, attributes_of(node), *node.input)
        if node.output[0] in self.replaced:
            node = helper.make_node("Identity", [self.replaced[node.output[0]]], node.output, node.name)
        if node.op_type == "MatMul" and (weights := self.constant(node.input[1])) is not None and weights.ndim == 1:
            column = self.add("MatMul", node.input[0], weights[:, np.newaxis])  # Only a matrix makes a dense layer.
            node = helper.make_node("Identity", [self.add("Reshape", column, [-1])], node.output, node.name)
        if node.domain != ML_DOMAIN or node.op_type not in _LAYERS:
            self.nodes.append(node)
            return
        results = _LAYERS[node.op_type](self, attributes_of(node), *node.input)
        for result, name in zip([results] if isinstance(results, str) else results, node.output, strict=True):
            self.nodes.append(helper.make_node("Identity", [result], [name], node.name))
            self.normalized |= {name: self.normalized[result]} if result in self.normalized else {}

    def after(self, name: str) -> Iterator[onnx.NodeProto]:
        return nodes_after(self.originals, name)

    def evaluated(self, steps: Sequence[onnx.NodeProto], start: str, values: NDArray, end: str) -> NDArray | None:
        """The value `end` that these nodes make from the `values` of `start`. None if they need anything else."""
        inputs = [helper.make_tensor_value_info(start, helper.np_dtype_to_tensor_dtype(values.dtype), None)]
        graph = helper.make_graph(steps, "steps", inputs, [onnx.ValueInfoProto(name=end)], self.initializers(steps))
        for node in graph.node:  # The steps of one layer share its name, which onnxruntime does not allow.
            node.ClearField("name")
        try:
            session = open_session(helper.make_model_gen_version(graph, opset_imports=self.opsets))
            return np.asarray(session.run(None, {start: values})[0])
        except Exception:  # onnxruntime's errors have no narrower base class.
            return None

    def require_plain(self, node: onnx.NodeProto) -> None:
        distances = node.op_type == "Gemm" and any(name and name not in self.tensors for name in node.input[2:])
        support(not distances, "it measures distances to the centres of clusters; train a classifier on the clusters")
        if node.op_type in _WAYS_OUT or (node.domain == ML_DOMAIN and node.op_type != TREES):
            raise UnsupportedError(_WAYS_OUT.get(node.op_type, "this step is not supported; do it outside the model"))

    def initializers(self, nodes: Iterable[onnx.NodeProto]) -> list[TensorProto]:
        used = {name for node in nodes for name in node.input}
        return [tensor for name, tensor in self.tensors.items() if name in used]

    def add(self, kind: str, *operands: str | ArrayLike, **attributes: Any) -> str:
        output = f"{self.node.output[-1]}/{kind}{len(self.nodes)}"
        inputs = [each if isinstance(each, str) else f"{output}/{index}" for index, each in enumerate(operands)]
        for name, each in zip(inputs, operands, strict=True):
            if not isinstance(each, str):
                values = np.asarray(each)
                self.tensors[name] = numpy_helper.from_array(
                    values.astype("f4" if values.dtype.kind == "f" else "i8"), name
                )
        outputs = [f"{output}/values", output] if kind == "TopK" else [output]
        self.nodes.append(helper.make_node(kind, inputs, outputs, self.node.name or output, **attributes))
        return output

    def constant(self, name: str) -> NDArray | None:
        return numpy_helper.to_array(self.tensors[name]) if name in self.tensors else None

    def linear(self, x: str, weights: NDArray, bias: ArrayLike) -> str:
        return self.add("Gemm", x, weights.astype(float), np.full(len(weights), bias, float), transB=1)

    def forest(self, x: str, trees: Trees) -> str:
        self.forests[output := self.add(TREES, x, domain=ML_DOMAIN)] = trees
        return output

    def transformed(self, scores: str, attributes: Attributes, opposite: bool = False) -> str:
        """Apply the post-transform. With `opposite`, there are two scores of which one is minus the other."""
        kind = attributes.get("post_transform", b"NONE").decode()
        support(
            kind in ("NONE", "SOFTMAX", "LOGISTIC"), f"its post-transform {kind} is not supported; export raw scores"
        )
        if kind == "NONE":
            return scores
        if opposite:
            scores = self.add("Min", self.add("Max", scores, -LOGIT_LIMIT), LOGIT_LIMIT)
        result = self.add("Softmax", scores, axis=1) if kind == "SOFTMAX" else self.add("Sigmoid", scores)
        self.normalized[result] = result
        if kind == "LOGISTIC" and not opposite:  # A quotient of small sigmoids would be too coarse in int8.
            logarithms = self.add("Neg", self.add("Softplus", self.add("Neg", scores)))
            self.normalized[result] = self.add("Softmax", logarithms, axis=1)
        return result

    def classified(self, scores: str, attributes: Attributes, opposite: bool = False) -> tuple[str, str]:
        """The label and the class scores."""
        result = self.transformed(scores, attributes, opposite)
        return self.labelled(self.add("ArgMax", result if opposite else scores, axis=1, keepdims=0), attributes), result

    def labelled(self, index: str, attributes: Attributes) -> str:
        """Only an estimator within another still has labels. If anything reads them, this node is refused."""
        labels = labels_of(attributes)
        return index if labels == list(range(len(labels))) else self.add("LabelEncoder", index, domain=ML_DOMAIN)


def _scaler(r: Rewriter, attributes: Attributes, x: str) -> str:
    return r.add("Mul", r.add("Sub", x, attributes.get("offset", [0.0])), attributes.get("scale", [1.0]))


def _normalizer(r: Rewriter, attributes: Attributes, x: str) -> str:
    norm = attributes.get("norm", b"MAX")
    if norm == b"L1" and x in r.normalized:
        return r.normalized[x]
    support(norm != b"MAX", "ONNX's norm max differs from scikit-learn's for negative values; use the norm l1 or l2")
    return r.add("LpNormalization", x, p=1 if norm == b"L1" else 2, axis=1)


def _imputer(_: Rewriter, attributes: Attributes, x: str) -> str:
    only_nan = "imputed_value_floats" in attributes and np.isnan(attributes.get("replaced_value_float", 0))
    support(only_nan, _SPECIAL)
    return x


def _binarizer(r: Rewriter, attributes: Attributes, x: str) -> str:
    return r.add("Cast", r.add("Greater", x, float(attributes.get("threshold", 0))), to=TensorProto.FLOAT)


def _one_hot(r: Rewriter, attributes: Attributes, x: str) -> str:
    """Each category's column is a table of the feature, which is still a float where the file makes it an integer."""
    categories = attributes.get("cats_int64s", [])
    reach = max(0.5, np.ptp([0, *categories]) / 200)  # Rounding to int8 moves a feature by less than this.
    support(categories and (np.diff(np.sort(categories)) >= 2 * reach).all(), _ENCODE)
    x = next((node.input[0] for node in r.originals if node.op_type == "Cast" and x in node.output), x)
    near = (r.add("Less", r.add("Abs", r.add("Sub", x, float(each))), reach) for each in categories)
    return r.add("Concat", *(r.add("Cast", each, to=TensorProto.FLOAT) for each in near), axis=-1)


def _columns(r: Rewriter, _: Attributes, x: str, indices: str) -> str:
    chosen = r.constant(indices)
    if chosen is None:
        return r.add("Gather", x, indices, axis=-1)
    return r.add("Gather", x, chosen.ravel(), axis=-1)


def _linear_regressor(r: Rewriter, attributes: Attributes, x: str) -> str:
    weights = np.reshape(attributes["coefficients"], (attributes.get("targets", 1), -1))
    return r.transformed(r.linear(x, weights, attributes.get("intercepts", 0)), attributes)


def _linear_classifier(r: Rewriter, attributes: Attributes, x: str) -> tuple[str, str]:
    bias = np.array(attributes.get("intercepts") or [0.0] * len(labels_of(attributes)))
    rows = np.column_stack([np.reshape(attributes["coefficients"], (len(bias), -1)), bias])
    rows = np.vstack([-rows, rows]) if len(rows) == 1 else rows
    opposite = len(rows) == 2 and np.array_equal(rows[0], -rows[1])
    return r.classified(r.linear(x, rows[:, :-1], rows[:, -1]), attributes, opposite)


def _decisions(r: Rewriter, attributes: Attributes, x: str, duals: NDArray) -> str:
    """A support vector machine's decision values, from the dual coefficients [decisions, support vectors]."""
    kernel, rho = attributes.get("kernel_type", b"LINEAR"), np.array(attributes["rho"])
    gamma, offset, degree = attributes.get("kernel_params") or (0, 0, 0)
    vectors = np.reshape(attributes["support_vectors"], (duals.shape[1], -1))
    if kernel == b"LINEAR":
        return r.linear(x, duals @ vectors, rho)
    if kernel == b"RBF":
        return Vectors(vectors, duals.T, rho, gamma).spelled(r.add, x)
    products = r.linear(x, gamma * vectors, offset)
    return r.linear(r.add("Pow", products, degree) if kernel == b"POLY" else r.add("Tanh", products), duals, rho)


def _svm_regressor(r: Rewriter, attributes: Attributes, x: str) -> str:
    one_class = attributes.get("one_class") or "Sign" in (node.op_type for node in r.after(r.node.output[0]))
    support(
        not one_class or (attributes.get("kernel_type") == b"RBF" and not attributes.get("one_class")),
        "this one-class SVM would miss faults that saturate its int8 inputs; train one with kernel='rbf'",
    )
    return r.transformed(_decisions(r, attributes, x, np.reshape(attributes["coefficients"], (1, -1))), attributes)


def _svm_classifier(r: Rewriter, attributes: Attributes, x: str) -> tuple[str, str]:
    """There is a decision for each pair of classes, which is positive for the first. The most votes win."""
    counts = attributes["vectors_per_class"]
    first, second = np.triu_indices(len(counts), 1)
    owners, rows = np.arange(len(counts)).repeat(counts), np.reshape(attributes["coefficients"], (len(counts) - 1, -1))
    duals = rows[second - 1] * (owners == first[:, np.newaxis]) + rows[first] * (owners == second[:, np.newaxis])
    if len(counts) == 2:
        scores = _decisions(r, attributes | {"rho": np.multiply(attributes["rho"], [-1, 1])}, x, duals * [[-1], [1]])
        label = r.labelled(r.add("ArgMin", scores, axis=1, keepdims=0), attributes)
        if not attributes.get("prob_a"):
            return label, scores
        (slope,), (offset,) = attributes["prob_a"], attributes["prob_b"]
        logits = r.linear(scores, slope * np.eye(2), [-offset, offset])
        return label, r.transformed(logits, {"post_transform": b"LOGISTIC"}, opposite=True)
    support(not attributes.get("prob_a"), "its probabilities take an iteration; train it with probability=False")
    scores, classes = _decisions(r, attributes, x, duals), np.arange(len(counts))[:, np.newaxis]
    signs = scores
    if attributes.get("kernel_type") != b"RBF":  # A dense layer's range would blur the signs, so they get their own.
        signs = r.add("Min", r.add("Max", _decisions(r, attributes, x, duals), -1.0), 1.0)
    wins = r.add("Cast", r.add("Greater", signs, 0.0), to=TensorProto.FLOAT)
    votes = r.linear(wins, sides := 1.0 * (classes == first) - (classes == second), classes.ravel())
    # By default scikit-learn scores each class by its votes, and by less than a third of a vote for its decisions.
    later = list(r.after(r.node.output[1]))
    if {"Less", "Abs"} <= {node.op_type for node in later} and (quotient := _first(later, "Div")):
        confidence = r.add("Div", r.add("Softsign", r.linear(scores, sides, 0)), 3.0)
        r.replaced[next(r.after(quotient.output[0])).output[0]] = r.add("Add", votes, confidence)
    return r.labelled(r.add("ArgMax", votes, axis=1, keepdims=0), attributes), scores


def _nearest_neighbours(r: Rewriter, attributes: Attributes, x: str, *operands: str) -> None:
    """Replace the votes or the mean of the nearest training examples. Any other loop stays, and is refused."""
    later, loop = list(r.after(r.node.output[-1])), {node.op_type for node in attributes["body"].node}
    nearest, end = _first(later, "TopK"), _first(later, "Concat", "ReduceMean")
    if not (nearest and end) or loop != {"Identity", "Sub", "ReduceSumSquare"} or any(r.after(nearest.output[0])):
        return
    points, count = r.constant(operands[0]), r.constant(nearest.input[-1])
    if points is None or count is None:
        return
    steps = list(r.after(nearest.output[1]))
    alone = np.arange(len(points), dtype=np.int64)[:, np.newaxis].repeat(count.item(), axis=1)
    if (results := r.evaluated(steps[: steps.index(end) + 1], nearest.output[1], alone, end.output[0])) is not None:
        weights = results.reshape(len(points), -1) / count.item()
        vectors = Vectors(points, weights, np.zeros(weights.shape[1]), nearest=count.item())
        r.replaced[end.output[0]] = vectors.spelled(r.add, x)


def _gaussian_classes(r: Rewriter, _: Attributes, x: str, means: str) -> None:
    """Replace the log-likelihoods of Gaussian naive Bayes. Any other subtraction stays."""
    if (centres := r.constant(means)) is None or centres.ndim != 3:
        return
    steps = list(islice(r.after(r.node.output[0]), 6))
    if [node.op_type for node in steps] == ["Pow", "Div", "ReduceSum", "Mul", "Sub", "Add"]:
        names = steps[1].input[1], steps[4].input[0], steps[5].input[0]
        variances, sizes, priors = (numpy_helper.to_array(r.tensors[name])[0] for name in names)
        logits = gaussian_logits(r.add, r.add("Flatten", x), centres[0], variances, sizes + priors)
        r.replaced[steps[-1].output[0]] = logits


def _probabilities(r: Rewriter, _: Attributes, logits: str, *__: str) -> None:
    """Naive Bayes spells a softmax as the exponential of the logits less their ReduceLogSumExp."""
    if end := _first(r.after(r.node.output[0]), "Exp"):
        r.replaced[end.output[0]] = r.add("Softmax", logits, axis=1)


def _first(nodes: Iterable[onnx.NodeProto], *kinds: str) -> onnx.NodeProto | None:
    return next((node for node in nodes if node.op_type in kinds), None)


def _tree_regressor(r: Rewriter, attributes: Attributes, x: str) -> str:
    return r.transformed(r.forest(x, Trees.read(attributes)), attributes)


def _tree_classifier(r: Rewriter, attributes: Attributes, x: str) -> tuple[str, str]:
    targets = {name.replace("class_", "target_"): each for name, each in attributes.items()}
    classes, columns = len(labels_of(attributes)), set(attributes["class_ids"])
    if classes > 2 or len(columns) > 1:
        return r.classified(r.forest(x, Trees.read(targets | {"n_targets": classes})), attributes)
    # For two classes the file gives one score, which is a probability or a logit of the second.
    base = attributes.get("base_values", [])[-1:]
    trees = Trees.read(targets | {"n_targets": 1, "base_values": base, "target_ids": [0] * len(targets["target_ids"])})
    votes = attributes.get("post_transform", b"NONE") == b"NONE" and trees.leaves.min() >= 0
    first = 1 + _TIE * (len(trees.roots) > 1) if votes else 0
    trees = replace(trees, leaves=trees.leaves * [-1, 1], base=trees.base * [-1, 1] + [first, 0])
    return r.classified(r.forest(x, trees), attributes, opposite=not votes)


CLASSIFIERS = ("LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier")
_SHORTCUTS: dict[str, Callable[..., None]] = {
    "Scan": _nearest_neighbours,
    "Sub": _gaussian_classes,
    "ReduceLogSumExp": _probabilities,
}
"""Each of these nodes may begin a long computation, whose result is then replaced."""
_LAYERS: dict[str, Callable[..., str | tuple[str, str]]] = {
    "Scaler": _scaler,
    "Normalizer": _normalizer,
    "Imputer": _imputer,
    "Binarizer": _binarizer,
    "OneHotEncoder": _one_hot,
    "ArrayFeatureExtractor": _columns,
    "FeatureVectorizer": lambda r, _, *parts: r.add("Concat", *parts, axis=1),
    "LinearRegressor": _linear_regressor,
    "LinearClassifier": _linear_classifier,
    "SVMRegressor": _svm_regressor,
    "SVMClassifier": _svm_classifier,
    TREES: _tree_regressor,
    "TreeEnsembleClassifier": _tree_classifier,
}
