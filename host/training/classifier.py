"""From labelled records to an int8 classifier, with the float, teacher's and baseline scores to set beside it."""

from dataclasses import replace
from typing import Any

from torch import nn

from drivewatch.codegen.importers.tflite import read_tflite
from drivewatch.host.data.dataset import Dataset
from drivewatch.host.decisions.argmax import ArgmaxSettings
from drivewatch.host.decisions.familiar import Familiar
from drivewatch.host.evaluation.metrics import score
from drivewatch.host.frontend.reasons import Reason, refuse
from drivewatch.host.frontend.signal import Reasons
from drivewatch.host.monitor import Monitor
from drivewatch.host.recipe import Recipe
from drivewatch.host.training.baseline import baseline_verdicts
from drivewatch.host.training.checkpoints import Checkpoints
from drivewatch.host.training.familiar import fit_familiar
from drivewatch.host.training.features import extract
from drivewatch.host.training.fit import fit, predict, seed_of, winners
from drivewatch.host.training.learned import Learned, Material
from drivewatch.host.training.objective import is_lopsided
from drivewatch.host.training.quantization import quantize
from drivewatch.host.training.teacher import Lesson, teach
from drivewatch.host.training.tight import fit_tight


def learn(recipe: Recipe, network: nn.Module, material: Material, checkpoints: Checkpoints) -> Learned:
    training, validation = material.training, material.validation
    lesson = _lesson(recipe, material, checkpoints.within("teacher"))
    fitted = fit(recipe, network, training, validation, checkpoints, soft=lesson.soft if lesson else None)
    tflite, quantization = quantize(recipe, fitted.network, training, validation, checkpoints.within("int8"))
    monitor = classifier(recipe, material, tflite)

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

    report = {"balanced": is_lopsided(recipe, training.classes[training.accepted]), "quantization": quantization}
    return Learned(monitor, tflite, report | fitted.report, rivals)


def _lesson(recipe: Recipe, material: Material, checkpoints: Checkpoints) -> Lesson | None:
    if not (teacher := recipe.training.teacher):
        return None
    key = repr((teacher.source, teacher.settings, teacher.training, seed_of(recipe), recipe.training.balance_above))
    if key not in material.lessons:
        material.lessons.clear()
        material.lessons[key] = teach(recipe, material.training, material.validation, checkpoints)
    lesson = material.lessons[key]
    return replace(lesson, soft=replace(lesson.soft, temperature=teacher.temperature, weight=teacher.weight))


def classifier(recipe: Recipe, material: Material, tflite: bytes) -> Monitor:
    assert isinstance(recipe.decision, ArgmaxSettings)
    graph = read_tflite(tflite)
    decision = recipe.decision.design(recipe.classes, graph.outputs[0].scale, recipe.groups)
    if recipe.training.tight:
        familiar: Familiar | None = fit_tight(recipe, material.frontend, material.training)
    else:
        familiar = fit_familiar(recipe, material.training, material.validation, material.rehearsals)
    return Monitor(recipe, material.frontend, graph, decision, familiar)


def parameters_of(network: nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())
