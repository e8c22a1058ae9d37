import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

from drivewatch.hil.device import Device, FirmwareError
from drivewatch.hil.keywords import Bench
from drivewatch.hil.networks import network_subject
from drivewatch.hil.renode.install import renode_command
from drivewatch.hil.verify import run_suites
from tests.hil.toys import inverter, inverter_vector

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


class NoisyPort:
    """Drops or changes a byte of every third write and every fifth read."""

    def __init__(self, port):
        self.port, self.writes, self.reads = port, 0, 0

    def write(self, data):
        self.writes += 1
        spoilt = [data[:3] + data[4:], data[:2] + b"?" + data[3:], data[:-1]][self.writes // 3 % 3]
        self.port.write(data if self.writes % 3 else spoilt)

    def read(self):
        self.reads += 1
        data = self.port.read()
        return data if self.reads % 5 else data[:2] + data[3:]


def test_counts_are_exact_and_the_link_survives_damage(in_renode):
    plain = inverter("plain", 3000)
    slower = inverter("slower", 3000, extra='__asm volatile(".rept 100\\n nop\\n .endr");')
    with in_renode(plain, slower, inverter("last")) as target:
        device, totals = Device(target), []
        for library, network in enumerate([plain, slower]):
            vector = inverter_vector(network, library)
            assert vector.first_difference(device.run(vector.stimulus)) is None
            totals.append(device.counts().step.worst)
        # The switch that picks the library may differ by a few instructions.
        assert totals[1] - totals[0] == pytest.approx(100, abs=8)

        target.link.port = NoisyPort(target.link.port)
        assert vector.first_difference(device.run(vector.stimulus, over_link=True)) is None
        assert device.counts().step.worst == totals[1]


@pytest.mark.parametrize(
    ("planted", "message"),
    [
        ("__builtin_trap();", "faulted"),
        ("for (;;) {}", "hangs"),
        ('__asm volatile("cpsid i"); for (;;) {}', "is silent"),
        ("*(volatile int *)0x20020000 = 0;", "faulted"),
    ],
    ids=["fault", "hang", "hang with interrupts masked", "store past RAM"],
)
def test_a_planted_fault_fails_with_the_program_counter(in_renode, planted, message):
    network = inverter(extra=planted)
    stimulus = replace(inverter_vector(network).stimulus, patience_cycles=1 << 20)
    with in_renode(network) as target:
        device = Device(target)
        device._answer_s = 1 if message == "is silent" else 60
        with pytest.raises(FirmwareError, match=rf"{message} at PC 0x08\w+ \(toy_run\+"):
            device.run(stimulus)


def test_the_suite_goes_on_after_a_mismatch_and_stops_after_a_fault(in_renode, tmp_path):
    networks = [inverter("sound"), inverter("wrong", extra="out[7]++;"), inverter("stops", extra="__builtin_trap();")]
    names = ["${odd}  name\\", "wrong", "stops"]
    vectors = {name: inverter_vector(networks[index], index) for index, name in enumerate(names)}
    with in_renode(*networks) as target:
        outcomes = run_suites(Bench(target, network_subject(networks).identity, {}, vectors), tmp_path)
    sound, wrong, stops, over_link = (outcome for outcome in outcomes if outcome.is_vector)
    assert all(outcome.passed for outcome in outcomes[:2])
    assert (sound.test, sound.passed) == (names[0], True)
    assert wrong.message.startswith("stage 'output' differs first: 2 of 80 values; at [0, 0, 7]")
    assert "stops_run" in stops.message
    assert not over_link.ran
    assert not over_link.passed
    assert (tmp_path / "log.html").is_file()


def processes_in(folder):
    def works_there(process):
        try:
            return (process / "cwd").readlink().is_relative_to(folder)
        except OSError:
            return False

    return [process for process in Path("/proc").glob("[0-9]*") if works_there(process)]


@linux_only
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_renode_has_no_socket_and_never_outlives_its_owner(build, tmp_path, ending):
    renode_command()
    script = """if True:
        import pathlib, signal, sys, time
        from drivewatch.hil.board import find_board
        from drivewatch.hil.image import Image
        from drivewatch.hil.renode.target import renode_target
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with renode_target(Image(pathlib.Path(sys.argv[1])), find_board("nucleo-g474re")):
            print("running", flush=True)
            time.sleep(100)
    """
    scratch = tmp_path / "with space"
    scratch.mkdir()
    command, settings = [sys.executable, "-c", script, build(inverter()).path], {"TMPDIR": str(scratch)}
    with subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.PIPE) as owner:
        try:
            assert owner.stdout.readline() == b"running\n"
            [renode, *_] = processes_in(scratch)
            assert not [each for each in (renode / "fd").iterdir() if "socket" in os.path.realpath(each)]
        finally:
            owner.send_signal(ending)
    deadline = time.monotonic() + 30
    while processes_in(scratch) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not processes_in(scratch)
