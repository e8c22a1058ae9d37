"""Tries the shipped monitors at another speed, gain, phase order and the like, and prints right, refused and wrong.

OMP_NUM_THREADS=1 python benchmarks/nuisances.py [MONITOR ...] [--data ../shared/data]

The trials are in models/NAME/nuisances.py. Exits 1 if one gives a wrong class for more than 2 % of its records.
"""

import argparse
import sys
from importlib import import_module
from pathlib import Path

from drivewatch.host.bundle import read_bundle
from drivewatch.host.resolve import find_bundle, shipped
from drivewatch.models.nuisances import MAX_WRONG, tally


def try_monitor(name, data):
    """Prints a Markdown row for each trial, and returns whether all meet the target."""
    if not (shipped()[name] / "nuisances.py").is_file():
        print(f"| `{name}` | It declares no trials | | | | | |")
        return False
    monitor, met = read_bundle(find_bundle(name)).monitor, True
    for trial in import_module(f"drivewatch.models.{shipped()[name].name}.nuisances").trials(monitor.recipe, data):
        found = tally(monitor, trial.cases)
        shares = [f"{100 * count / found.records:.1f} %" for count in (found.right, found.refused.total(), found.wrong)]
        missed = found.wrong > MAX_WRONG * found.records
        note = " (MISSED)" if missed else ""
        reason = "".join(f"`{reason}`" for reason, _ in found.refused.most_common(1))
        print(f"| `{name}` | {trial.name}{note} | {found.records} | {' | '.join(shares)} | {reason} |", flush=True)
        met &= not missed
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("monitors", nargs="*", metavar="MONITOR", help="the default is all of them")
    parser.add_argument(
        "--data", type=Path, help="the folder of measured data sets; without it their trials are left out"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.monitors) - set(shipped()):
        parser.error(f"{', '.join(sorted(unknown))} is not one of {', '.join(shipped())}")
    print("| Monitor | Trial | Records | Right | Refused | Wrong | Commonest reason |\n|---|---|--:|--:|--:|--:|---|")
    met = [try_monitor(name, arguments.data) for name in arguments.monitors or shipped()]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
