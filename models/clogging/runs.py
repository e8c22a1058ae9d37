"""Runs of the drive as its sensors log them: a cold start, work under a changing load, and cooling with the fan on."""

from itertools import accumulate, product
from typing import Annotated

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from drivewatch.host.simulator import Case, Simulator, lagged
from drivewatch.models.clogging.thermal import FAULTS, Drive, Fault, Floats

PHASES = ("start-up", "active", "cooling")


class Runs(Simulator):
    """Every ambient with every fault at every level, and clean. The channels are the ambient, then thermal.BODIES.

    Each case is another unit, with sensors of its own. Its reference is a clean run under other loads.
    """

    drive: Drive = Drive()
    ambients_c: Annotated[list[Annotated[float, Field(ge=0, le=60)]], Field(min_length=1)] = Field([25, 35, 45])
    faults: list[Fault] = Field(list(FAULTS))
    levels: list[Annotated[float, Field(gt=0, le=1)]] = Field([0.5, 0.75])
    """The share of the opening, of the fins or of the fan's face that is covered."""
    healthy_runs: Annotated[int, Field(ge=0)] = 8
    """The number of healthy runs at each ambient."""
    faulty_runs: PositiveInt = 1
    """The number of runs for each ambient, fault and level."""
    phases_s: tuple[PositiveInt, PositiveInt, PositiveInt] = (900, 2700, 900)
    load: tuple[NonNegativeFloat, NonNegativeFloat] = (0.5, 1)
    """Each load is drawn from this range of the rated current."""
    hold_s: tuple[PositiveFloat, PositiveFloat] = (120, 900)
    """Each load is held for a time drawn from this range."""
    ramp_s: PositiveFloat = 20
    load_ripple: NonNegativeFloat = 0.02
    ambient_swing_k: NonNegativeFloat = 1
    """The ambient wanders up to this far either way, over one to three hours."""
    noise_k: NonNegativeFloat = 0.1
    offset_k: NonNegativeFloat = 0.5
    """The standard deviation of a sensor's offset, which is the same at commissioning."""
    gain_error: Annotated[float, Field(ge=0, lt=1)] = 0.01
    """Likewise, a sensor's reading in C is this share too high or too low."""
    drift_k: NonNegativeFloat = 0.05
    """The standard deviation of the change of that offset since commissioning."""
    gain_drift: Annotated[float, Field(ge=0, lt=1)] = 0
    """Each gain has changed by up to this share since commissioning."""
    lag_s: NonNegativeFloat = 0
    """Each sensor follows its body with a time constant of up to this, which is the same at commissioning."""
    spread: Annotated[float, Field(ge=0, lt=1)] = 0
    """Each of a unit's heat capacities and conductances, and its air flow, is up to this share off that of `drive`."""
    resolution_k: PositiveFloat = 1 / 16
    commissioning_c: tuple[float, float] = (25, 45)
    """The ambient at commissioning is drawn from this range."""
    commissioning_load: tuple[NonNegativeFloat, NonNegativeFloat] = (0.5, 1)

    def __len__(self) -> int:
        return len(self._plan())

    def case(self, index: int, rate_hz: int, seed: int) -> Case:
        ambient_c, fault, level = self._plan()[index]
        # A plan of another size is split differently, and so must share no run with this one.
        random = np.random.default_rng([seed, index, len(self), round(1000 * ambient_c)])
        gains, offsets = 1 + self.gain_error * random.choice([-1, 1], 5), random.normal(0, self.offset_k, 5)

        (built,) = random.spawn(1)
        unit = self.model_copy(update={"drive": self.drive.varied(self.spread, built)})
        new = unit.model_copy(update={"load": self.commissioning_load})
        poles = np.exp(-1 / (rate_hz * self.lag_s * built.random(5) + 1e-9))
        drifted = gains * (1 + self.gain_drift * built.uniform(-1, 1, 5))

        def logged(degrees: Floats, gains: Floats, drift_k: float) -> NDArray[np.float32]:
            errors = offsets + random.normal(0, drift_k, 5) + random.normal(0, self.noise_k, degrees.shape)
            read = gains * lagged(degrees, poles) + errors
            return (np.rint(read / self.resolution_k) * self.resolution_k).astype(np.float32)

        return Case(
            logged(unit._run(ambient_c, fault, level, rate_hz, random), drifted, self.drift_k),
            {"cooling": "clogged" if fault else "healthy"},
            logged(new._run(random.uniform(*self.commissioning_c), None, 0, rate_hz, random), gains, 0),
            conditions={"ambient": f"{ambient_c:g}"} | ({"fault": fault, "level": f"{100 * level:g}"} if fault else {}),
            phases=dict(zip(PHASES, accumulate(self.phases_s, initial=0), strict=False)),
        )

    def _run(self, mean_c: float, fault: Fault | None, level: float, rate_hz: int, random: Generator) -> Floats:
        seconds = np.arange(sum(self.phases_s) * rate_hz) / rate_hz
        swing = np.sin(2 * np.pi * (seconds / random.uniform(3600, 10_800) + random.random()))
        ambient = mean_c + self.ambient_swing_k * random.random() * swing
        bodies = self.drive.temperatures(self._load(seconds, random), ambient, 1 / rate_hz, fault, level)
        return np.column_stack([ambient, bodies])

    def _plan(self) -> list[tuple[float, Fault | None, float]]:
        states: list[tuple[Fault | None, float]] = [(None, 0)] * self.healthy_runs
        states += list(product(self.faults, self.levels)) * self.faulty_runs
        return [(ambient_c, *state) for ambient_c, state in product(self.ambients_c, states)]

    def _load(self, seconds: Floats, random: Generator) -> Floats:
        stop_s = sum(self.phases_s[:2])
        changes = np.cumsum([0, *random.uniform(*self.hold_s, int(stop_s / min(self.hold_s)))])
        changes = np.append(changes[changes < stop_s - self.ramp_s], stop_s)
        steps = np.diff(random.uniform(*self.load, len(changes) - 1), prepend=0, append=0)
        ramps = np.clip((seconds[:, None] - changes) / self.ramp_s, 0, 1)
        return np.maximum(ramps @ steps * random.normal(1, self.load_ripple, len(seconds)), 0)
