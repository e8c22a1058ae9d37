"""The trials of the open-switch monitor. All are simulated, with the quick model."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy.signal import butter, lfilter

from drivewatch.host.recipe import Recipe
from drivewatch.models.nuisances import Trial, altered, simulated_cases
from drivewatch.models.open_switch.bridge import SWITCHES


def trials(recipe: Recipe, data: Path | None) -> Iterator[Trial]:
    cases = list(simulated_cases(recipe, 28))
    swapped = [
        replace(
            case, labels=dict(zip([*SWITCHES[:2], *SWITCHES[4:], *SWITCHES[2:4]], case.labels.values(), strict=True))
        )
        for case in cases
    ]
    yield Trial("Its own test", cases)
    yield Trial("Half the gain", altered(cases, lambda amps: amps / 2))
    yield Trial("Four times the gain, which clips", altered(cases, lambda amps: 4 * amps))
    yield Trial("One sensor 10 % off", altered(cases, lambda amps: amps * [1, 1.1, 1]))
    yield Trial("One sensor 0.1 A off", altered(cases, lambda amps: amps + np.array([0.1, 0, 0])))
    yield Trial("Sensors with a bandwidth of 1 kHz", altered(cases, lambda amps: lfilter([0.47], [1, -0.53], amps, 0)))
    for corner_hz in 1, 5:
        passed = partial(lfilter, *butter(1, corner_hz, "highpass", fs=recipe.sensor.rate_hz), axis=0)
        yield Trial(f"Sensors that pass nothing below {corner_hz} Hz", altered(cases, passed))
    yield Trial("Legs B and C swapped, with their heads", altered(swapped, lambda amps: amps[:, [0, 2, 1]]))
    yield Trial("One sensor dead", altered(cases, lambda amps: amps * [1, 0, 1]))
    yield Trial("One sensor reversed", altered(cases, lambda amps: amps * [1, -1, 1]))
    yield Trial("Idle, with 1 % of the current", altered(cases, lambda amps: amps / 100))
    yield Trial("Noise up to 10 %, ripple up to 20 %", simulated_cases(recipe, 28, noise=0.1, ripple=0.2))
    yield Trial("Braking", simulated_cases(recipe, 28, load=[-1, -0.1]))
