"""The sensors and the ADC that a monitor is built for."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from drivewatch.host.settings import Settings

Patterns = Annotated[list[str], Field(min_length=1)]


class Sensor(Settings):
    channels: Annotated[dict[str, Patterns], Field(min_length=1)]
    """Each channel in the order pushed, with the patterns that its name in a capture may match."""
    rate_hz: PositiveInt
    full_scale: PositiveFloat
    """The ADC spans this much either side of zero, in the captures' unit."""
    adc_bits: Annotated[int, Field(ge=8, le=16)] = 16
    min_span: NonNegativeFloat = 0
    """A channel that varies by no more than this over a quarter of a record is stuck."""
    detect_stuck: bool = True
    """Turn it off where a sound channel can rest, as a coarsely stepped temperature does."""

    @property
    def max_count(self) -> int:
        """Counts are signed and right-aligned: from `-max_count - 1` to `max_count`."""
        return (1 << self.adc_bits - 1) - 1

    @property
    def counts_per_unit(self) -> float:
        return (self.max_count + 1) / self.full_scale

    def stuck_span(self, samples: int = 1) -> int:
        """`min_span` in counts, for a sum of `samples`. No span is as low as -1."""
        return round(self.min_span * self.counts_per_unit * samples) if self.detect_stuck else -1

    def digitize(self, samples: NDArray[np.floating]) -> NDArray[np.int16]:
        """The counts that the ADC would give for samples in physical units."""
        counts = samples * self.counts_per_unit
        return np.rint(counts, out=counts).clip(-self.max_count - 1, self.max_count, out=counts).astype(np.int16)
