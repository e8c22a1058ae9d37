"""Gathers the window of each pixel of a convolution into int16, with the zero point for padding."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

from drivewatch.codegen.kernels.instructions import Instructions
from drivewatch.codegen.kernels.multiply import word_order
from drivewatch.codegen.kernels.routine import Routine
from drivewatch.codegen.kernels.thumb import Assembler, Assembly

COPIES = 16
C_CYCLES_A_VALUE = 5


@dataclass(frozen=True)
class Piece:
    """A run of `times` units of four values, or of one, from `offset` on. Without an offset, it is padding."""

    offset: int | None
    width: int
    times: int = 1


@dataclass(frozen=True)
class Gather:
    """The layout of one window.

    The whole words of every line are gathered first, and then the up to three values that each line has left.
    """

    line: tuple[int | None, ...]
    """The offset of each value of a line, or `None` for padding."""
    lines: int
    line_step: int
    pixel_step: int
    zero_point: int | None
    """If None, the routine takes one pixel, without padding, and its last argument is subtracted from each value."""

    @property
    def slots(self) -> int:
        """The number of int16 values that a pixel takes."""
        count = self.lines * len(self.line)
        return count + count % 2

    @property
    def order(self) -> list[int]:
        """The place in the window of each slot's value."""
        length = len(self.line)
        order, whole = word_order(length), length // 4 * 4
        parts = order[:whole], order[whole:]
        return [line * length + place for part in parts for line in range(self.lines) for place in part]

    @property
    def passes(self) -> list[list[Piece]]:
        words = [self.line[begin : begin + 4] for begin in range(0, len(self.line), 4)]
        rest = words.pop() if len(self.line) % 4 else ()
        passes = [piece for word in words for piece in _word(word)], [Piece(offset, 1) for offset in rest]
        return [_joined(pieces) for pieces in passes if pieces]


def widen(gather: Gather, instructions: Instructions) -> Routine:
    summary = (
        f"Copies the windows of `count` pixels from `in` to `x`, as {gather.slots} int16 values each. Each group of "
        "four values is stored in the order 0, 2, 1, 3, which the filters share."
    )
    if gather.zero_point is None:
        summary = (
            f"Copies {len(gather.line)} values, less their zero point, to int16, each four in the order 0, 2, 1, 3."
        )
    elif None in gather.line:
        summary += f" Padding gets the input's zero point, {gather.zero_point}."
    return Routine(
        "widen",
        f"const int8_t *in, int16_t *x, {'int32_t zero_point' if gather.zero_point is None else 'unsigned count'}",
        summary,
        {"gather": gather},
        instructions.assemble(partial(_write, gather)),
        C_CYCLES_A_VALUE * gather.slots,
    )


def _word(offsets: Sequence[int | None]) -> list[Piece]:
    first = offsets[0]
    if list(offsets) == ([None] * 4 if first is None else list(range(first, first + 4))):
        return [Piece(first, 4)]
    return [Piece(offsets[place], 1) for place in word_order(4)]


def _joined(pieces: Sequence[Piece]) -> list[Piece]:
    joined = [pieces[0]]
    for piece in pieces[1:]:
        last = joined[-1]
        follows = None if last.offset is None else last.offset + 4 * last.times
        if last.width == piece.width == 4 and piece.offset == follows:
            joined[-1] = replace(last, times=last.times + 1)
        else:
            joined.append(piece)
    return joined


def _write(gather: Gather, asm: Assembler) -> Assembly:
    source, target = asm.pointer("r0"), asm.pointer("r1")
    padded, most = None in gather.line, COPIES if asm.dsp else COPIES // 2
    asm.reserve("r0", "r1", "r2", "r3", *["r12"] * padded, *(f"r{number}" for number in range(8, 12)))
    if gather.zero_point is None:
        asm.op("rsb {r}, {0}, #0", "r2", to="r2")
        if asm.dsp:
            asm.op("pkhbt {r}, {0}, {0}, lsl #16", "r2", to="r2")
    elif padded:
        asm.constant((gather.zero_point & 0xFFFF) * 0x10001, to="r12")
    extend = "sxtab16 {r}, r2, {0}" if gather.zero_point is None else "sxtb16 {r}, {0}"

    def unit(piece: Piece) -> None:
        if piece.width == 1 or not (asm.dsp or piece.offset is None):
            for slot, place in enumerate(word_order(piece.width)):
                value = "r12" if piece.offset is None else asm.load("ldrsb", source, piece.offset + place)
                value = asm.op("add {r}, {0}, r2", value) if gather.zero_point is None else value
                asm.store("strh", value, target, 2 * slot)
        else:
            word = None if piece.offset is None else asm.load("ldr", source, piece.offset)
            for half, rotation in enumerate(("", ", ror #8")):
                pair = "r12" if word is None else asm.op(extend + rotation, word)
                asm.store("str", pair, target, 4 * half)
        source.advance(piece.width)
        target.advance(2 * piece.width)

    def line(pieces: Sequence[Piece]) -> None:
        for piece in pieces:
            asm.repeat(piece.times, partial(unit, piece), most)
            source.advance(-piece.width * piece.times)
        source.advance(gather.line_step)

    with nullcontext() if gather.zero_point is None else asm.for_each_item("r2", counter="r2"):
        for pieces in gather.passes:
            copies = max(1, most // sum(piece.times for piece in pieces))
            asm.repeat(gather.lines, partial(line, pieces), copies, counter="r3")
            source.advance(-gather.lines * gather.line_step)
        source.advance(gather.pixel_step)
        target.advance(2 * (gather.slots - gather.lines * len(gather.line)))
    return asm.finish()
