"""The trials of winding-pmsm. All are simulated, on motors that training never saw."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

from drivewatch.host.recipe import Recipe
from drivewatch.host.simulator import Case
from drivewatch.models.nuisances import Samples, Trial, altered, simulated_cases

CASES = 300


def trials(recipe: Recipe, data: Path | None) -> Iterator[Trial]:
    """A case lasts 1 s, and each change comes after commissioning, unless the trial says otherwise."""
    random = np.random.default_rng(0)

    def simulated(**settings: object) -> Iterator[Case]:
        return simulated_cases(recipe, CASES, **{"seconds": 1, "test_motors": 3} | settings)

    def low_pass(amperes: Samples, corner_hz: float = 1000) -> Samples:
        pole = np.exp(-2 * np.pi * corner_hz / recipe.sensor.rate_hz)
        return np.asarray(lfilter([1 - pole], [1, -pole], amperes, axis=0, zi=pole * amperes[:1])[0])

    def late(microseconds: list[float], amperes: Samples) -> Samples:
        return np.asarray(amperes - 1e-6 * recipe.sensor.rate_hz * np.gradient(amperes, axis=0) * microseconds)

    def humming(amperes: Samples) -> Samples:
        turns = random.random() + 60 / recipe.sensor.rate_hz * np.arange(len(amperes))[:, None]
        return np.asarray(amperes + 0.05 * np.sin(2 * np.pi * turns))

    def noisier(amperes: Samples) -> Samples:
        return np.asarray(random.normal(amperes, 0.05 * 3**0.5))

    def stepped(amperes: Samples) -> Samples:
        return np.asarray(amperes * (1 + 0.1 * (np.arange(len(amperes))[:, None] // 1500 % 2)))

    yield Trial("Its own test", cases := list(simulated()))
    yield Trial("One record of 0.25 s each", simulated_cases(recipe, 4 * CASES, seconds=0.25))
    for gain in 0.1, 0.5, 0.8, 1.2:
        yield Trial(f"Currents times {gain}", altered(cases, partial(np.multiply, gain)))
    for gain in 0.5, 0.8, 1.2:
        yield Trial(f"Currents times {gain}, also when new", altered(cases, partial(np.multiply, gain), when_new=True))
    for error in 0.5, 2:
        yield Trial(f"One sensor {error} % off", altered(cases, partial(np.multiply, [1, 1 + error / 100, 1])))
    yield Trial("One sensor 2 % off, also when new", altered(cases, lambda each: each * [1.02, 1, 1], when_new=True))
    yield Trial("Sensors of 1 kHz", altered(cases, low_pass))
    yield Trial("Sensors of 500 Hz", altered(cases, partial(low_pass, corner_hz=500)))
    yield Trial("One sensor of 3 kHz", altered(cases, lambda each: np.c_[each[:, :2], low_pass(each[:, 2:], 3000)]))
    for delay in 2, 10:
        yield Trial(f"One sensor {delay} us later", altered(cases, partial(late, [0, delay, 0])))
    yield Trial("Sampled 5 us apart, also when new", altered(cases, partial(late, [0, 5, 10]), when_new=True))
    yield Trial("Hum of 50 mA at 60 Hz on all three", altered(cases, humming))
    computed = partial(np.dot, b=[[1, 0, -1], [0, 1, -1], [0, 0, 0]])
    yield Trial("The third current computed, also when new", altered(cases, computed, when_new=True))
    yield Trial("20 % more noise, also when new", simulated(noise_a=0.06))
    yield Trial("Twice the noise, also when new", simulated(noise_a=0.1))
    yield Trial("Twice the noise", altered(cases, noisier))
    yield Trial("The same, through sensors of 1 kHz", altered(altered(cases, noisier), low_pass))
    yield Trial("Twice the asymmetry", simulated(asymmetry=2))
    yield Trial("The load steps by 10 %", altered(cases, stepped))
    yield Trial("Three times the speed", altered(cases, lambda amperes: amperes[::3]))
    yield Trial("Stopped", altered(cases, lambda amperes: np.random.default_rng(0).normal(0, 0.05, amperes.shape)))
    yield Trial("Commissioned at one point", simulated(commissioning_hz=[75], commissioning_loads=[50]))
    yield Trial(
        "Commissioned at nine points", simulated(commissioning_hz=[50, 75, 100], commissioning_loads=[0, 50, 100])
    )
    yield Trial("Two phases swapped", altered(cases, lambda amperes: amperes[:, [0, 2, 1]]))
    yield Trial("Phases rotated, also when new", altered(cases, lambda amperes: amperes[:, [1, 2, 0]], when_new=True))
    yield Trial("Phases rotated", altered(cases, lambda amperes: amperes[:, [1, 2, 0]]))
    yield Trial("Phases rotated at the motor, behind the sensors", simulated(leads_moved=2))
    yield Trial("A short of 0.1 ohm", simulated(short_ohm=0.1))
