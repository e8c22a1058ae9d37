"""The paper's experiment: three states of the motor at each of its speeds and loads. Each case is another motor."""

from dataclasses import replace
from itertools import product
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt
from scipy.signal import butter, sosfilt

from drivewatch.host.frontend.signal import Reals
from drivewatch.host.simulator import Case, Simulator, band_limited
from drivewatch.models.demagnetization.motor import FILTER_HZ, POLES, RATED_RPM, Fault, Run, Unit

STATES = ("healthy", "demagnetized", "bearing")
SPEED_ERROR = 0.005
DULL_HZ = 250, 1100
"""An accelerometer with a steep filter in this range hides a bearing's damage."""
STEEP_SHARE = 0.3
"""This share of the other accelerometers has two filters, and so up to eight poles."""


class Bench(Simulator):
    rpm: Annotated[list[Annotated[int, Field(ge=500, le=RATED_RPM)]], Field(min_length=1)] = [2000, 2500, 3000, 3500]  # noqa: RUF012
    load_percent: Annotated[list[Annotated[int, Field(ge=0, le=100)]], Field(min_length=1)] = [0, 25, 50, 80, 100]  # noqa: RUF012
    motors: PositiveInt = 100
    """In each state, at each operating point."""
    rpm_spread: Annotated[float, Field(ge=0, le=250)] = 0
    """Each motor's speed is set up to this far from its operating point's."""
    samples: Annotated[int, Field(ge=64, le=1 << 20)] = 4096
    reduced_poles: Annotated[list[Annotated[int, Field(ge=1, le=POLES)]], Field(min_length=1)] = [1, 2, 3, 6]  # noqa: RUF012
    lost_width: tuple[Annotated[float, Field(ge=0, le=0.5)], Annotated[float, Field(ge=0, le=0.5)]] = (0.15, 0.4)
    stress_minutes: tuple[Annotated[float, Field(ge=0, le=60)], Annotated[float, Field(ge=0, le=60)]] = (10, 60)
    other_sensors: Annotated[float, Field(ge=0, le=1)] = 0
    """The share of motors whose accelerometer is not the paper's. It has another bandwidth and either polarity."""
    bandwidth_hz: tuple[PositiveFloat, PositiveFloat] = (800, 10_000)
    """The range of those accelerometers' corners."""
    added_noise: Annotated[float, Field(ge=0, le=1)] = 0
    """Three in ten signals get white noise of up to this share of their standard deviation."""
    decoy_share: Annotated[float, Field(ge=0, le=1)] = 0
    """This share of the motors also gives a decoy, whose accelerometer is too dull or whose channels are swapped."""

    def __len__(self) -> int:
        return self.motors * len(self._settings())

    def group(self, index: int) -> str:
        rpm, load, _ = self._setting(index)
        return f"{rpm} rpm {load} %"

    def case(self, index: int, rate_hz: int, seed: int) -> Case:
        rpm, load, state = self._setting(index)
        # The fault has a generator of its own, so that nothing else depends on it.
        random, chance, dial, sensor = np.random.default_rng([seed, rpm, load, index]).spawn(4)
        unit, (fault, extent) = Unit.drawn(random), self._fault(state, chance)
        speed = (rpm + self.rpm_spread * dial.uniform(-1, 1)) * random.normal(1, SPEED_ERROR)
        corner_hz = np.exp(sensor.uniform(*np.log(self.bandwidth_hz))) if sensor.random() < self.other_sensors else 0
        unit = replace(unit, filter_hz=max(corner_hz, FILTER_HZ))
        samples = Run(unit, fault, speed, load / 100, self.samples, rate_hz, random).measured()
        if corner_hz:
            # Some of a sensor's noise arises after its filter.
            hiss = unit.sensor_noise[0] * max(sensor.uniform(-1, 1.5), 0) * sensor.standard_normal(self.samples)
            for _ in range(1 + (sensor.random() < STEEP_SHARE)):
                samples[:, 0] = band_limited(samples[:, 0], corner_hz / rate_hz, sensor)
            samples[:, 0] = sensor.choice([-1, 1]) * samples[:, 0] + hiss
        shares = self.added_noise * sensor.random(2) * (sensor.random(2) < 0.3)
        samples = sensor.normal(samples, shares * samples.std(axis=0))
        conditions = {"rpm": str(rpm), "load_percent": str(load), "extent": extent}
        decoy = _decoy(samples, rate_hz, sensor).astype(np.float32) if sensor.random() < self.decoy_share else None
        return Case(samples.astype(np.float32), {"fault": state}, conditions=conditions, hardening=decoy)

    def _fault(self, state: str, random: np.random.Generator) -> tuple[Fault, str]:
        if state == "demagnetized":
            poles = random.choice(self.reduced_poles)
            lost = random.uniform(*self.lost_width) * (random.permutation(POLES) < poles)
            return Fault(lost_width=tuple(lost)), f"{poles} of {POLES} poles"
        if state == "bearing":
            minutes = random.uniform(*self.stress_minutes)
            return Fault(stress_minutes=minutes), f"{'under' if minutes < 30 else 'over'} 30 minutes"
        return Fault(), "none"

    def _settings(self) -> list[tuple[int, int, str]]:
        return list(product(self.rpm, self.load_percent, STATES))

    def _setting(self, index: int) -> tuple[int, int, str]:
        settings = self._settings()
        return settings[index % len(settings)]


def _decoy(samples: Reals, rate_hz: int, random: np.random.Generator) -> Reals:
    if random.random() < 0.2:
        return samples[:, ::-1]
    dull = sosfilt(butter(random.integers(6, 11), random.uniform(*DULL_HZ), fs=rate_hz, output="sos"), samples[:, 0])
    return np.column_stack([random.normal(dull, max(random.uniform(-0.02, 0.02), 0)), samples[:, 1]])
