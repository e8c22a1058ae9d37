"""Labelled records for one part of the split, from the recipe's simulator or from a folder of captures."""

import hashlib
import tomllib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import accumulate
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from drivewatch.codegen.errors import InputError
from drivewatch.host.captures.capture import Capture
from drivewatch.host.captures.readers import READERS, list_captures, read_capture
from drivewatch.host.captures.sampling import capture_rate_hz, matching_rules, to_stream, to_streams, unbroken
from drivewatch.host.frontend.average import Average
from drivewatch.host.frontend.chain import Frontend
from drivewatch.host.frontend.stage import BATCH_VALUES, Integers, Record
from drivewatch.host.manifest import MANIFEST, PARTS, Entry, Part, read_manifest
from drivewatch.host.monitor import Stream, commission
from drivewatch.host.progress import progress
from drivewatch.host.recipe import Recipe
from drivewatch.host.simulator import Case, Simulator


@dataclass(frozen=True)
class Recording:
    stream: Stream
    classes: list[int]
    reference: Integers | None
    drawn: Record | None = None
    """Of a simulated long average, in place of the stream's records. The stream is then a condensed stand-in."""
    conditions: dict[str, str] = field(default_factory=dict)
    phases: dict[str, float] = field(default_factory=dict)


Loader = Callable[[], Recording]


@dataclass(frozen=True)
class Origin:
    """The records of one recording, which follow one start of the monitor."""

    records: slice
    ends_s: NDArray[np.float64]
    conditions: dict[str, str]
    phases: dict[str, float]


@dataclass(frozen=True)
class Dataset:
    """Records as the acquisition gives them. The first axis of each array counts them."""

    values: Integers
    references: Integers | None
    reasons: NDArray[np.uint8]
    classes: NDArray[np.int64]
    """[records, heads]."""
    origins: tuple[Origin, ...] = field(default=(), kw_only=True)
    """A selection of records has none."""

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, which: slice | Integers) -> "Dataset":
        references = None if self.references is None else self.references[which]
        return Dataset(self.values[which], references, self.reasons[which], self.classes[which])

    def through(
        self, frontend: Frontend, recipe: Recipe, description: str
    ) -> Iterator[tuple[dict[str, Integers], NDArray[np.uint8]]]:
        """What `Frontend.apply` gives, batch after batch."""
        size = max(BATCH_VALUES // int(np.prod(recipe.network_input.shape)), 1)
        for start in progress(range(0, len(self), size), description):
            batch = self[start : start + size]
            yield frontend.apply(batch.values, batch.references, batch.reasons)


def load_dataset(recipe: Recipe, part: Part | None, folder: Path | None = None) -> Dataset:
    """`part` None takes everything. A folder takes the place of the simulator."""
    acquisition = recipe.acquisition.design(recipe.sensor)
    signal = recipe.signals[acquisition.kind]
    overlap = recipe.data.overlap if part == "train" else 1
    offsets = np.unique(np.arange(overlap) * acquisition.record_samples // overlap)
    rows: list[tuple[Integers, Integers | None, int, list[int]]] = []
    origins, blank = [], np.zeros(signal.shape, signal.dtype)
    for recording in _recordings(recipe, part, folder):
        for offset in offsets:
            stream = recording.stream.cut(offset, len(recording.stream.counts))
            if found := [recording.drawn] if recording.drawn else list(stream.records(acquisition)):
                ends_s = np.array([record.end for record in found]) / recipe.sensor.rate_hz
                span = slice(len(rows), len(rows) + len(found))
                origins.append(Origin(span, ends_s, recording.conditions, recording.phases))
            for record in found:
                values = blank if record.values is None else record.values
                rows.append((values, recording.reference, record.reason, recording.classes))
    if not rows:
        raise InputError(
            f"{folder or 'the simulator'} gives no whole record of {acquisition.record_samples} samples for the "
            f"{part or 'whole'} set; add data, or change the split"
        )
    records, references, reasons, classes = zip(*rows, strict=True)
    stacked = np.stack(references) if recipe.needs_reference else None
    return Dataset(np.array(records), stacked, np.array(reasons, np.uint8), np.array(classes), origins=tuple(origins))


def _recordings(recipe: Recipe, part: Part | None, folder: Path | None) -> Iterator[Recording]:
    """An anomaly monitor never learns from a fault."""
    made = _captured(recipe, part, folder) if folder else (go() for go in progress(simulated(recipe, part), "Reading"))
    return (each for each in made if part in ("test", None) or not _is_anomaly(recipe, each.classes))


def _is_anomaly(recipe: Recipe, classes: list[int]) -> bool:
    return recipe.finds_anomalies and any(classes)


def simulator_of(recipe: Recipe, part: Part | None = None) -> Simulator:
    if recipe.data.simulator is None:
        raise InputError(f"{recipe.name} has no simulator, as it learns from recordings; name their folder with --data")
    settings = recipe.data.simulator.settings | (recipe.data.augment if part in ("train", "validation") else {})
    return recipe.data.simulator.model_copy(update={"settings": settings}).create(Simulator)  # type: ignore[type-abstract]


def with_simulator(recipe: Recipe, changes: Sequence[str]) -> Recipe:
    """Each change is a line of TOML that replaces one of the simulator's settings."""
    simulator_of(recipe)
    assert recipe.data.simulator
    try:
        settings = recipe.data.simulator.settings | tomllib.loads("\n".join(changes))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"a change must be KEY=VALUE in TOML, such as 'levels=[0.1, 0.2]': {error}") from error
    simulator = recipe.data.simulator.model_copy(update={"settings": settings})
    return recipe.model_copy(update={"data": recipe.data.model_copy(update={"simulator": simulator})})


def case_indices(recipe: Recipe, part: Part | None) -> list[int]:
    """The simulator's cases in `part`, in a seeded order."""
    order = np.random.default_rng(recipe.seed).permutation(len(simulator_of(recipe, part)))
    return order[_span(recipe, part, len(order))].tolist()


def simulated(recipe: Recipe, part: Part | None) -> list[Loader]:
    simulator, acquisition = simulator_of(recipe, part), recipe.acquisition.design(recipe.sensor)
    latest: tuple[object, Integers | None] = (None, None)

    def stream(samples: NDArray[np.float32]) -> Stream:
        if samples.shape[1:] != (len(recipe.sensor.channels),):
            raise InputError(f"the simulator gives {samples.shape}, not samples by {', '.join(recipe.sensor.channels)}")
        return Stream(recipe.sensor.digitize(samples), acquisition.marks(len(samples)))

    def load(index: int) -> Recording:
        nonlocal latest
        case = simulator.case(index, recipe.sensor.rate_hz, recipe.seed)
        classes = _classes(recipe, case.labels, f"simulated case {index}")
        if recipe.needs_reference and case.reference is None:
            raise InputError(f"{recipe.name} subtracts a reference, but its simulator gives none")
        if case.long_average:
            record, reference = drawn_records(recipe, case)
            return Recording(stream(case.condensed(recipe.sensor.rate_hz).samples), classes, reference, record)
        if recipe.needs_reference and case.reference is not None and case.reference is not latest[0]:
            latest = case.reference, commission(acquisition, stream(case.reference), "the simulated new unit")
        return Recording(stream(case.samples), classes, latest[1], None, case.conditions, case.phases)

    return [partial(load, index) for index in case_indices(recipe, part)]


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
        counts = samples.astype(float) * sensor.counts_per_unit
        return acquisition.drawn(counts, long.noise * sensor.counts_per_unit, seconds * periods_hz, random)

    record = draw(case.samples, long.seconds)
    return record, None if case.reference is None else draw(case.reference, long.reference_seconds).values


def _captured(recipe: Recipe, part: Part | None, folder: Path) -> Iterator[Recording]:
    acquisition, layout = recipe.acquisition.design(recipe.sensor), recipe.data.layout

    @cache
    def reference(name: str) -> Integers:
        return commission(acquisition, to_stream(read_capture(folder / name, layout), recipe), str(folder / name))

    entries = capture_entries(recipe, folder)
    if recipe.data.split_by == "recording":
        entries = [replace(entry, part=entry.part or _drawn_part(recipe, folder, entry.file)) for entry in entries]
    # Any file may hold an anomaly, and all of those are for the test.
    every = part is None or (part == "test" and recipe.finds_anomalies)
    for entry in progress([entry for entry in entries if every or entry.part in (part, None)], "Reading"):
        capture = read_capture(folder / entry.file, layout)
        for span, classes, conditions in _labelled_stretches(recipe, folder, entry, capture):
            if recipe.needs_reference and not entry.reference:
                raise InputError(f"{capture.path} has no reference; name one in the reference column of {MANIFEST}")
            streams = to_streams(capture, recipe, span=span)
            if part and not _is_anomaly(recipe, classes):
                streams = _part_of(recipe, part, streams) if entry.part is None else streams * (entry.part == part)
            for stream in unbroken(streams, recipe):
                when_new = reference(entry.reference) if recipe.needs_reference else None
                yield Recording(stream, classes, when_new, conditions=conditions)


def _labelled_stretches(
    recipe: Recipe, folder: Path, entry: Entry, capture: Capture
) -> Iterator[tuple[range, list[int], dict[str, str]]]:
    """Each with its classes and conditions. The manifest wins over a rule, and an earlier rule over a later."""
    for span, value in stretches(recipe, folder, capture):
        rules = matching_rules(capture, recipe, value)[::-1]
        labels = {head: value for head, names in recipe.heads.items() if value in names}
        labels |= {head: name for rule in rules for head, name in rule.labels.items()}
        conditions = {name: text for rule in rules for name, text in rule.conditions.items()}
        where = "" if value is None else f" where {recipe.data.label_column or 'the sequence'} is {value!r}"
        origin = f"{capture.path}{where}, by the recipe's rules or a {MANIFEST}"
        skipped = round(max((rule.skip_s for rule in rules), default=0) * capture_rate_hz(capture, recipe))
        yield span[skipped:], _classes(recipe, labels | entry.labels, origin), conditions | entry.conditions


def stretches(recipe: Recipe, folder: Path, capture: Capture) -> Sequence[tuple[range, str | None]]:
    """Where the recipe's label column or sequence keeps each value; all of the capture if it has neither."""
    if sequence := recipe.data.sequence:
        each, rest = divmod(capture.samples, len(sequence))
        if rest or (recipe.data.layout.columns_are_runs and len(capture.runs()) % len(sequence)):
            raise InputError(
                f"{capture.path} has {capture.samples} samples in {len(capture.runs())} runs, "
                f"which the {len(sequence)} values of data.sequence do not divide evenly"
            )
        return [(range(each * at, each * (at + 1)), value) for at, value in enumerate(sequence)]
    if not recipe.data.label_column:
        return [(range(capture.samples), None)]
    table = read_capture(folder / recipe.data.label_file) if recipe.data.label_file else capture
    found = table.stretches(recipe.data.label_column)
    each, rest = divmod(capture.samples, max(found[-1][0].stop, 1))
    if rest or not each:
        raise InputError(
            f"{capture.path} has {capture.samples} samples, "
            f"which the {found[-1][0].stop} rows of {table.path} do not divide evenly"
        )
    return [(range(each * span.start, each * span.stop), value) for span, value in found]


def _part_of(recipe: Recipe, part: Part, streams: list[Stream]) -> list[Stream]:
    """Of the time that the streams last together."""
    starts = list(accumulate((len(stream.counts) for stream in streams), initial=0))
    span = _span(recipe, part, starts[-1])
    cuts = (
        each.cut(max(span.start - at, 0), max(span.stop - at, 0)) for each, at in zip(streams, starts, strict=False)
    )
    return [stream for stream in cuts if len(stream.counts)]


def capture_entries(recipe: Recipe, folder: Path) -> list[Entry]:
    """Those of the folder's manifest, or else the captures in and below it, without labels."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    if (folder / MANIFEST).is_file():
        return read_manifest(folder, recipe)
    if recipe.data.layout.files:
        return [Entry(".")]
    names = [path.relative_to(folder).as_posix() for path in list_captures(folder, recipe.data.files)]
    if not (entries := [Entry(name) for name in names if name != recipe.data.label_file]):
        wanted = READERS if recipe.data.files == ["*"] else recipe.data.files
        raise InputError(f"{folder} holds no captures ({', '.join(wanted)})")
    return entries


def _drawn_part(recipe: Recipe, folder: Path, name: str) -> Part:
    """Drawn from a file's content, so that renaming it, or adding others, never moves it across the split."""
    if (folder / name).is_file():
        with (folder / name).open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").digest()
    else:
        digest = hashlib.sha256(name.encode()).digest()
    draw = np.random.default_rng([recipe.seed, *digest]).integers(1 << 20)
    return next(part for part in PARTS if draw < _span(recipe, part, 1 << 20).stop)


def _span(recipe: Recipe, part: Part | None, total: int) -> slice:
    train = int(total * round(1 - recipe.data.validation - recipe.data.test, 9))
    validation = train + int(total * recipe.data.validation)
    spans = {"train": (0, train), "validation": (train, validation), "test": (validation, total), None: (0, total)}
    return slice(*spans[part])


def _classes(recipe: Recipe, labels: dict[str, str], origin: str) -> list[int]:
    try:
        return recipe.class_indices(labels)
    except ValueError as error:
        raise InputError(f"{origin}: {error}") from error
