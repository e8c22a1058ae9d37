"""A bundle's report: one HTML page, written for a drive engineer. See docs/guide/2-training.md."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from drivewatch.codegen.compiler import Options
from drivewatch.codegen.errors import DrivewatchError, InputError
from drivewatch.codegen.output import is_marked, write_file
from drivewatch.hil.board import DEFAULT_BOARD, Board, find_board
from drivewatch.hil.process import scratch_folder
from drivewatch.host.bundle import INDEX, Bundle, read_bundle, recipe_for_data
from drivewatch.host.data.dataset import Recording, recordings
from drivewatch.host.deploy.build import write_build
from drivewatch.host.deploy.compile import LoadedModel, compile_model
from drivewatch.host.evaluation.metrics import REFUSED
from drivewatch.host.evaluation.sensitivity import Excerpts
from drivewatch.host.evaluation.summary import (
    SCORED,
    accuracy_of,
    healthy_text,
    reliance_lines,
    shares_recordings,
    spread_text,
    trial_name,
)
from drivewatch.host.frontend.reasons import Reason
from drivewatch.host.recipe import Recipe
from drivewatch.host.recipe.origin import shareable_text
from drivewatch.host.reports.advice import advice, is_notably_worse
from drivewatch.host.reports.charts import Chart, line_chart, memory_chart, span_of, time_unit
from drivewatch.host.reports.coverage import ONE_POINT, changes_table, points_table
from drivewatch.host.reports.examples import draw_examples
from drivewatch.host.reports.html import REPORT_MARK, render_page
from drivewatch.host.resolve import find_bundle

REPORT = "report.html"
MAX_EXAMPLES = 24
MAX_SIMULATED = 200
"""How many cases are simulated in search of one of each class."""
FEW_RECORDS = 10
SPREAD = "median", "highest", "lowest"
_CURVES = {
    "Error": ("the loss; lower is better", 1, {"training": "training_loss", "validation": "validation_loss"}),
    "Validation records right": ("%", 100, {"": "validation_accuracy"}),
    "Disturbed records noticed": ("%", 100, {"": "sensitivity"}),
}


@dataclass(frozen=True)
class Examples:
    recordings: list[Recording]
    origin: str
    """One of captures, simulated and check vector."""
    problem: str = ""
    """Why some class has no example, unless that is only because no recordings were given."""


def write_report(model: str, output: Path, data: Path | None = None, board: str | None = None) -> dict[str, Any]:
    """The scores are those of training. `data` gives the signals that are drawn."""
    bundle, target = read_bundle(folder := find_bundle(model)), find_board(board or DEFAULT_BOARD)
    if (owner := output.resolve().parent) != folder.resolve() and output.name == REPORT and (owner / INDEX).exists():
        raise InputError(f"{output} is the place of another bundle's report; name another file")
    examples = _find_examples(bundle, recipe_for_data(bundle, folder), data)
    write_file(output, _page(LoadedModel(folder, bundle), examples, target), REPORT_MARK)
    return {"report": str(output), "monitor": bundle.monitor.recipe.name, "examples": examples.origin}


def write_training_report(folder: Path, excerpts: Excerpts) -> None:
    """Adds the report to a bundle that is already written. The bundle stays even if this fails."""
    try:
        if is_report(folder / REPORT):
            (folder / REPORT).unlink()  # The report of an earlier bundle must never be taken for this one's.
        bundle = read_bundle(folder)
        examples = Examples(_distinct(excerpts), bundle.metrics["data"])
        write_file(
            folder / REPORT, _page(LoadedModel(folder, bundle), examples, find_board(DEFAULT_BOARD)), REPORT_MARK
        )
    except Exception as error:  # Not even a bug here may make hours of training look lost.
        print(f"drivewatch: the bundle is complete, but has no report: {error}", file=sys.stderr)


def is_report(path: Path) -> bool:
    return is_marked(path, REPORT_MARK)


def _find_examples(bundle: Bundle, recipe: Recipe, data: Path | None) -> Examples:
    excerpts, problem = Excerpts(recipe), ""
    if data:
        for recording in recordings(recipe, None, data):
            excerpts.offer(recording)
        return Examples(_distinct(excerpts), "captures")
    # A bundle from elsewhere must not make the report read, and so pass on, a folder or a download that it names.
    if bundle.metrics["data"] == "simulated" and not (recipe.data.folder or recipe.data.download):
        try:
            for recording in islice(recordings(recipe, "test"), MAX_SIMULATED):
                excerpts.offer(recording)
                if len(excerpts.examples) == sum(recipe.classes):
                    break
            return Examples(_distinct(excerpts), "simulated")
        except InputError as error:
            problem = shareable_text(str(error))
    vector, samples = next(iter(bundle.vectors.values())), bundle.monitor.frontend.acquisition.record_samples
    stand_in = Recording(vector.stream.cut(0, samples), [0] * len(recipe.heads), vector.reference)
    return Examples([stand_in], "check vector", problem)


def _distinct(excerpts: Excerpts) -> list[Recording]:
    """Removes repeats, because with several heads one recording can be the example for a class of each."""
    by_classes = {tuple(each.classes): each for each in excerpts.examples.values()}
    return [by_classes[classes] for classes in sorted(by_classes)]


def _page(model: LoadedModel, examples: Examples, board: Board) -> bytes:
    bundle = model.content
    assert isinstance(bundle, Bundle)
    recipe, metrics = bundle.monitor.recipe, bundle.metrics
    trials = (metrics.get("sensitivity") or {}).get("trials", [])
    aware = metrics.get("quantization", {}).get("aware") or {}
    shares = {
        name: _shares(metrics[name]) for name in SCORED if name in metrics and accuracy_of(metrics["int8"]) is not None
    }
    return render_page(
        "report",
        recipe=recipe,
        metrics=metrics,
        digest=bundle.digest,
        record_s=bundle.monitor.frontend.acquisition.record_samples / recipe.sensor.rate_hz,
        shares=shares,
        healthy_text=healthy_text(metrics["int8"]),
        spread=spread_text(metrics) if "cross_validation" in metrics else "",
        shared=shares_recordings(metrics),
        reliance=list(reliance_lines(metrics.get("reliance"))),
        matrices=_matrices(recipe, metrics["int8"]),
        few=FEW_RECORDS,
        scarce=[name for name, row in metrics["int8"]["confusion"].items() if sum(row.values()) < FEW_RECORDS],
        explanations={reason.name.lower(): reason.explanation for reason in Reason.all()},
        trials={trial_name(trial): trial for trial in trials},
        fragile=[trial for trial in trials if is_notably_worse(trial, trials[0])],
        detection_charts=list(_detection_charts(metrics["detection"])) if metrics.get("detection") else [],
        one_point=ONE_POINT,
        coverage=[table(metrics["coverage"]) for table in (points_table, changes_table) if metrics.get("coverage")],
        advice=advice(recipe, metrics),
        examples=examples,
        drawn=draw_examples(bundle.monitor, examples.recordings[:MAX_EXAMPLES]),
        aware=aware,
        curves=[
            *_learning_curves(metrics.get("history", [])),
            *_learning_curves(aware.get("history", []), ", in int8"),
        ],
        board=board,
        **_footprint(model, board),
    )


def _detection_charts(found: Mapping[str, Any]) -> Iterator[tuple[str, Chart]]:
    """Draws the score against time, and the trade between false alarms and misses."""
    heights = span_of(np.hstack([found["limit"], *(of[end] for of in found["scores"].values() for end in SPREAD)]))
    for name, scores in found["scores"].items():
        unit, size = time_unit(scores["time_s"][-1])
        times = np.divide(scores["time_s"], size)
        spread = SPREAD if scores["highest"] != scores["lowest"] else SPREAD[:1]
        curves = {"limit": (times, found["limit"] + 0 * times)} | {end: (times, scores[end]) for end in spread}
        yield f"Score in {name} recordings", line_chart(curves, f"time from the start in {unit}", "", heights)
    limits, false, hits = np.array([[row[key] for row in found["trade"]] for key in ("limit", "fpr", "tpr")], float)
    shares = {"healthy records called faulty": false, "faulty records missed": 1 - hits}
    curves = {name: (limits, 100 * share) for name, share in shares.items() if np.isfinite(share).any()}
    yield "False alarms against misses", line_chart(curves, "limit on the score", "%", (0, 100))


def _shares(scores: Mapping[str, Any]) -> dict[str, float]:
    refused = sum(scores["refused"].values()) / scores["records"]
    return {"right": scores["accuracy"], "refused": refused, "wrong": max(1 - scores["accuracy"] - refused, 0)}


def _matrices(recipe: Recipe, scores: Mapping[str, Any]) -> dict[str, dict[str, list[int]]]:
    """Returns each head's confusion matrix, with a last column for the records that got no verdict."""
    by_head = scores.get("confusion_by_head") or {", ".join(recipe.heads): scores["confusion"]}
    return {
        head: {name: [row.get(read, 0) for read in (*rows, REFUSED)] for name, row in rows.items()}
        for head, rows in by_head.items()
    }


def _learning_curves(history: list[dict[str, Any]], suffix: str = "") -> Iterator[tuple[str, Chart]]:
    """Draws whichever figures this kind of training records."""
    noted = history[0] if history else {}
    across = "round" if "distance" in noted else "pass through the data" if "training_loss" in noted else "setting"
    if "distance" in noted:
        distances = np.concatenate([entry["distance"] for entry in history])
        rounds = np.linspace(0, len(history), len(distances) + 1)[1:]
        yield "How far the imitations are from real records", line_chart({"": (rounds, distances)}, across, "")
    for title, (unit, scale, keys) in _CURVES.items():
        series = {name: [scale * entry[key] for entry in history] for name, key in keys.items() if key in noted}
        if curves := {name: (range(1, len(history) + 1), values) for name, values in series.items()}:
            yield title + suffix, line_chart(curves, across, unit)


def _footprint(model: LoadedModel, board: Board) -> dict[str, Any]:
    """Returns the footprint. If nothing can be linked, it gives the cause and what is known without a C compiler."""
    options = Options("monitor", board.core, flash=board.tuned_for)
    try:
        with scratch_folder() as scratch:
            figures = write_build(scratch, model, options, board, None, count=False)
    except DrivewatchError as error:
        reason = shareable_text(str(error))
        return {"footprint": None, "unbuilt": reason, "network": compile_model(model, options).report}
    return {
        "footprint": figures,
        "network": figures["network"],
        "memory": memory_chart({"": figures["memory_over_time"]}),
    }
