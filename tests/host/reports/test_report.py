import csv
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from drivewatch.codegen.errors import InputError
from drivewatch.hil.board import find_board
from drivewatch.host.bundle import read_bundle
from drivewatch.host.deploy import build as builds
from drivewatch.host.evaluation.sensitivity import Excerpts
from drivewatch.host.reports import bundle_report as report
from drivewatch.host.reports.advice import is_notably_worse
from drivewatch.host.reports.charts import heat_map, line_chart
from drivewatch.host.training import train_recipe
from tests.host.reports.pages import Page
from tests.host.tones import command

HEADS = {
    "<em>état</em> */": ["<script>alert(1)</script>", '$\\frac{a}{$ */ ??/ "q" %s', "轴承 внутри"],
    "level": ["=1+1", "a&amp;b"],
}
CHANNEL = "$i_a$ <u>\\"
RECIPE = """
format = 1
name = "awkward"
heads = {{ {heads} }}
sensor = {{ channels = {{ {channel} = ["1"] }}, rate_hz = 1000, full_scale = 8 }}
acquisition = {{ kind = "window", length = 128 }}
stages = [{{ kind = "morlet", lines = 8, bands = 8, low_hz = 50, high_hz = 300 }}, {{ kind = "to_int8" }}]
network = {{ source = "drivewatch.host.networks.cnn:Cnn", settings.filters = [4] }}
training = {{ epochs = 3, batch_size = 16, learning_rate = 0.03 }}
data = {{ split_by = "time", rules = [{{ files = ["*"], rate_hz = 1000 }}] }}
"""


def toml(value):
    return json.dumps(value, ensure_ascii=False)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("awkward"), np.random.default_rng(0)
    rows, (tones, levels) = [["file", *HEADS]], HEADS.values()
    for number in range(6):
        name = f"<img src=x onerror=y> ${number}$ 記録.npy"
        tone = (1 + number % 2) * np.sin(2 * np.pi * (0.07 + 0.09 * (number % 3)) * np.arange(4096))
        np.save(folder / name, random.normal(tone, 0.2))
        rows.append([name, tones[number % 3], levels[number % 2]])
    with (folder / "labels.csv").open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows(rows)
    heads = ", ".join(f"{toml(head)} = {toml(names)}" for head, names in HEADS.items())
    (folder / "recipe.toml").write_text(RECIPE.format(heads=heads, channel=toml(CHANNEL)), encoding="utf-8")
    return folder, train_recipe(str(folder), folder / "bundle", folder)


@pytest.fixture
def no_compiler(monkeypatch):
    def refuse(core):
        raise InputError("no C compiler for Cortex-M")

    monkeypatch.setattr(builds, "find_toolchain", refuse)


def read(path):
    return Page(path.read_text(encoding="utf-8"))


def test_training_writes_a_report_in_which_names_stay_text(trained):
    folder, metrics = trained
    assert metrics["report"] == str(folder / "bundle/report.html")
    page = read(folder / "bundle/report.html")
    for name in (CHANNEL, *HEADS, *(name for names in HEADS.values() for name in names)):
        assert name in page.texts
    assert "<img src=x onerror=y> $0$ 記録.npy" in page.texts
    assert "Simulated data" not in page.text
    assert "Test and training share 6 of the recordings" in page.text
    assert metrics["split"]["method"] in page.text
    assert page.tags.count("img") == 2 * page.text.count("Sensors") >= 6


def test_its_figures_are_the_bundle_s(trained):
    folder, metrics = trained
    page = read(folder / "bundle/report.html")
    assert read_bundle(folder / "bundle").metrics["sensitivity"] == metrics["sensitivity"]
    assert metrics["sensitivity"]["trials"][0]["right"] == metrics["accuracy"]
    assert page.row("The plain baseline")[0] == f"{metrics['baseline']['accuracy']:.1%}"
    noisy = metrics["sensitivity"]["trials"][-1]
    assert page.row("noise 20%")[:3] == [f"{noisy[kind]:.1%}" for kind in ("right", "refused", "wrong")]
    for name, row in metrics["int8"]["confusion_by_head"]["level"].items():
        assert page.row(name) == [str(row.get(read, "·")) for read in (*HEADS["level"], "(refused)")]
    *stages, whole = (row[1] for row in page.rows[-6:])
    assert sum(int(text.replace(",", "")) for text in stages) <= int(whole.replace(",", ""))


def test_names_stay_text_in_the_c(trained, tmp_path, capsys):
    command(capsys, "compile", trained[0] / "bundle", "-o", tmp_path)
    text = "".join((tmp_path / f"awkward.{suffix}").read_text(encoding="ascii") for suffix in "ch")
    literals = {each.encode().decode("unicode_escape").encode("latin-1") for each in re.findall(r'"([^"\n]*)"', text)}
    assert {name.encode() for name in (CHANNEL, *HEADS, *HEADS["<em>état</em> */"])} <= literals
    assert "??" not in text
    assert text.count("/*") == text.count("*/")


def test_the_command_needs_no_torch_and_says_what_is_simulated(tmp_path):
    script = (
        "from drivewatch.host.cli import app; import sys; app(standalone_mode=False); assert 'torch' not in sys.modules"
    )
    arguments = ["report", "clogging", "-o", tmp_path / "a b/report.html", "--board", "nucleo-g071rb"]
    subprocess.run([sys.executable, "-c", script, *arguments], check=True, timeout=300)
    page = read(tmp_path / "a b/report.html")
    assert "Simulated data." in page.text
    assert "Linked for nucleo-g071rb (cortex-m0plus)" in page.text
    assert page.text.count("Sensors") == 2
    assert re.fullmatch(r"\d+ of \d+", page.row("fan")[0])
    assert "Score in faulty recordings" in page.text and page.row("1, as built")[1] == "0"


def test_signals_come_from_the_data_or_are_called_artificial(trained, tmp_path, capsys, no_compiler):
    folder, output = trained[0], tmp_path / "report.html"
    assert command(capsys, "report", folder / "bundle", "-o", output)["examples"] == "check vector"
    assert "artificial test signal" in read(output).text
    assert command(capsys, "report", folder / "bundle", "--data", folder, "-o", output)["examples"] == "captures"
    assert "artificial test signal" not in read(output).text


def test_a_report_says_when_there_is_no_compiler(tmp_path, capsys, no_compiler):
    command(capsys, "report", "sallen-key", "-o", tmp_path / "report.html")
    assert "no C compiler" in read(tmp_path / "report.html").text


@pytest.mark.parametrize(
    ("entry", "titles"),
    [
        ({"ridge": 1, "sensitivity": 0.5, "obas_at_top": 9}, 1),
        ({"sensitivity": 0.5, "distance": [2, 1], "penalty": [0, 0]}, 2),
        ({"penalty": 1, "validation_loss": 1, "validation_accuracy": 0.5}, 2),
        ({"training_loss": float("nan"), "validation_loss": 1, "validation_accuracy": 0.5}, 2),
    ],
)
def test_each_kind_of_training_has_its_curves(entry, titles):
    assert len(dict(report._learning_curves([entry] * 3))) == titles


def test_false_alarms_are_called_out_however_few_the_healthy_records():
    unchanged = {"wrong": 0, "false_alarms": 0}
    assert is_notably_worse({"wrong": 0.01, "false_alarms": 0.8}, unchanged)
    assert not is_notably_worse({"wrong": 0.02, "false_alarms": None}, unchanged)


def test_a_monitor_that_fits_no_board_still_has_its_report(trained, tmp_path, monkeypatch):
    bundle, board = shutil.copytree(trained[0] / "bundle", tmp_path / "bundle"), find_board("nucleo-g474re")
    tiny = board.model_copy(update={"ram": board.ram.model_copy(update={"bytes": 1024})})
    monkeypatch.setattr(report, "find_board", lambda name: tiny)
    report.write_training_report(bundle, Excerpts(read_bundle(bundle).monitor.recipe))
    assert "does not fit nucleo-g474re" in read(bundle / "report.html").text


def test_a_user_s_file_is_never_replaced(trained, tmp_path, capsys, no_compiler):
    bundle = shutil.copytree(trained[0] / "bundle", tmp_path / "bundle")
    (bundle / "report.html").write_text("mine")
    report.write_training_report(bundle, Excerpts(read_bundle(bundle).monitor.recipe))
    assert "the bundle is complete, but has no report" in capsys.readouterr().err
    assert "in the way" in command(capsys, "report", bundle, "-o", bundle / "report.html", status=2)["error"]
    assert (bundle / "report.html").read_text() == "mine"


def test_a_long_curve_keeps_its_one_spike_and_a_flat_one_is_drawn():
    values = np.zeros(100_000)
    values[54_321] = 1
    chart = line_chart({"": (np.arange(len(values)), values)}, "", "")
    points = [tuple(map(int, point.split(","))) for point in chart.curves[""].split()]
    assert len(points) <= 400
    assert min(points, key=lambda point: point[1]) == (543, 38)
    assert line_chart({"": ([1], [5])}, "", "").curves[""] == "500,500"
    assert len(heat_map(np.zeros((4, 4, 2)), "", "", (0, 0)).images) == 2
