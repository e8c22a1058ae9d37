"""A recording as its file states it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import numpy as np

from drivewatch.codegen.errors import InputError
from drivewatch.host.captures.columns import Column, chunks, steady_step
from drivewatch.host.captures.layout import AS_STATED, Layout

Changes = list[tuple[int, str]]
"""A column of text: each sample at which it changes, with the text from there on."""


@dataclass(frozen=True)
class Capture:
    path: Path
    channels: Mapping[str, Column]
    """In the file's own units, without any column of time or index."""
    named: bool
    """If not, the file only has columns in an order, and their names here are their numbers from 1."""
    rate_hz: float | None = None
    units: Mapping[str, str] = field(default_factory=dict)
    gaps: Sequence[int] = ()
    """Each sample that does not follow the one before by one step, ascending."""
    labels: Mapping[str, Changes] = field(default_factory=dict)
    notes: Sequence[str] = ()
    problem: str = ""
    """Why the samples cannot be taken for evenly spaced at any one rate, if they cannot."""
    layout: Layout = AS_STATED

    @property
    def samples(self) -> int:
        """Of the longest channel."""
        return max(map(len, self.channels.values()), default=0)

    @property
    def possible_time(self) -> str | None:
        """The first of several channels, if it climbs steadily from end to end and names and rate do not explain it."""
        name, column = next(iter(self.channels.items()))
        if (self.rate_hz and self.named) or self.layout.ignore_time or len(self.channels) < 2 or len(column) < 16:
            return None
        step, climb = steady_step(column), float(column[-1:][0]) - float(column[:1][0])
        return name if step and climb > 0.99 * step * (len(column) - 1) else None

    def runs(self, span: range | None = None) -> list[range]:
        """The stretches without a gap, of the whole capture or of a part."""
        span = range(self.samples) if span is None else span
        edges = [span.start, *(gap for gap in self.gaps if span.start < gap < span.stop), span.stop]
        return [range(*pair) for pair in pairwise(edges)]

    def stretches(self, name: str) -> list[tuple[range, str]]:
        """Where a column of labels, in text or in numbers, keeps each of its values."""
        if name in self.labels:
            changes = self.labels[name]
        elif name in self.channels:
            column = self.channels[name]
            later = (at + 1 + np.flatnonzero(np.diff(values)) for at, values in chunks(column, overlap=1))
            changes = [(int(at), f"{column[at : at + 1][0]:.15g}") for at in np.concatenate([[0], *later])]
        else:
            raise InputError(f"{self.path} has no column {name!r}, only {', '.join([*self.labels, *self.channels])}")
        return [(range(start, stop), text) for (start, text), (stop, _) in pairwise([*changes, (self.samples, "")])]
