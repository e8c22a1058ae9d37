"""What training minimizes: the mean of the heads' cross-entropies, with a teacher's soft targets if there are any."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from drivewatch.host.frontend.signal import Flags, Integers, Reals
from drivewatch.host.recipe import Recipe


@dataclass(frozen=True)
class SoftTargets:
    logits: Tensor
    """The teacher's logits for each training record."""
    temperature: float
    weight: float

    def blend(self, recipe: Recipe, hard_loss: Tensor, logits: Tensor, batch: Integers) -> Tensor:
        """Adds the distillation loss. It is scaled by the temperature squared, which keeps its gradient's size."""
        own, taught = (
            [head.log_softmax(dim=1) for head in _heads(recipe, each / self.temperature)]
            for each in (logits, self.logits[batch].to(logits.device))
        )
        divergences = [
            nn.functional.kl_div(*head, reduction="batchmean", log_target=True)
            for head in zip(own, taught, strict=True)
        ]
        return torch.lerp(hard_loss, self.temperature**2 * torch.stack(divergences).mean(), self.weight)


def _heads(recipe: Recipe, logits: Tensor) -> Sequence[Tensor]:
    """A single head also gets the logits of any other wirings, which thus count as wrong classes."""
    return logits.split(recipe.classes, dim=1) if len(recipe.classes) > 1 else [logits]


def label_loss(recipe: Recipe, logits: Tensor, classes: Integers, smoothing: float, reduction: str = "mean") -> Tensor:
    heads = zip(_heads(recipe, logits), torch.from_numpy(classes).to(logits.device).T, strict=True)
    losses = [nn.functional.cross_entropy(*head, label_smoothing=smoothing, reduction=reduction) for head in heads]
    return torch.stack(losses).mean(dim=0)


def is_lopsided(recipe: Recipe, classes: Integers) -> bool:
    counts = (np.unique(head, return_counts=True)[1] for head in classes.T)
    return any(each.max() > recipe.training.balance_above * each.min() for each in counts)


def accuracy_of(right: Flags, truth: Integers, balanced: bool) -> float:
    """Both arrays are [records, heads]. With `balanced`, a rare class counts as much as a common one."""
    return float(np.average(right.mean(axis=1), weights=balancing_weights(truth)) if balanced else right.mean())


def balancing_weights(classes: Integers) -> Reals:
    """Returns a weight for each record, with a mean of 1. With a single head, every class gets the same total."""
    weights = np.mean([1 / np.bincount(head)[head] / len(np.unique(head)) for head in classes.T], axis=0)
    return weights / weights.mean()
