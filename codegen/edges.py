"""The network's inputs and outputs as its user sees them: how their int8 values relate to real ones."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from drivewatch.codegen.graph import FLOAT_BYTES, FeatureScales, Graph, Rank, Tensor


def takes_floats(graph: Graph, tensor: Tensor) -> bool:
    """Whether this input holds the bytes of float32 values, as that of decision trees does."""
    readers = [op for op in graph.ops if tensor in op.inputs]
    return tensor in graph.inputs and len(readers) == 1 and isinstance(readers[0], Rank)


def quantize(graph: Graph, tensor: Tensor, real: ArrayLike) -> NDArray[np.int8]:
    """The int8 values nearest to `real`, for one of the graph's inputs. Extra axes in front count examples."""
    if takes_floats(graph, tensor):
        values = np.ascontiguousarray(real, "<f4").view(np.int8)  # The tensor is one row, whatever the model's shape.
        return values if values.shape[-2:] == tensor.shape else values.reshape(-1, *tensor.shape)
    each = _scales(graph, tensor)
    return np.rint((np.asarray(real) - each.offsets) / each.scales).clip(-128, 127).astype(np.int8)


def dequantize(graph: Graph, tensor: Tensor, values: NDArray[np.integer]) -> NDArray[np.float64]:
    """The real values that the int8 values of an input or an output stand for."""
    if takes_floats(graph, tensor):
        return np.ascontiguousarray(values).view("<f4").astype(np.float64)
    each = _scales(graph, tensor)
    return each.scales * values + each.offsets


def describe_edge(graph: Graph, tensor: Tensor) -> dict[str, Any]:
    """An input or output for the report and the header.

    It has a `scale` and a `zero_point`, or else `scales` and `offsets`. In the second case, the value at the flat
    index i belongs to the feature `i // feature_stride % len(scales)`. An input of `floats` has neither.
    """
    edge: dict[str, Any] = {"name": tensor.name, "shape": list(tensor.shape)}
    if takes_floats(graph, tensor):
        shape = [*tensor.shape[:-1], tensor.shape[-1] // FLOAT_BYTES]
        return edge | {"shape": shape, "floats": math.prod(shape)}
    if tensor in graph.outputs and tensor.name in graph.labels:
        edge["labels"] = list(graph.labels[tensor.name])
    if (each := graph.feature_scales.get(tensor)) is None:
        return edge | {"scale": tensor.scale, "zero_point": tensor.zero_point}
    pairs = np.array([np.broadcast_to(values, tensor.shape) for values in (each.scales, each.offsets)], np.float32)
    varying = [axis for axis in range(len(tensor.shape)) if np.diff(pairs, axis=1 + axis).any()]
    first, stop = min(varying, default=0), max(varying, default=-1) + 1
    stride = math.prod(tensor.shape[stop:])
    scales, offsets = pairs.reshape(2, -1, math.prod(tensor.shape[first:stop]), stride)[:, 0, :, 0].tolist()
    return edge | {"scales": scales, "offsets": offsets, "feature_stride": stride}


def _scales(graph: Graph, tensor: Tensor) -> FeatureScales:
    shared = FeatureScales(np.array(tensor.scale), np.array(-tensor.zero_point * tensor.scale))
    return graph.feature_scales.get(tensor, shared)
