"""The recipe's [data]: where labelled records come from, and how they are split."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
)
from pydantic import model_validator as validator

from drivewatch.host.captures.layout import Layout
from drivewatch.host.settings import BesideRecipe, Settings
from drivewatch.host.settings.plugin import Plugin

Part = Literal["train", "validation", "test"]
PARTS: tuple[Part, ...] = get_args(Part)
PATH_FIELD = re.compile(r"\{([^{}/]+)\}")
IGNORE = "ignore"
"""The label of a stretch that is left out."""

Share = Annotated[float, Field(gt=0, lt=1)]
Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-fA-F]{64}$", to_lower=True)]
Group = Annotated[str, BeforeValidator(lambda name: str(name) if isinstance(name, int | float) else name)]


class Rule(Settings):
    """Assigns labels, conditions or a rate to the captures that match one of its patterns."""

    files: list[str] = Field(default_factory=list)
    """The rule applies to files whose name matches one of these patterns. A pattern with slashes also matches
    folders."""
    channels: list[str] = Field(default_factory=list)
    """It applies to captures with a channel whose name matches one of these patterns."""
    values: list[str] = Field(default_factory=list)
    """It applies to stretches whose value of `data.label_column` matches one of these patterns."""
    rate_hz: PositiveFloat | None = None
    """The sample rate of matching captures that state none."""
    labels: dict[str, str] = Field(default_factory=dict)
    """The class to assign, by head."""
    conditions: dict[str, str] = Field(default_factory=dict)
    """The conditions to assign, such as `group`."""
    skip_s: NonNegativeFloat = 0
    """The seconds to leave out at the start, while the machine settles."""


class Stretch(Settings):
    """Labels a stretch of each capture. Rows outside all stretches keep the label that they would have had."""

    label: Annotated[str, Field(min_length=1)]
    """A class, `ignore`, or a text with fields of `data.paths` in braces, such as `short_{phase}`."""
    start: int = 0
    """The first row, counted from 0. A negative number counts back from the end."""
    stop: int | None = None
    """The row after the last. By default the stretch lasts to the end."""
    start_s: Annotated[float, Field(ge=-1e12, le=1e12)] = 0
    """The start in seconds of samples, in place of `start`."""
    stop_s: Annotated[float, Field(ge=-1e12, le=1e12)] | None = None
    """The end in seconds of samples, in place of `stop`."""
    files: list[str] = Field(default_factory=lambda: ["*"])
    """The stretch applies to files whose name matches one of these patterns."""

    @validator(mode="after")
    def _has_rows(self) -> Self:
        if (self.start and self.start_s) or None not in (self.stop, self.stop_s):
            raise ValueError("gives an end both as a row and in seconds; give one of them")
        for start, stop in (self.start, self.stop), (self.start_s, self.stop_s):
            if stop is not None and (stop == 0 or (stop <= start and (start < 0) == (stop < 0))):
                raise ValueError(
                    f"stops at {stop:g}, which is not after its start; leave out the stop to reach the end"
                )
        return self


class Download(Settings):
    """A public data set: one file or archive, or several files below one address."""

    url: Annotated[str, Field(pattern=r"^https?://\S+$")]
    """The address of one file or archive, or the common prefix of `files`."""
    sha256: Sha256 | None = None
    """The SHA-256 of that one file."""
    files: dict[str, Sha256] = Field(default_factory=dict)
    """The SHA-256 of each path below `url`. The files are saved in one folder."""
    max_bytes: PositiveInt = 4 << 30
    """The limit on the total size, both packed and unpacked."""

    @validator(mode="after")
    def _names_its_files(self) -> Self:
        if bool(self.sha256) == bool(self.files):
            raise ValueError("needs either sha256, or files with the SHA-256 of each")
        if len({PurePosixPath(path).name for path in self.files}) < len(self.files):
            raise ValueError("two of the files have the same name")
        return self


class Variation(Settings):
    """The largest random changes that augmentation makes to a training window."""

    gain: Annotated[float, Field(ge=0, le=1)] = 0
    """Windows are scaled about their mean by up to e to this power: 0.1 is about 10 % either way."""
    speed: Annotated[float, Field(ge=0, le=0.25)] = 0
    """Windows are stretched or squeezed in time by up to this share."""
    bandwidth: Annotated[float, Field(gt=0, le=1)] = 1
    """Half of the windows pass a low-pass filter, whose corner is down to this share of half the sample rate."""
    noise: Annotated[float, Field(ge=0, le=1)] = 0
    """Half of the windows get white noise of up to this share of each channel's standard deviation."""
    hum: Annotated[float, Field(ge=0, le=10)] = 0
    """A quarter of the windows get a tone of any frequency, as from the mains or the PWM. Its amplitude is up to this
    many times each channel's standard deviation."""
    mismatch: Annotated[float, Field(ge=0, le=0.25)] = 0
    """Each channel gets its own gain error of up to this share, and an offset of up to this share of its standard
    deviation."""


class Data(Settings):
    folder: BesideRecipe | None = None
    """The folder of captures, relative to the recipe."""
    download: Download | None = None
    """A public data set to fetch."""
    simulator: Plugin | None = None
    """A `Simulator` subclass, given by `source` and `settings` as for `network`."""
    augment: dict[str, Any] = Field(default_factory=dict)
    """Simulator settings that override its own for training and validation, but not for the test."""
    manifest: str = "labels.csv"
    """The manifest's file name."""
    files: Annotated[list[str], Field(min_length=1)] = Field(default_factory=lambda: ["*"])
    """Patterns for the captures to use, in a folder without a manifest."""
    ignore: list[str] = Field(default_factory=list)
    """Patterns for files and folders to leave out, also where a manifest lists them."""
    layout: Layout = Layout()
    """What the capture files do not state themselves."""
    paths: str = ""
    """A pattern for the end of each path, such as `{fault}/*_{run}.csv`. A field with a head's name gives its class,
    and any other field gives a condition."""
    label_column: str = ""
    """A column whose value changes over time. Each stretch of one value is a recording, and a value that names a class
    is its label. The name may be a pattern, such as `*-FAULT`."""
    label_file: str = ""
    """The file that holds the label column, if the capture does not. Each row covers an equal number of samples."""
    sequence: list[str] = Field(default_factory=list)
    """An alternative to the label column: the values of equally long stretches of each capture, in order."""
    stretches: list[Stretch] = Field(default_factory=list)
    """Stretches of each capture that have a label of their own, or are ignored."""
    rules: list[Rule] = Field(default_factory=list)
    """Rules that assign labels, conditions or a rate to matching captures. An earlier rule wins over a later one."""
    captured_hz: list[PositiveFloat] = Field(default_factory=list)
    """The rates of the captures, where those are not simply the sensor's or a rule's. A capture that states no rate is
    then refused, and not read at the sensor's rate. A bundle fills this in from its training data."""
    otherwise: dict[str, str] = Field(default_factory=dict)
    """The default class for each head."""
    otherwise_in: list[str] = Field(default_factory=lambda: ["*"])
    """Patterns for the folders in which that default holds; `.` is the top. A capture elsewhere needs a label."""
    split_by: Literal["auto", "group", "recording", "time"] = "auto"
    """The unit of the split. `group` and `recording` insist on that unit for the test, and `time` divides recordings
    for every part that you do not name."""
    group_by: str = "group"
    """The condition whose values are the groups."""
    test_groups: list[Group] = Field(default_factory=list)
    """The groups to hold out for the test. By default they are drawn."""
    validation_groups: list[Group] = Field(default_factory=list)
    """The groups to hold out for validation."""
    validation: Share = 0.15
    """The share of the groups, recordings or time that is held out for validation."""
    test: Share = 0.15
    """The share that is held out for the test."""
    gap_records: NonNegativeInt = 1
    """The number of training records left unused between the parts of a split by time."""
    overlap: Annotated[int, Field(ge=1, le=64)] = 1
    """The number of windows in which each training sample lies."""
    vary: Variation | None = None
    """Augmentation: random changes to the training windows."""
    harden: Variation | None = None
    """Larger changes, to a second copy of the training windows. The network learns from these too, but they do not
    count as familiar, so it is still right where the refusal of unfamiliar input sets in."""

    @property
    def named_groups(self) -> dict[str, Part]:
        named: dict[Part, list[str]] = {"validation": self.validation_groups, "test": self.test_groups}
        return {name: part for part, names in named.items() for name in names}

    def span(self, part: Part | None, total: int) -> slice:
        """The part's share of `total` things in a row."""
        train = int(total * round(1 - self.validation - self.test, 9))
        validation = train + int(total * self.validation)
        spans = {"train": (0, train), "validation": (train, validation), "test": (validation, total), None: (0, total)}
        return slice(*spans[part])

    @validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("validation and test leave nothing to train on")
        if self.augment and self.simulator is None:
            raise ValueError("augment needs a simulator")
        if not self.label_column and (self.label_file or (not self.sequence and any(r.values for r in self.rules))):
            raise ValueError("label_file, and a rule's values, need a label_column")
        if self.label_column and self.sequence:
            raise ValueError("sequence takes the place of label_column; give one of them")
        if both := set(self.test_groups) & set(self.validation_groups):
            raise ValueError(f"{', '.join(sorted(both))} is in both test_groups and validation_groups")
        if self.paths and not PATH_FIELD.search(self.paths):
            raise ValueError("paths names no field in braces, as in {fault}/*_{run}.csv")
        named = {name for stretch in self.stretches for name in PATH_FIELD.findall(stretch.label)}
        if unknown := sorted(named - set(PATH_FIELD.findall(self.paths))):
            raise ValueError(f"a stretch's label names the field {unknown[0]}, which paths does not have")
        return self
