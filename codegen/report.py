"""Reports what the compiler decided, layer by layer. Cycles are modelled for a Cortex-M4, never measured."""

from typing import Any

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from drivewatch.codegen.arena import bytes_in_use
from drivewatch.codegen.edges import describe_edge
from drivewatch.codegen.emit import MARK_BYTES, Sources, comment
from drivewatch.codegen.graph import Graph
from drivewatch.codegen.kernels.kernel_set import KernelSet
from drivewatch.codegen.layers import Network
from drivewatch.codegen.planner import Plan
from drivewatch.codegen.schedule import Call
from drivewatch.codegen.state import is_stateful

FIGURES = {"MACs": "macs", "Cycles": "cycles_estimated", "Flash": "constant_bytes", "RAM": "ram_in_use_bytes"}
AGREEMENT = {
    "same_class": "the same class in {:.1%}",
    "error": "an error of {:.1%} of the spread",
    "reconstruction_error_change": "the reconstruction error changes by {:.1%}",
}
STATE_NOTE = (
    "The network keeps its state from one inference to the next, as in TFLite Micro. Call its `reset` function before "
    "each input that does not continue the one before. For an LSTM that was trained on separate windows, that is each."
)
TIMELINE_POINTS = 200
LISTED_FEATURES = 16


def describe(graph: Graph, network: Network, plan: Plan, sources: Sources, kernels: KernelSet) -> dict[str, Any]:
    in_use = bytes_in_use(plan.schedule.segments).tolist()
    calls: dict[object, list[tuple[Call, int]]] = {layer: [] for layer in network.layers}
    for step, size in zip(plan.schedule.steps, in_use, strict=False):
        if isinstance(step, Call):
            calls[step.layer].append((step, size))
    layers: list[dict[str, Any]] = [
        {
            "name": layer.name,
            "kernel": layer.kernel,
            "why": "; ".join(filter(None, (layer.why, layer.caveat))),
            "function": sources.functions.get(layer),
            "macs": layer.macs * len(layer.used_rows) // layer.rows,
            "cycles_estimated": round(sum(call.cycles for call, _ in calls[layer])),
            "calls": len(calls[layer]),
            "constant_bytes": sources.constant_bytes[layer],
            "output_bytes": layer.output.buffer.size,
            "scratch_bytes": layer.scratch_bytes,
            "ram_in_use_bytes": max((size for _, size in calls[layer]), default=0),
        }
        for layer in network.layers
    ]
    ours = (layer.name for layer in network.layers if kernels.fell_back(layer))
    return {
        "arena_bytes": sources.arena_bytes,
        "state_bytes": network.kept_bytes + MARK_BYTES if is_stateful(graph) else 0,
        "constant_bytes": sum(sources.constant_bytes.values()) + sources.table_bytes,
        "macs": sum(layer["macs"] for layer in layers),
        "cycles_estimated": round(plan.cycles),
        "longest_step_cycles_estimated": round(max((step.cycles for step in plan.schedule.steps), default=0)),
        "inputs": [describe_edge(graph, tensor) for tensor in graph.inputs],
        "outputs": [describe_edge(graph, tensor) for tensor in graph.outputs],
        "notes": [*graph.notes, *([STATE_NOTE] if is_stateful(graph) else [])],
        "layers": layers,
        "layers_without_cmsis_nn": list(dict.fromkeys(ours)),
        "arena_over_time": _timeline([step.cycles for step in plan.schedule.steps], in_use),
    }


def _timeline(cycles: list[float], in_use: list[int]) -> list[int]:
    """Cut the schedule into stretches of equal cycles, and return the most bytes in use during each."""
    ends, sizes = np.cumsum([0, *cycles]), np.array(in_use)
    edges = np.linspace(0, ends[-1], TIMELINE_POINTS + 1)
    firsts, lasts = ends[1:].searchsorted(edges[:-1], "left"), ends[:-1].searchsorted(edges[1:], "right")
    return [int(sizes[first:last].max(initial=0)) for first, last in zip(firsts, lasts, strict=True)]


def print_report(report: dict[str, Any]) -> None:
    console = Console(highlight=False, markup=False)
    console.width = console.width if console.is_terminal else 200
    figures = (Column(heading, justify="right", no_wrap=True) for heading in FIGURES)
    table = Table(Column("Layer", max_width=32, overflow="fold"), "Kernel", *figures, "Why", box=box.SIMPLE_HEAD)
    for layer in report["layers"]:
        numbers = (f"{layer[key]:,}" for key in FIGURES.values())
        table.add_row(Text(comment(layer["name"])[-32:]), layer["kernel"], *numbers, layer["why"])
    console.print(table)
    console.print(
        f"{report['name']} for {report['cpu']}: an arena of {report['arena_bytes']:,} bytes, "
        f"{report['constant_bytes']:,} bytes of constants, {report['macs']:,} MACs, "
        f"about {report['cycles_estimated']:,} cycles (modelled for a Cortex-M4 whose flash has "
        f"{report['flash']['wait_states']} wait states, not measured)"
    )
    if (lead := report.get("helium_lead_estimated", 0)) > 1:
        console.print(
            f"CMSIS-NN's Helium kernels are likely ahead on this network: ours run about {lead:.2f} times as many "
            "instructions. Try --kernels cmsis-nn, which gives the same outputs."
        )
    if ours := report["layers_without_cmsis_nn"]:
        console.print(f"These layers do not call CMSIS-NN: {', '.join(map(comment, ours))}")


def print_quantization(report: dict[str, Any]) -> None:
    """Print how to convert each input and output, and how well the int8 network agrees with its original."""
    for kind in ("input", "output"):
        for index, edge in enumerate(report[f"{kind}s"]):
            print(f"{kind.title()} {index} ({comment(edge['name'])}): " + "\n  ".join(_conversion(kind, edge)))
    for note in report["notes"]:
        print(f"Note: {note}")
    if agreement := report["agreement"]:
        calibrated, compared = agreement["calibration_examples"], agreement["compared_examples"]
        print(
            f"Agreement with the float model on {compared} held-out examples ({calibrated:,} others calibrated it):"
            if calibrated
            else f"Agreement with onnxruntime on {compared} random inputs:"
        )
        for output in agreement["outputs"]:
            figures = (text.format(output[key]) for key, text in AGREEMENT.items() if output[key] is not None)
            print(f"  {comment(output['name'])}: {'; '.join(figures)}")


def _conversion(kind: str, edge: dict[str, Any]) -> list[str]:
    if "floats" in edge:
        return ["the features as they are, in float32; copy their bytes to the input"]
    if "scale" in edge:
        formula = (
            "value = round(real / scale) + zero point" if kind == "input" else "real = scale * (value - zero point)"
        )
        labels = [f"class {n}: {label!r}" for n, label in enumerate(edge.get("labels", ()))][:LISTED_FEATURES]
        return [f"{formula}, with scale {edge['scale']:.7g} and zero point {edge['zero_point']}", *labels]
    formula = "value = round((real - offset) / scale)" if kind == "input" else "real = scale * value + offset"
    pairs = list(zip(edge["scales"], edge["offsets"], strict=True))
    lines = [f"feature {n}: scale {scale:.7g}, offset {offset:.7g}" for n, (scale, offset) in enumerate(pairs)]
    rest = [f"the header lists all {len(pairs):,}"] if len(pairs) > LISTED_FEATURES else []
    return [f"{formula}, with a scale and an offset for each feature", *lines[:LISTED_FEATURES], *rest]
