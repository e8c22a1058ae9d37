"""Codes float features by their rank among the thresholds of trees, so that int8 comparisons decide as floats would."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from drivewatch.codegen.graph import FLOAT_BYTES, Graph, Rank, Tensor
from drivewatch.codegen.interpreter import evaluate

Singles = NDArray[np.float32]

COLUMN_THRESHOLDS = 255
"""An int8 can count so many. A feature with more gets several columns."""


@dataclass(frozen=True)
class Ranks:
    """The int8 columns that an input of floats becomes."""

    width: int
    """The number of features."""
    columns: Sequence[tuple[int, Singles]]
    """Each column's feature, and its thresholds."""

    def coded(self, examples: NDArray) -> Singles:
        op = self._op(Tensor("ranks", (1, len(self.columns)), 1.0, 0))
        floats = np.ascontiguousarray(examples, "<f4").reshape(len(examples), 1, -1)
        return evaluate(op, [floats.view(np.int8)]).astype(np.float32)

    def prepended(self, graph: Graph, columns: Tensor) -> Graph:
        """The graph that takes the floats, from one that takes the columns."""
        op = self._op(columns)
        inputs = tuple(op.inputs[0] if each is columns else each for each in graph.inputs)
        return replace(graph, inputs=inputs, ops=(op, *graph.ops))

    def _op(self, output: Tensor) -> Rank:
        features, thresholds = zip(*self.columns, strict=True)
        return Rank(
            name=output.name,
            inputs=(Tensor(output.name, (1, FLOAT_BYTES * self.width), 1.0, 0),),
            output=output,
            features=np.array(features, np.int32),
            starts=np.cumsum([0, *map(len, thresholds)], dtype=np.int32),
            thresholds=np.concatenate(thresholds, dtype=np.float32),
        )


@np.errstate(over="ignore", invalid="ignore")
def before_scalers(thresholds: NDArray, scalers: Sequence[tuple[float, float]]) -> tuple[Singles, bool]:
    """The raw feature's thresholds that decide alike, and whether its sides are swapped.

    Each scaler is a gain and an offset, and rounds to float32. A feature of few values often lies on a threshold, so
    the last bit matters.
    """
    limits, sign, down = thresholds.astype(np.float32), 1.0, np.float32(-np.inf)
    for gain, offset in reversed(scalers):  # The condition is sign * value <= limit.
        slope, shift = np.float64(abs(gain)), np.float64(sign * offset)
        rounds_up_from = (limits.astype(np.float64) + np.nextafter(limits, -down)) / 2
        nearest = ((rounds_up_from - shift) / slope).astype(np.float32)
        too_large = (nearest * slope + shift).astype(np.float32) > limits
        limits, sign = np.where(too_large, np.nextafter(nearest, down), nearest), sign * np.sign(gain)
    return (limits, False) if sign > 0 else (np.nextafter(-limits, down), True)
