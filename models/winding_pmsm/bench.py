"""Motors of one type on a test bench, over a grid of speeds and loads, with each number of shorted turns."""

from functools import lru_cache
from itertools import product
from typing import Annotated, Literal

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from drivewatch.host.recipe.data import Part
from drivewatch.host.simulator import Case, Simulator, band_limited, lagged
from drivewatch.models.winding_pmsm.machine import POLE_PAIRS, POSITIVE, RATED_NM, Machine, waveforms

CLASSES = ("healthy", "1_turn", "2_turns", "3_turns")
POINTS = tuple(product(range(50, 101, 5), range(0, 101, 10)))
"""The operating points, as the frequency in hertz and the load in percent of the rated torque."""
FIRST_SEEN = 1 << 20
"""The number of the first motor that validates or trains. The test's motors are numbered from `unit`."""
FRICTION = 0.03
"""The friction torque, as a share of the rated torque."""
COPPER_PER_K, MAGNET_PER_K = 0.0039, -0.001
GAIN_DRIFT = 0.0005
LEAST_MISREAD_A = 0.0012
Amperes = NDArray[np.float32]


class Bench(Simulator):
    """Whole motors are held out. Each runs through the operating points with every class, and has a reference."""

    test_motors: PositiveInt = 10
    validation_motors: NonNegativeInt = 4
    training_motors: NonNegativeInt = 60
    unit: Annotated[int, Field(ge=0, lt=FIRST_SEEN // 2)] = 0
    """The number of the test's first motor. Each number is another motor and set of sensors."""
    asymmetry: Annotated[float, Field(ge=0, le=10)] = 1
    """At 1, a unit's resistances are up to 1 % off, its winding factors 0.2 % and its sensors' gains 0.5 %."""
    phases: Annotated[tuple[Literal["A", "B", "C"], ...], Field(min_length=1)] = ("A", "B", "C")
    """The shorted phase is drawn from these."""
    stride: Annotated[int, Field(ge=1, le=len(POINTS))] = 1
    """A motor runs at one in so many of the operating points. The next motor starts one point further on."""
    seconds: Annotated[float, Field(gt=0, le=60)] = 0.25
    noise_a: NonNegativeFloat = 0.05
    short_ohm: PositiveFloat = 0.03
    commissioning_hz: tuple[PositiveFloat, ...] = (50, 60, 70, 80, 90, 100)
    commissioning_loads: tuple[NonNegativeFloat, ...] = (0, 33, 67, 100)
    commissioning_s: NonNegativeFloat = 2
    """The new motor runs for this long at each of those speeds with each of those loads."""
    leads_moved: Annotated[int, Field(ge=0, le=2)] = 0
    """Since commissioning, each of the motor's leads has moved on by this many terminals. The sensors have stayed."""
    scale_spread: Annotated[float, Field(ge=1)] = 1
    """All three sensors of a motor read up to this many times too much or too little. Most motors are near 1."""
    drifted_share: Annotated[float, Field(ge=0, le=1)] = 0
    """In this share of the cases, each sensor's gain has changed by up to 2.5 % since commissioning, mostly by less."""
    noisy_share: Annotated[float, Field(ge=0, le=1)] = 0
    """In this share of the cases, the noise is anything up to 1.3 times `noise_a`."""
    filtered_share: Annotated[float, Field(ge=0, le=1)] = 0
    """In this share of the cases, the sensors' bandwidth is 4 to 33 % of the rate."""
    faint_share: Annotated[float, Field(ge=0, le=1)] = 0
    """This share of the shorts of one turn has two to four times `short_ohm`."""
    decoy_share: Annotated[float, Field(ge=0, le=1)] = 0
    """This share of the cases also gives a decoy, whose sensors pick up the mains or have become unequally slow."""

    @property
    def _cases_a_motor(self) -> int:
        return len(POINTS) // self.stride * len(CLASSES)

    def __len__(self) -> int:
        return self._cases_a_motor * (self.test_motors + self.validation_motors + self.training_motors)

    def part(self, index: int) -> Part:
        place = index // self._cases_a_motor - self.test_motors
        return "test" if place < 0 else "validation" if place < self.validation_motors else "train"

    def group(self, index: int) -> str:
        return f"motor {self.motor(index)}"

    def motor(self, index: int) -> int:
        place = index // self._cases_a_motor
        return self.unit + place if place < self.test_motors else FIRST_SEEN + place - self.test_motors

    def case(self, index: int, rate_hz: int, seed: int) -> Case:
        motor, turns = self.motor(index), index % len(CLASSES)
        hz, load = POINTS[index % self._cases_a_motor // len(CLASSES) * self.stride + motor % self.stride]
        random = np.random.default_rng([seed, motor, index])
        phase = "ABC".index(random.choice(self.phases))
        noise_a = self.noise_a * (random.uniform(0, 1.3) if random.random() < self.noisy_share else 1)
        faint = turns == 1 and self.faint_share and random.random() < self.faint_share
        short_ohm = self.short_ohm * (random.uniform(2, 4) if faint else 1)
        amperes = self.model_copy(update={"noise_a": noise_a, "short_ohm": short_ohm}).currents(
            motor, hz, load, round(self.seconds * rate_hz), rate_hz, random, turns, phase
        )
        if random.random() < self.drifted_share:
            amperes *= 1 + 0.025 * random.random() ** 1.5 * random.uniform(-1, 1, 3)
        if self.filtered_share and random.random() < self.filtered_share:
            amperes = band_limited(amperes.astype(float), 0.33 * 8 ** -random.random(), random).astype(np.float32)
        decoy = _misread(amperes, hz, rate_hz, random) if random.random() < self.decoy_share else None
        reference = _when_new(self, motor, rate_hz, seed) if self.commissioning_s else None
        conditions = {"hz": str(hz), "load": str(load)}
        return Case(amperes, {"short": CLASSES[turns]}, reference, conditions=conditions, hardening=decoy)

    def currents(
        self, motor: int, hz: float, load: float, samples: int, rate_hz: int, random: Generator, turns: int, phase: int
    ) -> Amperes:
        """Returns one run as the motor's sensors read it, near that frequency and that percentage of the load."""

        def within(share: float) -> NDArray[np.float64]:
            return 1 + random.uniform(-share, share, 3)

        built = np.random.default_rng(motor).uniform(-1, 1, (4, 3))
        ohms, factors, gains = 1 + self.asymmetry * np.array([[0.01], [0.002], [0.005]]) * built[:3]
        ohms, factors = np.roll([ohms, factors], self.leads_moved, axis=1)
        rise_k = random.uniform(0, 80)
        # The machine's short is always in its second phase, so the phases are renamed before it and after it.
        machine = Machine(
            shorted_turns=turns,
            short_ohm=self.short_ohm * random.uniform(0.8, 1.2),
            phase_ohm=tuple(np.roll(ohms, 1 - phase) * Machine.phase_ohm * (1 + COPPER_PER_K * rise_k) * within(0.003)),
            flux_wb=Machine.flux_wb * (1 + MAGNET_PER_K * rise_k),
            winding_factors=tuple(np.roll(factors, 1 - phase)),
        )
        hz += random.uniform(-0.5, 0.5)
        torque_nm = RATED_NM * (load / 100 + FRICTION + random.uniform(-0.01, 0.01))
        currents = machine.steady_state(hz, torque_nm, ripple_a=0.05 + 0j)
        periods = random.uniform(0, POLE_PAIRS) + hz * np.arange(samples) / rate_hz
        amperes = (
            np.roll(waveforms(currents, 2 * np.pi * periods)[:, :3], phase - 1, axis=1) * gains * within(GAIN_DRIFT)
        )
        amperes *= self.scale_spread ** built[3, 0] ** 3
        amperes += random.uniform(-0.05, 0.05, 3) + random.normal(0, self.noise_a, amperes.shape)
        return amperes.astype(np.float32)


def _misread(amperes: Amperes, hz: float, rate_hz: int, random: Generator) -> Amperes:
    """Adds a zero sequence that unequal gains did not cause, so that correcting for them makes a false signature."""
    zero_a = LEAST_MISREAD_A * 150 ** random.random() ** 1.3
    if random.random() < 0.2:
        turns = random.random() + random.choice([50, 60]) * np.arange(len(amperes))[:, None] / rate_hz
        return np.asarray(amperes + 4 * zero_a * np.sin(2 * np.pi * turns), np.float32)
    # Each sensor gets one more pole, which delays it by so many samples.
    lags = random.random(3) ** 3
    lags *= zero_a / abs(lags @ POSITIVE / 3) / (amperes.std() * 2**0.5 * 2 * np.pi * hz / rate_hz)
    return lagged(amperes, lags / (1 + lags)).astype(np.float32)


@lru_cache(maxsize=4)
def _when_new(bench: Bench, motor: int, rate_hz: int, seed: int) -> Amperes:
    """All cases of a motor share this one array, so that the motor is commissioned once."""
    random, samples = np.random.default_rng([seed, motor, *b"new"]), round(bench.commissioning_s * rate_hz)
    points = product(bench.commissioning_hz, bench.commissioning_loads)
    bench = bench.model_copy(update={"leads_moved": 0})
    return np.concatenate([bench.currents(motor, hz, load, samples, rate_hz, random, 0, 1) for hz, load in points])
