"""One function for each command. The command calls it, and with --json prints what it returns. See docs/api.md.

Each function imports what it needs when it is called, so that only `train` and `sweep` load torch.
"""

from drivewatch.host.api.firmware import build, compare, compile, flash, footprint, verify
from drivewatch.host.api.judging import diagnose, evaluate, learn, report
from drivewatch.host.api.making import init, inspect, simulate, sweep, train

__all__ = [
    "build",
    "compare",
    "compile",
    "diagnose",
    "evaluate",
    "flash",
    "footprint",
    "init",
    "inspect",
    "learn",
    "report",
    "simulate",
    "sweep",
    "train",
    "verify",
]
