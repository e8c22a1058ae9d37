"""What the envelope's order spectrum shows at the fault orders of a rolling bearing, whichever bearing that is."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from drivewatch.host.frontend import fft
from drivewatch.host.frontend.c_plan import Plan
from drivewatch.host.frontend.fixed import Longs, bit_length, window
from drivewatch.host.frontend.machine import Fact
from drivewatch.host.frontend.part import Description, Fields, OutcomeField
from drivewatch.host.frontend.reasons import Reason
from drivewatch.host.frontend.signal import Flags, Integers, Reasons, Signal
from drivewatch.host.frontend.stage import Checking, StageSettings

OTHER_IMPACTS = Reason.declare(
    25, "OTHER_IMPACTS", "the signal has strong impacts or surges, but they fit none of the bearing's fault orders"
)
FACTS = [
    Fact("bpfo", "the outer race's ball-pass frequency as a multiple of the shaft's speed, not in Hz", 1.5, 20),
    Fact("bpfi", "the inner race's ball-pass frequency as a multiple of the shaft's speed", 2, 24, above="bpfo"),
    Fact(
        "bsf", "the ball-spin frequency as a multiple of the shaft's speed, which is half the rate of impacts", 0.5, 12
    ),
]
PLACES = "outer_race", "inner_race", "ball"
SLIPS, FIRST_SLIP, NO_SLIP = 48, 487, 512
"""Each order is tried at FIRST_SLIP / NO_SLIP of its value, and in steps of 1 / NO_SLIP from there."""
HARMONICS = 4
"""A comb's height is the mean of this many."""
STEP_DB = 10 * math.log10(2) / 16
"""The unit of a height, and of a crest."""
NOISE_BIAS = 13
"""The mean of the logarithm of noise's power lies this far below the logarithm of its mean."""
TREND_BINS = 2
"""A steady change of level, as along a ramp, stays within this many bins."""
PROBES = np.array(
    [
        *([(6 * harmonic, 0, 0)] * 2 for harmonic in range(1, 6)),
        *([(6, side, 0)] * 2 for side in (-1, 1)),
        *([(sixths, -turns, 0), (sixths, turns, 0)] for sixths, turns in ((6, 2), (12, 1), (18, 1))),
        *([(sixths, 0, -1), (sixths, 0, 1)] for sixths in (6, 12)),
        [(3, 0, 0), (9, 0, 0)],
        [(2, 0, 0), (4, 0, 0)],
        [(0, 1, 0)] * 2,
        [(0, 0, 1)] * 2,
    ],
    np.int8,
)
"""Each feature is the mean height at two orders, given in sixths of the fault's order, in shaft's and in cage's orders.
They are five harmonics, sidebands of the shaft and of the cage, subharmonics, and the shaft's and the cage's own."""
SPACINGS = np.r_[126:131], np.r_[96:124, 133:167]
"""Those of sidebands if the speed is right and if it is wrong, in 128ths of an order."""
DIVISORS = np.arange(2, 9)
"""Impacts at the fault's order over one of these have a harmonic at that order, and sidebands at their own."""
FEATURES = 2 * len(PROBES) + 9 + len(PLACES)


@dataclass(frozen=True)
class FaultOrders(Checking):
    """Gives [slips, places, features]. Orders are held in 256ths of a bin, and a bin is 1 / `turns` of an order."""

    kind: ClassVar[str] = "fault_orders"
    contradiction: ClassVar[Reason] = OTHER_IMPACTS
    turns: int
    max_crest: int
    max_comb: int
    max_both: int
    max_surge: int
    window: NDArray[np.int16]
    sines: NDArray[np.int32]
    machine: Fields = field(default_factory=dict)

    @property
    def outcome_fields(self) -> list[OutcomeField]:
        return [
            OutcomeField("impacts", np.bool_, "the signal has strong impacts or surges, at any order or at none"),
            OutcomeField("combs", np.uint8, "outer race, inner race and ball over the noise, in steps of 0.188 dB", 3),
        ]

    def contradicts(self, outcome: Fields, classes: Integers) -> Flags:
        return np.asarray(outcome["impacts"].astype(bool) & (classes[:, 0] == 0))

    def run(self, values: Integers, reference: Integers | None) -> tuple[dict[str, Integers], Reasons]:
        records, one, bands = len(values), 256 * self.turns, values.shape[2]
        levels, crest = self._levels(values), self._crest(values)
        heights, surge = self._heights(levels), self._surge(levels)
        mean = heights[:, bands]
        free, whole = _highest_comb(mean, self._free_orders(mean)), _highest_comb(mean, one * np.arange(1, 3))
        bpfo, bpfi, bsf = (self.machine[fact.name] for fact in FACTS)
        slips = FIRST_SLIP + np.arange(SLIPS)[:, None]
        orders = np.stack([bpfo, bpfi, 2 * bsf], axis=1)[:, None] * self.turns * slips // 2000
        cage = (one * bpfo // (bpfo + bpfi)).reshape(-1, 1, 1, 1, 1)
        probed = (
            orders[..., None, None] * PROBES[..., 0] // 6 + one * PROBES[..., 1].astype(int) + cage * PROBES[..., 2]
        )
        bins = _bins(abs(probed), heights).reshape(records, 1, -1)
        found = np.take_along_axis(heights, bins, axis=2).reshape(records, -1, *probed.shape[1:])
        found = (found[..., 0] + found[..., 1]) >> 1
        combs = found[..., :HARMONICS].sum(axis=-1)
        best = np.take_along_axis(found, combs[:, :bands].argmax(axis=1)[:, None, ..., None], axis=1)[:, 0]
        strongest = np.take_along_axis(orders, combs[:, bands].argmax(axis=1, keepdims=True), axis=1)
        scalars = np.broadcast_arrays(
            5 * (slips - FIRST_SLIP),
            np.minimum(abs((orders + one // 2) % one - one // 2) >> 3, 255),
            40 * np.minimum(128 * values.shape[1] // orders, 6),
            crest[:, None, None],
            free[:, None, None],
            whole[:, None, None],
            *(_sidebands(mean, strongest, 2 * self.turns * spacings) for spacings in SPACINGS),
            _sidebands(mean, strongest, strongest[..., None] // DIVISORS),
            *(255 * np.eye(len(PLACES), dtype=int)),
        )
        features = np.concatenate([best, found[:, bands], np.stack(scalars, axis=-1)], axis=-1)
        strikes = (crest > self.max_crest) | (free > self.max_comb) | (crest + free > self.max_both)
        return {
            self.kind: (features - 128).astype(np.int8),
            "impacts": (strikes | (surge > self.max_surge)).astype(np.uint8),
            "combs": combs[:, bands].max(axis=1) // HARMONICS,
        }, np.zeros(records, np.uint8)

    def _levels(self, values: Integers) -> Longs:
        """The order spectra, as [records, bands, bins]."""
        powers = fft.power(values.swapaxes(1, 2), self.window, self.sines) | 32
        bits = bit_length(powers)
        return np.asarray(16 * bits + (powers >> bits - 5))

    def _surge(self, levels: Longs) -> Longs:
        """In the band where that is most, how far the first two orders lie above the next two. A trend is left out."""
        span = 2 * self.turns
        slow, fast = (levels[..., start : start + span].sum(axis=2) for start in (TREND_BINS, TREND_BINS + span))
        return np.clip((slow - fast).max(axis=1) // span, 0, 255)

    def _heights(self, levels: Longs) -> Longs:
        """Each bin over the mean level around it, as [records, bands and then their mean, bins and then a zero]."""
        (_, bands, bins), span = levels.shape, 2 * self.turns
        totals = np.pad(levels.cumsum(axis=2), ((0, 0), (0, 0), (1, 0)))
        starts = np.clip(np.arange(bins) - self.turns, 0, bins - span)
        heights = np.clip(levels - (totals[..., starts + span] - totals[..., starts]) // span - NOISE_BIAS, 0, 255)
        heights = np.concatenate([heights, heights.sum(axis=1, keepdims=True) // bands], axis=1)
        return np.pad(heights, ((0, 0), (0, 0), (0, 1)))

    def _crest(self, values: Integers) -> Longs:
        """In the band where that is most, how far the highest 64th of the points lie above their turn's mean."""
        turns = values.reshape(len(values), self.turns, -1, values.shape[2]).astype(np.int64)
        above = np.clip(turns - turns.sum(axis=2, keepdims=True) // turns.shape[2] >> 4, 0, 127)
        highest = np.sort(above.reshape(values.shape).swapaxes(1, 2))[..., -(values.shape[1] // 64) :]
        return np.asarray(2 * highest.sum(axis=2).max(axis=1) // highest.shape[2])

    def _free_orders(self, heights: Longs) -> Longs:
        """From order 1 up to a quarter of the points, leaving out whole orders."""
        one = 256 * self.turns
        orders = np.arange(one, 128 * (heights.shape[1] - 1), 64)
        return orders[abs((orders + one // 2) % one - one // 2) > 64 + (orders >> 7)]

    def lay_out(self, plan: Plan, output: Signal) -> None:
        (length, bands), record = plan.signal.shape, plan.latest
        work = fft.lay_out_fft(plan, length, self.window, self.sines)
        sizes = {name: getattr(self, name) for name in ("turns", "max_crest", "max_comb", "max_both", "max_surge")}
        stage = plan.settings(self.kind, fft=work.settings, bands=bands, **sizes, probes=PROBES)
        plan.member("uint8_t signs[16]", 16, 1)
        heights = plan.buffer("HEIGHTS", np.uint8, (bands + 1) * length // 2, until=math.inf).name
        levels = plan.buffer("LEVELS", np.uint16, max(length // 2, 128)).name
        signs = "(dw_fault_signs *)state->signs"
        buffers = f"{plan.keep(record)}, {work.buffer.name}, {levels}, {heights}"
        call = f"dw_fault_orders_bands({stage}, {buffers}, {signs}, first, last);"
        plan.phase("heights", [call], bands * (work.steps + 2), 2 * work.step_cycles)
        bearing = "const dw_bearing bearing = {state->bpfo_x1000, state->bpfi_x1000, state->bsf_x1000};"
        call = f"dw_fault_orders_join({stage}, {heights}, bearing, {signs});"
        plan.phase("comb", [bearing, call], 1, (70 + 5 * bands) * length + 30_000)
        plan.start_lines(self.kind)
        statements = [
            f"int8_t *row = {plan.net}_row(DW_BUF_ARENA);",
            bearing,
            f"dw_fault_orders_line({stage}, {heights}, bearing, state->line, {signs}, row);",
        ]
        plan.phase(self.kind, statements, 1, 20_000, output, place="row")


def _bins(orders: Longs, heights: Longs) -> Longs:
    """An order beyond the spectrum reads the zero at its end."""
    return np.minimum(orders + 128 >> 8, heights.shape[-1] - 1)


def _highest_comb(heights: Longs, orders: Longs) -> Longs:
    combs = heights[:, _bins(orders[:, None] * np.arange(1, HARMONICS + 1), heights)].sum(axis=2)
    return np.asarray(combs.max(axis=1) // HARMONICS)


def _sidebands(heights: Longs, orders: Longs, spacings: Longs) -> Longs:
    """The mean height at one spacing from the first two harmonics of each order, and at that spacing and twice it.

    It is the highest over the last axis of `spacings`.
    """
    harmonics, sides = np.array([[0, 0, 1, 1, 2, 2], [1, 2, -1, 1, -1, 1]])
    bins = _bins(abs(orders[..., None, None] * harmonics + spacings[..., None] * sides), heights)
    found = np.take_along_axis(heights, bins.reshape(len(heights), -1), axis=1).reshape(bins.shape)
    return np.asarray(found.sum(axis=-1).max(axis=-1) // len(sides))


class FaultOrdersSettings(StageSettings):
    """It follows `orders` with `envelopes`, gives int8, and needs the facts `bpfo`, `bpfi` and `bsf`."""

    kind: Literal["fault_orders"]
    max_crest_db: Annotated[float, Field(gt=0, le=48)] = 11.5
    """The signal has strong impacts if the peaks of a band's envelope lie more than this above its geometric mean. The
    first class is then refused as `other_impacts`."""
    max_comb_db: Annotated[float, Field(gt=0, le=48)] = 9
    """It also has them if four harmonics of any order, other than a whole one, lie this far above the noise."""
    max_both_db: Annotated[float, Field(gt=0, le=96)] = 17.5
    """It also has them if that crest and that comb add up to more than this."""
    max_surge_db: Annotated[float, Field(gt=0, le=48)] = 4.7
    """It also has them if the spectrum of a band's envelope lies this much higher below order 2 than from there to
    order 4. Steady broadband noise gives 0, with a standard deviation of about 1.3 over 32 turns."""

    @property
    def facts(self) -> list[Fact]:
        return FACTS

    def output(self, signal: Signal) -> Signal:
        signal.require_waveform()
        if not signal.per_turn or {scale.unit for scale in signal.scales} != {"octaves"}:
            raise ValueError("takes envelopes by angle; use the acquisition orders, with envelopes")
        length, points = signal.shape[0], signal.rate_hz
        if length != fft.size_of(length) or length > 8192 or points < 32 or not 16 <= length / points <= 256:
            raise ValueError("needs powers of two: 16 to 256 turns of 32 points or more, and at most 8192 in all")
        return signal.lines((SLIPS, len(PLACES), FEATURES), length, dtype=np.int8)

    def design(self, signal: Signal, examples: Iterable[Integers]) -> FaultOrders:
        length = signal.shape[0]
        limits_db = self.max_crest_db, self.max_comb_db, self.max_both_db, self.max_surge_db
        crest, comb, both, surge = (round(each / STEP_DB) for each in limits_db)
        turns = round(length / signal.rate_hz)
        return FaultOrders(turns, crest, comb, both, surge, window("hann", length), fft.sines(length))

    def describe(self, outcome: Fields, heads: Sequence[str], output: Signal) -> Description:
        if "combs" not in outcome or not outcome["combs"].any():
            return Description({"above_noise_db": None})
        combs = {place: round(STEP_DB * int(comb), 1) for place, comb in zip(PLACES, outcome["combs"], strict=True)}
        text = ", ".join(f"{place.replace('_', ' ')} {db:g} dB" for place, db in combs.items())
        return Description({"above_noise_db": combs}, {"Above noise": text})
