import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from drivewatch.models.winding_pmsm.bench import Bench
from drivewatch.models.winding_pmsm.machine import POSITIVE, Machine, waveforms


@pytest.mark.skipif(not shutil.which("ngspice"), reason="needs ngspice")
@pytest.mark.parametrize(("turns", "hz", "torque_nm"), [(1, 80, 16), (3, 100, 0.5)])
def test_the_machine_agrees_with_ngspice(tmp_path, turns, hz, torque_nm):
    machine = Machine(turns, 0.025, (1.19, 1.21, 1.2), 0.28, (1.002, 0.999, 0.998))
    currents = machine.steady_state(hz, torque_nm, ripple_a=0.1)
    values = dict(zip(["ra", "rb", "rc", "ka", "kb", "kc"], machine.phase_ohm + machine.winding_factors, strict=True))
    values |= {"w": 2 * np.pi * hz, "mu": turns / 250, "rf": 0.025, "flux": 0.28, "ripple": 0.1}
    values["iq"] = np.vdot(POSITIVE, currents[1][:3]).real / 3
    (tmp_path / "parameters.inc").write_text("".join(f".param {key}={value}\n" for key, value in values.items()))
    shutil.copy(Path(__file__).with_name("pmsm.cir"), tmp_path)
    subprocess.run(["ngspice", "-b", "pmsm.cir"], cwd=tmp_path, check=True, capture_output=True, timeout=120)
    seconds, *spice, torque = np.loadtxt(tmp_path / "out.txt").T

    fewer = replace(machine, shorted_turns=turns - 1).steady_state(hz, torque_nm, ripple_a=0.1)
    errors = [np.abs(waveforms(each, values["w"] * seconds).T - spice).max(axis=1) for each in (currents, fewer)]
    print(f"largest differences from ngspice, in the phases and in the short: {errors[0]} A")
    assert errors[0][:3].max() < 5e-5
    assert errors[0][3] < 1e-3 * np.abs(spice[3]).max()
    assert errors[1][:3].max() > 1e-2, "the comparison must be fine enough to see one turn"
    assert torque[seconds > seconds[-1] - 4 / hz].mean() == pytest.approx(torque_nm, abs=2e-3)


def test_a_sound_symmetric_machine_draws_a_positive_sequence_of_the_textbook_size():
    loops = Machine().steady_state(75, 8)[1]
    np.testing.assert_allclose(loops, [*8 / (1.5 * 4 * 0.29) * POSITIVE, 0], atol=5e-3)


def test_no_tested_operating_point_is_trained_on_and_all_speeds_and_loads_are_tested():
    bench, points = Bench(repeats=2, seconds=0.001), {"train": set(), "validation": set(), "test": set()}
    for index in range(len(bench)):
        points[bench.part(index)].add(tuple(map(int, bench.case(index, 8192, 0).conditions.values())))
    assert [len(each) for each in points.values()] == [72, 24, 25]
    assert len(set.union(*points.values())) == 121
    speeds, loads = map(set, zip(*points["test"], strict=True))
    assert (speeds, loads) == (set(range(50, 101, 5)), set(range(0, 101, 10)))
