"""Two runs at once, and runs that are cut short."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from drivewatch.hil.process import scratch_folder
from drivewatch.hil.renode.install import renode_command
from drivewatch.host.deploy.build import build_model

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

# A shell leaves SIGINT ignored in a job that it runs in the background.
MAIN = "import signal; signal.signal(2, signal.default_int_handler); from drivewatch.host.cli import main; main()"
DOWNLOAD = """
import pathlib, sys
from drivewatch.hil.renode import install

def slowly(prefix):
    print("filling", sorted(path.name for path in prefix.iterdir()), flush=True)
    (prefix / "half").touch()
    sys.stdin.readline()
    (prefix / "whole").touch()

install._install = slowly
print("starting", flush=True)
print("found", (pathlib.Path(install.renode_command()[0]).parents[2] / "whole").exists())
"""


def start(script, *arguments, **settings):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    environment = os.environ | {name: str(value) for name, value in settings.items()}
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.Popen(command, env=environment, text=True, process_group=0, **pipes)


def processes_in(folder):
    def works_there(process):
        try:
            return (process / "cwd").readlink().is_relative_to(folder)
        except OSError:
            return False

    return [process for process in Path("/proc").glob("[0-9]*") if works_there(process)]


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    renode_command()
    build_model("bearing", folder := tmp_path_factory.mktemp("build"), count=False)
    return folder


@pytest.mark.parametrize(
    ("on", "ending"),
    [("renode", signal.SIGINT), ("renode", signal.SIGKILL), ("qemu", signal.SIGTERM), ("qemu", signal.SIGKILL)],
)
def test_an_emulator_has_no_socket_and_nothing_outlives_verify(qemu, build, tmp_path, on, ending):
    (scratch := tmp_path / "with space").mkdir()
    with start(MAIN, "verify", build, "--on", on, "--report", tmp_path / "report", TMPDIR=scratch) as owner:
        try:
            assert any("Self-test" in line for line in owner.stderr)
            os.kill(owner.pid, signal.SIGSTOP)  # or it might finish before we have looked
            [emulator, *_] = processes_in(scratch)
            assert not [each for each in (emulator / "fd").iterdir() if os.path.realpath(each).count("/socket:")]
        finally:
            os.killpg(owner.pid, ending)  # as a terminal does
            os.kill(owner.pid, signal.SIGCONT)
        assert "Traceback" not in owner.communicate(timeout=120)[1]
    assert owner.returncode not in (0, 1, 2)
    assert not (tmp_path / "report").exists()
    deadline = time.monotonic() + 60
    while (left := [*processes_in(scratch), *scratch.iterdir()]) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not left


def test_a_scratch_folder_is_removed_whatever_the_path(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with scratch_folder() as folder:
        (folder / "file").touch()
    assert not folder.exists()


def test_one_watcher_removes_the_folders_that_a_killed_process_still_had(tmp_path):
    script = """
import os, psutil, sys
from drivewatch.hil.process import scratch_folder
with scratch_folder() as done:
    pass
done.mkdir()
with scratch_folder(), scratch_folder():
    print(*(child.pid for child in psutil.Process().children()), done.name, flush=True)
    sys.stdin.read()
"""
    with start(script, TMPDIR=tmp_path) as owner:
        watcher, done = owner.stdout.readline().split()
        assert len(list(tmp_path.iterdir())) == 3 and watcher.isdigit()
        owner.kill()
    deadline = time.monotonic() + 60
    while len(list(tmp_path.iterdir())) > 1 and time.monotonic() < deadline:
        time.sleep(0.05)
    assert list(tmp_path.iterdir()) == [tmp_path / done]


def test_two_runs_at_once_share_an_empty_cache_and_one_build(cmsis_nn, tmp_path):
    options = ["--kernels", "cmsis-nn", "--cmsis-nn", cmsis_nn, "--no-count"]
    builds = [
        start(MAIN, "build", "sallen-key", *options, "-o", tmp_path / out, XDG_CACHE_HOME=tmp_path) for out in "ab"
    ]
    for each in builds:
        assert (each.communicate(timeout=600)[1], each.returncode) == ("", 0)
    assert (tmp_path / "a/firmware.elf").read_bytes() == (tmp_path / "b/firmware.elf").read_bytes()
    for each in [start(MAIN, "verify", tmp_path / "a", "--json") for _ in range(2)]:
        assert json.loads(each.communicate(timeout=600)[0])["failures"] == []


def test_a_first_download_is_waited_for_and_redone_after_a_kill(tmp_path):
    def download():
        process = start(DOWNLOAD, XDG_CACHE_HOME=tmp_path, PATH="")
        assert process.stdout.readline() == "starting\n"
        return process

    with download() as killed:
        assert killed.stdout.readline() == "filling []\n"
        waiting = [download(), download()]
        killed.kill()
    for each in waiting:
        each.stdin.write("go on\n")
        each.stdin.flush()
    assert sorted(each.communicate(timeout=120)[0] for each in waiting) == ["filling []\nfound True\n", "found True\n"]
