"""The trials of winding-im. They alter the measured recordings, all of which the bundle was trained on."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy.signal import hilbert, lfilter, resample_poly

from drivewatch.host.recipe import Recipe
from drivewatch.host.simulator import Case
from drivewatch.models.nuisances import Samples, Trial, altered, measured_cases

LAGS = np.exp(-2j * np.pi * np.arange(3) / 3)
ANGLES = np.exp(2j * np.pi * np.arange(24) / 24)
LOOK_HEALTHY = {("A_10", "002"), ("B_20", "002")}
"""These recordings are labelled as shorts, but their currents are those of the healthy motor."""


def unbalanced(share: complex, amperes: Samples) -> Samples:
    """Adds a negative sequence of that share of the positive one, as an unbalanced supply does."""
    positive = hilbert(amperes, axis=0) @ LAGS.conj() / 3
    return np.asarray(amperes + np.outer(share * positive, LAGS.conj()).real)


def rotated(cases: list[Case], steps: int) -> Iterator[Case]:
    """Moves each phase to a later channel. The right class names the channel that now has the short."""
    names = str.maketrans("ABC", "ABCAB"[steps : steps + 3])
    for case in altered(cases, partial(np.roll, shift=steps, axis=1)):
        yield replace(case, labels={"short": case.labels["short"].translate(names)})


def stopped(recipe: Recipe) -> Iterator[Case]:
    """The sensors pick up 20 to 500 mA of the mains, each with its own size and angle."""
    random, turning = np.random.default_rng(0), np.exp(2j * np.pi * 60 * np.arange(1000) / recipe.sensor.rate_hz)
    for size in np.geomspace(0.02, 0.5, 100):
        hum = np.outer(turning, size * (LAGS + random.uniform(0, 0.5) * random.normal(size=6).view(complex))).real
        yield Case(random.normal(hum, 0.005).astype(np.float32), {"short": "healthy"})


def trials(recipe: Recipe, data: Path | None) -> Iterator[Trial]:
    yield Trial("Stopped, with hum", stopped(recipe))
    if data is None:
        return
    every = measured_cases(recipe, data / "itsc_induction", None)
    cases = [case for case in every if (case.labels["short"], case.conditions["repetition"]) not in LOOK_HEALTHY]
    healthy = [case for case in cases if case.labels["short"] == "healthy"]
    yield Trial("Unaltered, as in training", cases)
    yield Trial("Phases rotated", [*rotated(cases, 1), *rotated(cases, 2)])
    yield Trial("Two phases swapped", altered(cases, lambda amperes: amperes[:, [0, 2, 1]]))
    for percent in 1.5, 3, 4.5, 6, 7, 8, 9, 12:
        changes = (partial(unbalanced, percent / 100 * angle) for angle in ANGLES)
        changed: Iterator[Case] = (one for each in changes for one in altered(healthy, each))
        yield Trial(f"Healthy, with {percent} % of unbalance", changed)
    for gain in 0.5, 0.9, 0.97, 1.03, 1.1, 1.25:
        yield Trial(f"Currents times {gain}", altered(cases, partial(np.multiply, gain)))
    for error in 1, 5:
        gains = 1 + error / 100 * np.eye(3)
        changed = (one for each in gains for one in altered(cases, partial(np.multiply, each)))
        yield Trial(f"One sensor {error} % off", changed)
    yield Trial("Sensors of 200 Hz", altered(cases, lambda amperes: lfilter([0.72], [1, -0.28], amperes, axis=0)))
    yield Trial("On 50 Hz", altered(cases, lambda amperes: resample_poly(amperes, 6, 5)))
