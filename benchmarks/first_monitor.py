"""From a folder of measured captures to firmware with `init`, `train` and `build`: the score and the time.

python benchmarks/first_monitor.py ../shared/data
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

CWRU = {"inner": (105, 169, 209), "ball": (118, 185, 222), "outer": (130, 197, 234)}
"""The first of four loads, for faults of 7, 14 and 21 thousandths of an inch."""


def cwru(data: Path, folder: Path) -> list[str]:
    """MATLAB files with a manifest."""
    rows = [(97, "healthy", 0, 48_000)]
    for place, firsts in CWRU.items():
        for size, first in zip((7, 14, 21), firsts, strict=True):
            rows += [(first + load, f"{place} {size}", load, 12_000) for load in range(4)]
    for number, *_ in rows:
        shutil.copy(data / f"cwru/{number}.mat", folder)
    lines = ("{}.mat;{};{};{}\n".format(*row) for row in rows)
    (folder / "labels.csv").write_text("file;fault;load;rate_hz\n" + "".join(lines))
    return []


def itsc(data: Path, folder: Path) -> list[str]:
    """A zip file of class folders, with CSV that states neither names nor a rate."""
    shutil.copy(data / "itsc_induction/Cropped_Signals_SF.zip", folder)
    return ["--rate", "1000"]


def bacha(data: Path, folder: Path) -> list[str]:
    """One serial log a class, named for it."""
    for log in (data / "pmsm_inverter_bacha").glob("*.txt"):
        shutil.copy(log, folder)
    return []


def hydraulic(data: Path, folder: Path) -> list[str]:
    """Class folders of Parquet files, each an eighth of its class's one unbroken run."""
    sensors = {f"TS{number}": np.loadtxt(data / f"uci_hydraulic/TS{number}.txt") for number in range(1, 5)}
    coolers = np.loadtxt(data / "uci_hydraulic/profile.txt")[:, 0]
    for cooler, name in (100, "healthy"), (20, "reduced"), (3, "failing"):
        (folder / name).mkdir()
        for number, cycles in enumerate(np.array_split(np.flatnonzero(coolers == cooler), 8)):
            columns = {sensor: values[cycles].ravel() for sensor, values in sensors.items()}
            pq.write_table(
                pa.table({"time": np.arange(60.0 * len(cycles))} | columns), folder / name / f"{number}.parquet"
            )
    return []


def drivewatch(*arguments: object) -> Any:
    line = [Path(sys.executable).with_name("drivewatch"), *map(str, arguments), "--json"]
    return json.loads(subprocess.run(line, capture_output=True, check=True, timeout=1800).stdout)


def row(data: Path, work: Path, options: Sequence[str]) -> str:
    start, start_cpu = time.monotonic(), sum(os.times()[2:4])
    found = drivewatch("init", work, "--data", data, *options)
    metrics = drivewatch("train", work, "-o", work / "bundle")
    drivewatch("build", work / "bundle", "--board", "nucleo-g474re", "-o", work / "firmware")
    footprint, scores = json.loads((work / "firmware/footprint.json").read_text()), metrics["int8"]
    return (
        f"{found['front_end']}; int8 {scores['accuracy']:.1%} of {scores['records']} records, "
        f"refused {sum(scores['refused'].values()) / scores['records']:.1%}, "
        f"baseline {metrics['baseline']['accuracy']:.1%}; "
        f"{footprint['monitor_flash_bytes']} B of flash, {footprint['monitor_ram_bytes']} B of RAM; "
        f"{sum(os.times()[2:4]) - start_cpu:.0f} s of CPU in {time.monotonic() - start:.0f} s\n  {found['split']}"
    )


if __name__ == "__main__":
    for lay_out in cwru, itsc, bacha, hydraulic:
        with tempfile.TemporaryDirectory() as scratch:
            (captures := Path(scratch, "captures")).mkdir()
            print(
                f"{lay_out.__name__}: {row(captures, Path(scratch, 'work'), lay_out(Path(sys.argv[1]), captures))}",
                flush=True,
            )
