"""What a file does not state about its own arrangement, and so its user must."""

from typing import Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from drivewatch.host.settings import Settings


class Layout(Settings):
    columns: list[str] = Field(default_factory=list)
    """A name for each column of numbers, in place of any that the file gives. `time_ms` or the like makes it time."""
    files: list[str] = Field(default_factory=list)
    """Patterns for the files that together make one capture, where that is a folder with a file for each sensor."""
    rows: Literal["samples", "channels", "cycles"] = "samples"
    """What a row is. Cycles are consecutive stretches of a single channel, with no pause between them."""
    columns_are_runs: bool = False
    """Each column is a separate run of a single channel, with a gap before the next."""
    decimal: Literal[".", ","] | None = None
    missing: Literal["refuse", "gap"] = "refuse"
    """What an empty or non-finite value in a monitor's channel means."""
    ignore_time: bool = False
    """The samples are evenly spaced, whatever their stamps say."""
    interpolate_hz: PositiveFloat | None = None
    """Joins samples at uneven times by straight lines, however far apart, and samples those at this rate."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.columns_are_runs and self.rows != "samples":
            raise ValueError("columns_are_runs needs rows that are samples")
        return self


AS_STATED = Layout()
