"""A check vector: input for the firmware, and the values that Python computed at each stage."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Feed:
    """Input that the application offers the library `repeats` times over, `chunk_bytes` at a time."""

    data: bytes
    chunk_bytes: int
    repeats: int = 1
    flags: int = 0
    """For the subject's adapter. They go with the first byte of each repeat."""


@dataclass(frozen=True)
class Stimulus:
    feeds: Sequence[Feed]
    library: int = 0
    """Which of the image's libraries takes it."""
    patience_cycles: int = 1 << 27
    """Working for longer than this without a word to the host is a hang."""


@dataclass(frozen=True)
class Stage:
    name: str
    values: NDArray
    """All that the stage makes, in order."""


@dataclass(frozen=True)
class Vector:
    name: str
    stimulus: Stimulus
    stages: Mapping[int, Stage]
    """By the number that the firmware gives each, in the order of the data's flow."""

    def first_difference(self, trace: Mapping[int, bytes]) -> str | None:
        """Words for where the firmware's `trace` first departs from Python, if it does."""
        for number, stage in self.stages.items():
            if difference := _difference(stage.values, trace.get(number, b"")):
                return f"stage '{stage.name}' differs first: {difference}"
        return None


def _difference(expected: NDArray, received: bytes) -> str | None:
    if len(received) != expected.nbytes:
        return f"the firmware made {len(received) // expected.itemsize:,} values and Python {expected.size:,}"
    actual = np.frombuffer(received, expected.dtype).reshape(expected.shape)
    wrong = np.argwhere(actual != expected)
    if not len(wrong):
        return None
    index = tuple(wrong[0].tolist())
    return (
        f"{len(wrong):,} of {expected.size:,} values; "
        f"at {list(index)} the firmware has {actual[index]} and Python {expected[index]}"
    )
