"""The C of the sliding window, the ambient's subtraction and the alarm, against NumPy."""

from dataclasses import replace

import numpy as np
import pytest

from drivewatch.codegen.cores import CORES
from drivewatch.host.bundle import Bundle
from drivewatch.host.decisions.alarm import Bounds
from drivewatch.host.deploy.expected import Learning, Pushing, commissioning_vector, firmware_results, monitor_vector
from drivewatch.host.frontend.acquisition import Stream
from drivewatch.host.frontend.chain import Frontend
from drivewatch.host.frontend.reasons import Reason
from drivewatch.host.frontend.subtract_ambient import NEVER_COOL
from drivewatch.host.monitor import Monitor
from drivewatch.host.recipe import Recipe
from tests.firmware.monitors import _network, morlet, window
from tests.firmware.programs import WARNINGS, host_program, in_qemu, needs_cc, trace_of, write_library
from tests.hil.toys import COMPILERS

AMBIENT = {"kind": "subtract_ambient"}
SLIDING = {"kind": "sliding", "rows": 8, "row_samples": 3, "plausible": [-0.9, 0.9]}
HEAT_SINK = {"drop_ratio": 0.6, "lag_s": 0.003, "cool_below": 0.01}
FRONT_ENDS = {
    "rises": (12, SLIDING, [AMBIENT | {"ambient": [-0.45, 0.45], "max_below": 0.8}]),
    "levels": (14, SLIDING | {"rows": 5, "row_samples": 4}, []),
    "saturating": (16, SLIDING | {"row_samples": 1}, [AMBIENT]),
    "rises into a filter bank": (12, SLIDING, [AMBIENT, morlet(4, 2, 500, 1200)]),
    "learned": (12, SLIDING, [AMBIENT | {"idle_below": 0.05, "max_drop": 0.7, "learn_from": 4}]),
    "learned, saturating": (16, SLIDING | {"row_samples": 1}, [AMBIENT | {"learn_from": 4}, morlet(4, 2, 1500, 3600)]),
    "balanced": (12, SLIDING | {"heat_sink": HEAT_SINK}, [AMBIENT | {"learn_from": 4}]),
    "plain windows": (16, window(12), [AMBIENT]),
}


def wandering(recipe, seed):
    """Channels that step between levels, with gaps, a spell of stuck values and a few wild ones."""
    random, limit = np.random.default_rng(seed), recipe.sensor.max_count
    levels = random.uniform(-0.55, 0.55, (12, 3)).repeat(60, axis=0)
    counts = (limit * random.normal(levels, 0.02)).astype(np.int16)
    counts[(at := random.integers(700)) : at + 40, random.integers(3)] = 7
    edges = [limit, -limit - 1, 32767, *(round(0.9 * (limit + 1)) + np.array([0, 1]))]
    counts[random.integers(720, size=3), random.integers(3)] = random.choice(edges, 3)
    return Stream(counts, np.unique(random.integers(720, size=random.integers(8))))


def bundle_of(front_end):
    adc_bits, acquisition, stages = FRONT_ENDS[front_end]
    channels = {name: ["*"] for name in "abc"}
    recipe = Recipe.model_validate(
        {
            "format": 1,
            "name": "toy",
            "heads": {"state": ["sound", "odd"]},
            "sensor": {"rate_hz": 10_000, "full_scale": 1, "adc_bits": adc_bits, "channels": channels},
            "acquisition": acquisition,
            "stages": [*stages, {"kind": "to_int8", "from_zero": False, "max_outside": 1}],
            "network": {"source": "none:None"},
            "decision": {"kind": "alarm", "raise_after": 9 if "rows" in acquisition else 2, "clear_after": 3}
            | ({"hold_idle": 5, "warm_up": 1} if front_end == "learned" else {}),
        }
    )
    first, designed = recipe.acquisition.design(recipe.sensor), []
    values = np.array([record.values for record in wandering(recipe, 0).records(first) if not record.reason])
    for settings, signal in zip(recipe.stages, recipe.signals.values(), strict=False):
        designed.append(settings.design(signal, values))
        values, _ = designed[-1].apply(values, designed[-1].trained_reference)
    graph = _network(recipe.network_input.shape, 1, np.random.default_rng(1))
    monitor = Monitor(recipe, Frontend(first, tuple(designed)), graph, None)
    low, centre, high = np.quantile(monitor.logits(values), [0.2, 0.5, 0.8]) + np.array([-0.6, 0.1, 0.7])
    return Bundle(replace(monitor, decision=recipe.decision.design(Bounds(low, centre, high), 1, 0)), {}, {}, "0" * 64)


@needs_cc
@pytest.mark.parametrize("front_end", FRONT_ENDS)
def test_every_stage_equals_numpy_under_the_sanitizers_in_any_chunks(tmp_path, front_end):
    bundle, reasons, changes = bundle_of(front_end), set(), set()
    monitor, program = bundle.monitor, host_program(tmp_path, bundle)
    reference = monitor.frontend.trained_reference
    for seed in range(30):
        vector = monitor_vector(monitor, stream := wandering(monitor.recipe, seed), reference)
        trace = trace_of(program, vector.stimulus, np.random.default_rng(seed))
        assert vector.first_difference(trace) is None, seed
        ours, theirs = monitor.run(stream, reference), firmware_results(monitor, trace)[-1]
        assert (ours.reason, ours.classes) == (theirs.reason, theirs.classes)
        assert monitor.describe(ours) == monitor.describe(theirs)
        _, found, classes, *_ = vector.stages[-1].values.T
        reasons |= set(found.tolist())
        changes |= set(np.diff(classes[found == Reason.NONE]).tolist())
    assert changes == {-1, 0, 1}
    assert reasons >= {Reason.NONE, Reason.CLIPPED, Reason.STUCK, Reason.PENDING}
    assert (Reason.GAP in reasons) == (front_end != "plain windows")
    assert (reasons >= {Reason.OPEN, Reason.OPERATING_POINT}) == (front_end == "rises")
    assert (reasons >= {Reason.IDLE, Reason.OPERATING_POINT}) == (front_end == "learned")


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("cpu", ["cortex-m0plus", "cortex-m4"])
def test_cores_and_compilers_agree_without_warnings(qemu, tmp_path, cpu, compiler):
    bundle = bundle_of("rises" if cpu == "cortex-m4" else "learned")
    write_library(tmp_path / "alone", bundle, "toy", cpu)
    compiler(CORES[cpu]).compile(tmp_path / "alone/toy.c", tmp_path / "alone/out.o", WARNINGS)
    with in_qemu(tmp_path, bundle, cpu, compiler) as device:
        for seed, block in enumerate([1, 7, 256]):
            stream = wandering(bundle.monitor.recipe, seed)
            reference = bundle.monitor.frontend.trained_reference
            vector = monitor_vector(bundle.monitor, stream, reference, Pushing(block_samples=block))
            assert vector.first_difference(device.run(vector.stimulus)) is None, seed


@needs_cc
@pytest.mark.parametrize("front_end", ["learned", "learned, saturating", "balanced"])
def test_a_unit_learns_its_mean_window_as_numpy_does(tmp_path, front_end):
    monitor, program = (bundle := bundle_of(front_end)).monitor, host_program(tmp_path, bundle)
    learned, verdicts = [], []
    for seed in range(20):
        vector = commissioning_vector(monitor, wandering(monitor.recipe, seed), learning=Learning(1 + 5 * seed))
        assert vector.first_difference(trace_of(program, vector.stimulus, np.random.default_rng(seed))) is None, seed
        learned.append(bool(vector.stages[-1].values.size))
        verdicts += vector.stages[-2].values.tolist()
    assert not learned[0] and sum(learned) > 10
    assert (NEVER_COOL in {each[1] for each in verdicts}) == (front_end == "balanced")
    if front_end == "learned":
        assert {reason for _, reason, _, idle, _ in verdicts if idle} == {Reason.NONE, Reason.IDLE, Reason.UNCERTAIN}
