"""Small random monitors, and streams that reach all of their branches."""

import numpy as np

from drivewatch.codegen.builder import Builder
from drivewatch.codegen.graph import Dense, Reduce, Tensor
from drivewatch.host.bundle import Bundle
from drivewatch.host.frontend.chain import Frontend
from drivewatch.host.monitor import Monitor, Stream
from drivewatch.host.recipe import Recipe

HEADS = {"first": ["a", "b", "c"], "second": ["no", "yes"]}
REFERENCE, FORTESCUE, LOG2 = ({"kind": kind} for kind in ("subtract_reference", "fortescue", "log2"))


def average(bins, fundamental_hz, periods):
    return {"kind": "average", "bins": bins, "fundamental_hz": fundamental_hz, "periods": periods}


def window(length):
    return {"kind": "window", "length": length}


def morlet(lines, bands, low_hz, high_hz, omega=6):
    return {"kind": "morlet", "lines": lines, "bands": bands, "low_hz": low_hz, "high_hz": high_hz, "omega": omega}


# The channels, the ADC's bits, the acquisition and the stages before to_int8. The rate is 10 kHz.
FRONT_ENDS = {
    "three phases": (3, 16, average(48, 60, 3), [REFERENCE, FORTESCUE, morlet(20, 9, 60, 1100)]),
    "one sample a bin": (3, 12, average(100, 100, 2), [FORTESCUE | {"drop_bits": 8}, morlet(7, 5, 100, 700), LOG2]),
    "means alone": (2, 10, average(9, 30, 3), []),
    "differences alone": (5, 16, average(16, 125, 1), [REFERENCE]),
    "one channel": (1, 16, window(256), [morlet(16, 12, 40, 4000, omega=12), LOG2]),
    "odd length": (2, 8, window(75), [morlet(75, 3, 134, 3000)]),
    "raw phases": (3, 14, window(33), [FORTESCUE]),
    "many slices": (4, 16, window(2048), [morlet(2, 200, 5, 3900, omega=20)]),
}


def bundle_of(front_end, heads=HEADS):
    channels, adc_bits, acquisition, stages = FRONT_ENDS[front_end]
    sensor = {"rate_hz": 10_000, "full_scale": 1, "adc_bits": adc_bits, "min_span": 0.01}
    recipe = Recipe.model_validate(
        {
            "format": 1,
            "name": "toy",
            "heads": heads,
            "sensor": sensor | {"channels": {f"c{number}": ["*"] for number in range(channels)}},
            "acquisition": acquisition,
            "stages": [*stages, {"kind": "to_int8", "from_zero": False, "max_boost": 4, "max_outside": 0.1}],
            "network": {"source": "none:None"},
        }
    )
    random, first = np.random.default_rng(0), recipe.acquisition.design(recipe.sensor)
    values = np.stack([sound_stream(recipe, random).first_record(first).values for _ in range(4)])
    designed = []
    for settings, signal in zip(recipe.stages, recipe.signals.values(), strict=False):
        designed.append(settings.design(signal, values))
        values, _ = designed[-1].apply(values, reference_of(recipe))
    graph = _network(recipe.network_input.shape, sum(recipe.classes), random)
    decision = recipe.decision.design(recipe.classes, 1.0)
    return Bundle(Monitor(recipe, Frontend(first, tuple(designed)), graph, decision), {}, {}, "0" * 64)


def _network(shape, logits, random):
    builder, image = Builder(), Tensor("image", (1, *shape), 1 / 256, -128)
    means = builder.add(Reduce, "mean", image, kind="mean", axes=(1,), shape=(1, *shape[1:]))
    features = builder.reshape("flat", means, (1, int(np.prod(shape[1:]))))
    weights = random.integers(-127, 128, (logits, features.shape[1]), np.int8)
    scales = np.array([1 / np.sqrt(features.shape[1])], np.float32)
    bias = np.zeros(logits, np.int32)
    output = builder.add(Dense, "out", features, quantization=(1, 0), weights=weights, bias=bias, weight_scales=scales)
    return builder.graph([image], [output])


def _unit(recipe, samples):
    """A sinusoid on each channel that turns once a period, or three times a window."""
    acquisition = recipe.acquisition.design(recipe.sensor)
    turns = getattr(acquisition, "cycle_periods", 3) / getattr(acquisition, "cycle_samples", acquisition.record_samples)
    angles = 2 * np.pi * turns * np.arange(samples)[:, None] - 2 * np.arange(len(recipe.sensor.channels))
    return 0.6 * recipe.sensor.max_count * np.sin(angles), acquisition.marks(samples)


def reference_of(recipe):
    if not recipe.needs_reference:
        return None
    acquisition = recipe.acquisition.design(recipe.sensor)
    counts, marks = _unit(recipe, acquisition.record_samples)
    return Stream(counts.astype(np.int16), marks).first_record(acquisition).values


def sound_stream(recipe, random, records=1, loudness=1):
    counts, marks = _unit(recipe, round(records * recipe.acquisition.design(recipe.sensor).record_samples))
    noise = loudness * (20 if recipe.needs_reference else recipe.sensor.max_count / 20)
    limit = recipe.sensor.max_count
    return Stream((counts + random.normal(0, noise, counts.shape)).clip(-limit, limit - 1).astype(np.int16), marks)


def rough_case(recipe, seed):
    """A stream of a few records with up to two things wrong, and a reference."""
    random, limit = np.random.default_rng(seed), recipe.sensor.max_count
    stream = sound_stream(recipe, random, random.uniform(0.7, 4.3), random.choice([0, 1, 1, 1, 4, 1000]))
    counts, marks, periods, reference = stream.counts, stream.marks, None, reference_of(recipe)
    for change in random.choice(12, 2):
        sample, channel = (random.integers(size) for size in counts.shape)
        if change < 3:
            counts[sample, channel] = random.choice([limit, limit - 1, -limit, -limit - 1, 32767, -32768])
        elif change == 3:
            counts[sample:, channel] = counts[sample, channel]
        elif change == 4:
            reference = None
        elif change == 5 and len(marks):
            marks = np.unique([*marks, sample])
        elif change == 6 and len(marks):
            marks = np.delete(marks, random.integers(len(marks)))
        elif change == 7 and len(marks):
            marks = marks + (marks > sample) * random.choice([-2, -1, 1, 2])
        elif change == 8 and recipe.acquisition.kind == "average":
            periods = 2 * recipe.acquisition.periods
    return Stream(counts, np.unique(marks[marks >= 0]), periods), reference
