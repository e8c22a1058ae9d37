"""What a monitor makes of a whole capture."""

from dataclasses import replace

from drivewatch.host.frontend.stage import Acquisition
from drivewatch.host.monitor import Stream


def longest(acquisition: Acquisition, stream: Stream) -> Stream:
    """The stream, set to average as much of itself as the monitor allows."""
    return replace(stream, periods=acquisition.longest(stream.marks, len(stream.counts)))


def last_record(acquisition: Acquisition, stream: Stream) -> Stream:
    """The samples on which the verdict at the stream's end rests; all of them if they complete no record."""
    stream = longest(acquisition, stream)
    ends = [0, *(record.end for record in stream.records(acquisition))]
    return stream.cut(*ends[-2:]) if len(ends) > 1 else stream
