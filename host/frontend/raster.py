"""A record as a square picture, row after row, with a colour for each channel's waveform or spectrum."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from drivewatch.host.frontend import fft
from drivewatch.host.frontend.fixed import root
from drivewatch.host.frontend.log2 import Log2
from drivewatch.host.frontend.stage import Flags, Integers, Signal, Stage, StageSettings, none_of

SIDES = (8, 16, 32, 64, 128)
FLOOR = fft.GAIN // 4
"""The bin of a sinusoid of one count. Without it, black would be whichever bin of noise chanced to vanish."""


@dataclass(frozen=True)
class Raster(Stage):
    """Gives [side, side, channels], each channel stretched from 0 to 255."""

    kind: ClassVar[str] = "raster"
    spectra: NDArray[np.uint16]
    """The channels that are shown as their spectrum."""
    bins: int
    window: NDArray[np.int16]
    sines: NDArray[np.int32]

    def apply(self, values: Integers, reference: Integers | None) -> tuple[Integers, Flags]:
        planes, side = values.swapaxes(1, 2).astype(np.int32), math.isqrt(values.shape[1])
        if len(self.spectra):
            sizes = root(fft.power(planes[:, self.spectra], self.window, self.sines)[..., : self.bins])
            planes[:, self.spectra] = Log2().apply(sizes + FLOOR, None)[0].repeat(side * side // self.bins, axis=2)
        planes -= planes.min(axis=2, keepdims=True)
        span = planes.max(axis=2, keepdims=True, initial=1)
        pixels = (255 * planes + span // 2) // span
        return pixels.swapaxes(1, 2).reshape(len(values), side, side, -1), none_of(values)


class RasterSettings(StageSettings):
    kind: Literal["raster"]
    spectra: list[str] = Field(default_factory=list)
    """The channels to show as their spectrum. The others are shown as they are."""
    bins: Annotated[int, Field(ge=2)] | None = None
    """How many of the lowest bins fill the picture: a power of two. By default all, which are half the samples."""

    def output(self, signal: Signal) -> Signal:
        signal.require_waveform()
        samples, channels = signal.shape
        if samples not in (lengths := [side * side for side in SIDES]):
            raise ValueError(f"takes {', '.join(map(str, lengths))} samples to make a square, but is given {samples}")
        if self.bins and (self.bins.bit_count() != 1 or self.bins > samples // 2):
            raise ValueError(f"bins must be a power of two, up to {samples // 2}, not {self.bins}")
        if not self._spectra(signal) and self.bins:
            raise ValueError("has bins but no spectra; name a channel in spectra")
        return signal.lines((side := math.isqrt(samples), side, channels), side)

    def design(self, signal: Signal, examples: Iterable[Integers]) -> Raster:
        samples, spectra = signal.shape[0], np.array(self._spectra(signal), np.uint16)
        return Raster(spectra, self.bins or samples // 2, fft.window("hann", samples), fft.sines(samples))

    def _spectra(self, signal: Signal) -> list[int]:
        return sorted({signal.channel(name) for name in self.spectra})
