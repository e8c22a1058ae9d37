"""What an interrupted run has done, kept in the user's cache until the run ends."""

import inspect
import shutil
import sys
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import torch
from filelock import FileLock, Timeout
from platformdirs import user_cache_path
from torch import nn

from drivewatch.codegen.errors import CheckError, InputError
from drivewatch.host.data.dataset import Dataset
from drivewatch.host.training.digest import digest

T = TypeVar("T")
FORMAT = 2
KEPT_S = 14 * 24 * 3600
"""Checkpoints that no run resumes are deleted after this many seconds."""


@dataclass(frozen=True)
class Checkpoints:
    """Holds tensors and plain values, and loads nothing else. Without a folder it keeps nothing."""

    folder: Path | None = None

    def within(self, name: str) -> "Checkpoints":
        return Checkpoints(self.folder and self.folder / name)

    def load(self, name: str) -> Any:
        """Returns None if there is no such checkpoint, or if it is damaged, as after a power cut."""
        if not (self.folder and (path := self.folder / f"{name}.pt").exists()):
            return None
        try:
            with zipfile.ZipFile(path) as archive:  # torch does not check the checksums that it writes.
                return None if archive.testzip() else torch.load(path, "cpu", weights_only=True)
        except Exception:  # The two readers' errors have no narrower base in common.
            return None

    def save(self, name: str, state: Any) -> None:
        if self.folder:
            self.folder.mkdir(parents=True, exist_ok=True)
            with (self.folder / "partial").open("wb") as file:
                torch.save(state, file)
            (self.folder / "partial").replace(self.folder / f"{name}.pt")

    def once(self, name: str, compute: Callable[[], T]) -> T:
        if (result := self.load(name)) is None:
            self.save(name, result := compute())
        return result


NO_CHECKPOINTS = Checkpoints()


@contextmanager
def checkpoints_for(output: Path, identity: str) -> Iterator[Checkpoints]:
    """Yields the checkpoints of the last run to this output, if that had the same identity. They are deleted when the
    run ends or diverges."""
    root = user_cache_path("drivewatch") / "checkpoints"
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    for other in root.iterdir():
        with suppress(FileNotFoundError):  # Its run may just have ended.
            if max(path.stat().st_mtime for path in (other, *other.rglob("*"))) < time.time() - KEPT_S:
                shutil.rmtree(other)
    place = root / digest(output.resolve())
    try:
        lock = FileLock(place / "lock", blocking=False).acquire()
    except Timeout as error:
        raise InputError(f"another training is writing {output}; wait for it, or name another folder") from error
    with lock:
        for other in [path for path in place.iterdir() if path.is_dir() and path.name != identity]:
            print("The recipe, its data or its network has changed since the interrupted run", file=sys.stderr)
            shutil.rmtree(other)
        try:
            yield Checkpoints(kept := place / identity)
        except KeyboardInterrupt:
            print("Interrupted. The same command goes on from here", file=sys.stderr)
            raise
        except CheckError:
            shutil.rmtree(kept, ignore_errors=True)
            raise
        else:
            shutil.rmtree(kept, ignore_errors=True)
        finally:
            if not kept.exists():
                shutil.rmtree(place, ignore_errors=True)


def data_identity(datasets: Iterable[Dataset]) -> str:
    return digest(
        *(
            part
            for each in datasets
            for part in (each.values, each.references, each.reasons, each.classes, [o.conditions for o in each.origins])
        )
    )


def code_identity(*networks: nn.Module) -> str:
    """Hashes untrained networks: their layers and initial weights, their classes' source, and the libraries'
    versions."""
    parts: list[object] = [FORMAT, version("drivewatch"), torch.__version__]
    for network in networks:
        parts += [repr(network), *(value.numpy() for value in network.state_dict().values())]
        parts += [path.read_bytes() for path in _sources(network)]
    return digest(*parts)


def _sources(network: nn.Module) -> list[Path]:
    """Returns the files that define a network's classes, and those beside them that they import, even indirectly."""
    waiting = [inspect.getmodule(kind) for layer in network.modules() for kind in type(layer).__mro__]
    found: set[Path] = set()
    while waiting:
        module = waiting.pop()
        if not (module and (file := getattr(module, "__file__", None))) or module.__name__.split(".")[0] == "torch":
            continue
        if (path := Path(file)) not in found:
            found.add(path)
            if not module.__name__.startswith("drivewatch."):  # Those have a version.
                used = (inspect.getmodule(value) for value in vars(module).values())
                waiting += [each for each in used if path.parent in Path(getattr(each, "__file__", "") or "").parents]
    return sorted(found)
