"""A sum or a difference of two tensors as one plane in 32 bits, where that is exact for all 65,536 pairs of values."""

import math
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np

from drivewatch.codegen import scales
from drivewatch.codegen.graph import Binary
from drivewatch.codegen.interpreter import evaluate
from drivewatch.codegen.kernels.instructions import Instructions
from drivewatch.codegen.kernels.loops import Loop, for_each_pair
from drivewatch.codegen.kernels.requantize import INT32_LIMIT, saturate
from drivewatch.codegen.kernels.routine import Routine
from drivewatch.codegen.kernels.thumb import Assembler, Assembly, Pointer, Register

NUDGES = 0, 1, -1, 2, -2
"""How far each slope may lie from its nearest integer."""
C_CYCLES = 14


@dataclass(frozen=True)
class Plane:
    """The output is `clip(((a * slopes[0] + b * slopes[1] + offset) >> shift) + low + 128, low, high)`."""

    slopes: tuple[int, int]
    offset: int
    shift: int
    low: int
    high: int


def fit_plane(op: Binary) -> Plane | None:
    if op.kind not in ("add", "sub"):
        return None
    (low, high), values = scales.activation_range(op), np.indices((256, 256)).reshape(2, -1) - 128
    for index, tensor in enumerate(op.inputs):
        values = values if tensor.data is None else values[:, np.isin(values[index], tensor.data)]
    scalars = replace(op, inputs=tuple(replace(t, shape=(), data=None) for t in op.inputs))
    levels = evaluate(replace(scalars, output=replace(op.output, shape=())), list(values.astype(np.int8))).astype(
        np.int64
    )
    gains = np.array([op.inputs[0].scale, op.inputs[1].scale * (-1 if op.kind == "sub" else 1)]) / op.output.scale
    steps = gains @ (values - [[tensor.zero_point] for tensor in op.inputs]) + op.output.zero_point - low - 128
    shift = 31 - math.ceil(math.log2(max(np.abs(steps).max() + 2, 128)))
    if shift < 1:
        return None
    least = np.where(levels == low, -INT32_LIMIT, levels - low - 128 << shift)
    beyond = np.where(levels == high, INT32_LIMIT, levels - low - 127 << shift)
    for nudges in product(NUDGES, repeat=2):
        first, second = (np.rint(gains * 2**shift).astype(np.int64) + nudges).tolist()
        tilt = first * values[0] + second * values[1]
        if (offset := int((least - tilt).max())) < (beyond - tilt).min():
            return Plane((first, second), offset, shift, low, high)
    return None


def plane(op: Binary, inner: Loop, items: Loop, instructions: Instructions) -> Routine | None:
    if not (found := fit_plane(op)):
        return None
    return Routine(
        "plane",
        "const int8_t *a, const int8_t *b, int8_t *out, unsigned count",
        f"Computes out = a {'-' if op.kind == 'sub' else '+'} b for `count` runs of {inner.turns} values. Two slopes "
        "and an offset stand for all scales and zero points, and are proved to round as TFLite Micro does.",
        {"plane": found, "inner": inner, "items": items},
        instructions.assemble(partial(_write, found, inner, items)),
        C_CYCLES * inner.turns,
    )


def _write(found: Plane, inner: Loop, items: Loop, asm: Assembler) -> Assembly:
    held = "r11", "r12", "lr"
    for register, value in zip(held, (*found.slopes, found.offset), strict=True):
        asm.constant(value & 0xFFFFFFFF, to=register)
    return for_each_pair(asm, inner, items, held, partial(write_plane, found, asm))


def write_plane(found: Plane, asm: Assembler, a: Register, b: Register, out: Pointer) -> None:
    """Compute one output. The slopes are in r11 and r12, and the offset is in lr."""
    value = asm.op("mla {r}, {0}, r12, {1}", b, asm.op("mla {r}, {0}, r11, lr", a))
    saturate(asm, value, found.low, found.high, found.shift)
    asm.store("strb", value, out)
