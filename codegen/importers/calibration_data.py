"""The examples that `--calibrate` names."""

import math
import zipfile
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from drivewatch.codegen.errors import InputError
from drivewatch.codegen.shapes import Shape, squeezed

MAX_BYTES = 1 << 30
MAX_EXAMPLES = 100_000


def read_calibration(path: Path, inputs: dict[str, Shape]) -> dict[str, NDArray[np.float32]]:
    """For each of the model's inputs, an array [examples, *shape]."""
    try:
        arrays = _by_input(_load(path), list(inputs))
        examples = {name: _examples(name, arrays[name], shape) for name, shape in inputs.items()}
        if len(counts := {len(each) for each in examples.values()}) > 1:
            raise InputError(f"the inputs have different numbers of examples: {sorted(counts)}")
    except InputError as error:
        raise InputError(f"calibration data {path}: {error}") from error
    return examples


def _load(path: Path) -> dict[str, NDArray]:
    try:
        if path.suffix.lower() != ".npz":
            _require_small(path.stat().st_size)
            return {path.stem: np.lib.format.open_memmap(path, mode="r")}
        with zipfile.ZipFile(path) as archive:
            _require_small(sum(member.file_size for member in archive.infolist()))
        with np.load(path) as arrays:
            return {name: np.asarray(array) for name, array in arrays.items()}
    except OSError as error:
        raise InputError(error.strerror or str(error)) from error
    except (ValueError, EOFError, MemoryError, SyntaxError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError("this is not a whole .npy or .npz file of numbers; write one with numpy.save") from error


def _require_small(size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"it holds {size:,} bytes; the limit is {MAX_BYTES:,}, and a few hundred examples will do")


def _by_input(arrays: dict[str, NDArray], names: list[str]) -> dict[str, NDArray]:
    """By name; or by position, as numpy.savez(path, a, b) writes them."""
    if set(names) <= set(arrays):
        return arrays
    if len(names) == len(arrays) == 1 or list(arrays) == [f"arr_{index}" for index in range(len(names))]:
        return dict(zip(names, arrays.values(), strict=True))
    raise InputError(f"it holds {list(arrays)}, but the model's inputs are {names}; use an .npz file with those names")


def _examples(name: str, array: NDArray, shape: Shape) -> NDArray[np.float32]:
    """Axes of length 1 may be there or not, and any axes in front count examples."""
    if array.dtype.kind not in "fiub":
        raise InputError(f"the values for {name!r} are {array.dtype}, not real numbers")
    example, given = squeezed(shape[1:] or shape), squeezed(array.shape)
    if given[len(given) - len(example) :] != example:
        swapped = sorted(given[len(given) - len(example) :]) == sorted(example)
        hint = "; its axes seem to be in another order" if swapped else ""
        expected = ", ".join(map(str, ("examples", *(shape[1:] or shape))))
        raise InputError(f"the input {name!r} needs an array of shape ({expected}), not {array.shape}{hint}")
    count = array.size // math.prod(shape)
    if not 1 <= count <= MAX_EXAMPLES:
        raise InputError(f"it fills the input {name!r} {count:,} times; that must be from 1 to {MAX_EXAMPLES:,}")
    with np.errstate(over="ignore"):
        values = np.asarray(array.reshape(-1)[: count * math.prod(shape)], np.float32)
    if not np.isfinite(values).all():
        raise InputError(f"the values for {name!r} include NaN or infinity")
    if not values.any():
        raise InputError(f"the values for {name!r} are all zero, which gives no scale")
    return values.reshape(count, *shape)
