"""Times the reading of a three-channel capture of 30 s at 1 MHz, as .npy and as CSV. Needs 2.5 GB of scratch space."""

import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from drivewatch.host.captures.readers import read_capture
from drivewatch.host.captures.sampling import to_stream
from drivewatch.host.recipe import read_recipe
from drivewatch.host.resolve import find_recipe

SECONDS, RATE_HZ = 30, 1_000_000


def write(folder: Path) -> None:
    volts = np.lib.format.open_memmap(folder / "capture.npy", "w+", np.float32, (SECONDS * RATE_HZ, 3))
    with (folder / "capture.csv").open("wb") as file:
        for at in range(0, len(volts), RATE_HZ):
            volts[at : at + RATE_HZ] = block = np.random.default_rng(at).normal(0, 100, (RATE_HZ, 3)).round(3)
            table = pa.table([np.arange(at, at + RATE_HZ) / RATE_HZ, *block.T], ["time", "va", "vb", "vc"])
            csv.write_csv(table, file, csv.WriteOptions(include_header=at == 0))


def measure(path: Path, work: str) -> None:
    recipe, start = read_recipe(find_recipe("igbt-cwt")), time.process_time()
    if work == "Arrow alone":
        sum(map(len, csv.open_csv(path, csv.ReadOptions(use_threads=False))))
    else:
        to_stream(read_capture(path), recipe, 1.25 * RATE_HZ if work == "resampled" else None)
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(
        f"{path.name}, {path.stat().st_size / 1e6:.0f} MB, {work}: {time.process_time() - start:.1f} s, {peak_mib} MiB"
    )


def apart(function, *arguments) -> None:
    """In a process of its own, for a peak of memory of its own."""
    (process := multiprocessing.get_context("spawn").Process(target=function, args=arguments)).start()
    process.join(600)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        apart(write, Path(scratch))
        for suffix, work in [("npy", "to counts"), ("npy", "resampled"), ("csv", "to counts"), ("csv", "Arrow alone")]:
            apart(measure, Path(scratch, f"capture.{suffix}"), work)
