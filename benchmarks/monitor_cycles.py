"""Modelled Cortex-M4 cycles of whole monitors, by the yardstick's model, unaligned accesses included.

python benchmarks/monitor_cycles.py [MONITOR...] [--yardstick DIR]
"""

import argparse
import importlib
import sys
import tempfile
from collections import Counter
from pathlib import Path

from drivewatch.codegen.compiler import Options
from drivewatch.codegen.cores import find_core
from drivewatch.hil.sources import FIRMWARE
from drivewatch.hil.toolchain import gcc
from drivewatch.host.bundle import read_bundle
from drivewatch.host.checks import BLOCK_SAMPLES
from drivewatch.host.library import compile_monitor
from drivewatch.host.resolve import find_bundle, shipped

HERE = Path(__file__).resolve().parent
FLOW = {"monitor_step", "reset", "before_step", "memset", "memcpy", "memmove"}


def c_array(c_type, name, values):
    return f"static const __attribute__((aligned(4))) {c_type} {name}[] = {{{','.join(map(str, values))}}};\n"


def build(bundle, folder, yardstick):
    vector = next(iter(bundle.vectors.values()))
    count, marks = len(vector.stream.counts), set(vector.stream.marks.tolist())
    starts = sorted({*range(0, count, BLOCK_SAMPLES), *marks, count})
    header = f"#define SAMPLES {count}\n" + c_array("int16_t", "samples", vector.stream.counts.flat)
    header += c_array("uint32_t", "starts", starts) + c_array("bool", "marked", (int(at in marks) for at in starts))
    if vector.reference is not None:
        header += c_array("int32_t", "reference", vector.reference.flat)
    header += f"#define REFERENCE {'NULL' if vector.reference is None else 'reference'}\n"
    for name, text in (compile_monitor(bundle, Options("monitor")).files | {"vector.h": header}).items():
        (folder / name).write_text(text)
    toolchain = gcc(find_core("cortex-m4"))
    sources = [*folder.glob("*.[cS]"), HERE / "monitor_cycles.c", FIRMWARE / "libc/string.c"]
    for source in sources:
        flags = [] if source.name == "string.c" else ["-fbuiltin", f"-I{folder}"]
        toolchain.compile(source, folder / f"{source.name}.o", flags)
    toolchain.link(folder, str(yardstick / "driver.ld"), [f"{source.name}.o" for source in sources], folder / "elf")
    return folder / "elf", count


def measure(name, yardstick):
    with tempfile.TemporaryDirectory() as scratch:
        elf, samples = build(read_bundle(find_bundle(name)), Path(scratch), yardstick)
        machine = importlib.import_module("m4model").Machine(elf)
    machine.run_to("before_push")
    push, steps = machine.measure_to("before_step", 1024, unaligned=True), []
    while not machine.word(machine.address["finished"]):
        steps.append(machine.measure_to("after_step", 1024, unaligned=True))
        machine.run_to("before_step")
    if machine.word(machine.address["status"]):
        raise SystemExit(f"{name}: the vector did not end in a verdict")
    parts = Counter()
    for function, cycles in sum((step.by_function for step in steps), Counter()).items():
        parts[function if function.startswith(("run_", "__")) or function in FLOW else "network"] += cycles
    print(f"{name}: modelled cycles")
    print(f"  push, in blocks of {BLOCK_SAMPLES}: {push.cycles / samples:.1f} a sample")
    print(f"  step: {sum(step.cycles for step in steps):,} in all, the longest {max(step.cycles for step in steps):,}")
    print("  without branch penalties:", ", ".join(f"{part} {cycles:,}" for part, cycles in parts.most_common(8)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("monitors", nargs="*", default=list(shipped()))
    parser.add_argument("--yardstick", type=Path, default=HERE.parents[1] / "shared/yardstick")
    arguments = parser.parse_args()
    if not (arguments.yardstick / "m4model.py").is_file():
        parser.error(f"{arguments.yardstick} has no m4model.py")
    sys.path.append(str(arguments.yardstick))
    for monitor in arguments.monitors:
        measure(monitor, arguments.yardstick.resolve())
