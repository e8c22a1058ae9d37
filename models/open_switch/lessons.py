"""The runs that the network learns from: many drives and controllers, and currents that no model of a drive gives.

Times are in samples, since the monitor's features do not depend on the sample rate.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.signal import butter, lfilter, lfilter_zi

from drivewatch.models.open_switch.bridge import FAULTS, output
from drivewatch.models.open_switch.drive import KINDS, Drive, Reals, Sensors, log_uniform, phase_currents

RATE_HZ = 10_000
DEADLINE_PERIODS = 1.85
"""A faulty run that ends so soon teaches the network to name its fault in time."""
MOST_CHANGES = 8
SHARES = 0.47, 0.02, 0.06, 0.17, 0.28
PLAIN_SHARES = 0.5, 0.26, 0.2, 0.04
AC_COUPLED_SHARE = 0.05
Lesson = tuple[NDArray[np.float32], tuple[str, ...]]
"""The sensors' readings, and the switches that are open at the end."""


def lesson(random: np.random.Generator) -> Lesson:
    period = log_uniform(random, 19, 120 if random.random() < 0.7 else 600)
    make = [_failing, _clipped_sine, _glitching, _manoeuvring, _wandering][random.choice(5, p=SHARES)]
    currents, opened = make(random, period)
    if period > 200 and random.random() < 0.2:
        times = np.arange(0, len(currents) - 1, 0.25)
        currents = np.stack([np.interp(times, np.arange(len(leg)), leg) for leg in currents.T], axis=1)
    if random.random() < 0.1:
        # The drive trips, and its currents die away.
        fading = np.exp(-np.arange(round(period * random.uniform(0.3, 3))) / (period * log_uniform(random, 0.01, 0.2)))
        currents = np.vstack([currents, np.outer(fading, currents[-1])])
    lag = max(random.uniform(-1.5, 0.55), 0)
    peak_a = log_uniform(random, 0.6, 20)
    currents = lfilter([1 - lag], [1, -lag], currents, axis=0) * peak_a
    sensors = Sensors(0.1, 0.05, 0.08, 0.2) if random.random() < 0.1 else Sensors()
    return sensors.read(random, currents, min(peak_a, 6)) + random.normal(0, 0.02, 3).astype(np.float32), opened


def plain_lesson(random: np.random.Generator) -> Lesson:
    """A simple case with poor sensors, which the hard cases of `lesson` must not crowd out."""
    period = log_uniform(random, 19, 50 if random.random() < 0.5 else 400)
    make = [_clipped_sine, _held, _wandering, _rocking][random.choice(4, p=PLAIN_SHARES)]
    (currents, opened), peak_a = make(random, period), log_uniform(random, 0.55, 20)
    readings = Sensors(0.09, 0.08, 0.05, 0.08).read(random, currents * peak_a, max(peak_a, 0.9))
    return _ac_coupled(random, readings, period) if random.random() < AC_COUPLED_SHARE else readings, opened


def _ac_coupled(random: np.random.Generator, readings: NDArray[np.float32], period: float) -> NDArray[np.float32]:
    """As through current transformers, which pass no direct current."""
    b, a = butter(1, log_uniform(random, 0.08, 0.4), "highpass", fs=period)
    settled = np.outer(lfilter_zi(b, a), readings[: round(period)].mean(axis=0))
    return np.asarray(lfilter(b, a, readings, axis=0, zi=settled)[0], np.float32)


def _course(random: np.random.Generator, samples: int, period: float, values: Reals, starts: Reals) -> Reals:
    """Goes from each value to the next in a step or along a ramp."""
    starts = np.sort(starts[: len(values) - 1])
    ramps = np.minimum(period * np.exp(random.uniform(-3.5, 1.8, len(starts))), np.diff(starts, append=np.inf))
    return np.interp(np.arange(samples), np.c_[starts, starts + ramps].ravel(), np.repeat(values, 2)[1:-1])


def _manoeuvres(random: np.random.Generator, period: float, periods: float) -> list[Reals]:
    """A speed and a torque from -1 to 1. Their changes often come close together, which is hardest."""
    samples, courses = round(period * periods), []
    first, last = (0, samples) if random.random() < 0.4 else sorted(period * random.uniform(2.5, 6, 2))
    starts = random.uniform(first, last, MOST_CHANGES)
    for _ in range(2):
        values = random.uniform(-1, 1, random.integers(2, 4 if random.random() < 0.5 else MOST_CHANGES + 2))
        values = np.sign(values) * np.abs(values) ** random.uniform(0.2, 1) * (random.random(len(values)) > 0.12)
        values[1:] = values[1:] if random.random() < 0.85 else values[0]
        courses.append(_course(random, samples, period, values, starts + period * random.normal(0, 0.4, MOST_CHANGES)))
    return courses


def _drive(random: np.random.Generator, period: float, stopping_periods: float) -> Drive:
    hz = RATE_HZ / period
    drive = Drive.drawn(random, KINDS[random.choice(3, p=[0.25, 0.35, 0.4])], hz)
    speed = log_uniform(random, 0.1 if period > 100 else 0.3, 0.97)
    ripple = max(random.uniform(-0.2, 0.6), 0) * min(2 * np.pi / period / speed, 0.15) / max(drive.inductance, 0.3) / 2
    drive = replace(drive, rated_hz=hz / speed, ripple=ripple * min(2 * speed, 1))
    return drive.with_free_shaft(random, hz, stopping_periods) if random.random() < 0.8 else drive


def _timing(random: np.random.Generator, period: float) -> tuple[int, int, int]:
    """When the recording starts, when the fault does, and when the run ends."""
    onset = period * random.uniform(1.7, 5)
    if random.random() < 0.15:
        start = onset + period * random.uniform(0, 2)
        return round(start), round(onset), round(start + period * random.uniform(2.2, 4))
    return (
        0,
        round(onset),
        round(onset + period * (DEADLINE_PERIODS if random.random() < 0.55 else random.uniform(2.5, 7))),
    )


def _failing(random: np.random.Generator, period: float) -> tuple[Reals, tuple[str, ...]]:
    (start, onset, end), opened = _timing(random, period), FAULTS[random.integers(len(FAULTS))]
    speed, load = np.ones(end), np.full(end, random.uniform(0.15, 1) ** 1.6 * (1 if random.random() < 0.65 else -1))
    if random.random() < 0.15:
        speed = _course(random, end, 20 * period, np.array([1, random.uniform(0.7, 1)]), random.uniform(0, end, 1))
        load *= _course(random, end, period, np.array([1, random.uniform(0.3, 1.3)]), random.uniform(0, end, 1))
    faults = {onset: opened}
    if random.random() < 0.1:
        faults[round(onset - period * random.uniform(0, 1.4))] = (opened[random.integers(len(opened))],)
    sense, drive = random.choice([-1, 1]), _drive(random, period, log_uniform(random, 7, 100))
    currents = drive.run(RATE_HZ, sense * speed * RATE_HZ / period, sense * load, faults | {onset: opened})
    return currents[start:] / max(np.abs(currents[: round(period)]).max(), 0.1), opened


def _clipped_sine(random: np.random.Generator, period: float) -> tuple[Reals, tuple[str, ...]]:
    """A controller without limits, which gets as near to its reference as the bridge allows."""
    (start, onset, end), opened = _timing(random, period), FAULTS[random.integers(len(FAULTS))]
    vectors = np.exp(2j * np.pi * (random.choice([-1, 1]) * np.arange(end) / period + random.random()))
    stiff = complex(10).__mul__
    vectors[onset:] = [each + stiff(output([0.5] * 3, opened, 0, each, stiff)) for each in vectors[onset:].tolist()]
    return phase_currents(vectors[start:]), opened


def _held(random: np.random.Generator, period: float) -> tuple[Reals, tuple[str, ...]]:
    """A drive that motors on a dynamometer."""
    (start, onset, end), opened = _timing(random, period), FAULTS[random.integers(len(FAULTS))]
    steady, drive = (
        np.full(end, random.choice([-1, 1])),
        Drive.drawn(random, KINDS[random.integers(3)], RATE_HZ / period),
    )
    currents = drive.run(RATE_HZ, steady * RATE_HZ / period, steady * random.uniform(0.1, 1), {onset: opened})
    return currents[start:] / np.abs(currents[:onset]).max(), opened


def _rocking(random: np.random.Generator, period: float) -> tuple[Reals, tuple[str, ...]]:
    """A sound servo that swings to and fro, by a part of a turn or by several."""
    swing = 2 * np.pi * np.arange(round(period * random.uniform(8, 25))) / (period * random.uniform(2, 10))
    angle = random.uniform(0, 7) - log_uniform(random, 0.4, 15) * np.cos(swing)
    torque = np.cos(swing) + random.uniform(0, 0.3) * np.sign(np.sin(swing)) + random.uniform(-0.3, 0.3)
    return phase_currents(1j * torque * np.exp(1j * angle)), ()


def _glitching(random: np.random.Generator, period: float) -> tuple[Reals, tuple[str, ...]]:
    """A torque reversal can take out one half-wave too. So a fault that passes as quickly counts as none."""
    onset, steady = period * random.uniform(2, 4.5), np.full(round(7 * period), random.choice([-1, 1]))
    faults = {round(onset): FAULTS[random.integers(len(FAULTS))], round(onset + period * random.uniform(0.1, 0.6)): ()}
    drive = _drive(random, period, log_uniform(random, 7, 100))
    currents = drive.run(RATE_HZ, steady * RATE_HZ / period, steady * random.uniform(-0.5, 1), faults)
    return currents / max(np.abs(currents[: round(period)]).max(), 0.1), ()


def _manoeuvring(random: np.random.Generator, period: float) -> tuple[Reals, tuple[str, ...]]:
    """A sound drive through load steps, speed steps, reversals and stops."""
    speed, load = _manoeuvres(random, period, random.uniform(7, 14))
    drive = _drive(random, period, log_uniform(random, 0.3, 20))
    if drive.kind == "induction, V/f":
        speed = speed[0] + lfilter([1 / period], [1, 1 / period - 1], speed - speed[0])
    currents = drive.run(RATE_HZ, speed * RATE_HZ / period, load, {})
    return currents / max(np.abs(currents).max() * random.uniform(0.3, 1), 0.1), ()


def _wandering(random: np.random.Generator, period: float) -> tuple[Reals, tuple[str, ...]]:
    """Sound currents that follow any speed and torque at once, with the distortions that real drives have."""
    speed, torque = _manoeuvres(random, period, random.uniform(7, 20))
    times = np.arange(samples := len(speed)) / period

    def sometimes(chance: float, most: float) -> complex:
        return (random.random() < chance) * most * random.random() * np.exp(2j * np.pi * random.random())

    angle = 2 * np.pi * (np.cumsum(speed) / period + random.random())
    if random.random() < 0.25:
        # It stands at the angle where one phase carries nothing, whatever the torque.
        at = random.integers(samples)
        stop, start = at - random.integers(samples), at + random.integers(samples)
        angle = 2 * np.pi * np.cumsum(speed * ((times * period < stop) | (times * period > start))) / period
        angle += np.pi / 3 * random.integers(6) - angle[at]
    torque += abs(sometimes(0.15, 0.5)) * np.sin(2 * np.pi * times * log_uniform(random, 0.1, 0.7))
    torque *= 1 + abs(sometimes(0.15, 0.7)) * np.sin(angle / random.integers(1, 5) + random.uniform(0, 7))
    wanted = (abs(sometimes(0.4, 0.7)) + 1j * torque) * np.exp(1j * angle)
    unit = np.exp(1j * np.angle(wanted))
    harmonics = sometimes(0.3, 0.15) * unit**-5 + sometimes(0.3, 0.1) * unit**7 + sometimes(0.3, 0.2) / unit
    inrush = sometimes(0.1, 1) * np.exp(-times / random.uniform(0.1, 0.8))
    currents = phase_currents(wanted + np.abs(wanted) * (harmonics + inrush))
    # Dead time holds a small current at zero, and six-step commutation does so for a third of each period.
    currents = np.sign(currents) * np.maximum(np.abs(currents) - abs(sometimes(0.2, 0.5)) * np.abs(wanted)[:, None], 0)
    flowing = currents != 0
    currents -= flowing * currents.sum(axis=1, keepdims=True) / np.maximum(flowing.sum(axis=1, keepdims=True), 1)
    return currents, ()
