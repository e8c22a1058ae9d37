"""igbt-drive and its simulator. Missions are short here; models/igbt_drive/studies.py has the full ones."""

import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from drivewatch.codegen.errors import InputError
from drivewatch.host.bundle import read_bundle
from drivewatch.host.data.cases import simulator_of
from drivewatch.host.frontend.acquisition import Stream
from drivewatch.host.frontend.cholesky import cholesky
from drivewatch.host.frontend.reasons import Reason
from drivewatch.host.recipe import parse_recipe, read_recipe
from drivewatch.host.resolve import find_bundle, find_recipe
from drivewatch.models.igbt_drive import crosscheck
from drivewatch.models.igbt_drive.drive import SWITCHES, Drive
from drivewatch.models.igbt_drive.nuisances import angle_error, unequal_emf
from drivewatch.models.nuisances import altered
from tests.host.tones import command

SHORT = {"points": 20, "point_s": 1.5, "wear_ohm": (1.5e-3, 1.5e-3), "worn": [1]}
CHANNELS = "Da", "Db", "Dc", "Ia", "Ib", "Ic", "Vdc", "angle"


@pytest.fixture(scope="module")
def monitor():
    return read_bundle(find_bundle("igbt-drive")).monitor


@pytest.fixture(scope="module")
def case():
    return Drive(**SHORT).case(0, 8000, 1)


def record_of(recipe, samples):
    stream = Stream(recipe.sensor.digitize(samples), np.empty(0, int), len(samples))
    return stream.first_record(recipe.acquisition.design(recipe.sensor))


def judge(monitor, case):
    reference = record_of(monitor.recipe, case.reference).values
    return monitor.judge(record_of(monitor.recipe, case.samples), reference)


@pytest.mark.parametrize("current_a", [80, -80])
def test_the_simulator_loses_the_voltages_that_motulator_does(current_a):
    found = crosscheck.compare(current_a)
    assert np.abs(found["new"][0] / found["new"][1] - 1).max() < 0.04
    assert np.abs(found["wear"][0] / found["wear"][1] - 1).max() < 0.06


def test_the_cholesky_factor_is_that_of_floating_point():
    rows = np.random.default_rng(0).normal(0, 30, (2, 3, 40, 21))
    matrix = (rows[0] + 1j * rows[1]).conj().swapaxes(1, 2) @ (rows[0] + 1j * rows[1])
    real, imaginary = cholesky(np.rint(np.array([matrix.real, matrix.imag]) * 2**30).astype(np.int64)) / 2**15
    assert np.abs(real + 1j * imaginary - np.linalg.cholesky(matrix)).max() < 1e-3


@pytest.mark.parametrize("switch", range(6))
def test_each_switch_is_measured_with_its_sign_in_either_direction(monitor, switch):
    drive = Drive(
        **SHORT
        | {"points": 8, "noise_a": 0.03, "heating": (0, 0, 0), "frequency_hz": (20, 60) if switch < 3 else (-60, -20)}
    )
    change = (2e-3 if switch % 2 else -2e-3) * (np.arange(6) == switch)
    random = np.random.default_rng(switch)
    parts = drive.nominal(), drive.nominal()._replace(switch_ohm=7e-3 + change.reshape(3, 2))
    before, now = (record_of(monitor.recipe, drive.mission(each, 8000, random)) for each in parts)
    result = monitor.judge(now, before.values)
    assert np.abs(result.outcome["estimates"] - 1.2e6 * (change - change.mean())).max() < 200
    assert np.flatnonzero(np.equal(result.classes, 1)).tolist() == [switch]


@pytest.mark.parametrize(
    "settings",
    [
        {"bandwidth_hz": 150, "delay": 2, "shape": "linear", "compensation": 0.8, "ramp_s": 0},
        {"frequency_hz": (-115, 115), "current_a": (0, 140), "points": 40},
        {"noise_a": 0.3, "worn": [0]},
    ],
)
def test_the_verdict_does_not_rest_on_the_loop_or_the_mission(monitor, settings):
    case = Drive(**SHORT | settings).case(1, 8000, 1)
    assert monitor.verdict(judge(monitor, case).classes) == case.labels


@pytest.mark.parametrize("settings", [{"points": 1, "point_s": 20}, {"braking": 0, "whole_leg": True}])
def test_a_mission_that_cannot_tell_wear_from_drift_calls_no_worn_switch_healthy(monitor, settings):
    for index in range(3):
        case = Drive(**SHORT | {"wear_ohm": (0.9e-3, 0.9e-3)} | settings).case(index, 8000, 1)
        result = judge(monitor, case)
        assert result.outcome["deviations"][0] > 200
        assert all(name in (None, case.labels[head]) for head, name in monitor.verdict(result.classes).items())


def test_a_worn_leg_that_chance_makes_look_sound_gets_no_verdict(monitor):
    """Without braking, this unit's estimates miss its wear by over two deviations, and all come out near zero."""
    drive = Drive(braking=0, whole_leg=True, worn=[1], wear_ohm=(0.9e-3, 0.9e-3))
    result = judge(monitor, drive.case(16, 8000, 31_005))
    assert np.abs(result.outcome["estimates"]).max() < 200 and result.reason is Reason.UNCERTAIN


@pytest.mark.parametrize(
    ("gains", "reason"),
    [
        ([1, 1, 1, 0, 0, 0, 1, 1], Reason.OPERATING_POINT),
        ([1, 1, 1, 1, 0, 1, 1, 1], Reason.OPEN),
        ([1, 1, 1, -1, -1, -1, 1, 1], Reason.MISMATCH),
        ([1, 1, 1, 1, 1, 1, 0.5, 1], Reason.MISMATCH),
        ([1, 1, 1, 1.2, 1, 1, 1, 1], Reason.MISFIT),
    ],
)
def test_a_spoilt_sensor_gives_no_verdict(monitor, case, gains, reason):
    assert judge(monitor, replace(case, samples=case.samples * gains)).reason is reason


@pytest.mark.parametrize("change", [unequal_emf(0.003), angle_error(0.02, 1), angle_error(0.02, 2)])
def test_an_uneven_motor_or_angle_sensor_is_learned_with_the_unit(monitor, case, change):
    (uneven,) = altered([case], change, when_new=True)
    assert monitor.verdict(judge(monitor, uneven).classes) == case.labels


def test_overmodulation_is_left_out(monitor):
    case = Drive(**SHORT | {"points": 3, "frequency_hz": (104, 108), "braking": 0}).case(0, 8000, 1)
    assert record_of(monitor.recipe, case.samples).reason is Reason.OPERATING_POINT


def test_diagnose_takes_a_capture_and_a_folder_as_one_mission_each(case, tmp_path, capsys):
    (tmp_path / "new").mkdir()
    for number, part in enumerate(np.split(case.reference, 5)):
        np.savez(tmp_path / f"new/{number}.npz", rate_hz=8000, **dict(zip(CHANNELS, part.T, strict=True)))
    np.save(tmp_path / "now.npy", case.samples[:-7])
    report = command(capsys, "diagnose", "igbt-drive", tmp_path / "now.npy", "--reference", tmp_path / "new")
    assert (report["status"], report["verdict"]) == ("ok", case.labels)
    assert list(report["estimates"]) == list(SWITCHES) and 15 < report["steady_s"] < 30
    assert report["leg_difference_sigma"] < 2 * report["estimate_sigmas"]["AH"] < 300


@pytest.mark.parametrize("name", ["servo", "induction"])
def test_other_drives_need_only_their_own_recipes(monitor, name):
    recipe = read_recipe(find_recipe("igbt-drive").with_name(f"{name}.toml"))
    case = simulator_of(recipe).model_copy(update={"points": 16, "point_s": 1.5}).case(0, recipe.sensor.rate_hz, 1)
    stage = recipe.stages[0].design(recipe.signals["mission"], [])
    given, _ = stage.run(record_of(recipe, case.samples).values[None], record_of(recipe, case.reference).values)
    assert np.sign(given["wear"]).ravel().tolist() == [1 if each == "worn" else -1 for each in case.labels.values()]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("adc_bits = 16", "adc_bits = 12", "adc_bits = 16"),
        ("inductance_h = 1.2e-3", "inductance_h = 1.2", "inductance_h is too large"),
        ("worn_ohm = 0.9e-3", "worn_ohm = 0.9", "worn_ohm must be"),
        ('AH = ["healthy", "worn"]\n', "", "needs the heads"),
    ],
)
def test_a_recipe_that_cannot_work_is_refused(old, new, message):
    text = find_recipe("igbt-drive").read_text().replace(old, new)
    with pytest.raises(InputError, match=message):
        parse_recipe(tomllib.loads(text), Path("recipe.toml"))
