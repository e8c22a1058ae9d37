import shutil
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import brentq

from drivewatch.models.igbt_cwt.inverter import Circuit, Inverter

RATE_HZ = 1_000_000
NEW = [7e-3] * 6
AGED = [5e-3, 6.65e-3, 5.74e-3, 5e-3, 7e-3, 6.23e-3]


def test_agrees_with_the_independent_simulation(shared):
    check = np.load(shared / "data" / "inverter_check.npz")
    for ron_ohm, volts in zip(check["ron_ohm"], check["volts"], strict=True):
        assert np.abs(Circuit().voltages(ron_ohm, RATE_HZ) - volts).max() < 5e-3


def gate_source(phase):
    """Edges of 2 ns, centred where the sine crosses the carrier."""

    def above_carrier(time):
        carrier = 4 * abs(time * 6000 % 1 - 0.5) - 1
        return 0.622 * np.sin(2 * np.pi * (60 * time - phase / 3)) - carrier

    points = ["0 -1"]
    for half in range(252):
        time, level = brentq(above_carrier, half / 12000, (half + 1) / 12000, xtol=1e-15), (-1) ** half
        points.append(f"{time - 1e-9:.15e} {-level} {time + 1e-9:.15e} {level}")
    return "Vgate gate 0 pwl(" + "\n+ ".join(points) + ")"


@pytest.mark.skipif(not shutil.which("ngspice"), reason="needs ngspice")
@pytest.mark.parametrize("phase", [0, 1])
def test_agrees_with_ngspice(tmp_path, phase):
    parameters = f".param high_ohm={AGED[2 * phase]} low_ohm={AGED[2 * phase + 1]}\n{gate_source(phase)}\n"
    (tmp_path / "parameters.inc").write_text(parameters)
    shutil.copy(Path(__file__).with_name("leg.cir"), tmp_path)
    subprocess.run(["ngspice", "-b", "leg.cir"], cwd=tmp_path, check=True, capture_output=True, timeout=120)
    settled = slice(4000, 21000)
    spice = np.loadtxt(tmp_path / "out.txt")[settled, 1]

    errors = [np.abs(Circuit().voltages(ron, RATE_HZ)[settled, phase] - spice).max() for ron in (AGED, NEW)]
    print(f"largest difference from ngspice: {errors[0] * 1e3:.2f} mV")
    assert errors[0] < 5e-3
    assert errors[1] > 50e-3, "the comparison must be fine enough to see the ageing"


def test_other_rates_sample_the_same_waveform():
    slow, fast = (Circuit().voltages(AGED, rate_hz) for rate_hz in (96_000, RATE_HZ))
    assert slow.shape == (1600, 3)
    np.testing.assert_allclose(slow[::12], fast[:16667:125], atol=1e-3)


def test_cases_cover_the_states_evenly():
    inverter = Inverter()
    assert len(inverter) == 15_625
    labels = Counter(inverter.case(index, RATE_HZ, 0).labels["CL"] for index in range(25))
    assert labels == {"healthy": 10, "mild": 5, "moderate": 5, "severe": 5}


def test_a_label_belongs_to_its_own_switch():
    case = Inverter().case(4 * 5**3, RATE_HZ, 0)
    assert [switch for switch, name in case.labels.items() if name != "healthy"] == ["BH"]
    change = case.samples - case.reference
    assert not change[:, [0, 2]].any()
    assert change[:, 1].mean() > 0.02, "less resistance in the upper switch raises the leg's mean"


def test_noise_is_seeded_and_of_the_size_asked_for():
    first, again, other = (Inverter(noise_v=(1.1, 1.1)).case(0, RATE_HZ, seed) for seed in (1, 1, 2))
    assert np.array_equal(first.samples, again.samples)
    assert not np.array_equal(first.samples, other.samples)
    assert np.std(first.samples - first.reference) == pytest.approx(1.1, rel=0.02)
