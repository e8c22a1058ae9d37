import re
from dataclasses import replace

import numpy as np
import pytest

from drivewatch.codegen.graph import Conv, Dense
from drivewatch.hil.board import BOARDS
from drivewatch.host.bundle import read_bundle
from drivewatch.host.data.cases import case_indices, simulator_of
from drivewatch.host.data.dataset import case_recorder
from drivewatch.host.deploy.expected import counting_stimulus
from drivewatch.host.recipe import read_recipe
from drivewatch.host.resolve import find_bundle, find_recipe
from drivewatch.host.training.fit import create_network
from drivewatch.models.clogging.runs import Runs
from drivewatch.models.clogging.thermal import BODIES, FAULTS
from tests.hil.toys import needs_gcc
from tests.host.tones import command

RECIPE = find_recipe("clogging")
TARGETS = {"heat_sink": 0.9, "fan": 0.9, "inlet": 0.9, "outlet": 0.7}


def run(fault=None, ambient_c=33):
    runs = Runs(ambients_c=[ambient_c], healthy_runs=int(not fault), faults=[fault] if fault else [], levels=[0.75])
    return runs.case(0, 1, 7)


def results_of(case, degrees):
    monitor = read_bundle(find_bundle("clogging")).monitor
    recording = case_recorder(monitor.recipe)(replace(case, samples=degrees), "the run")
    return monitor.follow(recording.stream.records(monitor.frontend.acquisition), recording.reference)


@pytest.fixture
def diagnose(tmp_path, capsys):
    def diagnose(case, *options):
        np.save(tmp_path / "run.npy", case.samples)
        if case.reference is not None:
            np.save(tmp_path / "new.npy", case.reference)
            options += ("--reference", tmp_path / "new.npy")
        return command(capsys, "diagnose", "clogging", tmp_path / "run.npy", *options)

    return diagnose


def test_a_run_has_its_phases_noise_and_resolution():
    case = Runs(offset_k=0, gain_error=0).case(0, 1, 0)
    assert case.phases == {"start-up": 0, "active": 900, "cooling": 3600}
    rises = case.samples[:, 1] - case.samples[:, 0]
    assert abs(rises[0]) < 0.5 and rises[900:3600].min() > 15 and rises[-1] < 2
    assert np.diff(case.samples[:, 0]).std() / 2**0.5 == pytest.approx(0.1, rel=0.1)
    assert not (case.samples * 16 % 1).any()


def test_a_units_own_constants_and_lags_last_from_its_commissioning_and_a_gains_drift_does_not():
    steady = {"ambients_c": [35], "commissioning_c": (35, 35), "ambient_swing_k": 0, "noise_k": 0, "drift_k": 0}
    steady |= {"load": (1, 1), "commissioning_load": (1, 1), "load_ripple": 0}
    usual = Runs(**steady).case(0, 1, 0).samples
    for change, lasts in ({"spread": 0.1}, True), ({"lag_s": 20}, True), ({"gain_drift": 0.02}, False):
        case = Runs(**steady, **change).case(0, 1, 0)
        assert np.abs(case.samples - usual).max() > 0.5
        assert case.reference == pytest.approx(case.samples if lasts else usual, abs=0.07)


def test_training_sees_no_fault_and_none_of_the_tests_ambients():
    recipe = read_recipe(RECIPE)
    training, test = simulator_of(recipe, "train"), simulator_of(recipe, "test")
    assert not training.faults
    assert not set(training.ambients_c) & set(test.ambients_c)
    assert not set(case_indices(recipe, "train")) & set(case_indices(recipe, "validation"))


@pytest.mark.parametrize("name", ["recipe", "hydraulic", "bridges"])
def test_the_critic_has_26_trainable_parameters(name):
    network = create_network(read_recipe(RECIPE.with_stem(name)))
    assert sum(each.numel() for each in network.parameters() if each.requires_grad) == 26


def test_and_so_has_the_int8_one():
    ops = read_bundle(find_bundle("clogging")).monitor.graph.ops
    assert sum(op.weights.size + op.bias.size for op in ops if isinstance(op, Conv | Dense)) == 26


def test_the_targets_hold(capsys):
    runs = simulator_of(read_recipe(RECIPE), "test")
    assert (runs.offset_k, runs.gain_error) == (0.5, 0.01)
    scores = command(capsys, "evaluate", "clogging")["anomalies"]
    assert scores["fpr"] < 0.01
    for fault, least in TARGETS.items():
        assert min(scores["faults"][fault]["levels"][level]["f1"] for level in ("50", "75")) >= least
    assert read_bundle(find_bundle("clogging")).metrics["alarms_agree"] >= 0.99


def test_simulated_captures_keep_their_conditions(tmp_path, capsys):
    command(capsys, "simulate", "clogging", "-o", tmp_path, "--cases", 60)
    faults = command(capsys, "evaluate", "clogging", "--data", tmp_path)["anomalies"]["faults"]
    assert faults and set(faults) <= set(FAULTS)
    assert all(fault["detected"] == fault["runs"] and fault["levels"] for fault in faults.values())


def test_the_simulator_can_be_changed_from_the_command_line(capsys):
    changes = ["--set", "levels=[0.05]", "--set", "healthy_runs=0", "--set", "faulty_runs=1"]
    assert command(capsys, "evaluate", "clogging", *changes)["anomalies"]["tpr"] < 0.2
    assert "KEY=VALUE" in command(capsys, "evaluate", "clogging", "--set", "levels", status=2)["error"]
    assert "unknown key" in command(capsys, "evaluate", "clogging", "--set", "level=1", status=2)["error"]


@pytest.mark.parametrize("fault", [None, *FAULTS])
def test_the_alarm_stands_after_the_drive_has_cooled(diagnose, fault):
    assert diagnose(run(fault))["verdict"] == {"cooling": "clogged" if fault else "healthy"}


@pytest.mark.parametrize("channel", range(5))
@pytest.mark.parametrize("reading", ["frozen", -40, 150, 0, 70], ids=str)
def test_an_open_or_stuck_sensor_is_never_clogging(channel, reading):
    degrees = (case := run()).samples
    for start in (150, 1000, 2007, 3590):
        spoilt = degrees.copy()
        spoilt[start:, channel] = degrees[start, channel] if reading == "frozen" else reading
        results = results_of(case, spoilt)
        assert all(result.classes != (1,) for result in results)
        assert results[-1].status == "sensor_fault"


@pytest.mark.parametrize(("fault", "drift_k"), [(None, 1), (None, -1), ("fan", -1)])
def test_sensors_that_have_drifted_are_corrected_on_a_cool_drive_and_else_get_no_verdict(fault, drift_k):
    degrees = (case := run(fault)).samples + drift_k * np.array([-0.5, -0.5, 1, 0, 1])
    assert {result.classes for result in results_of(case, degrees)[30:]} - {()} == {(int(bool(fault)),)}
    assert {result.reason.name for result in results_of(case, degrees[900:3600])} == {"NEVER_COOL"}


def test_without_a_reference_it_asks_for_one(diagnose):
    report = diagnose(replace(run("fan"), reference=None))
    assert (report["status"], report["reason"]) == ("no_verdict", "no_reference")
    assert "--reference" in report["notes"][-1]


def test_an_idle_drive_keeps_its_last_verdict_for_an_hour_and_otherwise_gets_none():
    case, random = run(), np.random.default_rng(0)
    idle = random.normal(33 + np.array([0, 6, 3, 5, 4]), 0.1, (4000, 5))
    assert {result.reason.name for result in results_of(case, idle)} == {"IDLE"}
    results = results_of(case, np.vstack([case.samples, idle]))
    assert sum(result.classes == (0,) and result.outcome["idle"] for result in results) == 225
    assert results[-1].reason.name == "IDLE"


def test_a_fan_that_stops_is_found_and_an_overload_gets_no_verdict():
    stopped = Runs(ambients_c=[33], healthy_runs=0, faults=["fan"], levels=[1], drive={"fan_loss": 0.6}).case(0, 1, 7)
    assert results_of(stopped, stopped.samples[:2000])[-1].classes == (1,)
    overloaded = Runs(ambients_c=[28], load=(1.25, 1.25)).case(0, 1, 7)
    assert results_of(overloaded, overloaded.samples[:2000])[-1].reason.name == "OPERATING_POINT"


def test_it_trains_on_logs_of_one_drive_that_name_no_reference(tmp_path, capsys):
    runs = Runs(ambients_c=[30], healthy_runs=8, levels=[0.75], offset_k=0, gain_error=0)
    for index in range(len(runs)):
        case = runs.case(index, 1, 0)
        (folder := tmp_path / "logs" / case.labels["cooling"]).mkdir(parents=True, exist_ok=True)
        np.savez(
            folder / f"{index}.npz", rate_hz=1, **dict(zip(["ambient", *BODIES], case.samples.T + 0.7, strict=True))
        )
    text = RECIPE.read_text().replace('interpolate = "ambient"', "steps = 30\nplain_rounds = 1\ndisturbed_rounds = 2")
    (tmp_path / "recipe.toml").write_text(re.sub(r"\[data\].*?\n\n", "", text, flags=re.S))
    command(capsys, "train", tmp_path / "recipe.toml", "--data", tmp_path / "logs", "-o", tmp_path / "bundle")
    report = command(capsys, "diagnose", tmp_path / "bundle", tmp_path / "logs/clogged/9.npz")
    assert report["verdict"] == {"cooling": "clogged"}


def test_an_ambient_beyond_training_gets_no_verdict(diagnose):
    assert diagnose(run(ambient_c=10))["reason"] == "operating_point"


def test_the_firmware_gives_the_same_diagnosis(diagnose):
    case = run("fan")
    on_host, emulated = (diagnose(replace(case, samples=case.samples[:1500]), "--on", on) for on in ("host", "renode"))
    assert emulated == on_host | {"on": "renode"}
    assert emulated["verdict"] == {"cooling": "clogged"} and emulated["obas"] > 1


@pytest.mark.parametrize("board", ["nucleo-g071rb", "nucleo-g474re"])
@needs_gcc
def test_it_fits_3_kib_of_flash_and_384_bytes_of_ram(tmp_path, capsys, board):
    footprint = command(capsys, "build", "clogging", "--board", board, "--no-count", "-o", tmp_path)
    assert footprint["monitor_flash_bytes"] <= 3072
    assert footprint["monitor_ram_bytes"] <= 384


def test_its_work_is_counted_on_a_record_under_load():
    bundle = read_bundle(find_bundle("clogging"))
    idle_first = replace(bundle, vectors={"idle": bundle.vectors["idle"], **bundle.vectors})
    assert counting_stimulus(idle_first) == counting_stimulus(bundle)


def test_a_monitor_that_does_not_fit_can_be_passed_over(tmp_path, capsys):
    board = tmp_path / "tiny.toml"
    board.write_text((BOARDS / "nucleo-g071rb.toml").read_text().replace("bytes = 0x8000", "bytes = 0x400"))
    build = ["build", "clogging", "--no-count", "-o", tmp_path / "out", "--board"]
    command(capsys, *build, "nucleo-g071rb")
    command(capsys, *build, board, status=1)
    (tmp_path / "out/notes.txt").write_text("mine")
    assert "does not fit tiny" in command(capsys, *build, board, "--if-fits")["passed_over"]
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["notes.txt"]


def test_a_measured_cooler_is_found_degraded_on_the_m0_plus(shared, tmp_path, capsys):
    data, recipe = shared / "data/uci_hydraulic", tmp_path / "recipe.toml"
    recipe.write_text(RECIPE.with_stem("hydraulic").read_text().replace("[adversarial]", "[adversarial]\nsteps = 40"))
    scores = command(capsys, "train", recipe, "--data", data, "-o", tmp_path / "bundle")["int8"]["anomalies"]
    assert min(fault["f1"] for fault in scores["faults"].values()) >= 0.95
    command(capsys, "build", tmp_path / "bundle", "--board", "nucleo-g071rb", "-o", tmp_path / "build")
    plain, measured = (
        command(capsys, "verify", tmp_path / "build", *more) for more in ([], ["--data", data, "--records", 4])
    )
    assert (measured["vectors"], measured["mismatches"]) == (plain["vectors"] + 3, 0)
