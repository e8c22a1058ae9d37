"""The vectors that `verify` runs: input as the test application takes it, and what Python makes of it."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from drivewatch.codegen import interpreter
from drivewatch.codegen.errors import InputError
from drivewatch.codegen.graph import Graph
from drivewatch.hil.networks import network_stimulus
from drivewatch.hil.vectors import Feed, Stage, Stimulus, Vector
from drivewatch.host.bundle import Bundle
from drivewatch.host.captures.readers import read_capture
from drivewatch.host.captures.sampling import to_stream
from drivewatch.host.dataset import capture_entries
from drivewatch.host.frontend.average import Average
from drivewatch.host.frontend.stage import Integers
from drivewatch.host.monitor import Monitor, Result, Stream, commission
from drivewatch.host.status import Reason

BLOCK_SAMPLES = 256
"""In one push, as from a DMA buffer."""
REPLAYED_SAMPLES = 4_000_000
_STATUSES = ("ok", "no_verdict", "sensor_fault")
_NO_CLASS = 255


def all_vectors(model: Bundle | Graph, data: Path | None, records: int) -> dict[str, Vector]:
    if isinstance(model, Graph):
        return network_vectors(model) | (example_vectors(model, data, records) if data else {})
    return bundle_vectors(model) | (capture_vectors(model.monitor, data, records) if data else {})


def monitor_stimulus(
    monitor: Monitor, stream: Stream, reference: Integers | None, repeats: int = 1, block_samples: int = BLOCK_SAMPLES
) -> Stimulus:
    """The twin of firmware/app/monitor.c.j2."""
    settings = np.array([stream.periods or 0, reference is not None], "<u4").tobytes()
    if monitor.recipe.needs_reference:
        record = monitor.recipe.signals[monitor.frontend.acquisition.kind]
        settings += np.asarray(np.zeros(record.shape) if reference is None else reference, "<i4").tobytes()
    size = 2 * stream.counts.shape[1]
    marks = (size * stream.marks[stream.marks < len(stream.counts)]).tolist()
    samples = Feed(stream.counts.astype("<i2", copy=False).tobytes(), size * block_samples, repeats, marks, size)
    return Stimulus([Feed(settings, len(settings)), samples])


def monitor_vector(
    monitor: Monitor, stream: Stream, reference: Integers | None, repeats: int = 1, block_samples: int = BLOCK_SAMPLES
) -> Vector:
    """Each stage's values have a leading axis of the records that reach it."""
    records = stream.repeated(repeats).records(monitor.frontend.acquisition)
    results = [monitor.judge(record, reference) for record in records]
    stages = [
        Stage(kind, np.array([each.stages[kind] for each in results if kind in each.stages], signal.dtype))
        for kind, signal in monitor.recipe.signals.items()
    ]
    stages.append(Stage("logits", np.array([each.logits for each in results if each.logits is not None], np.int8)))
    verdicts = [
        [_STATUSES.index(each.status), each.reason, *(each.classes or [_NO_CLASS] * len(monitor.recipe.heads))]
        for each in [Result(Reason.TOO_FEW_SAMPLES), *results]
    ]
    stages.append(Stage("verdict", np.array(verdicts, np.uint8)))
    return Vector(monitor_stimulus(monitor, stream, reference, repeats, block_samples), stages)


def first_result(monitor: Monitor, trace: Mapping[int, bytes]) -> Result:
    """What the firmware made of its first record."""
    signals, heads = monitor.recipe.signals, len(monitor.recipe.heads)
    _, reason, *classes = trace[len(signals) + 1][: 2 * (2 + heads)][-(2 + heads) :]
    stages = {
        kind: np.frombuffer(trace[number], signal.dtype, math.prod(signal.shape)).reshape(signal.shape)
        for number, (kind, signal) in enumerate(signals.items())
        if number in trace
    }
    logits = trace.get(len(signals))
    return Result(
        Reason(reason),
        stages,
        np.frombuffer(logits, np.int8, sum(monitor.recipe.classes)) if logits else None,
        () if reason else tuple(classes),
    )


def bundle_vectors(bundle: Bundle) -> dict[str, Vector]:
    """The bundle's own, and the first of them again in the other ways that a controller may use the library."""
    monitor, acquisition = bundle.monitor, bundle.monitor.frontend.acquisition
    vectors = {name: monitor_vector(monitor, each.stream, each.reference) for name, each in bundle.vectors.items()}
    name, first = next(iter(bundle.vectors.items()))
    stream, reference = first.stream, first.reference
    vectors[f"{name}, twice over and sample by sample"] = monitor_vector(monitor, stream, reference, 2, block_samples=1)
    if isinstance(acquisition, Average):
        repeats = max(1, min(REPLAYED_SAMPLES // len(stream.counts), acquisition.max_periods // len(stream.marks)))
        long = replace(stream, periods=repeats * len(stream.marks))
        vectors[f"{name}, replayed into an average of {long.periods} periods"] = monitor_vector(
            monitor, long, reference, repeats, block_samples=1001
        )
    return vectors


def capture_vectors(monitor: Monitor, folder: Path, records: int) -> dict[str, Vector]:
    """The first `records` records of each capture. They need no labels."""
    recipe, acquisition, vectors = monitor.recipe, monitor.frontend.acquisition, {}
    for entry in capture_entries(recipe, folder):
        reference = None
        if entry.reference and recipe.needs_reference:
            path = folder / entry.reference
            reference = commission(acquisition, to_stream(read_capture(path), recipe), str(path))
        stream = to_stream(read_capture(folder / entry.file), recipe)
        start = int(stream.marks[0]) if len(stream.marks) else 0
        vectors[entry.file] = monitor_vector(
            monitor, stream.cut(0, start + records * acquisition.record_samples), reference
        )
    return vectors


def network_vector(graph: Graph, inputs: list[NDArray[np.int8]]) -> Vector:
    outputs = zip(graph.outputs, interpreter.run(graph, inputs), strict=True)
    return Vector(network_stimulus(graph, inputs), [Stage(f"output {out.name}", values) for out, values in outputs])


def network_vectors(graph: Graph) -> dict[str, Vector]:
    """Seeded inputs of several kinds, as full-scale noise alone saturates most networks."""
    return {name: network_vector(graph, inputs) for name, inputs in _network_inputs(graph)}


def _network_inputs(graph: Graph) -> Iterator[tuple[str, list[NDArray[np.int8]]]]:
    random = np.random.default_rng(0)
    for spread in (64, 16, 4):
        noise = (random.normal(tensor.zero_point, spread, (1, *tensor.shape)) for tensor in graph.inputs)
        yield f"noise of {spread} steps", [values.round().clip(-128, 127).astype(np.int8) for values in noise]
    yield "uniform noise", [random.integers(-128, 128, (1, *tensor.shape), np.int8) for tensor in graph.inputs]
    for value in (-128, 127):
        yield f"all {value}", [np.full((1, *tensor.shape), value, np.int8) for tensor in graph.inputs]


def counting_stimulus(model: Bundle | Graph) -> Stimulus:
    """The first vector's input, on which instructions are counted."""
    if isinstance(model, Graph):
        return network_stimulus(model, next(_network_inputs(model))[1])
    first = next(iter(model.vectors.values()))
    return monitor_stimulus(model.monitor, first.stream, first.reference)


def example_vectors(graph: Graph, folder: Path, records: int) -> dict[str, Vector]:
    """The first `records` examples in each .npy file of the folder, as int8 or as floats to be quantized."""
    if len(graph.inputs) != 1:
        raise InputError(f"--data takes a network with one input, and this one has {len(graph.inputs)}")
    if not (paths := sorted(folder.glob("*.npy"))):
        raise InputError(f"{folder} is not a folder with .npy files of the network's input")
    (tensor,), vectors = graph.inputs, {}
    for path in paths:
        try:
            values = np.load(path, mmap_mode="r").reshape(-1, *tensor.shape)[:records]
        except (ValueError, EOFError, AttributeError) as error:
            raise InputError(f"{path} is not an array of whole inputs of shape {tensor.shape}") from error
        if values.dtype.kind == "f" and np.isfinite(values).all():
            values = (np.rint(values / tensor.scale) + tensor.zero_point).clip(-128, 127).astype(np.int8)
        if values.dtype != np.int8 or not len(values):
            raise InputError(f"{path} must hold at least one input, of int8 or finite floats")
        vectors[path.name] = network_vector(graph, [np.array(values)])
    return vectors
