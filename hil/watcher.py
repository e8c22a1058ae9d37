"""Cleans up after drivewatch if that is killed. It runs as a process of its own, and imports nothing of the package.

Its standard input is a pipe from drivewatch, which the system closes however drivewatch ends. Each line holds a
folder's path or a process's id in JSON. The first such line hands it over, and a second one takes it back.
"""

import json
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil


def remove_folder(folder: Path) -> None:
    """It tries again while an emulator, in its last moment, still makes files or holds them open."""
    for _ in range(20):
        shutil.rmtree(folder, ignore_errors=True)
        if not folder.exists():
            return
        time.sleep(0.1)


def end_process(process: psutil.Process) -> None:
    """Its children end too, as `renode` may be a script. psutil notices if the id has since been reused."""
    with suppress(psutil.Error):
        for each in [*process.children(recursive=True), process]:
            with suppress(psutil.Error):
                each.kill()


def main() -> None:
    held: dict[str | int, Path | psutil.Process] = {}
    for name in map(json.loads, sys.stdin.buffer):
        if held.pop(name, None) is None:
            with suppress(psutil.Error):
                held[name] = Path(name) if isinstance(name, str) else psutil.Process(name)
    for each in reversed(held.values()):
        remove_folder(each) if isinstance(each, Path) else end_process(each)


if __name__ == "__main__":
    main()
