"""Builds a graph one operator at a time, working out shapes and checking each step."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from drivewatch.codegen.graph import Graph, Op, Reshape, Tensor
from drivewatch.codegen.interpreter import evaluate
from drivewatch.codegen.shapes import Shape, output_shape
from drivewatch.codegen.verifier import verify_op

Quantization = tuple[float, int]
"""A scale and a zero point."""


def quantization_of(tensor: Tensor) -> Quantization:
    return tensor.scale, tensor.zero_point


class Builder:
    def __init__(self) -> None:
        self.ops: list[Op] = []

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
        verify_op(op)
        constants = [tensor.data[np.newaxis] for tensor in inputs if tensor.data is not None]
        if len(constants) == len(inputs):
            return replace(op.output, data=evaluate(op, constants).reshape(op.output.shape))
        self.ops.append(op)
        return op.output

    def reshape(self, name: str, tensor: Tensor, shape: Iterable[int]) -> Tensor:
        shape = tuple(shape)
        return tensor if shape == tensor.shape else self.add(Reshape, name, tensor, shape=shape)

    def graph(self, inputs: Iterable[Tensor], outputs: Iterable[Tensor]) -> Graph:
        return Graph(tuple(inputs), tuple(outputs), tuple(self.ops))
