"""Stands for a board on a serial port: Renode's pty UART, behind a line that drops and corrupts bytes."""

import os
import select
import threading
import tty
from collections import Counter
from contextlib import contextmanager
from itertools import cycle

from drivewatch.hil.renode.target import renode_machine


@contextmanager
def renode_pty(image, board):
    """The path of the pty.

    Renode must be paced by the host's clock, here at 100 million instructions a second. Unpaced, with the core asleep,
    its time thread spins on a lock that the pty's thread needs for each byte, and starves that for seconds.
    """
    with renode_machine(image, board) as (console, folder):
        console.execute(
            'emulation CreateUartPtyTerminal "line" "pty"',
            "connector Connect sysbus.uart line",
            "emulation SetGlobalAdvanceImmediately false",
            'emulation SetGlobalQuantum "0.002"',
            "cpu PerformanceInMips 100",
            "nvic Frequency 100000000",
            "start",
        )
        yield folder / "pty"


def spoilers():
    """For each byte in turn, None or what becomes of it: nothing, a flipped bit, a flag or an escape."""
    changes = cycle([lambda _: [], lambda byte: [byte ^ 0x10], lambda _: [0x7E], lambda _: [], lambda _: [0x7D]])
    for gap in cycle([7, 30, 1, 90, 250, 1500, 11]):
        yield from [*gap * [None], next(changes)]


@contextmanager
def noisy_line(far_end):
    """The path of a second pty that leads to `far_end`, and a count of the harm done in each direction."""
    near, exposed = os.openpty()
    far = os.open(far_end, os.O_RDWR | os.O_NOCTTY)
    for end in (exposed, far):
        tty.setraw(end)
    routes = {near: (far, "sent", spoilers()), far: (near, "received", spoilers())}
    harm, stop = Counter(), threading.Event()

    def spoil(data, direction, changes):
        for byte, change in zip(data, changes, strict=False):
            if change:
                harm[direction, "corrupted" if change(byte) else "dropped"] += 1
            yield from change(byte) if change else [byte]

    def relay():
        while not stop.is_set():
            for source in select.select(routes, [], [], 0.2)[0]:
                sink, direction, changes = routes[source]
                os.write(sink, bytes(spoil(os.read(source, 4096), direction, changes)))

    (thread := threading.Thread(target=relay, daemon=True)).start()
    try:
        yield os.ttyname(exposed), harm
    finally:
        stop.set()
        thread.join(10)
        for end in (near, exposed, far):
            os.close(end)
