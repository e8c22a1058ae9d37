"""The C of whole monitors against their NumPy references."""

import shutil
import subprocess
from collections import defaultdict
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from drivewatch.codegen.compiler import Options
from drivewatch.codegen.cores import CORES
from drivewatch.hil.board import qemu_board
from drivewatch.hil.build import build_firmware
from drivewatch.hil.device import Device
from drivewatch.hil.qemu import qemu_target
from drivewatch.hil.sources import FIRMWARE
from drivewatch.hil.toolchain import clang, find_toolchain
from drivewatch.host.checks import monitor_vector
from drivewatch.host.library import compile_monitor
from drivewatch.host.monitor import Stream
from drivewatch.host.status import Reason
from tests.firmware.monitors import FRONT_ENDS, bundle_of, rough_case, sound_stream
from tests.hil.toys import COMPILERS

HERE = Path(__file__).parent
WARNINGS = ["-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Wpedantic", "-Werror"]
SANITIZED = ["cc", "-std=c99", "-O1", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", *WARNINGS]
needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler for the host")


def write_library(folder, bundle, name="toy", cpu="cortex-m3"):
    library = compile_monitor(bundle, Options(name=name, cpu=cpu))
    folder.mkdir(exist_ok=True)
    for file, text in library.files.items():
        (folder / file).write_text(text)
    return library


def run(*command, data=None):
    done = subprocess.run(command, input=data, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr.decode()[:3000]
    return done.stdout


@pytest.fixture(scope="module")
def on_host(tmp_path_factory):
    @cache
    def on_host(front_end):
        folder, bundle = tmp_path_factory.mktemp("host"), bundle_of(front_end)
        (folder / "subject.c").write_text(write_library(folder / "library", bundle).subject.adapter)
        sources = [*folder.rglob("*.c"), HERE / "host_application.c", FIRMWARE / "app/guard.c"]
        run(*SANITIZED, "-isystem", FIRMWARE / "app", *sources, "-o", folder / "program")
        return bundle.monitor, folder / "program"

    return on_host


def trace_of(program, stimulus, random):
    """Each feed is cut into blocks at its marks and at random."""
    blocks = bytearray()
    for feed in stimulus.feeds:
        samples = len(feed.data) // feed.sample_bytes
        anywhere = np.flatnonzero(random.random(samples) < random.choice([0, 0.02, 0.3, 1])) * feed.sample_bytes
        for start, end in pairwise(sorted({0, *feed.marks, *anywhere.tolist(), len(feed.data)})):
            blocks += ((end - start) << 8 | (start in feed.marks)).to_bytes(4, "little") + feed.data[start:end]
    output, trace = memoryview(run(program, data=blocks)), defaultdict(bytes)
    while output:
        size, stage = divmod(int.from_bytes(output[:4], "little"), 256)
        trace[stage] += output[4 : 4 + size]
        output = output[4 + size :]
    return trace


@needs_cc
@pytest.mark.parametrize("front_end", FRONT_ENDS)
def test_every_stage_equals_numpy_under_the_sanitizers_in_any_chunks(on_host, front_end):
    (monitor, program), reasons = on_host(front_end), set()
    for seed in range(20 if front_end == "many slices" else 80):
        vector = monitor_vector(monitor, *rough_case(monitor.recipe, seed))
        assert vector.first_difference(trace_of(program, vector.stimulus, np.random.default_rng(seed))) is None, seed
        reasons |= set(vector.stages[-1].values[:, 1].tolist())
    assert reasons >= {Reason.NONE, Reason.CLIPPED, Reason.STUCK, Reason.OUT_OF_RANGE}
    assert (Reason.LOST_SYNC in reasons) == (monitor.recipe.acquisition.kind == "average")
    assert (Reason.NO_REFERENCE in reasons) == monitor.recipe.needs_reference


@needs_cc
def test_the_filter_bank_cannot_overflow(on_host):
    """Full-scale input whose signs follow a wavelet's drives its sums as high as they can go."""
    monitor, program = on_host("one channel")
    bank = monitor.frontend.stages[0]
    taps, centre = bank.taps[: bank.lengths[0]], bank.centres(256)[8]
    counts = np.where(np.arange(256) // 32 % 2, 32766, -32767).astype(np.int16)
    counts[centre - len(taps) // 2 : centre + len(taps) // 2] = np.where(taps > 0, 32766, -32767)
    vector = monitor_vector(monitor, Stream(counts[:, None], np.empty(0, int)), None)
    assert vector.stages[1].values.max() > 64 * 32000
    assert vector.first_difference(trace_of(program, vector.stimulus, np.random.default_rng(0))) is None


@needs_cc
def test_push_may_interrupt_step_anywhere(tmp_path):
    bundle = bundle_of("one sample a bin")
    period = sound_stream(bundle.monitor.recipe, np.random.default_rng(0)).cut(0, 100)
    expected = bundle.monitor.run(period.repeated(2)).logits
    write_library(tmp_path, bundle)
    sources = [*tmp_path.glob("*.c"), HERE / "interrupted_program.c"]
    run("cc", "-std=c99", "-O3", "-flto", f"-I{tmp_path}", *sources, "-o", tmp_path / "program")
    assert expected.any()
    assert run(tmp_path / "program", data=period.counts.tobytes()) == expected.tobytes() * 200


def check_in_qemu(folder, front_end, core, toolchain, cases):
    bundle, board = bundle_of(front_end), qemu_board(core)
    subject = compile_monitor(bundle, Options(name="toy", cpu=core.name)).subject
    with qemu_target(build_firmware(folder, subject, board, toolchain), board) as target:
        device = Device(target)
        for seed, case in enumerate(cases(bundle.monitor.recipe)):
            vector = monitor_vector(bundle.monitor, *case, block_samples=[1, 2, 7, 256][seed % 4])
            assert vector.first_difference(device.run(vector.stimulus)) is None, seed


@pytest.mark.parametrize("front_end", FRONT_ENDS)
def test_every_stage_equals_numpy_with_simd(qemu, tmp_path, front_end):
    core, count = CORES["cortex-m4"], 6 if front_end == "many slices" else 40
    check_in_qemu(tmp_path, front_end, core, find_toolchain(core), lambda r: (rough_case(r, n) for n in range(count)))


@pytest.mark.parametrize("cpu", CORES)
def test_every_core_agrees_under_clang(qemu, tmp_path, cpu):
    core = CORES[cpu]
    check_in_qemu(tmp_path, "three phases", core, clang(core), lambda r: (rough_case(r, n) for n in range(10)))


def test_a_long_average_at_full_scale_passes_32_bits(qemu, tmp_path):
    bundle, core = bundle_of("differences alone"), CORES["cortex-m4"]
    board = qemu_board(core)
    counts = (np.random.default_rng(0).integers(32_000, 32_767, (80, 5)) * [1, -1, 1, -1, 1]).astype(np.int16)
    # Each bin gets 5 samples a period, so its sum passes 2^32.
    vector = monitor_vector(bundle.monitor, Stream(counts, np.array([0]), periods=30_000), None, repeats=30_000)
    assert np.abs(vector.stages[0].values).min() >= 32_000 << 8
    subject = compile_monitor(bundle, Options(name="toy", cpu=core.name)).subject
    with qemu_target(build_firmware(tmp_path, subject, board, find_toolchain(core)), board) as target:
        assert vector.first_difference(Device(target).run(vector.stimulus)) is None


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("cpu", ["cortex-m0plus", "cortex-m4"])
def test_the_c_is_free_of_warnings(tmp_path, cpu, compiler):
    toolchain = compiler(CORES[cpu])
    for name, front_end in (("phases", "three phases"), ("shaft", "one channel")):
        write_library(tmp_path, bundle_of(front_end), name, cpu)
        toolchain.compile(tmp_path / f"{name}.c", tmp_path / "out.o", WARNINGS)
    for source in [*FIRMWARE.glob("app/*.c"), *FIRMWARE.glob("boards/*.c"), *FIRMWARE.glob("libc/*.c")]:
        toolchain.compile(source, tmp_path / "out.o", [*WARNINGS, f"-I{FIRMWARE / 'app'}", "-DBOARD_BAUD=115200u"])


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler for the host")
def test_two_monitors_and_two_instances_share_a_cpp_program(tmp_path):
    names = ['say "hi"\\', "*/ #error\n??/", "überhitzt\t1", "%s"]
    write_library(tmp_path, bundle_of("three phases"), "phases")
    write_library(tmp_path, bundle_of("one channel", {"plain": ["a", "b"], 'odd"\\': names}), "shaft")
    objects = [source.with_suffix(".o") for source in tmp_path.glob("*.c")]
    for target in objects:
        run("cc", "-std=c99", *WARNINGS, "-c", target.with_suffix(".c"), "-o", target)
    run("c++", *WARNINGS, f"-I{tmp_path}", HERE / "user_program.cpp", *objects, "-o", tmp_path / "program")
    assert run(tmp_path / "program").decode() == "|".join(['odd"\\', *names])
