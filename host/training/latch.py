"""Trains the recurrent network of the rule `latch` on whole recordings.

A recording's labels do not say when its fault began. So an open switch must be found in some record, and a sound one in
none. The weights have few bits, so they are rounded and fixed a few at a time, while the rest make up for it.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import hardtanh, linear, softplus

from drivewatch.codegen.importers.tflite import read_tflite
from drivewatch.host.data.dataset import Dataset
from drivewatch.host.decisions import ring
from drivewatch.host.decisions.latch import LatchSettings
from drivewatch.host.decisions.ring import LAYERS, ONE
from drivewatch.host.frontend.conduction import FEATURES, RING, SWITCHES, Mode
from drivewatch.host.frontend.signal import Integers
from drivewatch.host.monitor import Monitor
from drivewatch.host.progress import progress
from drivewatch.host.recipe import Recipe
from drivewatch.host.training.classifier import parameters_of
from drivewatch.host.training.fit import seed_of
from drivewatch.host.training.learned import Learned, Material
from drivewatch.host.training.limits import pass_through

BIAS_STEPS = ONE >> ring.BIAS_SHIFT
FEATURE_SCALE, TYPICAL_FEATURE = (1 << ring.FEATURE_SHIFT) / ONE, 0.6
ODDS_SCALE = ONE / 4 / ring.ODDS_UNIT
UPDATES = [*range(0, 2 * FEATURES, 2), *range(1, 2 * FEATURES, 2)]
FIXING = 0.45, 0.97
"""The weights are fixed between these shares of the training."""
FALSE_ALARM_COST, FALSE_CLEARANCE_COST = 30, 40
"""Against a fault that is missed, and a sound switch that is doubted."""


class RingNetwork(nn.Module):
    """`ring.ring_odds` in floating point."""

    def __init__(self) -> None:
        super().__init__()
        self.weights = nn.ParameterList(torch.randn(shape) / (2 * shape[1]) ** 0.5 for shape in LAYERS)
        self.biases = nn.ParameterList(torch.zeros(outputs) for outputs, _ in LAYERS)
        self.biases[2].data[1:-2:2] = torch.linspace(-1.7, 0.7, FEATURES)  # Memories start from slow to quick.
        self.biases[2].data[-2:], self.weights[2].data[-2:] = -0.2, 0
        self.fixed = [torch.full(shape, torch.nan) for shape in LAYERS]
        """The weights that have been rounded. The others are NaN."""

    def layers(self) -> list[tuple[Tensor, Tensor]]:
        """Each layer's weights and biases. Training is quicker about a typical feature than about zero."""
        weights = [each.where(fixed.isnan(), fixed) for each, fixed in zip(self.weights, self.fixed, strict=True)]
        biases = self.biases[0] - TYPICAL_FEATURE * weights[0][:, ::2].sum(dim=1), self.biases[1], self.biases[2]
        return [
            (own, bias.clamp(-127 / BIAS_STEPS, 127 / BIAS_STEPS)) for own, bias in zip(weights, biases, strict=True)
        ]

    @torch.no_grad()
    def fix(self, share: float) -> None:
        """Rounds the weights that lie nearest to a step, until that share of each layer is fixed."""
        for weights, fixed, shift in zip(self.weights, self.fixed, ring.SHIFTS, strict=True):
            steps = weights.clamp_(-8 / 2**shift, 7 / 2**shift).flatten() * 2**shift
            errors = (steps - steps.round()).abs().where(free := fixed.isnan().flatten(), 1)
            chosen = errors.argsort()[: max(round(share * len(free)) - int((~free).sum()), 0)]
            fixed.view(-1)[chosen] = steps[chosen].round() / 2**shift

    def stored(self) -> NDArray[np.int8]:
        layers = (
            [
                (each.detach() * steps).round().to(torch.int8).numpy()
                for each, steps in [(own, 1 << shift), (bias, BIAS_STEPS)]
            ]
            for (own, bias), shift in zip(self.layers(), ring.SHIFTS, strict=True)
        )
        return np.concatenate([ring.packed(*layer) for layer in layers])

    def forward(self, records: Tensor) -> Tensor:
        """From [time, recordings, values] to [time, recordings, switches, open and in doubt]."""
        (own, own_bias), (around, around_bias), last = self.layers()
        modes = records[..., -1, None, None]
        features = linear(records[..., :-1].unflatten(-1, (-1, SWITCHES)).mT * FEATURE_SCALE, own[:, ::2], own_bias)
        # One product serves all switches and both directions, if the direction that does not apply is given zeros.
        both = torch.cat([around[:, order.argsort()].permute(2, 1, 0) for order in ring.AROUND.values()]).flatten(1)
        directions = torch.cat([modes == mode for mode in ring.AROUND], dim=2).float()
        runs, fresh = directions.sum(dim=2, keepdim=True), (modes == Mode.CALM) * (ring.CALM_MEMORY / ONE)
        recall, around_bias = own[:, 1::2].contiguous(), around_bias.repeat(SWITCHES)
        updates, odds = (tuple(each[part] for each in last) for part in (UPDATES, slice(-2, None)))
        memory, hiddens = torch.zeros(records.shape[1], SWITCHES, FEATURES), []
        for given, direction, run, reset in zip(features.unbind(), directions, runs, fresh, strict=True):
            embedded = (given + linear(memory, recall)).relu().flatten(1)[:, None] * direction
            hiddens.append(torch.addmm(around_bias, embedded.flatten(1), both).relu().unflatten(1, (SWITCHES, -1)))
            values, gates = linear(hiddens[-1], *updates).chunk(2, dim=2)
            memory = torch.addcmul(reset, run, memory.lerp(hardtanh(values), hardtanh(gates / 4 + 0.5, 0, 1)))
        return linear(torch.stack(hiddens), *odds) * ODDS_SCALE


@dataclass(frozen=True)
class Recordings:
    """Of a run of records in which the network rests, only the last is kept."""

    records: Tensor
    starts: Tensor
    lengths: Tensor
    opened: Tensor

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        firsts = np.array([origin.records.start for origin in dataset.origins])
        resting = np.isin(dataset.values[:, 0, -1], [Mode.BLIND, Mode.CALM])
        kept = ~(resting & np.roll(resting, -1))
        kept[firsts - 1] = True
        lengths = np.add.reduceat(kept, firsts)
        parts = dataset.values[kept, 0], lengths.cumsum() - lengths, lengths, dataset.classes[firsts][:, RING] > 0
        return cls(*map(torch.from_numpy, parts))

    def batches(self, size: int, random: np.random.Generator) -> Iterator[Integers]:
        """Each holds recordings of about one length, so that little is padding."""
        order = np.argsort(self.lengths.numpy() * random.lognormal(0, 0.15, len(self.lengths)))
        batches = np.array_split(order, max(len(order) // size, 1))
        return (batches[at] for at in random.permutation(len(batches)))

    def loss(self, network: RingNetwork, batch: Integers, caution: float = 1) -> Tensor:
        lengths, opened = self.lengths[batch], self.opened[batch]
        times = torch.arange(int(lengths.max()))[:, None]
        records = self.records[self.starts[batch] + times.minimum(lengths - 1)]
        modes = records[..., -1]
        judged = ((times < lengths) & ((modes == Mode.FORWARDS) | (modes == Mode.BACKWARDS)))[..., None]
        found, doubt = network(records).unbind(dim=3)
        highest = found.masked_fill(~judged, -30).amax(dim=0)
        # The logarithm keeps a fault that cannot be named from outweighing the many that can.
        missed, false_alarm = 1.5 * softplus(-highest).log1p(), FALSE_ALARM_COST**caution * softplus(highest)
        last = (judged * times[..., None]).amax(dim=0, keepdim=True).expand(-1, -1, SWITCHES)
        final = doubt.gather(0, last)[0]
        # A switch carries nothing if both of its neighbours, which return its current, are open.
        unproven = opened | (opened.roll(1, dims=1) & opened.roll(-1, dims=1))
        cleared = torch.where(unproven, FALSE_CLEARANCE_COST * softplus(-final), softplus(final)) * judged.any(dim=0)
        doubted = softplus(doubt) * judged * ~opened.any(dim=1, keepdim=True)
        return torch.where(opened, missed, false_alarm).mean() + 0.3 * cleared.mean() + 0.1 * doubted.mean()


def learn(recipe: Recipe, network: object, material: Material, checkpoints: object = None) -> Learned:
    assert isinstance(recipe.decision, LatchSettings)
    trained, history = _descend(recipe, Recordings.of(material.dataset), Recordings.of(material.held_out))
    rule = replace(recipe.decision.design(), parameters=trained.stored())
    tflite = pass_through(recipe.network_input.shape)
    report = {"parameters": parameters_of(trained), "losses": history}
    return Learned(Monitor(recipe, material.frontend, read_tflite(tflite), rule), tflite, report, lambda dataset: {})


def _descend(recipe: Recipe, training: Recordings, validation: Recordings) -> tuple[RingNetwork, list[list[float]]]:
    """Returns the network, and each epoch's loss in training and validation. Muon needs far fewer steps than Adam."""
    settings, random = recipe.training, np.random.default_rng(seed_of(recipe))
    torch.manual_seed(seed_of(recipe))
    network, history = RingNetwork(), []
    optimizers = [
        torch.optim.Muon(network.weights.parameters(), settings.learning_rate, settings.weight_decay, momentum=0.9),
        torch.optim.Adam(network.biases.parameters(), settings.learning_rate / 2, fused=True),
    ]
    steps = settings.epochs * max(len(training.lengths) // settings.batch_size, 1)
    schedules = [torch.optim.lr_scheduler.LinearLR(each, 1, 0.005, steps) for each in optimizers]
    for epoch in range(1, settings.epochs + 1):
        heading, losses = f"Epoch {epoch}/{settings.epochs}", []
        for batch in progress(list(training.batches(settings.batch_size, random)), heading):
            done = schedules[0].last_epoch / steps
            network.zero_grad()
            (loss := training.loss(network, batch, caution=min(5 * done, 1))).backward()
            nn.utils.clip_grad_norm_(network.parameters(), 1)
            for optimizer, schedule in zip(optimizers, schedules, strict=True):
                optimizer.step()
                schedule.step()
            network.fix(float(np.interp(done, FIXING, [0, 1])))
            losses.append(loss.item())
        with torch.no_grad():
            held_out = [validation.loss(network, each).item() for each in validation.batches(256, random)]
        history.append([float(np.mean(losses)), float(np.mean(held_out))])
        print(f"{heading}: loss {history[-1][0]:.4f}; validation {history[-1][1]:.4f}", file=sys.stderr)
    network.fix(1)
    return network, history
