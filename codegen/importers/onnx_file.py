"""Makes an ONNX model static: an open batch becomes 1, every shape is known, and constants are computed."""

import math
import re
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from drivewatch.codegen.errors import InputError
from drivewatch.codegen.importers.onnx_expansions import EXPANDED, expand
from drivewatch.codegen.importers.problems import BlockedError, Problems, support, unsupported
from drivewatch.codegen.importers.trees import ML_DOMAIN, ML_OPSET, TREES
from drivewatch.codegen.shapes import MAX_VALUES, GraphError, Shape, require
from drivewatch.codegen.verifier import MAX_TOTAL_VALUES

MAX_NODES = 1 << 15
OLDEST_OPSET, _QUANTIZED_OPSET = 7, 10
"""The second is the first opset with QuantizeLinear. Older models are converted to it."""
NO_SCALES = (
    "it computes on integers, and the file gives no scale for them; put a DequantizeLinear before it, or, if the file "
    "was converted from a .tflite model, compile that"
)
_DATA_BRANCH = "the input decides which branch runs; export each as a model, and choose between them in your firmware"

_SHAPE_OPSETS = {"MaxPool": 22, "AveragePool": 22, "GreaterOrEqual": 16, "LessOrEqual": 16}
"""These get their shapes from a later opset. Older pools count a last window wholly in the padding, which runtimes do
not, and older comparisons give no shape."""
_SHAPE_VALUES = 64
"""Only constants of up to this length are given to shape inference."""
_FOLDED = frozenset({
    "Abs", "Add", "And", "Cast", "CastLike", "Ceil", "Clip", "Concat", "ConstantOfShape", "Cos", "Div", "Equal", "Exp",
    "Expand", "Flatten", "Floor", "Gather", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Log", "MatMul", "Max",
    "Min", "Mod", "Mul", "Neg", "Not", "Or", "Pad", "Pow", "Range", "Reciprocal", "ReduceL2", "ReduceMean",
    "ReduceProd", "ReduceSum", "Relu", "Reshape", "Round", "ScatterND", "Sigmoid", "Sin", "Slice", "Split", "Sqrt",
    "Squeeze", "Sub", "Sum", "Tanh", "Tile", "Transpose", "Trilu", "Unsqueeze", "Where",
})  # fmt: skip
_REARRANGING = frozenset(["Flatten", "Reshape", "Squeeze", "Transpose", "Unsqueeze"])


@dataclass(frozen=True, eq=False)
class Node:
    name: str
    kind: str
    inputs: tuple[str, ...]
    """An optional input that is left out has an empty name."""
    outputs: tuple[str, ...]
    attributes: dict[str, Any]


@dataclass
class Model:
    opset: int
    inputs: list[str] = field(default_factory=list)
    outputs: list[tuple[str, str]] = field(default_factory=list)
    """Each output's name, with the name of the value that it returns."""
    nodes: list[Node] = field(default_factory=list)
    """The nodes that depend on an input. The others were computed into `constants`."""
    shapes: dict[str, Shape] = field(default_factory=dict)
    types: dict[str, int] = field(default_factory=dict)
    constants: dict[str, NDArray] = field(default_factory=dict)
    steps: dict[str, NDArray] = field(default_factory=dict)
    """For each constant that was dequantized, the scale of each of its values."""
    read: set[str] = field(default_factory=set)
    """The values that the file's nodes read or that it returns."""

    @cached_property
    def consumers(self) -> dict[str, list[Node]]:
        consumers = defaultdict(list)
        for node in self.nodes:
            for name in set(node.inputs):
                consumers[name].append(node)
        return consumers

    def is_output(self, name: str) -> bool:
        return any(name == value for _, value in self.outputs)

    def sole_consumer(self, name: str) -> Node | None:
        return self.consumers[name][0] if len(self.consumers[name]) == 1 and not self.is_output(name) else None

    def with_constants(self, constants: dict[str, NDArray]) -> "Model":
        shapes = {name: value.shape for name, value in constants.items()}
        return replace(self, constants=self.constants | constants, shapes=self.shapes | shapes)

    def parameter(self, node: Node, index: int, attribute: str = "", default: Any = None) -> Any:
        """Return a constant operand of the node, which in an older opset may be an attribute."""
        if index >= len(node.inputs) or not (name := node.inputs[index]):
            value = node.attributes.get(attribute, default)
            return None if value is None else np.asarray(value)
        if name not in self.shapes:
            raise BlockedError
        support(name in self.constants, f"its input {name!r} is not a constant")
        return self.constants[name]


def parse(proto: onnx.ModelProto, problems: Problems) -> Model:
    """Make the model static. A node that cannot be understood goes to `problems`, and its outputs get no shape."""
    opsets = [each.version for each in proto.opset_import if each.domain in ("", "ai.onnx")]
    if not opsets or not proto.graph.node:
        raise InputError("this is not an ONNX model, or it is truncated")
    newest = onnx.defs.onnx_opset_version()
    if not OLDEST_OPSET <= opsets[0] <= newest:
        raise InputError(f"the model has opset {opsets[0]}; export it with one from {OLDEST_OPSET} to {newest}")
    require(len(proto.graph.node) <= MAX_NODES, f"the model has more than {MAX_NODES:,} nodes")
    if opsets[0] < _QUANTIZED_OPSET:
        proto = with_opset(proto, _QUANTIZED_OPSET)
    parser = _Parser(Model(max(opsets[0], _QUANTIZED_OPSET)))
    parser.add_initializers(proto.graph)
    parser.model.read.update(_read(proto.graph))
    for value in proto.graph.input:
        if value.name not in parser.model.constants:
            parser.add_input(value)
    parser.pending.extend(proto.graph.node)
    while parser.pending:
        each = parser.pending.popleft()
        with problems.of_layer(_name(each), each.op_type):
            parser.add_node(each)
    model = parser.model
    model.outputs = [(value.name, parser.aliases.get(value.name, value.name)) for value in proto.graph.output]
    return model


def with_opset(proto: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    try:
        return onnx.version_converter.convert_version(proto, opset)
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise InputError(
            f"the model cannot be brought to opset {opset} ({error}); export it with a newer one"
        ) from error


def to_proto(model: Model) -> onnx.ModelProto:
    """Write the static model as ONNX again, with a unique name for each node."""

    def info(name: str, value: str) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, model.types[value], model.shapes[value])

    nodes = [_to_node(node) for node in model.nodes]
    nodes += [helper.make_node("Identity", [value], [name], name) for name, value in model.outputs if name != value]
    used = dict.fromkeys(name for node in nodes for name in node.input if name in model.constants)
    graph = helper.make_graph(
        nodes,
        "static",
        [info(name, name) for name in model.inputs],
        [info(*output) for output in model.outputs],
        [numpy_helper.from_array(model.constants[name], name) for name in used],
    )
    opsets = {"": model.opset} | {node.domain: ML_OPSET for node in nodes if node.domain}
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid(*each) for each in opsets.items()])


def needed_nodes(graph: onnx.GraphProto, nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Those of the nodes that the graph's outputs depend on."""
    wanted, kept = {value.name for value in graph.output}, []
    for node in reversed(nodes):
        if wanted.intersection(node.output):
            wanted.update(node.input)
            kept.append(node)
    return kept[::-1]


class _Parser:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.pending: deque[onnx.NodeProto] = deque()
        self.aliases: dict[str, str] = {}
        self.names: set[str] = set()
        self.blocked: set[str] = set()
        self.folded_values = 0

    def add_initializers(self, graph: onnx.GraphProto) -> None:
        for tensor in graph.initializer:
            self._set_constant(tensor.name, _array(tensor))

    def add_input(self, value: onnx.ValueInfoProto) -> None:
        tensor = value.type.tensor_type
        shape = [each.dim_value if each.dim_value > 0 else each.dim_param or "?" for each in tensor.shape.dim]
        if tensor.HasField("shape") and not shape:
            remedy = "give it one value in all --calibrate examples, or export it with the shape [1, 1]"
            raise InputError(f"the input {value.name!r} is a single number; {remedy}")
        if not shape or any(isinstance(size, str) for size in shape[1:]):
            remedy = "fix all but the batch's length, or give --calibrate examples that have every axis"
            raise InputError(f"the input {value.name!r} has the open shape {shape}; {remedy}")
        self.model.inputs.append(value.name)
        self._set_type(value.name, tensor.elem_type, tuple(size if isinstance(size, int) else 1 for size in shape))

    def add_node(self, proto: onnx.NodeProto) -> None:
        model, node = self.model, self._node(proto)
        operands = [name for name in node.inputs if name]
        unknown = [name for name in operands if name not in model.shapes]
        orphans = [name for name in unknown if name not in self.blocked]
        self.blocked.update(node.outputs)
        require(not orphans, f"nothing before it makes its inputs {orphans}")
        require(not set(node.outputs) & set(model.shapes), "its output already has a value")
        known = proto.domain == "com.microsoft" and (node.kind in EXPANDED or node.kind.endswith("uantizeLinear"))
        known = known or (proto.domain, node.kind) == (ML_DOMAIN, TREES)
        support(known or proto.domain in ("", "ai.onnx"), f"operators of the domain {proto.domain!r} are not supported")
        if unknown:
            if node.kind not in _FOLDED | EXPANDED | {"Identity", "If", "Shape", "Size"}:
                model.nodes.append(node)
        elif node.kind == "Constant":
            (value,) = node.attributes.values()
            types = {"value_float": np.float32, "value_floats": np.float32}
            self._set_constant(node.outputs[0], np.asarray(value, types.get(proto.attribute[0].name)))
        elif node.kind in ("Shape", "Size"):
            shape = model.shapes[operands[0]][node.attributes.get("start") : node.attributes.get("end")]
            self._set_constant(node.outputs[0], np.array(shape if node.kind == "Shape" else math.prod(shape), np.int64))
        elif self._changes_nothing(node):
            self.aliases[node.outputs[0]] = operands[0]
        elif node.kind == "If":
            self._inline(node)
        elif (node.kind not in _FOLDED or set(operands) - model.constants.keys()) and (steps := expand(model, node)):
            self.pending.extendleft(reversed(steps))
        else:
            self._infer(node)
            if all(name in model.constants for name in operands) and (values := self._fold(node)):
                for name, value in zip(node.outputs, values, strict=True):
                    self._set_constant(name, np.asarray(value))
            else:
                model.nodes.append(self._with_explicit_padding(node))

    def _node(self, proto: onnx.NodeProto) -> Node:
        name = _name(proto)
        while name in self.names:
            name = f"{name}_{len(self.names)}"
        self.names.add(name)
        attributes = {each.name: helper.get_attribute_value(each) for each in proto.attribute}
        if proto.op_type == "Constant" and "value" in attributes:
            attributes["value"] = _array(attributes["value"])
        inputs = tuple(self.aliases.get(each, each) for each in proto.input)
        return Node(name, proto.op_type, inputs, tuple(proto.output), attributes)

    def _changes_nothing(self, node: Node) -> bool:
        if node.kind == "Dropout":
            return not self.model.parameter(node, 2, default=False)
        if node.kind in ("Cast", "CastLike"):
            target = node.attributes["to"] if node.kind == "Cast" else self.model.types[node.inputs[1]]
            return self.model.types[node.inputs[0]] == target
        if node.kind in ("Expand", "Reshape") and (shape := self.model.constants.get(node.inputs[1])) is not None:
            return tuple(shape.tolist()) == self.model.shapes[node.inputs[0]]
        return node.kind == "Identity"

    def _inline(self, node: Node) -> None:
        """Replace an If by the branch that it takes. PyTorch exports a squeeze of an axis of open length as an If."""
        support(node.inputs[0] in self.model.constants, _DATA_BRANCH)
        branch = node.attributes["then_branch" if self.model.parameter(node, 0) else "else_branch"]
        self.add_initializers(branch)
        results = zip(branch.output, node.outputs, strict=True)
        copies = [helper.make_node("Identity", [value.name], [name]) for value, name in results]
        self.pending.extendleft(reversed([*branch.node, *copies]))

    def _infer(self, node: Node) -> None:
        model = self.model
        if node.kind == TREES:
            shape = *model.shapes[node.inputs[0]][:-1], node.attributes["n_targets"]
            return self._set_type(node.outputs[0], onnx.TensorProto.FLOAT, shape)
        opset = max(model.opset, _SHAPE_OPSETS.get(node.kind, 0))
        types = {n: helper.make_tensor_type_proto(model.types[n], model.shapes[n]) for n in node.inputs if n}
        small = (n for n in node.inputs if n in model.constants and model.constants[n].size <= _SHAPE_VALUES)
        data = {name: numpy_helper.from_array(model.constants[name], name) for name in small}
        try:
            schema = onnx.defs.get_schema(node.kind, opset)
            outputs = onnx.shape_inference.infer_node_outputs(schema, _to_node(node), types, data)
        except onnx.defs.SchemaError:
            raise unsupported(node.kind) from None
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError) as error:
            support(not re.search(r"unsupported type: tensor\(u?int8", str(error)), NO_SCALES)
            raise GraphError(str(error).splitlines()[0]) from None
        for name in filter(None, node.outputs):
            tensor = outputs.get(name, onnx.TypeProto()).tensor_type
            known = tensor.HasField("shape") and all(each.HasField("dim_value") for each in tensor.shape.dim)
            support(known, "the shape of its output is not known at compile time")
            self._set_type(name, tensor.elem_type, tuple(each.dim_value for each in tensor.shape.dim))

    def _with_explicit_padding(self, node: Node) -> Node:
        """Replace `auto_pad` by `pads`, because onnxruntime cannot run automatic padding with a dilation."""
        attributes, shapes = dict(node.attributes), self.model.shapes
        if (mode := attributes.pop("auto_pad", None)) not in (
            b"SAME_UPPER",
            b"SAME_LOWER",
        ) or node.kind == "ConvTranspose":
            return node
        kernel = np.array(attributes.get("kernel_shape") or shapes[node.inputs[1]][2:])
        strides, dilations = attributes.get("strides", 1), attributes.get("dilations", 1)
        reach = (np.array(shapes[node.outputs[0]][2:]) - 1) * strides + (kernel - 1) * dilations + 1
        total = np.maximum(reach - shapes[node.inputs[0]][2:], 0)
        before = (total + (mode == b"SAME_LOWER")) // 2
        return replace(node, attributes=attributes | {"pads": [*before.tolist(), *(total - before).tolist()]})

    def _fold(self, node: Node) -> list[NDArray]:
        """Compute the outputs of a node on constants. The list is empty if this kind of node is not folded."""
        model = self.model
        self.folded_values += sum(math.prod(model.shapes[name]) for name in node.outputs)
        require(self.folded_values <= MAX_TOTAL_VALUES, f"the constants come to over {MAX_TOTAL_VALUES:,} values")
        if node.kind in ("QuantizeLinear", "DequantizeLinear"):
            return [self._fold_quantization(node)]
        if node.kind not in _FOLDED:
            return []
        # This import takes longer than reading a model, and many models do not need it.
        from onnx.reference import ReferenceEvaluator

        operands = {name: model.constants[name] for name in node.inputs if name}
        inputs, outputs = ([helper.make_empty_tensor_value_info(n) for n in ns] for ns in (operands, node.outputs))
        graph = helper.make_graph([_to_node(node)], "constant", inputs, outputs)
        evaluator: Any = ReferenceEvaluator(graph, opsets={"": model.opset})
        if node.kind in _REARRANGING and (source := node.inputs[0]) in model.steps:
            (model.steps[node.outputs[0]],) = evaluator.run(None, operands | {source: model.steps[source]})
        return evaluator.run(None, operands)

    def _fold_quantization(self, node: Node) -> NDArray:
        model = self.model
        support(not node.attributes.get("block_size"), "quantization by blocks is not supported")
        x, scale, zero_point = (model.parameter(node, index, default=0) for index in range(3))
        shape = [-1 if axis == node.attributes.get("axis", 1) % x.ndim else 1 for axis in range(x.ndim)]
        scale, zero_point = scale.reshape(shape), zero_point.astype(np.float64).reshape(shape)
        require(np.all(np.isfinite(scale) & (scale > 0)), "a scale is not a positive number")
        if node.kind == "DequantizeLinear":
            model.steps[node.outputs[0]] = np.broadcast_to(scale, x.shape)
            return ((x.astype(np.float64) - zero_point) * scale).astype(np.float32)
        dtype = helper.tensor_dtype_to_np_dtype(model.types[node.outputs[0]])
        return np.clip(np.rint(x / scale) + zero_point, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)

    def _set_type(self, name: str, element: int, shape: Shape) -> None:
        fits = min(shape, default=0) >= 0 and math.prod(shape) <= MAX_VALUES
        require(fits, f"the tensor {name!r} has the shape {shape}; the limit is {MAX_VALUES:,} values")
        self.model.types[name], self.model.shapes[name] = element, shape

    def _set_constant(self, name: str, value: NDArray) -> None:
        require(value.dtype.kind not in "OSU", f"the constant {name!r} does not hold numbers")
        self._set_type(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        self.model.constants[name] = value


def _read(graph: onnx.GraphProto) -> Iterator[str]:
    yield from (value.name for value in graph.output)
    for node in graph.node:
        yield from filter(None, node.input)
        yield from (name for each in node.attribute if each.HasField("g") for name in _read(each.g))


def _name(proto: onnx.NodeProto) -> str:
    return str(proto.name or next(iter(proto.output), proto.op_type))


def _array(tensor: onnx.TensorProto) -> NDArray:
    require(tensor.data_location != tensor.EXTERNAL, f"the values of {tensor.name!r} are in a file that was not loaded")
    require(math.prod(tensor.dims) <= MAX_VALUES, f"the constant {tensor.name!r} has over {MAX_VALUES:,} values")
    return numpy_helper.to_array(tensor)


def _to_node(node: Node) -> onnx.NodeProto:
    attributes = {name: value for name, value in node.attributes.items() if value != []}
    domain = ML_DOMAIN if node.kind == TREES else None
    return helper.make_node(node.kind, node.inputs, node.outputs, node.name, domain=domain, **attributes)
