"""Varies the gain, speed, bandwidth, noise and hum of training recordings, as another day or unit would."""

import math
from collections.abc import Iterator

import numpy as np

from drivewatch.host.frontend.acquisition import Stream
from drivewatch.host.recipe.data import Variation
from drivewatch.host.simulator import band_limited

PIECE_RECORDS = 4
SPEED_STEPS = 200
"""The speed changes in steps of one part in this many, which keeps the resampling filter short."""


def varied(
    stream: Stream, variation: Variation, record_samples: int, max_count: int, random: np.random.Generator
) -> Iterator[Stream]:
    """The stream in pieces, each with its own random changes. A piece that the changes would clip is left as it is."""
    from scipy.signal import resample_poly

    pieces = max(len(stream.counts) // (PIECE_RECORDS * record_samples), 1)
    for counts in np.array_split(stream.counts, pieces) if len(stream.counts) >= record_samples else ():
        gain, speed, noise = random.uniform(-1, 1, 3) * (variation.gain, variation.speed, variation.noise)
        swing, up = counts - (mean := counts.mean(axis=0)), round(SPEED_STEPS * (1 + speed))
        if len(counts) * up >= record_samples * SPEED_STEPS:
            swing = resample_poly(swing, up, SPEED_STEPS, padtype="antireflect")
        if variation.bandwidth < 1 and random.random() < 0.5:
            swing = band_limited(swing, variation.bandwidth ** random.random() / 2, random)
        hiss = random.standard_normal(swing.shape)
        if noise > 0:
            swing += noise * swing.std(axis=0) * hiss
        if variation.hum and random.random() < 0.25:
            turns = random.random() + random.random() ** 2 / 2 * np.arange(len(swing))[:, None]
            swing += variation.hum * random.random() ** 2 * swing.std(axis=0) * np.sin(2 * np.pi * turns)
        gains, offsets = variation.mismatch * random.uniform(-1, 1, (2, len(mean)))
        changed = np.rint(mean + math.exp(gain) * ((1 + gains) * swing + offsets * swing.std(axis=0)))
        fits = max(np.abs(changed).max(), np.abs(counts, dtype=float).max()) < max_count
        yield Stream(changed.astype(np.int16) if fits else counts, stream.marks)
