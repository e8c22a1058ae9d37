"""The trials of clogging. All are simulated, and half of the runs in each are clogged unless it is about idling."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from drivewatch.host.recipe import Recipe
from drivewatch.host.simulator import Case
from drivewatch.models.nuisances import Samples, Trial, altered, simulated_cases


def trials(recipe: Recipe, data: Path | None) -> Iterator[Trial]:
    """Unless a trial says otherwise, the sensors have had offsets of 0.5 K and gains 1 % off since they were new."""

    def simulated(**settings: object) -> Iterator[Case]:
        return simulated_cases(recipe, 128, **{"healthy_runs": 32, "faulty_runs": 4} | settings)

    def idle(degrees: Samples) -> Samples:
        """Every body lies 3 to 6 K above the ambient."""
        random = np.random.default_rng(int(degrees.sum()))
        return np.asarray(degrees[:, :1] + random.normal([0, *random.uniform(3, 6, 4)], 0.1, degrees.shape))

    yield Trial("Its own test", cases := list(simulated()))
    yield Trial("Offsets of 0.05 K, and exact gains", simulated(offset_k=0.05, gain_error=0))
    yield Trial("Offsets of 2 K", simulated(offset_k=2))
    yield Trial("Idle, 3 to 6 K above the ambient", altered(cases, idle))
    yield Trial("Load from 10 to 50 %", simulated(load=[0.1, 0.5]))
    yield Trial("Load from 100 to 115 %", simulated(load=[1, 1.15]))
    yield Trial("Load from 115 to 130 %", simulated(load=[1.15, 1.3]))
    yield Trial("Load steps every 20 to 120 s", simulated(hold_s=[20, 120]))
    yield Trial("Noise of 0.3 K", simulated(noise_k=0.3))
    yield Trial("An ambient of 10 C", simulated(ambients_c=[10]))
    yield Trial("In Fahrenheit", altered(cases, lambda degrees: 1.8 * degrees + 32))
    yield Trial("Module and heat sink swapped", altered(cases, lambda degrees: degrees[:, [0, 2, 1, 3, 4]]))
    yield Trial(
        "Commissioned for 10 minutes from cold",
        (replace(case, reference=case.reference[:600]) for case in cases if case.reference is not None),
    )
    for percent in 3, 5, 10:
        yield Trial(f"Units whose thermal constants are up to {percent} % off", simulated(spread=percent / 100))
    for lag_s in 5, 10:
        yield Trial(f"Sensors that lag by up to {lag_s} s", simulated(lag_s=lag_s))
    yield Trial("Gains that drift by up to 1 %", simulated(gain_drift=0.01))
    yield Trial("The module's gain 1 % higher", altered(cases, lambda degrees: degrees * [1, 1.01, 1, 1, 1]))
    yield Trial("Offsets that drift by 0.1 K", simulated(drift_k=0.1))
    yield Trial("Offsets that drift by 0.5 K", drifted := list(simulated(drift_k=0.5)))
    yield Trial("Offsets that drift by 1 K", simulated(drift_k=1))
    yield Trial("Drift of 0.5 K, in a log that starts warm", altered(drifted, lambda degrees: degrees[900:]))
    yield Trial("The same, starting a minute late", altered(drifted, lambda degrees: degrees[60:]))
