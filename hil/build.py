"""Compiles and links a library with the test application."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from drivewatch.hil import footprint
from drivewatch.hil.board import BOARDS, Board
from drivewatch.hil.cmsis_nn import CmsisNn
from drivewatch.hil.image import Image
from drivewatch.hil.mpu import mpu_regions
from drivewatch.hil.self_test import KnownAnswer, seals
from drivewatch.hil.sources import FIRMWARE, render
from drivewatch.hil.toolchain import Toolchain

ELF, OBJECTS, LIBRARY = "firmware.elf", "objects", "library"
_APP = FIRMWARE / "app"
# The runtime is compiled without builtins, because the compiler would turn the loop in memcpy into a call of memcpy.
# The front end marks the loops that are worth unrolling. Clang would unroll all of them, which costs kilobytes.
_FLAGS = {
    "application": ["-Os", "-fbuiltin", f"-I{_APP}"],
    "runtime": ["-fno-unroll-loops"],
    "front_end": ["-fbuiltin", "-fno-unroll-loops"],
}


@dataclass(frozen=True)
class Subject:
    """The library under test, with the C that connects it to the test application."""

    parts: Mapping[str, Mapping[str, str]]
    """The library's files by name, under the part of the footprint that they count towards."""
    adapter: str
    """The C that provides app/subject.h."""
    arena_bytes: int
    interrupt_entry: str | None = None
    origin: bytes = bytes(32)
    """The SHA-256 of the bundle or network that it came from."""
    known_answer: KnownAnswer | None = None

    @property
    def identity(self) -> bytes:
        return hashlib.sha256(repr(self).encode()).digest()[:16]


def build_firmware(
    folder: Path, subject: Subject, board: Board, toolchain: Toolchain, cmsis_nn: CmsisNn | None = None
) -> Image:
    """Write the library's sources, the objects and the ELF into `folder`."""
    library, objects = folder / LIBRARY, folder / OBJECTS
    library.mkdir()
    objects.mkdir()
    sources = [(path, "application") for path in sorted(_APP.glob("*.c"))] + [(FIRMWARE / "libc/string.c", "runtime")]
    for part, files in subject.parts.items():
        for name, text in files.items():
            (library / name).write_text(text, encoding="utf-8", newline="\n")
            if name.endswith((".c", ".S")):
                sources.append((library / name, part))
    includes = [f"-I{path}" for path in (cmsis_nn.includes if cmsis_nn else ())]

    def compile_one(source: Path, part: str) -> Path:
        target = objects / f"{source.name}.{part}.o"
        toolchain.compile(source, target, [*includes, *_FLAGS.get(part, ["-fbuiltin"])])
        return target

    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:
        adapter = Path(scratch, "subject.c")
        adapter.write_text(render("app/identity.c.j2", subject=subject), "utf-8")
        includes.append(f"-I{folder.absolute()}")
        compiled = list(pool.map(lambda job: compile_one(*job), [*sources, (adapter, "application")]))
    if cmsis_nn:
        for cached in cmsis_nn.objects_for(compiled, toolchain):
            shutil.copyfile(cached, objects / f"{cached.stem}.cmsis_nn.o")
    return link_firmware(objects, board, toolchain, folder / ELF)


def link_firmware(objects: Path, board: Board, toolchain: Toolchain, elf: Path) -> Image:
    """Link the objects in that folder for `board`, adding to it the board's driver and linker script.

    The image is linked three times. The first link, without memory limits, gives the stack to reserve and the amount by
    which the image may be too large. The second gives the checksums for the self-test, which the third includes.
    """
    flags = [*_FLAGS["application"], f"-I{BOARDS}", f"-DBOARD_BAUD={board.baud}u"]
    toolchain.compile(board.driver, objects / "board.application.o", flags)
    names = sorted(path.name for path in objects.glob("*.o"))

    def link(stack_bytes: int, earlier: Image | None = None, **limit: int) -> Image:
        flash, ram = (memory.model_copy(update=limit) for memory in (board.image_flash, board.ram))
        tables = {"system_regions": mpu_regions(board), "self_test_seals": seals(earlier)}
        script = render(
            "app/firmware.ld.j2", flash=flash, ram=ram, stack_bytes=stack_bytes, parts=footprint.PARTS, tables=tables
        )
        (objects / "firmware.ld").write_text(script)
        toolchain.link(objects, "firmware.ld", [f"./{name}" for name in names], elf)
        return Image(elf)

    trial = link(stack_bytes=16, bytes=1 << 28)
    stack_bytes, usage = footprint.worst_stack_bytes(trial), footprint.total_usage(trial)
    footprint.require_fit(footprint.Usage(usage.flash_bytes, usage.ram_bytes - 16 + stack_bytes), board)
    return link(stack_bytes, link(stack_bytes))
