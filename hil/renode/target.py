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
from drivewatch.hil.device import FirmwareError, Shortcut
from drivewatch.hil.image import Image
from drivewatch.hil.link import Link
from drivewatch.hil.renode.console import Console, renode_console
from drivewatch.hil.sources import render

# Renode only logs what on silicon is a bus fault.
_ALARM = re.compile(r".*(?:non existing peripheral|CPU abort).*\n")


class RenodeTarget:
    """Its shortcut is memory that only the emulator has, so that a capture need not fit the board's RAM."""

    room_bytes = 1 << 23
    samples_address = 0x9000_0000
    trace_address = samples_address + room_bytes

    def __init__(self, image: Image, console: Console, folder: Path, port: int) -> None:
        self.image, self._console, self._transfer = image, console, folder / "transfer.bin"
        self.link = Link(port, port, self.check_health)
        self.shortcut: Shortcut | None = self

    def write_samples(self, data: bytes) -> None:
        self._transfer.write_bytes(data)
        self._execute(f"sysbus LoadBinary @transfer.bin {self.samples_address:#x}")

    def read_trace(self, size: int) -> bytes:
        read = f"monitor.Machine.SystemBus.ReadBytes({self.trace_address:#x}, {size})"
        self._execute(f"python \"from System.IO import File; File.WriteAllBytes('transfer.bin', {read})\"")
        return self._transfer.read_bytes()

    def program_counter(self) -> int | None:
        script = "monitor.Machine.Pause(); print 'PC=%d' % monitor.Machine['sysbus.cpu'].PC.RawValue"
        match = re.search(r"PC=(\d+)", self._console.execute(f'python "{script}"', timeout_s=20))
        return int(match[1]) if match else None

    def check_health(self) -> None:
        self._console.poll()
        if alarm := _ALARM.search(self._console.log):
            pc = re.search(r"(?:cpu: |PC=)(0x[0-9A-Fa-f]+)", alarm[0])
            where = f" at {self.image.locate(int(pc[1], 16))}" if pc else ""
            raise FirmwareError(f"the firmware faulted{where}; Renode says: {alarm[0].rpartition('] ')[2].strip()}")

    def _execute(self, command: str) -> None:
        self.check_health()
        self._console.execute(command)
        self.check_health()


@contextmanager
def renode_target(image: Image, board: Board) -> Iterator[RenodeTarget]:
    """Every file gets a fixed name in a private folder, so that no user's text reaches a command."""
    if board.renode is None:
        raise InputError(f"{board.name} has no Renode platform; use --on qemu")
    shortcut = Memory(origin=RenodeTarget.samples_address, bytes=2 * RenodeTarget.room_bytes)
    memories = {"flash": board.flash, "ram": board.ram, "shortcut": shortcut}
    with tempfile.TemporaryDirectory(prefix="drivewatch-") as scratch, renode_console(Path(scratch)) as console:
        folder = Path(scratch)
        shutil.copyfile(image.path, folder / "firmware.elf")
        (folder / "board.repl").write_text(render("boards/platform.repl.j2", board=board, memories=memories))
        console.execute(
            "mach create",
            "machine LoadPlatformDescription @board.repl",
            "sysbus LoadELF @firmware.elf",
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
