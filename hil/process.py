"""Emulator processes and scratch folders that are cleaned up even if drivewatch is killed."""

import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

import psutil

from drivewatch.hil import watcher

# Ctrl-C does not reach a process in a group of its own or, on Windows, with a hidden console of its own.
_DETACHED: dict[str, Any] = {"process_group": 0, "creationflags": getattr(subprocess, "CREATE_NO_WINDOW", 0)}
_PIPED: dict[str, Any] = {"stdin": subprocess.PIPE, "bufsize": 0, **_DETACHED}
_WATCHERS: list[subprocess.Popen[bytes]] = []
"""They run until we end. Python would warn of one that nothing refers to."""


class Emulator:
    """The standard input and output of a running emulator. A thread reads, as Windows cannot wait on a pipe."""

    def __init__(self, input: IO[bytes], output: IO[bytes]) -> None:
        self._input, self._output = input, output
        self._chunks: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        threading.Thread(target=self._collect, daemon=True).start()

    def write(self, data: bytes) -> None:
        with suppress(OSError):  # The emulator has stopped, which the next read reports.
            self._input.write(data)

    def read(self, timeout_s: float) -> bytes | None:
        """What it has printed, which is empty if nothing came in that time, or None once it has stopped."""
        try:
            chunk = self._chunks.get(timeout=max(timeout_s, 0))
        except queue.Empty:
            return b""
        if chunk is None:
            self._chunks.put(None)
        return chunk

    def _collect(self) -> None:
        with suppress(OSError, ValueError):  # The pipe was closed on our side.
            while chunk := self._output.read(1 << 16):
                self._chunks.put(chunk)
        self._chunks.put(None)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A private folder, which is removed even if we are killed."""
    with _watched(folder := tempfile.mkdtemp(prefix="drivewatch-")):
        try:
            yield Path(folder)
        finally:
            watcher.remove_folder(Path(folder))


@contextmanager
def emulator_process(command: Sequence[str], **options: Any) -> Iterator[Emulator]:
    """Run `command` for the block."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, **_PIPED, **options) as process, _watched(process.pid):
        assert process.stdin and process.stdout
        try:
            yield Emulator(process.stdin, process.stdout)
        finally:
            with suppress(psutil.Error):
                watcher.end_process(psutil.Process(process.pid))


@contextmanager
def _watched(name: str | int) -> Iterator[None]:
    """If we are killed within the block, the watcher removes that folder or ends that process."""

    def tell() -> None:
        with suppress(OSError):  # Someone has ended the watcher, which matters only if we are killed too.
            _lifeline(os.getpid()).write(json.dumps(name).encode() + b"\n")

    tell()
    try:
        yield
    finally:
        tell()


@cache
def _lifeline(owner: int) -> IO[bytes]:
    """The pipe to the watcher of the process with this id, so that a forked process gets a watcher of its own."""
    quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    script = Path(watcher.__file__).absolute()
    # It works in a folder of the package, because Windows cannot remove a folder in which a process works.
    process = subprocess.Popen([sys.executable, "-P", script], cwd=script.parent, **quiet, **_PIPED)
    _WATCHERS.append(process)
    assert process.stdin
    return process.stdin
