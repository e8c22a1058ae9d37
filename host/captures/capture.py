"""A recording as its file states it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from drivewatch.codegen.errors import InputError

TIME_NAME = re.compile(r"(?:t|time|seconds)[ _]*[(\[]?(s|ms|us|µs|ns|)[)\]]?", re.IGNORECASE)
SECONDS = {"": 1.0, "s": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}


class Column(Protocol):
    """One channel's samples, which need not be in memory until they are sliced."""

    def __len__(self) -> int: ...
    def __getitem__(self, span: slice, /) -> NDArray[Any]: ...


@dataclass(frozen=True)
class Capture:
    path: Path
    channels: Mapping[str, Column]
    """In physical units, without any time column."""
    named: bool
    """If not, the file only has columns in an order, and their names here are their numbers from 1."""
    rate_hz: float | None = None


def by_position(path: Path, columns: list[Any], rate_hz: float | None = None) -> Capture:
    return Capture(path, {str(number): column for number, column in enumerate(columns, 1)}, False, rate_hz)


def by_name(path: Path, columns: Mapping[str, NDArray[Any]], rate_hz: float | None = None) -> Capture:
    """A time column gives the rate, and is no channel."""
    channels = {}
    for name, column in columns.items():
        if match := TIME_NAME.fullmatch(name):
            rate_hz = _rate_hz(path, name, column.astype(np.float64) * SECONDS[match[1].lower()])
        else:
            channels[name] = column
    return Capture(path, channels, True, rate_hz)


def _rate_hz(path: Path, name: str, seconds: NDArray[np.float64]) -> float:
    if len(seconds) < 2:
        raise InputError(f"{path} has fewer than two samples")
    if not (finite := np.isfinite(seconds)).all():
        raise InputError(f"{path}: {name!r} is {seconds[finite.argmin()]} at sample {finite.argmin() + 1}")
    step = (seconds[-1] - seconds[0]) / (len(seconds) - 1)
    if (uneven := np.flatnonzero(~(np.abs(np.diff(seconds) - step) < step / 2))).size:
        before, after = seconds[uneven[0] : uneven[0] + 2]
        raise InputError(
            f"{path}: {name!r} goes from {before:g} to {after:g} s at sample {uneven[0] + 2}, "
            f"but its mean step is {step:g} s; samples must be evenly spaced, without gaps"
        )
    return float(1 / step)
