"""A toy monitor that trains in seconds: which of two tones sounds, and how loudly."""

import json
import sys
from unittest import mock

import numpy as np

from drivewatch.host.cli import main
from drivewatch.host.recipe import read_recipe
from drivewatch.host.simulator import Case, Simulator

RECIPE = """
format = 1
name = "tones"
heads = { pitch = ["low", "high"], level = ["quiet", "medium", "loud"] }
sensor = { channels = { x = ["x"] }, rate_hz = 1000, full_scale = 8 }
acquisition = { kind = "window", length = 128 }
stages = [
    { kind = "morlet", lines = 8, bands = 8, low_hz = 50, high_hz = 300 },
    { kind = "log2" },
    { kind = "to_int8", from_zero = false },
]
network = { source = "drivewatch.host.networks.cnn:Cnn", settings = { filters = [8], pooling = "stride", dense = [] } }
training = { epochs = 12, batch_size = 16, learning_rate = 0.03 }

[data]
simulator.source = "tests.host.tones:Tones"
"""


class Tones(Simulator):
    def __len__(self):
        return 120

    def case(self, index, rate_hz, seed):
        pitch, level = index % 2, index % 3
        tone = np.sin(2 * np.pi * (80, 200)[pitch] * np.arange(256) / rate_hz + index)
        samples = 4.0 ** (level - 1) * (tone + 0.1 * np.random.default_rng([seed, index]).normal(size=256))
        labels = {"pitch": ("low", "high")[pitch], "level": ("quiet", "medium", "loud")[level]}
        return Case(samples[:, None].astype(np.float32), labels)


def write_recipe(folder, old="", new="", more=""):
    assert old in RECIPE
    path = folder / "tones.toml"
    path.write_text(RECIPE.replace(old, new, 1) + more)
    return path


def recipe(folder, **changes):
    return read_recipe(write_recipe(folder, **changes))


def command(capsys, *arguments, status=0):
    """Runs drivewatch with --json and returns the object that it prints."""
    with mock.patch.object(sys, "argv", ["drivewatch", *map(str, arguments), "--json"]):
        try:
            main()
        except SystemExit as stop:
            printed = capsys.readouterr()
            assert stop.code == status, printed.err
    return json.loads(printed.out)
