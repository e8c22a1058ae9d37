"""Boards. The linker script and the emulators' set-up follow from one small TOML file each."""

import tomllib
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from drivewatch.codegen.cores import Core, find_core
from drivewatch.codegen.errors import InputError
from drivewatch.hil.sources import FIRMWARE

BOARDS = FIRMWARE / "boards"
DEFAULT_BOARD = "nucleo-g474re"


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Memory(_Table):
    origin: int = Field(ge=0, lt=1 << 32, multiple_of=128)
    bytes: int = Field(gt=0, le=1 << 28)


class RenodePlatform(_Table):
    peripherals: str
    """In Renode's platform language. The one called `uart` leads to the host."""


class Board(_Table):
    name: str
    core: Annotated[str, AfterValidator(lambda name: find_core(name).name)]
    driver: Path
    """The C file that provides app/board.h. It is looked for beside the description, then among ours."""
    baud: int = Field(default=115_200, gt=0)
    flash: Memory
    ram: Memory
    renode: RenodePlatform | None = None
    qemu: tuple[str, ...] = ()
    """The arguments that choose one of QEMU's machines."""

    @property
    def counts_instructions(self) -> bool:
        """Renode shows them through the core's cycle counter, and the M0+ has none."""
        return self.renode is not None and self.core != "cortex-m0plus"


def find_board(name: str) -> Board:
    """A shipped board by its name, or any by the path of its .toml file."""
    shipped = {path.stem: path for path in BOARDS.glob("*.toml")}
    path = shipped.get(name, Path(name))
    if path.suffix.lower() != ".toml":
        raise InputError(f"unknown board {name!r}; choose from {', '.join(sorted(shipped))}, or name a .toml file")
    try:
        board = Board.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")) | {"name": path.stem})
    except ValidationError as error:
        faults = "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
        raise InputError(f"{path}: {faults}") from error
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}") from error
    for folder in (path.parent, BOARDS):
        if (folder / board.driver).is_file():
            return board.model_copy(update={"driver": (folder / board.driver).resolve()})
    raise InputError(f"{path}: the driver {board.driver} is neither beside it nor one of drivewatch's")


def qemu_board(core: Core) -> Board:
    return find_board(f"qemu-{core.name}")


def choose_board(name: str | None, core: Core | None) -> Board:
    """The board named; else the default, unless only one of QEMU's machines has the core."""
    board = find_board(DEFAULT_BOARD if name is None else name)
    if core is None or core.name == board.core:
        return board
    if name is not None:
        raise InputError(f"{board.name} has a {board.core}, not a {core.name}; leave out --cpu, or --board to use QEMU")
    return qemu_board(core)
