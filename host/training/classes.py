"""From labelled records to an int8 classifier, with the float, teacher's and baseline scores to set beside it."""

from dataclasses import replace
from typing import Any

import numpy as np
from torch import nn

from drivewatch.codegen.importers.tflite import read_tflite
from drivewatch.host.dataset import Dataset
from drivewatch.host.decision import ArgmaxSettings, refuse
from drivewatch.host.evaluation import score
from drivewatch.host.frontend.chain import Frontend
from drivewatch.host.frontend.stage import Reasons
from drivewatch.host.monitor import Monitor
from drivewatch.host.recipe import Recipe
from drivewatch.host.status import Reason
from drivewatch.host.training.baseline import baseline_verdicts
from drivewatch.host.training.checkpoints import Checkpoints
from drivewatch.host.training.clusters import fit_familiar
from drivewatch.host.training.export import CALIBRATION_RECORDS, export_int8
from drivewatch.host.training.features import extract
from drivewatch.host.training.fit import fit, predict, winners
from drivewatch.host.training.learned import Learned, Material
from drivewatch.host.training.objective import is_lopsided
from drivewatch.host.training.teacher import teach


def learn_classes(recipe: Recipe, network: nn.Module, material: Material, checkpoints: Checkpoints) -> Learned:
    training, validation = material.training, material.validation
    lesson = teach(recipe, training, validation, checkpoints.within("teacher")) if recipe.training.teacher else None
    fitted = fit(recipe, network, training, validation, checkpoints, soft=lesson.soft if lesson else None)
    calibration = np.random.default_rng(recipe.seed).permutation(training.accepted)[:CALIBRATION_RECORDS]
    tflite = export_int8(fitted.network, training.images[calibration])
    monitor = classifier(recipe, material.frontend, tflite)
    monitor = replace(monitor, familiar=fit_familiar(recipe, training, validation))

    def rivals(dataset: Dataset) -> dict[str, Any]:
        test = extract(recipe, material.frontend, dataset)

        def scores(module: nn.Module, reasons: Reasons) -> dict[str, Any]:
            return score(recipe, test.classes, winners(recipe, predict(recipe, module, test.images)), reasons)

        found = {
            "float": scores(fitted.network, refuse(test.reasons, monitor.unfamiliar(test.images), Reason.UNFAMILIAR)),
            "baseline": score(recipe, test.classes, baseline_verdicts(recipe, training, test), test.reasons),
        }
        if lesson:
            found["teacher"] = scores(lesson.teacher, test.reasons) | {"parameters": parameters_of(lesson.teacher)}
            found["teacher"] |= lesson.fitted.report
        return found

    report = {"balanced": is_lopsided(recipe, training.classes[training.accepted])} | fitted.report
    return Learned(monitor, tflite, report, rivals)


def classifier(recipe: Recipe, frontend: Frontend, tflite: bytes) -> Monitor:
    assert isinstance(recipe.decision, ArgmaxSettings)
    graph = read_tflite(tflite)
    return Monitor(recipe, frontend, graph, recipe.decision.design(recipe.classes, graph.outputs[0].scale))


def parameters_of(network: nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())
