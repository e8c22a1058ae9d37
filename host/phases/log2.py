import math

from drivewatch.host.frontend.log2 import Log2
from drivewatch.host.frontend.stage import Signal
from drivewatch.host.phases.plan import Plan


def lay_out(plan: Plan, stage: Log2, output: Signal) -> None:
    values, call = math.prod(output.shape[1:]), f"dw_log2({plan.read()}, LOG2, first, last);"
    plan.latest = plan.buffer("LOG2", output.dtype, values)
    plan.phase(stage.kind, [call], values, 20, output)
