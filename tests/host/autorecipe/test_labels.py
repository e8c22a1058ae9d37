"""The labels that `init` finds or is told, the channels that it leaves out, and the data that it refuses."""

import numpy as np
import pytest

from drivewatch.codegen.errors import InputError
from drivewatch.host.autorecipe.draft import draft_from
from drivewatch.host.autorecipe.hints import Hints
from drivewatch.host.autorecipe.labels import find_labels
from drivewatch.host.data.dataset import load_parts
from tests.host.autorecipe.captures import TIME, started, tone, write
from tests.host.tones import command

ONSET = TIME >= 1
PATHS = "rig_{side}_P{power}_*.csv"


def refusal(folder, **options):
    with pytest.raises(InputError) as error:
        started(folder, **options)
    assert not (folder / "work").exists()
    return str(error.value)


@pytest.fixture(scope="module")
def onsets(tmp_path_factory):
    """Each file starts healthy. A flag rises at 1 s, and the fault follows at 1.2 s. The columns are numbered."""
    folder = tmp_path_factory.mktemp("onsets")
    for side, power, run in np.ndindex(2, 3, 2):
        x = tone(50, 100 * side + 10 * power + run) + (TIME >= 1.2) * np.sin((900 + 900 * side) * TIME)
        columns = {"1-Time": TIME, "2-x": x, "3-IFAULT": ONSET * tone(50, run)} | ({"4-P": TIME} if run else {})
        write(folder / f"rig_{'LR'[side]}_P{power}_{run}.csv", None, **columns, **{f"{4 + run}-FAULT": ONSET})
    return folder


def test_a_numbered_label_column_is_found_and_a_channel_named_like_it_is_left_out(onsets):
    draft = draft_from(onsets, Hints())
    assert (draft.heads, draft.labelling.keys) == ({"FAULT": ["0", "1"]}, {"label_column": "*-FAULT"})
    assert list(draft.survey.patterns) == ["2-x"]
    assert draft.survey.left_out["3-IFAULT"].startswith("named like a label")
    assert list(draft_from(onsets, Hints(channels=["x", "IFAULT"])).survey.patterns) == ["2-x", "3-IFAULT"]


def test_a_pattern_and_stretches_give_classes_and_groups(onsets, tmp_path, capsys):
    options = "--paths", PATHS, "--group", "power", "--stretch", "healthy=:1000", "--stretch", "ignore=1s:1.2s"
    report = command(capsys, "init", tmp_path, "--data", onsets, *options)
    assert report["heads"] == {"side": ["healthy", "L", "R"]}
    assert "3 folds, of whole values of power" in report["split"]
    assert report["account"]["recordings"] == {"side": {"healthy": 12, "L": 6, "R": 6}}
    assert (report["account"]["rows"]["total"], report["account"]["rows"]["ignored"]) == (24_000, 2400)


@pytest.mark.parametrize(
    ("options", "heads"),
    [
        ({"stretches": ["healthy=:1000", "ignore=1000:"]}, {"state": ["healthy", "anomaly"]}),
        ({"stretches": ["healthy=:1000", "faulty=1000:"]}, {"state": ["healthy", "faulty"]}),
        ({"stretches": ["ok=:1000", "faulty=1000:"], "healthy": "ok"}, {"state": ["ok", "anomaly"]}),
        ({"stretches": ["ok=:1s", "{side}=1s:"], "paths": PATHS, "group": "power"}, {"side": ["ok", "L", "R"]}),
    ],
)
def test_stretches_alone_can_label_the_files(onsets, options, heads):
    assert draft_from(onsets, Hints(**options)).heads == heads


def test_a_channel_that_copies_the_labels_is_left_out(tmp_path):
    for run in range(2):
        write(tmp_path / f"{run}.csv", 1, x=tone(50, run), relay=24 * (TIME >= 1.01), label=ONSET)
    assert draft_from(tmp_path, Hints()).survey.left_out["relay"].startswith("a copy of the labels")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stretches": ["healthy=:100"]}, "rows 100 to 1999 have no label; name them, as in --stretch faulty=100:"),
        ({"stretches": ["healthy 0-100"]}, "must be LABEL=START:STOP"),
        ({"stretches": ["healthy=9:3"]}, "not after its start"),
        ({"stretches": ["ignore=:"]}, "leave no row"),
        ({"stretches": ["faulty=:"]}, "every recording is labelled 'faulty'"),
        ({"paths": "{kind}_{run}.csv"}, "does not end as data.paths says"),
        ({"group": "load"}, "--paths has no {load}"),
        ({"ignore": ["*.csv"]}, "every capture is ignored"),
    ],
)
def test_faulty_options_get_a_message_naming_the_cause(tmp_path, options, message):
    write(tmp_path / "data/1.csv", x=tone(50, 0))
    assert message in refusal(tmp_path, **options)


@pytest.mark.parametrize("column", ["fault", "finding"])
def test_a_blank_label_in_a_manifest_is_named(tmp_path, column):
    write(tmp_path / "data/1.csv", x=tone(50, 0))
    (tmp_path / "data/labels.csv").write_text(f"file,{column}\n1.csv,ok\n2.csv,ok\n3.csv,A_40\n4.csv,")
    assert f"row 5: the {column} of 4.csv is empty" in refusal(tmp_path)


@pytest.mark.parametrize("first", ["", "ok"])
def test_a_column_of_labels_counts_even_if_the_first_capture_does_not_show_it(tmp_path, first):
    (tmp_path / "data").mkdir()
    for run, text in enumerate([first, "worn"]):
        rows = (f"{at},{value:.3f},{text}" for at, value in enumerate(tone(50, run)))
        (tmp_path / f"data/{run}.csv").write_text("\n".join(["time,x,finding", *rows]))
    if first:
        assert draft_from(tmp_path / "data", Hints()).heads == {"finding": ["ok", "worn"]}
    else:
        assert "1.csv has labels in its column finding" in refusal(tmp_path)


def test_a_folder_added_later_is_not_learned_as_healthy(tmp_path):
    for run in range(4):
        write(tmp_path / f"data/run{run}/log.csv", x=tone(50, run))
    _, recipe = started(tmp_path)
    write(tmp_path / "data/run10/log.csv", x=tone(50, 10))
    assert load_parts(recipe)[1]["account"]["captures"] == 5
    write(tmp_path / "data/whining/log.csv", x=tone(150, 0))
    with pytest.raises(InputError, match="the folder whining is new"):
        load_parts(recipe)


def test_a_class_in_another_type_of_file_is_read_or_named(tmp_path):
    for run in range(3):
        for name, hertz in ("good/{}.csv", 50), ("loose/{}.dat", 120), ("rough/{}.txt", 210):
            write(tmp_path / "data" / name.format(run), x=tone(hertz, run))
    assert draft_from(tmp_path / "data", Hints()).heads == {"state": ["good", "loose", "rough"]}
    (tmp_path / "data/bent").mkdir()
    (tmp_path / "data/bent/1.xlsx").write_bytes(b"PK")
    assert "bent/1.xlsx would be passed over" in refusal(tmp_path)


def test_captures_beside_the_class_folders_are_listed_unless_they_could_be_a_class(tmp_path):
    for run, kind in np.ndindex(3, 2):
        write(tmp_path / f"data/{'ab'[kind]}/{run}.csv", x=tone(50 + 100 * kind, run))
    for run in range(3):
        write(tmp_path / f"data/{run}.csv", x=tone(250, run))
    assert "3 captures, such as 0.csv, lie in" in refusal(tmp_path)
    others = started(tmp_path, files=["*/*"])[0]["account"]["passed_over"]
    assert others == {"not matched by data.files": ["0.csv", "1.csv", "2.csv"]}


@pytest.mark.parametrize(
    ("header", "found"),
    [
        ("label,part_id,speed_rpm,set_rpm", "column label of labels.csv; groups from its column set_rpm"),
        ("label,motor,speed_rpm,other", "column label of labels.csv; groups from its column speed_rpm"),
        ("label,part_id,run,load", "column label of labels.csv; groups from its column run"),
    ],
)
def test_a_manifest_s_identities_are_no_labels_and_its_groups_divide_the_classes(tmp_path, header, found):
    rows = [f"{n}.csv,{('healthy', 'worn')[n % 2]},{'NW'[n % 2]},{800 + 51 * n},{800 + n // 2 * 100}" for n in range(6)]
    (tmp_path / "labels.csv").write_text("\n".join([f"file,{header}", *rows]))
    assert find_labels(tmp_path, Hints().data, (), "").found == found


@pytest.mark.parametrize("rows", [2, 20, 260, 700])
def test_one_short_capture_is_too_little_data(tmp_path, rows):
    write(tmp_path / "data/1.csv", x=tone(50, 0)[:rows])
    assert any(map(refusal(tmp_path).__contains__, ("too little data", "too few")))


def test_short_faults_shorten_the_record_or_stop(tmp_path):
    for run in range(4):
        write(tmp_path / f"data/normal_{run}.csv", x=tone(100, run, np.arange(4000) / 1000))
    write(tmp_path / "data/worn_1.csv", x=tone(210, 0)[:40])
    assert "too short for it, such as worn_1.csv" in refusal(tmp_path, healthy="normal")
    write(tmp_path / "data/worn_1.csv", x=tone(210, 0)[:150])
    report, _ = started(tmp_path, healthy="normal")
    assert (report["record_s"], report["account"]["recordings"]["state"]["anomaly"]) == (0.064, 1)
