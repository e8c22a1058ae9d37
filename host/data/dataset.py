"""Labelled records for one part of the split, from the recipe's simulator or from a folder of captures."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drivewatch.codegen.errors import InputError
from drivewatch.host.captures.sampling import to_streams, unbroken
from drivewatch.host.data.audit import audit
from drivewatch.host.data.augment import varied
from drivewatch.host.data.cases import case_indices, describe_cases, simulator_of
from drivewatch.host.data.conventions import conventions_of, read_reference, with_conventions
from drivewatch.host.data.download import downloaded
from drivewatch.host.data.labels import Labelled, read_labelled
from drivewatch.host.data.split import describe_split, split_recordings, streams_in
from drivewatch.host.frontend.acquisition import Acquisition, Record, Stream
from drivewatch.host.frontend.average import Average
from drivewatch.host.frontend.chain import Frontend
from drivewatch.host.frontend.machine import Machine, encode_facts, stacked
from drivewatch.host.frontend.reasons import Reason
from drivewatch.host.frontend.signal import Integers
from drivewatch.host.frontend.stage import batch_records
from drivewatch.host.progress import progress
from drivewatch.host.recipe import Recipe
from drivewatch.host.recipe.data import PARTS, Part
from drivewatch.host.simulator import Case


@dataclass(frozen=True)
class Recording:
    stream: Stream
    classes: list[int]
    reference: Integers | None
    drawn: Record | None = None
    """The record of a simulated long average. It replaces those of the stream, which is then a condensed stand-in."""
    conditions: dict[str, str] = field(default_factory=dict)
    phases: dict[str, float] = field(default_factory=dict)
    name: str = ""
    stands_for_s: float | None = None
    """The duration of the average that `drawn` stands for."""
    follows_gap: bool = False
    """It continues the recording before it, after a gap."""
    hardening: Stream | None = None
    """A simulated case's further samples, which training learns but does not count as familiar."""


Loader = Callable[[], Recording]
Watcher = Callable[[Recording], None]


@dataclass(frozen=True)
class Origin:
    """The records of one recording, which follow one start of the monitor."""

    records: slice
    ends_s: NDArray[np.float64]
    conditions: dict[str, str]
    phases: dict[str, float]
    name: str = ""
    """The recording's name, which is empty for a simulated case."""
    follows_gap: bool = False


@dataclass(frozen=True)
class Dataset:
    """Records as the acquisition gives them. The first axis of each array counts them."""

    values: Integers
    references: Integers | None
    reasons: NDArray[np.uint8]
    classes: NDArray[np.int64]
    """The index of each record's class, as [records, heads]."""
    origins: tuple[Origin, ...] = field(default=(), kw_only=True)
    """The recordings that the records come from. Indexing a data set drops them."""
    machines: Sequence[Machine] = field(default=(), kw_only=True)
    """The facts of each record's machine, or none at all if the recipe takes none."""

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, which: slice | Integers) -> "Dataset":
        references = None if self.references is None else self.references[which]
        machines = [self.machines[at] for at in np.arange(len(self))[which]] if self.machines else ()
        return Dataset(self.values[which], references, self.reasons[which], self.classes[which], machines=machines)

    def apply(self, frontend: Frontend) -> tuple[dict[str, Integers], NDArray[np.uint8]]:
        return frontend.apply(self.values, self.references, self.reasons, stacked(self.machines))

    def through(
        self, frontend: Frontend, recipe: Recipe, description: str
    ) -> Iterator[tuple[dict[str, Integers], NDArray[np.uint8]]]:
        """What `Frontend.apply` gives, batch after batch."""
        size = batch_records(recipe.signals.values())
        for start in progress(range(0, len(self), size), description):
            yield self[start : start + size].apply(frontend)

    def output_of(self, frontend: Frontend, recipe: Recipe) -> tuple[Integers, NDArray[np.uint8]]:
        """What the last of some stages gives for all the records, and their reasons."""
        batches = [([*given.values()][-1], reasons) for given, reasons in self.through(frontend, recipe, "Features")]
        return np.concatenate([lines for lines, _ in batches]), np.concatenate([reasons for _, reasons in batches])


def data_folder(recipe: Recipe, folder: Path | None = None) -> Path | None:
    """`folder`, or else the recipe's own folder, or else its download. None means that its simulator gives the data."""
    if named := folder or recipe.data.folder:
        return Path(named)
    return downloaded(recipe.data.download) if recipe.data.download else None


def recordings(recipe: Recipe, part: Part | None, folder: Path | None = None) -> Iterator[Recording]:
    """The recordings of one part, or of all if `part` is None. `folder` takes the place of the recipe's own data."""
    if not (folder := data_folder(recipe, folder)):
        made = (load() for load in progress(simulated(recipe, part), "Reading"))
        # An anomaly monitor never learns from a fault.
        return (each for each in made if part in ("test", None) or not recipe.is_anomaly(each.classes))
    labelled = read_labelled(recipe, folder)
    return captured(
        recipe, part, folder, split_recordings(recipe, labelled).parts if part else dict.fromkeys(labelled, ())
    )


def load_dataset(
    recipe: Recipe, part: Part | None, folder: Path | None = None, watch: Watcher | None = None
) -> Dataset:
    """The records of `recordings`. `watch` is shown each recording."""
    return dataset_of(recipe, recordings(recipe, part, folder), part, watch)


def load_parts(
    recipe: Recipe, folder: Path | None = None, watch: Watcher | None = None
) -> tuple[dict[Part, Dataset], dict[str, Any]]:
    """Each part's records, and the data's source, split and account. `watch` is shown each recording of the test."""

    def parts_of(source: Callable[[Part], Iterable[Recording]]) -> dict[Part, Dataset]:
        return {part: dataset_of(recipe, source(part), part, watch if part == "test" else None) for part in PARTS}

    if not (folder := data_folder(recipe, folder)):
        method = describe_cases(recipe)
        return parts_of(partial(recordings, recipe)), {"data": "simulated", "split": {"method": method}}
    labelled = read_labelled(recipe, folder)
    split = split_recordings(recipe, labelled)
    source = {"data": "captures", "split": describe_split(recipe, labelled, split)}
    source["account"] = audit(recipe, folder, labelled, split)
    return parts_of(partial(captured, recipe, folder=folder, parts=split.parts)), source


def captured(
    recipe: Recipe, part: Part | None, folder: Path, parts: Mapping[Labelled, Iterable[Part]]
) -> Iterator[Recording]:
    """The captured recordings of one part. `parts` maps each recording to the parts that it lies in."""
    learner = recipe.learner

    @cache
    def reference(name: str, rate_hz: float | None) -> Integers | None:
        if not (learner and name):
            return None
        capture = read_reference(recipe, folder / name, rate_hz)
        settled = with_conventions(recipe, conventions_of(recipe, [each.stated for each in parts if each.stated]))
        return learner.learn(unbroken(to_streams(capture, settled), recipe), str(capture.path))[0]

    for each, own in parts.items():
        streams = streams_in(recipe, each, set(own), part) if part else each.streams
        for at, stream in enumerate(unbroken(streams, recipe)):
            when_new = reference(each.entry.reference, each.entry.rate_hz)
            yield Recording(
                stream, each.classes, when_new, conditions=each.conditions, name=each.name, follows_gap=at > 0
            )


def dataset_of(
    recipe: Recipe, recordings: Iterable[Recording], part: Part | None = None, watch: Watcher | None = None
) -> Dataset:
    """Cuts recordings into records. Only those of the training part overlap and are augmented."""
    acquisition = recipe.acquisition.design(recipe.sensor)
    signal = recipe.signals[acquisition.kind]
    rows: list[tuple[Integers, Integers | None, int, list[int]]] = []
    machines: list[Machine] = []
    origins, blank = [], np.zeros(signal.shape, signal.dtype)
    random = np.random.default_rng(recipe.seed)
    for recording in recordings:
        if watch:
            watch(recording)
        streams: Iterable[tuple[Stream, Reason]] = [(recording.stream, Reason.NONE)]
        if part == "train":
            streams = _overlapping(recipe, acquisition, recording, random)
        for stream, reason in streams:
            if found := [recording.drawn] if recording.drawn else list(stream.records(acquisition)):
                ends_s = np.array([record.end for record in found]) / recipe.sensor.rate_hz
                span = slice(len(rows), len(rows) + len(found))
                origins.append(
                    Origin(span, ends_s, recording.conditions, recording.phases, recording.name, recording.follows_gap)
                )
            for record in found:
                values = blank if record.values is None else record.values
                rows.append((values, recording.reference, record.reason or reason, recording.classes))
                machines += [record.machine or stream.machine] if recipe.facts or record.machine else []
    if not rows:
        raise InputError(
            f"too little data: there is no whole record of {acquisition.record_samples} samples for the "
            f"{part or 'whole'} set; add longer recordings, shorten the record, or change the split"
        )
    records, references, reasons, classes = zip(*rows, strict=True)
    if len(given := {each is not None for each in references}) > 1:
        raise InputError("only some recordings have a reference; name one for each, or for none")
    return Dataset(
        np.array(records),
        np.stack(references) if True in given else None,
        np.array(reasons, np.uint8),
        np.array(classes),
        origins=tuple(origins),
        machines=machines,
    )


def _overlapping(
    recipe: Recipe, acquisition: Acquisition, recording: Recording, random: np.random.Generator
) -> Iterator[tuple[Stream, Reason]]:
    """Yields the copies of a training recording. Those that only harden the monitor are marked as unfamiliar."""
    length, data, stream = acquisition.record_samples, recipe.data, recording.stream
    if recording.hardening:
        yield recording.hardening, Reason.UNFAMILIAR
    for offset in np.unique(np.arange(data.overlap) * length // data.overlap):
        later = stream.cut(offset, len(stream.counts))
        for each in varied(later, data.vary, length, acquisition.max_count, random) if data.vary else [later]:
            yield each, Reason.NONE
        for each in varied(later, data.harden, length, acquisition.max_count, random) if data.harden else []:
            yield each, Reason.UNFAMILIAR


def simulated(recipe: Recipe, part: Part | None) -> list[Loader]:
    simulator, record = simulator_of(recipe, part), case_recorder(recipe)

    def load(index: int) -> Recording:
        case = simulator.case(index, recipe.sensor.rate_hz, recipe.seed)
        if recipe.needs_own_references and case.reference is None:
            raise InputError(f"{recipe.name} subtracts a reference, but its simulator gives none")
        return record(case, f"simulated case {index}")

    return [partial(load, index) for index in case_indices(recipe, part)]


def case_recorder(recipe: Recipe) -> Callable[[Case, str], Recording]:
    """A function that digitizes a case and commissions its unit. Its second argument names the case in errors."""
    acquisition, learner = recipe.acquisition.design(recipe.sensor), recipe.learner
    latest: tuple[object, Integers | None] = (None, None)

    def stream(samples: NDArray[np.float32], case: Case) -> Stream:
        if samples.shape[1:] != (len(recipe.sensor.channels),):
            raise InputError(f"the simulator gives {samples.shape}, not samples by {', '.join(recipe.sensor.channels)}")
        machine = encode_facts(recipe.facts, case.conditions)
        return Stream(recipe.sensor.digitize(samples), acquisition.marks(len(samples)), machine=machine)

    def recording(case: Case, name: str) -> Recording:
        nonlocal latest
        classes = _classes(recipe, case.labels, name)
        if case.long_average:
            record, reference = drawn_records(recipe, case)
            condensed = stream(case.condensed(recipe.sensor.rate_hz).samples, case)
            return Recording(condensed, classes, reference, record, stands_for_s=case.long_average.seconds)
        if learner and case.reference is not None and case.reference is not latest[0]:
            latest = case.reference, learner.learn([stream(case.reference, case)], "the simulated new unit")[0]
        reference = None if case.reference is None else latest[1]
        hardening = None if case.hardening is None else stream(case.hardening, case)
        samples = stream(case.samples, case)
        return Recording(samples, classes, reference, None, case.conditions, case.phases, hardening=hardening)

    return recording


def drawn_records(recipe: Recipe, case: Case) -> tuple[Record, Integers | None]:
    """The record and the reference of a case that stands for a long average."""
    acquisition, sensor, long = recipe.acquisition.design(recipe.sensor), recipe.sensor, case.long_average
    if long is None or not isinstance(acquisition, Average) or len(case.samples) != acquisition.cycle_samples:
        raise InputError("a simulated long average needs the acquisition `average`, and one cycle of samples")
    random, periods_hz = (
        np.random.default_rng(long.seed),
        sensor.rate_hz * acquisition.cycle_periods / len(case.samples),
    )

    def draw(samples: NDArray[np.float32], seconds: float) -> Record:
        counts = sensor.exact_counts(samples.astype(float))
        return acquisition.drawn(counts, long.noise * sensor.counts_per_unit, seconds * periods_hz, random)

    record = draw(case.samples, long.seconds)
    return record, None if case.reference is None else draw(case.reference, long.reference_seconds).values


def _classes(recipe: Recipe, labels: dict[str, str], origin: str) -> list[int]:
    try:
        return recipe.class_indices(labels)
    except ValueError as error:
        raise InputError(f"{origin}: {error}") from error
