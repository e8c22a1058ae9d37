"""Finds a network's weights: by gradient descent, unless it has a solver of its own."""

import copy
import math
import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn, optim

from drivewatch.codegen.errors import CheckError, InputError
from drivewatch.host.frontend.reasons import Reason
from drivewatch.host.frontend.signal import Integers, Reals
from drivewatch.host.frontend.to_int8 import INPUT_SCALE, INPUT_ZERO_POINT
from drivewatch.host.progress import progress
from drivewatch.host.recipe import Recipe
from drivewatch.host.recipe.training import Descent
from drivewatch.host.settings.plugin import Plugin
from drivewatch.host.training.checkpoints import NO_CHECKPOINTS, Checkpoints
from drivewatch.host.training.features import Features
from drivewatch.host.training.objective import SoftTargets, accuracy_of, balancing_weights, is_lopsided, label_loss

MOMENTUM = 0.9


@dataclass(frozen=True)
class Fit:
    network: nn.Module
    """On the CPU, with the weights of the best epoch."""
    best_epoch: int
    history: list[dict[str, float]]

    @property
    def report(self) -> dict[str, Any]:
        return {"best_epoch": self.best_epoch, "history": self.history}


class Solvable(nn.Module, ABC):
    """A network that solves for its own weights, once for each of some candidate settings, in place of epochs."""

    @abstractmethod
    def __len__(self) -> int:
        """The number of candidates."""

    @abstractmethod
    def solve(self, candidate: int, images: Tensor, classes: Integers, weights: Reals, seed: int) -> dict[str, float]:
        """Sets the network's weights, and returns the candidate's settings. `weights` holds each record's
        importance."""


def to_float(images: NDArray, device: torch.device | str = "cpu") -> Tensor:
    """Converts int8 images to the real values that they stand for. Floats are returned as they are."""
    values = torch.from_numpy(images).to(device)
    return values if values.is_floating_point() else values.float().sub_(INPUT_ZERO_POINT).mul_(INPUT_SCALE)


def seed_of(recipe: Recipe) -> int:
    return recipe.seed if recipe.training.seed is None else recipe.training.seed


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def create_network(recipe: Recipe, plugin: Plugin | None = None) -> nn.Module:
    """A module that takes [batch, *the front end's shape] and gives the logits of all heads, or a critic's score."""
    if not recipe.has_network:
        return nn.Identity()
    torch.manual_seed(seed_of(recipe))
    plugin, shape, wanted = plugin or recipe.network, recipe.network_input.shape, (2, recipe.logits)
    network = plugin.create(nn.Module, shape, recipe.decision.taught(recipe.classes)).eval()
    try:
        given = network(torch.zeros(2, *shape))
    except Exception as error:  # It may be the user's own code.
        raise InputError(f"{plugin.source} cannot take the front end's {shape}: {plugin.explain(error)}") from error
    if not isinstance(given, Tensor) or given.shape != wanted:
        what = f"logits of shape {tuple(given.shape)}" if isinstance(given, Tensor) else f"a {type(given).__name__}"
        raise InputError(f"{plugin.source} gives {what} for 2 records, but the heads need {wanted}")
    if not any(True for _ in network.parameters()):
        raise InputError(f"{plugin.source} has no parameters to train")
    return network


def create_teachers(recipe: Recipe) -> list[nn.Module]:
    return [create_network(recipe, recipe.training.teacher)] if recipe.training.teacher else []


def fit(
    recipe: Recipe,
    network: nn.Module,
    training: Features,
    validation: Features,
    checkpoints: Checkpoints = NO_CHECKPOINTS,
    *,
    settings: Descent | None = None,
    soft: SoftTargets | None = None,
    title: str = "Epoch",
) -> Fit:
    """Trains the network. `settings`, if given, replace the recipe's."""
    if recipe.decision.taught(recipe.classes) != recipe.classes:
        decoys = training.reasons[:, None] == Reason.UNFAMILIAR  # Their class follows the head's own.
        training = replace(training, classes=np.where(decoys, recipe.classes, training.classes))
    if isinstance(network, Solvable):
        if soft:
            raise InputError(f"{recipe.network.source} solves for its weights, so it cannot learn from a teacher")
        return _solve(recipe, network, training, validation, checkpoints)
    settings, device = settings or recipe.training, best_device()
    torch.manual_seed(seed_of(recipe))
    torch.backends.cudnn.deterministic = True
    network = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    steps = max(len(training.accepted) // settings.batch_size, 1)
    run = _Run(network, settings, steps, np.random.default_rng(seed_of(recipe)))
    if saved := checkpoints.load("epoch"):
        run.restore(saved)
        print(f"Resuming after {title.lower()} {len(run.history)}", file=sys.stderr)
    balanced = is_lopsided(recipe, training.classes[training.accepted])
    for epoch in range(len(run.history) + 1, settings.epochs + 1):
        heading, total = f"{title} {epoch}/{settings.epochs}", 0.0
        network.train()
        order = _shuffled(training, balanced, run.random)
        for batch in progress(order[: steps * settings.batch_size].reshape(steps, -1), heading):
            logits = network(to_float(training.images[batch], device))
            loss = label_loss(recipe, logits, training.classes[batch], settings.label_smoothing)
            total += run.step(soft.blend(recipe, loss, logits, batch) if soft else loss)
        loss_now, accuracy = _validate(recipe, network, validation, settings, balanced)
        if not math.isfinite(total + loss_now):
            raise CheckError(f"training diverged in {title.lower()} {epoch}; lower the learning_rate")
        run.record({"training_loss": total / steps, "validation_loss": loss_now, "validation_accuracy": accuracy})
        checkpoints.save("epoch", run.state())
        print(f"{heading}: loss {total / steps:.4f}; validation {loss_now:.4f}, {accuracy:.2%}", file=sys.stderr)
    network.load_state_dict(run.best_state)
    return Fit(network.cpu().eval(), run.best_epoch, run.history)


class _Run:
    """The state of a training run, which changes from one epoch to the next."""

    def __init__(self, network: nn.Module, settings: Descent, steps: int, random: np.random.Generator) -> None:
        self.network, self.random = network, random
        self.optimizer = _optimizer(network, settings)
        self.schedule = _schedule(self.optimizer, settings, steps)
        self.parts: list[Any] = [network, self.optimizer, self.schedule]
        self.history: list[dict[str, float]] = []
        self.best_state: dict[str, Any] = {}

    @property
    def best_epoch(self) -> int:
        return 1 + int(np.argmin([epoch["validation_loss"] for epoch in self.history]))

    def step(self, loss: Tensor) -> float:
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.schedule.step()
        return loss.item()

    def record(self, scores: dict[str, float]) -> None:
        self.history.append(scores)
        if self.best_epoch == len(self.history):
            self.best_state = copy.deepcopy(self.network.state_dict())

    def state(self) -> dict[str, Any]:
        return {
            "parts": [part.state_dict() for part in self.parts],
            "random": (self.random.bit_generator.state, torch.get_rng_state(), torch.cuda.get_rng_state_all()),
            "progress": (self.history, self.best_state),
        }

    def restore(self, saved: dict[str, Any]) -> None:
        for part, state in zip(self.parts, saved["parts"], strict=True):
            part.load_state_dict(state)
        self.random.bit_generator.state, on_cpu, on_gpus = saved["random"]
        torch.set_rng_state(on_cpu)
        torch.cuda.set_rng_state_all(on_gpus)
        self.history, self.best_state = saved["progress"]


def _optimizer(network: nn.Module, settings: Descent) -> optim.Optimizer:
    common: dict[str, Any] = {"lr": settings.learning_rate, "weight_decay": settings.weight_decay}
    parameters, momentum = network.parameters(), MOMENTUM if settings.momentum is None else settings.momentum
    if settings.optimizer == "rmsprop":
        return optim.RMSprop(parameters, momentum=settings.momentum or 0, **common)
    if settings.optimizer == "sgd":
        return optim.SGD(parameters, momentum=momentum, **common)
    adam = optim.AdamW if settings.optimizer == "adamw" else optim.Adam
    return adam(parameters, betas=(momentum, 0.999), fused=True, **common)


def _schedule(optimizer: optim.Optimizer, settings: Descent, steps: int) -> optim.lr_scheduler.LRScheduler:
    """Builds the learning-rate schedule. It advances after each batch, and an epoch has `steps` batches."""
    if settings.drop_period:
        return optim.lr_scheduler.StepLR(optimizer, settings.drop_period * steps, settings.drop_factor)
    cycled = settings.momentum is None and settings.optimizer != "rmsprop"
    total = steps * settings.epochs + 1
    return optim.lr_scheduler.OneCycleLR(optimizer, settings.learning_rate, total, cycle_momentum=cycled)


def _shuffled(training: Features, balanced: bool, random: np.random.Generator) -> Integers:
    """Returns one epoch's records. With balancing, they are drawn so that each class comes equally often."""
    records = training.accepted
    if not balanced:
        return random.permutation(records)
    return random.choice(records, len(records), p=balancing_weights(training.classes[records]) / len(records))


def _validate(
    recipe: Recipe, network: nn.Module, validation: Features, settings: Descent, balanced: bool
) -> tuple[float, float]:
    """Returns the loss and the accuracy."""
    logits = predict(recipe, network, validation.images)[validation.accepted]
    truth = validation.classes[validation.accepted]
    accuracy = accuracy_of(winners(recipe, logits) == truth, truth, balanced)
    if not balanced:
        return label_loss(recipe, logits, truth, settings.label_smoothing).item(), accuracy
    losses, weights = label_loss(recipe, logits, truth, settings.label_smoothing, "none"), balancing_weights(truth)
    return float(np.mean(losses.numpy() * weights)), accuracy


def _solve(
    recipe: Recipe, network: Solvable, training: Features, validation: Features, checkpoints: Checkpoints
) -> Fit:
    """Keeps the most accurate candidate. Among equals it keeps the one with the lowest loss."""
    images, classes = to_float(training.images[training.accepted]), training.classes[training.accepted]
    balanced = is_lopsided(recipe, classes)
    weights = balancing_weights(classes) if balanced else np.ones(len(classes))
    saved: tuple[list[dict[str, float]], list[Any]] = checkpoints.load("candidates") or ([], [])
    history, states = saved
    for candidate in progress(range(len(history), len(network)), "Solving"):
        settings = network.solve(candidate, images, classes, weights, seed_of(recipe))
        loss, accuracy = _validate(recipe, network, validation, recipe.training, balanced)
        history.append(settings | {"validation_loss": loss, "validation_accuracy": accuracy})
        states.append(copy.deepcopy(network.state_dict()))
        checkpoints.save("candidates", (history, states))
    best = min(
        range(len(history)), key=lambda at: (-history[at]["validation_accuracy"], history[at]["validation_loss"])
    )
    network.load_state_dict(states[best])
    return Fit(network, best + 1, history)


@torch.no_grad()
def predict(recipe: Recipe, network: nn.Module, images: NDArray) -> Tensor:
    """The float logits, on the CPU."""
    device, size = next(network.eval().parameters()).device, recipe.training.batch_size
    return torch.cat([network(to_float(images[at : at + size], device)).cpu() for at in range(0, len(images), size)])


def winners(recipe: Recipe, logits: Tensor) -> np.ndarray:
    heads = logits[:, : sum(recipe.classes)].split(recipe.classes, dim=1)
    return torch.stack([head.argmax(dim=1) for head in heads], dim=1).numpy()
