"""A simulator for any circuit that ngspice can run, with one fault at a time drawn from ranges of component values."""

import shutil
import subprocess
import tempfile
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from drivewatch.codegen.errors import CheckError, InputError
from drivewatch.host.frontend.signal import Reals
from drivewatch.host.settings import Settings
from drivewatch.host.simulator import Case, Simulator, band_limited

HEALTHY = "healthy"
COMMAND = ("ngspice", "--no-spiceinit", "--batch", "circuit.cir")
TIMEOUT_S = 60
FINE = 8


@dataclass(frozen=True)
class Component:
    nominal: float
    sound: tuple[float, float]
    faulty: Sequence[tuple[float, float]]
    """Each range is as likely as the others."""

    def nearer_to_limit(self, value: float) -> float:
        """Moves a value towards the nearest border between the sound range and a faulty one."""
        borders = (end for ends in self.faulty for end in ends if end in self.sound)
        limit = min(borders, key=lambda end: abs(end - value), default=value)
        return limit + (value - limit) / 20


def passive(nominal: float) -> Component:
    """Sound within 10 %, and faulty from there to 75 %, either way."""
    low, lowest, high, highest = (nominal * factor for factor in (0.9, 0.25, 1.1, 1.75))
    return Component(nominal, (low, high), [(lowest, low), (high, highest)])


@dataclass(frozen=True)
class Circuit:
    netlist: Path
    """Without an analysis. It takes each component's value as a parameter, and its node `out` is sampled."""
    components: Mapping[str, Component]
    double_faults: Sequence[str] = ()
    """Such as `R1+R2`. Each component alone is a fault too."""

    @property
    def classes(self) -> list[str]:
        return [HEALTHY, *self.components, *self.double_faults]

    def response(self, changes: Mapping[str, float], rate_hz: int, samples: int, substeps: int) -> NDArray[np.float64]:
        """The volts at `out` from time 0 on. The solver takes at least `substeps` for each sample."""
        return self.transient(changes, rate_hz, samples, substeps)[::FINE]

    def transient(self, changes: Mapping[str, float], rate_hz: int, samples: int, substeps: int) -> NDArray[np.float64]:
        """The same, with FINE values for each sample."""
        if not shutil.which("ngspice"):
            raise InputError("simulating a circuit needs ngspice on the PATH; Debian's package is called ngspice")
        values = {name: component.nominal for name, component in self.components.items()} | dict(changes)
        lines = [
            self.netlist.read_text(encoding="utf-8"),
            *(f".param {name}={value:.9g}" for name, value in values.items()),
            f".tran {1 / rate_hz} {samples / rate_hz} 0 {1 / rate_hz / substeps}",
            ".save v(out)\n.control\nset num_threads=1\nrun\nwrdata out.txt v(out)\nquit\n.endc\n.end\n",
        ]
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "circuit.cir").write_text("\n".join(lines), encoding="utf-8")
            try:
                log = subprocess.run(COMMAND, cwd=folder, capture_output=True, text=True, timeout=TIMEOUT_S).stderr
            except subprocess.TimeoutExpired as error:
                raise CheckError(f"ngspice took over {TIMEOUT_S} s on {self.netlist.name} with {changes}") from error
            points = np.loadtxt(folder / "out.txt", ndmin=2) if (folder / "out.txt").is_file() else np.zeros((1, 2))
        if points[-1, 0] < (samples - 0.5) / rate_hz:
            raise CheckError(f"ngspice stopped early on {self.netlist.name} with {changes}: {log[-300:]}")
        return np.interp(np.arange(samples * FINE) / FINE / rate_hz, *points.T)


class Flaws(Settings):
    """The largest errors of the instrument. A flawed reading has some, each from a hundredth of its limit up."""

    gain: NonNegativeFloat = 0
    """The natural logarithm of the gain: 0.7 is half or twice."""
    offset_v: NonNegativeFloat = 0
    """The error of its zero."""
    trigger: NonNegativeFloat = 0
    """How early or late the record starts, in samples."""
    clock: NonNegativeFloat = Field(0, lt=1)
    """The error of the sample rate, as a share."""
    bandwidth_hz: PositiveFloat | None = None
    """The lowest corner of the probe."""

    def read(self, fine: Reals, rate_hz: int, random: np.random.Generator) -> Reals:
        """One record of a transient that has FINE values for each sample."""
        present = random.random(5) < 0.2
        present[random.integers(5)] = True
        *sizes, slowness = present * random.choice([-1, 1], 5) * 100 ** -random.random(5)
        gain, offset_v, trigger, clock = np.multiply(sizes, (self.gain, self.offset_v, self.trigger, self.clock))
        if self.bandwidth_hz and slowness:
            fine = band_limited(fine, self.bandwidth_hz / abs(slowness) / rate_hz / FINE, random)
        times = np.arange(len(fine))
        return np.exp(gain) * np.interp((1 + clock) * times[::FINE] + trigger * FINE, times, fine) + offset_v


class FaultyCircuit(Simulator):
    """A healthy case has one component anywhere in its sound range, so it borders on the mildest faults."""

    cases_per_class: PositiveInt
    """The number of simulated cases in each class."""
    samples: PositiveInt
    """The number of samples of the node `out`, from time 0."""
    noise_v: NonNegativeFloat
    """The RMS of the white noise that is added to each sample, in volts."""
    substeps: PositiveInt
    """The least number of solver steps for each sample."""
    spread: NonNegativeFloat = Field(0, le=0.1)
    """All other components deviate from their nominal values by up to this share."""
    near_limits: NonNegativeFloat = Field(0, le=1)
    """This share of the cases lie twenty times nearer to the limit between sound and faulty, to teach where it is."""
    circuits: PositiveInt = 1
    """The number of circuits in each case. In `data.augment`, it adds training data and leaves the test as it is."""
    readings: PositiveInt = 1
    """The number of records of each circuit, one after another. The two of each pair have opposite noise, which
    then cancels in the means that training takes."""
    flaws: Flaws | None = None
    """If given, each circuit is read as often again with a flawed instrument, unless `near_limits` has moved it."""
    decoy_flaws: Flaws | None = None
    """The same for flaws that should get no verdict where they could pass for another class. Training takes these
    readings as it does those of `data.harden`, so the stage `nearest` makes its decoys from them."""
    decoy_spread: NonNegativeFloat = Field(0, le=0.1)
    """If given, each case adds such readings of one more circuit, which has this `spread` and a flawless instrument."""

    @property
    @abstractmethod
    def circuit(self) -> Circuit: ...

    def __len__(self) -> int:
        return self.cases_per_class * len(self.circuit.classes)

    def case(self, index: int, rate_hz: int, seed: int) -> Case:
        random, fault = np.random.default_rng([seed, index]), self.circuit.classes[index // self.cases_per_class]

        def simulated(spread: float) -> tuple[Reals, bool]:
            values, moved = self.values(fault, random, spread)
            return self.circuit.transient(values, rate_hz, self.samples, self.substeps), moved

        def read(transients: Sequence[Reals], flaws: Flaws | None = None) -> list[Reals]:
            volts = []
            for fine, number in product(transients, range(self.readings)):
                if number % 2 == 0:
                    noise = self.noise_v * random.standard_normal(self.samples)
                volts.append((flaws.read(fine, rate_hz, random) if flaws else fine[::FINE]) + (-1) ** number * noise)
            return volts

        own = [simulated(self.spread) for _ in range(self.circuits)]
        decoys = read([simulated(self.decoy_spread)[0]]) if self.decoy_spread else []
        readings = read([fine for fine, _ in own])
        # A flaw blurs the limit, and circuits that crowd there would then push it aside.
        usual = [fine for fine, moved in own if not moved]
        readings += read(usual, self.flaws) if self.flaws else []
        decoys += read(usual, self.decoy_flaws) if self.decoy_flaws else []
        samples, hardening = (np.array(each, np.float32).reshape(-1, 1) for each in (readings, decoys))
        return Case(samples, {"fault": fault}, hardening=hardening if decoys else None)

    def values(self, fault: str, random: np.random.Generator, spread: float = 0) -> tuple[dict[str, float], bool]:
        """Each component's value, and whether `near_limits` has moved the changed ones."""
        components = self.circuit.components
        values = {name: one.nominal * (1 + spread * random.uniform(-1, 1)) for name, one in components.items()}
        if fault == HEALTHY:
            name = str(random.choice(list(components)))
            changed = {name: random.uniform(*components[name].sound)}
        else:
            changed = {name: random.uniform(*random.choice(components[name].faulty)) for name in fault.split("+")}
        if moved := self.near_limits > 0 and random.random() < self.near_limits:
            changed = {name: components[name].nearer_to_limit(value) for name, value in changed.items()}
        return values | changed, moved
