"""A whole monitor as a self-contained C library, around its streamed network."""

import math
from dataclasses import dataclass, replace
from typing import Any

from drivewatch.codegen.compiler import STACK_BYTES, TAKEN_NAMES, Library, Options, compile_graph
from drivewatch.codegen.errors import BudgetError, CheckError, InputError
from drivewatch.hil.build import Subject
from drivewatch.hil.sources import FIRMWARE, render
from drivewatch.host.bundle import Bundle
from drivewatch.host.frontend.average import Average
from drivewatch.host.monitor import Monitor
from drivewatch.host.phases import Plan
from drivewatch.host.status import Reason

_STATE_HEAD_BYTES = 112
"""The state's fixed members, with the most padding."""
_STACK_BYTES = 256
"""For `step` above the network, and for a `push` that interrupts it."""


@dataclass(frozen=True)
class MonitorLibrary:
    name: str
    front_end: dict[str, str]
    network: Library
    memory_bytes: int
    """The buffers in the caller's state, the network's arena among them."""
    needs_reference: bool

    @property
    def files(self) -> dict[str, str]:
        return self.front_end | self.network.files

    @property
    def report(self) -> dict[str, Any]:
        return self.network.report | {"name": self.name, "memory_bytes": self.memory_bytes}

    @property
    def subject(self) -> Subject:
        adapter = render("app/monitor.c.j2", name=self.name, needs_reference=self.needs_reference)
        parts = {"front_end": self.front_end, "network": self.network.files}
        return Subject(parts, adapter, self.network.arena_bytes, interrupt_entry=f"{self.name}_push")


def compile_monitor(bundle: Bundle, options: Options) -> MonitorLibrary:
    """The network is always streamed, under the name NAME_net. A RAM budget is for the whole state and the stack."""
    monitor, name, net = bundle.monitor, options.name, f"{options.name}_net"
    if f"{name.lower()}_".startswith("dw_") or name.lower() in TAKEN_NAMES:
        raise InputError(
            f"the name {name!r} is taken, by a standard header or by the library's own dw_; choose another"
        )
    network = _compile_network(monitor, replace(options, name=net, stream=True))
    plan, acquisition = Plan(monitor, net, network.arena_bytes), monitor.frontend.acquisition
    values = {
        "name": name,
        "net": net,
        "plan": plan,
        "recipe": monitor.recipe,
        "digest": bundle.digest,
        "average": acquisition if isinstance(acquisition, Average) else None,
        "record_values": math.prod(monitor.recipe.signals[acquisition.kind].shape),
    }
    files = {f"{name}.{suffix}": render(f"monitor/monitor.{suffix}.j2", **values) for suffix in "hc"}
    files["dw_monitor.h"] = render("monitor/dw_monitor.h.j2", reasons=list(Reason))
    for header in sorted(plan.headers | {"dw_intake.h", "dw_math.h"}):
        files[header] = (FIRMWARE / "monitor" / header).read_text(encoding="utf-8")
    return MonitorLibrary(name, files, network, plan.memory_bytes, monitor.recipe.needs_reference)


def _compile_network(monitor: Monitor, options: Options) -> Library:
    name, budget = monitor.recipe.name, options.ram_bytes
    if budget is None:
        return compile_graph(monitor.graph, options, name)
    fixed = _STATE_HEAD_BYTES + len(monitor.recipe.heads) + sum(monitor.recipe.classes) + _STACK_BYTES
    # The arena shares bytes with buffers that die before it is used, so a small one may cost nothing.
    large = 1 << 28
    beside_arena = fixed + Plan(monitor, options.name, large).memory_bytes - large + 16
    least = fixed + Plan(monitor, options.name, 16).memory_bytes + STACK_BYTES[options.kernels]
    try:
        network = compile_graph(monitor.graph, replace(options, ram_bytes=budget - beside_arena), name)
    except BudgetError as error:
        least = max(least, beside_arena + error.least_bytes)
    if least > budget:
        raise CheckError(f"{name} does not fit {budget} bytes of RAM: the least is {least} bytes, with the stack")
    return network
