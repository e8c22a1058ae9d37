"""Scores the monitor and the plain rule on simulated drives, and prints the model card's tables.

python -m drivewatch.models.open_switch.studies --cache build/open-switch-runs
"""

import argparse
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from drivewatch.host.bundle import read_bundle
from drivewatch.host.decisions.base import NO_CLASS
from drivewatch.host.frontend.acquisition import Stream
from drivewatch.host.monitor import Monitor
from drivewatch.host.resolve import find_bundle
from drivewatch.models.open_switch.bridge import SWITCHES
from drivewatch.models.open_switch.closed_loop import KINDS, RATE_HZ
from drivewatch.models.open_switch.drive import swinging
from drivewatch.models.open_switch.plain import plain_rule
from drivewatch.models.open_switch.trials import Run, Trials

Judge = Callable[[Run], NDArray[np.int64]]
"""Gives the class of each switch after each sample."""


def by_monitor(monitor: Monitor, run: Run) -> NDArray[np.int64]:
    stream = Stream(monitor.recipe.sensor.digitize(run.currents), np.empty(0, np.int64))
    records, none = list(stream.records(monitor.frontend.acquisition)), [NO_CLASS] * len(SWITCHES)
    classes = np.array([none, *(each.classes or none for each in monitor.follow(records))])
    return classes[np.searchsorted([record.end for record in records], np.arange(len(run.currents)) + 1, "right")]


def by_plain_rule(run: Run) -> NDArray[np.int64]:
    return plain_rule(run.currents, np.abs(run.hz).cumsum() / RATE_HZ).astype(np.int64)


def outcomes(judge: Judge, run: Run) -> list[bool]:
    """Whether the fault is named rightly in two periods, and by the run's end; whether a sound switch is ever called
    open; and whether an open one is called healthy at the end. A run is right only if no call was ever wrong."""
    classes, opened = judge(run), np.isin(SWITCHES, run.opened)
    wrong = (classes[: run.onset] == 1).any() or (classes[:, ~opened] == 1).any()
    named = (classes[:, opened] == 1).all(axis=1) & (not wrong)
    return [named[run.onset + int(2 * run.period) - 1], named[-1], wrong, (classes[-1, opened] == 0).any()]


def print_row(name: str, rows: list[list[bool]]) -> None:
    print(
        f"| {name} | {len(rows)} | {' | '.join(f'{100 * share:.1f}' for share in np.mean(rows, axis=0))} |", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, default=Path("build/open-switch-runs"))
    parser.add_argument("--seed", type=int, default=3000)
    options = parser.parse_args()
    trials, ours = (
        Trials(options.seed, options.cache),
        partial(by_monitor, read_bundle(find_bundle("open-switch")).monitor),
    )

    print("| Drive | Runs | In 2 periods | In 4 | Wrong | Missed | Plain rule: in 2 | In 4 | Wrong | Missed |")
    groups: dict[str, list[list[bool]]] = defaultdict(list)
    for kind, braking in [*((kind, False) for kind in KINDS), *((k, True) for k in KINDS if "sensorless" not in k)]:
        for run in trials.faults(kind, 3 if "sensorless" in kind or braking else 12, braking):
            names: list[str] = ["braking" if braking else kind]
            if not braking and "sensorless" not in kind:
                turns = abs(run.hz[run.onset : run.onset + round(2 * run.period)].sum()) / RATE_HZ
                names += ["motoring", "motoring, goes on turning" if turns >= 1 else "motoring, locks up"]
            row = outcomes(ours, run) + outcomes(by_plain_rule, run)
            for name in names:
                groups[name].append(row)
    for name, braking in ("dynamometer", False), ("dynamometer, braking", True):
        groups[name] = [outcomes(ours, run) + outcomes(by_plain_rule, run) for run in trials.on_dynamometer(braking)]
    for name in sorted(groups):
        print_row(name, groups[name])

    print("\n| Healthy drive | Runs | Seconds | With a verdict | False alarms | Plain rule |")
    healthy: dict[str, list[Run]] = {kind: list(trials.healthy(kind, 3)) for kind in KINDS}
    for name, corners, until in ("dynamometer, one change", 2, 230), ("dynamometer, swinging", 8, 1000):
        random = np.random.default_rng([options.seed, corners])
        healthy[name] = [Run(*swinging(random, corners, until)) for _ in range(200)]
    for name, runs in healthy.items():
        verdicts = [ours(run) for run in runs]
        alarms = sum((each == 1).any() for each in verdicts), sum(by_plain_rule(run).any() for run in runs)
        answered = np.concatenate(verdicts)[:, 0] != NO_CLASS
        cells = name, len(runs), f"{len(answered) / RATE_HZ:.0f}", f"{answered.mean():.0%}", *alarms
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
