"""The best that a monitor can do without knowing the contact: python -m drivewatch.models.winding_pmsm.bound

It is the likelihood-ratio test on the negative sequence. It knows the operating point, the sensors' gains and the
wiring, and that the contact is one of two. Its only errors are the sensors' noise, in the run and in the reference.
"""

import numpy as np
from numpy.typing import NDArray

from drivewatch.models.studies import Rows, markdown
from drivewatch.models.winding_pmsm.bench import CLASSES, COPPER_PER_K, FRICTION, MAGNET_PER_K, Bench
from drivewatch.models.winding_pmsm.machine import POSITIVE, RATED_NM, Machine

CONTACTS_OHM = 0.03, 0.1
DRAWS, RUNS = 16, 2000
RECORD_SAMPLES, RECORDS = 2048, 8
"""A run and each point of the reference last this many records. The run is judged after each."""
NOISE_A = Bench().noise_a * (2 / 3 / RECORD_SAMPLES) ** 0.5
"""In each part of one record's negative sequence."""


def signatures(hz: float, load: float, random: np.random.Generator) -> NDArray[np.complex128]:
    """The negative sequences as [contacts, classes, draws], over the three phases and the bench's spreads."""

    def negative(turns: int, ohm: float, rise_k: float) -> complex:
        phase_ohm = (Machine.phase_ohm[0] * (1 + COPPER_PER_K * rise_k),) * 3
        machine = Machine(turns, ohm, phase_ohm, Machine.flux_wb * (1 + MAGNET_PER_K * rise_k))
        return complex(machine.steady_state(hz, RATED_NM * (load + FRICTION))[1][:3] @ POSITIVE / 3)

    draws = random.uniform([0.8, 0], [1.2, 80], (DRAWS, 2))
    found = [[[negative(n, ohm * q, k) for q, k in draws] for n in range(len(CLASSES))] for ohm in CONTACTS_OHM]
    return np.multiply.outer(found, POSITIVE).reshape(len(CONTACTS_OHM), len(CLASSES), -1)


def bound() -> Rows:
    """Each row makes a wrong verdict at the poor contact cost more, against a right one at the good contact."""
    random, likelihoods, truths = np.random.default_rng(0), [], []
    for hz in range(50, 101, 10):
        for load in 0, 0.5, 1:
            known = signatures(hz, load, random)
            truths.append(turns := random.integers(len(CLASSES), size=RUNS))
            spread = NOISE_A * np.sqrt(1 / random.integers(1, RECORDS + 1, RUNS) + 1 / RECORDS)
            seen = known[:, turns, random.integers(known.shape[2], size=RUNS)]
            seen += spread * random.normal(size=(*seen.shape, 2)).view(complex)[..., 0]
            distances = np.abs(seen[..., None, None, None] - known) / spread[:, None, None, None]
            likelihoods.append(np.exp(-(distances**2) / 2).mean(axis=-1))
    (good, poor), truth = np.moveaxis(np.concatenate(likelihoods, axis=1), 2, 0), np.concatenate(truths)
    rows = []
    for cost in 0, 0.5, 1, 2, 4, 5:
        gains = good - cost * (poor.sum(axis=-1, keepdims=True) - poor)
        given, said = gains.max(axis=-1) > 0, gains.argmax(axis=-1)
        right, wrong = (given & (said == truth)).mean(axis=1), (given & (said != truth)).mean(axis=1)
        rows.append({"Right at 0.03 ohm": float(right[0]), "Wrong at 0.1 ohm": float(wrong[1])})
    return rows


if __name__ == "__main__":
    print(markdown(bound()))
