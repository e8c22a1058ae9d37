"""Angles as 32-bit fractions of a turn. The twin of dw_angle.h."""

import numpy as np

from drivewatch.host.frontend.fixed import Longs

TURN = 1 << 32
WAVE = np.rint(32767 * np.sin(2 * np.pi * np.arange(256 + 64 + 1) / 256)).astype(np.int16)
"""A turn and a quarter of a sine, so that the cosine is in it too."""
_SLOPES = np.diff(WAVE.astype(np.int64))


def unit(angles: Longs) -> tuple[Longs, Longs]:
    """The cosine and the sine in Q15, interpolated."""
    steps, fractions = angles >> 24 & 255, angles >> 8 & 0xFFFF
    cosine, sine = (WAVE[at] + (_SLOPES[at] * fractions + 0x8000 >> 16) for at in (steps + 64, steps))
    return cosine, sine


def angle_of(real: Longs, imaginary: Longs) -> Longs:
    """By bisection, to 16 bits. Neither part may reach 2^47."""
    angles = np.where(imaginary < 0, TURN // 2, 0)
    for bit in range(30, 15, -1):
        cosine, sine = unit(trial := angles + (1 << bit))
        angles = np.where(imaginary * cosine >= real * sine, trial, angles)
    return angles + (1 << 15)


def signed(angles: Longs) -> Longs:
    """Within half a turn of zero."""
    return angles.astype(np.int32).astype(np.int64)
