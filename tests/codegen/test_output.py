import pytest

from drivewatch.codegen.errors import InputError
from drivewatch.codegen.output import output_folder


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


@pytest.mark.parametrize("name", ["a", "notes"])
def test_a_file_that_the_user_edited_or_added_is_never_lost(tmp_path, name):
    write(tmp_path / "out", a="1")
    (tmp_path / "out" / name).write_text("mine")
    with pytest.raises(InputError, match=f"{name} was added or edited"):
        write(tmp_path / "out", a="2")
    assert (tmp_path / "out" / name).read_text() == "mine"


def test_a_foreign_folder_or_a_file_is_refused(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(InputError, match="did not write"):
        write(tmp_path, a="1")
    with pytest.raises(InputError, match="is a file"):
        write(tmp_path / "notes", a="1")
