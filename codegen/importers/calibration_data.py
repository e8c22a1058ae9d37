"""Reads the examples that `--calibrate` names, and divides them between calibration and the check of its result."""

import hashlib
import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from drivewatch.codegen.errors import InputError
from drivewatch.codegen.shapes import Shape, squeezed

MAX_BYTES = 1 << 30
MIN_EXAMPLES, MAX_EXAMPLES = 8, 100_000
_HELD_OUT_SHARE, _MIN_HELD_OUT, _MAX_HELD_OUT = 0.2, 3, 256
_FEW_EXAMPLES = 100
_WIDENING = 12
"""The ranges seen in n examples, if those are few, are widened by the share `_WIDENING / n`, and at most doubled."""
_NEIGHBOURS, _CANDIDATES = 5, 2000
_CATEGORIES = 16
"""A feature of at most so many whole numbers may be a category, which has no values between those."""
_MANY_VALUES = 1000
"""An input's own range is taken as known once so many of its values have been seen."""

Examples = dict[str, NDArray[np.float32]]


def read_calibration(path: Path, inputs: dict[str, Shape], names: Sequence[str] = ()) -> Examples:
    """Read an array [examples, *shape] for each input. If the file also holds others, `names` lists them all."""
    with _naming(path):
        arrays = _by_input(_load(path), list(names or inputs))
        examples = {name: _examples(name, arrays[name], shape) for name, shape in inputs.items()}
        if len(counts := {len(each) for each in examples.values()}) > 1:
            raise InputError(f"the inputs have different numbers of examples: {sorted(counts)}")
    return examples


def given_arrays(path: Path, names: list[str]) -> dict[str, NDArray]:
    """The examples of each input as they are stored, unchecked."""
    with _naming(path):
        return _by_input(_load(path), names)


def hold_out(examples: Examples) -> tuple[Examples, Examples]:
    """The examples for the check and those for calibration. The draw is seeded, and no example is in both."""
    rows = enumerate(zip(*examples.values(), strict=True))
    distinct = {hashlib.sha256(b"".join(each.tobytes() for each in row)).digest(): index for index, row in rows}
    if len(distinct) < MIN_EXAMPLES:
        raise InputError(
            f"calibrating and then checking the result takes at least {MIN_EXAMPLES} different examples, and the "
            f"calibration data has {len(distinct)}; a few hundred are best"
        )
    order = np.random.default_rng(0).permutation(list(distinct.values()))
    held = min(max(round(_HELD_OUT_SHARE * len(order)), _MIN_HELD_OUT), _MAX_HELD_OUT)
    first, second = ({name: values[part] for name, values in examples.items()} for part in np.split(order, [held]))
    return first, second


def moved(examples: Examples, others: Examples, count: int) -> Examples:
    """Make new examples, each on the way from one of these to a near one of the others. Whole numbers stay whole.

    The examples are often those that an estimator was fitted to. No threshold of a tree lies close to one of those,
    so they would hide an error that new inputs show.
    """
    rows, near = as_rows(examples), as_rows({name: values[:_CANDIDATES] for name, values in others.items()})
    distances = cdist(rows, near, "seuclidean", V=np.where(np.ptp(near, axis=0) > 0, near.var(axis=0), 1))
    random, start = np.random.default_rng(0), np.arange(count) % len(rows)
    end = distances.argsort(axis=1)[start, random.integers(min(_NEIGHBOURS, len(near)), size=count)]
    new = rows[start] + random.uniform(0, 0.5, (count, 1)) * (near[end] - rows[start])
    whole = (near == np.rint(near)).all(axis=0)
    categories = whole & [len(np.unique(column)) <= _CATEGORIES for column in near.T]
    return from_rows(np.select([categories, whole], [rows[start], np.rint(new)], new), examples)


def as_rows(examples: Mapping[str, NDArray]) -> NDArray[np.float64]:
    """Each example as one row of the features of all inputs."""
    return np.hstack([values.reshape(len(values), -1) for values in examples.values()]).astype(np.float64)


def from_rows(rows: NDArray, like: Mapping[str, NDArray]) -> Examples:
    parts = np.split(rows.astype(np.float32), np.cumsum([values[0].size for values in like.values()]), axis=1)
    return {
        name: part.reshape(-1, *values.shape[1:]) for (name, values), part in zip(like.items(), parts, strict=False)
    }


def widened(examples: NDArray[np.float32]) -> NDArray[np.float32]:
    """Add copies further from the mean to a few examples, since new inputs will often fall outside their range."""
    if len(examples) >= _FEW_EXAMPLES:
        return examples
    further = examples + min(_WIDENING / len(examples), 1) * (examples - examples.mean(axis=0))
    if examples.size >= _MANY_VALUES:
        further = further.clip(examples.min(), examples.max())
    return np.concatenate([examples, further])


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"calibration data {path}: {error}") from error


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
    """Match the arrays to the inputs by name, or by position as numpy.savez(path, a, b) writes them."""
    if set(names) <= set(arrays):
        return arrays
    if len(names) == len(arrays) == 1 or list(arrays) == [f"arr_{index}" for index in range(len(names))]:
        return dict(zip(names, arrays.values(), strict=True))
    raise InputError(f"it holds {list(arrays)}, but the model's inputs are {names}; use an .npz file with those names")


def _examples(name: str, array: NDArray, shape: Shape) -> NDArray[np.float32]:
    """Check and reshape one input's examples. Axes of length 1 are optional, and any axes in front count examples."""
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
