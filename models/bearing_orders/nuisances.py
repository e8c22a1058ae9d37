"""The trials of bearing-orders. Its test cases already differ in their bearing, speed, level, resonances and noise."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from scipy.signal import butter, lfilter

from drivewatch.host.recipe import Recipe
from drivewatch.host.simulator import Case
from drivewatch.models.bearing_orders.rigs import Measured, along_a_ramp, read_rigs
from drivewatch.models.nuisances import Samples, Trial, altered, simulated_cases
from drivewatch.models.sensors import scaled

CASES = 400


def trials(recipe: Recipe, data: Path | None) -> Iterator[Trial]:
    simulated, rate_hz = partial(simulated_cases, recipe, CASES), recipe.sensor.rate_hz
    usual = list(simulated())

    def slow_sensor(samples: Samples) -> Samples:
        return np.stack([lfilter(*butter(2, 3000, fs=rate_hz), samples[:, 0]), samples[:, 1]], axis=1)

    yield Trial("Machines that it never saw", usual)
    yield Trial("300 rpm", simulated_cases(recipe, CASES // 8, rpm=(300, 300)))
    yield Trial("6,000 rpm", simulated(rpm=(6000, 6000)))
    yield Trial("The speed changes by up to 100 % in a record", simulated(ramp=1))
    yield Trial("Turning backwards", altered(usual, lambda samples: samples * [1, -1]))
    yield Trial("Standing still", altered(usual, lambda samples: samples * [1, 0]))
    yield Trial("A tenth of the gain", altered(usual, lambda samples: samples * [0.1, 1]))
    yield Trial("Ten times the gain", altered(usual, lambda samples: samples * [10, 1]))
    yield Trial("Upside down, under gravity", altered(usual, lambda samples: samples * [-1, 1] + [1, 0]))
    yield Trial("A sensor bandwidth of 3 kHz", altered(usual, slow_sensor))
    for percent in (1.5, 5, 10):
        yield Trial(f"The speed reads {percent} % high", altered(usual, scaled([1, 1 + percent / 100])))
    healthy = (
        case for case in simulated_cases(recipe, 3 * CASES, other_impacts=1) if "healthy" in case.labels.values()
    )
    yield Trial("A sound bearing beside impacts from another part", healthy)
    if data and (data / "bearings").is_dir():
        shown = [each for each in read_rigs(data, rate_hz) if each.hour is None and each.shows]
        yield Trial("Measured rigs, seen in training, along a ramp of 30 %", (_case(each, 0.3) for each in shown))


def _case(record: Measured, ramp: float) -> Case:
    samples, rpm = along_a_ramp(record.samples, record.rpm, ramp)
    channels = np.stack([0.3 * samples, rpm], axis=1).astype(np.float32)
    return Case(channels, {"fault": record.fault}, conditions=record.bearing.facts)
