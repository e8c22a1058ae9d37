"""What a recipe's simulator must provide."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from drivewatch.host.frontend.signal import Reals
from drivewatch.host.recipe.data import Part
from drivewatch.host.settings import Settings


def band_limited(samples: Reals, corner: float, random: np.random.Generator) -> Reals:
    """The samples, time first, through a sensor of one to four poles. Its `corner` is a share of the sample rate.

    Half of such sensors are Butterworth filters. The others have a resonance, as a loosely mounted accelerometer has.
    """
    from scipy.signal import buttap

    poles = buttap(int(random.integers(1, 5)))[1]
    if random.random() < 0.5:
        poles = random.uniform(0.4, 1.5) * poles.real + 1j * poles.imag
    # The first sample is held beforehand, so that the filter has settled and the transform's ends do not meet.
    held = np.concatenate([np.repeat(samples[:1], len(samples), axis=0), samples]).T
    s = 1j * np.fft.rfftfreq(held.shape[-1])[:, None] / corner
    return np.fft.irfft(np.fft.rfft(held) * (poles / (poles - s)).prod(axis=1)).T[len(samples) :]


def lagged(samples: NDArray[np.floating], poles: Reals) -> Reals:
    """The samples, time first, through one real pole for each channel. The first sample is held beforehand."""
    from scipy.signal import lfilter

    changes = zip(poles, (samples - samples[0]).T, strict=True)
    return np.asarray(samples[0] + np.transpose([lfilter([1 - pole], [1, -pole], change) for pole, change in changes]))


@dataclass(frozen=True)
class LongAverage:
    """Stands for far more samples than could be simulated: a noiseless cycle, repeated under white noise."""

    noise: float
    """The standard deviation on each sample, in physical units."""
    seconds: float
    reference_seconds: float
    seed: int


@dataclass(frozen=True)
class Case:
    samples: NDArray[np.float32]
    """[samples, channels] in physical units, from the start of a period."""
    labels: dict[str, str]
    reference: NDArray[np.float32] | None = None
    """The same unit when new. Cases that share one array are commissioned once."""
    long_average: LongAverage | None = None
    """If given, `samples` and `reference` are each one noiseless cycle."""
    conditions: dict[str, str] = field(default_factory=dict)
    """What scores may be grouped by, such as `fault`, `level` and `ambient`. The monitor sees only those that
    are named like a fact of the machine which it takes."""
    phases: dict[str, float] = field(default_factory=dict)
    """The same over time: when each phase of the run starts, in seconds and in order."""
    hardening: NDArray[np.float32] | None = None
    """Further samples of the same class, such as decoys. Training takes them as it does those of `data.harden`, and no
    test has them."""

    def condensed(self, rate_hz: int) -> "Case":
        """With no more samples, but with the noise that the long average would leave on them."""
        if (long := self.long_average) is None:
            return self
        random = np.random.default_rng(long.seed)

        def noisy(samples: NDArray[np.float32], seconds: float) -> NDArray[np.float32]:
            noise = long.noise * (len(samples) / rate_hz / seconds) ** 0.5
            return samples + noise * random.standard_normal(samples.shape, np.float32)

        reference = None if self.reference is None else noisy(self.reference, long.reference_seconds)
        return replace(self, samples=noisy(self.samples, long.seconds), reference=reference, long_average=None)


class Simulator(Settings, ABC):
    """Its fields are the recipe's `data.simulator.settings`."""

    @abstractmethod
    def __len__(self) -> int:
        """The number of cases."""

    @abstractmethod
    def case(self, index: int, rate_hz: int, seed: int) -> Case:
        """The same for the same arguments, in whatever order cases are asked for."""

    def group(self, index: int) -> str:
        """Such as the case's operating point. If cases have groups, whole groups are held out."""
        return ""

    def part(self, index: int) -> Part | None:
        """For a simulator that fixes the split itself, for every case."""
        return None
