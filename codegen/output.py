"""Output folders that appear whole or not at all, and never replace what we did not make."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from drivewatch.codegen.errors import InputError

MANIFEST = ".drivewatch-files"


def check_output(target: Path) -> None:
    """Refuse what `output_folder` would refuse as it opens, and change nothing."""
    target = target.resolve()
    nearest = next(path for path in (target, *target.parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file; name a folder for the output")
    _require_ours(target, _earlier_entries(target))
    if not os.access(nearest, os.W_OK):
        raise InputError(f"{nearest} cannot be written to; name another folder for the output")


@contextmanager
def output_folder(target: Path) -> Iterator[Path]:
    """Yield an empty folder. If the block ends without an error, its contents replace our earlier ones in `target`.

    Other files in `target` stay. If one of them is in the way, or one of ours was edited, nothing changes.
    """
    target = target.resolve()
    check_output(target)  # Now too, so that the refusal does not come after hours of work.
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(
        prefix=".drivewatch-", dir=target if _is_shared(target) else target.parent
    ) as name:
        staged, earlier = Path(name, "new"), Path(name, "old")
        staged.mkdir()
        yield staged
        digests = {file: _digest(staged / file) for file in _files(staged, _entries(staged))}
        (staged / MANIFEST).write_text(json.dumps(digests, indent=1) + "\n")
        entries = _earlier_entries(target) | _entries(staged)
        _require_ours(target, entries)
        if _is_shared(target):
            earlier.mkdir()
            _swap([(staged / entry, target / entry, earlier / entry) for entry in sorted(entries)])
        else:
            _swap([(staged, target, earlier)])


def write_file(target: Path, content: bytes, mark: bytes) -> None:
    """Write one file, whole or not at all. It replaces only a file of ours, which has `mark` in its first kilobyte."""
    target = target.resolve()
    if target.is_dir():
        raise InputError(f"{target} is a folder; name a file for the output")
    if target.exists() and not is_marked(target, mark):
        raise InputError(f"{target} is in the way, and drivewatch did not write it; move it away")
    target.parent.mkdir(parents=True, exist_ok=True)
    replace_file(target, content)


def replace_file(target: Path, content: bytes) -> None:
    """Whole or not at all. The caller has made sure that nothing is lost."""
    with tempfile.TemporaryDirectory(prefix=".drivewatch-", dir=target.parent) as scratch:
        (staged := Path(scratch, target.name)).write_bytes(content)
        staged.replace(target)


def is_marked(path: Path, mark: bytes) -> bool:
    """Whether it is a file that `write_file` would take for ours."""
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return mark in stream.read(1024)


def remove_output(target: Path) -> None:
    """Take away what `output_folder` put in `target`, and the folder too unless it holds other files."""
    with output_folder(target):
        pass
    (target / MANIFEST).unlink()
    if not _entries(target):
        target.rmdir()


def _swap(places: list[tuple[Path, Path, Path]]) -> None:
    """For each new, current and old path, move the current to the old and the new to the current; or move nothing."""
    with ExitStack() as undo:
        for new, current, old in places:
            for source, destination in ((current, old), (new, current)):
                if source.exists():
                    source.rename(destination)
                    undo.callback(destination.rename, source)
        undo.pop_all()


def _is_shared(target: Path) -> bool:
    """Such a folder cannot be replaced as a whole."""
    return target.exists() and (target == Path.cwd() or bool(_entries(target) - _earlier_entries(target)))


def _entries(folder: Path) -> set[str]:
    return {path.name for path in folder.iterdir()}


def _earlier_entries(target: Path) -> set[str]:
    named = {MANIFEST, *(file.partition("/")[0] for file in _written(target))}
    return named & _entries(target) if target.exists() else set()


def _written(target: Path) -> dict[str, str]:
    if not (target / MANIFEST).exists():
        return {}
    try:
        return dict(json.loads((target / MANIFEST).read_bytes()).items())
    except (ValueError, AttributeError) as error:
        raise InputError(f"{target / MANIFEST} is damaged; delete the folder or name another") from error


def _files(folder: Path, entries: set[str]) -> list[str]:
    paths = (path for entry in entries - {MANIFEST} for path in (folder / entry, *(folder / entry).rglob("*")))
    return sorted(path.relative_to(folder).as_posix() for path in paths if path.is_symlink() or path.is_file())


def _digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _require_ours(target: Path, entries: set[str]) -> None:
    written = _written(target)
    for file in _files(target, entries):
        if file not in written:
            raise InputError(f"{target / file} is in the way, and drivewatch did not write it; move it away")
        if written[file] != _digest(target / file):
            raise InputError(f"{target / file} was edited since drivewatch wrote it; move it away")
