"""The steps from a recipe to a bundle. The test part is used last, and for nothing but the scores."""

from pathlib import Path
from typing import Any

import numpy as np

from drivewatch.codegen.importers.tflite import read_tflite
from drivewatch.codegen.output import output_folder
from drivewatch.host.bundle import write_bundle
from drivewatch.host.dataset import load_dataset
from drivewatch.host.evaluation import evaluate_monitor, score
from drivewatch.host.manifest import PARTS
from drivewatch.host.monitor import Monitor
from drivewatch.host.recipe import read_recipe
from drivewatch.host.training.baseline import baseline_verdicts
from drivewatch.host.training.export import export_int8
from drivewatch.host.training.features import design_frontend, extract, require_accepted, require_every_class
from drivewatch.host.training.fit import create_network, fit, predict, winners
from drivewatch.host.vectors import choose_vectors

CALIBRATION_RECORDS = 512


def train_bundle(recipe_path: Path, data: Path | None, output: Path) -> dict[str, Any]:
    """Returns the bundle's metrics."""
    recipe, recipe_file = read_recipe(recipe_path), recipe_path.read_bytes()
    with output_folder(output) as folder:
        network = create_network(recipe)
        datasets = {part: load_dataset(recipe, part, data) for part in PARTS}
        frontend = design_frontend(recipe, datasets["train"])
        training, validation, test = (extract(recipe, frontend, dataset) for dataset in datasets.values())
        require_accepted(training.reasons, "training")
        require_accepted(validation.reasons, "validation")
        require_every_class(recipe, training)

        fitted = fit(recipe, network, training, validation)
        calibration = np.random.default_rng(recipe.seed).permutation(training.accepted)[:CALIBRATION_RECORDS]
        tflite = export_int8(fitted.network, training.images[calibration])
        graph = read_tflite(tflite)
        monitor = Monitor(recipe, frontend, graph, recipe.decision.design(recipe.classes, graph.outputs[0].scale))

        verdicts = {
            "float": winners(recipe, predict(recipe, fitted.network, test.images)),
            "baseline": baseline_verdicts(recipe, training, test),
        }
        metrics = {
            "data": "captures" if data else "simulated",
            "records": {part: len(dataset) for part, dataset in datasets.items()},
            "training_records_refused": len(training.images) - len(training.accepted),
            "parameters": sum(parameter.numel() for parameter in fitted.network.parameters()),
            "int8": evaluate_monitor(monitor, datasets["test"]),
            **{name: score(recipe, test.classes, read, test.reasons) for name, read in verdicts.items()},
            "best_epoch": fitted.best_epoch,
            "history": fitted.history,
        }
        write_bundle(folder, monitor, recipe_file, tflite, choose_vectors(monitor), metrics)
    return metrics
