"""Writes a graph as a standard .tflite file, which is the same to the byte on each run."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import flatbuffers
import numpy as np
import tflite
from numpy.typing import ArrayLike, NDArray

from drivewatch.codegen import shapes
from drivewatch.codegen.builder import Builder, quantization_of
from drivewatch.codegen.graph import (
    GATE_COUNTS,
    ArgMax,
    Binary,
    Concat,
    Conv,
    Dense,
    Forest,
    Gather,
    Graph,
    Interpolate,
    MatMul,
    Normalize,
    Op,
    Pad,
    Pair,
    Pool,
    Proximity,
    Rank,
    Recurrent,
    Reduce,
    Reshape,
    Slice,
    Softmax,
    Table,
    Tensor,
    Transpose,
    Unary,
    Weighted,
)
from drivewatch.codegen.resizing import bilinear_positions
from drivewatch.codegen.tflite_names import (
    ACTIVATIONS,
    BINARY,
    FOREST,
    FOREST_TABLES,
    INTERPOLATE,
    LSTM,
    NORMALIZATIONS,
    POOLS,
    PROXIMITY,
    PROXIMITY_TABLES,
    RANK,
    RANK_TABLES,
    RECURRENT,
    REDUCTIONS,
    SAME,
    SOFTMAXES,
    TANH,
    UNARY,
    VALID,
)
from drivewatch.codegen.verifier import verify

_VERSIONS = {"CONV_2D": 3, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 5, "RESIZE_BILINEAR": 3} | dict.fromkeys(
    ("CAST", "ELU", "HARD_SWISH", "PRELU", "RESHAPE", "CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"), 1
)
"""The version of each operator that takes int8, where that is not 2."""


def write_tflite(graph: Graph) -> bytes:
    shapes.require(
        not graph.feature_scales, "a .tflite file cannot hold a scale for each feature of an input or output"
    )
    file = _File()
    initializers = []
    if verify(graph).states:
        for index, state in enumerate(graph.states):
            initial = file.tensor(replace(state.read, data=state.initial))
            file.node("ASSIGN_VARIABLE", [file.variable(index), initial], None)
        initializers.append(file.subgraph("initial", [], []))
        file.node("CALL_ONCE", [], None, "CallOnce", InitSubgraphIndex=1)
    inputs = [file.tensor(tensor) for tensor in graph.inputs]
    variables = {state: file.variable(index) for index, state in enumerate(graph.states)}
    for state, variable in variables.items():
        file.node("READ_VARIABLE", [variable], state.read)
    for op in graph.ops:
        for step in _expressible(op):
            _write_op(file, step)
    for state, variable in variables.items():
        file.node("ASSIGN_VARIABLE", [variable, file.tensor(state.written)], None)
    return file.finish([file.subgraph("main", inputs, list(map(file.tensor, graph.outputs))), *initializers])


class _File:
    """A flatbuffer that is being written."""

    def __init__(self) -> None:
        self.builder = flatbuffers.Builder()
        self.buffers = [self.table("Buffer")]
        self.tensors: list[int] = []
        self.operators: list[int] = []
        self.kinds: dict[str, int] = {}
        self.indices: dict[Tensor, int] = {}

    def table(self, name: str, /, **fields: Any) -> int:
        for field, value in fields.items():
            if isinstance(value, str):
                fields[field] = self.builder.CreateString(value)
            elif isinstance(value, np.ndarray):
                fields[field] = self.builder.CreateNumpyVector(value)
            elif isinstance(value, list):
                self.builder.StartVector(4, len(value), 4)
                for offset in reversed(value):
                    self.builder.PrependUOffsetTRelative(offset)
                fields[field] = self.builder.EndVector()
        getattr(tflite, f"{name}Start")(self.builder)
        for field, value in fields.items():
            getattr(tflite, f"{name}Add{field}")(self.builder, value)
        return getattr(tflite, f"{name}End")(self.builder)

    def tensor(self, tensor: Tensor) -> int:
        if tensor not in self.indices:
            quantization = self.quantization([tensor.scale], tensor.zero_point)
            self.indices[tensor] = self._declare(tensor.name, tensor.shape, "INT8", tensor.data, **quantization)
        return self.indices[tensor]

    def integers(self, name: str, shape: shapes.Shape) -> int:
        return self._declare(name, shape, "INT32", None)

    def variable(self, index: int) -> int:
        handle = self._declare(f"state{index}", (), "RESOURCE", None)
        self.node("VAR_HANDLE", [], handle, "VarHandle", Container="", SharedName=f"state{index}")
        return handle

    def lstm_state(self, like: Tensor, kind: str, scale: float, zero_point: int) -> int:
        fields = self.quantization([scale], zero_point)
        return self._declare(f"{like.name}/{kind}", (1, like.shape[-1]), kind, None, IsVariable=True, **fields)

    def constant(self, name: str, values: NDArray, **quantization: int) -> int:
        return self._declare(name, values.shape, values.dtype.name.upper(), values, **quantization)

    def tables(self, op: Op, fields: Sequence[str]) -> list[int]:
        return [self.constant(f"{op.name}/{name}", getattr(op, name)) for name in fields]

    def quantization(self, scales: ArrayLike, zero_point: int = 0, axis: int = 0) -> dict[str, int]:
        values = np.array(scales, np.float32)
        zero_points = np.full(len(values), zero_point, np.int64)
        table = self.table("QuantizationParameters", Scale=values, ZeroPoint=zero_points, QuantizedDimension=axis)
        return {"Quantization": table}

    def operator(self, op: Op, kind: str, more_inputs: Sequence[int] = (), options: str = "", **fields: Any) -> None:
        if isinstance(op, Weighted | Pool | Binary):
            fields["FusedActivationFunction"] = ACTIVATIONS.index(op.activation)
        self.node(kind, [*map(self.tensor, op.inputs), *more_inputs], op.output, options, **fields)

    def node(
        self, kind: str, inputs: Sequence[int], output: Tensor | int | None, options: str = "", **fields: Any
    ) -> None:
        extra = {}
        if options:
            table = self.table(f"{options}Options", **fields)
            extra = {"BuiltinOptionsType": getattr(tflite.BuiltinOptions, f"{options}Options"), "BuiltinOptions": table}
        index = self.kinds.setdefault(kind, len(self.kinds))
        outputs = _int32([] if output is None else [output if isinstance(output, int) else self.tensor(output)])
        self.operators.append(
            self.table("Operator", OpcodeIndex=index, Inputs=_int32(inputs), Outputs=outputs, **extra)
        )

    def subgraph(self, name: str, inputs: list[int], outputs: list[int]) -> int:
        """End a subgraph, and start the next."""
        graph = self.table(
            "SubGraph",
            Tensors=self.tensors,
            Inputs=_int32(inputs),
            Outputs=_int32(outputs),
            Operators=self.operators,
            Name=name,
        )
        self.tensors, self.operators, self.indices = [], [], {}
        return graph

    def finish(self, subgraphs: list[int]) -> bytes:
        codes = []
        for kind in self.kinds:
            custom = {"CustomCode": kind, "Version": 1} if kind.islower() else None
            code = getattr(tflite.BuiltinOperator, "CUSTOM" if custom else kind)
            fields = custom or {"Version": _VERSIONS.get(kind, 2)}
            codes.append(self.table("OperatorCode", BuiltinCode=code, DeprecatedBuiltinCode=min(code, 127), **fields))
        model = self.table(
            "Model", Version=3, OperatorCodes=codes, Subgraphs=subgraphs, Description="drivewatch", Buffers=self.buffers
        )
        self.builder.Finish(model, b"TFL3")
        return bytes(self.builder.Output())

    def _declare(self, name: str, shape: shapes.Shape, kind: str, values: NDArray | None, **fields: int) -> int:
        if values is not None:
            content = np.frombuffer(values.tobytes(), np.uint8)
            self.builder.Prep(16, len(content))  # The schema's alignment for a buffer.
            fields["Buffer"] = len(self.buffers)
            self.buffers.append(self.table("Buffer", Data=content))
        code = getattr(tflite.TensorType, kind)
        self.tensors.append(self.table("Tensor", Name=name, Shape=_int32(shape), Type=code, **fields))
        return len(self.tensors) - 1


def _write_op(file: _File, op: Op) -> None:
    def integers(*operands: ArrayLike) -> list[int]:
        return [file.constant(f"{op.name}/operand{i + 1}", _int32(each)) for i, each in enumerate(operands)]

    match op:
        case Conv():
            _write_conv(file, op)
        case Dense():
            operands = _weights_and_bias(file, op, op.weights, 0)
            file.operator(op, "FULLY_CONNECTED", operands, "FullyConnected", KeepNumDims=len(op.output.shape) != 2)
        case Recurrent():
            _write_recurrent(file, op)
        case Pool():
            window = {"FilterHeight": op.window[0], "FilterWidth": op.window[1]}
            file.operator(op, _name(POOLS, op.kind), (), "Pool2D", **window, **_window(op))
        case Reduce():
            keep = len(op.output.shape) == len(op.inputs[0].shape)
            file.operator(op, _name(REDUCTIONS, op.kind), integers(op.axes), "Reducer", KeepDims=keep)
        case Binary():
            options = op.kind.title() if op.kind in ("add", "sub", "mul", "div") else ""
            file.operator(op, _name(BINARY, op.kind), (), options)
        case ArgMax():
            options = "ArgMin" if op.smallest else "ArgMax"
            file.indices[op.output] = file.integers(op.output.name, op.output.shape)
            file.operator(
                op, f"ARG_{options[3:].upper()}", integers([op.axis]), options, OutputType=tflite.TensorType.INT32
            )
        case MatMul():
            file.operator(op, "BATCH_MATMUL", (), "BatchMatMul", AdjY=True)
        case Table():
            _write_table(file, op)
        case Normalize():
            epsilon = (
                [] if op.kind == "l2" else [file.constant(f"{op.name}/epsilon", np.array([op.epsilon], np.float32))]
            )
            file.operator(op, _name(NORMALIZATIONS, op.kind), epsilon, "" if epsilon else "L2Norm")
        case Rank():
            file.operator(op, RANK, file.tables(op, RANK_TABLES))
        case Forest():
            file.operator(op, FOREST, [*file.tables(op, FOREST_TABLES), *integers([op.shift])])
        case Proximity():
            decay = file.constant(f"{op.name}/decay", np.array([op.decay], np.float32))
            file.operator(op, PROXIMITY, [*file.tables(op, PROXIMITY_TABLES), *integers([op.shift, op.nearest]), decay])
        case Gather():
            file.operator(op, "GATHER", integers(op.indices), "Gather", Axis=op.axis)
        case Interpolate() if mode := _resizing_mode(op):
            file.operator(op, "RESIZE_BILINEAR", integers(op.output.shape[1:3]), "ResizeBilinear", **mode)
        case Interpolate():
            file.operator(op, INTERPOLATE, integers(*op.positions))
        case Unary(kind="leaky_relu"):
            file.operator(op, "LEAKY_RELU", (), "LeakyRelu", Alpha=op.alpha)
        case Unary():
            file.operator(op, _name(UNARY, op.kind))
        case Softmax():
            file.operator(op, _name(SOFTMAXES, op.kind), (), "Softmax" if op.kind == "softmax" else "", Beta=op.beta)
        case Concat():
            file.operator(op, "CONCATENATION", (), "Concatenation", Axis=op.axis)
        case Pad() if op.value == op.output.zero_point:
            file.operator(op, "PAD", integers(op.padding))
        case Pad():
            filler = replace(op.output, name=f"{op.name}/value", shape=(), data=np.array(op.value, np.int8))
            file.operator(op, "PADV2", [*integers(op.padding), file.tensor(filler)])
        case Reshape():
            file.operator(op, "RESHAPE", integers(op.output.shape))
        case Transpose():
            file.operator(op, "TRANSPOSE", integers(op.permutation))
        case Slice():
            stops = [r[-1] + (1 if r.step > 0 else -1) for r in op.ranges]
            operands = integers([r.start for r in op.ranges], stops, [r.step for r in op.ranges])
            to_the_end = sum(1 << axis for axis, stop in enumerate(stops) if stop < 0)
            file.operator(op, "STRIDED_SLICE", operands, "StridedSlice", EndMask=to_the_end)


def _write_recurrent(file: _File, op: Recurrent) -> None:
    """TFLite's LSTM keeps its state, and has one bias and two scales for each gate. Any other is a custom operator."""
    fed, recurrent = op.gates
    scales = np.reshape([gates.weight_scales for gates in op.gates], (-1, op.output.shape[-1]))
    standard = (
        op.kind == "lstm" and op.keeps_state and op.gate_bits == 12 and op.cell_limit and not recurrent.bias.any()
    )
    if not (standard and op.function == "tanh" and (scales == scales[:, :1]).all() and op.output.shape[:-2] == (1,)):
        settings = _int32(
            [GATE_COUNTS[op.kind], op.gate_bits, op.cell_bits, op.cell_limit, op.keeps_state, op.function == "relu"]
        )
        final_cell = np.array(op.final_cell or (0, 0), np.float32)
        arrays = [settings, final_cell, *(each for gates in op.gates for each in vars(gates).values())]
        file.operator(op, RECURRENT, [file.constant(f"{op.name}/operand{i + 1}", x) for i, x in enumerate(arrays)])
        return
    weights = [
        file.constant(f"{op.name}/weights", values, **file.quantization(scale[:1]))
        for values, scale in zip([*np.split(fed.weights, 4), *np.split(recurrent.weights, 4)], scales, strict=True)
    ]
    biases = [
        file.constant(f"{op.name}/bias", values, **file.quantization(scale[:1] * op.inputs[0].scale))
        for values, scale in zip(np.split(fed.bias, 4), scales, strict=False)
    ]
    states = [
        file.lstm_state(op.output, "INT8", *quantization_of(op.output)),
        file.lstm_state(op.output, "INT16", 2**-op.cell_bits, 0),
    ]
    operands = [*weights, *[-1] * 3, *biases, *[-1] * 2, *states, *[-1] * 4]
    clip = op.cell_limit % 2**15 / 2**op.cell_bits
    file.operator(op, LSTM, operands, "UnidirectionalSequenceLSTM", FusedActivationFunction=TANH, CellClip=clip)


def _write_table(file: _File, op: Table) -> None:
    """Write a table as a gather from its values, at the input plus 128."""
    wide, indices = (file.integers(f"{op.name}/{stem}", op.output.shape) for stem in ("int32", "indices"))
    file.node("CAST", [file.tensor(op.inputs[0])], wide)
    file.node("ADD", [wide, file.constant(f"{op.name}/offset", _int32(128))], indices, "Add")
    values = replace(op.output, name=f"{op.name}/table", shape=(256,), data=op.values)
    file.node("GATHER", [file.tensor(values), indices], op.output, "Gather")


def _resizing_mode(op: Interpolate) -> dict[str, bool] | None:
    sizes = list(zip(op.inputs[0].shape[1:3], op.output.shape[1:3], strict=True))
    for corners, half_pixel in ((False, True), (True, False), (False, False)):
        if op.positions == tuple(bilinear_positions(*each, corners, half_pixel) for each in sizes):
            return {"AlignCorners": corners, "HalfPixelCenters": half_pixel}
    return None


def _write_conv(file: _File, op: Conv) -> None:
    fields = {"DilationHFactor": op.dilation[0], "DilationWFactor": op.dilation[1], **_window(op)}
    if op.groups > 1 and op.weights.shape[3] == 1:
        operands = _weights_and_bias(file, op, np.swapaxes(op.weights, 0, 3), 3)
        multiplier = len(op.weights) // op.groups
        file.operator(op, "DEPTHWISE_CONV_2D", operands, "DepthwiseConv2D", DepthMultiplier=multiplier, **fields)
    else:
        file.operator(op, "CONV_2D", _weights_and_bias(file, op, op.weights, 0), "Conv2D", **fields)


def _weights_and_bias(file: _File, op: Weighted, weights: NDArray, channel_axis: int) -> list[int]:
    bias_scales = op.weight_scales * np.float32(op.inputs[0].scale)
    return [
        file.constant(f"{op.name}/weights", weights, **file.quantization(op.weight_scales, axis=channel_axis)),
        file.constant(f"{op.name}/bias", op.bias, **file.quantization(bias_scales)),
    ]


def _window(op: Conv | Pool) -> dict[str, Any]:
    return {"StrideH": op.stride[0], "StrideW": op.stride[1], "Padding": _padding_code(op)}


def _padding_code(op: Conv | Pool) -> int | None:
    """Return TFLite's code for the padding, SAME or VALID, or None if neither gives the same windows."""
    span = op.window if isinstance(op, Pool) else shapes.kernel_span(op.weights.shape[1:3], op.dilation)
    if not np.any(op.padding):
        return VALID
    same = replace(op, padding=shapes.same_padding(op.inputs[0].shape, span, op.stride))
    alike = _before(same) == _before(op) and shapes.output_shape(same) == op.output.shape
    return SAME if alike else None


def _before(op: Conv | Pool) -> Pair:
    return op.padding[0][0], op.padding[1][0]


def _expressible(op: Op) -> list[Op]:
    """Rewrite the operator as one or more that TFLite has."""
    builder, source, shape = Builder(), op.inputs[0], shapes.output_shape(op)
    if isinstance(op, Conv | Pool) and _padding_code(op) is None:
        if isinstance(op, Pool) and op.kind == "average":
            return _average_everywhere_then_pick(op)
        value = source.zero_point if isinstance(op, Conv) else -128
        padded = builder.add(Pad, f"{op.name}/padded", source, padding=((0, 0), *op.padding, (0, 0)), value=value)
        return [*builder.ops, replace(op, inputs=(padded,), padding=((0, 0), (0, 0)))]
    kept = isinstance(op, Dense) and op.output.shape[:-1] == source.shape[:-1]
    if isinstance(op, Slice | Dense) and op.output.shape != shape and not kept:
        inner = replace(op.output, name=f"{op.name}/unshaped", shape=shape)
        return [replace(op, output=inner), Reshape(name=op.name, inputs=(inner,), output=op.output)]
    return [op]


def _average_everywhere_then_pick(op: Pool) -> list[Op]:
    """Express an average pool with unusual padding as a SAME pool at stride 1, followed by a slice.

    An explicit Pad would be wrong, because padding does not count towards an average.
    """
    source = op.inputs[0]
    same = replace(op, stride=(1, 1), padding=shapes.same_padding(source.shape, op.window, (1, 1)))
    averages = Tensor(f"{op.name}/everywhere", source.shape, *quantization_of(op.output))
    starts = np.subtract(_before(same), _before(op)).tolist()
    rows, columns = (range(starts[i], source.shape[1 + i], op.stride[i])[: op.output.shape[1 + i]] for i in (0, 1))
    fits = min(starts) >= 0 and (len(rows), len(columns)) == op.output.shape[1:3]
    shapes.require(fits, f"layer {op.name!r}: TFLite cannot express an average pool with the padding {op.padding}")
    ranges = range(source.shape[0]), rows, columns, range(source.shape[3])
    return [replace(same, output=averages), Slice(name=op.name, inputs=(averages,), output=op.output, ranges=ranges)]


def _name(names: dict[str, str], kind: str) -> str:
    return next(name for name, each in names.items() if each == kind)


def _int32(values: ArrayLike) -> NDArray[np.int32]:
    return np.array(values, np.int32)
