"""Narrows an averaged period, so that any stage for waveforms can take it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from drivewatch.host.frontend.fixed import saturate16
from drivewatch.host.frontend.stage import Flags, Integers, Signal, Stage, StageSettings


@dataclass(frozen=True)
class ToInt16(Stage):
    """A record that saturates is refused."""

    kind: ClassVar[str] = "to_int16"
    shift: int

    def apply(self, values: Integers, reference: Integers | None) -> tuple[Integers, Flags]:
        exact = values.astype(np.int64) + (1 << self.shift >> 1) >> self.shift
        return (limited := saturate16(exact)), (limited != exact).any(axis=(1, 2))


class ToInt16Settings(StageSettings):
    kind: Literal["to_int16"]
    drop_bits: Annotated[int, Field(ge=0, le=15)] = 8
    """With 8 the ADC's whole range fits. Fewer suit the small changes that subtract_reference leaves."""

    def output(self, signal: Signal) -> Signal:
        signal.require_waveform(wide=True)
        if signal.dtype is np.int16:
            raise ValueError("is given int16 already")
        return signal.derived(bits=signal.bits_after(self.drop_bits))

    def design(self, signal: Signal, examples: Iterable[Integers]) -> ToInt16:
        return ToInt16(self.drop_bits)
