"""The test application as the host sees it, wherever it runs. The twin of firmware/app/main.c."""

import struct
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol

from drivewatch.codegen.errors import CheckError
from drivewatch.hil.image import Image
from drivewatch.hil.link import PAYLOAD_BYTES, Frame, Kind, Link, LinkError
from drivewatch.hil.vectors import Feed, Stimulus

_TICK_CYCLES = 1 << 24
# The firmware's watchdog reports most hangs. The wall clock is for those that silence it too.
_ANSWER_S = 10.0
_SLOWEST_CYCLES_PER_S = 10e6
_MOST_TRACE_BYTES = 1 << 28


class Target(Protocol):
    """An emulator or a board on which an image has been started."""

    image: Image
    link: Link

    def load(self, data: bytes) -> int | None:
        """Put `data` straight into memory and return its address, if this target can."""

    def program_counter(self) -> int | None:
        """Where the core is now, if this target can tell."""

    def check_health(self) -> None:
        """Raise CheckError if the target has seen something go wrong that the firmware cannot see."""


class FirmwareError(CheckError):
    """The firmware has stopped, and answers no more requests."""


@dataclass(frozen=True)
class Tally:
    """Cycles on silicon, instructions in Renode, and zeros in QEMU."""

    total: int
    calls: int
    worst: int


@dataclass(frozen=True)
class Counts:
    push: Tally
    step: Tally
    stack_bytes: int
    """The deepest since reset."""


class Device:
    def __init__(self, target: Target, answer_s: float = _ANSWER_S) -> None:
        self.target, self._answer_s = target, answer_s
        self._await(lambda: target.link.receive(3 * answer_s))
        self.identity, self._spare_address, self._spare_bytes = struct.unpack("<16sII", self._ask(Kind.HELLO))

    def run(self, stimulus: Stimulus, *, over_link: bool = False) -> dict[int, bytes]:
        """Start the library afresh, feed it, and return all that each stage made."""
        self._ask(Kind.BEGIN, struct.pack("<II", stimulus.library, -(-stimulus.patience_cycles // _TICK_CYCLES)))
        trace: dict[int, bytearray] = defaultdict(bytearray)
        for whole in stimulus.feeds:
            address = None if over_link else self.target.load(whole.data)
            for feed in [whole] if address is not None else self._send(whole):
                place = self._spare_address if address is None else address
                self._ask(
                    Kind.FEED, struct.pack("<5I", place, len(feed.data), feed.chunk_bytes, feed.repeats, feed.flags)
                )
                self._collect(trace, stimulus.patience_cycles / _SLOWEST_CYCLES_PER_S)
        self.target.check_health()
        return {stage: bytes(values) for stage, values in trace.items()}

    def counts(self) -> Counts:
        """Of the latest run."""
        figures = struct.unpack("<QIIQIII", self._ask(Kind.COUNTS))
        return Counts(Tally(*figures[:3]), Tally(*figures[3:6]), figures[6])

    def _send(self, feed: Feed) -> Iterator[Feed]:
        """Yield each part of the feed when it lies in the spare RAM. One too large to stay there is sent each time."""
        if len(feed.data) <= self._spare_bytes:
            self._write(feed.data)
            yield feed
            return
        room = self._spare_bytes - self._spare_bytes % min(feed.chunk_bytes, self._spare_bytes or 1)
        if not room:
            raise CheckError("the firmware leaves no RAM spare for samples that come over the link")
        for _ in range(feed.repeats):
            for start in range(0, len(feed.data), room):
                part = replace(feed, data=feed.data[start : start + room], repeats=1, flags=0 if start else feed.flags)
                self._write(part.data)
                yield part

    def _write(self, data: bytes) -> None:
        for offset in range(0, len(data), PAYLOAD_BYTES - 4):
            self._ask(Kind.WRITE, struct.pack("<I", offset) + data[offset : offset + PAYLOAD_BYTES - 4])

    def _collect(self, trace: dict[int, bytearray], work_s: float) -> None:
        finished = False
        while not finished:
            reply = self._ask(Kind.RUN, work_s=work_s)
            finished, offset = bool(reply[0]), 1
            while offset < len(reply):
                stage, size = struct.unpack_from("<BH", reply, offset)
                trace[stage] += reply[offset + 3 : offset + 3 + size]
                offset += 3 + size

    def _ask(self, kind: Kind, payload: bytes = b"", work_s: float = 0) -> bytes:
        answer = self._await(lambda: self.target.link.ask(kind, payload, self._answer_s + work_s))
        if answer is None or answer.kind != Kind.DONE:
            raise FirmwareError(f"the firmware refused the request {kind.name}")
        return answer.payload

    def _await(self, exchange: Callable[[], Frame | None]) -> Frame | None:
        try:
            answer = exchange()
        except LinkError as error:
            pc = self.target.program_counter()
            where = "" if pc is None else f" at {self.target.image.locate(pc)}"
            raise FirmwareError(f"the firmware is silent{where}: {error}") from error
        if answer and answer.kind == Kind.FAULT:
            raise FirmwareError(self._describe_fault(*struct.unpack("<IIi", answer.payload)))
        return answer

    def _describe_fault(self, fault: int, pc: int, detail: int) -> str:
        return [
            f"the firmware faulted at {self.target.image.locate(pc)}, with CFSR {detail:#010x}",
            f"the firmware hangs at {self.target.image.locate(pc)}",
            f"the library wrote outside its memory, at offset {detail}",
            f"the library returned status {detail}",
        ][fault]
