"""From a float classifier to int8. Where that costs accuracy, training goes on quantization-aware."""

import math
import sys
from typing import Any

import numpy as np
import torch
from torch import nn

from drivewatch.codegen import interpreter
from drivewatch.codegen.errors import CheckError
from drivewatch.codegen.graph import Recurrent
from drivewatch.codegen.importers.tflite import read_tflite
from drivewatch.codegen.shapes import GraphError
from drivewatch.codegen.tflite_writer import write_tflite
from drivewatch.codegen.verifier import verify
from drivewatch.host.decisions.argmax import Argmax
from drivewatch.host.frontend.signal import Integers
from drivewatch.host.recipe import Recipe
from drivewatch.host.recipe.training import Descent
from drivewatch.host.training.checkpoints import Checkpoints
from drivewatch.host.training.export import CALIBRATION_RECORDS, export_int8
from drivewatch.host.training.fake_quant import RANGE_GAIN, Simulated
from drivewatch.host.training.features import Features
from drivewatch.host.training.fit import fit, predict, winners
from drivewatch.host.training.objective import SoftTargets, accuracy_of, is_lopsided, label_loss

RATE, LEAST_STEPS, MAX_EPOCHS = 2e-3, 400, 50
TEMPERATURE, FLOAT_WEIGHT = 2, 0.5
"""The settings of distillation, in which the float network teaches the quantized one."""
MAX_HALVINGS, NARROWING_RECORDS = 8, 256


def quantize(
    recipe: Recipe, network: nn.Module, training: Features, validation: Features, checkpoints: Checkpoints
) -> tuple[bytes, dict[str, Any]]:
    """Returns the .tflite, and the validation accuracies on which it was chosen."""
    calibration = np.random.default_rng(recipe.seed).permutation(training.accepted)[:CALIBRATION_RECORDS]
    tflite = export_int8(network, training.images[calibration])
    images, truth = validation.images[validation.accepted], validation.classes[validation.accepted]
    balanced = is_lopsided(recipe, training.classes[training.accepted])

    def int8_accuracy(tflite: bytes) -> float:
        """A tie counts as wrong. The recipe's margin is not applied, because it would refuse in float too."""
        (logits,) = interpreter.run(read_tflite(tflite), [images.astype(np.int8)[:, None]])
        logits = logits.reshape(len(images), -1)[:, : sum(recipe.classes)]
        classes, tied = Argmax(np.array(recipe.classes, np.uint8), 1).apply(logits)
        return accuracy_of((classes == truth) & ~tied[:, None], truth, balanced)

    real = accuracy_of(winners(recipe, predict(recipe, network, images)) == truth, truth, balanced)
    report = {"float": real, "int8": (plain := int8_accuracy(tflite)), "aware": None}
    if real - plain <= recipe.training.max_int8_loss + 1e-9:
        return tflite, report
    if any(isinstance(op, Recurrent) for op in read_tflite(tflite).ops):
        error = "a recurrent layer cannot be trained quantization-aware"
        print(f"int8 has {plain:.2%} on validation and float {real:.2%}, and {error}", file=sys.stderr)
        return tflite, report | {"aware": {"int8": None, "kept": False, "error": error}}
    print(f"int8 has {plain:.2%} on validation and float {real:.2%}: training quantization-aware", file=sys.stderr)
    soft = SoftTargets(predict(recipe, network, training.images), TEMPERATURE, FLOAT_WEIGHT)
    _narrow(recipe, simulated := Simulated(read_tflite(tflite)), training, soft, calibration[:NARROWING_RECORDS])
    settings = _descent(recipe, len(training.accepted))
    try:
        fitted = fit(
            recipe, simulated, training, validation, checkpoints, settings=settings, soft=soft, title="Int8 epoch"
        )
        tuned = write_tflite(verify(simulated.written()))
    except (CheckError, GraphError) as error:
        return tflite, report | {"aware": {"int8": None, "kept": False, "error": str(error)}}
    aware = int8_accuracy(tuned)
    return tuned if aware > plain else tflite, report | {
        "aware": {"int8": aware, "kept": aware > plain} | fitted.report
    }


def _descent(recipe: Recipe, records: int) -> Descent:
    """Plans a quarter of the float training's epochs, but enough for a weight to move by several int8 steps."""
    own = recipe.training
    epochs = max(own.epochs // 4, min(math.ceil(LEAST_STEPS * own.batch_size / records), MAX_EPOCHS))
    return Descent(
        epochs=epochs,
        batch_size=own.batch_size,
        learning_rate=RATE,
        weight_decay=0,
        label_smoothing=own.label_smoothing,
    )


@torch.no_grad()
def _narrow(recipe: Recipe, simulated: Simulated, training: Features, soft: SoftTargets, records: Integers) -> None:
    """Halves each end of each activation's range while that lowers the loss. Outliers may have stretched it far."""
    images, classes = training.images[records], training.classes[records]

    def loss() -> float:
        logits = predict(recipe, simulated, images)
        return soft.blend(recipe, label_loss(recipe, logits, classes, 0), logits, records).item()

    least = loss()
    for grid in dict.fromkeys(simulated.grid_of.values()):
        for ends in ([1, 1], [1, 0], [0, 1]) if all(grid.ends) else ([1, 1],):
            halving = torch.tensor(ends) * math.log(2) / RANGE_GAIN
            for _ in range(MAX_HALVINGS * grid.stretch.requires_grad):
                grid.stretch.sub_(halving)
                if (now := loss()) >= least:
                    grid.stretch.add_(halving)
                    break
                least = now
