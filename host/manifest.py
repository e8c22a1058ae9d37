"""labels.csv: the captures of a folder, each with its labels and maybe its reference and its part of the split."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

from drivewatch.codegen.errors import InputError
from drivewatch.host.recipe import Recipe

MANIFEST = "labels.csv"
Part = Literal["train", "validation", "test"]
PARTS: tuple[Part, ...] = get_args(Part)


@dataclass(frozen=True)
class Entry:
    file: str
    """Relative to the folder, as is the reference."""
    labels: dict[str, str] = field(default_factory=dict)
    reference: str = ""
    part: Part | None = None
    conditions: dict[str, str] = field(default_factory=dict)
    """Any other columns."""


def write_manifest(folder: Path, heads: Sequence[str], entries: Sequence[Entry]) -> None:
    more = list(dict.fromkeys(name for entry in entries for name in entry.conditions))
    with (folder / MANIFEST).open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream, lineterminator="\n")
        writer.writerow(["file", "reference", "split", *heads, *more])
        for entry in entries:
            cells = [*(entry.labels[head] for head in heads), *(entry.conditions.get(name) for name in more)]
            writer.writerow([entry.file, entry.reference, entry.part, *cells])


def read_manifest(folder: Path, recipe: Recipe) -> list[Entry]:
    path = folder / MANIFEST
    try:
        with path.open(encoding="utf-8-sig", newline="") as stream:
            rows = [[cell.strip() for cell in row] for row in csv.reader(stream, skipinitialspace=True)]
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{path} is not CSV in UTF-8: {error}") from error
    numbered = [(number, row) for number, row in enumerate(rows, 1) if any(row)]
    header = [name.lower() for name in numbered[0][1]] if numbered else []
    required = ["file", *recipe.heads]
    if any(header.count(name.lower()) != 1 for name in required):
        raise InputError(f"{path}: the first row must name, once each and between commas, {', '.join(required)}")
    entries: dict[str, Entry] = {}
    for number, row in numbered[1:]:
        try:
            entry = _entry(dict(zip(header, row, strict=False)), recipe)
            if entries.setdefault(entry.file, entry) is not entry:
                raise ValueError(f"{entry.file} is listed twice")
        except ValueError as error:
            raise InputError(f"{path}, row {number}: {error}") from error
    if len({entry.part is None for entry in entries.values()}) > 1:
        raise InputError(f"{path}: split must be given in every row or in none")
    return list(entries.values())


def _entry(cells: dict[str, str], recipe: Recipe) -> Entry:
    labels = {head: cells.get(head.lower(), "") for head in recipe.heads}
    recipe.class_indices(labels)
    if not cells.get("file"):
        raise ValueError("no file is named")
    if (part := cells.get("split", "").lower() or None) not in (*PARTS, None):
        raise ValueError(f"split is {part!r}; choose from {', '.join(PARTS)}")
    known = {"file", "reference", "split", *map(str.lower, recipe.heads)}
    conditions = {name: cell for name, cell in cells.items() if cell and name not in known}
    return Entry(cells["file"], labels, cells.get("reference", ""), part, conditions)
