"""A whole monitor in Python, from ADC counts to verdict. The firmware equals it to the bit."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from drivewatch.codegen import interpreter
from drivewatch.codegen.errors import InputError
from drivewatch.codegen.graph import Graph
from drivewatch.host.decision import Argmax
from drivewatch.host.frontend.chain import Frontend
from drivewatch.host.frontend.stage import Acquisition, Integers, Record
from drivewatch.host.recipe import Recipe
from drivewatch.host.status import Reason, Status


@dataclass(frozen=True)
class Stream:
    """What the controller pushes."""

    counts: NDArray[np.int16]
    """[samples, channels]."""
    marks: Integers
    """The indices of the samples that start a period, ascending. Empty where the monitor takes plain windows."""
    periods: int | None = None
    """How many to average into a record, in place of the recipe's default."""

    def records(self, acquisition: Acquisition) -> Iterator[Record]:
        return acquisition.records(self.counts, self.marks, self.periods)

    def first_record(self, acquisition: Acquisition) -> Record:
        return next(self.records(acquisition), Record(None, Reason.TOO_FEW_SAMPLES, len(self.counts)))

    def cut(self, start: int, stop: int) -> "Stream":
        marks = self.marks[(start <= self.marks) & (self.marks < stop)]
        return Stream(self.counts[start:stop], marks - start, self.periods)

    def repeated(self, times: int) -> "Stream":
        """This block, replayed."""
        marks = self.marks + len(self.counts) * np.arange(times)[:, None]
        return Stream(np.tile(self.counts, (times, 1)), marks.ravel(), self.periods)


@dataclass(frozen=True)
class Result:
    reason: Reason
    stages: Mapping[str, Integers] = field(default_factory=dict)
    """Each stage's output by kind, in order, up to and including any stage that refused the record."""
    logits: NDArray[np.int8] | None = None
    """None if the front end refused the record."""
    classes: tuple[int, ...] = ()
    """One for each head if the status is ok, else none."""

    @property
    def status(self) -> Status:
        return self.reason.status


@dataclass(frozen=True)
class Monitor:
    recipe: Recipe
    frontend: Frontend
    graph: Graph
    """One input, time first; one output, the logits of all heads."""
    decision: Argmax

    def run(self, stream: Stream, reference: Integers | None = None) -> Result:
        """The result for the stream's first record."""
        return self.judge(stream.first_record(self.frontend.acquisition), reference)

    def judge(self, record: Record, reference: Integers | None = None) -> Result:
        if record.values is None:
            return Result(record.reason)
        stages = {self.frontend.acquisition.kind: record.values}
        if record.reason:
            return Result(record.reason, stages)
        values = record.values[None]
        for stage in self.frontend.stages:
            values, refused = stage.apply(values, reference)
            stages[stage.kind] = values[0]
            if refused[0]:
                return Result(stage.refusal, stages)
        logits = self.logits(values)
        classes, uncertain = self.decision.apply(logits)
        if uncertain[0]:
            return Result(Reason.UNCERTAIN, stages, logits[0])
        return Result(Reason.NONE, stages, logits[0], tuple(classes[0].tolist()))

    def logits(self, images: Integers) -> NDArray[np.int8]:
        """[records, classes of all heads], for the front end's output."""
        (logits,) = interpreter.run(self.graph, [images.astype(np.int8)[:, None]])
        return logits.reshape(len(images), -1)

    def verdict(self, classes: tuple[int, ...]) -> dict[str, str]:
        """Each head's class by name; empty for no classes."""
        return {head: names[index] for (head, names), index in zip(self.recipe.heads.items(), classes, strict=False)}


def commission(acquisition: Acquisition, stream: Stream, name: str = "the capture") -> Integers:
    """The reference of a new unit: the first record of its stream, which must pass the sensor checks."""
    record = stream.first_record(acquisition)
    if record.values is None or record.reason:
        raise InputError(f"{name} cannot serve as a reference: {record.reason.explanation}")
    return record.values
