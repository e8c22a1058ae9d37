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
from drivewatch.host.frontend.estimate import ESTIMATED
from drivewatch.host.frontend.stage import ESTIMATES, Acquisition, Integers, Record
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
    """Each stage's output by kind, in order, up to and including any stage but `estimate` that refused."""
    logits: NDArray[np.int8] | None = None
    """None if the front end refused the record."""
    classes: tuple[int, ...] = ()
    """One for each head if the status is ok, else none."""
    estimates: Integers | None = None
    """Each head's, then each channel's standard deviation of them. None unless the record fits the monitor's model."""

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
        values, estimates = record.values[None], None
        outputs: dict[str, Integers] = {}
        for stage in self.frontend.stages:
            given, (reason,) = stage.run(values, reference)
            outputs, values = outputs | given, given[stage.kind]
            if ESTIMATES in given and reason in ESTIMATED:
                estimates = given[ESTIMATES][0]
            if not (reason and ESTIMATES in given):
                stages[stage.kind] = values[0]
            if reason:
                return Result(Reason(reason), stages, estimates=estimates)
        logits = self.logits(values)
        classes, uncertain = self.decision.apply(logits)
        if uncertain[0] or self.frontend.contradicts(outputs, classes)[0]:
            return Result(Reason.UNCERTAIN, stages, logits[0], estimates=estimates)
        return Result(Reason.NONE, stages, logits[0], tuple(classes[0].tolist()), estimates)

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
