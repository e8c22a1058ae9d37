"""What a monitor says when it has no verdict to give."""

from enum import IntEnum
from typing import Literal

Status = Literal["ok", "no_verdict", "sensor_fault"]


class Reason(IntEnum):
    """Why there is no verdict. The firmware sends these numbers: add new ones at the end."""

    NONE = 0
    TOO_FEW_SAMPLES = 1
    LOST_SYNC = 2
    CLIPPED = 3
    STUCK = 4
    NO_REFERENCE = 5
    OUT_OF_RANGE = 6
    UNCERTAIN = 7
    NETWORK_FAILED = 8
    """Only firmware can give this."""

    @property
    def status(self) -> Status:
        if self is Reason.NONE:
            return "ok"
        return "sensor_fault" if self in (Reason.CLIPPED, Reason.STUCK) else "no_verdict"

    @property
    def explanation(self) -> str:
        return _EXPLANATIONS[self]


_EXPLANATIONS = {
    Reason.NONE: "",
    Reason.TOO_FEW_SAMPLES: "the samples end before one record is complete",
    Reason.LOST_SYNC: "a start-of-period mark came early, late or not at all",
    Reason.CLIPPED: "a channel reached the end of the ADC's range",
    Reason.STUCK: "a channel barely changes",
    Reason.NO_REFERENCE: "the monitor needs a reference taken from the same unit when new",
    Reason.OUT_OF_RANGE: "the signal lies outside the range that the monitor was trained on",
    Reason.UNCERTAIN: "two classes score too nearly the same",
    Reason.NETWORK_FAILED: "a CMSIS-NN function refused a layer",
}
