"""The description of a record as it passes from one stage to the next."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drivewatch.host.frontend.sensor import Scale, Sensor

Integers = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]
Reasons = NDArray[np.uint8]
Reals = NDArray[np.floating[Any]]
WAVEFORM_BITS = 15
"""Filters and rotations scale a waveform to this width, which keeps fractions of a count and one bit of headroom."""


@dataclass(frozen=True)
class Quantity:
    """What one value of a line of features stands for: `offset + value * step`, in `unit`."""

    name: str
    unit: str
    step: float
    offset: float = 0
    by_ratio: bool = False
    """It is a level, such as an RMS, whose changes are best told in percent."""


@dataclass(frozen=True)
class Signal:
    """Describes one record as it passes between two stages."""

    shape: tuple[int, ...]
    """It is (time, channels) for a waveform, and (time, bands, channels) for lines of features."""
    dtype: type[np.integer[Any]]
    rate_hz: float
    """The number of steps along the time axis in one second."""
    band_hz: float = 0
    """The highest frequency that a stage so far has asked for; 0 if none has narrowed it."""
    complex_pair: bool = False
    """The last two channels are the real and imaginary part of one signal."""
    sensor: Sensor | None = None
    ideal_means: Callable[[Reals], Reals] | None = field(default=None, compare=False)
    """For an averaged period: a function that turns one cycle of physical samples into unrounded means."""
    channels: tuple[str, ...] = ()
    """The names of a waveform's channels."""
    bits: int = 16
    """The number of bits that a waveform's full scale takes."""
    scales: tuple[Scale, ...] = ()
    """What each of a waveform's channels stands for, in physical units."""
    filtered: bool = True
    """A stage has mixed samples of different times."""
    demodulated: bool = False
    """The signal's frequencies are no longer the sensor's."""
    subtracted: bool = False
    """The signal is the difference from the unit's reference."""
    has_imbalance: bool = False
    """Each record comes with the imbalance of its heat sink's sensors."""
    signed_lines: bool = False
    """Lines of features may hold negative values."""
    quantities: tuple[Quantity, ...] = ()
    """Each value of a line of features, where the stage names them."""
    bands: tuple[float, ...] = ()
    """The centre of each band in `frequency_unit`, where a filter bank has made the bands."""
    spreads: tuple[float, ...] = ()
    """While the signal is the equations of a fit: the size, in its own unit, in which each unknown is counted."""
    overlap: int = 1
    """Each sample lies in this many records."""
    per_turn: bool = False
    """The samples are spaced by the shaft's angle. Rates and frequencies then count cycles a turn, which are orders."""

    @property
    def frequency_unit(self) -> str:
        return "orders" if self.per_turn else "Hz"

    @property
    def signed(self) -> bool:
        return len(self.shape) == 2 or self.signed_lines

    def require_waveform(self, *, wide: bool = False) -> None:
        """Raises ValueError unless the signal is a waveform of int16 or, with `wide`, of int16 or int32."""
        if len(self.shape) != 2 or not self.rate_hz or self.dtype is np.int8:
            raise ValueError(f"takes a waveform, but is given {self._described}; move it earlier")
        if self.dtype is np.int32 and not wide:
            raise ValueError(f"takes int16, but is given {self._described}; put to_int16 before it")

    def require_lines(self) -> None:
        if self.dtype is np.int8:
            raise ValueError("comes after to_int8, which must be the last stage")
        if len(self.shape) != 3:
            raise ValueError(f"takes lines of features, but is given {self._described}; put spectrum or rms before it")

    @property
    def _described(self) -> str:
        what = "features" if len(self.shape) == 3 or not self.rate_hz else "a waveform"
        return f"{what} of {self.dtype.__name__} in the shape {self.shape}"

    def channel(self, name: str) -> int:
        if name not in self.channels:
            raise ValueError(f"is given no channel {name!r}; choose from {', '.join(self.channels)}")
        return self.channels.index(name)

    def shared_scale(self, names: Sequence[str]) -> Scale:
        """The scale of channels that a stage adds or subtracts, which is only right if their counts are alike."""
        first, *others = scales = [self.scales[self.channel(name)] for name in names]
        if any(each.full_scale != first.full_scale for each in others) or len({s.unit for s in scales} - {""}) > 1:
            raise ValueError(f"combines {', '.join(names)}, so give them the same sensor.full_scale and unit")
        return replace(first, offset=0)

    @property
    def counts(self) -> list[Quantity]:
        """What one count of each of a waveform's channels stands for."""
        named = zip(self.channels, self.scales, strict=False)
        return [Quantity(name, each.unit, each.full_scale / 2 ** (self.bits - 1), each.offset) for name, each in named]

    def narrowed(self, high_hz: float) -> float:
        """`band_hz` after a stage that looks no higher than `high_hz`."""
        return self.band_hz if self.demodulated else min(high_hz, self.band_hz or high_hz)

    def bits_after(self, drop_bits: int) -> int:
        """Returns `bits` after a shift into int16. It is at least 8, which bounds the gain of later stages."""
        return min(max(self.bits - drop_bits, 8), 16)

    def derived(self, **changes: Any) -> "Signal":
        """Describes an int16 waveform computed from this one. It is no longer the sensor's own signal."""
        plain = replace(self, dtype=np.int16, bits=WAVEFORM_BITS, filtered=True, sensor=None, ideal_means=None)
        return replace(plain, **changes)

    def lines(self, shape: tuple[int, int, int], hop: float, **more: Any) -> "Signal":
        """Features of this waveform, in lines that lie `hop` samples apart."""
        return replace(Signal(shape, np.int32, self.rate_hz / hop, self.band_hz, per_turn=self.per_turn), **more)
