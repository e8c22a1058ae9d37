"""Renode's monitor, over standard input and output. Its servers are never used: they bind every interface."""

import os
import select
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from drivewatch.codegen.errors import CheckError
from drivewatch.hil.process import emulator_process
from drivewatch.hil.renode.install import renode_command

_TIMEOUT_S = 120
_COMMAND_FAILED = ("There was an error", "No such command", "Could not tokenize", "Bad parameters")
_MOST_LOG_CHARACTERS = 1 << 20


class Console:
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin and process.stdout
        self._input, self._output = process.stdin, process.stdout.fileno()
        self._batches = 0
        self.log = ""
        """What Renode has printed since the latest batch of commands began."""

    def execute(self, *commands: str, timeout_s: float = _TIMEOUT_S) -> str:
        """Run the commands, and return what Renode printed meanwhile."""
        self._batches += 1
        self.log = ""
        # Split in the command, so that the command's echo does not match.
        lines = [*commands, f"python \"print 'END'+'{self._batches}#'\""]
        self._input.write("".join(f"{line}\n" for line in lines).encode())
        deadline = time.monotonic() + timeout_s
        while f"END{self._batches}#" not in self.log:
            if time.monotonic() > deadline:
                raise CheckError(f"Renode did not answer `{commands[0]}` in {timeout_s:.0f} s:\n{self.log[-1000:]}")
            self.poll(1.0)
        if any(text in self.log for text in _COMMAND_FAILED):
            raise CheckError(f"Renode refused a command:\n{self.log[-2000:]}")
        return self.log

    def poll(self, wait_s: float = 0) -> None:
        """Add to the log what Renode has printed."""
        if select.select([self._output], [], [], wait_s)[0]:
            if not (data := os.read(self._output, 1 << 16)):
                raise CheckError(f"Renode stopped:\n{self.log[-2000:]}")
            self.log = (self.log + data.decode(errors="replace"))[-_MOST_LOG_CHARACTERS:]


@contextmanager
def renode_console(folder: Path) -> Iterator[Console]:
    """Renode, started in `folder`. Its settings and temporary files stay there, apart from those of other runs."""
    private = dict.fromkeys(("HOME", "XDG_CONFIG_HOME", "TMPDIR"), str(folder))
    settings = {"DOTNET_EnableDiagnostics": "0", "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1", "TERM": "dumb"}
    # Each warning is printed as it arises, so that none comes after the answer that it spoils.
    (folder / "config").write_text("[general]\nuse-synchronous-logging = True\n")
    command = [*renode_command(), "--config", "config", "--disable-gui", "--plain", "--console"]
    with emulator_process(
        command, cwd=folder, env=os.environ | private | settings, stderr=subprocess.STDOUT
    ) as process:
        yield Console(process)
