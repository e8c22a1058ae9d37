"""The simulated motor against the paper and against physics, and the paper's comparisons."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from scipy.signal.windows import flattop

from drivewatch.codegen.errors import InputError
from drivewatch.host.bundle import read_bundle
from drivewatch.host.data.cases import case_indices, simulator_of, with_simulator
from drivewatch.host.data.dataset import load_dataset
from drivewatch.host.evaluation.metrics import evaluate_monitor
from drivewatch.host.recipe import read_recipe
from drivewatch.host.recipe.data import PARTS
from drivewatch.host.resolve import find_bundle, find_recipe
from drivewatch.models.demagnetization import bench, motor, studies, texture
from drivewatch.models.demagnetization.motor import Fault, Run, Unit
from drivewatch.models.nuisances import altered, simulated_cases, tally
from drivewatch.models.sensors import low_passed, scaled
from tests.host.tones import command

RATE_HZ = 50_000
ONE_POLE, ALL_POLES = Fault((0.3, 0, 0, 0, 0, 0)), Fault((0.3,) * 6)


def measured(fault, rpm=3500, load=1.0, **unit):
    random = np.random.default_rng(1)
    return Run(replace(Unit.drawn(random), **unit), fault, rpm, load, 16384, RATE_HZ, random).measured().T


def amplitude(signal, hz):
    window = flattop(len(signal))
    return 2 * abs(np.sum(signal * window * np.exp(-2j * np.pi * hz / RATE_HZ * np.arange(len(signal))))) / window.sum()


def test_the_rated_torque_takes_the_rated_current():
    nominal = {"magnets": np.ones(6), "inductances_h": np.array([0.92e-3, 1.35e-3]), "sensor_gains": np.ones(2)}
    _, current = measured(Fault(), friction_nm=0, **nominal)
    assert amplitude(current, 175) / 2**0.5 == pytest.approx(10.32, rel=0.01)


def test_one_reduced_magnet_changes_the_harmonics_as_the_paper_found():
    (calm, sound), (shaking, faulty) = measured(Fault()), measured(ONE_POLE)
    gain = {order: amplitude(faulty, 175 * order) / amplitude(sound, 175 * order) for order in (2, 4, 5)}
    assert min(gain[2], gain[4]) > 10
    assert gain[5] < 0.7
    assert shaking.std() > 2 * calm.std()
    # Three coils in series, a third of a turn apart, cancel the shaft's sidebands.
    assert amplitude(faulty, 175 * 4 / 3) < amplitude(faulty, 175 * 2) / 10


def test_all_magnets_reduced_take_more_current_but_keep_the_symmetry():
    (_, sound), (_, faulty) = measured(Fault()), measured(ALL_POLES)
    assert amplitude(faulty, 175) > 1.1 * amplitude(sound, 175)
    assert amplitude(faulty, 350) < amplitude(measured(ONE_POLE)[1], 350) / 10


def test_a_pitted_bearing_rings_at_the_rate_of_its_balls_and_drags():
    (calm, sound), (ringing, faulty) = (measured(Fault(stress_minutes=each), 3000, 0) for each in (0, 60))
    envelope = np.abs(np.fft.rfft(ringing**2 - ringing.var()))
    passes = envelope.argmax() * RATE_HZ / len(ringing) / (motor.BALL_PASSES * 50)
    assert passes == pytest.approx(max(round(passes), 1), abs=0.05)
    assert ringing.std() > 5 * calm.std()
    assert amplitude(faulty, 150) > 1.5 * amplitude(sound, 150)


def test_nothing_but_the_fault_depends_on_the_label():
    """With faults of no size, a case is the same to the bit under any label."""
    simulator, cases = bench.Bench(lost_width=(0, 0), stress_minutes=(0, 0)), []
    for turn in range(3):
        with mock.patch.object(bench, "STATES", tuple(np.roll(bench.STATES, turn))):
            cases.append(simulator.case(7, RATE_HZ, 0))
    assert len({case.labels["fault"] for case in cases}) == 3
    assert all(np.array_equal(case.samples, cases[0].samples) for case in cases)


def test_each_operating_point_is_in_one_part():
    recipe = read_recipe(find_recipe("demagnetization"))
    points = [set(map(simulator_of(recipe).group, case_indices(recipe, part))) for part in PARTS]
    assert list(map(len, points)) == [12, 3, 5]
    assert len(set.union(*points)) == 20


def with_motors(recipe, motors):
    simulator = recipe.data.simulator.model_copy(update={"settings": {"motors": motors}})
    return recipe.model_copy(update={"data": recipe.data.model_copy(update={"simulator": simulator})})


def test_the_shipped_network_is_small_and_right_on_new_motors():
    folder = find_bundle("demagnetization")
    bundle = read_bundle(folder)
    assert (folder / "network.tflite").stat().st_size <= 64 * 1024
    assert bundle.metrics["int8"]["accuracy"] >= 0.9665
    fresh = with_motors(bundle.monitor.recipe, 10).model_copy(update={"seed": 1})
    assert evaluate_monitor(bundle.monitor, load_dataset(fresh, "test"))["accuracy"] > 0.95


def test_the_recipe_for_cwru_reads_both_accelerometers(shared):
    recipe = read_recipe(find_recipe("demagnetization").with_name("cwru.toml"))
    test = load_dataset(recipe, "test", shared / "data" / "cwru")
    assert test.values.shape[1:] == (4096, 2)
    assert len(np.unique(test.classes)) == 10
    assert not test.reasons.any()


def test_a_narrow_accelerometer_in_another_unit_leaves_the_verdicts_right():
    monitor = read_bundle(find_bundle("demagnetization")).monitor
    narrow = altered(simulated_cases(monitor.recipe, 40), low_passed(1500, 4, monitor.recipe.sensor.rate_hz))
    assert tally(monitor, altered(narrow, scaled([9.81, 1]))).right >= 35


@pytest.mark.parametrize("change", [low_passed(500, 8, RATE_HZ), lambda samples: samples[:, ::-1]])
def test_an_accelerometer_too_dull_to_show_a_bearing_and_swapped_channels_give_no_wrong_class(change):
    monitor = read_bundle(find_bundle("demagnetization")).monitor
    assert not tally(monitor, altered(simulated_cases(monitor.recipe, 40), change)).wrong


def test_texture_features_of_stripes():
    """Black and white columns: three directions always cross from one to the other, and the fourth never does."""
    stripes = np.resize(np.int8([-128, 127]), (1, 8, 8, 1))
    top, bit = texture.LEVELS - 1, np.log(2)
    across = [0.5, top**2, -1, top**2 / 4, 1 / (1 + top**2), top, 0, 0, bit, 0, 0, -1, 0.75**0.5]
    along = [0.5, 0, 1, top**2 / 4, 1, top, top**2, bit, bit, 0, 0, -1, 0.75**0.5]
    assert texture.haralick(stripes)[0] == pytest.approx(np.average([across, along], axis=0, weights=[3, 1]))


def test_every_study_runs_with_a_small_teacher(tmp_path, capsys, monkeypatch):
    text = studies.PAPERS_RECIPE.read_text()
    for old, new in {
        "motors = 150": "motors = 3, samples = 1024",
        "length = 4096": "length = 1024",
        '"timm/vgg16.tv_in1k", blocks = 3': '"", blocks = 1',
        "epochs = 20": "epochs = 1",
        "epochs = 30": "epochs = 1",
    }.items():
        assert old in text
        text = text.replace(old, new)
    (tmp_path / "small.toml").write_text(text)
    monkeypatch.setitem(studies.PAPERS_VGG, "blocks", 1)
    monkeypatch.setitem(studies.PAPERS_VGG, "frozen", 1)
    monkeypatch.setitem(studies.FROM_SCRATCH, "epochs", 1)
    studies.compare(recipe=str(tmp_path / "small.toml"))
    rows = dict(line.strip("| %").split(" | ") for line in capsys.readouterr().out.splitlines() if "%" in line)
    assert len(rows) == 13
    assert float(rows["LDA on texture"]) > 50


def test_a_bad_change_to_the_simulator_is_named():
    recipe = with_simulator(read_recipe(find_recipe("demagnetization")), ["rpm=[9000]"])
    with pytest.raises(InputError, match=r"^the settings of .*Bench: rpm\.0: "):
        simulator_of(recipe)


def test_a_slow_motor_gets_no_verdict(capsys):
    changes = ("--set", "rpm=[1500]", "--set", "motors=2")
    scores = command(capsys, "evaluate", "demagnetization", "--split", "all", *changes)
    assert scores["refused"] == {"operating_point": scores["records"]}
