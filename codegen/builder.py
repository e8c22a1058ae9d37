"""Builds a graph one operator at a time, working out shapes and checking each step."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from drivewatch.codegen.graph import Graph, Op, Reshape, Tensor
from drivewatch.codegen.interpreter import evaluate
from drivewatch.codegen.shapes import Shape, output_shape, require
from drivewatch.codegen.verifier import MAX_TOTAL_VALUES, verify_op

Quantization = tuple[float, int]
"""A scale and a zero point."""


def quantization_of(tensor: Tensor) -> Quantization:
    return tensor.scale, tensor.zero_point


def quantization_for(low: float, high: float) -> Quantization:
    """Return the finest quantization that spans these real values and zero."""
    low, high = min(low, 0.0), max(high, 0.0)
    require(math.isfinite(high - low), "its values are not all finite")
    scale = float(np.float32((high - low) / 255 or 1))
    return scale, min(round(-low / scale) - 128, 127)


def index_quantization(length: int) -> Quantization:
    """An index into up to 128 values is its own int8 value."""
    return 1.0, 0 if length <= 128 else -128


def real_range(quantization: Quantization) -> tuple[float, float]:
    scale, zero_point = quantization
    return (-128 - zero_point) * scale, (127 - zero_point) * scale


def spanning(quantizations: Iterable[Quantization]) -> Quantization:
    """The finest quantization that holds the ranges of all these."""
    lows, highs = zip(*map(real_range, distinct := set(quantizations)), strict=True)
    return quantization_for(min(lows), max(highs)) if len(distinct) > 1 else distinct.pop()


def constant(name: str, real: ArrayLike, quantization: Quantization | None = None) -> Tensor:
    values = np.asarray(real, np.float64)
    scale, zero_point = quantization or quantization_for(values.min(), values.max())
    data = np.array(np.clip(np.rint(values / scale) + zero_point, -128, 127), np.int8)
    return Tensor(name, data.shape, scale, zero_point, data)


class Builder:
    def __init__(self) -> None:
        self.ops: list[Op] = []
        self._folded_values = 0

    def add(
        self,
        cls: type[Op],
        name: str,
        *inputs: Tensor,
        quantization: Quantization | None = None,
        shape: Shape | None = None,
        **fields: Any,
    ) -> Tensor:
        """Append an operator and return its output, which is by default quantized like the first input.

        An operator on constants is evaluated, and gives a constant.
        """
        output = Tensor(name, (), *(quantization or quantization_of(inputs[0])))
        op = cls(name=name, inputs=inputs, output=output, **fields)
        op = replace(op, output=replace(output, shape=output_shape(op) if shape is None else shape))
        self.check(op)
        constants = [tensor.data[np.newaxis] for tensor in inputs if tensor.data is not None]
        if len(constants) == len(inputs):
            self._folded_values += math.prod(op.output.shape)
            require(self._folded_values <= MAX_TOTAL_VALUES, f"the constants come to over {MAX_TOTAL_VALUES:,} values")
            if (data := self.fold(op, constants)) is not None:
                return replace(op.output, data=data.reshape(op.output.shape))
        self.ops.append(op)
        return op.output

    def check(self, op: Op) -> None:
        verify_op(op)

    def fold(self, op: Op, constants: list[NDArray]) -> NDArray | None:
        return evaluate(op, constants)

    def reshape(self, name: str, tensor: Tensor, shape: Iterable[int]) -> Tensor:
        shape = tuple(shape)
        return tensor if shape == tensor.shape else self.add(Reshape, name, tensor, shape=shape)

    def graph(self, inputs: Iterable[Tensor], outputs: Iterable[Tensor]) -> Graph:
        return Graph(tuple(inputs), tuple(outputs), tuple(self.ops))
