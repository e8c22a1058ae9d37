"""Gradient descent on the mean of the heads' cross-entropies, unless a network has a solver of its own."""

import copy
import math
import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from drivewatch.codegen.errors import CheckError, InputError
from drivewatch.host.frontend.stage import Integers
from drivewatch.host.frontend.to_int8 import INPUT_SCALE, INPUT_ZERO_POINT
from drivewatch.host.progress import progress
from drivewatch.host.recipe import Recipe
from drivewatch.host.training.features import Features


@dataclass(frozen=True)
class Fit:
    network: nn.Module
    """On the CPU, with the weights of the best epoch."""
    best_epoch: int
    history: list[dict[str, float]]


class Solvable(nn.Module, ABC):
    """Finds its own weights, for each of some candidate settings. Those stand in place of epochs."""

    @abstractmethod
    def __len__(self) -> int:
        """The number of candidates."""

    @abstractmethod
    def solve(self, candidate: int, images: Tensor, classes: Integers, seed: int) -> dict[str, float]:
        """Sets the weights, and returns the candidate's settings."""


def to_float(images: Integers, device: torch.device | str = "cpu") -> Tensor:
    """The real values that int8 images stand for."""
    return torch.from_numpy(images).to(device).float().sub_(INPUT_ZERO_POINT).mul_(INPUT_SCALE)


def create_network(recipe: Recipe) -> nn.Module:
    """A module that takes [batch, *the front end's shape] and gives the logits of all heads, or a critic's score."""
    torch.manual_seed(recipe.seed)
    shape, wanted = recipe.network_input.shape, (1, recipe.logits)
    network = recipe.network.create(nn.Module, shape, recipe.classes).eval()
    try:
        given = tuple(network(torch.zeros(1, *shape)).shape)
    except RuntimeError as error:
        raise InputError(f"{recipe.network.source} cannot take the front end's {shape}: {error}") from error
    if given != wanted:
        raise InputError(f"{recipe.network.source} gives logits of shape {given}, but the heads need {wanted}")
    return network


def fit(recipe: Recipe, network: nn.Module, training: Features, validation: Features) -> Fit:
    if isinstance(network, Solvable):
        return _solve(recipe, network, training, validation)
    settings, device = recipe.training, torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.manual_seed(recipe.seed)
    torch.backends.cudnn.deterministic = True
    random = np.random.default_rng(recipe.seed)
    network = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    steps = max(len(training.accepted) // settings.batch_size, 1)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=settings.weight_decay, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, settings.learning_rate, steps * settings.epochs + 1)
    best_loss, best_epoch, best_state, history = math.inf, 0, {}, []
    for epoch in range(1, settings.epochs + 1):
        network.train()
        title, total = f"Epoch {epoch}/{settings.epochs}", 0.0
        batches = random.permutation(training.accepted)[: steps * settings.batch_size].reshape(steps, -1)
        for batch in progress(batches, title):
            loss = _loss(recipe, network(to_float(training.images[batch], device)), training.classes[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            total += loss.item()
        logits = predict(recipe, network, validation.images)[validation.accepted]
        truth = validation.classes[validation.accepted]
        loss_now, accuracy = _loss(recipe, logits, truth).item(), float(np.mean(winners(recipe, logits) == truth))
        history.append({"training_loss": total / steps, "validation_loss": loss_now, "validation_accuracy": accuracy})
        print(f"{title}: loss {total / steps:.4f}; validation {loss_now:.4f}, {accuracy:.2%}", file=sys.stderr)
        if not math.isfinite(total + loss_now):
            raise CheckError(f"training diverged in epoch {epoch}; lower training.learning_rate")
        if loss_now < best_loss:
            best_loss, best_epoch, best_state = loss_now, epoch, copy.deepcopy(network.state_dict())
    network.load_state_dict(best_state)
    return Fit(network.cpu().eval(), best_epoch, history)


def _solve(recipe: Recipe, network: Solvable, training: Features, validation: Features) -> Fit:
    """The most accurate candidate wins, and of equals the one with the lowest loss."""
    images, classes = to_float(training.images[training.accepted]), training.classes[training.accepted]
    truth, history, states = validation.classes[validation.accepted], [], []
    for candidate in progress(range(len(network)), "Solving"):
        settings = network.solve(candidate, images, classes, recipe.seed)
        logits = predict(recipe, network, validation.images)[validation.accepted]
        loss, accuracy = _loss(recipe, logits, truth).item(), float(np.mean(winners(recipe, logits) == truth))
        history.append(settings | {"validation_loss": loss, "validation_accuracy": accuracy})
        states.append(copy.deepcopy(network.state_dict()))
    best = min(
        range(len(history)), key=lambda at: (-history[at]["validation_accuracy"], history[at]["validation_loss"])
    )
    network.load_state_dict(states[best])
    return Fit(network, best + 1, history)


@torch.no_grad()
def predict(recipe: Recipe, network: nn.Module, images: Integers) -> Tensor:
    """The float logits, on the CPU."""
    device, size = next(network.eval().parameters()).device, recipe.training.batch_size
    return torch.cat([network(to_float(images[at : at + size], device)).cpu() for at in range(0, len(images), size)])


def winners(recipe: Recipe, logits: Tensor) -> np.ndarray:
    return torch.stack([head.argmax(dim=1) for head in logits.split(recipe.classes, dim=1)], dim=1).numpy()


def _loss(recipe: Recipe, logits: Tensor, classes: Integers) -> Tensor:
    heads = zip(logits.split(recipe.classes, dim=1), torch.from_numpy(classes).to(logits.device).T, strict=True)
    smoothing = recipe.training.label_smoothing
    return torch.stack([nn.functional.cross_entropy(*head, label_smoothing=smoothing) for head in heads]).mean()
