"""The integers in which the stage `normal` holds its features, and their conversion to and from physical units."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from drivewatch.host.frontend.fixed import Longs
from drivewatch.host.frontend.log2 import Log2
from drivewatch.host.frontend.signal import Integers, Quantity

FRACTION_BITS, OCTAVE = 4, 1 << 16
"""A reading is the feature with this many more bits or, for one that is compared by ratio, its logarithm."""


def logarithm(values: Integers) -> Longs:
    """log2(1 + value) in steps of 1 / OCTAVE, within 1 %. A parabola corrects the straight lines of the stage log2."""
    coarse = Log2().apply(values.clip(0, (1 << 31) - 1), None)[0].astype(np.int64)
    return (coarse << 8) + ((coarse & 255) * (256 - (coarse & 255)) * 89 >> 8)


def reading_of(quantity: Quantity, value: float) -> float:
    """A value in the quantity's unit, as a reading."""
    steps = (value - quantity.offset) / quantity.step
    return OCTAVE * np.log2(1 + max(steps, 0)) if quantity.by_ratio else steps * 2**FRACTION_BITS


def physical(quantity: Quantity, readings: NDArray) -> NDArray[np.float64]:
    steps = np.exp2(readings / OCTAVE) - 1 if quantity.by_ratio else readings / 2**FRACTION_BITS
    return np.asarray(steps * quantity.step + quantity.offset)


def physical_values(quantities: Sequence[Quantity], lines: Integers) -> dict[str, NDArray[np.float64]]:
    """Each feature of these lines, by name and in its unit."""
    columns = zip(quantities, lines.reshape(len(lines), -1).T, strict=True)
    return {each.name: values * each.step + each.offset for each, values in columns}


def step_of(quantity: Quantity, change: float) -> float:
    """A change in the quantity's unit, or in percent of one that is compared by ratio, as a change of its reading."""
    return OCTAVE * np.log2(1 + change / 100) if quantity.by_ratio else change / quantity.step * 2**FRACTION_BITS


def change_of(quantity: Quantity, step: float) -> float:
    return 100 * (2 ** min(step / OCTAVE, 64) - 1) if quantity.by_ratio else step * quantity.step / 2**FRACTION_BITS
