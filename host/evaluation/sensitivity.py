"""How the int8 monitor fares when its sensors' gain, offset or noise change. See docs/guide/2-training.md."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drivewatch.host.data.dataset import Recording, dataset_of
from drivewatch.host.evaluation.metrics import answered_heads, judge_all
from drivewatch.host.frontend.reasons import Reason, commonest
from drivewatch.host.monitor import Monitor
from drivewatch.host.recipe import Recipe

KINDS = "gain", "offset", "noise"
LEVELS = 0.01, 0.05, 0.2
"""A gain error is this share of the reading. An offset or noise is this share of the channel's standard deviation."""
MAX_EXCERPTS = 200
MAX_ALARM_EXCERPTS = 16
"""This many healthy excerpts are kept, and as many faulty ones, so that false alarms show even if most are faulty."""
MAX_COUNTS = 1 << 24
"""The most counts in all excerpts together, unless a single excerpt has more."""
ALARM_COUNTS, ALARM_DEBOUNCES = 1 << 16, 4
"""An alarm needs time to rise: its excerpt has this many counts, or lasts this many debounces if that is longer."""


class Excerpts:
    """A seeded random sample of excerpts from the recordings that it is offered, of bounded size."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._acquisition = recipe, recipe.acquisition.design(recipe.sensor)
        self._random = np.random.default_rng([recipe.seed, *b"excerpts"])
        channels, self._samples, most = len(recipe.sensor.channels), self._acquisition.excerpt_samples, MAX_EXCERPTS
        if recipe.decision.healthy_only:
            debounces = ALARM_DEBOUNCES * recipe.decision.delay_records
            self._samples *= max(debounces, ALARM_COUNTS // (self._samples * channels))
            most = MAX_ALARM_EXCERPTS
        self._most = min(most, max(MAX_COUNTS // (self._samples * channels), 1))
        self._drawn: dict[bool, dict[float, Recording]] = {False: {}, True: {}}
        self.examples: dict[tuple[int, int], Recording] = {}
        """By head and class, an excerpt from the middle of the first recording of that class."""

    def __iter__(self) -> Iterator[Recording]:
        return (each for drawn in self._drawn.values() for each in drawn.values())

    def offer(self, recording: Recording) -> None:
        starts = self._starts(recording, self._samples)
        lots = dict(zip(self._random.random(len(starts)).tolist(), starts, strict=True))
        drawn = self._drawn[faulty := self._recipe.is_anomaly(recording.classes)]
        self._drawn[faulty] = {
            lot: drawn.get(lot) or _cut(recording, lots[lot], self._samples)
            for lot in sorted([*drawn, *lots])[: self._most]
        }
        size = self._acquisition.excerpt_samples
        if (new := set(enumerate(recording.classes)) - self.examples.keys()) and (
            starts := self._starts(recording, size)
        ):
            self.examples |= dict.fromkeys(new, _cut(recording, starts[len(starts) // 2], size))

    def _starts(self, recording: Recording, samples: int) -> list[int]:
        """Returns the starts of excerpts that hold a whole record. If marks start periods, each excerpt starts on
        one."""
        stream, least = recording.stream, self._acquisition.shortest_samples
        starts = np.arange(0, len(stream.counts), samples)
        if len(stream.marks) and not self._acquisition.marks_gaps:
            starts = np.unique(stream.marks[np.searchsorted(stream.marks, starts[starts <= stream.marks[-1]])])
        return starts[starts + least <= len(stream.counts)].tolist()


def sensitivity(monitor: Monitor, excerpts: Excerpts) -> dict[str, Any] | None:
    """The shares of verdicts that are right, refused and wrong under each change. None without a whole record.

    The counts change ahead of the acquisition and its sensor checks. A reference stays as it was commissioned.
    """
    recipe, acquisition, sample = monitor.recipe, monitor.frontend.acquisition, list(excerpts)
    if not (sample := [each for each in sample if next(each.stream.records(acquisition), None)]):
        return None
    deviations = deviations_of(sample)

    def trial(kind: str, level: float) -> dict[str, Any]:
        random = np.random.default_rng([recipe.seed, *kind.encode()])
        return _shares(monitor, (spoil(recipe, each, kind, level, deviations, random) for each in sample))

    unchanged = trial("none", 0)
    return {
        "records": unchanged["records"],
        "deviations": dict(
            zip(recipe.sensor.channels, (deviations / recipe.sensor.counts_per_unit).tolist(), strict=True)
        ),
        "trials": [
            {"change": "none", "level": 0} | unchanged,
            *({"change": kind, "level": level} | trial(kind, level) for kind in KINDS for level in LEVELS),
        ],
    }


def spoil(
    recipe: Recipe,
    recording: Recording,
    kind: str,
    level: float,
    deviations: NDArray[np.float64],
    random: np.random.Generator,
) -> Recording:
    """Each channel's gain or offset error gets a random sign, because an error common to all would often cancel."""
    stream, sensor = recording.stream, recipe.sensor
    counts, signs = stream.counts.astype(np.float32), random.choice([-1, 1], len(deviations))
    if kind == "gain":
        # A gain error scales the reading, whose zero is not that of the counts where a channel has an offset.
        zero = (-sensor.offsets * sensor.counts_per_unit).astype(np.float32)
        counts = (counts - zero) * (1 + level * signs) + zero
    elif kind == "offset":
        counts += level * deviations * signs
    elif kind == "noise":
        # A stream that stands in for a long average gets only the noise that such an average would leave.
        left = len(counts) / sensor.rate_hz / recording.stands_for_s if recording.stands_for_s else 1
        counts += level * deviations * left**0.5 * random.standard_normal(counts.shape, np.float32)
    low, high = -sensor.max_count - 1, sensor.max_count
    saturated = (stream.counts == low) | (stream.counts == high)
    spoilt = np.where(saturated, stream.counts, np.rint(counts).clip(low, high).astype(np.int16))
    return replace(recording, stream=replace(stream, counts=spoilt), drawn=None)


def _shares(monitor: Monitor, recordings: Iterator[Recording]) -> dict[str, Any]:
    dataset = dataset_of(monitor.recipe, recordings)
    classes, reasons = judge_all(monitor, dataset)
    answered, agrees = answered_heads(classes, reasons), classes == dataset.classes
    shares: dict[str, Any] = {
        "records": len(dataset),
        "right": float(np.mean(answered & agrees)),
        "refused": float(np.mean(~answered)),
        "wrong": float(np.mean(answered & ~agrees)),
    }
    if monitor.recipe.decision.healthy_only:
        healthy = dataset.classes == 0
        shares["false_alarms"] = float(np.mean((answered & ~agrees)[healthy])) if healthy.any() else None
    refusals = reasons[reasons != Reason.NONE]
    return shares | {"reason": commonest(refusals).name.lower() if len(refusals) else None}


def deviations_of(sample: list[Recording]) -> NDArray[np.float64]:
    """Returns each channel's standard deviation in counts, over all the recordings together."""
    streams = [each.stream.counts for each in sample]
    moments = sum(np.stack([counts.sum(0, float), np.square(counts, dtype=float).sum(0)]) for counts in streams)
    mean, square = np.divide(moments, sum(map(len, streams)))
    return np.sqrt(np.maximum(square - mean**2, 0))


def _cut(recording: Recording, start: int, samples: int) -> Recording:
    """Copies an excerpt, so that the rest of the recording can be freed."""
    stream = recording.stream.cut(start, start + samples)
    return replace(recording, stream=replace(stream, counts=stream.counts.copy()))
