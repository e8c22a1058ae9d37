"""An emulator's process, which never outlives its use."""

import os
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

# The emulator shares a process group with a watcher that kills the group when a pipe from us closes. The system
# closes that pipe however we end, even by SIGKILL, and a Ctrl-C at the terminal does not reach the group.
_WATCHER = ["sh", "-c", "read _; kill -s KILL 0"]


@contextmanager
def emulator_process(command: Sequence[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Run `command`, with unbuffered pipes to its standard input and output, until the block ends."""
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0, **options}
    with (
        subprocess.Popen(_WATCHER, stdin=subprocess.PIPE, process_group=0) as watcher,
        subprocess.Popen(command, process_group=watcher.pid, **pipes) as process,
    ):
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(watcher.pid, signal.SIGKILL)
