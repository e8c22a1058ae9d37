"""Chooses how each feature of an estimator is coded in int8, and folds its scalers into the layers after them.

Scalers and the selection or joining of columns cost nothing on the target: a linear layer's weights and a tree's
thresholds are rewritten to read the int8 inputs themselves. A feature gets a scale and an offset. But no even steps
keep a tree's thresholds apart, so a model with trees takes floats, and ranks them among those thresholds.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from drivewatch.codegen import scales
from drivewatch.codegen.builder import Quantization, quantization_for
from drivewatch.codegen.errors import InputError
from drivewatch.codegen.graph import FeatureScales
from drivewatch.codegen.importers import onnx_lookahead as lookahead
from drivewatch.codegen.importers.calibration_data import as_rows, from_rows
from drivewatch.codegen.importers.estimator_layers import LOGIT_LIMIT
from drivewatch.codegen.importers.feature_scales import Rescaled
from drivewatch.codegen.importers.onnx import check_float_onnx
from drivewatch.codegen.importers.onnx_file import Model, Node, to_proto
from drivewatch.codegen.importers.onnx_patterns import fuse_patterns
from drivewatch.codegen.importers.onnx_runtime import run_nodes, run_onnx
from drivewatch.codegen.importers.ranks import COLUMN_THRESHOLDS, Ranks, Singles, before_scalers
from drivewatch.codegen.importers.trees import TREES, Floats, Indices, Trees

_STEPS: Quantization = (1.0, 0)
_RADIUS_STEPS = 126.37
"""A step is left beyond the outermost examples. The odd fraction keeps evenly spaced values off the steps' ends."""
_FEATURES = "all features"
_PROBES = 256
"""So many made-up examples visit the thresholds at random, since the real ones may reach only a part of the leaves."""
_HEADROOM = 0.25
"""The result of trees may pass the range seen by this share of it at each end, if their leaves reach so far."""
_INNER_HEADROOM = 2
"""The same for a result that the model goes on with, as an isolation forest's path length, which faults shorten."""
_LOGIT_HEADROOM = 0.1
"""The largest logit of a new input may lie by this share of its range below that of every example."""
_WHOLE_RANGE = 3
"""A result gets all the range of its leaves, as a forest's usually does, if that is at most so many times wider."""


@dataclass(frozen=True)
class _Columns:
    """A value that is `gain * features[source] + offset`, where the features are those of all inputs in a row."""

    source: NDArray[np.intp]
    gain: Floats
    offset: Floats
    scalers: NDArray[np.object_]
    """For each value, the gain and offset of each step that makes it."""


def code_features(
    model: Model, examples: Mapping[str, NDArray], clipped: Mapping[str, NDArray] | None = None
) -> tuple[Rescaled, dict[str, Quantization]]:
    """The rewritten model, whose inputs count int8 steps, and the quantizations that its values must get.

    A feature that is narrower in the `clipped` examples saturates outside that range.
    """
    if any(model.shapes[name][0] != 1 for name in model.inputs):
        return Rescaled(model), {}
    columns = _trace(model)
    rest = [node for node in model.nodes if node.outputs[0] not in columns]
    forests = {node: Trees.read(node.attributes) for node in rest if node.kind == TREES}
    direct = {
        node: _on_features(forests[node], columns[node.inputs[0]]) for node in forests if node.inputs[0] in columns
    }
    read = {name for node in rest if node not in direct for name in node.inputs} | {name for _, name in model.outputs}
    step, centre = _coding(as_rows(spanned := clipped or examples))
    place, probed = np.arange(len(step)), examples
    ranks: dict[str, Ranks] = {}
    edges: dict[str, FeatureScales] = {}
    if direct:
        computed = {int(each) for name in read & columns.keys() for each in columns[name].source.flat}
        steps = {at: (centre[at] + step[at] * np.arange(-127.5, 127)).astype(np.float32) for at in computed}
        thresholds = [np.unique(_thresholds(direct.values(), at)) for at in range(len(step))]
        ranks, place = _ranks([(name, columns[name].source.ravel()) for name in model.inputs], thresholds, steps)
        first = place + np.isin(np.arange(len(step)), list(computed))
        forests |= {node: _on_ranks(trees, thresholds, first) for node, trees in direct.items()}
        probed = _with_probes(examples, thresholds)
    else:
        edges = {name: FeatureScales(step[columns[name].source], centre[columns[name].source]) for name in model.inputs}
    results, fixed = _code_results(model, forests, probed)
    fixed |= _code_logits(model, probed if direct else spanned)
    writer = _Writer(model, Rescaled(model, edges, ranks).own_inputs(spanned))
    coded = {
        name: replace(
            each,
            source=place[each.source],
            gain=each.gain * step[each.source],
            offset=each.gain * centre[each.source] + each.offset,
        )
        for name, each in columns.items()
    }
    for node in rest:
        if node in forests:
            inputs = (_FEATURES if node in direct else node.inputs[0],)
            writer.nodes.append(replace(node, inputs=inputs, attributes=forests[node].attributes()))
        else:
            writer.copy(node, coded)
    outputs = [(name, writer.value(value, coded)) for name, value in model.outputs]
    rewritten = check_float_onnx(to_proto(writer.model(outputs)))
    return Rescaled(rewritten, edges | results, ranks), fixed | dict.fromkeys([*model.inputs, _FEATURES], _STEPS)


def with_outliers(model: Model, examples: dict[str, NDArray]) -> dict[str, NDArray]:
    """Add examples so far out that a one-class machine flags every input which saturates at their range."""
    columns, rows = _trace(model), as_rows(examples)
    for node in (node for node in fuse_patterns(model).nodes if node.kind == "Proximity"):
        if (corners := node.attributes["vectors"].outliers()) is None:
            continue
        if not (read := columns.get(node.inputs[0])):
            raise InputError(
                "a one-class SVM would miss faults that saturate the int8 layers before it; put only scalers before it"
            )
        rows = np.vstack([rows, rows[:2]])
        rows[-2:, read.source.ravel()] = (corners - read.offset) / read.gain
    return from_rows(rows, examples)


def _trace(model: Model) -> dict[str, _Columns]:
    """Find the values that only scale, select and join the inputs' features."""
    found, start = {}, 0
    for name in model.inputs:
        shape = model.shapes[name]
        source = start + np.arange(math.prod(shape)).reshape(shape)
        found[name] = _Columns(source, np.ones(shape), np.zeros(shape), np.frompyfunc(lambda _: (), 1, 1)(source))
        start += math.prod(shape)
    for node in model.nodes:
        variables = [name for name in node.inputs if name and name not in model.constants]
        if not all(name in found for name in variables):
            continue
        first, shape = found[variables[0]], model.shapes[node.outputs[0]]
        parts = [[getattr(found[name], key) for name in variables] for key in vars(first)]
        if (affine := lookahead.elementwise_affine(model, node, variables[0])) and affine.gain.all():
            arrays: list[NDArray] = [first.source, first.gain * affine.gain, first.offset * affine.gain + affine.offset]
            arrays.append(np.frompyfunc(lambda old, *new: (*old, new), 3, 1)(first.scalers, affine.gain, affine.offset))
        elif node.kind in lookahead.RESHAPES:
            arrays = [part.reshape(shape) for (part,) in parts]
        elif node.kind == "Gather" and node.inputs[1] in model.constants:
            arrays = [part.take(model.constants[node.inputs[1]], node.attributes.get("axis", 0)) for (part,) in parts]
        elif node.kind == "Concat" and len(variables) == len(node.inputs):
            arrays = [np.concatenate(each, node.attributes["axis"]) for each in parts]
        else:
            continue
        found[node.outputs[0]] = _Columns(*arrays)
    return found


def _on_features(trees: Trees, columns: _Columns) -> Trees:
    thresholds, children = trees.thresholds.copy(), trees.children.copy()
    for column in np.unique(trees.features):
        at = trees.features == column
        thresholds[at], swapped = before_scalers(thresholds[at], columns.scalers.flat[column])
        children[at] = children[at, :: -1 if swapped else 1]
    return replace(trees, features=columns.source.ravel()[trees.features], thresholds=thresholds, children=children)


def _coding(rows: Floats) -> tuple[Floats, Floats]:
    """For each feature, the size of an int8 step and the real value of the int8 0."""
    low, high = rows.min(axis=0), rows.max(axis=0)
    radius = np.where(high > low, (high - low) / 2, np.maximum(np.abs(low), 1))
    step = np.maximum(radius / _RADIUS_STEPS, np.spacing(np.maximum(-low, high).astype(np.float32)) * 4)
    return step.astype(np.float32).astype(np.float64), ((low + high) / 2).astype(np.float32).astype(np.float64)


def _thresholds(forests: Iterable[Trees], feature: int) -> Singles:
    return np.concatenate([trees.thresholds[trees.features == feature] for trees in forests]).astype(np.float32)


def _ranks(
    inputs: Sequence[tuple[str, Indices]], thresholds: Sequence[Singles], steps: Mapping[int, Singles]
) -> tuple[dict[str, Ranks], Indices]:
    """Each input's columns, and each feature's first. One that other layers read starts with a column of `steps`."""
    ranks, place, start = {}, np.zeros(len(thresholds), np.intp), 0
    for name, features in inputs:
        columns: list[tuple[int, Singles]] = []
        for own, at in enumerate(features.tolist()):
            place[at], cuts = start + len(columns), thresholds[at]
            columns += [(own, steps[at])] if at in steps else []
            columns += [(own, cuts[i : i + COLUMN_THRESHOLDS]) for i in range(0, len(cuts), COLUMN_THRESHOLDS)]
        ranks[name] = Ranks(len(features), columns or [(0, np.zeros(1, np.float32))])
        start += len(ranks[name].columns)
    return ranks, place


def _on_ranks(trees: Trees, thresholds: Sequence[Singles], first: Indices) -> Trees:
    rank = np.zeros(len(trees.features), np.intp)
    for feature in np.unique(trees.features):
        rank[trees.features == feature] = thresholds[feature].searchsorted(_thresholds([trees], feature))
    column, within = np.divmod(rank, COLUMN_THRESHOLDS)
    return replace(trees, features=first[trees.features] + column, thresholds=within - 127.5)


def _with_probes(examples: Mapping[str, NDArray], thresholds: Sequence[Singles]) -> dict[str, NDArray]:
    random, rows = np.random.default_rng(0), as_rows(examples)
    sides = (np.r_[cuts, np.nextafter(cuts, np.inf), usual] for cuts, usual in zip(thresholds, rows[0], strict=True))
    return from_rows(np.vstack([rows, np.column_stack([random.choice(each, _PROBES) for each in sides])]), examples)


def _code_results(
    model: Model, forests: dict[Node, Trees], examples: Mapping[str, NDArray]
) -> tuple[dict[str, FeatureScales], dict[str, Quantization]]:
    """Choose the scale of each ensemble's result. One that is an output with a scale for each value is rewritten."""
    edges, fixed, names = {}, {}, [node.outputs[0] for node in forests]
    results = run_onnx(replace(model, outputs=[(name, name) for name in names]), examples) if forests else []
    for (node, trees), name, seen in zip(list(forests.items()), names, results, strict=True):
        seen, users = seen.reshape(-1, len(trees.base)), {each.kind for each in model.consumers[name]}
        least, greatest = (trees.base + each.sum(axis=0) for each in trees.extremes())
        room = (_INNER_HEADROOM if users else _HEADROOM) * np.ptp(seen, axis=0)
        whole = (room == 0) | (greatest - least < _WHOLE_RANGE * np.ptp(seen, axis=0))
        low, high = np.where(
            ~whole, np.clip([seen.min(0) - room, seen.max(0) + room], least, greatest), [least, greatest]
        )
        returned = [output for output, value in model.outputs if value == name]
        if len(trees.base) > 1 and seen.min() > -1e-3 and np.allclose(seen.sum(axis=1), 1, atol=1e-3):
            fixed[name] = scales.FIXED_OUTPUTS["softmax"]
        elif len(returned) == 1 and not users:
            step, centre = np.where(high > low, (high - low) / 254, 1), (low + high) / 2
            forests[node] = replace(trees, leaves=trees.leaves / step, base=(trees.base - centre) / step)
            edges[returned[0]], fixed[name] = FeatureScales(step, centre), _STEPS
        elif not users & {"Softmax", *lookahead.CLIPS}:
            fixed[name] = quantization_for(low.min(), high.max())
            for score in (each for each in fuse_patterns(model).consumers[name] if each.kind == "Function"):
                if model.is_output(end := score.outputs[0]):  # An anomaly score needs the same room.
                    (values,) = run_nodes(model, score.attributes["parts"], name, [end], [np.linspace(low, high, 256)])
                    if values.dtype.kind == "f" and np.isfinite(values).all():
                        fixed[end] = quantization_for(float(values.min()), float(values.max()))
    return edges, fixed


def _code_logits(model: Model, examples: Mapping[str, NDArray]) -> dict[str, Quantization]:
    """Logits far below the largest have no probability, so they may saturate, which gives the others finer steps."""
    users = {name: {node.kind for node in nodes} for name, nodes in model.consumers.items()}
    names = [name for name, kinds in users.items() if kinds - {"ArgMax"} == {"Softmax"} and not model.is_output(name)]
    fixed, results = {}, run_onnx(replace(model, outputs=[(name, name) for name in names]), examples) if names else []
    for name, logits in zip(names, results, strict=True):
        largest = logits.max(axis=-1)
        least = largest.min() - _LOGIT_HEADROOM * np.ptp(largest) - LOGIT_LIMIT
        fixed[name] = quantization_for(max(least, logits.min()), largest.max())
    return fixed


class _Writer:
    """Collects the nodes of the rewritten model, which start from one row of all features."""

    def __init__(self, original: Model, examples: Mapping[str, NDArray]) -> None:
        self.original, self.mean = original, as_rows(examples).mean(axis=0)
        self.shapes = original.shapes | {name: values.shape[1:] for name, values in examples.items()}
        self.nodes: list[Node] = []
        self.constants: dict[str, NDArray] = {}
        self.made: dict[str, str] = {}
        rows = [self.add("Reshape", f"{name}/row", name, np.array([1, -1])) for name in original.inputs]
        if len(rows) > 1:
            self.add("Concat", _FEATURES, *rows, axis=1)
        else:
            self.add("Identity", _FEATURES, *rows)

    def add(self, kind: str, output: str, *operands: str | NDArray, name: str = "", **attributes: object) -> str:
        inputs = [each if isinstance(each, str) else f"{output}/operand{i}" for i, each in enumerate(operands)]
        for key, each in zip(inputs, operands, strict=True):
            if not isinstance(each, str):
                self.constants[key] = each.astype(np.float32 if each.dtype.kind == "f" else np.int64)
        self.nodes.append(Node(name or output, kind, tuple(inputs), (output,), attributes))
        return output

    def copy(self, node: Node, coded: Mapping[str, _Columns]) -> None:
        model, first = self.original, coded.get(node.inputs[0])
        dense = node.kind in ("Gemm", "MatMul") and all(name in model.constants for name in node.inputs[1:])
        if not (first and dense and first.source.shape[:-1] == (1,) and len(model.shapes[node.inputs[1]]) == 2):
            self.nodes.append(replace(node, inputs=tuple(self.value(name, coded) for name in node.inputs)))
            return
        weights = node.attributes.get("alpha", 1.0) * model.constants[node.inputs[1]].astype(np.float64)
        weights = weights.T if node.attributes.get("transB") else weights
        bias = first.offset @ weights + node.attributes.get("beta", 1.0) * model.parameter(node, 2, default=0)
        folded = np.zeros((len(self.mean), weights.shape[1]))
        np.add.at(folded, first.source[0], first.gain.T * weights)
        # A feature with a long tail lies far from its int8 0, so the bias makes up for the rounding of its weights.
        unit = np.maximum(np.abs(folded).max(axis=0) / 127, np.finfo(np.float32).tiny)
        rounded = np.rint(folded / unit) * unit
        self.add("Gemm", node.outputs[0], _FEATURES, rounded, bias[0] + self.mean @ (folded - rounded), name=node.name)

    def value(self, name: str, coded: Mapping[str, _Columns]) -> str:
        """Compute scaled features for a layer that cannot fold them in."""
        if (each := coded.get(name)) and name not in self.made:
            row, ones = _FEATURES, np.ones(each.source.size)
            if not np.array_equal(each.source.ravel(), np.arange(len(self.mean))):
                row = self.add("Gather", f"{name}/chosen", row, each.source.ravel(), axis=1)
            operands = each.gain.ravel(), each.offset.ravel(), 0 * ones, ones
            row = self.add("BatchNormalization", f"{name}/scaled", row, *operands, epsilon=0.0)
            self.made[name] = self.add("Reshape", f"{name}/shaped", row, np.array(each.source.shape))
        return self.made.get(name, name)

    def model(self, outputs: list[tuple[str, str]]) -> Model:
        old = self.original
        shapes = {new: old.shapes[name] for name, new in self.made.items()}
        types = {new: old.types[name] for name, new in self.made.items()}
        model = replace(old, nodes=self.nodes, outputs=outputs, shapes=self.shapes | shapes, types=old.types | types)
        return model.with_constants(self.constants)
