"""bearing-orders on textbook signals, which share no code with its simulator, and on measured records."""

import csv

import numpy as np
import pytest
from scipy.signal import lfilter

import drivewatch
from drivewatch.host.bundle import read_bundle
from drivewatch.host.data.dataset import load_dataset
from drivewatch.host.data.folds import joined
from drivewatch.host.evaluation.metrics import evaluate_monitor
from drivewatch.host.resolve import find_bundle
from drivewatch.models.bearing_orders.plain import rule_scores
from drivewatch.models.bearing_orders.vibration import Bearing
from drivewatch.models.nuisances import altered, simulated_cases, tally
from tests.host.tones import command

BEARING = {"bpfo": 3.245, "bpfi": 4.755, "bsf": 2.555}
# The order of the impacts, and that at which their strength swells.
SOURCES = {"outer_race": (3.245, 0), "inner_race": (4.755, 1), "ball": (5.11, 0.406), "healthy": (0, 0)}


def textbook(order, swelling, rpm, rate_hz, ramp=0):
    """Impacts that ring one resonance, as loud as the white noise around them. Also gives the shaft's turns."""
    speeds = rpm * np.linspace(1 - ramp / 2, 1 + ramp / 2, round(33.3 * 60 / rpm * rate_hz))
    turns = np.cumsum(speeds) / 60 / rate_hz
    force = np.diff(np.floor(order * turns), prepend=0) * (1 + 0.8 * np.cos(2 * np.pi * swelling * turns))
    pole = np.exp((-1200 + 2j * np.pi * 3500) / rate_hz)
    ringing = lfilter([1], np.poly([pole, pole.conjugate()]), force)
    return np.random.default_rng(0).normal(size=len(turns)) + ringing / (ringing.std() or 1), turns


def verdict(samples, rate_hz, **facts):
    report = drivewatch.diagnose("bearing-orders", samples, rate_hz=rate_hz, machine=BEARING | facts)
    return report["verdict"].get("fault", report["reason"])


@pytest.mark.parametrize("fault", SOURCES)
@pytest.mark.parametrize(("rpm", "rate_hz", "level"), [(300, 12_000, 1e-4), (1500, 48_828, 0.3), (6000, 25_600, 500)])
def test_it_names_the_place_in_33_turns_at_any_speed_rate_and_level(fault, rpm, rate_hz, level):
    assert verdict(level * textbook(*SOURCES[fault], rpm, rate_hz)[0], rate_hz, rpm=rpm) == fault


def test_it_follows_a_ramp_by_a_speed_or_an_angle_but_not_by_a_constant():
    samples, turns = textbook(*SOURCES["inner_race"], 1500, 20_000, ramp=0.5)
    for shaft in {"rpm": np.gradient(turns) * 60 * 20_000}, {"angle": 2 * np.pi * (turns % 1)}:
        assert verdict({"sensor 1": samples} | shaft, 20_000) == "inner_race"
    assert verdict(samples, 20_000, rpm=1500) == "other_impacts"


@pytest.mark.parametrize("order", [1, 2.37, 3.9, 7.3])
def test_strong_impacts_that_fit_no_order_get_no_verdict(order):
    assert verdict(textbook(order, 0, 1500, 20_000)[0], 20_000, rpm=1500) == "other_impacts"


def test_a_wrong_speed_does_not_turn_an_inner_race_into_a_ball():
    """The speed is told 7 % low, which moves the impacts onto the ball's order, and their sidebands off the shaft's."""
    samples, _ = textbook(*SOURCES["inner_race"], 1500, 20_000)
    assert verdict(np.pad(samples, (0, 2500), "wrap"), 20_000, rpm=1500 * 4.755 / 5.11) == "other_impacts"


def test_noise_that_surges_at_random_is_not_called_healthy():
    random = np.random.default_rng(0)
    noise, level = random.normal(size=27_000), np.repeat(random.uniform(0.75, 1.25, 90), 300)
    assert [verdict(each, 20_000, rpm=1500) for each in (noise, noise * level)] == ["healthy", "other_impacts"]


def test_the_command_takes_facts_and_says_what_it_lacks(tmp_path, capsys):
    np.save(path := tmp_path / "run.npy", textbook(*SOURCES["outer_race"], 1500, 12_000)[0])
    facts = [text for name, value in BEARING.items() for text in ("--machine", f"{name}={value}")]

    def diagnose(*options, status=0, model="bearing-orders"):
        return command(capsys, "diagnose", model, path, *options, status=status)

    report = diagnose("--rate", 12_000, *facts, "--machine", "rpm=1500")
    assert report["verdict"] == {"fault": "outer_race"}
    assert report["above_noise_db"]["outer_race"] > report["above_noise_db"]["inner_race"] + 6
    assert diagnose("--rate", 12_000, *facts, "--machine", "rpm=200")["reason"] == "operating_point"
    assert "--machine rpm=VALUE" in diagnose("--rate", 12_000, *facts, status=2)["error"]
    assert "must be told bpfo" in diagnose("--rate", 12_000, "--machine", "rpm=1500", status=2)["error"]
    assert "--rate HZ" in diagnose(*facts, "--machine", "rpm=1500", status=2)["error"]
    assert "needs from 12000" in diagnose("--rate", 10_000, *facts, "--machine", "rpm=1500", status=2)["error"]
    assert "leave out --machine" in diagnose("--rate", 12_000, *facts, status=2, model="bearing")["error"]


def test_a_folder_of_captures_gives_each_its_own_bearing(tmp_path):
    """Both strike at one order, which is the outer race's in one bearing and the inner race's in the other."""
    rows = ["file,fault,rate_hz,rpm,bpfo,bpfi,bsf"]
    for fault, orders in ("outer_race", "4.755,7.245,3.3"), ("inner_race", "3.245,4.755,2.555"):
        np.save(tmp_path / f"{fault}.npy", textbook(4.755, fault == "inner_race", 1500, 12_000)[0])
        rows.append(f"{fault}.npy,{fault},12000,1500,{orders}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    monitor = read_bundle(find_bundle("bearing-orders")).monitor
    dataset = load_dataset(monitor.recipe, None, tmp_path)
    assert evaluate_monitor(monitor, joined([dataset[1:], dataset[::-1], dataset]))["accuracy"] == 1


def test_a_dead_sensor_is_not_called_healthy():
    monitor = read_bundle(find_bundle("bearing-orders")).monitor
    dead = altered(
        simulated_cases(monitor.recipe, 2), lambda samples: np.c_[np.sign(samples[:, 0]) / 1000, samples[:, 1]]
    )
    assert tally(monitor, dead).refused == {"stuck": 2}


def test_its_simulated_test_machines():
    monitor = read_bundle(find_bundle("bearing-orders")).monitor
    found = tally(monitor, simulated_cases(monitor.recipe, 60))
    assert (found.right >= 50, found.wrong <= 2) == (True, True)


def test_the_plain_rule_finds_the_place_of_a_textbook_fault():
    scores = rule_scores(*textbook(*SOURCES["outer_race"], 1500, 12_000), Bearing(**BEARING), 0.46)
    assert scores["outer_race"] > 15 > max(scores["inner_race"], scores["ball"])


def test_a_run_to_failure_that_it_was_trained_on(shared):
    folder = shared / "data/bearings/ims_test2"
    snapshots = np.load(folder / "bearing1.npz")["x"]
    rows = [row for row in csv.DictReader((folder / "labels.csv").read_text().splitlines()) if row["bearing_id"] == "1"]
    facts = {"rpm": 2000} | {name: rows[0][name] for name in BEARING}
    by_hour = {int(row["time_s"]) // 3600: snapshots[int(row["row"])] for row in rows[5:160:15]}
    assert {hour: verdict(samples, 20_480, **facts) for hour, samples in by_hour.items()} == {
        hour: "healthy" if hour < 85 else "outer_race" for hour in by_hour
    }
