"""Temperature rises: the first channel is the ambient, and is subtracted from each of the others."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import numpy as np

from drivewatch.host.frontend.stage import Flags, Integers, Signal, Stage, StageSettings, none_of


@dataclass(frozen=True)
class SubtractAmbient(Stage):
    """A difference beyond int16 saturates."""

    kind: ClassVar[str] = "subtract_ambient"

    def apply(self, values: Integers, reference: Integers | None) -> tuple[Integers, Flags]:
        rises = np.subtract(values[..., 1:], values[..., :1], dtype=np.int32)
        return rises.clip(-(1 << 15), (1 << 15) - 1).astype(np.int16), none_of(values)


class SubtractAmbientSettings(StageSettings):
    kind: Literal["subtract_ambient"]

    def output(self, signal: Signal) -> Signal:
        signal.require(2, np.int16)
        steps, channels = signal.shape
        if channels < 2:
            raise ValueError("needs the ambient as the first channel, and at least one more")
        return replace(signal, shape=(steps, channels - 1))

    def design(self, signal: Signal, examples: Iterable[Integers]) -> SubtractAmbient:
        return SubtractAmbient()
