"""The state that the conversion of each ONNX node reads and adds to."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from drivewatch.codegen.builder import Builder, Quantization, constant, quantization_of, real_range, spanning
from drivewatch.codegen.graph import Op, Tensor, Unary
from drivewatch.codegen.importers import onnx_lookahead as lookahead
from drivewatch.codegen.importers.onnx_file import Model, Node
from drivewatch.codegen.importers.onnx_views import View
from drivewatch.codegen.importers.problems import BlockedError, UnsupportedError

_ACTIVATIONS = {(0.0, math.inf): "relu", (0.0, 6.0): "relu6", (-1.0, 1.0): "relu_n1_to_1"}
_ANY_QUANTIZATION = (1 / 16, 0)


class Converter:
    def __init__(self, model: Model, rehearsal: bool) -> None:
        self.model = model
        self.rehearsal = rehearsal
        """Whether missing scales are made up. A float model is converted that way to find its unsupported layers."""
        self.builder = Builder()
        self.views: dict[str, View] = {}
        self.fused: set[Node] = set()

    def view(self, name: str) -> View:
        if name in self.model.constants:
            return View.plain(self._constant(name))
        if name not in self.views:
            raise BlockedError
        return self.views[name]

    def stand_in_for_missing(self, names: Iterable[str]) -> None:
        """After a failure, make up these values, so that later layers can still be judged."""
        for name in names:
            if name not in self.views and self.model.shapes.get(name):
                self.views[name] = View.plain(Tensor(name, self.model.shapes[name], *_ANY_QUANTIZATION))

    def quantization(self, name: str, default: Quantization | None = None) -> Quantization:
        """Choose the quantization of a value about to be computed. `default` must span all that the value can be."""
        found = lookahead.quantization_ahead(self.model, name) or default
        if found is None and not self.rehearsal:
            raise UnsupportedError(f"no QuantizeLinear gives {name!r} a scale; quantize it too, or use --calibrate")
        return found or _ANY_QUANTIZATION

    def product_quantization(self, name: str, finest: float) -> Quantization:
        """The same for a sum of products. A scale that is made up is at least the `finest` that cannot overflow."""
        made_up = 2.0 ** math.ceil(math.log2(max(finest, _ANY_QUANTIZATION[0]))), 0
        return self.quantization(name, made_up if self.rehearsal else None)

    def fuse(self, node: Node) -> str:
        """Mark a later node as fused into the current layer, and return the name of its output."""
        self.fused.add(node)
        return node.outputs[0]

    def fuse_activation(self, name: str) -> tuple[str, str]:
        """Fuse a following clamp that a layer can do itself. Return the name of the value after it, and its kind."""
        node = self.model.sole_consumer(name)
        if node and (bounds := lookahead.clip_bounds(self.model, node)) in _ACTIVATIONS:
            return self.fuse(node), _ACTIVATIONS[bounds]
        return name, "none"

    def apply(self, cls: type[Op], name: str, view: View, **fields: Any) -> View:
        """Add an operator that leaves the order of the axes alone."""
        return replace(view, tensor=self.builder.add(cls, name, view.tensor, **fields))

    def requantized(self, name: str, view: View, quantization: Quantization) -> View:
        if quantization_of(view.tensor) == quantization:
            return view
        return self.apply(Unary, name, view, kind="requantize", quantization=quantization)

    def on_one_scale(self, name: str, views: list[View]) -> list[View]:
        """Bring values to the scale of the value `name`, which is made of theirs."""
        quantization = self.quantization(name, spanning(quantization_of(view.tensor) for view in views))
        return [self.requantized(f"{view.tensor.name}/rescaled", view, quantization) for view in views]

    def _constant(self, name: str) -> Tensor:
        """Quantize a constant, with the model's own scale if that fits int8."""
        values: NDArray = self.model.constants[name]
        steps = self.model.steps.get(name)
        if values.dtype == bool:
            return constant(name, values, (1.0, 0))
        if steps is None or steps.min() != steps.max():
            return constant(name, values)
        scale = float(steps.max())
        quantization = scale, -128 - min(round(values.min() / scale), 0)
        fits = quantization[1] <= 127 and values.max() < real_range(quantization)[1] + scale / 2
        return constant(name, values, quantization if fits else None)
