"""Finds groups of ONNX nodes that are better computed as one, since int8 between them would lose too much.

Exporters spell a GELU, a layer normalization or an uneven adaptive pooling in many ways. So a group is not recognised
by its spelling. It is run in onnxruntime, and judged by what it computes.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from drivewatch.codegen.importers import onnx_lookahead as lookahead
from drivewatch.codegen.importers.onnx_file import Model, Node
from drivewatch.codegen.importers.onnx_runtime import run_nodes
from drivewatch.codegen.importers.problems import MALFORMED, UnsupportedError
from drivewatch.codegen.importers.proximity import Vectors

FUNCTIONS = frozenset({
    "Acos", "And", "Asin", "Atan", "Ceil", "Celu", "Cos", "Cosh", "Elu", "Equal", "Erf", "Exp", "Floor", "Gelu",
    "Greater", "GreaterOrEqual", "HardSigmoid", "Less", "LessOrEqual", "Log", "Mish", "Not", "Or", "Pow", "Reciprocal",
    "Round", "Selu", "Shrink", "Sign", "Sin", "Sinh", "Softplus", "Softsign", "Sqrt", "Swish", "Tan", "ThresholdedRelu",
})  # fmt: skip
"""These operators exist only as part of a function of one value, which becomes a table."""
_ARITHMETIC = ("Abs", "Add", "Cast", "Div", "HardSwish", "LeakyRelu", "Mul", "Neg", "Sigmoid", "Sub", "Tanh", "Where")
_ELEMENTWISE = FUNCTIONS.union(_ARITHMETIC, lookahead.CLIPS)
_MEANS = ("ReduceMean", "ReduceSum")
_IN_NORMALIZATION = frozenset(["Add", "Div", "Expand", "Mul", "Neg", "Pow", "Reciprocal", "Sqrt", "Sub"]).union(
    _MEANS, lookahead.RESHAPES, lookahead.CLIPS
)
_IN_POOLING = ("Add", "Div", "Gather", "GatherND", "Transpose", "Where")
_PROBE_SIZES = (0.003, 0.01, 0.03, 0.1, 0.3, 1, 1, 3, 10, 10, 30, 100)
_TOLERANCE = 0.01


def fuse_patterns(model: Model) -> Model:
    """Replace each group by a node of the kind Proximity, Normalization, AdaptivePool or Function, with its `parts`."""
    for find in (_proximities, _normalizations, _adaptive_pools, _functions):
        fused = {node.outputs: node for node in reversed(list(find(model)))}
        parts, needed, kept = {part for node in fused.values() for part in node.attributes["parts"]}, set[str](), []
        for node in (fused.get(each.outputs, each) for each in reversed(model.nodes)):
            if node not in parts or any(name in needed or model.is_output(name) for name in node.outputs):
                kept.append(node)
                needed.update(node.inputs)
        model = replace(model, nodes=kept[::-1])
    return model


def adaptive_windows(size: int, outputs: int) -> list[range]:
    return [range(index * size // outputs, -(-(index + 1) * size // outputs)) for index in range(outputs)]


def _fused(kind: str, source: str, end: Node, among: Sequence[Node], /, **attributes: object) -> Node:
    needed, parts = set(end.outputs), []
    for node in reversed(among):
        if needed.intersection(node.outputs) and source not in node.outputs:
            parts.append(node)
            needed.update(node.inputs)
    return Node(end.name, kind, (source,), end.outputs, {"parts": parts[::-1], **attributes})


def _variables(model: Model, node: Node) -> list[str]:
    return [name for name in node.inputs if name and name not in model.constants]


def _proximities(model: Model) -> Iterator[Node]:
    for node in (node for node in model.nodes if node.kind == "Sub" and node.outputs[0] in model.shapes):
        if found := Vectors.starting_at(model, node):
            yield _fused("Proximity", node.inputs[0], found[1][-1], found[1], vectors=found[0])


def _functions(model: Model) -> Iterator[Node]:
    """Runs of element-wise nodes with scalar constants, which all descend from one value and need a table."""
    layers = (node for node in model.nodes if node.kind in lookahead.LINEAR and node.outputs[0] in model.shapes)
    folded = {each.node for layer in layers for each in lookahead.affine_followers(model, layer)}
    roots: dict[str, str] = {}
    members: dict[str, list[Node]] = {}
    for node in model.nodes:
        if node.kind not in _ELEMENTWISE or node in folded or node.outputs[0] not in model.shapes:
            continue
        variables, constants = _variables(model, node), (model.constants.get(name, 0) for name in node.inputs)
        if len(found := {roots.get(name, name) for name in variables}) != 1:
            continue
        (root,) = found
        scalar = all(np.size(each) == 1 for each in constants) and model.shapes[root] == model.shapes[node.outputs[0]]
        # A clamp at the start is left to the layer before it, which does it for nothing.
        if (
            scalar
            and model.types[root] in lookahead.FLOATS
            and not (node.kind in lookahead.CLIPS and variables == [root])
        ):
            roots[node.outputs[0]] = root
            members.setdefault(root, []).append(node)
    for root, nodes in members.items():
        for end in nodes:
            name = end.outputs[0]
            readers = model.consumers[name]  # There are none if the layer that reads it was refused.
            if model.is_output(name) or not readers or any(each not in nodes for each in readers):
                fused = _fused("Function", root, end, nodes)
                if any(_needs_table(model, part) for part in fused.attributes["parts"]):
                    yield fused


def _needs_table(model: Model, node: Node) -> bool:
    return node.kind in (*FUNCTIONS, "Cast") or (node.kind == "Div" and node.inputs[1] not in model.constants)


def _descendants(model: Model, source: str, kinds: Collection[str]) -> list[Node]:
    """The nodes of these kinds that depend on nothing but `source`."""
    values, nodes = {source}, []
    for node in model.nodes:
        if node.kind in kinds and node.outputs[0] in model.shapes and values.issuperset(_variables(model, node)):
            values.update(node.outputs)
            nodes.append(node)
    return nodes


def _sources(model: Model, kinds: Collection[str]) -> Iterator[tuple[Node, str]]:
    """Each node of these kinds with its operand, and then with the operand of the node before it."""
    producers = {name: node for node in model.nodes for name in node.outputs}
    for node in model.nodes:
        if node.kind in kinds and node.outputs[0] in model.shapes:
            before = producers.get(node.inputs[0])
            for name in (node.inputs[0], *(_variables(model, before)[:1] if before else ())):
                if model.types.get(name) in lookahead.FLOATS:
                    yield node, name


def _normalizations(model: Model) -> Iterator[Node]:
    taken: set[Node] = set()
    for mean, source in _sources(model, _MEANS):
        shape = model.shapes[source]
        if mean in taken or shape != model.shapes[mean.inputs[0]]:
            continue
        nodes, rooted = _descendants(model, source, _IN_NORMALIZATION), set[str]()
        reduced = {mean.outputs[0]}
        for node in nodes:
            if reduced.intersection(node.inputs):
                reduced.update(node.outputs)
                rooted.update(node.outputs if node.kind in ("Pow", "Sqrt") or rooted.intersection(node.inputs) else ())
        ends = [node for node in nodes if node.outputs[0] in rooted and model.shapes[node.outputs[0]] == shape]
        with suppress(UnsupportedError, *MALFORMED):  # The nodes are then converted, or refused, one by one.
            axes = tuple(
                sorted({axis % len(shape) for axis in model.parameter(mean, 1, "axes", range(len(shape))).tolist()})
            )
            found = None
            for end in ends:
                # A gain and an offset after it are taken in as well.
                if found and model.sole_consumer(found.outputs[0]) is not end:
                    continue
                parts = _fused("", source, end, nodes).attributes["parts"]
                if fitted := _fit_normalization(model, parts, source, axes):
                    found = _fused("Normalization", source, end, nodes, axes=axes, **fitted)
            if found:
                taken.update(found.attributes["parts"])
                yield found


def _fit_normalization(model: Model, parts: list[Node], source: str, axes: tuple[int, ...]) -> dict[str, object] | None:
    """The kind, epsilon, gain and offset of the normalization that the nodes compute, if they compute one."""
    shape, random, along = model.shapes[source], np.random.default_rng(0), tuple(axis + 1 for axis in axes)
    probes = np.array([size * (random.normal(size=shape) + random.normal()) for size in _PROBE_SIZES], np.float32)
    (results,) = run_nodes(model, parts, source, parts[-1].outputs, probes)
    numbers = {
        value.item()
        for node in parts
        for name in node.inputs
        if (value := model.constants.get(name)) is not None and value.size == 1
    }
    count, fits = math.prod(shape[axis] for axis in axes), []
    for kind in ("layer", "rms"):
        x = probes - probes.mean(along, np.float64, keepdims=True) * (kind == "layer")
        for epsilon in sorted({0.0} | {each / n for each in numbers if 0 < each < 1 for n in (1, count)}, reverse=True):
            z = x / np.sqrt((x * x).mean(along, keepdims=True) + epsilon)
            gain = ((z - z.mean(0)) * results).mean(0) / z.var(0)
            offset = (results - gain * z).mean(0)
            error = np.abs(gain * z + offset - results).max() / np.abs(gain).max()
            if error < _TOLERANCE:
                fits.append((error, {"kind": kind, "epsilon": epsilon, "gain": gain, "offset": offset}))
    return min(fits, key=lambda fit: fit[0])[1] if fits else None


def _adaptive_pools(model: Model) -> Iterator[Node]:
    """PyTorch writes an adaptive average whose windows differ in size as a sum of gathers."""
    for _, source in _sources(model, ["GatherND"]):
        shape, nodes = model.shapes[source], _descendants(model, source, _IN_POOLING)
        end = next((node for node in nodes if node.kind == "Div"), None)
        if end is None or len(shape) != 4 or len(pooled := model.shapes[end.outputs[0]]) != 4:
            continue
        fused, expected = _fused("AdaptivePool", source, end, nodes), np.random.default_rng(0).normal(size=shape)
        with suppress(UnsupportedError):
            (result,) = run_nodes(model, fused.attributes["parts"], source, end.outputs, [expected])
            for axis in (2, 3):
                windows = adaptive_windows(shape[axis], pooled[axis])
                expected = np.stack([expected.take(window, axis).mean(axis) for window in windows], axis)
            if expected.shape == pooled and np.allclose(result[0], expected, atol=1e-4):
                yield fused
