"""Rewrites that remove the clutter of exporters and change no output bit."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from drivewatch.codegen.builder import quantization_of
from drivewatch.codegen.graph import Conv, Graph, Op, Pad, Reshape, Tensor, Transpose
from drivewatch.codegen.shapes import Shape, squeezed

Producers = dict[Tensor, Op]


def simplify(graph: Graph) -> Graph:
    """Merge runs of reshapes and of transposes, move padding into convolutions, and drop what no output needs.

    Each output of the result is a tensor of its own, made by an operator.
    """
    for rule in (_merge_transposes, _merge_reshapes, _absorb_padding):
        graph = _rewrite(graph, rule)
    return _separate_outputs(prune(graph))


def prune(graph: Graph) -> Graph:
    needed, ops = set(graph.outputs), []
    for op in reversed(graph.ops):
        if op.output in needed:
            ops.append(op)
            needed.update(op.inputs)
    return replace(graph, ops=tuple(reversed(ops)))


def _rewrite(graph: Graph, rule: Callable[[Op, Producers], list[Op]]) -> Graph:
    """Replace each operator by what the rule makes of it, and bypass reshapes that change nothing."""
    producers: Producers = {}
    same: dict[Tensor, Tensor] = {}

    def bypassed(op: Op) -> Op:
        return replace(op, inputs=tuple(same.get(tensor, tensor) for tensor in op.inputs))

    for original in graph.ops:
        for op in map(bypassed, rule(bypassed(original), producers)):
            source = op.inputs[0]
            alike = source.shape == op.output.shape and quantization_of(source) == quantization_of(op.output)
            if isinstance(op, Reshape) and alike and op.output not in graph.outputs:
                same[op.output] = source
            else:
                producers[op.output] = op
    return replace(graph, ops=tuple(producers.values()))


def _merge_transposes(op: Op, producers: Producers) -> list[Op]:
    if not isinstance(op, Transpose):
        return [op]
    if isinstance(before := producers.get(op.inputs[0]), Transpose):
        op = replace(op, inputs=before.inputs, permutation=tuple(before.permutation[i] for i in op.permutation))
    moved = [axis for axis in op.permutation if op.inputs[0].shape[axis] > 1]
    return [Reshape(name=op.name, inputs=op.inputs, output=op.output) if moved == sorted(moved) else op]


def _merge_reshapes(op: Op, producers: Producers) -> list[Op]:
    before = producers.get(op.inputs[0])
    return [replace(op, inputs=before.inputs) if isinstance(op, Reshape) and isinstance(before, Reshape) else op]


def _absorb_padding(op: Op, producers: Producers) -> list[Op]:
    """Pad -> Conv, also with the reshape between them that makes a 1-D signal an image."""
    image = op.inputs[0]
    reshape = pad = producers.get(image)
    if isinstance(reshape, Reshape) and squeezed(reshape.inputs[0].shape) == squeezed(image.shape):
        pad = producers.get(reshape.inputs[0])
    if not (isinstance(op, Conv) and isinstance(pad, Pad) and pad.value == image.zero_point):
        return [op]
    pairs = iter(pair for pair, size in zip(pad.padding, pad.output.shape, strict=True) if size > 1)
    batch, rows, columns, channels = padding = [next(pairs) if size > 1 else (0, 0) for size in image.shape]
    if any(batch + channels):
        return [op]
    shape: Shape = tuple(size - sum(pair) for size, pair in zip(image.shape, padding, strict=True))
    unpadded = replace(image, shape=shape)
    (top, bottom), (left, right) = op.padding
    total = (top + rows[0], bottom + rows[1]), (left + columns[0], right + columns[1])
    return [
        Reshape(name=image.name, inputs=pad.inputs, output=unpadded),
        replace(op, inputs=(unpadded,), padding=total),
    ]


def _separate_outputs(graph: Graph) -> Graph:
    uses = Counter(graph.inputs)
    ops, outputs = list(graph.ops), []
    for tensor in graph.outputs:
        if uses[tensor]:
            ops.append(Reshape(name=tensor.name, inputs=(tensor,), output=replace(tensor)))
        outputs.append(ops[-1].output if uses[tensor] else tensor)
        uses[tensor] += 1
    return Graph(graph.inputs, tuple(outputs), tuple(ops))
