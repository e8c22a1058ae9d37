"""The kernel for dense layers that share their weights, as the time steps of an unrolled cell do.

The usual kernel packs each layer's biases and scales among its weights, so every step would have a copy of them all.
Here the weights stand alone, and the routine holds nothing of one step. Its inputs come widened, less their zero point.
"""

from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from drivewatch.codegen import scales
from drivewatch.codegen.graph import Dense, Graph
from drivewatch.codegen.kernels.instructions import Instructions
from drivewatch.codegen.kernels.multiply import (
    C_CYCLES_A_MAC,
    C_CYCLES_AN_OUTPUT,
    DIRECT_TILE,
    WIDE_TILE,
    Product,
    ProductWriter,
    pack,
    pairable,
)
from drivewatch.codegen.kernels.requantize import PAIRED_LIMIT, shared_requantizer
from drivewatch.codegen.kernels.routine import Routine
from drivewatch.codegen.kernels.thumb import (
    MAX_TURNS_IN_SUM,
    REGISTERS,
    SMALL_SUM,
    Assembly,
    Pointer,
    Register,
    unrolling,
)
from drivewatch.codegen.kernels.widen import Gather, widen
from drivewatch.codegen.layers import Buffer, Layer, Window, round_up

STRETCHES = 0, 1, 2, 4, 8
"""The channels of a tile are finished in these stretches. Each frees registers, so that later loads go together."""
TILES = {"dsp": DIRECT_TILE, "thumb2": 6}
"""Without the DSP extension, requantizing takes one more register."""
COPIES = {"dsp": 9, "thumb2": 3}
"""So many copies of the inner loop's body fit a flash cache of 1 KiB, with the rest of a tile's code."""


def sharing_weights(graph: Graph) -> frozenset[Dense]:
    """The dense layers of one row that have the weights of another."""
    keys = {
        op: (op.weights.shape, op.weights.tobytes())
        for op in graph.ops
        if isinstance(op, Dense) and np.prod(op.output.shape) == len(op.weights)
    }
    counts = Counter(keys.values())
    return frozenset(op for op, key in keys.items() if counts[key] > 1)


def shared_dense(op: Dense, source: Buffer, target: Buffer, instructions: Instructions) -> Layer | None:
    """The layer, unless it has no shared requantizer, or its sums can overflow."""
    largest = 255 * np.abs(op.weights.astype(np.int64)).sum(axis=1) + np.abs(bias := op.bias.astype(np.int64))
    requantizer = shared_requantizer(op, scales.channel_multipliers(op))
    if not requantizer or largest.max() >= 1 << 30:
        return None
    channels, odd = len(op.weights), np.arange(len(op.weights)) % 2 == 1
    paired = instructions.dsp and pairable(op.weights, odd, instructions) and bool((largest[odd] < PAIRED_LIMIT).all())
    tile = TILES.get(str(instructions.level), WIDE_TILE)
    product = Product(
        round_up(source.size, 2), channels, 0, channels, False, tile, paired, bool(largest.max() < SMALL_SUM)
    )
    gather, scalings = Gather(tuple(range(source.size)), 1, 0, 0, None), requantizer.operands
    weights = pack(product, op.weights[:, gather.order], replace(requantizer, operands=scalings[:0]))

    biased, uniform = bool(op.bias.any()), bool((scalings == scalings[0]).all())
    bias = np.where(odd & paired, 256 * bias + np.roll(bias, 1), bias)
    by_channel = np.hstack([bias[:, None][:, : int(biased)], scalings[:, : 0 if uniform else 2]])
    operands = np.concatenate([[op.output.zero_point], scalings[0, : 2 * uniform], by_channel.ravel()])
    writer = partial(_Writer, product, replace(requantizer, paired=paired), 1, instructions.assembler())
    routine = Routine(
        "shared_dense",
        "const int16_t *x, const int32_t *weights, int8_t *out, const int32_t *operands",
        f"Multiplies {product.inputs} inputs by {channels} filters, in tiles of {tile}. `operands` holds the outputs' "
        f"zero point, {'a and b, ' if uniform else ''}and then {by_channel.shape[1]} words for each channel: any bias, "
        f"and any a and b of its own. {requantizer.summary}"
        + (" An odd channel's bias is stored times 256, plus the one before it." if paired and biased else ""),
        {"product": product, "requantizer": requantizer, "biased": biased, "uniform": uniform},
        writer(COPIES[str(instructions.level)]).write_shared(biased, uniform) if instructions.thumb2 else None,
        channels * (C_CYCLES_A_MAC * product.inputs + C_CYCLES_AN_OUTPUT),
    )
    widening = widen(gather, instructions)
    cycles = routine.cycles(1) + widening.cycles(1) + instructions.flash.data_stalls(4 * (len(weights) + len(operands)))
    values = {"weights": weights, "operands": operands, "zero_point": op.inputs[0].zero_point}
    return Layer(
        name=op.name,
        rows=1,
        inputs=(Window.rows_of(source, 1),),
        output=Window.rows_of(target, 1),
        kernel="shared product",
        why="other layers have the same weights",
        template="shared_dense_layer",
        values=values | {"routine": routine, "widen": widening},
        cycles=lambda _: cycles,
        macs=op.weights.size,
        scratch_bytes=2 * product.inputs,
    )


class _Writer(ProductWriter):
    def write_shared(self, biased: bool, uniform: bool) -> Assembly:
        asm = self.asm
        asm.reserve("r0", "r1", "r2", "r3")
        x, operands, common = asm.slot(), asm.slot(), [asm.slot() for _ in range(1 + 2 * uniform)]
        asm.store("str", "r0", x)
        asm.store("str", "r2", self.out)
        rest = Pointer("r3")
        for slot in common:
            asm.store("str", asm.take(rest), slot)
        asm.settle(rest)
        asm.store("str", "r3", operands)

        def tile(width: int) -> None:
            """The register of `x` serves for `out` while the sums are finished."""
            self._sum(width, operands if biased else None, 4 * (3 - 2 * uniform))
            out, streams = Pointer(asm.load("ldr", self.out, to="r0")), biased or not uniform
            stream = Pointer(asm.load("ldr", operands, to="r2") if streams else "r2")
            asm.load("ldr", common[0], to="r3")
            for first, stop in pairwise(sorted({min(edge, width) for edge in STRETCHES})):
                asm.reserve("r0", "r1", "r2", "r3", *(value for (value,) in self.sums[first:]))
                scaling: list[Register] = []
                for channel, (value,) in enumerate(self.sums[first:stop], first):
                    stream.advance(4 * biased)
                    scaling = scaling or [asm.load("ldr", slot) for slot in common[1:]]
                    own = scaling or [asm.take(stream), asm.take(stream)]
                    self.requantizer.finish(asm, [*own, "r3"], out, [(value, 0)], odd=channel % 2 == 1)
                    out.advance(1)
            if streams:
                asm.settle(stream)
                asm.store("str", stream.register, operands)
            self._store_out(out)
            asm.load("ldr", x, to="r0")
            self.x.ahead = 0

        self._each_tile(tile)
        return asm.finish()

    def _sum(self, width: int, biases: Pointer | None, stride: int) -> None:
        asm, registers = self.asm, REGISTERS[-width:]
        asm.reserve("r0", "r1", *registers)
        self.sums = [(register,) for register in registers]
        if biases:
            stream = Pointer(asm.load("ldr", biases))
            for channel, register in enumerate(registers):
                asm.load("ldr", stream, channel * stride, to=register)
        else:
            self.addend = dict.fromkeys(registers, asm.op("mov {r}, #0"))
        step = self._wide_step if asm.dsp else self._plain_step
        turns, unroll = unrolling(self.steps - (not biases), self.copies)  # Without biases, a step starts the sums.
        asm.repeat(self.steps - turns * unroll, step, self.steps)
        if 0 < turns <= MAX_TURNS_IN_SUM and self.product.small_sums:
            asm.repeat_in_sum(turns, partial(asm.repeat, unroll, step, unroll), registers[0])
        elif turns:
            asm.repeat(turns * unroll, step, unroll)
        self._separate()
