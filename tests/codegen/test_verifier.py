from dataclasses import replace

import numpy as np
import pytest

from drivewatch.codegen.errors import InputError
from drivewatch.codegen.graph import Graph
from drivewatch.codegen.verifier import verify
from tests.codegen.graphs import Sketch


@pytest.fixture
def graph():
    sketch = Sketch()
    return sketch.graph(sketch.softmax(sketch.conv(sketch.input(1, 5, 5, 4), 6, (3, 3))))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"stride": (0, 1)}, "stride"),
        ({"stride": (2, 1)}, "its output has the shape"),
        ({"dilation": (3, 1)}, "does not fit in"),
        ({"padding": ((-1, 1), (0, 0))}, "negative"),
        ({"padding": ((2**30, 0), (0, 0))}, "padded input has over"),
        ({"groups": 2}, "do not fit an input"),
        ({"bias": np.zeros(5, np.int32)}, "5 biases for 6 channels"),
        ({"bias": np.zeros(6, np.int64)}, "bias not int32"),
        ({"weight_scales": np.ones(2, np.float32)}, "2 weight scales"),
        ({"weight_scales": np.array([np.nan], np.float32)}, "weight scale is out of range"),
        ({"weight_scales": np.array([1e15], np.float32)}, "overflows 32 bits"),
    ],
)
def test_faulty_layer_is_named(graph, change, message):
    with pytest.raises(InputError, match=f"layer 'conv1': .*{message}"):
        verify(replace(graph, ops=(replace(graph.ops[0], **change), graph.ops[1])))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scale": 0.0}, "has the scale 0"),
        ({"scale": float("nan")}, "has the scale nan"),
        ({"scale": 0.1}, "not a float32"),
        ({"scale": 0.5}, "must have the scale 1/256"),
        ({"zero_point": 128}, "not an int8"),
        ({"shape": (1, 0)}, "empty shape"),
        ({"shape": (2**20, 2**20)}, "the limit is 16,777,216 values"),
        ({"shape": (1,) * 7}, "7 axes"),
    ],
)
def test_faulty_tensor_is_named(graph, change, message):
    output = replace(graph.outputs[0], **change)
    with pytest.raises(InputError, match=f"layer 'softmax2': .*{message}"):
        verify(Graph(graph.inputs, (output,), (graph.ops[0], replace(graph.ops[1], output=output))))


@pytest.mark.parametrize(
    ("order", "message"), [((1, 0), "comes before"), ((0, 0, 1), "already has a value"), ((0,), "does not depend")]
)
def test_order_is_checked(graph, order, message):
    with pytest.raises(InputError, match=message):
        verify(replace(graph, ops=tuple(graph.ops[index] for index in order)))
