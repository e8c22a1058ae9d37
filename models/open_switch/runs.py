"""The recipe's simulator: runs of the quick model, each on another drive, with sensor errors."""

import math

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from drivewatch.host.recipe.data import Part
from drivewatch.host.simulator import Case, Simulator
from drivewatch.models.open_switch.bridge import FAULTS, SWITCHES
from drivewatch.models.open_switch.drive import KINDS, Drive, Sensors, log_uniform
from drivewatch.models.open_switch.lessons import lesson, plain_lesson

KINDS_OF_RUN: list[tuple[str, ...]] = [*FAULTS, *[()] * 7]
"""Each of the 21 faults, and a third as many healthy runs."""


def labels(opened: tuple[str, ...]) -> dict[str, str]:
    return {switch: "open" if switch in opened else "healthy" for switch in SWITCHES}


class Runs(Simulator):
    """Training and validation take the runs of lessons.py. In a test run, the fault is there from the start."""

    lessons: PositiveInt = 64_000
    """How many runs of `lesson` train. A thirtieth as many validate, and 3/8 as many of `plain_lesson` train too.
    The other settings are for the test runs."""
    rounds: PositiveInt = 1
    """How many test runs there are of each fault."""
    seconds: PositiveFloat = 0.5
    hz: tuple[PositiveFloat, PositiveFloat] = 10, 500
    load: tuple[float, float] = 0.1, 1
    """The share of the rated torque, which is negative for braking."""
    peak_a: tuple[PositiveFloat, PositiveFloat] = 1, 15
    """The healthy current. A fault raises it."""
    noise: NonNegativeFloat = Sensors.noise
    offset: NonNegativeFloat = Sensors.offset
    gain: NonNegativeFloat = Sensors.gain
    ripple: NonNegativeFloat = Sensors.ripple

    @property
    def _tests(self) -> int:
        return len(KINDS_OF_RUN) * self.rounds

    @property
    def _first_plain(self) -> int:
        return self._tests + self.lessons + math.ceil(self.lessons / 30)

    def __len__(self) -> int:
        return self._first_plain + 3 * self.lessons // 8

    def part(self, index: int) -> Part:
        if index < self._tests:
            return "test"
        return "validation" if self._tests + self.lessons <= index < self._first_plain else "train"

    def case(self, index: int, rate_hz: int, seed: int) -> Case:
        if index >= self._tests:
            make = lesson if index < self._first_plain else plain_lesson
            readings, opened = make(np.random.default_rng([seed, 1, index - self._tests]))
            return Case(readings, labels(opened))
        random, opened = np.random.default_rng([seed, index]), KINDS_OF_RUN[index % len(KINDS_OF_RUN)]
        hz, load, sense = log_uniform(random, *self.hz), random.uniform(*self.load), random.choice([-1, 1])
        drive, lead = Drive.drawn(random, KINDS[index % len(KINDS)], hz), math.ceil(rate_hz / hz)
        steady = np.full(lead + round(self.seconds * rate_hz), sense)
        currents = drive.run(rate_hz, hz * steady, load * steady, {int(random.integers(lead // 2, lead)): opened})
        peak_a = log_uniform(random, *self.peak_a)
        currents *= peak_a / np.abs(currents[: lead // 2]).max()
        sensors = Sensors(self.noise, self.offset, self.gain, self.ripple)
        return Case(sensors.read(random, currents[lead:], peak_a), labels(opened), conditions={"drive": drive.kind})
