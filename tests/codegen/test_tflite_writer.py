import numpy as np
import pytest
import tflite

from drivewatch.codegen.errors import InputError
from drivewatch.codegen.importers.tflite import read_tflite
from drivewatch.codegen.importers.tflite_file import parse
from drivewatch.codegen.interpreter import run
from drivewatch.codegen.tflite_writer import write_tflite
from tests.codegen.graphs import Sketch, random_inputs
from tests.codegen.oracle import assert_interpreter_equals_micro
from tests.codegen.random_graphs import random_graph


def edges(graph):
    return [(t.shape, t.scale, t.zero_point) for t in (*graph.inputs, *graph.outputs)]


def test_round_trip_keeps_edges_and_results():
    for graph in map(random_graph, range(1000, 1200)):
        again, inputs = read_tflite(write_tflite(graph)), random_inputs(graph)
        assert edges(again) == edges(graph)
        assert all(map(np.array_equal, run(again, inputs), run(graph, inputs)))


def test_bytes_are_the_same_each_time():
    assert write_tflite(random_graph(7)) == write_tflite(random_graph(7))


def test_buffers_are_aligned():
    data = write_tflite(random_graph(7, kinds=["conv"]))
    model, start = tflite.Model.GetRootAs(data), np.frombuffer(data, np.uint8).ctypes.data
    offsets = [model.Buffers(i).DataAsNumpy().ctypes.data - start for i in range(1, model.BuffersLength())]
    assert offsets and not any(offset % 16 for offset in offsets)


@pytest.mark.parametrize(("size", "kinds"), [(7, ["CONV_2D"]), (8, ["PAD", "CONV_2D"])])
def test_padding_is_spelled_out_only_where_same_differs_and_is_read_back(size, kinds):
    sketch, padding = Sketch(), ((1, 1), (1, 1))
    data = write_tflite(sketch.graph(sketch.conv(sketch.input(1, size, size, 2), 3, (3, 3), padding, stride=(2, 2))))
    assert [node.kind for node in parse(data).nodes] == kinds
    assert [op.padding for op in read_tflite(data).ops] == [padding]


@pytest.mark.parametrize("kind", ["max", "average"])
def test_pool_with_pytorch_padding(kind):
    sketch = Sketch()
    graph = sketch.graph(sketch.pool(sketch.input(1, 8, 6, 2), kind, (3, 3), (2, 2), ((1, 1), (1, 1))))
    assert_interpreter_equals_micro(graph, random_inputs(graph))


def test_inexpressible_average_is_refused():
    sketch = Sketch()
    graph = sketch.graph(sketch.pool(sketch.input(1, 8, 6, 2), "average", (3, 3), (1, 1), ((2, 0), (0, 0))))
    with pytest.raises(InputError, match="cannot express an average pool"):
        write_tflite(graph)
