"""What a monitor makes of a whole capture."""

from dataclasses import replace
from typing import Any

import numpy as np

from drivewatch.host.captures.sampling import unbroken
from drivewatch.host.frontend.estimate import EstimateSettings
from drivewatch.host.frontend.stage import Acquisition
from drivewatch.host.monitor import Monitor, Result, Stream
from drivewatch.host.recipe import Recipe


def longest(acquisition: Acquisition, stream: Stream) -> Stream:
    """The stream, set to average as much of itself as the monitor allows."""
    return replace(stream, periods=acquisition.longest(stream.marks, len(stream.counts)))


def deciding(monitor: Monitor, streams: list[Stream]) -> Stream:
    """Of a capture's runs between gaps, the samples on which the verdict at its end rests."""
    nothing = Stream(np.empty((0, len(monitor.recipe.sensor.channels)), np.int16), np.empty(0, np.int64))
    *_, stream = nothing, *unbroken(streams, monitor.recipe)
    return stream if monitor.follows_streams else last_record(monitor.frontend.acquisition, stream)


def last_record(acquisition: Acquisition, stream: Stream) -> Stream:
    """The samples on which the verdict at the stream's end rests; all of them if they complete no record."""
    stream = longest(acquisition, stream)
    ends = [0, *(record.end for record in stream.records(acquisition))]
    return stream.cut(*ends[-2:]) if len(ends) > 1 else stream


def estimates_report(recipe: Recipe, result: Result) -> dict[str, Any]:
    """Each head's estimate and its standard deviation; nothing for a monitor that makes none."""
    stage = next((stage for stage in recipe.stages if isinstance(stage, EstimateSettings)), None)
    if stage is None:
        return {}
    estimates = sigmas = None
    if result.estimates is not None:
        estimates = dict(zip(recipe.heads, result.estimates.tolist(), strict=False))
        sigmas = dict(
            zip(recipe.heads, result.estimates[len(recipe.heads) :].repeat(stage.parts).tolist(), strict=True)
        )
    return {"estimates": estimates, "estimate_sigmas": sigmas, "estimate_unit": stage.unit}
