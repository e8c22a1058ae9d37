"""The recipe's [data]: where labelled records come from, and how they are split."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
)
from pydantic import model_validator as validator

from drivewatch.host.captures.layout import Layout
from drivewatch.host.plugin import Plugin
from drivewatch.host.settings import Settings

Share = Annotated[float, Field(gt=0, lt=1)]


class Rule(Settings):
    """What captures do not state themselves, for those whose name, any channel's name or label matches a pattern."""

    files: list[str] = Field(default_factory=list)
    channels: list[str] = Field(default_factory=list)
    values: list[str] = Field(default_factory=list)
    """Patterns for the value of `data.label_column`."""
    rate_hz: PositiveFloat | None = None
    labels: dict[str, str] = Field(default_factory=dict)
    conditions: dict[str, str] = Field(default_factory=dict)
    skip_s: NonNegativeFloat = 0
    """Leaves out the start, while the machine settles."""


class Data(Settings):
    simulator: Plugin | None = None
    augment: dict[str, Any] = Field(default_factory=dict)
    """Settings of the simulator that replace its own for training and validation, but not for the test."""
    files: Annotated[list[str], Field(min_length=1)] = Field(default_factory=lambda: ["*"])
    """Patterns for the captures to use in a folder without a manifest."""
    layout: Layout = Layout()
    label_column: str = ""
    """A column whose value changes over time. Each stretch of one value is a recording of its own."""
    label_file: str = ""
    """Where that column is, if not in the capture. Each of its rows then stands for equally many samples."""
    sequence: list[str] = Field(default_factory=list)
    """In place of that column: the values that equal stretches of each capture have, in order."""
    rules: list[Rule] = Field(default_factory=list)
    split_by: Literal["recording", "time"] = "recording"
    validation: Share = 0.15
    test: Share = 0.15
    overlap: Annotated[int, Field(ge=1, le=64)] = 1
    """Each training sample lies in this many windows. Validation and test windows never overlap."""

    @validator(mode="after")
    def _leaves_training_data(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("validation and test leave nothing to train on")
        if self.augment and self.simulator is None:
            raise ValueError("augment needs a simulator")
        if not self.label_column and (self.label_file or (not self.sequence and any(r.values for r in self.rules))):
            raise ValueError("label_file, and a rule's values, need a label_column")
        if self.label_column and self.sequence:
            raise ValueError("sequence takes the place of label_column; give one of them")
        return self
