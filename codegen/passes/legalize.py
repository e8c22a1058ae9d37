"""Spells out, in plainer operators, the rare forms that no kernel takes."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from drivewatch.codegen.graph import Concat, Conv, Graph, Op, Pad, Pool, Reduce, Slice, Tensor, Transpose
from drivewatch.codegen.kernels import cmsis
from drivewatch.codegen.kernels.geometry import Geometry
from drivewatch.codegen.passes.channels import select_outputs


def legalize(graph: Graph, use_cmsis: bool) -> Graph:
    rules: list[Callable[[Op], Iterator[Op]]] = [_split_batch, _join_reduced_axes]
    for rule in rules + [_pad_columns, _split_groups] * use_cmsis:
        graph = replace(graph, ops=tuple(new for op in graph.ops for new in rule(op)))
    return graph


def _split_batch(op: Op) -> Iterator[Op]:
    if isinstance(op, Conv | Pool) and op.output.shape[0] > 1:
        yield from _in_parts(op, 0, [op] * op.output.shape[0])
    else:
        yield op


def _split_groups(op: Op) -> Iterator[Op]:
    if isinstance(op, Conv) and 1 < op.groups < op.inputs[0].shape[-1]:
        size = len(op.weights) // op.groups
        parts = [select_outputs(op, range(first, first + size)) for first in range(0, len(op.weights), size)]
        yield from _in_parts(op, 3, [replace(part, groups=1) for part in parts])
    else:
        yield op


def _in_parts(op: Op, axis: int, parts: list[Op]) -> Iterator[Op]:
    """Each of `parts` gets an equal share of the input and of the output."""
    source = op.inputs[0]
    share = source.shape[axis] // len(parts)
    outputs = []
    for index, part in enumerate(parts):
        ranges = tuple(
            range(index * share, (index + 1) * share) if a == axis else range(n) for a, n in enumerate(source.shape)
        )
        piece = _resized(source, axis, share)
        outputs.append(_resized(op.output, axis, op.output.shape[axis] // len(parts)))
        yield Slice(name=op.name, inputs=(source,), output=piece, ranges=ranges)
        yield replace(part, inputs=(piece,), output=outputs[-1])
    yield Concat(name=op.name, inputs=tuple(outputs), output=op.output, axis=axis)


def _pad_columns(op: Op) -> Iterator[Op]:
    if isinstance(op, Conv) and not cmsis.takes_padding(Geometry.of(op)):
        source, (rows, columns) = op.inputs[0], op.padding
        padded = _resized(source, 2, source.shape[2] + sum(columns))
        padding = (0, 0), (0, 0), columns, (0, 0)
        yield Pad(name=op.name, inputs=(source,), output=padded, padding=padding, value=source.zero_point)
        op = replace(op, inputs=(padded,), padding=(rows, (0, 0)))
    yield op


def _join_reduced_axes(op: Op) -> Iterator[Op]:
    if isinstance(op, Reduce):
        source = op.inputs[0]
        long_axes = [axis for axis in op.axes if source.shape[axis] > 1]
        kept = [axis for axis in range(len(source.shape)) if axis not in op.axes]
        if long_axes and any(long_axes[0] < axis < long_axes[-1] and source.shape[axis] > 1 for axis in kept):
            order = (*kept, *op.axes)
            moved = replace(source, shape=tuple(source.shape[axis] for axis in order))
            yield Transpose(name=op.name, inputs=(source,), output=moved, permutation=order)
            op = replace(op, inputs=(moved,), axes=tuple(range(len(kept), len(order))))
    yield op


def _resized(tensor: Tensor, axis: int, length: int) -> Tensor:
    return replace(tensor, shape=(*tensor.shape[:axis], length, *tensor.shape[axis + 1 :]))
