"""Sums over vectors by their distance, as in a radial support vector machine or in nearest neighbours.

Such a sum passes through calibration as plain ONNX nodes, and is then found again and computed as one layer.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drivewatch.codegen.builder import Quantization
from drivewatch.codegen.graph import FOREST_SHIFT, VECTOR_BITS
from drivewatch.codegen.importers.onnx_file import Model, Node
from drivewatch.codegen.importers.trees import Floats
from drivewatch.codegen.shapes import require

_RADIAL = ["Sub", "Mul", "MatMul", "Exp", "Reshape", "Gemm"]
_NEAREST = ["Sub", "Mul", "MatMul", "TopK", "Gather", "Reshape", "Gemm"]


@dataclass(frozen=True)
class Vectors:
    """The result is `bias` plus the weights of the `nearest` points, or of all by exp(-gamma * distance ** 2)."""

    points: Floats
    weights: Floats
    """The values [points, outputs]."""
    bias: Floats
    gamma: float = 1.0
    nearest: int = 0

    def spelled(self, add: Callable[..., str], x: str) -> str:
        """Add the nodes. The points are centred first, since an int8 range must hold zero."""
        centre, outputs = (self.points.min(axis=0) + self.points.max(axis=0)) / 2, len(self.bias)
        differences = add("Sub", add("Sub", x, centre), self.points - centre)
        exponents = add("MatMul", add("Mul", differences, differences), np.full((len(centre), 1), -self.gamma))
        if self.nearest:
            terms = add("Gather", self.weights, add("TopK", exponents, [self.nearest], axis=0))
            return add("Gemm", add("Reshape", terms, [1, -1]), np.tile(np.eye(outputs), (self.nearest, 1)), self.bias)
        return add("Gemm", add("Reshape", add("Exp", exponents), [1, -1]), self.weights, self.bias)

    @staticmethod
    def starting_at(model: Model, first: Node) -> tuple[Vectors, list[Node]] | None:
        """The sum that `spelled` has written from this node on, and its nodes."""
        nodes = [first]
        while nodes[-1].kind != "Gemm" and len(nodes) < len(_NEAREST):
            if not (following := model.sole_consumer(nodes[-1].outputs[-1])):
                return None
            nodes.append(following)
        kinds = [node.kind for node in nodes]
        constants: Sequence[Any] = [model.constants.get(name) for node in nodes for name in node.inputs]
        found = [each for each in constants if each is not None]
        if kinds not in (_RADIAL, _NEAREST) or len(found) != len(nodes) - 1 + (kinds == _NEAREST):
            return None
        points, gammas, *_, last, bias = found
        plain = nodes[-1].attributes == {} and len(set(nodes[1].inputs)) == 1 and first.inputs[1] in model.constants
        rows = points.ndim == 2 and model.shapes[first.inputs[0]] == (1, points.shape[1]) == gammas.shape[::-1]
        if not (plain and rows and gammas.max() == gammas.min() < 0):
            return None
        weights, nearest = (last, 0) if kinds == _RADIAL else (found[3], found[2].item())
        return Vectors(points, weights, np.resize(bias, weights.shape[1]), -float(gammas.max()), nearest), nodes

    def outliers(self) -> Floats | None:
        """For a one-class machine, the corners of a box outside which its result is always below zero."""
        if self.nearest or len(self.bias) > 1 or self.weights.min() < 0 or self.bias[0] >= 0:
            return None
        reach = math.sqrt(math.log(max(-2 * self.weights.sum() / self.bias[0], 1)) / self.gamma)
        return np.stack([self.points.min(axis=0) - reach, self.points.max(axis=0) + reach])

    def quantized(self, source: Quantization, target: Quantization) -> dict[str, Any]:
        """The fields of a `Proximity` from and to tensors of these quantizations."""
        weights, bias = self.weights.astype(np.float64) / target[0], self.bias.astype(np.float64) / target[0]
        room = 2**30 / max((np.abs(bias) + np.abs(weights).sum(axis=0)).max(), 1)
        require(room >= 2, "its weights are too large for its output's scale; train it with a smaller C")
        shift = min(int(math.log2(room)), FOREST_SHIFT)
        # A vector adds to few outputs: those of its own class.
        targets: NDArray = (weights == 0).argsort(axis=1, kind="stable")[
            :, : np.count_nonzero(weights, axis=1).max() or 1
        ]
        vectors = np.rint((self.points / source[0] + source[1]) * 2**VECTOR_BITS)
        return {
            "vectors": vectors.clip(-(2**15), 2**15 - 1).astype(np.int16),
            "targets": targets.astype(np.int32),
            "weights": np.rint(np.take_along_axis(weights, targets, axis=1) * 2**shift).astype(np.int32),
            "bias": np.rint(bias * 2**shift).astype(np.int32),
            "shift": shift,
            "nearest": self.nearest,
            "decay": float(np.float32(self.gamma * source[0] ** 2 / math.log(2))),
        }
