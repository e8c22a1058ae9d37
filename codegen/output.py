"""Output folders that appear whole or not at all, and never replace what we did not make."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from drivewatch.codegen.errors import InputError

MANIFEST = ".drivewatch-files"


@contextmanager
def output_folder(target: Path) -> Iterator[Path]:
    """Yield an empty folder, which takes the place of `target` if the block ends without an error.

    `target` must be absent, empty, or an earlier output that nobody has added to or edited.
    """
    target = target.resolve()
    _require_ours(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{target.name}-", dir=target.parent) as scratch:
        staged, earlier = Path(scratch, "new"), Path(scratch, "old")
        staged.mkdir()
        yield staged
        (staged / MANIFEST).write_text(json.dumps(_digests(staged), indent=1) + "\n")
        _require_ours(target)
        try:
            if target.exists():
                target.rename(earlier)
            staged.rename(target)
        finally:
            if earlier.exists() and not target.exists():
                shutil.move(earlier, target)


def _digests(folder: Path) -> dict[str, str]:
    return {name: _digest(folder / name) for name in _names(folder)}


def _digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _names(folder: Path) -> list[str]:
    paths = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted({path.relative_to(folder).as_posix() for path in paths} - {MANIFEST})


def _require_ours(target: Path) -> None:
    if not target.exists():
        return
    if not target.is_dir():
        raise InputError(f"{target} is a file; name a folder for the output")
    if Path.cwd().is_relative_to(target):
        raise InputError(f"{target} is or holds the current folder, which cannot be replaced; name a subfolder")
    if not (target / MANIFEST).is_file():
        if any(target.iterdir()):
            raise InputError(f"{target} holds files that drivewatch did not write; name a new or empty folder")
        return
    try:
        written = dict(json.loads((target / MANIFEST).read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{target / MANIFEST} is damaged; delete the folder or name another") from error
    for name in _names(target):
        if name not in written or written[name] != _digest(target / name):
            raise InputError(f"{target / name} was added or edited since drivewatch wrote the folder; move it away")
