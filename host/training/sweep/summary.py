"""A sweep's results as text."""

import json
from collections.abc import Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

HEADINGS = {"flash_bytes": "Flash bytes", "ram_bytes": "RAM bytes", "cycles_modelled": "Cycles (modelled)"}
UNCHANGED = "the recipe as it stands"


def shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def name_of(changes: Mapping[str, Any]) -> str:
    return ", ".join(f"{key} = {shown(value)}" for key, value in changes.items()) or UNCHANGED


def describe(outcome: Mapping[str, Any]) -> str:
    result = "not trained" if outcome["accuracy"] is None else f"{outcome['accuracy']:.2%}"
    return f"{name_of(outcome['changes'])}: {result}" + (f"; {outcome['note']}" if "note" in outcome else "")


def print_table(report: Mapping[str, Any]) -> None:
    """A search has a column for each key and the best first. Otherwise each setting's rows stand together."""
    searched, trials = report["mode"] == "search", report["trials"]
    keys = list(report["space"]) if searched else []
    names = [key.rpartition(".")[2] for key in keys]
    first = (names if len(set(names)) == len(names) else keys) or ["Setting", "Value"]
    figures = (Column(heading, justify="right", no_wrap=True) for heading in ("Accuracy", *HEADINGS.values()))
    table = Table(*(Column(name, overflow="fold") for name in first), *figures, "", box=box.SIMPLE_HEAD)
    for trial in sorted(trials, key=rank) if searched else trials:
        changes = trial["changes"]
        if searched:
            settings = [shown(changes[key]) if changes else "as is" for key in keys]
        else:
            settings = [", ".join(changes) or UNCHANGED, ", ".join(map(shown, changes.values()))]
        accuracy = "" if trial["accuracy"] is None else f"{trial['accuracy']:.2%}"
        costs = (f"{trial[name]:,}" if trial[name] else "" for name in HEADINGS)
        table.add_row(*settings, accuracy, *costs, "best" if trial == report["best"] else trial.get("note", ""))
    console = Console(highlight=False, markup=False, emoji=False)
    console.width = console.width if console.is_terminal else 200
    console.print(table)


def rank(trial: Mapping[str, Any]) -> tuple[float, ...]:
    """The most accurate first, and of equals the smallest and then the fastest."""
    return -trial["merit"], *(trial[name] or 0 for name in HEADINGS)
