"""Measures how well a quantized graph agrees with the model that it was made from, and says where that is poor."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drivewatch.codegen import edges, interpreter, scales
from drivewatch.codegen.builder import quantization_of
from drivewatch.codegen.graph import ArgMax, Graph, Tensor
from drivewatch.codegen.shapes import squeezed

Floats = NDArray[np.float64]

MAX_ERROR = 0.1
"""The largest RMS error of a feature, as a share of its spread, and of an autoencoder's reconstruction error."""
MAX_CHECKED_ERROR = 0.2
"""The same for an output that has a further check: class scores of their classes, and a signal of its whole error."""
MAX_CHANGED_CLASSES = 0.05
"""The largest share of examples that may change their class. Two standard errors are allowed on top, for chance."""
_SCORE_SPREAD = 0.5
"""The spread against which probabilities and logits are judged, even if the examples hardly move them."""
_UNDECIDED = 0.1
"""A class that leads by less than this share of that spread is a tie, which rounding may settle either way."""
_ALIKE = 8
"""The scores of a classifier have spreads within this ratio of each other."""
_RECONSTRUCTION = (1e-4, 0.7)
"""An autoencoder's output differs from its input by a share of the input's spread within these bounds."""
_SIGNAL_VALUES = 16
"""An output of at least this size, and of an input's shape, is not taken for class scores."""
_IF_NOT_SCORES = " (if its values are not class scores, export each as an output of its own)"


@dataclass(frozen=True)
class OutputAgreement:
    name: str
    error: float
    """The RMS error of the worst feature, as a share of that feature's spread. For labels, the share that change."""
    same_class: float | None
    """For an output that looks like class scores, the share of examples whose class is unchanged."""
    reconstruction_error_change: float | None
    """For an autoencoder, how much its anomaly score changes, as a share of that score."""
    faults: list[str]
    """What is poor, in words."""

    @property
    def worst_error(self) -> float:
        return max(self.error, self.reconstruction_error_change or 0)


@dataclass(frozen=True)
class Reference:
    """Real inputs and the outputs that the original model gives for them. The first axis counts examples."""

    inputs: Sequence[Floats]
    outputs: Sequence[Floats]
    least_spreads: Sequence[Floats] | None = None
    """For made-up inputs, which may hardly move the outputs and say nothing of classes: a spread for each output."""

    def compare(self, graph: Graph, part: slice) -> list[OutputAgreement]:
        """Run the graph on a part of the examples. The outputs' spreads are taken from all of them."""
        values = [edges.quantize(graph, t, x[part]) for t, x in zip(graph.inputs, self.inputs, strict=True)]
        seen = [edges.dequantize(graph, t, x) for t, x in zip(graph.inputs, values, strict=True)]
        return [
            self._compare_output(graph, index, edges.dequantize(graph, graph.outputs[index], ours), seen, part)
            for index, ours in enumerate(interpreter.run(graph, values))
        ]

    def ranks_classes(self, graph: Graph, index: int) -> bool:
        """Whether firmware may be comparing this output's int8 values with each other, which needs one scale."""
        rows = _rows(self.outputs[index])
        scores = _are_scores(rows) and not self._is_signal(index) and np.ptp(rows.argmax(axis=1)) > 0
        return bool(scores) or _are_probabilities(graph, graph.outputs[index])

    def _compare_output(
        self, graph: Graph, index: int, ours: Floats, seen: list[Floats], part: slice
    ) -> OutputAgreement:
        tensor, outputs = graph.outputs[index], self.outputs[index]
        real, all_rows = outputs[part], _rows(outputs)
        whole = np.array_equal(outputs, np.rint(outputs))
        if whole and tensor.scale <= 1 and tensor not in graph.feature_scales:  # These are indices or truth values.
            changed = np.abs(ours - real) >= min(0.5, 8 * tensor.scale)
            same = 1 - float(changed.mean())
            faults = [f"only {same:.1%} of its values stay the same"] if _too_many(changed.sum(), real.size) else []
            return OutputAgreement(tensor.name, 1 - same, same, None, faults)
        probabilities, source = _are_probabilities(graph, tensor), self._reconstructed(index)
        scores = not self._is_signal(index) and all_rows.ndim == 2 and (probabilities or _are_scores(all_rows))
        score_spread = _SCORE_SPREAD if probabilities else min(_SCORE_SPREAD, float(outputs.std())) * scores
        spread = np.maximum(_spread(outputs), score_spread)
        if source is not None:  # An autoencoder may hardly move a feature, so the input's spread counts too.
            spread = np.maximum(spread, _spread(self.inputs[source]).reshape(spread.shape))
        if self.least_spreads:
            spread, scores, source = np.maximum(spread, self.least_spreads[index]), False, None
        # An example far outside the usual range is judged against its own distance.
        spread = np.maximum(spread, np.abs(real - np.median(outputs, axis=0)))
        error, whole_error = _worst_ratio(ours - real, spread), _rms(ours - real) / _rms(spread)
        faults, same_class, change = [], None, None
        classifies = probabilities or any(isinstance(op, ArgMax) for op in graph.ops)
        limit = MAX_CHECKED_ERROR if (scores and classifies) or all_rows.ndim > 2 else MAX_ERROR
        if math.isnan(error) or error > limit:
            faults.append(f"its error is {error:.1%} of its spread (the limit is {limit:.0%})")
        elif all_rows.ndim > 2 and whole_error > MAX_ERROR:
            faults.append(f"its error as a whole is {whole_error:.1%} of its spread (the limit is {MAX_ERROR:.0%})")
        if scores:
            separately = probabilities and not np.allclose(all_rows.sum(axis=1), 1, atol=1e-3)
            lead = _lost_lead(_rows(real), _rows(ours), separately)
            same_class = float(np.mean(lead == 0))
            if _too_many((lead > _UNDECIDED * score_spread).sum(), len(lead)):
                faults.append(f"only {same_class:.1%} of the examples keep their class{_IF_NOT_SCORES}")
        if source is not None:
            unit = _spread(self.inputs[source])
            before, after = _distance(real, self.inputs[source][part], unit), _distance(ours, seen[source], unit)
            change = _rms(after - before) / (_rms(before) or 1)
            if change > MAX_ERROR:
                faults.append(f"its reconstruction error changes by {change:.1%} (the limit is {MAX_ERROR:.0%})")
        return OutputAgreement(tensor.name, error, same_class, change, faults)

    def _is_signal(self, index: int) -> bool:
        """Whether the output is an autoencoder's or a filter's, whose largest value is no class."""
        output = self.outputs[index]
        alike = output[0].size >= _SIGNAL_VALUES and any(
            squeezed(x.shape) == squeezed(output.shape) for x in self.inputs
        )
        return alike or self._reconstructed(index) is not None

    def _reconstructed(self, index: int) -> int | None:
        """The input that this output reconstructs, if it is an autoencoder's."""
        output, (low, high) = self.outputs[index], _RECONSTRUCTION
        alike = (n for n, x in enumerate(self.inputs) if squeezed(x.shape) == squeezed(output.shape) and x[0].size > 1)
        return next((n for n in alike if low < _rms(_distance(output, x := self.inputs[n], _spread(x))) < high), None)


def summary(outputs: Sequence[OutputAgreement], calibrated_on: int, compared_on: int) -> dict[str, Any]:
    """The agreement as it stands in the report. A model that came quantized is calibrated on no examples."""
    figures = [{key: value for key, value in asdict(each).items() if key != "faults"} for each in outputs]
    return {"calibration_examples": calibrated_on, "compared_examples": compared_on, "outputs": figures}


def _too_many(changed: int, count: int) -> bool:
    expected = MAX_CHANGED_CLASSES * count
    return changed > expected + 2 * math.sqrt(expected)


def _rows(values: Floats) -> Floats:
    """The examples with any batch of the model's counted among them, and without axes of length 1."""
    shape = values.shape[2:] or values.shape[1:]
    return values.reshape(-1, *(squeezed(shape) or (1,)))


def _are_probabilities(graph: Graph, tensor: Tensor) -> bool:
    return quantization_of(tensor) == scales.FIXED_OUTPUTS["softmax"] and tensor not in graph.feature_scales


def _are_scores(rows: Floats) -> bool:
    """A model does not say that it classifies, so any vector whose values vary alike is taken for class scores."""
    spreads = rows.std(axis=0)
    return rows.ndim == 2 and len(spreads) > 1 and bool(spreads.max() <= _ALIKE * spreads.min())


def _spread(values: Floats) -> Floats:
    """Each value's standard deviation over the examples, which a few outliers do not inflate.

    A value that is mostly constant, as after a ReLU, is given the largest spread of the others.
    """
    low, lower, upper, high = np.quantile(values, [0.05, 0.25, 0.75, 0.95], axis=0)
    spread = np.minimum(values.std(axis=0), (high - low) / 3.29)  # A normal distribution has 90 % in 3.29 deviations.
    return np.where(upper > lower, spread, values.std(axis=0).max() or np.abs(values).max() or 1)


def _worst_ratio(errors: Floats, spreads: Floats) -> float:
    """The RMS of error over spread for the worst feature. In a signal or an image, any axis may hold the features."""
    shape = (len(errors), *squeezed(errors.shape[1:]), 1)
    squares = np.stack([errors**2, spreads**2]).reshape(2, *shape)
    ratios = []
    for axis in range(2, squares.ndim):
        error, spread = squares.sum(axis=tuple(each for each in range(2, squares.ndim) if each != axis))
        ratios.append(np.mean(error / spread, axis=0).max())
    return math.sqrt(max(ratios))


def _lost_lead(real: Floats, ours: Floats, separately: bool) -> Floats:
    """For each example, by how much the original preferred its class to ours; zero where the two are the same.

    Sigmoids decide `separately`, each by whether it is above one half.
    """
    if separately:
        return (np.abs(real - 0.5) * ((real > 0.5) != (ours > 0.5))).max(axis=1)
    return real.max(axis=1) - real[np.arange(len(real)), ours.argmax(axis=1)]


def _distance(output: Floats, source: Floats, unit: Floats) -> Floats:
    """For each example, the RMS difference between an autoencoder's output and its input."""
    return np.sqrt((((output.reshape(source.shape) - source) / unit) ** 2).reshape(len(source), -1).mean(axis=1))


def _rms(values: Floats) -> float:
    return math.sqrt(np.mean(values**2))
