"""Says in words what each operator computes, for the comment above its function in the generated C."""

from typing import assert_never

from drivewatch.codegen.graph import (
    ArgMax,
    Binary,
    Concat,
    Conv,
    Dense,
    Forest,
    Gather,
    Interpolate,
    MatMul,
    Normalize,
    Operator,
    Pad,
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

_ACTIVATIONS = {"none": "", "relu": ", then ReLU", "relu6": ", then ReLU6", "relu_n1_to_1": ", then a clamp to -1..1"}
_ARITHMETIC = {
    "add": "sum",
    "sub": "difference",
    "mul": "product",
    "div": "quotient",
    "max": "maximum",
    "min": "minimum",
}


def summarise(op: Operator) -> str:
    activation = _ACTIVATIONS[op.activation] if isinstance(op, Weighted | Pool | Binary) else ""
    sources = " and ".join(map(_tensor, op.inputs))
    return f"{_action(op)}{activation}, from {sources} to {_tensor(op.output)}."


def _action(op: Operator) -> str:
    match op:
        case Conv():
            options = {"stride": op.stride, "dilation": op.dilation}
            given = [f", {name} {_sizes(pair)}" for name, pair in options.items() if pair != (1, 1)]
            groups = f", {op.groups} groups" if op.groups > 1 else ""
            return f"A convolution (window {_sizes(op.weights.shape[1:3])}{''.join(given)}{groups})"
        case Dense():
            return "A dense layer"
        case Recurrent():
            return f"A recurrent layer ({op.kind.upper()}){' that keeps its state' if op.keeps_state else ''}"
        case Pool():
            return f"The {op.kind} of each window (size {_sizes(op.window)}, stride {_sizes(op.stride)})"
        case Reduce():
            return f"The {op.kind} along the axes {list(op.axes)}"
        case Binary():
            return f"An element-wise {_ARITHMETIC.get(op.kind, op.kind.replace('_', ' '))}"
        case Unary():
            return f"The element-wise function {op.kind}"
        case Table():
            return "An element-wise function, read from a table"
        case Softmax():
            return f"A {op.kind.replace('_', '-')} along the last axis"
        case MatMul():
            return "A product of matrices"
        case Normalize():
            return f"A normalization ({op.kind}) along the last axis"
        case ArgMax():
            return f"The index of the {'smallest' if op.smallest else 'largest'} value along the axis {op.axis}"
        case Rank():
            return "The rank of each float among its thresholds"
        case Forest():
            return f"The sum of {len(op.roots)} decision trees"
        case Proximity():
            how = f"the {op.nearest} nearest" if op.nearest else "a radial kernel"
            return f"The sum of the weights of {len(op.vectors)} vectors, by {how}"
        case Interpolate():
            return "A bilinear interpolation"
        case Concat() | Gather() | Pad() | Reshape() | Slice() | Transpose():
            return f"A copy for the operator {type(op).__name__}"
        case _:
            assert_never(op)


def _tensor(tensor: Tensor) -> str:
    return f"{_sizes(tensor.shape) or 'a scalar'} (zero point {tensor.zero_point})"


def _sizes(sizes: tuple[int, ...]) -> str:
    return "x".join(map(str, sizes))
