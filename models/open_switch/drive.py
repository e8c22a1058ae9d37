"""A quick model of a drive, in per unit, with voltages averaged over each PWM period."""

import cmath
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray

from drivewatch.models.open_switch.bridge import AXES, output, space_vector

Kind = Literal["induction, V/f", "induction, vector", "magnet, vector"]
KINDS: tuple[Kind, ...] = get_args(Kind)
Reals = NDArray[np.float64]
BUS = 2.0
"""The bus voltage, over the peak of the rated phase voltage."""
FLUX = 0.9
Orientation = Literal["slip", "observer", "sensorless"]


def log_uniform(random: np.random.Generator, low: float, high: float) -> float:
    return math.exp(random.uniform(math.log(low), math.log(high)))


def phase_currents(vectors: NDArray[np.complex128]) -> Reals:
    return (vectors[:, None] * np.conj(AXES)).real


@dataclass(frozen=True)
class Drive:
    """An induction motor is modelled in its inverse-gamma form, and a magnet motor without saliency."""

    kind: Kind
    rated_hz: float
    resistance: float
    inductance: float
    """The leakage inductance, or a magnet motor's synchronous one."""
    magnetizing: float
    rotor_resistance: float
    bandwidth: float
    """Of the current controller, in radians a sample."""
    dead_time: float
    windup: float = 0.3
    """The largest voltage that the current controller's integral reaches."""
    integral_share: float = 1 / 8
    """The corner of the current controller's integral, as a share of its bandwidth."""
    unwinding: float = 0
    """How strongly a saturated modulator pulls that integral back."""
    inertia: float = math.inf
    """Without one, a dynamometer holds the speed and the torque is commanded. With one, a speed controller acts."""
    speed_bandwidth: float = 0
    most_torque: float = 1.5
    orientation: Orientation = "slip"
    """How vector control finds the flux: from the encoder and the commanded slip, or with an observer."""
    voltage_trust: float = 0
    """How far an observer that has an encoder follows the commanded voltage."""
    damping: float = 0
    """V/f lowers its frequency by this many times a sudden rise of the slip."""
    ripple: float = 0
    """Only one side of the PWM ripple can flow beside an open switch, which holds the leg this far from zero."""

    @classmethod
    def drawn(cls, random: np.random.Generator, kind: Kind, hz: float) -> Self:
        """One that can run at `hz`."""
        rated_hz = max(hz / random.uniform(0.3, 0.95), 50) if hz > 45 else 50
        inductance = random.uniform(0.15, 0.6 if kind == "magnet, vector" else 0.3)
        resistance, rotor_resistance = random.uniform(0.02, 0.08), random.uniform(0.015, 0.05)
        magnetizing, bandwidth, dead_time = random.uniform([1.4, 0.08, 0], [3, 0.35, 0.004]).tolist()
        return cls(kind, rated_hz, resistance, inductance, magnetizing, rotor_resistance, bandwidth, dead_time)

    def with_free_shaft(self, random: np.random.Generator, hz: float, stopping_periods: float) -> Self:
        """The same machine with another controller. Rated torque would stop it from `hz` in `stopping_periods`."""
        speed = hz / self.rated_hz
        return replace(
            self,
            windup=log_uniform(random, 0.3, 4),
            integral_share=log_uniform(random, 0.07, 0.35),
            unwinding=int(random.choice([0, 1, 2, 2])),
            inertia=2 * math.pi * stopping_periods / speed**2,
            speed_bandwidth=min(speed * log_uniform(random, 0.01, 0.8), self.bandwidth),
            most_torque=random.uniform(1.2, 2),
            orientation=get_args(Orientation)[random.choice(3, p=[0.35, 0.55, 0.1])],
            voltage_trust=max(random.uniform(-0.25, 0.25), 0),
            damping=max(random.uniform(-3, 5), 0),
        )

    def run(self, rate_hz: int, hz: Reals, torque: Reals, faults: Mapping[int, Collection[str]]) -> Reals:
        """The currents, [samples, phases], from a steady state on.

        `hz` is the stator's frequency at each sample, and `torque` the current across the flux. With a free shaft they
        are the speed's reference and the load. `faults` gives the switches that are open from a sample on.
        """
        step, induction = 2 * math.pi * self.rated_hz / rate_hz, self.kind != "magnet, vector"
        rotor, exciting = (self.rotor_resistance, FLUX / self.magnetizing) if induction else (0.0, 0.0)
        scalar, free, decay = self.kind == "induction, V/f", self.inertia < math.inf, rotor / self.magnetizing
        gain = 0.0 if scalar else self.bandwidth * self.inductance / step
        admittance = 1 / (self.inductance / step + self.resistance + rotor)
        response = complex(admittance * BUS).__mul__
        effort = slow_torque = float(torque[0])
        speed = seen = float(hz[0]) / self.rated_hz - rotor * effort / FLUX
        current, flux, estimate, frame, integral = complex(exciting, effort), FLUX + 0j, FLUX + 0j, 1 + 0j, 0j
        opened: Collection[str] = ()
        currents, rectified = [], 0j
        for at, (stator, load) in enumerate(zip((hz / self.rated_hz).tolist(), torque.tolist(), strict=True)):
            if at in faults:
                opened = faults[at]
                rectified = self.ripple * sum(
                    (1 if name[1] == "H" else -1) * AXES["ABC".index(name[0])] for name in opened
                )
            measured, target = current / frame, stator - rotor * load / FLUX
            if not free:
                speed, asked = target, load
            elif scalar:
                slow_torque += 0.02 * step * (measured.imag - slow_torque)
                asked, stator = slow_torque, stator - self.damping * rotor * (measured.imag - slow_torque)
            else:
                push = self.inertia * self.speed_bandwidth * (target - seen)
                asked = min(max(effort + 2 * push, -self.most_torque), self.most_torque)
                effort += step * self.speed_bandwidth * (asked - effort) / 2
                stator = seen + rotor * asked / FLUX
            wanted, half = complex(exciting, asked), cmath.rect(1, step * stator / 2)
            ahead = complex(self.resistance, stator * self.inductance) * wanted + 1j * FLUX * stator
            command = ahead + gain * (wanted - measured) + integral
            commanded = space_vector(duties := _duties(command * frame * half))
            surplus = 0 if scalar else command - BUS * commanded / (frame * half)
            integral += self.bandwidth * self.integral_share * (gain * (wanted - measured) - self.unwinding * surplus)
            if abs(integral) > self.windup:
                integral = cmath.rect(self.windup, cmath.phase(integral))

            turn = cmath.exp(step * complex(-decay, speed))
            unforced = admittance * (self.inductance * current + flux * (1 - turn)) / step
            voltage = output(duties, opened, self.dead_time, unforced + rectified, response)
            current = unforced + response(voltage)
            change = flux * (turn - 1) + step * rotor * current
            flux += change
            speed += step * ((current / flux).imag * abs(flux) ** 2 / FLUX - load) / self.inertia
            currents.append(current)

            if scalar or self.orientation == "slip":
                frame, seen = frame * half * half, speed
                continue
            by_voltage = change + step * BUS * (commanded - voltage)
            if self.orientation == "observer":
                by_current = estimate * (turn - 1) + step * rotor * current
                trust = induction * self.voltage_trust * abs(speed) / complex(-decay or 1, speed)
                estimate, seen = estimate + by_current + trust * (by_voltage - by_current), speed
            else:
                estimate += by_voltage + step * (0.05 + 0.4 * abs(seen)) * (FLUX - abs(estimate)) * frame
                turning = cmath.phase(estimate / frame) / step - rotor * measured.imag / FLUX
                seen += self.bandwidth / 6 * (turning - seen)
            frame = estimate / abs(estimate)
        return phase_currents(np.array(currents))


def _duties(voltage: complex) -> list[float]:
    """Min-max modulation."""
    legs = [(voltage / axis).real / BUS for axis in AXES]
    centre = 0.5 - (max(legs) + min(legs)) / 2
    return [min(max(leg + centre, 0), 1) for leg in legs]


@dataclass(frozen=True)
class Sensors:
    """Each error is the most that a unit may have. Those in amperes are given as shares of the current's peak."""

    noise: float = 0.03
    offset: float = 0.03
    gain: float = 0.03
    ripple: float = 0.05
    """PWM ripple that is not sampled in step with the carrier."""

    def read(self, random: np.random.Generator, currents: Reals, peak: float) -> NDArray[np.float32]:
        """Every other unit has two sensors, and computes its third current."""
        carrier = random.uniform(1, np.pi) * np.arange(len(currents))[:, None] + np.arange(3) * 2 * np.pi / 3
        errors = random.uniform(0, self.noise) * random.standard_normal(currents.shape)
        errors += random.uniform(-self.offset, self.offset, 3) + random.uniform(0, self.ripple) * np.sin(carrier)
        readings = currents * (1 + random.uniform(-self.gain, self.gain, 3)) + peak * errors
        if random.random() < 0.5:
            readings[:, 2] = -readings[:, :2].sum(axis=1)
        return readings.astype(np.float32)


def swinging(random: np.random.Generator, corners: int, until: int) -> tuple[NDArray[np.float32], Reals]:
    """25 rated periods of a sound magnet drive at 10 kHz. From sample 150 to `until`, its speed and its torque each
    pass through that many random values of either sign. Returns the currents and the frequency."""
    times = np.arange(1000)
    speed, torque = (
        np.interp(times, np.sort(random.uniform(150, until, corners)), random.uniform(-1, 1, corners)) for _ in range(2)
    )
    hz = 250 * np.where(times < 150, 1, speed)
    amps = Drive.drawn(random, "magnet, vector", 250).run(10_000, hz, torque, {})
    return Sensors().read(random, 6 * amps, 3), hz
