"""Writes the reference pages for commands and recipe keys from the code's help texts and docstrings: `make docs`."""

import inspect
import json
import pkgutil
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import typer
from docstring_parser import parse_from_object
from pydantic import TypeAdapter
from pydantic.fields import FieldInfo

from drivewatch.host.cli import app
from drivewatch.host.recipe import Recipe
from drivewatch.host.settings import Settings
from drivewatch.host.settings.plugin import STOCK_NETWORKS
from drivewatch.host.spice import FaultyCircuit

REFERENCE = Path(__file__).parent / "reference"
NOTICE = "<!-- `make docs` generates this page. To change it, edit the help texts and docstrings in the code. -->"

COMMANDS = """# Commands

Every command takes `--help` and `--json`. With `--json` it prints [one JSON object](formats.md#json-output) on stdout,
which has the key `error` on failure. Progress goes to stderr.

The exit status is 0 for success, even without a verdict; 1 for a failed check, such as a mismatch or an exceeded
budget; and 2 for bad input."""

RECIPE = """# Recipe keys

[The guide](../guide/2-training.md#the-recipe) shows a whole recipe, and [the stage reference](stages.md) says what each
acquisition and stage computes. A heading such as "stages: spectrum" means a table with `kind = "spectrum"`. The last
sections give the `settings` of the stock networks and of the circuit simulator."""

Seen = dict[str, str]
"""The title of the first section that has each line."""
TYPES = {"integer": "integer", "number": "number", "string": "text", "boolean": "true or false"}
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def commands_page() -> Iterator[str]:
    yield COMMANDS
    seen: Seen = {}
    for name, command in typer.main.get_command(app).commands.items():
        context = typer.Context(command)
        records = [each.get_help_record(context) for each in command.params if "--json" not in each.opts]
        yield f"## {name}"
        yield f"    drivewatch {name} {' '.join(command.collect_usage_pieces(context))}"
        yield one_line(command.help)
        lines = {usage: f"`{one_line(usage)}`: {one_line(meaning)}" for usage, meaning in records}
        yield listed(name, {option(usage): line for usage, line in lines.items()}, seen)


def option(usage: str) -> str:
    """The long name of an option, or the name of an argument."""
    return next((word for word in usage.split() if word.startswith("--")), usage.split()[0])


def listed(title: str, lines: dict[str, str], seen: Seen) -> str:
    """The line of each name. A name whose line an earlier section has is only referred there, unless it is required."""
    own, elsewhere = [], defaultdict(list)
    for name, line in lines.items():
        if (first := seen.setdefault(line, title)) == title or "required" in line:
            own.append(line)
        else:
            elsewhere[first].append(f"`{name}`")
    for first, names in elsewhere.items():
        anchor = re.sub(r"[^\w ]", "", first.lower()).replace(" ", "-")
        own.append(f"{', '.join(names)}: As for [{first}](#{anchor}).")
    return "\n".join(f"- {line}" for line in own)


def recipe_page() -> Iterator[str]:
    yield RECIPE
    seen: Seen = {}
    yield from section("Top level", Recipe, {Recipe: "Top level"}, seen)
    for name, source in STOCK_NETWORKS.items():
        yield from section(name, pkgutil.resolve_name(source), {}, seen)
    yield from section(FaultyCircuit.__name__, FaultyCircuit, {}, seen)


def section(title: str, owner: type, titles: dict[type, str], seen: Seen) -> Iterator[str]:
    """The keys of one table, and then those of the tables inside it. `titles` names the tables already listed."""
    fields, meanings, inner = fields_of(owner), meanings_of(owner), []
    for key, field in fields.items():
        path = key if owner is Recipe else f"{title}.{key}"
        for table in tables_in(field.annotation):
            if not any(issubclass(known, table) for known in titles):
                kind = table.model_fields.get("kind")
                titles[table] = f"{path}: {get_args(kind.annotation)[0]}" if kind else path
                inner.append(table)
    if fields:
        yield f"## {title}"
        lines = {key: f"`{key}` ({facts_of(field)}): {meanings.get(key, '')}" for key, field in fields.items()}
        yield listed(title, lines, seen)
    for table in inner:
        yield from section(titles[table], table, titles, seen)


def fields_of(owner: type) -> dict[str, FieldInfo]:
    """A table's keys other than `kind`, or a network's arguments after `shape` and `classes`."""
    if issubclass(owner, Settings):
        return {key: field for key, field in owner.model_fields.items() if key != "kind"}
    arguments = list(inspect.signature(owner).parameters.values())[2:]
    return {each.name: FieldInfo.from_annotated_attribute(each.annotation, each.default) for each in arguments}


def meanings_of(owner: type) -> dict[str, str]:
    """The docstring under each field, or the `Args` of a network's docstring."""
    ours = [each for each in reversed(owner.__mro__) if each.__module__.startswith("drivewatch.")]
    described = (entry for each in ours for entry in parse_from_object(each).params)
    return {entry.arg_name: one_line(entry.description) for entry in described}


def tables_in(annotation: Any) -> Iterator[type[Settings]]:
    if inspect.isclass(annotation) and issubclass(annotation, Settings):
        yield annotation
    for argument in get_args(annotation):
        yield from tables_in(argument)


def facts_of(field: FieldInfo) -> str:
    """The values that a key accepts, and its default."""
    values = values_of(TypeAdapter(field.rebuild_annotation()).json_schema())
    if field.is_required():
        return f"{values}; required"
    default = field.get_default(call_default_factory=True)
    if isinstance(default, Settings) or default in (None, "", [], {}):
        return values
    return f"{values}; default `{json.dumps(default, default=dict)}`"


def values_of(schema: dict[str, Any]) -> str:
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(dict.fromkeys(values_of(each) for each in options if each.get("type") != "null"))
    if "enum" in schema or "const" in schema:
        return ", ".join(f"`{each}`" for each in schema.get("enum") or [schema["const"]])
    if schema.get("type") == "array":
        choices = schema.get("items", {}).get("enum")
        return f"list of {values_of(schema['items'])}" if choices else "list"
    bounds = ", ".join(f"{sign} {schema[key]:.10g}" for key, sign in BOUNDS.items() if key in schema)
    return f"{TYPES.get(schema.get('type'), 'table')} {bounds}".rstrip()


def one_line(text: str | None) -> str:
    return " ".join((text or "").split())


def pages() -> dict[Path, str]:
    blocks = {"commands.md": commands_page(), "recipe.md": recipe_page()}
    return {REFERENCE / name: "\n\n".join([NOTICE, *page]) + "\n" for name, page in blocks.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
