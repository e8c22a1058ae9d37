"""The steps from a recipe to a bundle. The test part is used last, and for nothing but the scores."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from drivewatch.codegen.importers.tflite import read_tflite
from drivewatch.codegen.output import output_folder
from drivewatch.host.bundle import write_bundle
from drivewatch.host.dataset import Dataset, load_dataset
from drivewatch.host.decision import Argmax, ArgmaxSettings
from drivewatch.host.evaluation import evaluate_monitor, score
from drivewatch.host.frontend.chain import Frontend
from drivewatch.host.manifest import PARTS, Part
from drivewatch.host.monitor import Monitor
from drivewatch.host.recipe import Recipe, read_recipe
from drivewatch.host.training.anomalies import learn_anomalies
from drivewatch.host.training.baseline import baseline_verdicts
from drivewatch.host.training.export import CALIBRATION_RECORDS, export_int8
from drivewatch.host.training.features import Features, design_frontend, extract, require_accepted, require_every_class
from drivewatch.host.training.fit import create_network, fit, predict, winners
from drivewatch.host.vectors import choose_vectors


def train_bundle(recipe_path: Path, data: Path | None, output: Path) -> dict[str, Any]:
    """Returns the bundle's metrics."""
    recipe, recipe_file = read_recipe(recipe_path), recipe_path.read_bytes()
    with output_folder(output) as folder:
        network = create_network(recipe)
        datasets = {part: load_dataset(recipe, part, data) for part in PARTS}
        monitor, tflite, metrics = train_monitor(recipe, network, datasets)
        metrics = {"data": "captures" if data else "simulated", **metrics}
        write_bundle(folder, monitor, recipe_file, tflite, choose_vectors(monitor, datasets["train"]), metrics)
    return metrics


def train_monitor(
    recipe: Recipe, network: nn.Module, datasets: Mapping[Part, Dataset]
) -> tuple[Monitor, bytes, dict[str, Any]]:
    """With its .tflite and its metrics. `network` is from `create_network`, and the datasets may be any split."""
    frontend = design_frontend(recipe, datasets["train"])
    training, validation, test = (extract(recipe, frontend, datasets[part]) for part in PARTS)
    require_accepted(training.reasons, "training")
    require_accepted(validation.reasons, "validation")

    learn = learn_anomalies if recipe.finds_anomalies else _learn_classes
    tflite, decision, found = learn(recipe, frontend, network, datasets, (training, validation, test))
    monitor = Monitor(recipe, frontend, read_tflite(tflite), decision)
    metrics = {
        "records": {part: len(dataset) for part, dataset in datasets.items()},
        "training_records_refused": len(training.images) - len(training.accepted),
        "parameters": sum(parameter.numel() for parameter in network.parameters()),
        "int8": evaluate_monitor(monitor, datasets["test"]),
    }
    return monitor, tflite, metrics | found


def _learn_classes(
    recipe: Recipe,
    frontend: Frontend,
    network: nn.Module,
    datasets: Mapping[Part, Dataset],
    features: Sequence[Features],
) -> tuple[bytes, Argmax, dict[str, Any]]:
    """The int8 network, its decision rule, and what the metrics say beside the int8 scores."""
    assert isinstance(recipe.decision, ArgmaxSettings)
    training, validation, test = features
    require_every_class(recipe, training)
    fitted = fit(recipe, network, training, validation)
    calibration = np.random.default_rng(recipe.seed).permutation(training.accepted)[:CALIBRATION_RECORDS]
    tflite = export_int8(fitted.network, training.images[calibration])
    verdicts = {
        "float": winners(recipe, predict(recipe, fitted.network, test.images)),
        "baseline": baseline_verdicts(recipe, training, test),
    }
    found = {name: score(recipe, test.classes, read, test.reasons) for name, read in verdicts.items()}
    decision = recipe.decision.design(recipe.classes, read_tflite(tflite).outputs[0].scale)
    return tflite, decision, found | {"best_epoch": fitted.best_epoch, "history": fitted.history}
