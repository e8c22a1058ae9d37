import shutil
import subprocess
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.signal import lfilter

from drivewatch.host.bundle import read_bundle
from drivewatch.host.data.cases import case_indices, simulator_of
from drivewatch.host.decisions.pooled import Pooled
from drivewatch.host.deploy.expected import Learning, commissioning_vector
from drivewatch.host.frontend.acquisition import Stream
from drivewatch.host.frontend.reasons import Reason
from drivewatch.host.recipe import read_recipe
from drivewatch.host.recipe.data import PARTS
from drivewatch.host.resolve import find_bundle, find_recipe
from drivewatch.host.training.fit import create_network
from drivewatch.models.nuisances import MAX_WRONG, altered, tally
from drivewatch.models.winding_im.nuisances import trials
from drivewatch.models.winding_pmsm.bench import CLASSES, Bench
from drivewatch.models.winding_pmsm.machine import POSITIVE, Machine, waveforms
from tests.firmware.programs import host_program, needs_cc, trace_of
from tests.host.tones import command


@pytest.fixture
def itsc(shared):
    return shared / "data" / "itsc_induction"


@pytest.fixture
def diagnose(tmp_path, capsys):
    def run(name, amperes, when_new=None):
        np.save(tmp_path / "currents.npy", amperes)
        options = [] if when_new is None else ["--reference", tmp_path / "new.npy"]
        if options:
            np.save(options[1], when_new)
        report = command(capsys, "diagnose", name, tmp_path / "currents.npy", *options)
        return report["verdict"].get("short", report["reason"])

    return run


def mains(negative=-0.052 + 0.044j, hz=60):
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


def test_no_tested_motor_is_trained_on_and_each_phase_is_shorted():
    recipe = read_recipe(find_recipe("winding-pmsm"))
    motors = [set(map(simulator_of(recipe, part).motor, case_indices(recipe, part))) for part in PARTS]
    assert [len(each) for each in motors] == [500, 4, 10] and len(set.union(*motors)) == 514

    def negative(phase):
        bench = Bench(asymmetry=0, noise_a=0, commissioning_s=0, phases=[phase], seconds=2)
        spectrum = np.fft.rfft(bench.case(443, 1000, 0).samples.T * np.hanning(2000))
        phasors = spectrum[:, np.abs(spectrum[0]).argmax()]
        return phasors @ POSITIVE / (phasors @ POSITIVE.conj())

    assert [negative(phase) / negative("A") for phase in "BC"] == pytest.approx(POSITIVE[[2, 1]], abs=0.02)


def test_pmsm_accuracy_on_motors_that_it_never_saw(capsys):
    scores = command(capsys, "evaluate", "winding-pmsm", "--set", "unit=500", "--set", "test_motors=2")
    assert scores["records"] == 1536
    assert scores["accuracy"] >= 0.9
    assert scores["accuracy"] + sum(scores["refused"].values()) / 1536 >= 0.99


def test_a_commissioned_motor_is_diagnosed_whatever_its_sensors_gains(diagnose):
    bench = Bench(seconds=1, unit=77, commissioning_hz=[90, 100], commissioning_loads=[50, 70], commissioning_s=1)
    cases = [bench.case(index, 8192, 7) for index in range(420, 424)]
    healthy, new = cases[0].samples, cases[0].reference
    for gains in (1, [1, 1.005, 1]):
        assert [diagnose("winding-pmsm", case.samples * gains, new) for case in cases] == list(CLASSES)
    assert [diagnose("winding-pmsm", healthy * gain, new) for gain in (0.1, 0.5)] == ["operating_point"] * 2
    assert diagnose("winding-pmsm", np.random.default_rng(0).normal(healthy, 0.06), new) == "operating_point"
    filtered = lfilter([0.5], [1, -0.5], np.random.default_rng(0).normal(healthy, 0.09), axis=0)
    assert diagnose("winding-pmsm", filtered, new) == "operating_point"
    assert diagnose("winding-pmsm", healthy @ [[1, 0, -1], [0, 1, -1], [0, 0, 0]], new) == "operating_point"
    for phase in np.eye(3):
        late = healthy - 0.08 * phase * np.gradient(healthy, axis=0)  # by 10 us
        assert diagnose("winding-pmsm", late, new) in ("healthy", "uncertain")
    assert diagnose("winding-pmsm", healthy[::2], new) == "operating_point"
    assert diagnose("winding-pmsm", bench.case(0, 8192, 7).samples, new) == "not_learned"
    assert diagnose("winding-pmsm", healthy) == "no_reference"


@pytest.mark.parametrize(("with_sensors", "most"), [(True, MAX_WRONG), (False, 0.05)])
def test_phases_rotated_after_commissioning_are_not_taken_for_a_short(with_sensors, most):
    """These are the lowest speeds and loads, where the two are hardest to tell apart."""
    bench = Bench(seconds=0.5, unit=78, commissioning_hz=[50, 60], commissioning_loads=[0, 25], commissioning_s=2)
    bench = bench.model_copy(update={"asymmetry": 2, "leads_moved": 0 if with_sensors else 1})
    cases = [bench.case(44 * speed + index, 8192, 7) for speed in range(3) for index in range(12)]
    monitor = read_bundle(find_bundle("winding-pmsm")).monitor
    found = tally(monitor, altered(cases, lambda amperes: np.roll(amperes, with_sensors, axis=1)))
    assert found.wrong <= most * found.records and set(found.refused) == {"uncertain"}


@needs_cc
def test_the_pmsm_firmware_learns_and_pools_as_python_does(tmp_path):
    monitor, program = (bundle := read_bundle(find_bundle("winding-pmsm"))).monitor, host_program(tmp_path, bundle)
    bench = Bench(seconds=0.75, commissioning_hz=[50, 60], commissioning_loads=[0, 25], commissioning_s=1)
    cases = [bench.case(index, 8192, 0) for index in (0, 1, 4, 5, 3, 400, 44, 48, 44, 45, 46, 50)]
    decoy = cases[6].samples - [0, 0.5, 0] * np.gradient(cases[6].samples, axis=0)
    counts = monitor.recipe.sensor.digitize(np.vstack([cases[0].reference, *(case.samples for case in cases), decoy]))
    vector = commissioning_vector(monitor, Stream(counts, np.empty(0, int)), learning=Learning(16))
    assert vector.first_difference(trace_of(program, vector.stimulus, np.random.default_rng(0))) is None
    _, reasons, classes = vector.stages[-2].values.T
    assert {Reason(each).name for each in reasons} >= {"LEARNING", "NOT_LEARNED", "UNCERTAIN"}
    assert set(classes[reasons == 0]) == {0, 1, 2, 3}
    assert vector.stages[-3].values[-1, :5].argmax() == 4, "the decoys' class must win once"


def test_pooling_adds_up_faint_leads_and_forgets_them_after_a_refusal():
    rule, faint = Pooled(np.array([2], np.uint8), 5, records=4), [0, 3]
    logits = np.array([faint, faint, [1, 0], faint, faint, faint, [100, 0]], np.int8)
    classes, reasons = rule.decide(logits, np.array([0, 0, 0, 0, Reason.CLIPPED, 0, 0], np.uint8))
    assert [Reason(why).name if why else found for (found,), why in zip(classes, reasons, strict=True)] == [
        *("UNCERTAIN", 1, "UNCERTAIN", "UNCERTAIN", "CLIPPED", "UNCERTAIN", 0)
    ]


def test_another_wiring_can_veto_a_verdict_but_gives_none():
    rule = Pooled(np.array([2], np.uint8), 5, records=4, lines=2)
    logits = [[9, 0, 20, 4], [9, 0, 0, 5], [0, 9, 8, 20], [0, 9, 9, 0], [0, 0, 20, 0]]
    classes, uncertain = rule.apply(np.array(logits, np.int8))
    assert uncertain.tolist() == [False, True, False, True, True] and classes[~uncertain, 0].tolist() == [0, 1]


def test_the_im_score_is_the_nested_one(itsc, capsys):
    scores = command(capsys, "evaluate", "winding-im", "--data", itsc)
    assert scores["records"] == 325
    assert scores["accuracy"] >= 0.89


def test_im_gives_few_wrong_classes_for_rotated_phases_unbalance_and_hum(shared):
    monitor = read_bundle(find_bundle("winding-im")).monitor
    names = {"Phases rotated", "Healthy, with 8 % of unbalance", "Stopped, with hum"}
    found = [tally(monitor, each.cases) for each in trials(monitor.recipe, shared / "data") if each.name in names]
    assert len(found) == 3 and all(each.wrong <= MAX_WRONG * each.records for each in found)


@pytest.mark.parametrize(("stem", "short"), [("SC_HLT", "healthy"), ("SC_A0_B0_C1", "C_10"), ("SC_A3_B0_C0", "A_30")])
def test_a_published_recording_is_diagnosed_under_any_name(itsc, tmp_path, capsys, stem, short):
    with zipfile.ZipFile(itsc / "Cropped_Signals_SF.zip") as archive:
        (tmp_path / "motor.csv").write_bytes(archive.read(f"Cropped_Signals_SF/{stem}/{stem}_001.csv"))
    assert command(capsys, "diagnose", "winding-im", tmp_path / "motor.csv")["verdict"] == {"short": short}


@pytest.mark.parametrize(
    ("amperes", "answer"),
    [
        (mains(), "healthy"),
        (mains() * [1.03, 1, 0.97], "healthy"),
        *((1.165 * mains(-0.21)[start:], "B_20") for start in (0, 4, 9, 13)),
        (1.165 * mains(-0.21)[:, [1, 2, 0]], "unfamiliar"),
        (mains(-0.05 - 0.015j), "unfamiliar"),
        (mains() / 20, "out_of_range"),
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
