"""The captures of a folder, and the labelled recordings in them."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from drivewatch.codegen.errors import InputError
from drivewatch.host.captures.capture import Capture
from drivewatch.host.captures.readers import READERS, find_captures, read_capture
from drivewatch.host.captures.sampling import capture_rate_hz, matching_rules, to_streams
from drivewatch.host.data_settings import PATH_FIELD, Part
from drivewatch.host.manifest import MANIFEST, PART_NAMES, Entry, read_manifest
from drivewatch.host.monitor import Stream
from drivewatch.host.progress import progress
from drivewatch.host.recipe import Recipe

START_SAMPLES = 256


@dataclass(frozen=True, eq=False)
class Labelled:
    """A capture, or one stretch of its label column."""

    name: str
    entry: Entry
    streams: list[Stream]
    classes: list[int]
    conditions: dict[str, str] = field(default_factory=dict)
    fingerprint: str = ""
    """Of its first counts and of all of them, whatever the file's name and format."""

    @property
    def samples(self) -> int:
        return sum(len(stream.counts) for stream in self.streams)


def read_labelled(recipe: Recipe, folder: Path) -> list[Labelled]:
    found = []
    for entry in progress(capture_entries(recipe, folder), "Reading"):
        capture = read_capture(folder / entry.file, recipe.data.layout)
        if recipe.needs_reference and not entry.reference:
            raise InputError(f"{capture.path} has no reference; name one in the reference column of {MANIFEST}")
        for span, value in stretches(recipe, folder, capture):
            skipped, classes, conditions = _described(recipe, entry, capture, value)
            streams = to_streams(capture, recipe, span=span[skipped:])
            name = entry.file if value is None else f"{entry.file} from sample {span.start + 1}"
            found.append(Labelled(name, entry, streams, classes, conditions, _fingerprint(streams)))
    return found


def _fingerprint(streams: Sequence[Stream]) -> str:
    start, whole = hashlib.sha256(streams[0].counts[:START_SAMPLES].tobytes() if streams else b""), hashlib.sha256()
    for stream in streams:
        for channel in stream.counts.T:
            whole.update(channel.tobytes())
    return f"{start.hexdigest()[:12]}-{whole.hexdigest()[:16]}"


def capture_entries(recipe: Recipe, folder: Path) -> list[Entry]:
    """Those of the folder's manifest, or else the captures in and below it, without labels."""
    data = recipe.data
    if not folder.exists():
        raise InputError(f"there is no folder {folder}")
    if (folder / data.manifest).is_file():
        return read_manifest(folder / data.manifest, recipe)
    if data.layout.files:
        return [Entry(".")]
    names = [path.relative_to(folder).as_posix() for path in find_captures(folder, data.files)]
    if manifests := [name for name in names if PurePosixPath(name).name == data.manifest]:
        raise InputError(f"{folder / manifests[0]} must lie directly in the data's folder, and not in an archive")
    if not (names := [name for name in names if name != data.label_file]):
        raise InputError(f"{folder} holds no captures ({', '.join(READERS if data.files == ['*'] else data.files)})")
    parts: list[Part | None] = [PART_NAMES.get(name.lower().partition("/")[0]) for name in names]
    return [Entry(name, part=part if all(parts) else None) for name, part in zip(names, parts, strict=True)]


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


def _described(
    recipe: Recipe, entry: Entry, capture: Capture, value: str | None
) -> tuple[int, list[int], dict[str, str]]:
    """The samples to skip, the classes and the conditions.

    The manifest wins over a rule, an earlier rule over a later, and those over the label column and then the path.
    """
    rules, path = matching_rules(capture, recipe, value)[::-1], PurePosixPath(entry.file)
    fields = path_fields(recipe.data.paths, capture.path)
    labels = {
        head: name
        for text in (*path.parent.parts, value or "")
        for head in recipe.heads
        if (name := recipe.find_class(head, text))
    }
    labels |= {head: fields[head] for head in recipe.heads if head in fields}
    labels |= {head: name for rule in rules for head, name in rule.labels.items()}
    conditions = {name: text for name, text in fields.items() if name not in recipe.heads}
    conditions |= {name: text for rule in rules for name, text in rule.conditions.items()}
    try:
        classes = recipe.class_indices(labels | entry.labels)
    except ValueError as error:
        where = "" if value is None else f" where {recipe.data.label_column or 'the sequence'} is {value!r}"
        raise InputError(
            f"{capture.path}{where}: {error}. A label comes from a folder named as one of the recipe's classes, "
            f"from {recipe.data.manifest}, or from the recipe's rules"
        ) from error
    skipped = round(max((rule.skip_s for rule in rules), default=0) * capture_rate_hz(capture, recipe))
    return skipped, classes, conditions | entry.conditions


def path_fields(template: str, path: Path) -> dict[str, str]:
    """What each name in braces stands for at the end of the path. Of several readings, the stars take the most."""
    if not template:
        return {}
    pieces = PATH_FIELD.split(template)
    pattern = "([^/]+?)".join("[^/]*".join(map(re.escape, text.split("*"))) for text in pieces[::2])
    if not (match := re.search(f"(?:^|/){pattern}$", path.as_posix(), re.IGNORECASE)):
        raise InputError(f"{path} does not end as data.paths says, in {template}")
    return dict(zip(pieces[1::2], match.groups(), strict=True))
