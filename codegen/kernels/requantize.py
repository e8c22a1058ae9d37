"""Turns a filter's sum into its int8 output: proves the sum's range, and chooses the cheapest exact form.

TFLite Micro computes `y = (sum * multiplier + 2**30) >> 31`, then divides `y` by a power of two with ties away
from zero. Each form below gives a channel three words, a bias and two operands:

- fitted: `saturate((high_word(sum * a) + b) >> s)`, with one `s` for the layer: two instructions. The output is
  a staircase of the sum, so a form is exact if its at most 255 steps stand where the true ones do.
- rounded: both roundings, in four or five instructions.
- scaled: the same with two shifts to the left, for a layer in which some multiplier is 0.5 or more.
- shared: both roundings in four instructions, of which none holds a constant, so that layers can share a routine.
  The zero point is a third operand. The outputs span all of int8.
- portable: the multiplier and shift as they are, for C.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from drivewatch.codegen import scales
from drivewatch.codegen.graph import Binary, Weighted
from drivewatch.codegen.interpreter.fixed_point import Integers, rescale
from drivewatch.codegen.kernels.thumb import Assembler, Pointer, Register

INT32_LIMIT = 1 << 31
PAIRED_LIMIT = 1 << 23
MAX_FITTED_SHIFT = 22
"""This bound keeps the search within int64."""


@dataclass(frozen=True)
class Filters:
    """Channel `n` is `clip(scale(weights[n] @ x + bias[n]) + zero_point, low, high)`, for raw int8 `x`."""

    weights: NDArray[np.int8]
    bias: Integers
    multiplier: Integers
    shift: Integers
    """Each channel's shift to the right."""
    input_zero_point: int
    """The value that padding holds. The bias already takes it off the inputs."""
    zero_point: int
    low: int
    high: int

    @staticmethod
    def of(op: Weighted) -> Filters:
        weights, zero_point = op.weights.reshape(len(op.weights), -1), op.inputs[0].zero_point
        bias = op.bias - zero_point * weights.sum(axis=1, dtype=np.int64)
        multiplier, shift = np.array(scales.channel_multipliers(op), np.int64).T
        return Filters(
            weights, bias, multiplier, -shift, zero_point, op.output.zero_point, *scales.activation_range(op)
        )

    def dot_range(self) -> tuple[Integers, Integers]:
        positive = self.weights.clip(min=0).sum(axis=1, dtype=np.int64)
        negative = self.weights.clip(max=0).sum(axis=1, dtype=np.int64)
        return 127 * negative - 128 * positive, 127 * positive - 128 * negative

    def sum_range(self) -> tuple[Integers, Integers]:
        least, most = self.dot_range()
        return least + self.bias, most + self.bias

    def can_overflow(self) -> NDArray[np.bool_]:
        """Mark the channels whose sum can pass 32 bits. Such a sum wraps around, as it does in TFLite Micro."""
        least, most = self.sum_range()
        limit = INT32_LIMIT >> (-self.shift).clip(0, 31)
        return (least < -limit) | (most >= limit)

    def output_range(self) -> tuple[Integers, Integers]:
        scaled = rescale(np.array(self.sum_range()), np.stack([self.multiplier, -self.shift], axis=1))
        least, most = (scaled + self.zero_point).clip(self.low, self.high)
        wraps = self.can_overflow() & (self.multiplier != 0)
        return np.where(wraps, self.low, least), np.where(wraps, self.high, most)

    def simplified(self) -> Filters:
        """Give ordinary biases and scales to the channels with a constant output, which tend to have extreme ones."""
        least, most = self.output_range()
        constant = least == most
        shift = int(self.shift[~constant].min(initial=12).clip(min=1))
        return replace(
            self,
            weights=np.where(constant[:, None], np.int8(0), self.weights),
            bias=np.where(constant, (least - self.zero_point) << (shift + 1), self.bias),
            multiplier=np.where(constant, 1 << 30, self.multiplier),
            shift=np.where(constant, shift, self.shift),
        )


@dataclass(frozen=True)
class Requantizer:
    form: Literal["fitted", "rounded", "scaled", "shared", "portable"]
    bias: Integers
    operands: Integers
    """Each channel has two operands."""
    zero_point: int
    low: int
    high: int
    paired: bool = False
    """Whether an odd channel's register holds its even neighbour's sum plus 256 times its own."""
    shift: int = 0
    """The fitted form's shift, which all channels share."""
    signed: bool = False
    """Whether outputs can lie below the zero point, where ties round the other way."""

    @property
    def wide(self) -> bool:
        """Whether the outputs span all of int16, as a recurrent layer's gates do. Those have no fitted form."""
        return self.high > 127

    @property
    def summary(self) -> str:
        """How a sum becomes an output, for the comment above a routine."""
        scaling = {
            "fitted": "the high word of sum * a, plus b, shifted right, which is proved to equal TFLite Micro",
            "rounded": "the sum times (a + 2^32) / 2^32, shifted right by b + 1, with TFLite Micro's two roundings",
            "scaled": "the sum times (a + 2^32) / 2^32 * 2^(l + m - r - 1), where b has the bytes l, m and r, with "
            "TFLite Micro's two roundings",
            "shared": "the sum times (a + 2^32) / 2^32 * b / 2^32, with TFLite Micro's two roundings",
            "portable": "the sum times a * 2^(b - 31), with TFLite Micro's two roundings",
        }
        limits = f"the zero point {self.zero_point} and the range {self.low}..{self.high}"
        return f"Each output is {scaling[self.form]}." + ("" if self.form == "shared" else f" Outputs have {limits}.")

    def finish(
        self,
        asm: Assembler,
        operands: Sequence[Register],
        out: Pointer,
        sums: Sequence[tuple[Register, int]],
        odd: bool = False,
    ) -> None:
        """Requantize one channel's `sums` and store them at their offsets from `out`.

        The caller has already subtracted the share of a paired neighbour.
        """
        first, second, *zero_point = operands
        times_256 = odd and self.paired

        def shift_left() -> None:
            if self.form == "scaled":
                for value, _ in sums:
                    asm.op("lsl {r}, {0}, {1}", value, second, to=value)
                asm.op("lsr {r}, {0}, #8", second, to=second)

        for value, _ in sums if times_256 and self.form != "fitted" else ():
            asm.op("asr {r}, {0}, #8", value, to=value)
        shift_left()
        for value, _ in sums:
            asm.high_word(value, first, second if self.form == "fitted" else value)
        shift_left()
        for value, offset in sums:
            if self.form == "fitted":
                shift = self.shift + 8 * times_256
            else:
                if self.signed:
                    asm.op("add {r}, {0}, {0}, asr #31", value, to=value)
                if shift := int(self.form != "shared"):
                    asm.op("asr {r}, {0}, {1}", value, second, to=value)
                    asm.add(value, 1 + 2 * (self.zero_point - self.low - 128) * (not self.wide))
                else:
                    asm.high_word(value, second, *zero_point)
            if self.wide:
                asm.store("strh", asm.op("ssat {r}, #16, {0}, asr #1", value, to=value), out, offset)
                out.advance(1)  # The caller advances it by the other byte.
            else:
                saturate(asm, value, self.low, self.high, shift)
                asm.store("strb", value, out, offset)


def saturate(asm: Assembler, value: Register, low: int, high: int, shift: int = 0) -> None:
    """Shift a value right and limit it. After the shift, it must stand at -128 for an output of `low`."""
    asm.op("ssat {r}, #8, {0}" + (f", asr #{shift}" if shift else ""), value, to=value)
    if (low, high) != (-128, 127):  # Saturation has clamped `low`. Move `high` to 127 for a second one.
        asm.add(value, low + 128 + 127 - high)
        asm.op("ssat {r}, #8, {0}", value, to=value)
        asm.add(value, high - 127)


def portable_requantizer(filters: Filters) -> Requantizer:
    operands = np.stack([filters.multiplier, -filters.shift], axis=1)
    return Requantizer("portable", filters.bias, operands, filters.zero_point, filters.low, filters.high)


def cheapest_requantizer(filters: Filters, odd: NDArray[np.bool_] | None = None) -> Requantizer:
    """The cheapest form in Thumb-2. `odd` marks the channels that a kernel wants to pair with the one before."""
    limits = filters.zero_point, filters.low, filters.high
    least, most = filters.sum_range()
    largest = np.maximum(-least, most + 1)
    shift = filters.shift
    if (largest > (INT32_LIMIT - 1024) >> (1 - shift).clip(0, 31))[shift <= 1].any():
        return portable_requantizer(filters)

    unpaired = np.zeros(len(shift), bool)
    odd = unpaired if odd is None else odd
    paired = bool(odd.any() and (largest[odd] <= PAIRED_LIMIT).all())
    odd = odd if paired else unpaired
    if shift.min() >= 1 and filters.high <= 127 and (fit := _fit(filters, odd)):
        bias, operands = fit
        chosen = Requantizer("fitted", bias, operands, *limits, paired, shift=int(shift.min()) - 1)
    else:
        operands = rounded_operands(filters.multiplier, shift)
        signed = bool(filters.output_range()[0].min() < filters.zero_point)
        chosen = Requantizer("rounded", filters.bias << 8 * odd, operands, *limits, paired, signed=signed)
        if shift.min() < 1:
            # Without a shift right there is no second rounding, so the value is doubled for the one that follows.
            operands[:, 1] = np.where(shift < 1, -shift | 1 << 8, shift - 1 << 16)
            chosen = replace(chosen, form="scaled")
    return replace(chosen, bias=chosen.bias + odd * np.roll(chosen.bias, 1))


def shared_requantizer(op: Weighted | Binary, multipliers: Sequence[scales.Multiplier]) -> Requantizer | None:
    """The shared form, unless the layer has an activation or a multiplier of 0.25 or more."""
    multiplier, shift = np.array(multipliers, np.int64).T
    # A multiplier of zero has no rounded form. The smallest that has one gives the same results.
    multiplier, shift = np.where(multiplier, multiplier, 1 << 30), np.where(multiplier, -shift, 31)
    if scales.activation_range(op) != (-128, 127) or shift.min() < 2:
        return None
    operands = np.stack([rounded_operands(multiplier, shift)[:, 0], 1 << 32 - shift], axis=1)
    return Requantizer("shared", np.zeros(0, np.int64), operands, op.output.zero_point, -128, 127, signed=True)


def rounded_operands(multiplier: Integers, shift: Integers) -> Integers:
    """Return the operands of the rounded form.

    SMMLAR's `(x * m + 2**31 >> 32) + x` is the first rounding, if `m` is twice the multiplier less 2**32.
    """
    return np.stack([2 * multiplier - (1 << 32), shift - 1], axis=1)


def _fit(filters: Filters, odd: NDArray[np.bool_]) -> tuple[Integers, Integers] | None:
    """Find the bias and the operands of the fitted form, or return None if some channel has none."""
    if filters.shift.max() > MAX_FITTED_SHIFT or filters.can_overflow().any():
        return None
    common_shift = int(filters.shift.min())
    levels = np.arange(filters.low + 1, filters.high + 1)
    heights = (levels - filters.low - 128) << (31 + common_shift)
    words = []
    for multiplier, shift, bias, least, most, is_odd in zip(
        *(column.tolist() for column in (filters.multiplier, filters.shift, filters.bias, *filters.dot_range(), odd)),
        strict=True,
    ):
        scaled = ((levels - filters.zero_point) << shift) - (1 << shift - 1) + (levels <= filters.zero_point)
        steps = -(((1 << 30) - (scaled << 31)) // multiplier) - bias  # The least dot product that gives each level.
        reached, missed = steps <= most, steps > least
        gain, dropped = 256 if is_odd else 1, shift - common_shift
        for slope in dict.fromkeys((multiplier >> dropped, min((multiplier >> dropped) + 1, INT32_LIMIT - 1))):
            # dot * slope + offset must reach each height at its step, and not one before.
            lower = (heights - steps.clip(least, most) * slope)[reached].tolist()
            upper = (heights - (steps - 1).clip(least, most) * slope)[missed].tolist()
            first = max(lower) if lower else min(upper, default=0) - (1 << 32)
            last = min(upper, default=first + (1 << 32))
            found = _split_offset(slope, gain * first, gain * last)
            extremes = [gain * dot + found[0] for dot in (least, most)] if found else []
            if found and all(
                abs(value) < INT32_LIMIT - 1 for x in extremes for value in (x, found[1], (x * slope >> 32) + found[1])
            ):
                words.append((found[0], slope, found[1]))
                break
        else:
            return None
    table = np.array(words, np.int64)
    return table[:, 0], table[:, 1:]


def _split_offset(slope: int, first: int, last: int) -> tuple[int, int] | None:
    """Find a small `bias` and any `addend` with `first <= bias * slope + 2**31 + addend * 2**32 < last`."""
    if first >= last:
        return None
    modulus = 1 << 32
    low = (first - (1 << 31)) % modulus
    high = low + last - first - 1
    bias = 0 if high >= modulus else _first_multiple(slope, modulus, low, high)
    return None if bias is None else (bias, -((bias * slope + (1 << 31) - first) // modulus))


def _first_multiple(step: int, modulus: int, low: int, high: int) -> int | None:
    """Find the least `n` with `low <= n * step % modulus <= high`, by a recursion like Euclid's algorithm."""
    if low == 0:
        return 0
    if step == 0:
        return None
    if -low % step <= high - low:
        return -(-low // step)
    wraps = _first_multiple(modulus % step, step, -high % step, -low % step)
    return None if wraps is None else -(-(low + wraps * modulus) // step)
