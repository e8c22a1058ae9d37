"""The vectors that `verify` runs: input as the test application takes it, and what Python makes of it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from drivewatch.codegen import edges, interpreter
from drivewatch.codegen.errors import InputError
from drivewatch.codegen.graph import Graph
from drivewatch.hil.networks import network_stimulus
from drivewatch.hil.vectors import Feed, Stage, Stimulus, Vector
from drivewatch.host.bundle import Bundle
from drivewatch.host.captures.sampling import capture_rate_hz, to_streams, unbroken
from drivewatch.host.data.conventions import read_reference
from drivewatch.host.data.inventory import capture_entries
from drivewatch.host.data.labels import read_entry
from drivewatch.host.data.stretches import pieces_of
from drivewatch.host.decisions.base import NO_CLASS
from drivewatch.host.decisions.latch import INCONCLUSIVE
from drivewatch.host.frontend.acquisition import Stream
from drivewatch.host.frontend.average import Average
from drivewatch.host.frontend.commissioning import Start
from drivewatch.host.frontend.machine import NO_MACHINE
from drivewatch.host.frontend.reasons import Reason
from drivewatch.host.frontend.signal import Integers
from drivewatch.host.monitor import Monitor, Result

BLOCK_SAMPLES = 256
"""In one push, as from a DMA buffer."""
REPLAYED_SAMPLES = 4_000_000
INTERRUPT_HZ = 20_000
INTERRUPTED_VECTORS = 2
_WAITING = Result(Reason.TOO_FEW_SAMPLES)
_STATUSES = ("ok", "no_verdict", "sensor_fault")


def all_vectors(model: Bundle | Graph, data: Path | None, records: int, replayed_samples: int) -> dict[str, Vector]:
    if isinstance(model, Graph):
        return network_vectors(model) | (example_vectors(model, data, records) if data else {})
    return bundle_vectors(model, replayed_samples) | (capture_vectors(model.monitor, data, records) if data else {})


@dataclass(frozen=True)
class Pushing:
    """How the controller offers a stream."""

    repeats: int = 1
    block_samples: int = BLOCK_SAMPLES
    interrupt_hz: int = 0


@dataclass(frozen=True)
class Learning:
    """The controller asks the unit to learn, stores the record that it hands over, and starts it again with that."""

    records: int = 1
    start: Start | None = None


def monitor_stimulus(
    monitor: Monitor, stream: Stream, reference: Integers | bytes | Learning | None, how: Pushing = Pushing()
) -> Stimulus:
    """The twin of firmware/app/monitor.c.j2. A reference is its values, or a commissioning record as it is stored."""
    records, given, count = 0, reference, 0
    if isinstance(reference, Learning):
        records, (given, count) = reference.records, reference.start or (None, 0)
    facts = [stream.machine.get(fact.name, 0) for fact in monitor.recipe.facts]
    settings = np.array([stream.periods or 0, records, given is not None, *facts], "<u4").tobytes()
    if learner := monitor.learner:
        values = given if isinstance(given, np.ndarray) else np.zeros(learner.shape, int)
        settings += given if isinstance(given, bytes) else learner.pack(values, count)
    size = 2 * stream.counts.shape[1]
    marks = (size * stream.marks[stream.marks < len(stream.counts)]).tolist()
    data = stream.counts.astype("<i2", copy=False).tobytes()
    samples = Feed(data, size * how.block_samples, how.repeats, marks, size, how.interrupt_hz)
    return Stimulus([Feed(settings, len(settings)), samples])


def monitor_vector(monitor: Monitor, stream: Stream, reference: Integers | None, how: Pushing = Pushing()) -> Vector:
    records = stream.repeated(how.repeats).records(monitor.frontend.acquisition)
    results = [_WAITING, *monitor.follow(records, reference)]
    return Vector(monitor_stimulus(monitor, stream, reference, how), _stages(monitor, results))


def commissioning_vector(
    monitor: Monitor, stream: Stream, how: Pushing = Pushing(), learning: Learning = Learning()
) -> Vector:
    """The firmware learns from the first records and, if it hands over a reference, judges the rest against that."""
    learner, whole = monitor.learner, stream.repeated(how.repeats)
    assert learner
    records = list(islice(whole.records(learner.acquisition), learning.records))
    lesson, learned = learner.follow(records, stream.periods, learning.start), b""
    unjudged = zip(monitor.follow(records), lesson.reasons, strict=True)
    results = [_WAITING, *(replace(result, reason=reason) for result, reason in unjudged)]
    if lesson.reference is not None:
        later = whole.cut(records[-1].end, len(whole.counts)).records(learner.acquisition)
        results += [_WAITING, *monitor.follow(later, lesson.reference)]
        learned = learner.pack(lesson.reference, lesson.count)
    stages = [*_stages(monitor, results), Stage("commissioning record", np.frombuffer(learned, np.uint8))]
    return Vector(monitor_stimulus(monitor, stream, learning, how), stages)


def refused_record_vector(monitor: Monitor, stream: Stream, record: bytes) -> Vector:
    return Vector(monitor_stimulus(monitor, stream, record), _stages(monitor, [Result(Reason.BAD_REFERENCE)]))


def _stages(monitor: Monitor, results: Sequence[Result]) -> list[Stage]:
    """Each stage's values have a leading axis of the records that reach it."""
    stages = [
        Stage(kind, np.array([each.stages[kind] for each in results if kind in each.stages], signal.dtype))
        for kind, signal in monitor.recipe.signals.items()
    ]
    logits = Stage("logits", np.array([each.logits for each in results if each.logits is not None], np.int8))
    return [*stages, logits, Stage("verdict", np.array([_verdict(monitor, each) for each in results], np.int32))]


def _verdict(monitor: Monitor, result: Result) -> Integers:
    """As the test application packs it: the status, the reason, the classes, and then each outcome field."""
    classes = result.classes or [NO_CLASS] * len(monitor.recipe.heads)
    fields = (result.outcome.get(item.name, np.zeros(item.count or 1, int)) for item in monitor.outcome_fields)
    return np.hstack([_STATUSES.index(result.status), result.reason, classes, *fields])


def firmware_results(monitor: Monitor, trace: Mapping[int, bytes]) -> list[Result]:
    """The result at the start, and after each record. The stages' values are given only where there is one record."""
    recipe, signals = monitor.recipe, monitor.recipe.signals
    verdicts = np.frombuffer(trace[len(signals) + 1], np.int32).reshape(-1, len(_verdict(monitor, _WAITING)))
    all_logits = iter(np.frombuffer(trace.get(len(signals), b""), np.int8).reshape(-1, recipe.logits))
    stages = {
        kind: np.frombuffer(trace[number], signal.dtype).reshape(signal.shape)
        for number, (kind, signal) in enumerate(signals.items())
        if number in trace and len(verdicts) == 2
    }
    ends = np.cumsum([2, len(recipe.heads), *(item.count or 1 for item in monitor.outcome_fields)])
    after_network = {Reason.NONE, Reason.UNCERTAIN, Reason.PENDING, Reason.UNFAMILIAR, INCONCLUSIVE}
    after_network |= {stage.contradiction for stage in monitor.frontend.stages}

    def result(verdict: Integers) -> Result:
        (_, code), classes, *values = np.split(verdict, ends[:-1])
        scored = (reason := Reason(code)) in after_network
        scored &= not any(item.unscored and each for item, each in zip(monitor.outcome_fields, values, strict=True))
        outcome = {
            item.name: each.reshape(item.count or ())
            for item, each in zip(monitor.outcome_fields, values, strict=True)
            if scored or item not in monitor.decision.outcome_fields
        }
        logits = next(all_logits) if scored else None
        return Result(reason, stages, logits, () if reason else tuple(classes.tolist()), outcome)

    return list(map(result, verdicts))


def bundle_vectors(bundle: Bundle, replayed_samples: int = REPLAYED_SAMPLES) -> dict[str, Vector]:
    """The bundle's own, and some of them again in the other ways that a controller may use the library."""
    monitor, acquisition = bundle.monitor, bundle.monitor.frontend.acquisition
    vectors = {name: monitor_vector(monitor, each.stream, each.reference) for name, each in bundle.vectors.items()}
    name, first = next(iter(bundle.vectors.items()))
    stream, reference = first.stream, first.reference
    vectors[f"{name}, twice over and sample by sample"] = monitor_vector(monitor, stream, reference, Pushing(2, 1))
    if isinstance(acquisition, Average):
        repeats = max(1, min(replayed_samples // len(stream.counts), acquisition.max_periods // len(stream.marks)))
        long = replace(stream, periods=repeats * len(stream.marks))
        vectors[f"{name}, replayed into an average of {long.periods} periods"] = monitor_vector(
            monitor, long, reference, Pushing(repeats, 1001)
        )
    for fact in (fact for fact in monitor.recipe.facts if not fact.optional):
        absurd = monitor_stimulus(monitor, replace(stream, machine={**stream.machine, fact.name: 1}), reference)
        vectors[f"an absurd {fact.name}"] = Vector(absurd, _stages(monitor, [Result(NO_MACHINE)]))
    if reference is not None:
        vectors |= _commissioning_vectors(monitor, [each.stream for each in bundle.vectors.values()], reference)
    timed = Pushing(2, -(-monitor.recipe.sensor.rate_hz // INTERRUPT_HZ), INTERRUPT_HZ)
    sound = (item for item in bundle.vectors.items() if not monitor.run(item[1].stream, item[1].reference).reason)
    for name, each in islice(sound, INTERRUPTED_VECTORS):
        vectors[f"{name}, twice over from a {INTERRUPT_HZ // 1000} kHz interrupt"] = monitor_vector(
            monitor, each.stream, each.reference, timed
        )
    return vectors


def _commissioning_vectors(monitor: Monitor, streams: list[Stream], reference: Integers) -> dict[str, Vector]:
    learner, (stream, second, *_) = monitor.learner, streams
    assert learner
    damaged, foreign = bytearray(learner.pack(reference, 0)), replace(learner, setup=1).pack(reference, 0)
    damaged[len(damaged) // 8 * 4] ^= 1
    stuck, learning = replace(stream, counts=np.zeros_like(stream.counts)), Learning(learner.least_records)
    each_pass = len(learner.records_to_learn(stream))
    passes = -(-learner.least_records // max(each_pass, 1))
    first = commissioning_vector(monitor, stream, Pushing(passes + 1), Learning(passes * each_pass))
    vectors = {
        "commissioning, then a diagnosis with its record": first,
        "commissioning with dead sensors": commissioning_vector(monitor, stuck),
        "commissioning record with one bit flipped": refused_record_vector(monitor, stream, bytes(damaged)),
        "commissioning record of another set-up": refused_record_vector(monitor, stream, foreign),
    }
    if learner.extends:
        whole = Learning(len(list(second.records(learner.acquisition))), (reference, 1))
        vectors["commissioning, then a fault"] = commissioning_vector(monitor, second, learning=learning)
        vectors["adding to a record during a fault"] = commissioning_vector(monitor, second, learning=whole)
    return vectors


def capture_vectors(monitor: Monitor, folder: Path, records: int) -> dict[str, Vector]:
    """The start of each capture, or of each stretch of its label column, for as long as `records` records last."""
    recipe, acquisition, vectors = monitor.recipe, monitor.frontend.acquisition, {}
    for entry in capture_entries(recipe, folder):
        reference = monitor.frontend.trained_reference
        if entry.reference and recipe.learner:
            when_new = read_reference(recipe, folder / entry.reference, entry.rate_hz)
            reference, _ = recipe.learner.learn(to_streams(when_new, recipe), str(when_new.path))
        capture = read_entry(folder, entry, recipe.data.layout)
        for piece in pieces_of(recipe.data, folder, capture, capture_rate_hz(capture, recipe)):
            for stream in unbroken(to_streams(capture, recipe, span=piece.span), recipe)[:1]:
                start = int(stream.marks[0]) if len(stream.marks) and not acquisition.marks_gaps else 0
                stream = stream.cut(0, start + records * acquisition.record_samples)
                vectors[piece.name(entry.file)] = monitor_vector(monitor, stream, reference)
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
    """The first input, or the first record of the first vector that does not start idle, on which work is counted."""
    if isinstance(model, Graph):
        return network_stimulus(model, next(_network_inputs(model))[1])
    acquisition = model.monitor.frontend.acquisition

    for first in model.vectors.values():
        results = model.monitor.follow(islice(first.stream.records(acquisition), 1), first.reference)
        if not any(result.reason == Reason.IDLE for result in results):
            break
    varies = acquisition.shortest_samples < acquisition.record_samples
    record = first.stream.cut(0, first.stream.first_record(acquisition).end if varies else acquisition.record_samples)
    return monitor_stimulus(model.monitor, record, first.reference)


def example_vectors(graph: Graph, folder: Path, records: int) -> dict[str, Vector]:
    """The first `records` examples in each .npy file of the folder, as int8 or as floats to be quantized."""
    if len(graph.inputs) != 1:
        raise InputError(f"--data takes a network with one input, and this one has {len(graph.inputs)}")
    if not (paths := sorted(folder.glob("*.npy"))):
        raise InputError(f"{folder} is not a folder with .npy files of the network's input")
    (tensor,), vectors = graph.inputs, {}
    for path in paths:
        shape = tensor.shape
        try:
            values = np.load(path, mmap_mode="r")
            shape = tuple(edges.describe_edge(graph, tensor)["shape"]) if values.dtype.kind == "f" else shape
            values = values.reshape(-1, *shape)[:records]
        except (ValueError, EOFError, AttributeError) as error:
            raise InputError(f"{path} is not an array of whole inputs of shape {shape}") from error
        if values.dtype.kind == "f" and np.isfinite(values).all():
            values = edges.quantize(graph, tensor, values)
        if values.dtype != np.int8 or not len(values):
            raise InputError(f"{path} must hold at least one input, of int8 or finite floats")
        vectors[path.name] = network_vector(graph, [np.array(values)])
    return vectors
