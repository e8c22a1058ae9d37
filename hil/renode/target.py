"""An image on its board in Renode."""

import re
import shutil
import tempfile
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
_ALARM = r"(?m)^.*(?:non existing peripheral|CPU abort).*\n"


class RenodeTarget:
    """Its shortcut is memory that only the emulator has, so that a capture need not fit the board's RAM."""

    room_bytes = 1 << 23
    samples_address = 0x9000_0000
    trace_address = samples_address + room_bytes

    def __init__(self, image: Image, console: Console, folder: Path) -> None:
        self.image, self._console, self._transfer = image, console, folder / "transfer.bin"
        self.link = Link(self)
        self.shortcut: Shortcut | None = self
        self._unsent = b""

    def write(self, data: bytes) -> None:
        self._unsent += data

    def read(self) -> bytes:
        self._transfer.write_bytes(self._unsent)
        self._unsent = b""
        if alarm := self._console.execute('python "exchange()"', until=_ALARM):
            pc = re.search(r"(?:cpu: |PC=)(0x[0-9A-Fa-f]+)", alarm)
            where = f" at {self.image.locate(int(pc[1], 16))}" if pc else ""
            raise FirmwareError(f"the firmware faulted{where}; Renode says: {alarm.rpartition('] ')[2].strip()}")
        return self._transfer.read_bytes()

    def write_samples(self, data: bytes) -> None:
        self._transfer.write_bytes(data)
        self._console.execute(f"sysbus LoadBinary @transfer.bin {self.samples_address:#x}")

    def read_trace(self, size: int) -> bytes:
        self._console.execute(f'python "dump({self.trace_address}, {size})"')
        return self._transfer.read_bytes()

    def program_counter(self) -> int | None:
        printed = self._console.execute('python "print_pc()"', until=r"(?<=PC=)\d+\s")
        return int(printed) if printed else None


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
        shutil.copy(Path(__file__).with_name("bridge.ipy"), folder)
        (folder / "board.repl").write_text(render("boards/platform.repl.j2", board=board, memories=memories))
        console.execute(
            "mach create",
            "machine LoadPlatformDescription @board.repl",
            "sysbus LoadELF @firmware.elf",
            f"cpu VectorTableOffset {board.flash.origin:#x}",
            'emulation SetGlobalQuantum "0.1"',
            "emulation SetGlobalAdvanceImmediately true",
            "python \"execfile('bridge.ipy')\"",
        )
        yield RenodeTarget(image, console, folder)
