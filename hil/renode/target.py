"""An image on its board in Renode."""

import os
import re
import shutil
import tempfile
import tty
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from drivewatch.codegen.errors import InputError
from drivewatch.hil.board import Board, Memory
from drivewatch.hil.device import FirmwareError
from drivewatch.hil.image import Image
from drivewatch.hil.link import Link
from drivewatch.hil.renode.console import Console, renode_console
from drivewatch.hil.sources import render

SAMPLES = Memory(origin=0x9000_0000, bytes=1 << 28)
"""Memory that only the emulator has. It stands in for the ADC, so that a capture need not fit the board's RAM."""

# Renode only logs what on silicon is a bus fault.
_ALARM = re.compile(r".*(?:non existing peripheral|CPU abort|[Ll]ockup).*")


class RenodeTarget:
    def __init__(self, image: Image, console: Console, folder: Path, port: int) -> None:
        self.image, self.console, self._folder = image, console, folder
        self.link = Link(port, port, self.check_health)

    def load(self, data: bytes) -> int:
        if len(data) > SAMPLES.bytes:
            raise InputError(f"{len(data):,} bytes of samples are more than the emulator's {SAMPLES.bytes:,}")
        self.check_health()
        (self._folder / "samples.bin").write_bytes(data)
        self.console.execute(f"sysbus LoadBinary $CWD/samples.bin {SAMPLES.origin:#x}")
        return SAMPLES.origin

    def program_counter(self) -> int | None:
        match = re.search(r"^(0x[0-9a-f]+)\s*$", self.console.execute("pause", "cpu PC", timeout_s=20), re.I | re.M)
        return int(match[1], 16) if match else None

    def check_health(self) -> None:
        self.console.poll()
        if alarm := _ALARM.search(self.console.log):
            pc = re.search(r"(?:cpu: |PC=)(0x[0-9A-Fa-f]+)", alarm[0])
            where = f" at {self.image.locate(int(pc[1], 16))}" if pc else ""
            raise FirmwareError(f"the firmware faulted{where}; Renode says: {alarm[0].strip()}")


@contextmanager
def renode_target(image: Image, board: Board) -> Iterator[RenodeTarget]:
    """Every file gets a fixed name in a private folder, so that no user's text reaches a command."""
    if board.renode is None:
        raise InputError(f"{board.name} has no Renode platform; use --on qemu")
    memories = {"flash": board.flash, "ram": board.ram, "samples": SAMPLES}
    with tempfile.TemporaryDirectory(prefix="drivewatch-") as scratch, renode_console(Path(scratch)) as console:
        folder = Path(scratch)
        shutil.copyfile(image.path, folder / "firmware.elf")
        (folder / "board.repl").write_text(render("boards/platform.repl.j2", board=board, memories=memories))
        console.execute(
            "mach create",
            "machine LoadPlatformDescription $CWD/board.repl",
            "sysbus LoadELF $CWD/firmware.elf",
            f"cpu VectorTableOffset {board.flash.origin:#x}",
            'emulation SetGlobalQuantum "0.1"',
            "emulation SetGlobalAdvanceImmediately true",
            'emulation CreateUartPtyTerminal "port" "./uart" true',
            "connector Connect sysbus.uart port",
        )
        port = os.open(folder / "uart", os.O_RDWR | os.O_NOCTTY)
        try:
            tty.setraw(port)
            console.execute("start")
            yield RenodeTarget(image, console, folder, port)
        finally:
            os.close(port)
