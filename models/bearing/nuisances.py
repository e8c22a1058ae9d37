"""The trials of the monitors that are trained on CWRU's drive-end bearings. All start from measured recordings."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from drivewatch.host.recipe import Recipe
from drivewatch.host.simulator import Case
from drivewatch.models.bearing_orders.rigs import read_rigs
from drivewatch.models.nuisances import Samples, Trial, altered, measured_cases
from drivewatch.models.sensors import low_passed, noisier, played_at, scaled

RIGS = {
    "cwru_fan_end": "The same motor's fan-end bearings",
    "hit_spectraquest": "The HIT rig",
    "uestc": "The UESTC rig",
    "ims_test2": "The IMS rig",
}
RMS_G, WINDOWS = 0.2, 20
"""Each record of another rig is scaled to this level, and gives up to this many windows."""


def trials(recipe: Recipe, data: Path | None) -> Iterator[Trial]:
    if not data:
        return
    cases, rate_hz = measured_cases(recipe, data / "cwru"), recipe.sensor.rate_hz
    yield Trial("Its own test", cases)
    for gain in (0.1, 0.5, 2):
        yield Trial(f"A gain of {gain}", altered(cases, scaled(gain)))
    yield Trial("In m/s², read as g", altered(cases, scaled(9.81)))
    yield Trial("Upside down, under gravity", altered(cases, scaled(-1, 1)))
    for speed in (1 / 3, 2 / 3, 5 / 6, 0.96, 1.2, 1.6):
        yield Trial(f"{speed:.0%} of the speed".replace("%", " %"), altered(cases, played_at(speed)))
    for corner_hz in (1000, 2500, 3500, 5000):
        yield Trial(f"A bandwidth of {corner_hz:,} Hz", altered(cases, low_passed(corner_hz, 2, rate_hz)))
    yield Trial("A bandwidth of 4,000 Hz, of fourth order", altered(cases, low_passed(4000, 4, rate_hz)))
    for hz, g in (50, 0.2), (4000, 0.1):
        yield Trial(f"A tone of {g} g at {hz:,} Hz", altered(cases, partial(_with_tone, hz / rate_hz, g)))
    for share in (0.2, 1):
        yield Trial(f"Noise of {share} times the signal", altered(cases, noisier(share)))
    yield Trial(
        "Standing still, with hum", altered(cases, lambda g: noisier(0.2)(_with_tone(50 / rate_hz, 0.02, 0 * g)))
    )
    for folder, title in RIGS.items() if (data / "bearings").is_dir() else ():
        yield Trial(title, _other_rig(recipe, data, folder))


def _with_tone(cycles_a_sample: float, g: float, samples: Samples) -> Samples:
    return np.asarray(samples + g * np.sin(2 * np.pi * cycles_a_sample * np.arange(len(samples)))[:, None])


def _other_rig(recipe: Recipe, data: Path, folder: str) -> Iterator[Case]:
    """A fault is labelled with the largest size, so the right place with another size counts as wrong."""
    samples = WINDOWS * recipe.acquisition.design(recipe.sensor).record_samples
    for each in read_rigs(data, recipe.sensor.rate_hz):
        if each.name.startswith(f"{folder}/") and not each.name.endswith("_DE"):
            fault = each.fault if each.fault == "healthy" else f"{each.fault}_021"
            yield Case(RMS_G * each.samples[:samples, None], {"fault": fault})
