"""Symmetrical components of the fundamental, referred to the positive sequence so that a window needs no trigger."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Annotated, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat

from drivewatch.host.frontend.angle import TURN
from drivewatch.host.frontend.axes import AxesSettings, OnAxes, lay_out_axes
from drivewatch.host.frontend.c_plan import Plan
from drivewatch.host.frontend.fixed import Longs, quotient, root
from drivewatch.host.frontend.fundamental import (
    MIN_SHARE,
    PHASOR_BITS,
    Frequency,
    Fundamental,
    Phasors,
    design_fundamental,
    flat_window,
    lay_out_fundamental,
    lay_out_wave,
)
from drivewatch.host.frontend.locus import locus_of
from drivewatch.host.frontend.reasons import Reason
from drivewatch.host.frontend.signal import WAVEFORM_BITS, Integers, Quantity, Reasons, Signal
from drivewatch.host.frontend.stage import Checking

RATIO_BITS = 20
STEP_SHIFT = 4
LIMIT = 1 << 28
Given = Literal[
    "positive",
    "frequency",
    "negative",
    "negative_size",
    "zero",
    "zero_size",
    "change",
    "direction",
    "ripple",
    "negative_corrected",
    "fifth",
    "voltage",
    "voltage_negative",
    "voltage_negative_size",
    "voltage_zero",
    "voltage_zero_size",
    "power_factor",
    "negative_to_voltage",
    "noise",
]
VALUES = (
    *("positive", "frequency", "negative real", "negative imaginary", "negative_size"),
    *("zero real", "zero imaginary", "zero_size", "change", "direction", "ripple"),
    *("negative_corrected real", "negative_corrected imaginary", "fifth"),
    *("voltage", "voltage_negative real", "voltage_negative imaginary", "voltage_negative_size"),
    *("voltage_zero real", "voltage_zero imaginary", "voltage_zero_size"),
    *("power_factor real", "power_factor imaginary", "negative_to_voltage real", "negative_to_voltage imaginary"),
    "noise",
)
"""All that the stage can work out, in the order of dw_sequence.h."""
OF_ZERO = "zero", "corrected", "noise"
"""A quantity with one of these in its name needs the zero axis, and so three sensors."""


@dataclass(frozen=True)
class Sequence(Checking, OnAxes):
    """Gives [lines, 1, values]. The first line that is refused gives the reason."""

    kind: ClassVar[str] = "sequence"
    lines: int
    relative: bool
    places: NDArray[np.uint8]
    """The index in VALUES of each value that is given."""
    search: NDArray[np.uint32]
    window: NDArray[np.int16]
    reversible: bool = False
    voltages: NDArray[np.uint16] = field(default_factory=lambda: np.empty(0, np.uint16))
    """The channels of the three voltages, or none."""
    open_power: int = 0
    """A locus that is a line with at least this power shows an open phase. With 0 that is not checked."""
    fits: bool = False
    """The window is flat, and the phasors are a least-squares fit."""

    @property
    def finds_fifth(self) -> bool:
        return VALUES.index("fifth") in self.places

    @property
    def finds_noise(self) -> bool:
        return VALUES.index("noise") in self.places

    @property
    def finds_locus(self) -> bool:
        return any(VALUES[place] in ("change", "ripple") for place in self.places)

    def run(self, values: Integers, reference: Integers | None) -> tuple[dict[str, Integers], Reasons]:
        records, samples, channels = values.shape
        frames = values[:, : samples - samples % self.lines].reshape(-1, samples // self.lines, channels)
        fundamental = Fundamental(self, self.search, self.window, self.fits)
        own, backward = self._forward(fundamental.of(frames))
        size, *unbalance = self._components(own, self.relative)
        change, ripple, reasons = 0 * size, 0 * size, own.reasons
        if self.finds_locus or self.open_power:
            change, ripple, line = locus_of(fundamental, frames, own.power)
            opened = line & (own.power >= self.open_power) & (reasons == Reason.OPERATING_POINT) & bool(self.open_power)
            reasons = np.where(opened, np.uint8(Reason.OPEN), reasons)
        change, ripple = (each if self.relative else each * size >> RATIO_BITS for each in (change, ripple))
        # Unequal sensor gains add a negative sequence that is the conjugate of the zero sequence that they add.
        corrected = unbalance[0] - unbalance[2] * [[1], [-1]]
        fifth = fundamental.harmonic(frames, own.steps, 5) if self.finds_fifth else 0 * size
        rows = [size, own.steps >> STEP_SHIFT, *unbalance, change, backward, ripple, corrected, fifth]
        if len(self.voltages):
            voltage, _ = self._forward(replace(fundamental, axes=replace(self, sources=self.voltages)).of(frames))
            volts, *unbalance = self._components(voltage, True)
            in_phase, negative = (_referred(each, voltage.positive, volts) for each in (own.positive, own.negative))
            rows += [volts, *unbalance, _ratio(in_phase, size), negative]
            reasons = np.where(reasons, reasons, voltage.reasons)
        found = np.vstack(rows).astype(np.int32)
        found = np.pad(found, [(0, len(VALUES) - len(found)), (0, 0)])
        if self.finds_noise:
            found[VALUES.index("noise")] = self._noise(frames[:, : 2 * len(self.window)])
        lines, reasons = found[self.places].T, reasons.reshape(records, self.lines)
        first = reasons[np.arange(records), (reasons != 0).argmax(axis=1)]
        return {self.kind: lines.reshape(records, self.lines, 1, len(self.places))}, first

    def _noise(self, frames: Integers) -> Longs:
        """The RMS of white noise on each sensor that is as dense as the zero axis's is near the fifth harmonic.

        The axis is summed in blocks of up to a twelfth of a period. Their third differences drop the fundamental, and
        have 20/3 of a sensor's variance for each sample of a block.
        """
        stride = int(self.search[3])
        zero = self.axes(frames[:, : frames.shape[1] // stride * stride])[..., 0].astype(np.int64)
        bends = np.diff(zero.reshape(len(zero), -1, stride).sum(axis=2), 3)
        return root(3 * (bends**2).sum(axis=1) // (20 * stride * bends.shape[1]) << 2 * PHASOR_BITS)

    def _forward(self, found: Phasors) -> tuple[Phasors, Longs]:
        """The phasors with the larger sequence as the positive one, if the machine may reverse, and where it has."""
        if not self.reversible:
            return found, 0 * found.steps
        backward = (found.negative**2).sum(axis=0) > (found.positive**2).sum(axis=0)
        positive, negative = np.where(backward, [found.negative, found.positive], [found.positive, found.negative])
        reasons = np.where(found.reasons == Reason.SWAPPED, np.uint8(Reason.NONE), found.reasons)
        return found._replace(positive=positive, negative=negative, reasons=reasons), backward.astype(np.int64)

    @staticmethod
    def _components(found: Phasors, relative: bool) -> list[Longs]:
        """The size of the positive sequence, then the two parts and the size of the negative and of the zero one."""
        rows = [size := np.maximum(root((found.positive**2).sum(axis=0)), 1)]
        for phasor in (found.negative, found.zero):
            parts = _referred(phasor, found.positive, size)
            rows += [parts := _ratio(parts, size) if relative else parts, root((parts**2).sum(axis=0))]
        return rows

    def lay_out(self, plan: Plan, output: Signal) -> None:
        record, hop, wave = plan.read(), plan.signal.shape[0] // self.lines, lay_out_wave(plan)
        sets = [self, replace(self, sources=self.voltages)] if len(self.voltages) else [self]
        searches = [
            lay_out_fundamental(plan, lay_out_axes(plan, one), wave, self.search, self.window, self.fits)
            for one in sets
        ]
        settings = plan.settings(
            self.kind,
            fundamental=searches[0].settings,
            voltages=searches[1].settings if len(self.voltages) else 0,
            hop=hop,
            relative=self.relative,
            reversible=self.reversible,
            finds_locus=self.finds_locus,
            finds_fifth=self.finds_fifth,
            finds_noise=self.finds_noise,
            open_power=self.open_power,
            count=len(self.places),
            places=self.places,
        )
        plan.latest = plan.buffer("SEQUENCE", output.dtype, math.prod(output.shape))
        buffers = f"{searches[0].found.name}, {searches[-1].found.name}, {plan.latest.name}"
        call = f"state->reason = dw_sequence_apply({settings}, {record}, {buffers}, state->reason, first, last);"
        items = self.lines * (len(sets) * searches[0].items + self.finds_fifth * searches[0].chunks + 1)
        item_cycles = searches[0].item_cycles * (3 if self.finds_locus or self.open_power else 1)
        plan.phase("phasors", [call], items, item_cycles, may_refuse=True)
        plan.deal_lines(self.kind, output)


def _referred(phasor: Longs, positive: Longs, size: Longs) -> Longs:
    """The phasor's real and imaginary part, with the angle of `positive` as zero."""
    (a, b), (c, d) = phasor, positive
    return quotient(np.array([a * c + b * d, b * c - a * d]), size)


def _ratio(parts: Longs, size: Longs) -> Longs:
    return quotient(parts << RATIO_BITS, size).clip(-LIMIT, LIMIT)


class SequenceSettings(AxesSettings):
    """Finds the fundamental of three phases, and gives its positive, negative and zero sequence."""

    kind: Literal["sequence"]
    fundamental_hz: Frequency
    """The fundamental's frequency, or a `[low, high]` range in which it is found for each line."""
    lines: Annotated[int, Field(ge=1, le=1024)] = 1
    """The number of equal stretches of the record that are analysed separately."""
    min_share: Annotated[float, Field(gt=0, lt=1)] = MIN_SHARE
    """The least share of the power that the fundamental must hold. Raise it to refuse noise, which disturbs the ratios
    without showing in them."""
    relative: bool = True
    """Divide the negative and zero sequences, `change` and `ripple` by the magnitude of the positive one."""
    flat: bool = False
    """Fit the phasors under a nearly flat window, in place of a Hann window. That lets through 16 % less noise, but
    more of any tone near the fundamental."""
    reversible: bool = False
    """The machine may turn either way, and the larger sequence is the positive one. Else that is a sensor fault."""
    open_above: NonNegativeFloat = 0
    """Currents of this amplitude or more that swing along one line show an open phase, and give the reason `open`.
    Their frequency cannot be found, so with the default of 0 they give `operating_point`."""
    voltages: Annotated[list[str], Field(min_length=2, max_length=3)] | None = None
    """The channels of the phase voltages, in the order of `phases`, for the quantities that need them."""
    name: str = ""
    """It goes before the name of each value, to tell this stage's from another's."""
    gives: Annotated[list[Given], Field(min_length=1, max_length=len(VALUES))] | None = None
    """The quantities to give, in order. The default is `negative`, `zero` if there is one, `positive`, and `frequency`
    if it is searched for."""

    def output(self, signal: Signal) -> Signal:
        places, frame = self.design(signal, []).places, signal.shape[0] // self.lines
        quantities = tuple(self._quantity(VALUES[place], signal) for place in places)
        signed = any(VALUES[place].endswith(("real", "imaginary", "change")) for place in places)
        return signal.lines((self.lines, 1, len(places)), frame, signed_lines=signed, quantities=quantities)

    def design(self, signal: Signal, examples: Iterable[Integers]) -> Sequence:
        phases = len(set(self._axes(signal, zero=False)["sources"].tolist()))
        usual = ["negative", "zero", "positive"] if phases == 3 else ["negative", "positive"]
        usual += ["frequency"] if isinstance(self.fundamental_hz, tuple) else []
        gives = self.gives or usual
        places = [at for name in gives for at, value in enumerate(VALUES) if value.split()[0] == name]
        zero, voltages = any(part in name for name in gives for part in OF_ZERO), np.empty(0, np.uint16)
        if self.voltages and len(self.voltages) != phases:
            raise ValueError(f"has {phases} phases, and needs as many voltages")
        if self.voltages:
            voltages = self.model_copy(update={"phases": self.voltages})._axes(signal, zero=zero)["sources"]
        elif wanted := [name for name in gives if "voltage" in name or name == "power_factor"]:
            raise ValueError(f"needs `voltages` to give {wanted[-1]}")
        # With one phase open, the space vector's mean square is 2/3 of the squared amplitude of the others.
        amplitude = min(self.open_above / signal.shared_scale(self._phases(signal)).full_scale, 1)
        frame = signal.shape[0] // self.lines
        search = design_fundamental(self.fundamental_hz, signal, frame, self.min_share)
        if self.flat:
            search["window"] = flat_window(frame)
        if "fifth" in gives and 5 * int(search["search"][1]) >= TURN // 2:
            raise ValueError(f"can give fifth only of a fundamental well below {signal.rate_hz / 10:g} Hz")
        return Sequence(
            **self._axes(signal, zero=zero),
            lines=self.lines,
            relative=self.relative,
            places=np.array(places, np.uint8),
            **search,
            fits=self.flat,
            reversible=self.reversible,
            voltages=voltages,
            open_power=math.ceil(2 / 3 * (amplitude * 2 ** (WAVEFORM_BITS - 1)) ** 2),
        )

    def _quantity(self, value: str, signal: Signal) -> Quantity:
        name = f"{self.name} {value}".strip()
        if value == "frequency":
            return Quantity(name, "Hz", signal.rate_hz / 2 ** (32 - STEP_SHIFT), by_ratio=True)
        if value == "direction":
            return Quantity(name, "", 1)
        absolute = ("negative", "zero", "change", "ripple") if not self.relative else ()
        if (
            not value.startswith(("positive", "fifth", "noise", "negative_to_voltage", *absolute))
            and value != "voltage"
        ):
            return Quantity(name, "%", 100 / 2**RATIO_BITS)
        scale = signal.shared_scale(self.voltages if self.voltages and value == "voltage" else self._phases(signal))
        step = scale.full_scale / 2 ** (WAVEFORM_BITS - 1 + PHASOR_BITS)
        return Quantity(name, scale.unit, step, by_ratio=value in ("positive", "voltage"))
