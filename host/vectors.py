"""Check vectors: raw input with which firmware is compared against Python. They never hold measured samples."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np
from numpy.typing import NDArray

from drivewatch.host.dataset import Dataset, simulated
from drivewatch.host.frontend.ambient import SubtractAmbient
from drivewatch.host.frontend.average import Average
from drivewatch.host.frontend.chain import Frontend
from drivewatch.host.frontend.estimate import Estimate
from drivewatch.host.frontend.sliding import Sliding
from drivewatch.host.frontend.stage import Acquisition, Integers
from drivewatch.host.frontend.window import Window
from drivewatch.host.monitor import Monitor, Stream
from drivewatch.host.status import Reason

CANDIDATES = 64
MAX_VECTORS = 4
ALARM_RECORDS = 32
"""An alarm's vector is as long as this many records end to end."""
MAX_COUNTS = 300_000
"""In all stored vectors together, unless the first alone has more."""


@dataclass(frozen=True)
class Vector:
    """The expected result is whatever `Monitor.run` gives for it."""

    stream: Stream
    """One record's worth, or many for an alarm. An average's is whole cycles, and can be replayed for a longer one."""
    reference: Integers | None = None


def choose_vectors(monitor: Monitor, training: Dataset | None = None) -> dict[str, Vector]:
    """A few that end in different verdicts: from the recipe's simulator if it has one, else made of noise."""
    candidates: Iterator[Vector]
    if monitor.recipe.data.simulator:
        origin, candidates = "simulated", islice(_simulated(monitor), CANDIDATES)
    else:
        sources = (_surrogates(monitor, training), _synthetic(monitor, training))
        origin, candidates = "synthetic", chain(*(islice(source, CANDIDATES) for source in sources))
    by_verdict: dict[tuple[int, ...], Vector] = {}
    by_progress: dict[tuple[bool, int], Vector] = {}
    for vector in candidates:
        result = monitor.run(vector.stream, vector.reference)
        by_progress.setdefault((result.logits is not None, len(result.stages)), vector)
        if result.classes:
            by_verdict.setdefault(result.classes, vector)
        room = max(MAX_COUNTS // vector.stream.counts.size, 1)
        if len(by_verdict) == min(room, MAX_VECTORS, math.prod(monitor.recipe.classes)):
            break
    chosen = list(by_verdict.values()) or [by_progress[max(by_progress)]]
    named = {f"{origin}_{number}": vector for number, vector in enumerate(chosen, 1)}
    return named | _unfamiliar(monitor, chosen[0])


def _unfamiliar(monitor: Monitor, sound: Vector) -> dict[str, Vector]:
    """`sound` under just so much of a tone that the monitor refuses it for that, if it ever does."""
    counts = sound.stream.counts
    for size in 2.0 ** np.arange(-8, 2) if monitor.familiar else ():
        spoilt = counts + size * counts.std(axis=0) * np.sin(np.arange(len(counts)))[:, None]
        stream = replace(sound.stream, counts=_stream(monitor.frontend.acquisition, spoilt).counts)
        if monitor.run(stream, sound.reference).reason is Reason.UNFAMILIAR:
            return {"unfamiliar": Vector(stream, sound.reference)}
    return {}


def with_faults(vectors: Mapping[str, Vector], frontend: Frontend) -> dict[str, Vector]:
    """`vectors`, and the first of them spoilt in each way that the monitor must notice, named for the reason."""
    sound, acquisition = next(iter(vectors.values())), frontend.acquisition
    stream, middle = sound.stream, acquisition.record_samples // 2
    clipped, stuck = stream.counts.copy(), stream.counts.copy()
    clipped[1 - min(acquisition.record_samples, len(clipped)), -1] = acquisition.max_count
    stuck[:, -1] = stuck[0, -1]
    streams = {
        "too_few_samples": stream.cut(0, middle),
        "clipped": replace(stream, counts=clipped),
        "stuck": replace(stream, counts=stuck),
    }
    if isinstance(acquisition, Sliding):
        streams |= _interrupted([vector.stream for vector in vectors.values()], acquisition)
    elif len(stream.marks):
        streams["lost_sync"] = replace(stream, marks=np.insert(stream.marks, 1, stream.marks[0] + 2))
    if isinstance(acquisition, Average) and acquisition.swing_shift:
        turned = np.roll(stream.counts, math.ceil(acquisition.period_samples / 2**acquisition.swing_shift), axis=0)
        streams["unsteady"] = Stream(
            np.vstack([stream.counts, turned]), stream.repeated(2).marks, 2 * len(stream.marks)
        )
    if isinstance(acquisition, Window) and acquisition.max_ties:
        streams["clipped, by the sensor"] = _flattened(stream)
    for stage in frontend.stages:
        if isinstance(stage, SubtractAmbient) and isinstance(acquisition, Sliding):
            streams |= _beyond_ambient(stream, stage, acquisition)
    faults = {name: Vector(spoilt, sound.reference) for name, spoilt in streams.items()}
    if sound.reference is not None:
        faults["no_reference"] = Vector(stream)
        if any(isinstance(stage, Estimate) for stage in frontend.stages):
            faults |= _misfits(stream, sound.reference, acquisition)
        else:
            faults["out_of_range"] = Vector(stream, -sound.reference)
    return {**vectors, **faults}


def _interrupted(streams: list[Stream], acquisition: Sliding) -> dict[str, Stream]:
    """What a sliding window must get over, and an alarm must follow."""
    stream, samples = streams[0], len(streams[0].counts)
    frozen, loose = stream.counts.copy(), stream.counts.copy()
    frozen[samples // 2 :, 0] = frozen[samples // 2, 0]
    loose[samples // 4 : samples // 3, -1] = acquisition.lowest - 1
    return {
        "gap": replace(stream, marks=np.array([samples // 3 + 1, samples - acquisition.record_samples + 1])),
        "stuck, from halfway": replace(stream, counts=frozen),
        "open for a while": replace(stream, counts=loose),
        "one after another": Stream.joined([*streams, *streams[::-1]]),
    }


def _beyond_ambient(stream: Stream, stage: SubtractAmbient, acquisition: Sliding) -> dict[str, Stream]:
    """Just past each limit, where that is still a plausible reading."""
    counts, row = stream.counts.astype(int), acquisition.row_samples
    spoilt = {
        "operating_point": counts - counts[:, 0].max() + stage.lowest // row - 1,
        "open": np.column_stack([counts[:, :-1], counts[:, 0] + stage.min_rise // row - 1]),
    }
    plausible = (item for item in spoilt.items() if item[1].min() >= acquisition.lowest)
    return {name: replace(stream, counts=each.astype(np.int16)) for name, each in plausible}


def _flattened(stream: Stream) -> Stream:
    return replace(stream, counts=np.minimum(stream.counts, int(np.percentile(stream.counts, 85))))


def _misfits(stream: Stream, reference: Integers, acquisition: Acquisition) -> dict[str, Vector]:
    """What only a model of the waveform can notice."""
    counts, size = stream.counts, acquisition.max_count
    hum = np.sin(2 * np.pi * 17 * len(stream.marks) * np.arange(len(counts)) / len(counts))[:, None]
    spoilt = {
        "open": counts * np.append(0.4, np.ones(counts.shape[1] - 1)),
        "swapped": counts[:, ::-1],
        "clipped, by the sensor": _flattened(stream).counts,
        "lost_sync, by a sample": np.roll(counts, 1, axis=0),
        "too_noisy": counts + np.random.default_rng(0).normal(0, size / 500, counts.shape),
        "operating_point": counts * 0.8,
        "unexplained": counts + size / 500 * hum,
    }
    faults = {
        name: Vector(replace(stream, counts=np.rint(each).astype(np.int16)), reference) for name, each in spoilt.items()
    }
    means = stream.first_record(acquisition).values
    return faults if means is None else faults | {"risen": Vector(stream, means + (means - reference) // 2)}


def _simulated(monitor: Monitor) -> Iterator[Vector]:
    for load in simulated(monitor.recipe, "test"):
        recording = load()
        samples = monitor.frontend.acquisition.record_samples * (ALARM_RECORDS if monitor.follows_streams else 1)
        yield Vector(recording.stream.cut(0, samples), recording.reference)


def _surrogates(monitor: Monitor, training: Dataset | None) -> Iterator[Vector]:
    """Noise with the spectrum of a training record, as other noise is unfamiliar and gets no verdict."""
    acquisition, random = monitor.frontend.acquisition, np.random.default_rng(monitor.recipe.seed)
    if training is None or not isinstance(acquisition, Window):
        return
    for record in random.permutation(np.flatnonzero(training.reasons == 0)):
        spectrum = np.fft.rfft(training.values[record], axis=0)
        spectrum[1:] *= np.exp(2j * np.pi * random.random((len(spectrum) - 1, 1)))
        yield Vector(_stream(acquisition, np.fft.irfft(spectrum, acquisition.length, axis=0)))


def _stream(acquisition: Acquisition, signal: NDArray[np.float64]) -> Stream:
    counts = signal.clip(-acquisition.max_count, acquisition.max_count - 1).astype(np.int16)
    return Stream(counts, acquisition.marks(len(counts)))


def _synthetic(monitor: Monitor, training: Dataset | None) -> Iterator[Vector]:
    acquisition, random = monitor.frontend.acquisition, np.random.default_rng(monitor.recipe.seed)
    samples, channels = acquisition.record_samples, len(monitor.recipe.sensor.channels)
    level = np.zeros(channels)
    if training and isinstance(acquisition, Sliding):
        # A slow signal is sound only near its usual level.
        level = training.values[training.reasons == 0].mean(axis=(0, 1)) / acquisition.row_samples
    if monitor.follows_streams:
        samples *= ALARM_RECORDS

    def noise(rms: float) -> NDArray[np.float64]:
        """With a random, smooth spectrum and random bursts."""
        spectrum = np.fft.rfft(random.normal(size=(channels, samples)))
        gains = np.interp(np.linspace(0, 7, spectrum.shape[1]), range(8), random.lognormal(size=8))
        bursts = np.sin(np.pi * random.integers(1, 32) * np.arange(samples) / samples) ** 16
        signal = np.fft.irfft(spectrum * gains, samples) * (1 + random.uniform(0, 8) * bursts)
        return (signal * rms / signal.std()).T

    unit, reference = np.zeros((samples, channels)) + level, None
    if monitor.recipe.needs_reference:
        angles = 2 * np.pi * len(acquisition.marks(samples)) * np.arange(samples) / samples
        unit = acquisition.max_count / 2 * np.sin(angles[:, None] - np.arange(channels))
        reference = _stream(acquisition, unit).first_record(acquisition).values
    while True:
        yield Vector(_stream(acquisition, unit + noise((acquisition.max_count / 8) ** random.random())), reference)
