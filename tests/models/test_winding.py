import shutil
import subprocess
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from drivewatch.host.recipe import read_recipe
from drivewatch.host.resolve import find_recipe
from drivewatch.host.training.fit import create_network
from drivewatch.models.winding_im.folds import leave_out
from drivewatch.models.winding_pmsm.bench import Bench
from drivewatch.models.winding_pmsm.machine import POSITIVE, Machine, waveforms
from tests.host.tones import command


@pytest.fixture
def itsc(shared):
    return shared / "data" / "itsc_induction"


@pytest.fixture
def diagnose(tmp_path, capsys):
    def run(name, amperes):
        np.save(tmp_path / "currents.npy", amperes)
        report = command(capsys, "diagnose", name, tmp_path / "currents.npy")
        return report["verdict"].get("short", report["reason"])

    return run


def mains(negative=-0.02 + 0.02j, hz=60):
    """By default with the healthy motor's own negative sequence."""
    turning = np.exp(2j * np.pi * hz * np.arange(1000)[:, None] / 1000 + 1j)
    return 2.8 * (turning * (POSITIVE + negative * POSITIVE.conj())).real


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


def test_pmsm_accuracy(capsys):
    scores = command(capsys, "evaluate", "winding-pmsm")
    assert scores["records"] == 800
    assert scores["accuracy"] >= 0.96


def test_a_simulated_short_is_diagnosed_and_a_speed_out_of_range_is_not(diagnose):
    bench = Bench(seconds=1)
    cases = [bench.case(index, 8192, 7) for index in range(400, 404)]
    assert [diagnose("winding-pmsm", case.samples) for case in cases] == ["healthy", "1_turn", "2_turns", "3_turns"]
    assert diagnose("winding-pmsm", cases[0].samples[::2]) == "operating_point"


def test_im_accuracy_on_the_repetition_that_the_bundle_never_saw(itsc, capsys):
    scores = command(capsys, "evaluate", "winding-im", "--data", itsc)
    assert scores["records"] == 65
    assert scores["accuracy"] >= 0.98


@pytest.mark.parametrize(("stem", "short"), [("SC_HLT", "healthy"), ("SC_A0_B0_C1", "C_10"), ("SC_A3_B0_C0", "A_30")])
def test_a_published_recording_is_diagnosed_under_any_name(itsc, tmp_path, capsys, stem, short):
    with zipfile.ZipFile(itsc / "Cropped_Signals_SF.zip") as archive:
        (tmp_path / "motor.csv").write_bytes(archive.read(f"Cropped_Signals_SF/{stem}/{stem}_001.csv"))
    assert command(capsys, "diagnose", "winding-im", tmp_path / "motor.csv")["verdict"] == {"short": short}


def test_a_fold_misses_the_two_recordings_that_look_healthy(itsc):
    fold = leave_out(find_recipe("winding-im"), itsc, ("002",), {})
    assert fold.misses == {"SC_A1_B0_C0_002 as healthy": 5, "SC_A0_B2_C0_002 as healthy": 5}
    assert fold.accuracies["int8"] == fold.by_repetition["002"] == 55 / 65


@pytest.mark.parametrize(
    ("amperes", "answer"),
    [
        (mains(), "healthy"),
        (mains(-0.19 - 0.03j), "B_20"),
        *((mains(-0.19 - 0.03j)[start:], "B_20") for start in (4, 9, 13)),
        (mains(0.5), "out_of_range"),
        (mains(hz=50), "operating_point"),
        (mains()[:, [0, 2, 1]], "swapped"),
        (mains() * [1, 0, 1], "stuck"),
        (mains() * 3, "clipped"),
        (np.random.default_rng(0).normal(size=(1000, 3)), "operating_point"),
    ],
)
def test_im_verdicts_and_refusals(diagnose, amperes, answer):
    assert diagnose("winding-im", amperes) == answer


@pytest.mark.parametrize("name", ["winding-im", "winding-pmsm"])
def test_the_papers_network_takes_the_raw_currents(name):
    recipe = read_recipe(find_recipe(name).with_name("cnn.toml"))
    assert recipe.heads == read_recipe(find_recipe(name)).heads
    assert [stage.kind for stage in recipe.stages] == ["to_int8"]
    assert create_network(recipe).image[1:] == (recipe.network.settings["fold"], 3)
