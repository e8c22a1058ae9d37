"""From a capture to the stream that the monitor's own ADC and controller would have pushed."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from fractions import Fraction
from functools import partial

import numpy as np
from numpy.typing import NDArray

from drivewatch.codegen.errors import InputError
from drivewatch.host.captures.capture import Capture, Column
from drivewatch.host.frontend.stage import Integers
from drivewatch.host.monitor import Stream
from drivewatch.host.recipe import Recipe, Rule

MARK_CHANNEL = "mark"
CHUNK_SAMPLES = 1 << 20
USABLE_BAND = 0.4
"""The share of a sample rate that anti-alias filters leave intact."""
MAX_RATIO = 10_000


def matching_rules(capture: Capture, recipe: Recipe) -> list[Rule]:
    return [
        rule
        for rule in recipe.data.rules
        if _matching([capture.path.name], rule.files) or _matching(capture.channels, rule.channels)
    ]


def capture_rate_hz(capture: Capture, recipe: Recipe, override_hz: float | None = None) -> float:
    """The first that is given of: the user's, the file's, a matching rule's, the sensor's."""
    ruled = (rule.rate_hz for rule in matching_rules(capture, recipe))
    return next(rate for rate in (override_hz, capture.rate_hz, *ruled, recipe.sensor.rate_hz) if rate is not None)


def to_stream(capture: Capture, recipe: Recipe, rate_hz: float | None = None, names: Sequence[str] = ()) -> Stream:
    """Without a channel called `mark`, the capture is taken to begin at the start of a period.

    `rate_hz` overrides the capture's rate, and `names` the recipe's choice of channels.
    """
    columns = {name: capture.channels[name] for name in choose_channels(capture, recipe, names)}
    if len(lengths := {len(column) for column in columns.values()}) > 1:
        raise InputError(f"{capture.path}: channels {', '.join(columns)} differ in length")
    (samples,) = lengths
    ratio = _ratio(capture, recipe, capture_rate_hz(capture, recipe, rate_hz))
    acquisition, marks = recipe.acquisition.design(recipe.sensor), _marks(capture)
    # Marks fall on the capture's own samples, so after resampling only the first of them still holds.
    start = int(marks[0]) if ratio != 1 and marks is not None and len(marks) else 0
    counts = np.empty((len(columns), math.ceil((samples - start) * ratio)), np.int16)
    for row, (name, column) in zip(counts, columns.items(), strict=True):
        done = 0
        for values in _resampled(partial(_finite, capture, name, column), range(start, samples), ratio):
            row[done : (done := done + len(values))] = recipe.sensor.digitize(values)
    if marks is None or (ratio != 1 and len(marks)):
        marks = acquisition.marks(counts.shape[1])
    return Stream(counts.T, marks)


def choose_channels(capture: Capture, recipe: Recipe, names: Sequence[str] = ()) -> list[str]:
    """The capture's name for each of the sensor's channels. Case does not matter."""
    wanted = recipe.sensor.channels
    present = [name for name in capture.channels if name.lower() != MARK_CHANNEL]
    listing = f"{capture.path} has {len(present)} channels ({', '.join(present) or 'none'})"
    if names:
        by_case = {name.lower(): name for name in present}
        chosen = [name if name in present else by_case.get(name.lower(), "") for name in names]
        if "" in chosen or not len(set(chosen)) == len(chosen) == len(wanted):
            raise InputError(f"{listing}; --channels must name {len(wanted)} of them, for {', '.join(wanted)}")
        return chosen
    if len(present) == len(wanted) and (not capture.named or len(wanted) == 1):
        return present
    found = {role: _matching(present, patterns) for role, patterns in wanted.items()}
    for role, matches in found.items():
        if len(matches) != 1:
            raise InputError(
                f"{listing}, of which {len(matches)} match {role} ({', '.join(wanted[role])}); "
                f"rename them, or choose {len(wanted)} with --channels"
            )
    return [name for (name,) in found.values()]


def _matching(names: Iterable[str], patterns: Sequence[str]) -> list[str]:
    return [name for name in names if any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns)]


def _marks(capture: Capture) -> Integers | None:
    """Where the mark channel, if there is one, rises through half its highest value."""
    for name in _matching(capture.channels, [MARK_CHANNEL]):
        level = _finite(capture, name, capture.channels[name], slice(0, None))
        return np.flatnonzero(np.diff((level > level.max(initial=0) / 2).astype(np.int8), prepend=0) > 0)
    return None


def _ratio(capture: Capture, recipe: Recipe, rate_hz: float) -> Fraction:
    own_hz = recipe.sensor.rate_hz
    lowest_hz = min(recipe.network_input.band_hz / USABLE_BAND or own_hz, own_hz)
    if not 0.999 * lowest_hz <= rate_hz <= MAX_RATIO * own_hz:
        raise InputError(
            f"{capture.path} is sampled at {rate_hz:g} Hz, but {recipe.name} needs from {lowest_hz:g} to "
            f"{MAX_RATIO * own_hz:g} Hz; if that rate is wrong, give --rate"
        )
    return Fraction(own_hz / rate_hz).limit_denominator(MAX_RATIO)


def _finite(capture: Capture, name: str, column: Column, span: slice) -> NDArray[np.float64]:
    values = np.array(column[span], np.float64)
    if not (finite := np.isfinite(values)).all():
        at = int(finite.argmin())
        raise InputError(f"{capture.path}: channel {name} is {values[at]} at sample {span.start + at + 1}")
    return values


def _resampled(
    read: Callable[[slice], NDArray[np.float64]], span: range, ratio: Fraction
) -> Iterator[NDArray[np.float64]]:
    """Chunk by chunk, each read with a margin that makes it equal to its part of the whole."""
    up, down = ratio.as_integer_ratio()
    step = down * math.ceil(CHUNK_SAMPLES / max(up, down))
    if ratio == 1:
        yield from (read(slice(at, at + step)) for at in span[::step])
        return
    from scipy.signal import firwin, resample_poly

    # SciPy's own filter has a ripple of 0.2 %, which is more than a whole ageing signature.
    reach = 20 * max(up, down)
    taps = firwin(2 * reach + 1, 1 / max(up, down), window=("kaiser", 12))
    margin = down * math.ceil(reach / up / down)
    for at in span[::step]:
        before = min(margin, at - span.start)
        values = resample_poly(read(slice(at - before, at + step + margin)), up, down, window=taps, padtype="edge")
        yield values[before // down * up : (before + step) // down * up]
