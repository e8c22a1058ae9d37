"""Rewrites a float ONNX model so that each feature of an input or output gets an int8 scale of its own.

One scale for 1,500 rpm and 0.5 g rounds the second feature to zero. Two rewrites avoid that. Arithmetic with constants
at the model's edge, such as standardisation, is taken out and becomes part of the edge's scales. And where the edge
then meets a dense layer or a convolution, each feature's range is mapped to -1..1, and the weights make up for it.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from drivewatch.codegen.graph import FeatureScales, Graph
from drivewatch.codegen.importers import onnx_lookahead as lookahead
from drivewatch.codegen.importers.onnx_file import Model, Node
from drivewatch.codegen.importers.ranks import Ranks

Floats = NDArray[np.float64]

_WEIGHTED = ("Conv", "Gemm", "MatMul")


@dataclass(frozen=True)
class Rescaled:
    """A rewritten model. At the edges named here, the original's value is `scales * its value + offsets`."""

    model: Model
    edges: Mapping[str, FeatureScales] = field(default_factory=dict)
    ranks: Mapping[str, Ranks] = field(default_factory=dict)
    """The inputs that come as floats, and that the rewritten model takes as columns of ranks."""

    def own_inputs(self, examples: Mapping[str, NDArray]) -> dict[str, NDArray]:
        """The original model's inputs, as the rewritten one takes them."""
        return {
            name: (values - edge.offsets) / edge.scales if (edge := self.edges.get(name)) else values
            for name, values in examples.items()
        } | {name: ranks.coded(examples[name]) for name, ranks in self.ranks.items()}

    def attach(self, graph: Graph) -> Graph:
        """Make a graph of the rewritten model stand for the original, by giving its edges their feature scales."""
        found = {}
        for tensor in (*graph.inputs, *graph.outputs):
            if edge := self.edges.get(tensor.name):
                scales = edge.scales * tensor.scale
                found[tensor] = FeatureScales(scales, edge.offsets - scales * tensor.zero_point)
            elif ranks := self.ranks.get(tensor.name):
                graph = ranks.prepended(graph, tensor)
        return replace(graph, feature_scales=found)


@dataclass(frozen=True)
class _Chain:
    """A run of nodes that only move values or do arithmetic with constants. It computes `gain * start + offset`."""

    end: str
    arithmetic: list[tuple[Node, str]]
    """Each arithmetic node, with the name of the operand that is not constant."""
    gain: Floats
    offset: Floats
    """The gain and the offset are flat, in the order of the start's values."""
    source: NDArray[np.intp]
    """For each value of the end, its flat index in the start."""


def rescale_input(rescaled: Rescaled, name: str, examples: NDArray | None) -> Rescaled:
    """Give the input a scale for each feature, if the model allows. The `examples` give the features' ranges."""
    model, shape = rescaled.model, rescaled.model.shapes[name]
    chain = _follow(model, name)
    gain, offset = chain.gain.reshape(shape), chain.offset.reshape(shape)
    model, ranges = _without_arithmetic(model, chain), None
    layers = model.consumers[end := _follow(model, name).end]
    if (
        examples is not None
        and layers
        and not model.is_output(end)
        and all(_takes_ranges(model, each) for each in layers)
    ):
        # Padding stands for zero, so an input that is padded must keep its zero where it is.
        centred = not any(any(layer.attributes.get("pads", ())) for layer in layers)
        ranges = _ranges(examples * gain + offset, chain.source, {_feature_axis(layer) for layer in layers}, centred)
    if ranges is None and not chain.arithmetic:
        return rescaled
    centre, radius = ranges or (np.zeros(shape), np.ones(shape))
    for layer in layers if ranges else ():
        along = (_along(each.ravel()[chain.source], _feature_axis(layer)) for each in (centre, radius))
        model = _with_scaled_input(model, layer, *along)
    edge = FeatureScales(radius / gain, (centre - offset) / gain)
    return replace(rescaled, model=model, edges={**rescaled.edges, name: edge})


def rescale_output(rescaled: Rescaled, name: str, examples: NDArray | None) -> Rescaled:
    """Give the output a scale for each feature, if the model allows. The `examples` are values of that output."""
    model, value = rescaled.model, dict(rescaled.model.outputs)[name]
    *_, start = _ancestors(model, value)
    chain = _follow(model, start)
    shared = model.consumers[value] or sum(value == each for _, each in model.outputs) > 1
    if shared or chain.end != value or start in model.inputs:
        return rescaled
    gain, offset = chain.gain[chain.source], chain.offset[chain.source]
    model, shape, ranges = _without_arithmetic(model, chain), model.shapes[start], None
    layer = next(node for node in model.nodes if start in node.outputs)
    if examples is not None and layer.kind in _WEIGHTED and layer.inputs[1] in model.constants:
        at_start = ((examples - offset) / gain).reshape(len(examples), -1)[:, chain.source.ravel().argsort()]
        ranges = _ranges(at_start.reshape(-1, *shape), _indices(shape), {_feature_axis(layer)}, centred=True)
    if ranges is None and not chain.arithmetic:
        return rescaled
    if ranges:
        centre, radius = (_along(each, _feature_axis(layer)) for each in ranges)
        model = _replaced(model, layer, layer, {"Sub": centre, "Div": radius})
        centre, radius = (each.ravel()[chain.source] for each in ranges)
        gain, offset = gain * radius, gain * centre + offset
    return replace(rescaled, model=model, edges={**rescaled.edges, name: FeatureScales(gain, offset)})


def _follow(model: Model, start: str) -> _Chain:
    source = _indices(model.shapes[start])
    name, arithmetic, gain, offset = start, [], np.ones(source.size), np.zeros(source.size)
    while (node := model.sole_consumer(name)) and _is_link(model, node, name):
        if affine := lookahead.elementwise_affine(model, node, name):
            gain[source], offset[source] = gain[source] * affine.gain, offset[source] * affine.gain + affine.offset
            arithmetic.append((node, name))
        elif node.kind == "Transpose":
            source = source.transpose(node.attributes.get("perm"))
        else:
            source = source.reshape(model.shapes[node.outputs[0]])
        name = node.outputs[0]
    return _Chain(name, arithmetic, gain, offset, source)


def _is_link(model: Model, node: Node, operand: str) -> bool:
    """Whether the node can be part of a chain, which it cannot if it loses information."""
    if affine := lookahead.elementwise_affine(model, node, operand):
        return bool(affine.gain.all() and np.isfinite(affine.gain + affine.offset).all())
    return node.kind in (*lookahead.RESHAPES, "Transpose") and model.types[operand] == TensorProto.FLOAT


def _ancestors(model: Model, name: str) -> Iterator[str]:
    """The value itself, and then each earlier value from which a chain leads to it."""
    yield name
    for node in reversed(model.nodes):
        if name in node.outputs:
            operand = next(each for each in node.inputs if each not in model.constants)
            if model.sole_consumer(operand) is not node or not _is_link(model, node, operand):
                return
            yield (name := operand)


def _without_arithmetic(model: Model, chain: _Chain) -> Model:
    same: dict[str, str] = {}
    for node, operand in chain.arithmetic:
        same[node.outputs[0]] = same.get(operand, operand)
    nodes = (node for node in model.nodes if node.outputs[0] not in same)
    return replace(
        model,
        nodes=[replace(node, inputs=tuple(same.get(name, name) for name in node.inputs)) for node in nodes],
        outputs=[(name, same.get(value, value)) for name, value in model.outputs],
    )


def _takes_ranges(model: Model, layer: Node) -> bool:
    return layer.kind in _WEIGHTED and layer.inputs[1] in model.constants and not layer.attributes.get("transA")


def _feature_axis(layer: Node) -> int:
    return 1 if layer.kind == "Conv" else -1


def _ranges(
    examples: Floats, source: NDArray[np.intp], layer_axes: set[int], centred: bool
) -> tuple[Floats, Floats] | None:
    """The centre and the radius of each feature's range, in the shape of an example.

    The features lie along the axis that gives the narrowest ranges, among those that the layers' weights can follow.
    `source` says where a layer finds each value, and `layer_axes` along which of its axes the weights may differ.
    """
    shape, found = examples.shape[1:], []
    for axis in range(len(shape)):
        feature: NDArray[np.intp] = np.indices(shape, sparse=True)[axis]
        seen: NDArray[np.intp] = np.broadcast_to(feature, shape).ravel()[source]
        if not all((seen == _along(seen, each)).all() for each in layer_axes):
            continue
        others = tuple(each for each in range(examples.ndim) if each != 1 + axis)
        low, high = examples.min(others)[feature], examples.max(others)[feature]
        centre = (low + high) / 2 * centred
        radius = np.maximum(high - centre, centre - low)
        if radius.any():  # A feature that never varied gets the range of a typical one.
            radius = np.where(radius > 0, radius, np.median(radius[radius > 0]))
            found.append((np.broadcast_to(centre, shape), np.broadcast_to(radius, shape)))
    return min(found, key=lambda ranges: np.log(ranges[1]).mean(), default=None)


def _with_scaled_input(model: Model, layer: Node, centre: Floats, radius: Floats) -> Model:
    """Change the layer's weights and bias so that it takes `(x - centre) / radius` in place of x."""
    weights, centre, radius = model.constants[layer.inputs[1]].astype(np.float64), centre.ravel(), radius.ravel()
    if layer.kind == "Conv":
        groups, ones = layer.attributes.get("group", 1), (1,) * (weights.ndim - 2)
        centre, radius = (
            each.reshape(groups, -1, *ones).repeat(len(weights) // groups, axis=0) for each in (centre, radius)
        )
        bias = (weights * centre).reshape(len(weights), -1).sum(axis=1).reshape(-1, *ones)
    elif layer.attributes.get("transB"):
        bias = weights @ centre
    else:
        bias, radius = centre @ weights, radius[:, np.newaxis]
    name = f"{layer.name}/scaled weights"
    scaled = replace(layer, inputs=(layer.inputs[0], name, *layer.inputs[2:]))
    model = model.with_constants({name: (weights * radius).astype(np.float32)})
    return _replaced(model, layer, scaled, {"Add": layer.attributes.get("alpha", 1.0) * bias})


def _replaced(model: Model, old: Node, new: Node, arithmetic: Mapping[str, Floats]) -> Model:
    """Put `new` in the place of `old`, followed by arithmetic with constants, which later folds into its weights."""
    stem = f"{old.name}/{'/'.join(arithmetic)}"
    values = [*(f"{stem}/before {kind}" for kind in arithmetic), old.outputs[0]]
    constants = {f"{stem}/{kind} operand": each.astype(np.float32) for kind, each in arithmetic.items()}
    nodes = [replace(new, outputs=(values[0],))]
    for step, (kind, constant) in enumerate(zip(arithmetic, constants, strict=True)):
        nodes.append(Node(f"{stem}/{step}", kind, (values[step], constant), (values[step + 1],), {}))
    model, at = model.with_constants(constants), model.nodes.index(old)
    shapes = model.shapes | dict.fromkeys(values, model.shapes[old.outputs[0]])
    types = model.types | dict.fromkeys(values, TensorProto.FLOAT)
    return replace(model, nodes=[*model.nodes[:at], *nodes, *model.nodes[at + 1 :]], shapes=shapes, types=types)


def _indices(shape: tuple[int, ...]) -> NDArray[np.intp]:
    return np.arange(math.prod(shape)).reshape(shape)


def _along(values: NDArray, axis: int) -> NDArray:
    """The first line of values along an axis, with the other axes kept at length 1."""
    return values[tuple(slice(None if each == axis % values.ndim else 1) for each in range(values.ndim))]
