import numpy as np
import pytest
from scipy.signal import butter, lfilter

from drivewatch.codegen.errors import InputError
from drivewatch.host.bundle import read_bundle
from drivewatch.host.data.dataset import Recording
from drivewatch.host.decisions.base import NO_CLASS
from drivewatch.host.deploy.expected import firmware_results, monitor_vector
from drivewatch.host.evaluation.sensitivity import Excerpts, sensitivity
from drivewatch.host.frontend.acquisition import Stream
from drivewatch.host.frontend.reasons import Reason
from drivewatch.host.recipe import read_recipe
from drivewatch.host.resolve import find_bundle, find_recipe
from drivewatch.models.open_switch.bridge import FAULTS, SWITCHES
from drivewatch.models.open_switch.drive import KINDS, Drive, Sensors, phase_currents, swinging
from drivewatch.models.open_switch.plain import plain_rule
from drivewatch.models.open_switch.runs import labels
from tests.firmware.programs import host_program, needs_cc, trace_of
from tests.host.tones import command

HEALTHY = labels(())


@pytest.fixture(scope="module")
def bundle():
    return read_bundle(find_bundle("open-switch"))


def stream_of(bundle, amps, marks=()):
    return Stream(bundle.monitor.recipe.sensor.digitize(amps), np.array(marks, np.int64))


def results_of(bundle, amps, marks=()):
    return bundle.monitor.follow(stream_of(bundle, amps, marks).records(bundle.monitor.frontend.acquisition))


def ever_open(results):
    return {switch for each in results for switch, found in zip(SWITCHES, each.classes, strict=False) if found == 1}


def driven(opened, period=100, faulty_periods=2, seed=0, kind="induction, V/f", sense=1):
    """Returns the readings of a drive of 5 A that fails after two to three periods."""
    random, hz = np.random.default_rng(seed), 10_000 / period
    onset = round(period * random.uniform(2, 3))
    steady = np.full(onset + round(faulty_periods * period), sense)
    amps = Drive.drawn(random, kind, hz).run(10_000, hz * steady, 0.6 * steady, {onset: opened})
    return Sensors().read(random, 5 * amps / np.abs(amps[:onset]).max(), 5)


def rotating(turns_a_sample, amps=5, seed=0):
    random = np.random.default_rng(seed)
    vectors = amps * np.exp(2j * np.pi * (np.cumsum(turns_a_sample) + random.random()))
    return Sensors().read(random, phase_currents(vectors), 3)


@pytest.mark.parametrize("opened", FAULTS, ids="+".join)
def test_each_fault_is_named_within_two_periods(bundle, opened):
    """A record takes at least four samples, so the shortest period is given that many more."""
    number = FAULTS.index(opened)
    period = [20, 47, 130, 400, 2000][number % 5]
    results = results_of(bundle, driven(opened, period, 2.2 if period == 20 else 2, seed=number, sense=(-1) ** number))
    assert ever_open(results) == ever_open(results[-1:]) == set(opened)


@pytest.mark.parametrize("kind", KINDS)
def test_the_switch_that_two_open_ones_silence_is_not_judged(bundle, kind):
    *_, last = results_of(bundle, driven(("AH", "BH"), faulty_periods=4, kind=kind))
    assert bundle.monitor.verdict(last.classes) == labels(("AH", "BH")) | {"CL": None}


def test_a_fault_is_still_named_after_the_drive_has_tripped(tmp_path, capsys):
    stopped = np.random.default_rng(0).normal([0.3, -0.1, 0.2], 0.05, (4000, 3))
    np.save(tmp_path / "trip.npy", np.vstack([driven(("BH", "CL"), 200, 2.4), stopped])[::2])
    report = command(capsys, "diagnose", "open-switch", tmp_path / "trip.npy", "--rate", 5000)
    assert (report["status"], report["verdict"]) == ("ok", labels(("BH", "CL")))


def test_a_fault_is_dropped_once_all_switches_have_worked_for_a_while(bundle):
    results = results_of(bundle, np.vstack([driven(("AL",), 300), rotating(np.full(7000, 1 / 300))]))
    assert ever_open(results[-30:-29]) == {"AL"}
    assert bundle.monitor.verdict(results[-1].classes) == HEALTHY


@pytest.mark.parametrize("seed", range(12))
def test_steps_of_load_and_speed_and_reversals_raise_no_alarm(bundle, seed):
    random, times = np.random.default_rng(seed), np.arange(1800)
    reversed_at, slower = 900 + random.integers(1, 300), random.uniform(0.5, 1)
    speed = np.interp(times, [600, 620, 900, reversed_at], [1, slower, slower, -1]) / 60
    torque = np.interp(times, [200, 205, 400, 402], [1, 6, 6, -3])
    results = results_of(bundle, rotating(speed, 2 + 1j * torque, seed))
    assert not ever_open(results)
    assert bundle.monitor.verdict(results[-1].classes) == HEALTHY


@pytest.mark.parametrize("seed", [341, 533, 678])
def test_a_torque_that_reverses_while_the_speed_changes_raises_no_alarm(bundle, seed):
    assert not ever_open(results_of(bundle, swinging(np.random.default_rng(seed), 8, 1000)[0]))


@pytest.mark.parametrize("seed", range(6))
def test_torque_steps_at_the_angle_where_a_phase_carries_nothing_raise_no_alarm(bundle, seed):
    random = np.random.default_rng(seed)
    angle = 2 * np.pi * np.arange(-400, 2400).clip(max=0) / 80 + np.pi / 3 * seed
    torque = np.repeat(np.r_[4, 4, random.uniform(-8, 8, 5)], 400)
    assert not ever_open(
        results_of(bundle, Sensors().read(random, phase_currents(1j * torque * np.exp(1j * angle)), 3))
    )


def test_the_network_rests_while_the_currents_turn_evenly(bundle):
    results = results_of(bundle, rotating(np.full(2000, 1 / 20)))
    assert len(results) < 40
    assert bundle.monitor.verdict(results[-1].classes) == HEALTHY
    assert not results[-1].outcome["open_odds"].any()


@pytest.mark.parametrize("sense", [1, -1])
def test_the_trained_network_equals_the_integer_one(bundle, sense):
    import torch

    from drivewatch.host.decisions.ring import ODDS_UNIT, ring_odds
    from drivewatch.host.training.latch import RingNetwork

    torch.manual_seed(0)
    network = RingNetwork()
    network.weights[2].data[-2:].normal_(0, 0.5)
    network.fix(1)
    records = np.array([each.logits for each in results_of(bundle, driven(("AH", "CL"), 40, 3, sense=sense))])
    runs = np.isin(records[:, -1], [1, 2])
    real = ODDS_UNIT * network(torch.from_numpy(records)[:, None])[:, 0].detach().numpy()[runs]
    assert real.std() > 10
    assert ring_odds(network.stored(), records)[runs] == pytest.approx(real.clip(-128, 127), abs=4)


def test_training_lowers_the_loss_and_stores_its_network(tmp_path, capsys):
    recipe = find_recipe("open-switch").read_text().replace("epochs = 70", "epochs = 6").replace("= 256", "= 32")
    (tmp_path / "recipe.toml").write_text(recipe + "simulator.settings = { lessons = 128, seconds = 0.02 }\n")
    metrics = command(capsys, "train", tmp_path / "recipe.toml", "-o", tmp_path / "bundle")
    assert metrics["losses"][-1][1] < metrics["losses"][0][1] / 2
    assert len(np.unique(read_bundle(tmp_path / "bundle").monitor.decision.parameters)) > 50


def test_a_training_key_that_the_rule_would_ignore_is_named(tmp_path):
    recipe = find_recipe("open-switch").read_text().replace("[training]", '[training]\noptimizer = "sgd"')
    (tmp_path / "recipe.toml").write_text(recipe)
    with pytest.raises(InputError, match="no use for optimizer"):
        read_recipe(tmp_path / "recipe.toml")


def test_the_sensitivity_trials_take_excerpts_that_are_long_enough_for_a_verdict(bundle):
    excerpts = Excerpts(bundle.monitor.recipe)
    excerpts.offer(Recording(stream_of(bundle, rotating(np.full(3200, 1 / 200))), [0] * len(SWITCHES), None))
    assert sensitivity(bundle.monitor, excerpts)["trials"][0]["right"] > 0.7


@pytest.mark.parametrize("held_a", [0, 5])
def test_standstill_gets_no_verdict(bundle, held_a):
    results = results_of(bundle, rotating(np.zeros(3500), held_a))
    assert {each.reason for each in results} == {Reason.INCONCLUSIVE}


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [(lambda amps: 0 * amps, "OPEN"), (lambda amps: -amps, "OPEN"), (lambda amps: 0 * amps + 40, "CLIPPED")],
    ids=["dead", "reversed", "at the rail"],
)
def test_a_failed_sensor_is_not_an_open_leg(bundle, spoil, reason):
    amps = phase_currents(5 * np.exp(2j * np.pi * np.arange(900) / 100))
    amps[330:, 1] = spoil(amps[330:, 1])
    results = results_of(bundle, amps)
    assert not ever_open(results)
    assert results[-1].reason.name == reason


@pytest.mark.parametrize("switch", SWITCHES)
def test_sensors_that_pass_no_direct_current_do_not_hide_an_open_switch_under_vector_control(bundle, switch):
    amps = driven((switch,), 200, 40, kind="induction, vector")
    amps = lfilter(*butter(1, 5, "highpass", fs=10_000), amps, axis=0)
    results = results_of(bundle, amps)
    assert ever_open(results) == ever_open(results[-1:]) == {switch}


def test_clipped_currents_are_still_judged(bundle):
    assert ever_open(results_of(bundle, 9 * driven(("CH",)))[-1:]) == {"CH"}


def test_half_waves_that_are_lost_in_marked_gaps_are_not_missed(bundle):
    amps = rotating(np.full(1500, 1 / 100))
    kept = np.flatnonzero((amps[:, 0] < 0.3) | (np.arange(1500) < 300))
    assert not ever_open(results_of(bundle, amps[kept], np.flatnonzero(np.diff(kept) > 1) + 1))


@needs_cc
def test_the_c_equals_python_under_the_sanitizers_in_any_chunks(bundle, tmp_path):
    monitor, program, reasons, classes = bundle.monitor, host_program(tmp_path, bundle), set(), set()
    for seed in range(8):
        random = np.random.default_rng(seed)
        period, turning = [24, 90, 150, 300][seed % 4], np.linspace(1, -1, 900) / 30
        pieces = [
            driven(FAULTS[7 * seed % 21], period, 5, seed, KINDS[seed % 3]) * random.choice([0.2, 1, 9]),
            rotating(turning, seed=seed),
            rotating(np.full(400, 1 / 40)) * [1, 0, 1],
            rotating(np.zeros(300), 0) + np.array([40 * (seed % 2), 0, 0]),
            random.choice([-40.0, 40], (100, 3)),
        ]
        stream = stream_of(bundle, np.vstack(pieces), np.unique(random.integers(1000, 1800, seed % 3)))
        vector = monitor_vector(monitor, stream, None)
        trace = trace_of(program, vector.stimulus, random)
        assert vector.first_difference(trace) is None, seed
        results = firmware_results(monitor, trace)
        reasons |= {each.reason.name for each in results}
        classes |= {found for each in results for found in each.classes}
    assert reasons >= {"NONE", "INCONCLUSIVE", "OPEN", "CLIPPED"}
    assert classes == {0, 1, NO_CLASS}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('CL = ["healthy", "open"]', "", "one for each of Ia high, Ia low"),
        ("full_scale = 32", "full_scale = { Ia = 32, Ib = 32, Ic = 16 }", "one sensor.full_scale"),
        ("noise = 0.1", "noise = 9", "noise must lie between"),
        ("lowest_hz = 5", "lowest_hz = 0.01", "lowest_hz must lie between 0.2 and 100"),
    ],
)
def test_a_recipe_that_cannot_work_is_refused(tmp_path, old, new, message):
    (tmp_path / "recipe.toml").write_text(find_recipe("open-switch").read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        read_recipe(tmp_path / "recipe.toml")


def test_the_plain_rule_names_a_clean_double_fault():
    amps = driven(("AH", "BH"), faulty_periods=3)
    assert plain_rule(amps, np.arange(len(amps)) / 100)[-1].tolist() == [True, False, True, False, False, False]


def test_a_fault_in_motulators_drive_is_named(bundle):
    pytest.importorskip("motulator")
    from drivewatch.models.open_switch.closed_loop import ClosedLoop

    drive = ClosedLoop.drawn(np.random.default_rng(0), "induction, vector", 100, 0.5, 8)
    healthy, faulty = drive.run(500), drive.run(200, ("AH", "CL"))
    assert healthy[-100:, 3] == pytest.approx(100, rel=0.03)
    assert ever_open(results_of(bundle, np.vstack([healthy, faulty])[:, :3])[-1:]) == {"AH", "CL"}


def test_an_open_switch_whose_leg_conducts_through_a_diode_is_named(bundle):
    pytest.importorskip("motulator")
    from drivewatch.models.open_switch.closed_loop import ClosedLoop

    drive = ClosedLoop.drawn(np.random.default_rng(0), "magnet, vector", 40, 0.4, 8)
    amps = np.vstack([drive.run(800), drive.run(1000, ("AH", "CH"))])[:, :3]
    assert amps[-250:, [0, 2]].max() > 2
    verdict = bundle.monitor.verdict(results_of(bundle, amps)[-1].classes)
    assert {verdict["AH"], verdict["CH"]} == {"open"}


def test_a_braking_drive_whose_diode_carries_the_whole_half_wave_is_not_called_healthy(bundle):
    pytest.importorskip("motulator")
    from drivewatch.models.open_switch.closed_loop import ClosedLoop

    drive = ClosedLoop.drawn(np.random.default_rng(0), "magnet, vector", 47, -1, 8)
    healthy, faulty = drive.run(800)[:, :3], drive.run(800, ("AL",))[:, :3]
    assert faulty[-220:, 0].min() < 0.8 * healthy[-220:, 0].min()
    assert bundle.monitor.verdict(results_of(bundle, healthy)[-1].classes) == HEALTHY
    assert results_of(bundle, np.vstack([healthy, faulty]))[-1].reason is Reason.INCONCLUSIVE
