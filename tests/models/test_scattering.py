"""The monitors that scatter, their circuits and their studies."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy.io import savemat
from scipy.signal import lsim

from drivewatch.codegen.errors import CheckError, InputError
from drivewatch.host.bundle import read_bundle
from drivewatch.host.captures.layout import Layout
from drivewatch.host.captures.readers import read_capture
from drivewatch.host.data.cases import simulator_of, with_simulator
from drivewatch.host.data.dataset import load_dataset
from drivewatch.host.evaluation.metrics import evaluate_monitor
from drivewatch.host.frontend.lifting import FIXED_WAVELETS
from drivewatch.host.frontend.reasons import Reason
from drivewatch.host.recipe import read_recipe
from drivewatch.host.resolve import MODELS, find_bundle, find_recipe
from drivewatch.host.spice import Circuit
from drivewatch.models.scattering_studies import bearings
from drivewatch.models.scattering_studies.circuits import distances
from drivewatch.models.scattering_studies.plot import analysis_filters, draw_wavelets
from drivewatch.models.studies import markdown
from tests.host.reports.pages import Page
from tests.host.tones import command

needs_ngspice = pytest.mark.skipif(not shutil.which("ngspice"), reason="needs ngspice")
GEARS = MODELS / "bearing_scattering" / "uconn_gears.toml"


def response(name, **changes):
    recipe = read_recipe(find_recipe(name))
    simulator = simulator_of(recipe)
    return simulator.circuit.response(changes, recipe.sensor.rate_hz, simulator.samples, simulator.substeps)


def test_bearing_scattering_accuracy(shared, capsys):
    scores = command(capsys, "evaluate", "bearing-scattering", "--data", shared / "data" / "cwru")
    assert scores["records"] == 402
    assert scores["accuracy"] >= 0.992


def test_a_held_out_load_shares_no_window_with_training(shared):
    recipe, whole = bearings.papers_method("bearing-scattering", shared / "data" / "cwru")
    chosen = {part: np.isin(bearings.loads_of(dataset), (2, 3)) for part, dataset in whole.items()}
    faults, split = bearings.faults_only(recipe, bearings.held_out(whole, chosen), str)
    seen = {record.tobytes() for part in whole for record in whole[part].values[chosen[part]]}
    assert all(record.tobytes() in seen for record in split["train"].values)
    assert not any(record.tobytes() in seen for record in split["test"].values)
    assert faults.classes == [9]
    assert np.bincount(split["test"].classes[:, 0]).min() >= 44


@pytest.mark.parametrize("name", ["sallen-key", "forward-converter"])
@pytest.mark.parametrize("shift", [-1, 1])
def test_a_record_that_starts_a_sample_off_gets_no_verdict(name, shift):
    bundle = read_bundle(find_bundle(name))
    stream = bundle.vectors["simulated_1"].stream
    counts = stream.counts[(np.arange(64) + shift).clip(0, 63)]
    assert bundle.monitor.run(replace(stream, counts=counts)).status == "no_verdict"


@pytest.mark.parametrize("gain", [0.9, 0.98, 1.03])
def test_a_gain_error_does_not_pass_for_a_fault_of_the_converter(gain):
    bundle = read_bundle(find_bundle("forward-converter"))
    for stream in (vector.stream for name, vector in bundle.vectors.items() if name.startswith("simulated")):
        result = bundle.monitor.run(replace(stream, counts=np.rint(gain * stream.counts).astype(np.int16)))
        assert result.status != "ok" or result.classes == bundle.monitor.run(stream).classes


def write_gears(folder, columns):
    pitch = 0.25 + 0.3 * (np.arange(columns) * 9 // columns)
    matrix = np.random.default_rng(0).normal(0.1 * np.sin(pitch * np.arange(3600)[:, None]), 0.02)
    savemat(folder / "DataForClassification_TimeDomain.mat", {"AccTimeDomain": matrix})
    savemat(folder / "DataForClassification_Stage0.mat", {"AccStage0": matrix[:100]})
    return matrix


def test_the_gear_recipe_trains_on_a_small_file_of_the_published_layout(tmp_path, capsys):
    matrix = write_gears(tmp_path, 72)
    test = load_dataset(read_recipe(GEARS), "test", tmp_path)
    assert test.classes[:, 0].tolist() == np.arange(9).repeat(2 * 3).tolist()
    assert test.values[3, :, 0] / 4096 == pytest.approx(matrix[:1024, 7], abs=1 / 4096)
    (tmp_path / "quick.toml").write_text(GEARS.read_text().replace("voices", "search.max_generations = 1\nvoices"))
    assert command(capsys, "train", tmp_path / "quick.toml", "--data", tmp_path, "-o", tmp_path / "b")["accuracy"] > 0.9
    assert "penalty" in Page((tmp_path / "b" / "report.html").read_text()).row("Setting")
    np.save(tmp_path / "one.npy", matrix[:, 23])
    assert command(capsys, "diagnose", tmp_path / "b", tmp_path / "one.npy")["verdict"] == {"fault": "crack"}


def test_a_gear_file_that_lacks_a_recording_is_refused(tmp_path):
    write_gears(tmp_path, 71)
    with pytest.raises(InputError, match="71 runs"):
        load_dataset(read_recipe(GEARS), "test", tmp_path)


def test_columns_may_be_runs_beyond_the_limit_of_channels_but_not_beside_time(tmp_path):
    layout = Layout(columns_are_runs=True)
    savemat(tmp_path / "wide.mat", {"runs": np.ones((10, 2000))})
    assert read_capture(tmp_path / "wide.mat", layout).runs() == [range(at, at + 10) for at in range(0, 20_000, 10)]
    (tmp_path / "timed.csv").write_text("time_s,a,b\n0,1,2\n1,3,4\n2,5,6\n")
    with pytest.raises(InputError, match="no time"):
        read_capture(tmp_path / "timed.csv", layout)


@needs_ngspice
def test_the_filter_follows_the_textbooks_transfer_function():
    r1, r2, r3, c1, c2, gain = 1300, 1000, 2000, 5e-9, 4e-9, 2
    passive = [1, (1 / r1 + 1 / r2 + 1 / r3) / c1 + 1 / (r3 * c2), (r1 + r2) / (r1 * r2 * r3 * c1 * c2)]
    op_amp = [gain / (2 * np.pi * 10e6), 1]
    system = [gain / (r1 * c1), 0], np.polysub(np.polymul(passive, op_amp), [gain / (r2 * c1), 0])
    time = np.arange(6400) * 1e-8
    _, ideal, _ = lsim(system, np.interp(time, [1e-6, 1.01e-6, 11.01e-6, 11.02e-6], [0, 5, 5, 0]), time)
    assert response("sallen-key", R1=r1, C2=c2) == pytest.approx(ideal[::100], abs=0.02)


@needs_ngspice
def test_only_the_ratio_of_r4_and_r5_shows():
    by_r4, by_r5 = response("sallen-key", R4=2000 / 0.7), response("sallen-key", R5=2000 * 0.7)
    assert np.abs(by_r4 - by_r5).max() < 1e-3 < 1 < np.abs(by_r4 - response("sallen-key")).max()


@needs_ngspice
def test_the_filter_oscillates_between_its_rails_with_a_small_r2():
    assert 20 < np.ptp(response("sallen-key", R2=300)[32:]) < 24


@needs_ngspice
def test_the_converter_settles_at_its_duty_times_the_bus():
    circuit = simulator_of(read_recipe(find_recipe("forward-converter"))).circuit
    volts = circuit.response({"RL": 25}, 2_000_000, 800, 10)
    assert volts[-200:].mean() == pytest.approx(0.4 * 24 - 0.8, rel=0.1)


@needs_ngspice
def test_a_netlist_that_fails_is_an_error(tmp_path):
    (tmp_path / "bad.cir").write_text("Two sources at odds\nV1 out 0 1\nV2 out 0 2\n")
    with pytest.raises(CheckError, match=r"bad\.cir"):
        Circuit(tmp_path / "bad.cir", {}).response({}, 1000, 8, 1)


@pytest.mark.parametrize("name", ["sallen-key", "forward-converter"])
def test_faults_are_drawn_from_the_papers_ranges(name):
    recipe, random = read_recipe(find_recipe(name)), np.random.default_rng(0)
    simulator = simulator_of(recipe)
    assert simulator.circuit.classes == recipe.heads["fault"]
    nominal = {key: each.nominal for key, each in simulator.circuit.components.items()}
    for fault in recipe.heads["fault"] * 20:
        changed = {key: value for key, value in simulator.values(fault, random)[0].items() if value != nominal[key]}
        assert len(changed) == 1 if fault == "healthy" else set(changed) == set(fault.split("+"))
        for key, value in changed.items():
            off, sound, worst = (value, 0.1, 10) if nominal[key] == 1e-3 else (abs(value / nominal[key] - 1), 0.1, 0.75)
            assert off <= worst
            assert (off < sound) == (fault == "healthy")


@needs_ngspice
@pytest.mark.parametrize(("name", "cases", "least"), [("sallen-key", 15, 0.97), ("forward-converter", 6, 0.94)])
def test_circuits_are_diagnosed_on_cases_of_another_seed(name, cases, least):
    monitor = read_bundle(find_bundle(name)).monitor
    recipe = with_simulator(monitor.recipe, [f"cases_per_class = {cases}"]).model_copy(update={"seed": 1})
    assert evaluate_monitor(monitor, load_dataset(recipe, None))["group_accuracy"] >= least


@needs_ngspice
def test_only_training_gets_a_circuits_decoy_readings():
    changes = ["cases_per_class = 1", "decoy_flaws = { gain = 0.1 }", "decoy_spread = 0.01", "readings = 2"]
    recipe = with_simulator(read_recipe(MODELS / "sallen_key" / "paper.toml"), changes)
    training, test = (load_dataset(recipe, part).reasons for part in ("train", "test"))
    assert (training == Reason.UNFAMILIAR).reshape(-1, 6).tolist() == [[True] * 4 + [False] * 2] * 4
    assert test.tolist() == [Reason.NONE] * 6


def test_distances_reach_between_corners_and_stop_at_the_ends():
    curves = np.array([[[0.0, 0], [4, 0], [4, 4]]])
    assert distances(np.array([[2, 1], [-3, -4]]), curves).tolist() == [1, 5]


def test_the_plotted_wavelet_is_haars_for_haars_taps():
    wavelet, scaling = analysis_filters(FIXED_WAVELETS["haar"], 2)
    assert wavelet[wavelet != 0].tolist() == [-0.5, -0.5, 0.5, 0.5]
    assert scaling[scaling != 0].tolist() == [0.25] * 4
    assert len(draw_wavelets({"ours": FIXED_WAVELETS["dd4"]}).axes) == 9


def test_tables_show_shares_as_percentages():
    assert markdown([{"Task": "D1", "Right": 0.5}]) == "| Task | Right |\n| --- | --: |\n| D1 | 50.00 % |\n"
