"""Plain envelope analysis, in floating point. It is the rule that the monitor is scored beside."""

from collections.abc import Sequence

import numpy as np
from scipy import fft
from scipy.ndimage import median_filter

from drivewatch.models.bearing_orders.vibration import Bearing, Reals, Wave

POINTS, HARMONICS = 64, 4
RULE_TURNS = 60


def envelopes_db(wave: Wave, turns: Reals, bands: Sequence[tuple[float, float]], whiten: bool = False) -> Reals:
    """Each band's envelope by angle, about its mean level, as [band, point].

    `turns` is the shaft's angle at each sample, and the bands are in cycles a sample.
    """
    size = fft.next_fast_len(len(wave), True)
    spectrum, whole = fft.rfft(wave, size), int(turns[-1] - turns[0])
    spectrum = spectrum / (abs(spectrum) + 1e-12) if whiten else spectrum
    edges = np.interp(turns[0] + np.arange(whole * POINTS + 1) / POINTS, turns, np.arange(len(turns)) / size)
    envelopes = []
    for low, high in bands:
        band = spectrum[int(low * size) : int(high * size)]
        total = np.cumsum(abs(fft.ifft(band, fft.next_fast_len(2 * len(band)))), dtype=float)
        envelopes.append(np.diff(np.interp(edges * len(total), np.arange(-1, len(total)), np.append(0, total))))
    levels = 20 * np.log10(np.maximum(envelopes, 1e-12))
    return np.asarray(levels - levels.mean(axis=1, keepdims=True))


def heights_db(envelopes: Reals) -> Reals:
    """The envelopes' order spectra over their running medians, as [band, bin]."""
    points = envelopes.shape[1]
    levels = 20 * np.log10(abs(fft.rfft(envelopes * np.hanning(points))) + 1e-12)
    return np.maximum(levels - [median_filter(row, 2 * points // POINTS + 1) for row in levels], 0)


def combs_db(heights: Reals, orders: Reals) -> Reals:
    """The mean height of each order's first harmonics, as [band, order]."""
    last = heights.shape[1] - 1
    bins = np.rint(np.outer(orders, np.arange(1, HARMONICS + 1)) * last / (POINTS / 2)).astype(int)
    return np.asarray((heights[:, np.minimum(bins, last)] * (bins < last)).mean(axis=2))


def rule_scores(wave: Wave, turns: Reals, bearing: Bearing, top: float) -> dict[str, float]:
    """For each place, the highest comb in the last 60 turns. The highest place wins if it passes a threshold.

    It tries three octaves below `top` cycles a sample, and all three whitened. Whole orders are blanked.
    """
    start = np.searchsorted(turns, turns[-1] - RULE_TURNS - 0.01)
    wave, turns, octaves = wave[start:], turns[start:], [(top / 2**n, 2 * top / 2**n) for n in (3, 2, 1)]
    whitened = envelopes_db(wave, turns, [(top / 8, top)], whiten=True)
    heights = heights_db(np.vstack([envelopes_db(wave, turns, octaves), whitened]))
    whole = int(turns[-1] - turns[0])
    heights[:, (np.arange(heights.shape[1]) + 1) % whole <= 2] = 0
    slips = np.arange(0.975, 1.015, 0.0005)
    return {place: float(combs_db(heights, order * slips).max()) for place, order in bearing.impact_orders.items()}
