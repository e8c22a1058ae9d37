import json
import re
import shutil
import subprocess
import sys
from importlib import import_module
from inspect import signature
from pathlib import Path
from typing import Literal, get_args, get_origin

import numpy as np
import pytest
from typer.main import get_command

import drivewatch
from drivewatch.host.bundle import read_bundle
from drivewatch.host.cli import app
from drivewatch.host.resolve import find_bundle
from tests.host.tones import command

DOC = (Path(__file__).parents[2] / "docs/api.md").read_text(encoding="utf-8")


def samples(name):
    """A check vector in physical units, with its rate and the verdict that it must get."""
    bundle = read_bundle(find_bundle(name))
    monitor, stream = bundle.monitor, (vector := next(iter(bundle.vectors.values()))).stream
    sensor = monitor.recipe.sensor
    verdict = monitor.verdict(monitor.run(stream, vector.reference).classes)
    return stream.counts / sensor.counts_per_unit, sensor.rate_hz, verdict


def test_the_documented_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", DOC, re.S)[1], {})
    rate, accuracy, verdict, firmware = capsys.readouterr().out.splitlines()
    assert float(rate) == 4000
    assert float(accuracy) > 0.9
    assert re.fullmatch(r"ok \{'\w+': 'rattling'\}", verdict)
    assert re.fullmatch(r"\d{4,} 0", firmware)

    assert drivewatch.compare("firmware", Path("firmware"), fail_over="0", output="same.md")["passed"]
    footprint = json.loads(Path("firmware/footprint.json").read_text())
    Path("larger.json").write_text(json.dumps(footprint | {"ram_bytes": footprint["ram_bytes"] + 1}))
    with pytest.raises(drivewatch.CheckError, match="RAM, whole firmware: grew"):
        drivewatch.compare("firmware", "larger.json", fail_over=["ram=0"])
    assert drivewatch.report("bundle", "again.html", data="recordings")["examples"] == "captures"
    assert drivewatch.compile("bundle", "library")["arena_bytes"] == footprint["network"]["arena_bytes"]


def test_every_function_has_a_command_and_a_docstring():
    functions = {name for name in drivewatch.__all__ if name.islower()}
    assert set(COMMANDS) == functions <= set(dir(drivewatch))
    assert all(getattr(drivewatch, name).__doc__ for name in functions)


COMMANDS = get_command(app).commands
FOR_PRINTING = {"as_json", "markdown"}


def command_function(name):
    return getattr(import_module(f"drivewatch.host.commands.{name}"), name)


def choices(kind):
    return set(get_args(kind)) if get_origin(kind) is Literal else set().union(*map(choices, get_args(kind)))


def test_each_command_has_a_function_of_its_name():
    assert set(COMMANDS) == {name for name in drivewatch.__all__ if name.islower()}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_and_its_function_have_the_same_options_choices_and_defaults(name):
    options = {option.name: option for option in COMMANDS[name].params if option.name not in FOR_PRINTING}
    parameters = signature(getattr(drivewatch, name)).parameters
    assert options.keys() == parameters.keys()
    for key, parameter in parameters.items():
        option = options[key]
        assert option.required == (parameter.default is parameter.empty), key
        assert option.required or (option.default or None) == (parameter.default or None), key
        assert choices(signature(command_function(name)).parameters[key].annotation) == choices(parameter.annotation), (
            key
        )


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_hands_each_option_to_its_function(name, monkeypatch):
    function, received = getattr(drivewatch, name), {}

    def spy(*arguments, **keywords):
        received.update(signature(function).bind(*arguments, **keywords).arguments)
        raise drivewatch.InputError

    monkeypatch.setattr(f"drivewatch.host.api.{name}", spy)
    given = {key: f"<{key}>" for key in signature(function).parameters}
    with pytest.raises(drivewatch.InputError):
        command_function(name)(**given)
    assert {key: "".join(value) for key, value in received.items()} == given


def test_importing_loads_nothing_until_it_is_needed():
    script = """
import sys, drivewatch
assert not {"numpy", "pydantic"} & set(sys.modules)
drivewatch.train
assert not {"torch", "scipy", "matplotlib"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


def test_an_array_a_mapping_a_file_and_the_command_agree(tmp_path, capsys):
    values, rate_hz, verdict = samples("clogging")
    np.save(tmp_path / "log.npy", values)
    bundle, record = read_bundle(find_bundle("clogging")), tmp_path / "unit.dwref"
    record.write_bytes(bundle.monitor.learner.pack(next(iter(bundle.vectors.values())).reference, 100))
    printed = command(capsys, "diagnose", "clogging", tmp_path / "log.npy", "--rate", rate_hz, "--reference", record)
    options = {"rate_hz": rate_hz, "reference": record}
    assert printed["verdict"] == verdict != {}
    assert drivewatch.diagnose("clogging", tmp_path / "log.npy", **options) == printed
    assert drivewatch.diagnose("clogging", values, **options) == printed
    names = "Board", "capacitor", "heat_sink", "module", "ambient"
    by_name = drivewatch.diagnose("clogging", dict(zip(names, values.T[::-1], strict=True)), **options)
    assert (by_name["verdict"], by_name["logits"]) == (verdict, printed["logits"])


def test_a_reference_may_be_an_array():
    values, rate_hz, _ = samples("igbt")
    assert drivewatch.diagnose("igbt", values, rate_hz=rate_hz)["reason"] == "no_reference"
    verdict = drivewatch.diagnose("igbt", values, reference=values, rate_hz=rate_hz)["verdict"]
    assert list(verdict.values()) == ["healthy"] * 6


def test_a_path_is_never_a_shipped_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(find_bundle("clogging"), "bearing")
    assert drivewatch.diagnose(Path("bearing"), np.zeros((9, 5)), rate_hz=1)["monitor"] == "clogging"


@pytest.mark.parametrize(
    ("capture", "options", "message"),
    [
        (np.zeros(4096), {}, "states no rate"),
        (np.zeros(4096), {"rate_hz": float("nan")}, "sampled at nan Hz"),
        (np.zeros(4096), {"rate_hz": 12_000, "on": "qemu"}, "argument 'on'"),
        (np.zeros((1, 4096)), {"rate_hz": 12_000}, "not samples by channels"),
        (np.zeros((4096, 2)), {"rate_hz": 12_000}, "has 2 channels"),
        (np.zeros(4096, complex), {"rate_hz": 12_000}, "real numbers"),
        (np.full(4096, np.nan), {"rate_hz": 12_000}, "the array"),
        ("absent.csv", {}, "absent.csv"),
    ],
)
def test_bad_input_raises_input_error(capture, options, message):
    with pytest.raises(drivewatch.InputError, match=message):
        drivewatch.diagnose("bearing", capture, **options)
