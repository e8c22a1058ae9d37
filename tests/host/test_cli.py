import io
import subprocess
import sys
from importlib.metadata import version

import pytest
import typer

from drivewatch.host.cli import main
from tests.host.tones import command

SLOW_IMPORTS = {"jinja2", "matplotlib", "numpy", "pyocd", "rich", "scipy", "torch"}


def run(*arguments):
    line = [sys.executable, "-X", "importtime", "-c", "from drivewatch.host.cli import main; main()", *arguments]
    return subprocess.run(line, capture_output=True, text=True, check=True, timeout=60)


def test_help_loads_every_command_and_none_of_the_slow_libraries():
    done = run("flash", "--help")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "--probe" in done.stdout and "typer" in imported and not imported & SLOW_IMPORTS


def test_the_version_is_the_packages():
    assert run("--version").stdout == f"drivewatch {version('drivewatch')}\n"


def test_a_faulty_command_line_is_one_json_object_too(capsys):
    assert "--output" in command(capsys, "compile", "igbt", status=2)["error"]
    assert "--fast" in command(capsys, "compile", "igbt", "--fast", status=2)["error"]


def test_a_name_that_the_terminal_cannot_show_is_escaped(monkeypatch):
    app = typer.Typer()
    app.command("show")(lambda: print("überhitzt", flush=True))
    monkeypatch.setattr(sys, "argv", ["drivewatch"])
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(printed := io.BytesIO(), "ascii"))
    with pytest.raises(SystemExit, match="0"):
        main(app)
    assert printed.getvalue() == b"\\xfcberhitzt\n"
