"""The kernels of decision trees, support vector machines and nearest neighbours."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from drivewatch.codegen.graph import FLOAT_BYTES, VECTOR_BITS, Forest, Op, Proximity, Rank
from drivewatch.codegen.interpreter import estimators
from drivewatch.codegen.layers import WORD, Buffer, Layer, Window

_SPLIT_CYCLES, _TREE_CYCLES, _SUM_CYCLES, _OUTPUT_CYCLES = 18, 14, 8, 16
_RANK_CYCLES, _SEARCH_CYCLES = 20, 100
_DISTANCE_CYCLES, _SHARE_CYCLES, _KEEP_CYCLES, _WEIGHT_CYCLES = 12, 110, 60, 20


def rank(op: Rank, source: Buffer, target: Buffer) -> Layer:
    why = f"it finds each float among its thresholds, of {len(op.thresholds):,} in all, so that no split is rounded"
    cycles = _RANK_CYCLES * len(op.features) + _SEARCH_CYCLES * len(np.unique(op.features))
    values = {"offsets": _narrow(FLOAT_BYTES * op.features), "starts": _narrow(op.starts)}
    return _layer(op, source, target, why, cycles, values | {"thresholds": estimators.float_order(op.thresholds)})


def forest(op: Forest, source: Buffer, target: Buffer) -> Layer:
    splits, width = _longest_paths(op), op.leaves.shape[1]
    why = f"it walks each tree from a table; the cycles are for the longest paths, of {splits:,} splits in all"
    cycles = _SPLIT_CYCLES * splits + len(op.roots) * (_TREE_CYCLES + _SUM_CYCLES * width)
    tables = {name: _narrow(getattr(op, name)) for name in ("roots", "targets", "features", "children", "leaves")}
    layer = _layer(op, source, target, why, cycles, {"tables": tables, "width": width})
    return replace(layer, scratch_bytes=WORD * len(op.bias))


def proximity(op: Proximity, source: Buffer, target: Buffer) -> Layer:
    (count, width), why = op.weights.shape, f"it measures the distance to each of {len(op.vectors):,} vectors"
    weighing = _WEIGHT_CYCLES * width * (op.nearest or count) + (_KEEP_CYCLES if op.nearest else _SHARE_CYCLES) * count
    values = {"targets": _narrow(op.targets), "vector_bits": VECTOR_BITS, "radial": estimators}
    layer = _layer(op, source, target, why, _DISTANCE_CYCLES * op.vectors.size + weighing, values)
    return replace(layer, scratch_bytes=WORD * (len(op.bias) + 2 * op.nearest))


def _layer(op: Op, source: Buffer, target: Buffer, why: str, cycles: int, values: Mapping[str, object]) -> Layer:
    """A layer that works along the last axis. The `cycles` are those of a row, apart from storing its outputs."""
    kernel, outputs = type(op).__name__.lower(), op.output.shape[-1]
    rows = target.size // outputs
    return Layer(
        name=op.name,
        rows=rows,
        inputs=(Window.rows_of(source, rows),),
        output=Window.rows_of(target, rows),
        kernel=kernel,
        why=why,
        template=kernel,
        values={"op": op, **values},
        cycles=lambda count: 20 + count * (cycles + _OUTPUT_CYCLES * outputs),
    )


def _longest_paths(op: Forest) -> int:
    """The sum of the trees' depths."""
    depths = [0] * (len(op.features) + len(op.leaves))
    for node, (left, right) in reversed(list(enumerate(op.children.tolist()))):
        depths[node] = 1 + max(depths[left], depths[right])
    return sum(depths[root] for root in op.roots)


def _narrow(values: NDArray[np.integer]) -> NDArray[np.unsignedinteger]:
    return values.astype(np.min_scalar_type(values.max(initial=0)))
