"""Each ONNX operator, with attributes and operands drawn at random, gives what onnxruntime gives for the float model.

A model may be refused, but most of each kind must not be. The reference is the file as it was written.
"""

import copy

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from drivewatch.codegen import edges
from drivewatch.codegen.errors import InputError
from drivewatch.codegen.importers.calibrate import quantize_onnx
from drivewatch.codegen.importers.onnx import read_onnx
from drivewatch.codegen.importers.onnx_operators import KINDS
from drivewatch.codegen.importers.onnx_patterns import FUNCTIONS
from drivewatch.codegen.importers.onnx_runtime import open_session
from drivewatch.codegen.interpreter import run

SEEDS, EXAMPLES = 16, 12
OPSETS = [10, 11, 12, 13, 14, 17, 18, 19, 21]
FLOAT = TensorProto.FLOAT


class Draw:
    """Each method draws one node of some kinds: the input's shape, the other operands and the attributes."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.opset = self.pick(*OPSETS)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def ints(self, low, high, count):
        return self.rng.integers(low, high + 1, count).tolist()

    def floats(self, *shape, low=-1, high=1):
        return self.rng.uniform(low, high, shape).astype(np.float32)

    def shape(self):
        return [1, *self.ints(2, 5, self.pick(1, 2, 3))]

    def axis(self, shape):
        return int(self.rng.integers(1, len(shape))) - len(shape) * (self.opset > 10) * self.pick(0, 1)

    def some(self, **attributes):
        """Each attribute is left at its default now and then."""
        return {name: value for name, value in attributes.items() if self.rng.random() < 0.75}

    def since(self, opset, **values):
        """Values that are operands from `opset` on, and attributes before it."""
        return ([np.array(value) for value in values.values()], {}) if self.opset >= opset else ([], values)

    def window(self):
        rank = self.pick(1, 2)
        kernel = self.ints(2, 4, rank)
        pads = {"pads": [int(self.rng.integers(size)) for size in kernel * 2]}
        padding = self.pick(pads, pads, {}, *({"auto_pad": mode} for mode in ("SAME_UPPER", "SAME_LOWER", "VALID")))
        return self.ints(7, 10, rank), {"kernel_shape": kernel, **padding, **self.some(strides=self.ints(1, 2, rank))}

    def conv(self, _):
        (size, attributes), group, depth = self.window(), self.pick(1, 2, 3), self.pick(1, 2)
        channels = group * self.pick(1, 2)
        operands = [self.floats(channels, depth, *attributes["kernel_shape"]), self.floats(channels)]
        if "auto_pad" not in attributes:  # onnxruntime does not take the two together.
            attributes |= self.some(dilations=self.ints(1, 2, len(size)))
        return [1, group * depth, *size], operands[: self.pick(1, 2)], attributes | {"group": group}

    def conv_transpose(self, _):
        rank, group, depth = self.pick(1, 2), self.pick(1, 1, 2), self.pick(1, 2)
        size, kernel, strides = self.ints(3, 6, rank), self.ints(2, 5, rank), self.ints(1, 3, rank)
        operands = [self.floats(group * depth, channels := self.pick(1, 3), *kernel), self.floats(group * channels)]
        pads = {"pads": self.ints(0, 1, 2 * rank), **self.some(dilations=self.ints(1, 2, rank))}
        pads |= self.some(output_padding=[int(self.rng.integers(step)) for step in strides])
        if all(np.greater_equal(kernel, strides)):
            shape = {"output_shape": np.multiply(size, strides).tolist()}
            pads = self.pick(pads, pads, pads, shape, {"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"})
        return [1, group * depth, *size], operands[: self.pick(1, 2)], pads | {"group": group, "strides": strides}

    def resize(self, _):
        shape, attributes = [1, 2, *self.ints(2, 6, self.pick(1, 2))], self.some(mode=self.pick("nearest", "linear"))
        scales = np.float32([1, 1, *(self.pick(1, 2, 2, 3, 1.5, 0.5) for _ in shape[2:])])
        if self.opset < 11:
            return shape, [scales], attributes
        modes = "half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"
        attributes |= self.some(
            coordinate_transformation_mode=self.pick(*modes), nearest_mode=self.pick("floor", "ceil")
        )
        nothing, sizes = np.float32([]), np.array([1, 2, *self.ints(1, 11, len(shape) - 2)])
        return shape, self.pick([nothing, scales], [nothing, nothing, sizes]), attributes

    def shuffle(self, kind):
        mode = self.some(mode=self.pick("DCR", "CRD")) if kind == "DepthToSpace" and self.opset > 10 else {}
        return [1, 4 * self.pick(1, 2), 4, 2 * self.pick(1, 3)], [], {"blocksize": 2, **mode}

    def tile(self, _):
        return (shape := self.shape()), [np.array(self.ints(1, 3, len(shape)))], {}

    def gather_nd(self, _):
        self.opset, shape = max(self.opset, 12), [*self.ints(2, 5, 2), 3]
        lines = [self.ints(-size, size - 1, self.pick(1, 3, 4)) for size in shape[: self.pick(1, 2)]]
        return shape, [np.stack(np.meshgrid(*lines, indexing="ij"), -1)], {}

    def normalization(self, kind):
        self.opset = {"RMSNormalization": 23, "GroupNormalization": 21}.get(kind, max(self.opset, 17))
        shape, attributes = [1, 4, *self.ints(5, 7, self.pick(1, 2))], self.some(epsilon=self.pick(0.5, 1e-3))
        if kind == "LpNormalization":
            return shape, [], self.some(axis=self.axis(shape), p=self.pick(1, 2, 2))
        if kind in ("LayerNormalization", "RMSNormalization"):
            attributes["axis"] = self.axis(shape)
        size = shape[attributes["axis"] :] if "axis" in attributes else [4]
        operands = [self.floats(*size, low=0.5), self.floats(*size)][: 1 if kind == "RMSNormalization" else 2]
        return (
            shape,
            operands,
            attributes | ({"num_groups": self.pick(1, 2, 4)} if kind == "GroupNormalization" else {}),
        )

    def function(self, kind):
        self.opset = max(self.opset, {"Celu": 12, "Gelu": 20, "Mish": 18}.get(kind, 0))
        alpha = self.some(alpha=self.pick(0.5, 1.5)) if kind in ("Celu", "Elu", "Selu") else {}
        operands = [np.float32(2)] if kind == "Pow" else []
        return self.shape(), operands, self.some(approximate="tanh") if kind == "Gelu" else alpha

    def pool(self, kind):
        size, attributes = self.window()
        own = {"count_include_pad" if kind == "AveragePool" else "storage_order": self.pick(0, 1)}
        ceil = {} if "auto_pad" in attributes else {"ceil_mode": self.pick(0, 1)}
        return [1, 2, *size], [], attributes | self.some(**own, **ceil)

    def gemm(self, _):
        rows, inner, columns = self.pick(1, 1, 3), *self.ints(1, 4, 2)
        factors = {name: self.pick(0.25, -2.0, 3.0, 1.0) for name in ("alpha", "beta")}
        attributes = self.some(**factors, transA=self.pick(0, 1), transB=self.pick(0, 1))
        weights = self.floats(*[inner, columns][:: -1 if attributes.get("transB") else 1])
        bias = 4 * self.floats(*self.pick((), (1,), (columns,), (1, columns), (1, 1), (rows, columns)))
        shape = [rows, inner][:: -1 if attributes.get("transA") else 1]
        return shape, [weights, bias][: 2 if self.opset < 11 else self.pick(1, 2, 2, 2)], attributes

    def matmul(self, _):
        return (shape := self.shape()), [self.floats(shape[-1], self.pick(1, 3))], {}

    def einsum(self, _):
        self.opset, sizes = max(self.opset, 12), dict(zip("bijk", [1, *self.ints(2, 4, 3)], strict=True))
        equation = self.pick("bi,ji->bj", "bij,jk->bki", "bij,ij->bi", "bij,kij->kb", "bij,ijk->bik")
        first, second = ([sizes[axis] for axis in term] for term in equation.partition("->")[0].split(","))
        return first, [self.floats(*second)], {"equation": equation}

    def cumulative_sum(self, _):
        self.opset, shape = max(self.opset, 11), self.shape()
        return shape, [np.array(self.axis(shape))], self.some(exclusive=self.pick(0, 1), reverse=self.pick(0, 1))

    def batch_norm(self, _):
        shape = self.shape()
        statistics = [*self.floats(3, shape[1]), self.floats(shape[1], low=0.05)]
        return shape, statistics, self.some(epsilon=self.pick(0.5, 1e-3), momentum=0.5)

    def plain(self, kind):
        self.opset = max(self.opset, 14) if kind == "HardSwish" else self.opset
        return [1, *self.ints(2, 5, self.pick(2, 3))], [], {}

    def slope(self, kind):
        alpha = self.pick(0.3, -0.5, 2.0, 0.0)
        if kind == "PRelu":
            shape = self.shape()
            slopes = self.floats(shape[1], *(1,) * len(shape[2:]))
            return shape, [self.pick(slopes, np.full(self.pick((), (1,), shape[-1:]), alpha, np.float32))], {}
        return self.shape(), [], self.some(alpha=alpha)

    def hard_sigmoid(self, _):
        return self.shape(), [], self.some(alpha=self.pick(0.1, 0.5, 2.0), beta=self.pick(0.0, 0.2, 0.9, -0.3))

    def clip(self, _):
        low, high = self.pick(0.0, -1.0, -0.4, -9.0, 0.3), self.pick(6.0, 1.0, 0.7, 2.5)
        bounds = self.some(min=low, max=high)
        if self.opset < 11:
            return self.shape(), [], bounds
        return self.shape(), [np.float32(bounds[name]) if name in bounds else None for name in ("min", "max")], {}

    def bound(self, kind):
        value = self.pick(0, 0.5, 2) * (1 if kind == "Min" else -1)
        shape, scalar = self.shape(), np.full(self.pick((), (1,)), value * self.pick(1, 1, -0.5), np.float32)
        return shape, self.pick([scalar], [scalar], [self.floats(*shape)], [self.floats(shape[-1]), scalar]), {}

    def arithmetic(self, _):
        shape = self.shape()
        other = [self.pick(1, size) for size in shape][self.rng.integers(len(shape) + 1) :]
        return shape, [np.asarray(self.floats(*other, low=0.5, high=2) * self.pick(1, -1))], {}

    def reduce(self, kind):
        shape, opset = self.shape(), 13 if kind == "ReduceSum" else 18
        axes = list({axis % len(shape): axis for axis in (self.axis(shape), self.axis(shape))}.values())
        operands, attributes = self.pick(*[self.since(opset, axes=axes)] * 3, ([], {}))
        noop = {"noop_with_empty_axes": self.pick(0, 1)} if self.opset >= opset and "L" not in kind else {}
        return shape, operands, attributes | self.some(keepdims=self.pick(0, 1), **noop)

    def along_an_axis(self, _):
        return (shape := self.shape()), [], self.some(axis=self.axis(shape))

    def concat(self, _):
        return (shape := self.shape()), [4 * self.floats(*shape), "h"], {"axis": self.axis(shape)}

    def reshape(self, _):
        zero = self.some(allowzero=0) if self.opset >= 14 else {}
        return self.shape(), [np.array(self.pick([0, -1], [0, 0, -1], [-1], [1, -1, 1]))], zero

    def squeeze(self, kind):
        operands, attributes = self.since(13, axes=self.pick([2], [0, 2], [-2] if self.opset > 10 else [0]))
        return [1, 3, 1, 4], *(
            self.pick((operands, attributes), ([], {})) if kind == "Squeeze" else (operands, attributes)
        )

    def transpose(self, _):
        return (shape := self.shape()), [], self.some(perm=self.rng.permutation(len(shape)).tolist())

    def expand(self, _):
        return (shape := self.shape()), [np.array([self.pick(1, 1, 2), *(self.pick(1, size) for size in shape)])], {}

    def pad(self, _):
        shape, value = self.shape(), self.pick(0.0, 0.5, -7.0, 9.0)
        pads = [0, *self.ints(-1, 2, len(shape) - 1), 0, *self.ints(0, 2, len(shape) - 1)]
        mode = self.some(mode=self.pick(*["constant"] * 3, "edge", "reflect"))
        shape = [1, *(size + 2 * (mode.get("mode") == "reflect") for size in shape[1:])]
        if self.opset < 11:
            return shape, [], {"pads": pads, **mode, **self.some(value=value)}
        if self.opset >= 18 and self.pick(0, 1):
            return shape, [np.array([1, 2]), np.float32(value), np.array([self.axis(shape)])], mode
        return shape, [np.array(pads), np.float32(value)][: self.pick(1, 2, 2)], mode

    def slice(self, _):
        shape, step = self.shape(), self.pick(1, 2, -1, -2)
        start, end = (self.pick(0, 1, -99), self.pick(2, 99))[:: 1 if step > 0 else -1]
        return (
            shape,
            [np.array([each]) for each in (start, min(end, 0) if step < 0 else end, self.axis(shape), step)],
            {},
        )

    def gather(self, _):
        indices = self.pick(1, [0], [1, 0], [[0, 1]], -1, [-2, -1], [1, 1])
        return (shape := self.shape()), [np.array(indices)], {"axis": self.axis(shape)}

    def split(self, _):
        shape = self.shape()
        axis = self.axis(shape)
        operands, attributes = self.since(13, split=[shape[axis] - 1, 1])
        if self.opset >= 18 and self.pick(0, 1):
            operands, attributes = [], {"num_outputs": 2}
        return shape, operands, attributes | {"axis": axis}


DRAWS = {
    kind: method
    for kinds, method in {
        "Conv": Draw.conv,
        "MaxPool AveragePool": Draw.pool,
        "ConvTranspose": Draw.conv_transpose,
        "Resize": Draw.resize,
        "DepthToSpace SpaceToDepth": Draw.shuffle,
        "Tile": Draw.tile,
        "GatherND": Draw.gather_nd,
        "LayerNormalization RMSNormalization LpNormalization": Draw.normalization,
        "GroupNormalization InstanceNormalization": Draw.normalization,
        "Celu Elu Erf Gelu Mish Pow Selu Sin Softplus Softsign": Draw.function,
        "Gemm": Draw.gemm,
        "MatMul": Draw.matmul,
        "Einsum": Draw.einsum,
        "CumSum": Draw.cumulative_sum,
        "BatchNormalization": Draw.batch_norm,
        "Abs HardSwish Neg Relu Sigmoid Tanh GlobalAveragePool GlobalMaxPool": Draw.plain,
        "LeakyRelu PRelu": Draw.slope,
        "HardSigmoid": Draw.hard_sigmoid,
        "Clip": Draw.clip,
        "Max Min": Draw.bound,
        "Add Sum Mean Sub Mul Div": Draw.arithmetic,
        "ReduceMean ReduceMax ReduceMin ReduceSum ReduceL1 ReduceL2": Draw.reduce,
        "Softmax LogSoftmax Flatten": Draw.along_an_axis,
        "Concat": Draw.concat,
        "Reshape": Draw.reshape,
        "Squeeze Unsqueeze": Draw.squeeze,
        "Transpose": Draw.transpose,
        "Expand": Draw.expand,
        "Pad": Draw.pad,
        "Slice": Draw.slice,
        "Gather": Draw.gather,
        "Split": Draw.split,
    }.items()
    for kind in kinds.split()
}


def drawn_model(kind, draw):
    """The node comes first or after a dense layer, since what fuses into a layer takes another path."""
    shape, operands, attributes = DRAWS[kind](draw, kind)
    arrays = {f"c{n}": each for n, each in enumerate(operands) if isinstance(each, np.ndarray | np.generic)}
    source, nodes = draw.pick("x", "h"), []
    if source == "h":
        arrays["w"] = np.eye(shape[-1], dtype=np.float32)[::-1] * draw.floats(shape[-1], low=0.7)
        nodes.append(helper.make_node("MatMul", ["x", "w"], ["h"]))
    inputs = [source, *(f"c{n}" if f"c{n}" in arrays else source if each else "" for n, each in enumerate(operands))]
    outputs = ["y", "z"][: 1 + (kind == "Split")]
    nodes.append(
        helper.make_node(kind, inputs[:: draw.pick(1, -1) if kind in ("Sub", "Mul") else 1], outputs, **attributes)
    )
    if kind in ("Clip", "Relu"):  # onnxruntime's quantizer finds nothing to do in a model that only clamps.
        nodes.append(helper.make_node("Neg", outputs, outputs := ["negated"]))
    graph = helper.make_graph(
        nodes,
        kind,
        [helper.make_tensor_value_info("x", FLOAT, shape)],
        [helper.make_tensor_value_info(name, FLOAT, None) for name in outputs],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in arrays.items()],
    )
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", draw.opset)]), shape


def calibrated(model, x):
    return quantize_onnx(model, [{"x": x}])


def quantized_by_hand(model, x):
    """The QDQ format with float weights. The operator reaches the importer unchanged, and in its own opset."""
    source, session = model.graph, open_session(model)
    largest = max(np.abs(y).max() for each in x for y in session.run(None, {"x": each}))
    nodes, constants = [], [*source.initializer, numpy_helper.from_array(np.int8(0), "zero")]

    def rounded(value, name, bound):
        constants.append(numpy_helper.from_array(np.float32(bound / 127), f"{name} step"))
        nodes.append(helper.make_node("QuantizeLinear", [value, f"{name} step", "zero"], [f"{name} int8"]))
        nodes.append(helper.make_node("DequantizeLinear", [f"{name} int8", f"{name} step", "zero"], [name]))

    rounded("input", "x", 3)
    for node in source.node:
        nodes.append(copy.deepcopy(node))
        nodes[-1].output[:] = [f"{name} exact" for name in node.output]
        for name in node.output:
            rounded(f"{name} exact", name, 3 if name == "h" else max(largest, 0.1))
    inputs = [helper.make_tensor_value_info("input", FLOAT, x.shape[1:])]
    graph = helper.make_graph(nodes, "quantized", inputs, source.output, constants)
    return helper.make_model_gen_version(graph, opset_imports=model.opset_import)


def test_every_operator_is_drawn():
    """A few functions stand for all, which share one converter. Labels and trees have no tolerance, and are tested
    in test_labels and test_estimators.py. Recurrent layers are tested in test_onnx_recurrent.py.
    """
    assert DRAWS.keys() >= KINDS - FUNCTIONS - {
        "QuantizeLinear",
        "DequantizeLinear",
        "ArgMax",
        "ArgMin",
        "Cast",
        "Where",
        "TreeEnsembleRegressor",
        "LSTM",
        "GRU",
        "RNN",
    }


@pytest.mark.parametrize("quantize", [calibrated, quantized_by_hand])
@pytest.mark.parametrize("kind", DRAWS)
def test_an_operator_gives_what_onnxruntime_gives(kind, quantize):
    wrong, refused = [], []
    seeds = SEEDS // 4 if DRAWS[kind] is Draw.function else SEEDS
    for seed in range(seeds):
        model, shape = drawn_model(kind, draw := Draw([seed, *kind.encode()]))
        x = draw.floats(EXAMPLES, *shape, low=-3, high=3)
        try:
            graph = read_onnx(quantize(model, x))
        except InputError as error:
            refused.append(str(error))
            continue
        session = open_session(model)
        expected = zip(*(session.run(None, {"x": example}) for example in x), strict=True)
        outputs = run(graph, [edges.quantize(graph, graph.inputs[0], x)])
        for tensor, ours, real in zip(graph.outputs, outputs, map(np.array, expected), strict=True):
            tolerance = 0.02 * max(np.abs(real).max(), 1) + 0.03
            tolerance *= 4 if kind == "ReduceL2" else 1  # The root magnifies the rounding of a small sum.
            if ours.shape != real.shape or np.abs(edges.dequantize(graph, tensor, ours) - real).max() > tolerance:
                wrong.append(f"seed {seed}: {onnx.printer.to_text(model)}")
    assert not wrong, f"{len(wrong)} are wrong, such as {wrong[0]}"
    assert len(refused) <= seeds // 2, refused
    assert not any("malformed" in message or "onnxruntime" in message for message in refused), refused
