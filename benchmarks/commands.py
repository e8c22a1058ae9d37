"""Times each command and each call of the Python API, on a usual input and on a larger one, and prints a table.

python benchmarks/commands.py
"""

import os
import pkgutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

import drivewatch
import drivewatch.host
from drivewatch.host.reports.tables import markdown_table

DRIVEWATCH = Path(sys.executable).with_name("drivewatch")
RATE_HZ = 10_000
HELP_S = 0.3
FAULTS = {"healthy": (0, 0), "unbalance": (0.1, 0), "harmonic": (0, 0.05), "both": (0.1, 0.05)}
Call = tuple[str, list[Any], dict[str, Any]]
"""A function's name, and its arguments by position and by name."""


def calls(scale: int, model: str) -> dict[str, Call]:
    return {
        "`inspect`": ("inspect", ["../long.csv"], {}),
        "`init`": ("init", ["recipe"], {"data": "../data"}),
        "`train`": ("train", ["recipe"], {"output": "bundle"}),
        "`evaluate`": ("evaluate", ["bundle"], {}),
        "`diagnose`": ("diagnose", ["bundle", "../long.csv"], {}),
        "`report`": ("report", ["bundle"], {"data": "../data", "output": "report.html"}),
        "`sweep`": ("sweep", ["recipe"], {"vary": ["network.settings.dense=[[8],[16]]"]}),
        "`init`, healthy only": ("init", ["alarm"], {"data": "../data/healthy"}),
        "`train`, healthy only": ("train", ["alarm"], {"output": "alarm/bundle"}),
        "`learn`": ("learn", ["alarm/bundle", ["../long.csv"]], {"output": "unit.dwref"}),
        "`simulate`": ("simulate", ["igbt-cwt"], {"cases": 40 * scale, "output": "cases"}),
        "`compile`": ("compile", [model], {"output": "library"}),
        "`build`": ("build", [model], {"output": "firmware"}),
        "`verify`": ("verify", ["firmware"], {}),
        "`verify --on qemu`": ("verify", ["firmware"], {"on": "qemu"}),
        "`compare`": ("compare", ["firmware", "firmware"], {}),
        "`footprint`": ("footprint", [[model]], {}),
    }


def write_currents(path: Path, fault: str, seconds: float, random: np.random.Generator) -> None:
    times_s, (unbalance, harmonic) = np.arange(seconds * RATE_HZ) / RATE_HZ, FAULTS[fault]
    angles = 2 * np.pi * (random.uniform(47, 53) * times_s[:, None] - np.arange(3) / 3)
    currents = random.uniform(6, 12) * (np.sin(angles) * [1, 1 - unbalance, 1] + harmonic * np.sin(5 * angles))
    table = np.column_stack([times_s, currents + random.normal(0, 0.08, currents.shape)])
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(path, table, "%.4f", ",", header="time_s,Ia,Ib,Ic", comments="")


def as_command(name: str, arguments: list[Any], options: dict[str, Any]) -> None:
    def words(value: Any) -> Iterator[str]:
        return map(str, value if isinstance(value, list) else [value])

    line = [word for each in arguments for word in words(each)]
    line += [f"--{key}={word}" for key, value in options.items() for word in words(value)]
    subprocess.run([DRIVEWATCH, name, *line], check=True, capture_output=True, timeout=1800)


def as_call(name: str, arguments: list[Any], options: dict[str, Any]) -> None:
    getattr(drivewatch, name)(*arguments, **options)


def cpu_seconds(work: Callable[[], None]) -> float:
    """With those of the compilers, emulators and other processes that it starts."""
    start = sum(os.times()[:4])
    work()
    return sum(os.times()[:4]) - start


def columns(scale: int, model: str) -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory() as name:
        folder, random = Path(name), np.random.default_rng(0)
        write_currents(folder / "long.csv", "healthy", 20 * scale, random)
        for fault in FAULTS:
            for number in range(6 * scale):
                write_currents(folder / "data" / fault / f"{number}.csv", fault, 2, random)
        for run in as_command, as_call:
            (work := folder / run.__name__).mkdir()
            with chdir(work):
                yield [f"{cpu_seconds(partial(run, *each)):.1f}" for each in calls(scale, model).values()]


def main() -> int:
    for module in pkgutil.walk_packages(drivewatch.host.__path__, "drivewatch.host."):
        import_module(module.name)  # A command pays for its imports, but a script does so only once.
    rows = zip(calls(1, ""), *columns(1, "bundle"), *columns(10, "igbt-cwt"), strict=True)
    print(markdown_table(["", "Usual: command", "Call", "Larger: command", "Call"], list(map(list, rows))))
    start = time.perf_counter()
    as_command("--help", [], {})
    print(f"\n--help: {(help_s := time.perf_counter() - start):.2f} s, against a target of {HELP_S} s")
    return int(help_s > HELP_S)


if __name__ == "__main__":
    sys.exit(main())
