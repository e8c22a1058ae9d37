import numpy as np
import pytest

from drivewatch.codegen.errors import InputError
from drivewatch.host.dataset import case_indices, load_dataset, simulator_of
from drivewatch.host.evaluation import score
from drivewatch.host.manifest import PARTS
from drivewatch.host.recipe import read_recipe
from drivewatch.host.resolve import find_recipe
from drivewatch.host.simulation import write_cases
from drivewatch.host.status import Reason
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


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (None, "a.npy.*no label for pitch, level"),
        ("name,pitch,level\na.npy,low,loud", "no row of names with a column called file"),
        ("file,pitch,level\na.npy,low,shrill", "row 2: 'shrill' is not a class of level"),
        ("file,pitch,level\na.npy,low", "row 2: no label for level"),
        ("file,pitch,level\na.npy,low,loud\na.npy,low,loud", "row 3: a.npy is listed twice"),
        ("file,pitch,level,split\na.npy,low,loud,dev", "split is 'dev'"),
        ("file,pitch,level\na.npy,low,loud", "no whole record of 128 samples"),
    ],
)
def test_faulty_labels_get_a_message_naming_the_cause(tmp_path, manifest, message):
    np.save(tmp_path / "a.npy", np.arange(100.0))
    if manifest:
        (tmp_path / "labels.csv").write_text(manifest)
    with pytest.raises(InputError, match=message):
        load_dataset(tones.recipe(tmp_path), None, tmp_path)


def test_a_manifest_from_a_spreadsheet_reads_the_same(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(128) / 100)
    (tmp_path / "labels.csv").write_text('Level, File ,Pitch,\r\n,,,\r\nloud, "a.npy", high,\r\n', "utf-8-sig")
    assert load_dataset(tones.recipe(tmp_path), None, tmp_path).classes.tolist() == [[1, 2]]


def test_a_refusal_counts_as_wrong(tmp_path):
    truth, verdicts = np.array([[0, 1], [1, 1]]), np.array([[0, 2], [1, 1]])
    scores = score(tones.recipe(tmp_path), truth, verdicts, np.uint8([Reason.NONE, Reason.STUCK]))
    assert scores["accuracy"] == 0.25
    assert scores["heads"] == {"pitch": 0.5, "level": 0}
    assert scores["refused"] == {"stuck": 1}
    assert scores["confusion"]["medium"] == {"loud": 1, "(refused)": 1}
