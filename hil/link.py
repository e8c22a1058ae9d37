"""Frames on a serial port, the twin of firmware/app/link.c."""

import time
import zlib
from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol

PAYLOAD_BYTES = 1024
_FLAG, _ESCAPE = b"\x7e", b"\x7d"
_ATTEMPTS = 8


class Kind(IntEnum):
    HELLO = 1
    WRITE = 2
    BEGIN = 3
    FEED = 4
    RUN = 5
    COUNTS = 6
    CHECKSUM = 7
    DONE = 0x80
    REFUSED = 0x81
    DAMAGED = 0x82
    FAULT = 0x83
    READY = 0x84


class LinkError(Exception):
    """No sound answer came."""


@dataclass(frozen=True)
class Frame:
    sequence: int
    kind: int
    payload: bytes = b""

    def encode(self) -> bytes:
        body = bytes([self.sequence, self.kind]) + self.payload
        body += zlib.crc32(body).to_bytes(4, "little")
        return _FLAG + body.replace(_ESCAPE, b"\x7d\x5d").replace(_FLAG, b"\x7d\x5e") + _FLAG


def decode(escaped: bytes) -> Frame | None:
    """The frame in the bytes between two flags, or None if they are damaged."""
    body = escaped.replace(b"\x7d\x5e", _FLAG).replace(b"\x7d\x5d", _ESCAPE)
    if len(body) < 6 or zlib.crc32(body[:-4]) != int.from_bytes(body[-4:], "little"):
        return None
    return Frame(body[0], body[1], body[2:-4])


class Port(Protocol):
    def write(self, data: bytes) -> None: ...

    def read(self) -> bytes:
        """What has come, which may be nothing after a short wait."""


class Link:
    """The host's end."""

    def __init__(self, port: Port) -> None:
        self.port = port
        self._received = b""
        self._sequence = 0

    def ask(self, kind: int, payload: bytes, timeout_s: float) -> Frame:
        """The answer to a request, or the target's report of a fault. Damage either way is met by asking again."""
        self._sequence = self._sequence % 255 + 1
        request = Frame(self._sequence, kind, payload).encode()
        for _ in range(_ATTEMPTS):
            self.port.write(request)
            while (answer := self.receive(timeout_s)) and answer.kind != Kind.DAMAGED:
                if answer.sequence == self._sequence or answer.kind == Kind.FAULT:
                    return answer
        raise LinkError(f"frames were damaged {_ATTEMPTS} times in a row")

    def receive(self, timeout_s: float) -> Frame | None:
        """The next frame, or None if it is damaged or breaks off."""
        deadline = time.monotonic() + timeout_s
        while _FLAG not in (pending := self._received.lstrip(_FLAG)):
            if time.monotonic() > deadline:
                self._received = b""
                if pending:
                    return None
                raise LinkError(f"no answer came in {timeout_s:.0f} s")
            if data := self.port.read():
                self._received += data
            else:
                self.port.write(_FLAG)  # In case the request's last byte was lost. The target ignores a spare one.
        escaped, _, self._received = pending.partition(_FLAG)
        return decode(escaped)
