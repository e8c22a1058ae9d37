"""Any chain of stages that a recipe may have gives the same bits in C as in NumPy."""

from dataclasses import replace

import numpy as np
import pytest

from drivewatch.codegen.cores import CORES
from drivewatch.hil.toolchain import clang, find_toolchain
from drivewatch.host.deploy.expected import monitor_vector
from drivewatch.host.frontend.rms import MEASURES
from tests.firmware.chains import random_recipe, streams
from tests.firmware.monitors import designed_bundle, recipe_of, reference_of, window
from tests.firmware.programs import WARNINGS, host_program, in_qemu, needs_cc, trace_of, write_library

ON_HOST = [
    "decimate decimate spectrum log2 log2",
    "envelope spectrum compand compand",
    "clarke park spectrum",
    "clarke decimate sequence compand",
    "fortescue sequence",
    "sequence",
    "park morlet log2",
    "decimate fortescue morlet",
    "envelope scatter log2",
    "subtract_reference to_int16 spectrum",
    "to_int16 park rms",
    "subtract_ambient subtract_ambient rms compand",
    "envelope envelope rms",
    "decimate raster",
    "normalize spectrum",
    "decimate normalize normalize rms",
]
ON_CORES = [
    ("decimate park envelope spectrum log2", "cortex-m4", find_toolchain),
    ("clarke decimate sequence", "cortex-m4", clang),
    ("envelope rms", "cortex-m4", clang),
    ("decimate park spectrum", "cortex-m0plus", find_toolchain),
    ("clarke sequence", "cortex-m0plus", clang),
    ("envelope rms", "cortex-m0plus", find_toolchain),
]
EXTREMES = [
    [{"kind": "spectrum", "window": "none", "bands": 3, "frame": 4096, "offset": True}],
    [{"kind": "sequence", "fundamental_hz": [1, 2500], "phases": ["c0", "c1"]}, {"kind": "compand"}],
    [{"kind": "park", "fundamental_hz": 100}, {"kind": "rms"}],
    [{"kind": "rms", "gives": MEASURES}, {"kind": "compand"}],
    [{"kind": "normalize"}, {"kind": "rms"}],
    [{"kind": "envelope", "low_hz": 90, "high_hz": 110}],
]

# The channels, the samples and the stages. Between them they have odd and even factors, starts, lengths and channels,
# filters that are looped and unrolled, and bands on both sides of a quarter of the rate.
PAIRED = {
    "one channel": (1, 1501, [{"kind": "decimate", "factor": 8}, {"kind": "rms", "lines": 3, "gives": MEASURES}]),
    "two channels": (2, 700, [{"kind": "decimate", "factor": 3, "passband": 0.46}, {"kind": "rms", "gives": ["span"]}]),
    "three channels": (3, 1001, [{"kind": "decimate", "factor": 4}, {"kind": "rms", "lines": 3, "gives": MEASURES}]),
    "four channels": (4, 333, [{"kind": "envelope", "low_hz": 500, "high_hz": 4000}, {"kind": "rms", "lines": 2}]),
    "odd frames": (1, 500, [{"kind": "spectrum", "frame": 101, "lines": 3, "bands": 7, "offset": True}]),
    "frames of three channels": (3, 256, [{"kind": "spectrum", "frame": 64, "offset": True}]),
    "whole frame": (1, 2048, [{"kind": "spectrum", "window": "none", "bands": 9, "spacing": "log"}]),
}


def case(kinds, seed):
    """A bundle and its vectors, drawn until at least one of them passes through every stage."""
    random = np.random.default_rng(seed)
    for _ in range(20):
        recipe = random_recipe(random, kinds.split())
        bundle = designed_bundle(recipe)
        vectors = [monitor_vector(bundle.monitor, stream, reference_of(recipe)) for stream in streams(recipe, random)]
        if any(vector.stages[len(recipe.stages)].values.size for vector in vectors):
            return bundle, vectors
    raise AssertionError(f"every record is refused in each chain with {kinds}")


@needs_cc
@pytest.mark.parametrize(("seed", "kinds"), list(enumerate(ON_HOST)))
def test_a_random_chain_equals_numpy_under_the_sanitizers(tmp_path, seed, kinds):
    check_on_host(tmp_path, *case(kinds, seed))


@needs_cc
@pytest.mark.parametrize("stages", EXTREMES, ids=lambda stages: stages[0]["kind"])
def test_the_longest_record_of_the_widest_adc_overflows_nothing(tmp_path, stages):
    recipe = recipe_of(3, 16, window(32768), stages, detect_stuck=False)
    bundle = designed_bundle(recipe)
    vectors = [monitor_vector(bundle.monitor, each, None) for each in streams(recipe, np.random.default_rng(0))]
    assert sum(bool(vector.stages[1].values.size) for vector in vectors) >= 2
    check_on_host(tmp_path, bundle, vectors)


@needs_cc
@pytest.mark.parametrize("features", [{"kind": "rms", "gives": MEASURES}, {"kind": "spectrum", "bands": 8}], ids=str)
def test_the_nearest_patch_and_ambiguous_groups_equal_numpy(tmp_path, features):
    """Its patches are made from the extreme streams themselves, so that some of those are familiar."""
    layers = [{"patches": 2, "directions": 1}, {"patches": 1, "directions": 3}]
    stages = [features, {"kind": "nearest", "classes": 3, "layers": layers}]
    recipe = recipe_of(2, 16, window(256), stages, {"fault": ["a", "b", "c"]}, detect_stuck=False)
    bundle, random = designed_bundle(recipe), np.random.default_rng(0)
    (first, _, last), known = bundle.monitor.frontend.stages, [list(streams(recipe, random))[:7] for _ in range(12)]
    values = first.apply(np.array([stream.counts[:256] for each in known for stream in each]), None)[0]
    at = np.arange(len(values))
    nearest = recipe.stages[1].design_labelled(None, lambda: (values, at[:, None] % 3, at % 4 == 0), [0, 1, 1])
    frontend = replace(bundle.monitor.frontend, stages=(first, nearest, last))
    decision = recipe.decision.design([3], 1.0, groups=[0, 1, 1])
    bundle = replace(bundle, monitor=replace(bundle.monitor, frontend=frontend, decision=decision))
    vectors = [monitor_vector(bundle.monitor, each, None) for each in streams(recipe, random)]
    assert {bool(vector.stages[2].values.size) for vector in vectors} == {False, True}
    check_on_host(tmp_path, bundle, vectors)


@needs_cc
@pytest.mark.parametrize("name", PAIRED)
def test_stages_that_take_two_values_at_a_time_equal_numpy_with_and_without_simd(qemu, tmp_path, name):
    channels, samples, stages = PAIRED[name]
    recipe = recipe_of(channels, 16, window(samples), stages, detect_stuck=False)
    bundle = designed_bundle(recipe)
    vectors = [monitor_vector(bundle.monitor, each, None) for each in streams(recipe, np.random.default_rng(0))]
    assert sum(bool(vector.stages[len(stages)].values.size) for vector in vectors) >= 8
    for folder in ("host", "core"):
        (tmp_path / folder).mkdir()
    check_on_host(tmp_path / "host", bundle, vectors)
    with in_qemu(tmp_path / "core", bundle) as device:
        for number, vector in enumerate(vectors):
            assert vector.first_difference(device.run(vector.stimulus)) is None, number


def check_on_host(folder, bundle, vectors):
    program = host_program(folder, bundle)
    for number, vector in enumerate(vectors):
        difference = vector.first_difference(trace_of(program, vector.stimulus, np.random.default_rng(number)))
        assert difference is None, (number, bundle.monitor.recipe.stages)


@pytest.mark.parametrize(("kinds", "cpu", "compiler"), ON_CORES)
def test_a_random_chain_equals_numpy_on_the_cores(qemu, tmp_path, kinds, cpu, compiler):
    bundle, vectors = case(kinds, 100)
    write_library(tmp_path / "strict", bundle, cpu=cpu)
    compiler(CORES[cpu]).compile(tmp_path / "strict/toy.c", tmp_path / "strict/toy.o", WARNINGS)
    with in_qemu(tmp_path, bundle, cpu, compiler) as device:
        for number, vector in enumerate(vectors):
            assert vector.first_difference(device.run(vector.stimulus)) is None, (number, bundle.monitor.recipe.stages)
