"""Labelled records for one part of the split, from the recipe's simulator or from a folder of captures."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from drivewatch.codegen.errors import InputError
from drivewatch.host.captures.readers import READERS, read_capture
from drivewatch.host.captures.sampling import matching_rules, to_stream
from drivewatch.host.frontend.average import Average
from drivewatch.host.frontend.chain import Frontend
from drivewatch.host.frontend.stage import Integers, Record
from drivewatch.host.manifest import MANIFEST, PARTS, Entry, Part, read_manifest
from drivewatch.host.monitor import Stream, commission
from drivewatch.host.progress import progress
from drivewatch.host.recipe import Recipe
from drivewatch.host.simulator import Case, Simulator

BATCH_VALUES = 1 << 19
"""Of the network's input in one batch, which bounds the memory that the stages and the interpreter need."""


@dataclass(frozen=True)
class Recording:
    stream: Stream
    classes: list[int]
    reference: Integers | None
    drawn: Record | None = None
    """Of a simulated long average, in place of the stream's records. The stream is then a condensed stand-in."""


Loader = Callable[[], Recording]


@dataclass(frozen=True)
class Dataset:
    """Records as the acquisition gives them. The first axis of each array counts them."""

    values: Integers
    references: Integers | None
    reasons: NDArray[np.uint8]
    classes: NDArray[np.int64]
    """[records, heads]."""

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
    rows = []
    for load in progress(_captured(recipe, part, folder) if folder else simulated(recipe, part), "Reading"):
        recording = load()
        for offset in offsets:
            stream = recording.stream.cut(offset, len(recording.stream.counts))
            for record in [recording.drawn] if recording.drawn else stream.records(acquisition):
                values = np.zeros(signal.shape, signal.dtype) if record.values is None else record.values
                rows.append((values, recording.reference, record.reason, recording.classes))
    if not rows:
        raise InputError(
            f"{folder or 'the simulator'} gives no whole record of {acquisition.record_samples} samples for the "
            f"{part or 'whole'} set; add data, or change the split"
        )
    records, references, reasons, classes = zip(*rows, strict=True)
    stacked = np.stack(references) if recipe.needs_reference else None
    return Dataset(np.stack(records), stacked, np.array(reasons, np.uint8), np.array(classes))


def simulator_of(recipe: Recipe, part: Part | None = None) -> Simulator:
    if recipe.data.simulator is None:
        raise InputError(f"{recipe.name} has no simulator, as it learns from recordings; name their folder with --data")
    settings = recipe.data.simulator.settings | (recipe.data.augment if part in ("train", "validation") else {})
    return recipe.data.simulator.model_copy(update={"settings": settings}).create(Simulator)  # type: ignore[type-abstract]


def case_indices(recipe: Recipe, part: Part | None) -> list[int]:
    """The simulator's cases in `part`, in a seeded order."""
    order = np.random.default_rng(recipe.seed).permutation(len(simulator_of(recipe)))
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
        return Recording(stream(case.samples), classes, latest[1])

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


def _captured(recipe: Recipe, part: Part | None, folder: Path) -> list[Loader]:
    acquisition = recipe.acquisition.design(recipe.sensor)

    @cache
    def reference(name: str) -> Integers:
        return commission(acquisition, to_stream(read_capture(folder / name), recipe), str(folder / name))

    def load(entry: Entry) -> Recording:
        capture = read_capture(folder / entry.file)
        ruled = {head: name for rule in matching_rules(capture, recipe)[::-1] for head, name in rule.labels.items()}
        classes = _classes(recipe, ruled | entry.labels, f"{capture.path}, by the recipe's rules or a {MANIFEST}")
        if recipe.needs_reference and not entry.reference:
            raise InputError(f"{capture.path} has no reference; name one in the reference column of {MANIFEST}")
        stream = to_stream(capture, recipe)
        if entry.part is None:
            span = _span(recipe, part, len(stream.counts))
            stream = stream.cut(span.start, span.stop)
        return Recording(stream, classes, reference(entry.reference) if recipe.needs_reference else None)

    entries = capture_entries(recipe, folder)
    if recipe.data.split_by == "recording":
        entries = [replace(entry, part=entry.part or _drawn_part(recipe, folder / entry.file)) for entry in entries]
    return [partial(load, entry) for entry in entries if part is None or entry.part in (part, None)]


def capture_entries(recipe: Recipe, folder: Path) -> list[Entry]:
    """Those of the folder's manifest, or else every capture in and below it, without labels."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    if (folder / MANIFEST).is_file():
        return read_manifest(folder, recipe)
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.suffix.lower() in READERS)
    if not (visible := sorted(path for path in paths if not any(name.startswith(".") for name in path.parts))):
        raise InputError(f"{folder} holds no captures ({', '.join(READERS)})")
    return [Entry(path.as_posix()) for path in visible]


def _drawn_part(recipe: Recipe, path: Path) -> Part:
    """Drawn from the file's content, so that renaming it, or adding others, never moves it across the split."""
    with path.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").digest()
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
