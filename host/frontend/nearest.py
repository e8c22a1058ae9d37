"""Scores each class by the distance to its nearest patch, before int8 can round that away."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Annotated, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from drivewatch.host.frontend.c_plan import Plan, refusal
from drivewatch.host.frontend.fixed import saturate16
from drivewatch.host.frontend.log2 import Log2
from drivewatch.host.frontend.patches import FREEDOM, Patch, cover, to_neighbours
from drivewatch.host.frontend.reasons import Reason
from drivewatch.host.frontend.signal import Flags, Integers, Reals, Signal
from drivewatch.host.frontend.stage import Hardened, Stage, StageSettings, none_of
from drivewatch.host.settings import Settings

MAX_FEATURES = 128
NOISE = 4
"""A feature's noise is scaled to this many steps, unless its range would then exceed `REACH` either way."""
REACH = 16_000
LEAST_VARIANCE = NOISE**2 / 3
GAIN_BITS, AXIS_BITS, PRECISION_BITS, SQUARE_BITS, SCORE_SHIFT = 20, 14, 20, 4, 5
MAX_SQUARE = (1 << 30) - 1
SCORE_STEP = math.log(2) * (1 << SCORE_SHIFT) / 512
"""One step of a score, as the natural logarithm of a probability ratio."""
CLASS_GAP = 0.1
"""A record is familiar up to this share of the way to another class, however little its own class scatters."""


@dataclass(frozen=True)
class Nearest(Stage):
    """Gives [1, 1, classes]. The likeliest class scores 255, and the others less, down to 0."""

    kind: ClassVar[str] = "nearest"
    refusal: ClassVar[Reason] = Reason.UNFAMILIAR
    checks_first: ClassVar[bool] = True
    classes: int
    offsets: NDArray[np.int32]
    gains: NDArray[np.int32]
    """With `offsets`, they turn the features into a point."""
    patches: NDArray[np.int32]
    """For each patch, its class, its number of axes, the inverse of its variance, its rarity, the largest squared
    distance that is still familiar, and its ambiguous group. That distance is 0 for a decoy, and decoys come last."""
    shapes: NDArray[np.int16]
    """For one patch after another, its centre, and then each axis followed by the patch's reach along it."""

    def apply(self, values: Integers, reference: Integers | None) -> tuple[Integers, Flags]:
        levels = np.subtract(values.reshape(len(values), -1), self.offsets, dtype=np.int64)
        points, size, at = saturate16(levels * self.gains >> GAIN_BITS).astype(np.int64), len(self.gains), 0
        costs, refused = np.full((len(points), self.classes), MAX_SQUARE), np.ones(len(points), bool)
        best_group = np.zeros(len(points), int)
        for label, directions, precision, rarity, limit, group in self.patches.tolist():
            rest, at = points - self.shapes[at : at + size], at + size
            for _ in range(directions):
                axis, reach, at = self.shapes[at : at + size], int(self.shapes[at + size]), at + size + 1
                rest -= _rounded(_rounded(rest @ axis).clip(-reach, reach)[:, None] * axis)
            square = np.minimum(np.einsum("ij,ij->i", rest, rest), MAX_SQUARE)
            spread = np.minimum(square * precision >> PRECISION_BITS, MAX_SQUARE) + (FREEDOM << SQUARE_BITS)
            cost = rarity + (size + FREEDOM) * Log2().apply(spread, None)[0]
            better = cost < costs.min(axis=1)
            if limit:
                best_group[better], refused[better] = group, square[better] > limit
                costs[:, label] = np.minimum(costs[:, label], cost)
            else:
                refused |= better & (best_group != group)
        behind = costs - costs.min(axis=1, keepdims=True) + (1 << SCORE_SHIFT) - 1 >> SCORE_SHIFT
        return (255 - behind.clip(max=255)).astype(np.int32)[:, None, None], refused

    def lay_out(self, plan: Plan, output: Signal) -> None:
        size, features = len(self.gains), plan.read()
        lengths = size + self.patches[:, 1] * (size + 1)
        rows = np.column_stack([self.patches, lengths.cumsum() - lengths]).tolist()
        patches = plan.array("dw_patch", "nearest_patches", [f"{{{', '.join(map(str, row))}}}" for row in rows])
        fields = {name: getattr(self, name) for name in ("classes", "offsets", "gains", "shapes")}
        settings = plan.settings(self.kind, features=size, patches=patches, **fields)
        point = plan.buffer("POINT", np.int32, 2 * size)
        found, scores = plan.structures("FOUND", "dw_found", 8), plan.buffer("NEAREST", output.dtype, self.classes)
        call = f"dw_nearest_begin({settings}, {features}, {point.name}, {found.name}, {scores.name});"
        plan.phase("nearest_begin", [call], 1, 40 * size + 10 * self.classes)
        buffers = ", ".join(map(plan.keep, (point, found, scores)))
        cycles = 200 + 30 * size * (int(self.patches[:, 1].max()) + 1)
        plan.phase("patches", [f"dw_nearest_search({settings}, {buffers}, first, last);"], len(rows), cycles)
        call = f"dw_nearest_scores({settings}, {plan.keep(found)}, {plan.keep(scores)})"
        plan.phase("scores", refusal(call, self.refusal), 1, 20 * self.classes, may_refuse=True)
        plan.latest = scores
        plan.deal_lines(self.kind, output)


def _rounded(values: Integers) -> Integers:
    return values + (1 << AXIS_BITS - 1) >> AXIS_BITS


class Layer(Settings):
    patches: Annotated[int, Field(ge=1, le=64)] = 12
    """The most patches for each class."""
    directions: Annotated[int, Field(ge=1, le=16)] = 2
    """The number of axes of each patch."""
    pooled: bool = False
    """A class that needs fewer patches leaves them to the others, such as a double fault."""
    min_records: Annotated[int, Field(ge=0)] = 0
    """The fewest records that make a patch. Raise it where several records are of one unit."""


class NearestSettings(StageSettings):
    kind: Literal["nearest"]
    classes: Annotated[int, Field(ge=2, le=255)]
    """The number of classes of the recipe's one head."""
    layers: Annotated[list[Layer], Field(min_length=1, max_length=4)] = [Layer()]  # noqa: RUF012
    """Each class's records are shared equally among these, from those with the nearest neighbours to the most
    scattered."""
    tolerance: Annotated[float, Field(ge=1, le=100)] = 2.5
    """A record is `unfamiliar` if it lies over this many times as far from its patch as that patch's own records do."""
    decoys: Layer = Layer(patches=4, directions=6)
    """The patches for hardening records, from `data.harden` or the simulator. A record is `unfamiliar` if one of these,
    of another class or ambiguous group than its best patch, explains it better."""
    decoy_margin: Annotated[float, Field(ge=0, le=100)] = 0
    """The best patch must lead those decoys by this much, as the natural logarithm of a probability ratio."""

    def output(self, signal: Signal) -> Signal:
        signal.require_lines()
        features, directions = math.prod(signal.shape), max(layer.directions for layer in self.layers)
        if signal.shape[0] > 1 or not directions < features <= MAX_FEATURES:
            raise ValueError(
                f"takes one line of {directions + 1} to {MAX_FEATURES} features, but is given {signal.shape}"
            )
        return replace(signal, shape=(1, 1, self.classes), signed_lines=False, quantities=())

    def check(self, signal: Signal, classes: Sequence[int]) -> None:
        if list(classes) != [self.classes]:
            raise ValueError(f"scores one head of {self.classes} classes, but the heads have {list(classes)}")

    def design(self, signal: Signal, examples: Iterable[Integers]) -> Nearest:
        """Without labels, as for sizing an untrained monitor, the examples are dealt to the classes in turn."""
        values = np.array(list(examples))
        return self._designed(values, np.arange(len(values)) % self.classes, none_of(values), range(self.classes))

    def design_labelled(self, signal: Signal, records: Hardened, groups: Sequence[int] = ()) -> Nearest:
        values, classes, hardening = records()
        return self._designed(values, classes[:, 0], hardening, groups or range(self.classes))

    def _designed(self, values: Integers, classes: Integers, hardening: Flags, groups: Sequence[int]) -> Nearest:
        features = values.reshape(len(values), -1).astype(float)
        layers: list[dict[int, Reals]] = [{} for _ in self.layers]
        noise = []
        for label in np.unique(classes[~hardening]).tolist():
            steps = to_neighbours(own := features[(classes == label) & ~hardening])
            shares = np.array_split(np.argsort(np.linalg.norm(steps, axis=1), kind="stable"), len(layers))
            for layer, share in zip(layers, filter(len, shares), strict=False):
                layer[label] = own[share]
            noise.append(steps[shares[0]])
        low, high = features.min(axis=0), features.max(axis=0)
        unit = np.maximum(np.concatenate(noise).std(axis=0) / NOISE, np.maximum((high - low) / 2, NOISE**2) / REACH)
        offsets, gains = ((low + high) // 2).astype(np.int32), np.rint((1 << GAIN_BITS) / unit).astype(np.int32)

        def covered(layer: Layer, records: dict[int, Reals]) -> Iterator[tuple[int, Patch]]:
            for pool in [list(records)] if layer.pooled else [[label] for label in records]:
                points = [(records[label] - offsets) * gains / (1 << GAIN_BITS) - 0.5 for label in pool]
                found = cover(points, layer.patches * len(pool), layer.directions, LEAST_VARIANCE, layer.min_records)
                yield from ((label, patch) for label, own in zip(pool, found, strict=True) for patch in own)

        patches = sorted(chain(*map(covered, self.layers, layers)), key=lambda each: each[0])
        labels, centres = np.array([label for label, _ in patches]), np.array([patch.centre for _, patch in patches])
        between = np.ma.array([patch.squares(centres) for _, patch in patches], mask=np.equal.outer(labels, labels))
        gaps = between.min(axis=0).filled(0)
        limits = [
            max(self.tolerance**2 * len(patch.centre) * patch.variance, CLASS_GAP**2 * gap)
            for (_, patch), gap in zip(patches, gaps, strict=True)
        ]
        rows = [_row(*each, limit) for each, limit in zip(patches, limits, strict=True)]
        flawed, of_group = features[hardening], np.take(groups, classes[hardening])
        decoys = list(covered(self.decoys, {group: flawed[of_group == group] for group in np.unique(of_group)}))
        rows += [_row(*each, 0, self.decoy_margin) for each in decoys]
        table = np.rint([[*row, groups[int(row[0])]] for row in rows])
        shapes = np.concatenate([_shape(patch) for _, patch in patches + decoys])
        return Nearest(self.classes, offsets, gains, table.astype(np.int32), shapes)


def _row(label: int, patch: Patch, limit: float, lead: float = 0) -> list[float]:
    precision, rarity = (1 << PRECISION_BITS + SQUARE_BITS) / patch.variance, (patch.rarity - lead) * 512 / math.log(2)
    return [label, len(patch.axes), precision, rarity, min(limit, MAX_SQUARE - 1)]


def _shape(patch: Patch) -> NDArray[np.int16]:
    axes = np.column_stack([patch.axes * (1 << AXIS_BITS), patch.reaches])
    return np.rint(np.append(patch.centre, axes)).clip(-32767, 32767).astype(np.int16)
