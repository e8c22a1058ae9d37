"""One reader for each file format."""

import csv
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drivewatch.codegen.errors import InputError
from drivewatch.host.captures.capture import Capture, by_name, by_position

MAX_BYTES = 4 << 30
MAX_COLUMNS = 256
REAL_KINDS = "biuf"


def read_capture(path: Path) -> Capture:
    if (size := path.stat().st_size) > MAX_BYTES:
        raise InputError(f"{path} has {size} bytes, over the limit of {MAX_BYTES}; cut it into shorter captures")
    if (suffix := path.suffix.lower()) not in READERS:
        raise InputError(f"{path} is not a capture: its name must end in one of {', '.join(READERS)}")
    try:
        return READERS[suffix](path)
    except (ValueError, EOFError, csv.Error, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"cannot read {path} as {suffix}: {error}") from error


@dataclass(frozen=True)
class _MappedColumn:
    """Maps the file afresh for each slice, so that a long capture is never resident whole."""

    path: Path
    index: int
    samples: int

    def __len__(self) -> int:
        return self.samples

    def __getitem__(self, span: slice) -> NDArray[Any]:
        return _matrix(np.lib.format.open_memmap(self.path, "r"))[span, self.index]


def _npy(path: Path) -> Capture:
    samples, channels = _matrix(np.lib.format.open_memmap(path, "r")).shape
    return by_position(path, [_MappedColumn(path, index, samples) for index in range(channels)])


def _npz(path: Path) -> Capture:
    with path.open("rb") as stream, np.lib.npyio.NpzFile(stream) as arrays:
        return _variables(path, dict(arrays))


def _mat(path: Path) -> Capture:
    from scipy.io import loadmat

    try:
        variables = loadmat(path)
    except NotImplementedError as error:
        raise ValueError("it is in MATLAB's 7.3 format; save it with -v7") from error
    except Exception as error:  # SciPy reports a damaged file with many kinds of error.
        raise ValueError(error) from error
    return _variables(path, variables)


def _csv(path: Path) -> Capture:
    with path.open(encoding="utf-8-sig") as file, warnings.catch_warnings(action="ignore", category=UserWarning):
        lines = _Lines(file)
        rows = iter(lines)
        first = next(rows, "")
        names = [name.strip() for name in next(csv.reader([first], skipinitialspace=True))]
        named = not all(map(_is_number, names))
        try:
            table = np.loadtxt(
                chain([] if named else [first], rows), delimiter=",", quotechar='"', comments=None, ndmin=2
            )
        except UnicodeDecodeError:
            raise
        except ValueError as error:
            raise ValueError(
                f"line {lines.number} is {lines.text[:80]!r}; expected at most one row of names, "
                "then rows of equally many numbers separated by commas"
            ) from error
    if not _matrix(table).size:
        raise ValueError("it holds no samples")
    if lines.gap and table.shape[1] == 1:
        raise ValueError(f"line {lines.gap} is empty, which in a single column may be a missing sample")
    if not named:
        return by_position(path, list(table.T))
    if len(names) != table.shape[1] or len(set(names)) < len(names):
        raise ValueError(f"the first row must give a different name to each of the {table.shape[1]} columns")
    return by_name(path, dict(zip(names, table.T, strict=True)))


@dataclass
class _Lines:
    """A file's lines without trailing separators or empty rows. Remembers the latest, for a message about it."""

    file: Iterable[str]
    number: int = 0
    text: str = ""
    gap: int = 0
    """The number of the last empty line that lies between two others."""

    def __iter__(self) -> Iterator[str]:
        for number, line in enumerate(self.file, 1):
            if text := line.rstrip(", \t\n"):
                if 0 < self.number < number - 1:
                    self.gap = number - 1
                self.number, self.text = number, text
                yield text


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _variables(path: Path, variables: Mapping[str, Any]) -> Capture:
    """A lone matrix is samples by channels. Otherwise vectors go by name, and a matrix's columns as `name.1`..."""
    arrays = {
        name: value.squeeze()
        for name, value in variables.items()
        if isinstance(value, np.ndarray) and value.dtype.kind in REAL_KINDS
    }
    rate_hz = float(arrays["rate_hz"].item()) if "rate_hz" in arrays else None
    capture = by_name(path, {name: array for name, array in arrays.items() if array.ndim == 1}, rate_hz)
    matrices = {name: array for name, array in arrays.items() if array.ndim == 2}
    if not capture.channels and len(matrices) == 1:
        return by_position(path, list(_matrix(*matrices.values()).T), capture.rate_hz)
    columns = {
        f"{name}.{number}": column
        for name, matrix in matrices.items()
        if matrix.shape[1] <= MAX_COLUMNS
        for number, column in enumerate(matrix.T, 1)
    }
    return replace(capture, channels={**capture.channels, **columns})


def _matrix(array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype.kind not in REAL_KINDS or array.ndim not in (1, 2) or array.shape[1:] > (MAX_COLUMNS,):
        raise ValueError(
            f"it holds {array.dtype} of shape {array.shape}, not real samples by at most {MAX_COLUMNS} channels"
        )
    return array if array.ndim == 2 else array[:, None]


READERS: dict[str, Callable[[Path], Capture]] = {".csv": _csv, ".mat": _mat, ".npy": _npy, ".npz": _npz}
