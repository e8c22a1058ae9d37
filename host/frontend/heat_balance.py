"""Measures the offsets of three temperature sensors whenever the heat sink is cool. The twin of dw_heat_balance.h.

The heat that flows down from the source either warms the heat sink or leaves it for the ambient. Poor cooling upsets
that balance in proportion to the heat sink's rise, so what is left over on a cool heat sink is due to the sensors.
"""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat

from drivewatch.host.frontend.signal import Integers, Signal
from drivewatch.host.settings import Settings

IMBALANCE = "imbalance"
"""A record's fact: by how much the source has last read too high for the balance. It is odd, or 0 if not yet known."""
GAIN_BITS = 12
MAX_WINDOWS = 3
"""The longest `lag_s`, in windows. With the limit of `drop_ratio`, it keeps the sums within 32 bits."""


def followed(balance: NDArray[np.int32], window: Integers, imbalance: int) -> int:
    """The imbalance after this window. It is measured once in any case, and again only while the heat sink cools."""
    (drop_gain, rise_gain, lag_gain, cool), (ambient, source, sink) = balance.tolist(), window[:, :3].T.astype(int)
    warming = sink[-1] - sink[0]
    if sink[0] - ambient[0] >= cool or (imbalance and warming > 0):
        return imbalance
    flows = drop_gain * (source - sink) - rise_gain * (sink - ambient)
    return int((flows[1:] + flows[:-1]).sum() - lag_gain * warming) >> GAIN_BITS | 1


class HeatSink(Settings):
    """The first three channels are the ambient, the heat source and the heat sink that it sits on."""

    drop_ratio: Annotated[float, Field(gt=0, le=3)]
    """In steady work, the drop from the source to the heat sink over the rise of the heat sink."""
    lag_s: PositiveFloat
    """The heat sink's heat capacity times the thermal resistance from the source to it."""
    cool_below: PositiveFloat
    """The heat sink counts as cool while it reads less than this above the ambient."""

    def design(self, signal: Signal) -> NDArray[np.int32]:
        (rows, channels), sensor = signal.shape, signal.sensor
        assert sensor
        if channels < 3:
            raise ValueError("heat_sink needs three channels: the ambient, the heat source and the heat sink")
        if self.lag_s > MAX_WINDOWS * (window_s := (rows - 1) / signal.rate_hz):
            raise ValueError(f"heat_sink.lag_s may be at most {MAX_WINDOWS * window_s:g} s; lengthen the window")
        drop_gain = max(round((1 << GAIN_BITS) / (2 * (rows - 1))), 1)
        gains = drop_gain * np.array([1, self.drop_ratio, 2 * self.lag_s * signal.rate_hz])
        cool = self.cool_below * float(sensor.counts_per_unit[0]) * sensor.rate_hz / signal.rate_hz
        return np.rint([*gains, min(cool, 1 << 16)]).astype(np.int32)
