"""Element-wise kernels for the vectors of an unrolled cell.

Each time step has scales of its own. These routines take them as operands, so that all steps share one routine, which
can then be unrolled far and stay in the flash's cache.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from drivewatch.codegen import scales
from drivewatch.codegen.graph import Binary, Op, Table
from drivewatch.codegen.kernels.elementwise import C_CYCLES, TABLE_CYCLES
from drivewatch.codegen.kernels.instructions import Instructions
from drivewatch.codegen.kernels.plane import C_CYCLES as PLANE_CYCLES
from drivewatch.codegen.kernels.plane import fit_plane, write_plane
from drivewatch.codegen.kernels.requantize import Requantizer, shared_requantizer
from drivewatch.codegen.kernels.routine import Routine
from drivewatch.codegen.kernels.thumb import REGISTERS, Assembler, Assembly, Pointer, Register
from drivewatch.codegen.layers import Buffer, Layer, Window

COPIES, LOOKUPS = 16, 8
"""How far a loop is unrolled, and how many values are looked up together."""
_HELD = "r11", "r12", "lr", "r10", "r9"
_PAIRS = "const int8_t *a, const int8_t *b, int8_t *out, const int32_t *operands"


def shared_vector(
    op: Binary | Table, sources: Sequence[Buffer], target: Buffer, instructions: Instructions
) -> Layer | None:
    """The layer, if it works on whole vectors, has a form without constants, and the core gains from that."""
    size = target.size
    if not instructions.thumb2 or any(tensor.shape[-1:] != (size,) for tensor in op.inputs):
        return None
    if isinstance(op, Table):
        parameters, summary = "const int8_t *a, int8_t *out, const int8_t *table", f"Looks up {size} bytes in a table."
        assembly = instructions.assemble(partial(_write_lookups, size))
        routine = Routine(
            "shared_vector", parameters, summary, {"size": size, "kind": "table"}, assembly, TABLE_CYCLES * size
        )
        return _layer(op, sources, target, "table", routine, np.roll(op.values, 128))
    if op.kind == "mul" and (requantizer := shared_requantizer(op, [scales.mul_multiplier(op)])):
        operands = [*requantizer.operands[0], *(tensor.zero_point for tensor in (op.output, *op.inputs))]
        summary = f"Multiplies {size} pairs. `operands` holds a, b, and the zero points of `out`, `a` and `b`. "
        summary += requantizer.summary
        values, element, cycles = (
            {"kind": "mul", "requantizer": requantizer},
            partial(_product, requantizer),
            C_CYCLES["mul"],
        )
    elif plane := fit_plane(op):
        operands = [*plane.slopes, plane.offset]
        summary = f"Sums {size} pairs. `operands` holds two slopes and an offset, which round as TFLite Micro does."
        values, element, cycles = {"kind": "plane", "plane": plane}, partial(write_plane, plane), PLANE_CYCLES
    else:
        return None
    assembly = instructions.assemble(partial(_write_pairs, size, len(operands), element))
    routine = Routine("shared_vector", _PAIRS, summary, {"size": size, **values}, assembly, cycles * size)
    return _layer(op, sources, target, op.kind, routine, np.array(operands, np.int64))


def _layer(
    op: Op, sources: Sequence[Buffer], target: Buffer, kernel: str, routine: Routine, operands: NDArray
) -> Layer:
    return Layer(
        name=op.name,
        rows=1,
        inputs=tuple(Window.rows_of(source, 1) for source in sources),
        output=Window.rows_of(target, 1),
        kernel=kernel,
        why="all time steps share its routine",
        template="shared_vector_layer",
        values={"routine": routine, "operands": operands},
        cycles=lambda _: routine.cycles(1),
    )


def _write_lookups(size: int, asm: Assembler) -> Assembly:
    source, out = asm.pointer("r0"), asm.pointer("r1")

    def look_up(count: int) -> None:
        indices = [asm.load("ldrb", source, at) for at in range(count)]
        for at, value in enumerate([asm.op("ldrb {r}, [{0}, {1}]", "r2", index) for index in indices]):
            asm.store("strb", value, out, at)
        source.advance(count)
        out.advance(count)

    group = LOOKUPS if size > 2 * COPIES else LOOKUPS // 2  # A short vector does not pay for saving more registers.
    asm.reserve(*(each for each in REGISTERS if each not in REGISTERS[4 : 4 + group]))
    asm.repeat(size // group, partial(look_up, group), COPIES // group, counter="r3")
    look_up(size % group)
    return asm.finish()


def _write_pairs(
    size: int, held: int, element: Callable[[Assembler, Register, Register, Pointer], None], asm: Assembler
) -> Assembly:
    pointers = first, second, out = [asm.pointer(register) for register in ("r0", "r1", "r2")]
    asm.reserve("r0", "r1", "r2", "r3", *_HELD[:held])
    operands = Pointer("r3")
    for register in _HELD[:held]:
        asm.take(operands, to=register)

    def body() -> None:
        element(asm, asm.load("ldrsb", first), asm.load("ldrsb", second), out)
        for pointer in pointers:
            pointer.advance(1)

    asm.repeat(size, body, COPIES, counter="r3")
    return asm.finish()


def _product(requantizer: Requantizer, asm: Assembler, a: Register, b: Register, out: Pointer) -> None:
    a, b = (asm.op("sub {r}, {0}, {1}", *each) for each in zip((a, b), _HELD[3:], strict=True))
    requantizer.finish(asm, _HELD[:3], out, [(asm.op("mul {r}, {0}, {1}", a, b), 0)])
