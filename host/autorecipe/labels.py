"""Finds where a folder's labels are: in a manifest, in the names of folders or files, or in a column."""

import glob
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

from drivewatch.codegen.errors import InputError
from drivewatch.host.autorecipe.tables import noted
from drivewatch.host.captures.capture import Capture
from drivewatch.host.captures.columns import chunks
from drivewatch.host.captures.dialect import NUMBER
from drivewatch.host.captures.encoding import open_text
from drivewatch.host.captures.vocabulary import states_rate
from drivewatch.host.data.inventory import listed_entries, not_ignored
from drivewatch.host.data.labels import path_fields, read_entry
from drivewatch.host.data.manifest import MANIFEST, Entry, file_of, rate_of, read_rows
from drivewatch.host.data.words import HEALTHY, names_a_fault
from drivewatch.host.recipe.data import IGNORE, PATH_FIELD, Data
from drivewatch.host.settings.messages import nearest

HEAD, ANOMALY = "state", "anomaly"
MAX_CLASSES = 255
FAULT_KIND = re.compile(r"short|inner|outer|bad", re.IGNORECASE)
"""Words that name a fault among the names of classes, but have other meanings too."""
LABEL = re.compile(
    r"(?:.*[ _-])?(?:label|class|fault|state|status|condition|severity|health|diagnosis|mode)(?:[ _-].*)?", re.I
)
REMARK = re.compile(r"notes?|comments?|remarks?|description|date|time|timestamp|operator|id|reference|split")
IDENTITY = re.compile(r".*[ _-](?:id|serial)")
GROUPS = "group machine motor unit rig device drive serial specimen run session repetition trial day load speed rpm"
"""Words for a group of recordings. Groups of an earlier kind differ more, and so make a harder test."""
COLUMN_NUMBER = re.compile(r"\d+(?=[-_:) ])")
"""Some loggers number their columns, as in `17-FAULT`, and the number may change from file to file."""
HELD_OUT_WHOLE = "whole groups are held out; test_groups can name them"


@dataclass(frozen=True)
class Labelling:
    found: str
    """Where the labels were found, in words for the user."""
    entries: list[Entry]
    """The captures. A label is empty where it must come from a column or a stretch."""
    keys: dict[str, Any] = field(default_factory=dict)
    """The keys of the recipe's [data] with which `train` finds the same labels."""

    @property
    def column(self) -> str:
        """The name of, or a pattern for, the captures' column of labels. It is empty if they have none."""
        return str(self.keys.get("label_column", ""))


def find_labels(folder: Path, data: Data, names: Sequence[str], group: str) -> Labelling:
    """`names` and `group` are the columns or the fields of `data.paths` that the user has named, if any."""
    fields = PATH_FIELD.findall(data.paths)
    field_group = group or min(filter(_group_rank, fields), key=_group_rank, default="")
    if manifest := _manifest(folder):
        found = _from_manifest(manifest, data, names, "" if field_group in fields else group)
    elif group and group not in fields:
        raise InputError(
            f"--group names a column of a manifest or a field of --paths, but {folder} has no {MANIFEST}, and --paths "
            f"has no {{{group}}}"
        )
    else:
        heads = [name for name in fields if (name in names if names else name != group and not _group_rank(name))]
        found = _from_files(folder, data, heads, names)
    if field_group in fields:
        keys = found.keys | {"group_by": noted(field_group, HELD_OUT_WHOLE)}
        found = replace(found, found=f"{found.found}; groups from the field {field_group}", keys=keys)
    return found


def _from_files(folder: Path, data: Data, heads: Sequence[str], names: Sequence[str]) -> Labelling:
    """`heads` are the fields of `data.paths` that hold labels."""
    entries, keys = _without_strays(folder, data, listed_entries(data, folder))
    named = any(stretch.label.lower() != IGNORE for stretch in data.stretches)
    found = None
    if heads:
        found = _from_fields(folder, data.paths, entries, heads)
    elif names:
        found = _from_column(read_entry(folder, entries[0], data.layout), entries, names)
    elif not (named and _stretches_cover_all(data)):
        found = (
            _from_folders(entries, data)
            or _from_column(read_entry(folder, entries[0], data.layout), entries, names)
            or _from_names(entries)
        )
    if found and named:
        found = replace(found, found=f"the stretches named, and elsewhere {found.found}")
    elif named:
        unlabelled = Labelling("the stretches named", [replace(entry, labels={HEAD: ""}) for entry in entries])
        found = _with_groups(unlabelled, data, _varied(entries))
    found = found or _healthy_only(entries, data)
    return replace(found, keys=keys | found.keys)


def _stretches_cover_all(data: Data) -> bool:
    """The first starts at row 0, and each goes on to another or to the end."""
    starts = {(stretch.start, stretch.start_s) for stretch in data.stretches}
    return {(0, 0), *((stretch.stop or 0, stretch.stop_s or 0) for stretch in data.stretches)} <= starts


def _from_fields(folder: Path, template: str, entries: Sequence[Entry], heads: Sequence[str]) -> Labelling:
    fields = [path_fields(template, folder / entry.file) for entry in entries]
    columns = {head: [own[head] for own in fields] for head in heads}
    labelled = [
        replace(entry, labels={head: _usual_case(own[head], columns[head]) for head in heads})
        for entry, own in zip(entries, fields, strict=True)
    ]
    return Labelling(f"the field {', '.join(heads)} of the files' names", labelled)


def in_order(classes: Iterable[str]) -> list[str]:
    """Sorts class names: the healthy one comes first, and numbers go by their value."""

    def key(name: str) -> tuple[bool, list[str]]:
        pieces = re.split(r"(\d+)", name)
        return not HEALTHY.search(name), [piece.zfill(12) if piece.isdigit() else piece for piece in pieces]

    return sorted(set(classes), key=lambda name: (key(name), name))


def _manifest(folder: Path) -> Path | None:
    if (folder / MANIFEST).is_file():
        return folder / MANIFEST
    for path in sorted(folder.glob("*.[cCtT][sSxX][vVtT]")):
        if re.search("label|manifest|index|meta|annotation|files|captures|recordings", path.stem, re.I):
            with suppress(ValueError), open_text(path) as stream:
                if re.search(r"\bfile", stream.read(4096), re.I):
                    return path
    return None


def _from_manifest(path: Path, data: Data, names: Sequence[str], group: str) -> Labelling:
    if not (rows := read_rows(path)):
        raise InputError(f"{path} lists no capture")
    columns = {name: [row[name] for row in rows.values()] for name in next(iter(rows.values())) if name != "file"}
    for name in filter(None, [*names, group]):
        if name.lower() not in columns:
            raise InputError(f"{path} has no column {name!r}; {nearest(name, columns)}")
    heads = [name.lower() for name in names] or _label_columns({n: c for n, c in columns.items() if n != group.lower()})
    group = group.lower() or _group_column(columns, heads)
    entries = []
    for number, row in rows.items():
        try:
            if empty := [name for name in ("file", *heads) if not row[name]]:
                whose = f" of {row['file']}" if row["file"] else ""
                raise ValueError(f"the {empty[0]}{whose} is empty; fill in that cell, or remove the row")
            labels = {head: _usual_case(row[head], columns[head]) for head in heads} or {HEAD: "healthy"}
            entries.append(Entry(file_of(row), labels, rate_hz=rate_of(row)))
        except ValueError as error:
            raise InputError(f"{path}, row {number}: {error}") from error
    entries = not_ignored(data, entries)
    keys: dict[str, Any] = {} if path.name == MANIFEST else {"manifest": path.name}
    keys |= {"group_by": noted(group, HELD_OUT_WHOLE)} if group else {}
    keys |= {} if heads else _all_healthy(entries)
    found = f"column {', '.join(heads)} of {path.name}" if heads else f"none in {path.name}, so all counts as healthy"
    return Labelling(f"{found}; groups from its column {group}" if group else found, entries, keys)


def _usual_case(cell: str, column: Sequence[str]) -> str:
    """The first spelling of a cell in its column, so that `Healthy` and `healthy` are one class."""
    return next(other for other in column if other.casefold() == cell.casefold())


def _label_columns(columns: dict[str, list[str]]) -> list[str]:
    """The columns named like labels, and any other whose words repeat. Numbers count only if there is nothing else.

    Where no column is named like a label, one with empty cells counts too: those cells may be missing labels.
    """
    named = list(filter(LABEL.fullmatch, columns))
    possible = {
        name: set(cells)
        for name, cells in columns.items()
        if name in named or not (REMARK.fullmatch(name) or states_rate(name) or _group_rank(name))
        if name in named or (all(cells) and not IDENTITY.fullmatch(name)) or not named
    }
    varied = {name: values for name, values in possible.items() if 1 < len(values) <= MAX_CLASSES}
    repeating = [name for name, values in varied.items() if len(values) < len(columns[name])]
    words = [name for name in repeating if not all(map(NUMBER.fullmatch, varied[name] - {""}))]
    # Beside a full column of words, one with empty cells holds remarks, unless it names health or a fault.
    if any(all(columns[name]) for name in words):
        words = [name for name in words if all(columns[name]) or _names_health(varied[name])]
    return [name for name in varied if name in named or name in words] or repeating or [*varied, *named][:1]


def _group_column(columns: dict[str, list[str]], heads: Sequence[str]) -> str:
    """The column that makes the hardest test, or none. One that only repeats the labels makes no test."""
    labels = list(zip(*(columns[head] for head in heads), strict=True)) or [()] * len(next(iter(columns.values()), ()))

    def rank(name: str) -> tuple[bool, bool, int]:
        """A speed or load that is measured differs in nearly every file, so a set value goes before it."""
        cells, own = columns[name], _group_rank(name)
        order = own or _group_rank(_words(name)[-1])
        measured = order >= _group_rank("load") and 2 * len(set(cells)) > len(cells)
        return measured, not own, order

    def divides(name: str) -> bool:
        return len(set(zip(labels, columns[name], strict=True))) > len(set(labels))

    named = (name for name in columns if _group_rank(name) or any(map(_group_rank, _words(name)[-1:])))
    return min((name for name in named if name not in heads and divides(name)), key=rank, default="")


def _words(name: str) -> list[str]:
    return re.findall("[a-z]+", name.lower())


def _group_rank(name: str) -> int:
    """The place of the name's first word in GROUPS, from 1; 0 if it does not mean a group."""
    return next((rank for rank, word in enumerate(GROUPS.split(), 1) if word in _words(name)[:1]), 0)


def _without_strays(folder: Path, data: Data, entries: list[Entry]) -> tuple[list[Entry], dict[str, Any]]:
    """Leaves out a few captures that lie beside the class folders. Returns the keys of [data] that do so, too."""
    strays = [entry.file for entry in entries if "/" not in entry.file]
    nested = [entry for entry in entries if "/" in entry.file]
    sizes = Counter(PurePosixPath(entry.file).parent for entry in nested)
    if not strays or len(sizes) < 2 or data.files != ["*"] or data.paths:
        return entries, {}
    if len(strays) >= max(min(sizes.values()), 2):
        raise InputError(
            f"{len(strays)} captures, such as {strays[0]}, lie in {folder} itself and not in one of its folders; "
            "move them to the folder of their class, or leave them out with --files '*/*'"
        )
    return nested, {"files": noted(["*/*"], "the captures beside the folders have no label")}


def _levels(entries: Sequence[Entry]) -> list[list[str]]:
    """Each capture's folder at each depth that all of them reach, below any that is named for a part of the split."""
    folders = (PurePosixPath(entry.file).parent.parts[bool(entry.part) :] for entry in entries)
    return [list(level) for level in zip(*folders, strict=False)]


def _varied(entries: Sequence[Entry]) -> list[int]:
    """The depths at which the captures' folders differ."""
    return [at for at, level in enumerate(_levels(entries)) if len(set(level)) > 1]


def _is_groups(level: Sequence[str]) -> bool:
    """Folders such as `run1` and `run2`, or dates, are groups. `motor_healthy` and `motor_worn` are not."""
    named = all(_group_rank(name) or re.fullmatch(r"\d{4}-?\d\d-?\d\d.*", name) for name in level)
    return named and not _names_health(level)


def _names_health(names: Iterable[str]) -> bool:
    return any(HEALTHY.search(name) or names_a_fault(name) or FAULT_KIND.search(name) for name in names)


def _from_folders(entries: Sequence[Entry], data: Data) -> Labelling | None:
    levels, varied = _levels(entries), _varied(entries)
    if not (classed := [at for at in varied if not _is_groups(levels[at])]):
        return None
    at = next((at for at in classed if _names_health(levels[at])), classed[0])
    labelled = [replace(entry, labels={HEAD: name}) for entry, name in zip(entries, levels[at], strict=True)]
    others = [other for other in varied if other != at]
    return _with_groups(Labelling("a folder for each class", labelled), data, others, at)


def _with_groups(labelling: Labelling, data: Data, varied: Sequence[int], classes_at: int | None = None) -> Labelling:
    """The outermost of the `varied` levels of folders gives the groups, if all the captures lie equally deep."""
    if data.paths or not varied or len({entry.file.count("/") for entry in labelling.entries}) > 1:
        return labelling
    fields = {varied[0]: "{group}", classes_at: f"{{{HEAD}}}"}
    template = "/".join(fields.get(at, "*") for at in range(len(_levels(labelling.entries)) + 1))
    keys = labelling.keys | {"paths": noted(template, HELD_OUT_WHOLE)}
    return replace(labelling, found=f"{labelling.found}; groups from the folders in {template}", keys=keys)


def _from_column(capture: Capture, entries: list[Entry], names: Sequence[str]) -> Labelling | None:
    present = {unnumbered(name): name for name in (*capture.labels, *capture.channels)}
    if len(names) > 1:
        raise InputError(f"only one column of a capture can hold labels; list several in a {MANIFEST}")
    if names and unnumbered(names[0]) not in present:
        raise InputError(f"{capture.path} has no column {names[0]!r}; {nearest(names[0], present.values())}")
    named = [name for name in present.values() if holds_labels(capture, name)]
    values = {name: {text for _, text in changes} for name, changes in capture.labels.items()}
    texts = [name for name in values if 1 < len(values[name]) <= MAX_CLASSES or _names_health(values[name])]
    if not (head := unnumbered(next(iter([*names, *named, *texts]), ""))):
        return None
    column = head if present[head] == head else any_number(present[head])
    labelled = [replace(entry, labels={head: ""}) for entry in entries]
    return Labelling(f"the column {head}, over time", labelled, {"label_column": column})


def require_unlabelled(capture: Capture) -> None:
    """For a data set that is taken for healthy, because its manifest or its first capture has no labels."""
    for name in (*capture.labels, *capture.channels):
        faulty = any(names_a_fault(text) for _, text in capture.labels.get(name, ()))
        if faulty or (holds_labels(capture, name) and len(capture.stretches(name)) > 1):
            raise InputError(
                f"{capture.path} has labels in its column {name}, which would be lost: the manifest, or the first "
                "capture, has none. Fill them in there, or label the files by their folders"
            )


def unnumbered(name: str) -> str:
    """A column's name without the number before it."""
    return name[match.end() + 1 :].strip() or name if (match := COLUMN_NUMBER.match(name)) else name


def any_number(name: str) -> str:
    """A pattern for the column's name that matches any number before it."""
    return "*" + glob.escape(name[match.end() :]) if (match := COLUMN_NUMBER.match(name)) else glob.escape(name)


def holds_labels(capture: Capture, name: str) -> bool:
    """The column is named like a label, and holds text or whole numbers."""
    if not LABEL.fullmatch(name):
        return False
    return name in capture.labels or not any((values % 1 > 0).any() for _, values in chunks(capture.channels[name]))


def _from_names(entries: Sequence[Entry]) -> Labelling | None:
    """Takes names such as `healthy_1.csv` and `worn_1.csv` for classes, if one has a word for health or a fault."""
    names = [PurePosixPath(entry.file) for entry in entries]
    stems = [re.sub(r"[ _.-]*(?:run|rep|no)?[ _-]*\(?\d+\)?$", "", name.stem) or name.stem for name in names]
    if len(set(stems)) < 2 or not _names_health(stems) or all(map(HEALTHY.search, stems)):
        return None
    # The earlier rule wins, so `worn_badly*` must come before `worn*`.
    longest = sorted(set(stems), key=lambda stem: (-len(stem), stem))
    rules = [{"files": [f"{glob.escape(stem)}*"], "labels": {HEAD: stem}} for stem in longest]
    labelled = [replace(entry, labels={HEAD: stem}) for entry, stem in zip(entries, stems, strict=True)]
    return Labelling("the files' names", labelled, {"rules": rules})


def _healthy_only(entries: Sequence[Entry], data: Data) -> Labelling:
    name = next((level[0] for level in _levels(entries) if len(set(level)) == 1 and HEALTHY.search(level[0])), "")
    labelled = [replace(entry, labels={HEAD: name or "healthy"}) for entry in entries]
    if name:
        return _with_groups(Labelling(f"only the folder {name}", labelled), data, _varied(entries))
    found = (
        "none, so EVERY capture counts as healthy. If some are not, make a folder for each class, "
        f"write a {MANIFEST}, or give --paths or --stretch"
    )
    return _with_groups(Labelling(found, labelled, _all_healthy(entries)), data, _varied(entries))


def _all_healthy(entries: Sequence[Entry]) -> dict[str, Any]:
    """The keys of [data] that make all captures healthy, but none in a folder that is added later."""
    folders = {glob.escape(str(PurePosixPath(entry.file).parent)) for entry in entries}
    patterns = sorted({".", *(re.sub(r"\d+", "[0-9]*", folder) for folder in folders)})
    return {
        "otherwise": noted({HEAD: "healthy"}, f"to test it on faults, put those in a folder called {ANOMALY}"),
        "otherwise_in": noted(patterns, "the folders whose captures are healthy"),
    }
