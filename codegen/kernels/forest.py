"""The kernels that rank features among their thresholds, and that walk an ensemble of decision trees."""

import numpy as np
from numpy.typing import NDArray

from drivewatch.codegen.graph import FLOAT_BYTES, Forest, Rank
from drivewatch.codegen.interpreter.operators import float_order
from drivewatch.codegen.layers import WORD, Buffer, Layer, Window

_SPLIT_CYCLES, _TREE_CYCLES, _SUM_CYCLES, _OUTPUT_CYCLES = 18, 14, 8, 16
_RANK_CYCLES, _SEARCH_CYCLES = 36, 100


def rank(op: Rank, source: Buffer, target: Buffer) -> Layer:
    rows = target.size // len(op.features)
    cycles = _RANK_CYCLES * len(op.features) + _SEARCH_CYCLES * len(np.unique(op.features))
    tables = {"offsets": _narrow(FLOAT_BYTES * op.features), "starts": _narrow(op.starts)}
    return Layer(
        name=op.name,
        rows=rows,
        inputs=(Window.rows_of(source, rows),),
        output=Window.rows_of(target, rows),
        kernel="rank",
        why=f"it finds each float among its thresholds, of {len(op.thresholds):,} in all, so that no split is rounded",
        template="rank",
        values=tables | {"thresholds": float_order(op.thresholds)},
        cycles=lambda count: 20 + count * cycles,
    )


def forest(op: Forest, source: Buffer, target: Buffer) -> Layer:
    rows, width = target.size // len(op.bias), op.leaves.shape[1]
    splits = _longest_paths(op)
    cycles = _SPLIT_CYCLES * splits + len(op.roots) * (_TREE_CYCLES + _SUM_CYCLES * width)
    tables = {name: _narrow(getattr(op, name)) for name in ("roots", "targets", "features", "children", "leaves")}
    return Layer(
        name=op.name,
        rows=rows,
        inputs=(Window.rows_of(source, rows),),
        output=Window.rows_of(target, rows),
        kernel="forest",
        why=f"it walks each tree from a table; the cycles are for the longest paths, of {splits:,} splits in all",
        template="forest",
        values={"op": op, "tables": tables, "width": width},
        cycles=lambda count: 20 + count * (cycles + _OUTPUT_CYCLES * len(op.bias)),
        scratch_bytes=WORD * len(op.bias),
    )


def _longest_paths(op: Forest) -> int:
    """The sum of the trees' depths."""
    depths = [0] * (len(op.features) + len(op.leaves))
    for node, (left, right) in reversed(list(enumerate(op.children.tolist()))):
        depths[node] = 1 + max(depths[left], depths[right])
    return sum(depths[root] for root in op.roots)


def _narrow(values: NDArray[np.integer]) -> NDArray[np.unsignedinteger]:
    return values.astype(np.min_scalar_type(values.max(initial=0)))
