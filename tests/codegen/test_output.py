from pathlib import Path

import pytest

from drivewatch.codegen.errors import InputError
from drivewatch.codegen.output import MANIFEST, check_output, output_folder, write_file


def write(target, **files):
    with output_folder(target) as folder:
        for name, text in files.items():
            (folder / name).write_text(text)


def test_an_earlier_output_is_replaced_whole(tmp_path):
    write(tmp_path / "out", stale="1", both="1")
    write(tmp_path / "out", both="2")
    assert not (tmp_path / "out/stale").exists()
    assert (tmp_path / "out/both").read_text() == "2"
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_an_interruption_leaves_the_earlier_output(tmp_path):
    write(tmp_path / "out", a="1")
    with pytest.raises(KeyboardInterrupt), output_folder(tmp_path / "out") as folder:
        (folder / "a").write_text("2")
        raise KeyboardInterrupt
    assert (tmp_path / "out/a").read_text() == "1"
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_a_file_that_the_user_edited_is_never_lost(tmp_path):
    write(tmp_path / "out", a="1")
    (tmp_path / "out/a").write_text("mine")
    with pytest.raises(InputError, match="a was edited"):
        write(tmp_path / "out", b="2")
    assert (tmp_path / "out/a").read_text() == "mine"


def test_other_files_stay_while_ours_are_replaced(tmp_path):
    (tmp_path / "notes").write_text("mine")
    write(tmp_path, stale="1", both="1")
    write(tmp_path, both="2")
    assert {path.name for path in tmp_path.iterdir()} == {"notes", "both", MANIFEST}
    assert [(tmp_path / name).read_text() for name in ("notes", "both")] == ["mine", "2"]


def test_the_current_folder_stays_current(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(Path(), a="1")
    assert Path("a").read_text() == "1"


def test_a_file_in_the_way_is_refused_and_nothing_is_written(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(InputError, match="did not write"):
        write(tmp_path, a="1", notes="ours")
    with pytest.raises(InputError, match="is a file"):
        write(tmp_path / "notes", a="1")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("notes", "mine")]


def test_an_interruption_between_two_renames_is_undone(tmp_path, monkeypatch):
    (tmp_path / "notes").write_text("mine")
    write(tmp_path, a="1", b="1")
    rename = Path.rename

    def interrupted(source, destination):
        if source.parts[-2:] == ("new", "b"):
            raise KeyboardInterrupt
        return rename(source, destination)

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path, a="2", b="2")
    assert [(tmp_path / name).read_text() for name in "ab"] == ["1", "1"]


def test_a_single_file_replaces_only_one_with_our_mark(tmp_path):
    for content in (b"ours 1", b"ours 2"):
        write_file(tmp_path / "new/report", content, b"ours")
    (tmp_path / "new/notes").write_text("mine")
    for name, message in (("new/notes", "did not write it"), ("new", "is a folder")):
        with pytest.raises(InputError, match=message):
            write_file(tmp_path / name, b"ours 3", b"ours")
    assert {path.name: path.read_text() for path in (tmp_path / "new").iterdir()} == {
        "report": "ours 2",
        "notes": "mine",
    }


def test_an_early_check_makes_nothing_and_sees_a_file_above_the_folder(tmp_path):
    check_output(tmp_path / "a/b")
    assert not list(tmp_path.iterdir())
    (tmp_path / "a").write_text("mine")
    with pytest.raises(InputError, match="/a is a file"):
        check_output(tmp_path / "a/b")
