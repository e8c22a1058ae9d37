"""Downloads kept in the user's cache."""

import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path


def cached_folder(name: str, fill: Callable[[Path], None]) -> Path:
    """The cache's folder `name`, which `fill` makes the first time.

    A second process waits for the first, and a fill that was cut short is done again.
    """
    root = user_cache_path("drivewatch", ensure_exists=True)
    folder = root / name
    complete = folder / ".complete"
    with FileLock(root / f"{name}.lock"):
        if not complete.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill(folder)
            complete.touch()
    return folder
