import numpy as np
import pytest

from drivewatch.codegen.errors import InputError
from drivewatch.host.data.cases import case_indices, simulator_of
from drivewatch.host.data.dataset import load_dataset, load_parts
from drivewatch.host.data.simulation import write_cases
from drivewatch.host.evaluation.metrics import score
from drivewatch.host.frontend.reasons import Reason
from drivewatch.host.recipe import read_recipe
from drivewatch.host.recipe.data import PARTS
from drivewatch.host.resolve import find_recipe
from tests.host import tones

RULES = 'rules = [{ files = ["*.npy"], labels = { pitch = "low", level = "loud" } }]\n'


def test_simulated_cases_split_70_15_15_without_sharing():
    parts = [case_indices(read_recipe(find_recipe("igbt-cwt")), part) for part in PARTS]
    assert [len(part) for part in parts] == [10_937, 2343, 2345]
    assert sorted(np.concatenate(parts)) == list(range(15_625))


def test_augmentation_leaves_the_test_part_alone():
    recipe = read_recipe(find_recipe("igbt-cwt"))
    assert [simulator_of(recipe, part).noise_v for part in PARTS] == [(0.01, 0.08), (0.01, 0.08), (0, 0)]


def test_no_sample_crosses_a_split_by_time(tmp_path):
    recipe = tones.recipe(tmp_path, more=RULES + 'split_by = "time"\noverlap = 4')
    np.save(tmp_path / "ramp.npy", np.arange(2000) / 4096)
    train, validation, test = (load_dataset(recipe, part, tmp_path).values[..., 0] for part in PARTS)
    assert sorted(train[:, 0]) == list(range(0, 1400 - 2 * 128 - 127, 32))
    assert validation[:, 0].tolist() == [1400 - 128, 1400]
    assert test[:, 0].tolist() == [1700, 1828]


def test_a_recording_keeps_its_part_when_renamed(tmp_path):
    recipe = tones.recipe(tmp_path, more=RULES)

    def parts():
        return [set(load_dataset(recipe, part, tmp_path).values[:, 0, 0].tolist()) for part in PARTS]

    for number in range(40):
        np.save(tmp_path / f"{number}.npy", np.arange(number, number + 128) / 4096)
    before = parts()
    for number in range(40):
        (tmp_path / f"{number}.npy").rename(tmp_path / f"other {99 - number}.npy")
    assert parts() == before
    assert sorted(number for part in before for number in part) == list(range(40))


def test_simulated_captures_read_back_as_the_simulator_gave_them(tmp_path):
    recipe = tones.recipe(tmp_path)
    write_cases(recipe, tmp_path / "cases", 1000)
    for part in PARTS:
        read, direct = (load_dataset(recipe, part, folder) for folder in (tmp_path / "cases", None))
        rows = [sorted(np.c_[data.values[..., 0], data.classes].tolist()) for data in (read, direct)]
        assert rows[0] == rows[1]


class Loads(tones.Tones):
    def group(self, index):
        return f"{index // 12} Nm"


class Marked(tones.Tones):
    def part(self, index):
        return PARTS[index // 40]


def simulated_by(folder, name, more=""):
    return tones.recipe(folder, old="tones:Tones", new=f"data.test_dataset:{name}", more=more)


def test_a_simulator_holds_out_whole_groups(tmp_path):
    recipe = simulated_by(tmp_path, "Loads", 'test_groups = ["9 Nm"]')
    train, validation, test = ({index // 12 for index in case_indices(recipe, part)} for part in PARTS)
    assert (len(train), len(validation), test) == (7, 2, {9})
    assert train | validation == set(range(9))
    assert load_parts(recipe)[1]["split"]["method"].startswith("Test: all cases of group 9 Nm.")
    with pytest.raises(InputError, match="holds out group '12 Nm', but there is only 0 Nm"):
        case_indices(simulated_by(tmp_path, "Loads", 'test_groups = ["12 Nm"]'), "test")


def test_a_simulator_may_fix_the_split(tmp_path):
    assert sorted(case_indices(simulated_by(tmp_path, "Marked"), "validation")) == list(range(40, 80))


def test_only_training_windows_are_varied(tmp_path):
    np.save(tmp_path / "a.npy", 1 + np.sin(2 * np.pi * np.arange(40_000) / 16))
    recipe = tones.recipe(tmp_path, more=RULES + "vary = { gain = 0.3, speed = 0.1 }")
    train, validation, test = (load_dataset(recipe, part, tmp_path).values[..., 0] / 4096 for part in PARTS)
    assert np.ptp(validation, axis=0).max() == np.ptp(test, axis=0).max() == 0
    gains, tones_hz = train.std(axis=1) * 2**0.5, np.abs(np.fft.rfft(train - 1, 4000)).argmax(axis=1) / 4
    assert (gains.min(), gains.max()) == pytest.approx(np.exp([-0.3, 0.3]), abs=0.04)
    assert (tones_hz.min(), tones_hz.max()) == pytest.approx((62.5 / 1.1, 62.5 / 0.9), abs=1)
    assert train.mean() == pytest.approx(1, abs=0.01)


def test_a_mismatch_changes_gain_and_offset(tmp_path):
    np.save(tmp_path / "a.npy", 1 + np.sin(2 * np.pi * np.arange(40_000) / 16))
    train = load_dataset(tones.recipe(tmp_path, more=RULES + "vary = { mismatch = 0.1 }"), "train", tmp_path)
    means, deviations = train.values.mean(axis=1) / 4096 - 1, train.values.std(axis=1) / 4096
    for errors in (means * 2**0.5, deviations * 2**0.5 - 1):
        assert (errors.min(), errors.max()) == pytest.approx((-0.1, 0.1), abs=0.02)


def test_hum_adds_one_tone_to_a_quarter_of_the_windows(tmp_path):
    np.save(tmp_path / "a.npy", np.sin(2 * np.pi * np.arange(200_000) / 16))
    train = load_dataset(tones.recipe(tmp_path, more=RULES + "vary = { hum = 2 }"), "train", tmp_path)
    added = np.abs(train.values).max(axis=1) / 4096 - 1
    assert (added > 0.003).mean() == pytest.approx(0.25, abs=0.06)
    assert added.max() == pytest.approx(2 * 0.5**0.5, abs=0.1)


def test_a_refusal_counts_as_wrong(tmp_path):
    truth, verdicts = np.array([[0, 1], [1, 1]]), np.array([[0, 2], [1, 1]])
    scores = score(tones.recipe(tmp_path), truth, verdicts, np.uint8([Reason.NONE, Reason.STUCK]))
    assert scores["accuracy"] == 0.25
    assert scores["heads"] == {"pitch": 0.5, "level": 0}
    assert scores["refused"] == {"stuck": 1}
    assert scores["confusion"]["medium"] == {"loud": 1, "(refused)": 1}
