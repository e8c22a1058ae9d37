"""The trials of demagnetization. All are simulated, and most alter the motors of its test."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from drivewatch.host.data.cases import simulator_of, with_simulator
from drivewatch.host.recipe import Recipe
from drivewatch.host.simulator import Case
from drivewatch.models.nuisances import Samples, Trial, altered, simulated_cases
from drivewatch.models.sensors import low_passed, noisier, played_at, scaled

CASES = 900


def trials(recipe: Recipe, data: Path | None) -> Iterator[Trial]:
    cases, rate_hz = list(simulated_cases(recipe, CASES)), recipe.sensor.rate_hz
    yield Trial("Its own test", cases)
    for corner_hz, order in ((500, 8), (1000, 8), (1000, 4), (1500, 2), (2000, 4), (4000, 2)):
        title = f"An accelerometer of {corner_hz:,} Hz, order {order}"
        yield Trial(title, altered(cases, low_passed(corner_hz, order, rate_hz)))
    for gains in ([0.3, 1.5], [2, 0.5]):
        yield Trial(f"Gains of {gains[0]} and {gains[1]}", altered(cases, scaled(gains)))
    yield Trial("In m/s², read as g", altered(cases, scaled([9.81, 1])))
    yield Trial("Both sensors reversed, and offset by 1", altered(cases, scaled(-1, 1)))
    yield Trial("The two channels swapped", altered(cases, lambda samples: samples[:, ::-1]))
    yield Trial("Noise of 5 % of each signal", altered(cases, noisier(0.05)))
    yield Trial("Played at 5/6 of the speed", altered(cases, played_at(5 / 6)))
    yield Trial("Between the speeds and loads", _motors(recipe, [2250, 2750, 3250], [10, 40, 65, 90], 15))
    yield Trial("Idling at 2,200 and 3,300 rpm", _motors(recipe, [2200, 3300], [0], 75))
    yield Trial("1,000 and 1,600 rpm", _motors(recipe, [1000, 1600], [0, 60], 15))

    def stopped(samples: Samples) -> Samples:
        return noisier(0.5)(0.05 * np.sin(2 * np.pi * 100 / rate_hz * np.arange(len(samples)))[:, None] * [1, 1])

    yield Trial("Standing still, with hum", altered(cases[:150], stopped))


def _motors(recipe: Recipe, rpm: list[int], load_percent: list[int], motors: int) -> Iterator[Case]:
    simulator = simulator_of(with_simulator(recipe, [f"{rpm=}", f"{load_percent=}", f"{motors=}"]))
    return (simulator.case(index, recipe.sensor.rate_hz, recipe.seed + 1) for index in range(len(simulator)))
