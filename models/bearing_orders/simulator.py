"""The cases that bearing-orders learns from: made-up machines and, for training, excerpts of measured rigs."""

import sys
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from drivewatch.host.recipe.data import Part
from drivewatch.host.simulator import Case, Simulator
from drivewatch.models.bearing_orders.plain import combs_db, envelopes_db, heights_db
from drivewatch.models.bearing_orders.rigs import RIGS, Measured, read_rigs
from drivewatch.models.bearing_orders.vibration import Bearing, Machine, Random, Reals, Wave, log_uniform

CLASSES = "healthy", "inner_race", "outer_race", "ball"
SHARES = 0.37, 0.23, 0.23, 0.17
TURNS = 32.4
"""As the monitor is told them, which is enough for one record."""
BAND_EDGES_HZ = 900, 1900, 3100, 4500, 6500, 11_000
SHOWS_DB, MAX_TRIES = 14, 8
"""A fault shows if the mean of the bands' combs, plus half of the highest, is above this."""
MOVING_SHOWS_DB, MOVING_CREST_DB = 24, 10
"""A spall on the inner race or a ball strikes hardest in the load zone. It needs this height, or else this crest."""
CHECKOUT = Path(__file__).resolve().parents[2]
Share = Annotated[float, Field(ge=0, le=1)]


@cache
def _is_there(rigs: str) -> bool:
    """The measured rigs cannot be downloaded, so a user who lacks them is told so, and can still train."""
    if not (there := (CHECKOUT / rigs).is_dir()):
        print(f"drivewatch: there is no folder {rigs} of measured rigs, so only simulated ones train", file=sys.stderr)
    return there


class Bearings(Simulator):
    """Each case is another machine with another bearing. Its channels are the acceleration and the speed."""

    machines: PositiveInt = 1000
    rpm: tuple[PositiveFloat, PositiveFloat] = (300, 6000)
    ramp: Annotated[float, Field(ge=0, le=1)] = 0.4
    """The largest change of speed during a case, as a share. Half of the cases have none."""
    speed_error: Annotated[float, Field(ge=0, le=0.1)] = 0.025
    """The largest error of the speed that the monitor is told. Most cases have less than a fifth of it."""
    wrong_speeds: Share = 0
    """The share of the machines whose speed is told 6 to 30 % wrong. They are labelled `healthy`, as nothing strikes at
    the orders that they are told, even if a fault has moved onto another's. Their impacts then withhold the verdict."""
    strength: tuple[PositiveFloat, PositiveFloat] = (0.5, 15)
    """The range of the impacts' RMS over the background's, in the band where they stand out most."""
    level_g: tuple[PositiveFloat, PositiveFloat] = (0.05, 1)
    other_impacts: Share = 0
    """The share of the healthy bearings whose machine has strong impacts from another part."""
    rigs: str = "../shared/data"
    """The folder of the measured rigs. A relative path starts at the top of the checkout."""
    excerpts: NonNegativeInt = 0
    """The number of further cases that are cut from those rigs. None of them is in the test."""

    def __len__(self) -> int:
        return self.machines + (self.excerpts if self.excerpts and _is_there(self.rigs) else 0)

    def part(self, index: int) -> Part:
        return "validation" if index % 10 == 0 else "test" if index % 10 == 1 and index < self.machines else "train"

    def case(self, index: int, rate_hz: int, seed: int) -> Case:
        random = np.random.default_rng([seed, index])
        return self._made_up(rate_hz, random) if index < self.machines else self._excerpt(rate_hz, random)

    def _made_up(self, rate_hz: int, random: Random) -> Case:
        low, high = self.rpm
        # Two draws of the logarithm favour the usual speeds in the middle of the range.
        middle = low * (high / low) ** random.random(random.integers(1, 3)).mean()
        change = random.choice([0, random.uniform(-self.ramp, self.ramp)])
        start, end = np.clip(middle * (1 + change * np.array([-0.5, 0.5])), low, high)
        told = np.linspace(start, end, int(TURNS * 120 / (start + end) * rate_hz) + 100)
        error = self.speed_error * (random.normal(0, 0.1) if random.random() < 0.75 else random.uniform(-1, 1))
        if misled := self.wrong_speeds > 0 and random.random() < self.wrong_speeds:
            error = random.choice([-1, 1]) * log_uniform(random, 0.06, 0.3)
        machine = Machine(np.cumsum(told) * (1 + error) / (60 * rate_hz), rate_hz, random)
        bearing, fault = Bearing.drawn(random), str(random.choice(CLASSES, p=SHARES))
        top_hz = random.choice([5500, 5500, 9000, rate_hz, rate_hz])
        # The hardest healthy machines are those whose own order lies beside one of the bearing's.
        wave = machine.background(round(random.choice([*bearing.impact_orders.values(), random.uniform(2, 9)])))
        if random.random() < 0.5:  # The balls of a sound bearing pass audibly too.
            passing = machine.fault(bearing, str(random.choice(["outer_race", "inner_race"])))
            wave += machine.over(wave, passing, random.uniform(0.1, 0.4))
        if fault == "healthy" and random.random() < self.other_impacts:
            wave += machine.over(wave, self._other_impacts(machine, bearing), log_uniform(random, 1, self.strength[1]))
        wave = machine.band_limited(wave, top_hz)
        if fault != "healthy":
            wave = self._with_fault(wave, machine, bearing, fault, top_hz)
        return self._case(wave, told, bearing, "healthy" if misled else fault, "simulated", random)

    def _with_fault(self, wave: Wave, machine: Machine, bearing: Bearing, fault: str, top_hz: float) -> Wave:
        """The impacts are drawn again, and stronger, until they show. A fault that does not would teach guessing."""
        ratio, rate_hz = log_uniform(machine.random, *self.strength), machine.rate_hz
        bands = [(low / rate_hz, high / rate_hz) for low, high in pairwise(BAND_EDGES_HZ) if high < rate_hz / 2]
        heard = [low * rate_hz < top_hz for low, _ in bands]
        orders = bearing.impact_orders[fault] * np.arange(0.955, 1.035, 0.002)
        for _ in range(MAX_TRIES):
            faulty = wave + machine.over(wave, machine.band_limited(machine.fault(bearing, fault), top_hz), ratio)
            envelopes = envelopes_db(faulty, machine.turns, bands)
            combs = combs_db(heights_db(envelopes), orders)
            sharp = fault == "outer_race" or np.percentile(envelopes[heard], 99, axis=1).max() > MOVING_CREST_DB
            if combs.mean(axis=0).max() + combs.max() / 2 > (SHOWS_DB if sharp else MOVING_SHOWS_DB):
                break
            ratio *= 1.5
        return faulty

    def _other_impacts(self, machine: Machine, bearing: Bearing) -> Wave:
        random = machine.random
        if (lot := random.random()) < 0.15:
            return machine.knocks()
        if lot < 0.35:
            return machine.impacts(random.choice([1, 1, 2]))
        while bearing.explains(order := log_uniform(random, 1.1, 16)):
            pass
        return machine.impacts(order)

    def _excerpt(self, rate_hz: int, random: Random) -> Case:
        """A measured record as it is, or told the orders of another bearing, or with simulated impacts added."""
        rig, use = random.choice(RIGS, p=[0.4, 0.25, 0.2, 0.15]), random.choice(["own", "own", "other", "added"])
        own = [each for each in read_rigs(CHECKOUT / self.rigs, rate_hz) if each.rig == rig]
        healthy = use == "added" or random.random() < 0.4
        pool = [each for each in own if (each.fault == "healthy") == healthy and (each.shows or use == "other")]
        record: Measured = pool[random.integers(len(pool))]
        rpm = record.rpm * (1 + random.normal(0, 0.002))
        samples = int(TURNS * 60 / rpm * rate_hz) + 100
        wave = record.samples[(start := random.integers(len(record.samples) - samples)) : start + samples]
        bearing, fault = record.bearing, record.fault
        if use != "own":
            # Faulty rigs often show lines of their other race too.
            orders = [] if healthy else [record.bearing.bpfo, record.bearing.bpfi]
            while any(map((bearing := Bearing.drawn(random)).explains, orders)):
                pass
            fault = str(random.choice(CLASSES[1:])) if use == "added" else "healthy"
        if use == "added":
            machine = Machine(np.arange(samples) * record.rpm / (60 * rate_hz), rate_hz, random)
            wave = self._with_fault(wave, machine, bearing, fault, 5500)
        return self._case(wave, np.full(samples, rpm), bearing, fault, str(rig), random)

    def _case(self, wave: Wave, rpm: Reals, bearing: Bearing, fault: str, rig: str, random: Random) -> Case:
        in_g = wave * (log_uniform(random, *self.level_g) / wave.std())
        samples = np.stack([in_g, rpm.astype(np.float32)], axis=1)
        return Case(samples, {"fault": fault}, conditions=bearing.facts | {"rig": rig})
