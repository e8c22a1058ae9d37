"""A build's folder: the firmware, its footprint, and all that `verify` needs. See docs/firmware.md."""

import json
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from drivewatch.codegen.compiler import Library, Options
from drivewatch.codegen.cores import find_core
from drivewatch.codegen.errors import InputError
from drivewatch.codegen.graph import Graph
from drivewatch.codegen.importers import load_graph
from drivewatch.codegen.tflite_writer import write_tflite
from drivewatch.hil.board import Board, qemu_board
from drivewatch.hil.build import ELF, OBJECTS, Subject, build_firmware, link_firmware
from drivewatch.hil.cmsis_nn import find_cmsis_nn
from drivewatch.hil.image import Image
from drivewatch.hil.keywords import Bench
from drivewatch.hil.networks import Network, network_subject
from drivewatch.hil.qemu import qemu_target
from drivewatch.hil.renode.target import renode_target
from drivewatch.hil.toolchain import find_toolchain
from drivewatch.hil.vectors import Vector
from drivewatch.host import bundle as bundles
from drivewatch.host.bundle import Bundle, read_bundle
from drivewatch.host.compilation import LoadedModel, compile_model
from drivewatch.host.footprints import describe_image
from drivewatch.host.library import MonitorLibrary

INDEX, FOOTPRINT, BUNDLE, NETWORK = "build.json", "footprint.json", "bundle", "network.tflite"


class Index(BaseModel):
    format: Literal[1]
    board: Board
    identity: str
    checksums: dict[str, int]


@dataclass(frozen=True)
class Build:
    folder: Path
    board: Board
    identity: bytes
    checksums: dict[str, int]
    model: Bundle | Graph

    @contextmanager
    def start(self, on: Literal["renode", "qemu"], vectors: Mapping[str, Vector]) -> Iterator[Bench]:
        """The firmware, running. A real board's is relinked for QEMU's machine with the same core."""
        if on == "renode" or self.board.qemu:
            emulator = renode_target if on == "renode" else qemu_target
            with emulator(Image(self.folder / ELF), self.board) as target:
                yield Bench(target, self.identity, self.checksums, vectors)
            return
        core = find_core(self.board.core)
        with tempfile.TemporaryDirectory(prefix="drivewatch-") as scratch:
            objects = shutil.copytree(self.folder / OBJECTS, Path(scratch, OBJECTS))
            image = link_firmware(objects, qemu_board(core), find_toolchain(core), Path(scratch, ELF))
            with qemu_target(image, qemu_board(core)) as target:
                yield Bench(target, self.identity, image.checksums(), vectors)


def write_build(
    folder: Path, loaded: LoadedModel, options: Options, board: Board, cmsis_nn: Path | None, count: bool
) -> dict[str, Any]:
    """Fill an empty folder, and return the footprint."""
    if options.name in ("board", "subject"):
        raise InputError(f"the test application's own C names start with {options.name}_; choose another name")
    toolchain = find_toolchain(find_core(board.core))
    library = find_cmsis_nn(cmsis_nn) if options.kernels == "cmsis-nn" else None
    model, (subject, compiled) = loaded.content, _compile(loaded, options)
    image = build_firmware(folder, subject, board, toolchain, library)
    toolchain.write_images(image.path)
    if isinstance(model, Bundle):
        (folder / BUNDLE).mkdir()
        for name in (bundles.INDEX, *bundles.FILES):
            shutil.copyfile(loaded.path / name, folder / BUNDLE / name)
    else:
        (folder / NETWORK).write_bytes(write_tflite(model))
    portable = board.model_copy(update={"driver": Path(board.driver.name)})
    index = Index(format=1, board=portable, identity=subject.identity.hex(), checksums=image.checksums())
    (folder / INDEX).write_text(index.model_dump_json(indent=1) + "\n")
    figures = describe_image(image, model, compiled, board, toolchain.version, count)
    (folder / FOOTPRINT).write_text(json.dumps(figures, indent=1) + "\n")
    return figures


def read_build(folder: Path) -> Build:
    if not (folder / INDEX).is_file():
        raise InputError(f"{folder} is not a build: it has no {INDEX}. `drivewatch build` makes one")
    try:
        index = Index.model_validate_json((folder / INDEX).read_text("utf-8-sig"))
        identity = bytes.fromhex(index.identity)
    except (ValidationError, ValueError) as error:
        raise InputError(f"{folder / INDEX} is damaged or from another version; build again") from error
    model = read_bundle(folder / BUNDLE) if (folder / BUNDLE).is_dir() else load_graph(folder / NETWORK)
    return Build(folder, index.board, identity, index.checksums, model)


def _compile(model: LoadedModel, options: Options) -> tuple[Subject, Library | MonitorLibrary]:
    library = compile_model(model, options)
    if isinstance(library, MonitorLibrary):
        return library.subject, library
    assert isinstance(model.content, Graph)
    network = Network(options.name, model.content, library.files, library.arena_bytes, options.stream)
    return network_subject([network]), library
