"""Covers a class's records with small flat boxes, which follow the curve that a drifting component draws."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from drivewatch.host.frontend.signal import Reals

FREEDOM = 8
"""The distance from a patch is taken to follow Student's t distribution with this many degrees of freedom."""
INSET = 2.5
"""Noise carries the outermost records about this many of its standard deviations beyond a patch's true edge."""
ROUNDS = 3


@dataclass(frozen=True)
class Patch:
    """Its records lie evenly within a box along a few axes, and scatter around that box alike in all directions."""

    centre: Reals
    axes: Reals
    """Orthonormal, as [directions, features]."""
    reaches: Reals
    """Half the box's length along each axis."""
    variance: float
    records: int

    @classmethod
    def around(cls, points: Reals, directions: int, least_variance: float) -> Self:
        offsets = points - points.mean(axis=0)
        variances, axes = np.linalg.eigh(offsets.T @ offsets / len(points))
        axes, variance = axes.T[::-1][:directions], max(float(variances[:-directions].mean()), least_variance)
        low, high = np.min(offsets @ axes.T, axis=0), np.max(offsets @ axes.T, axis=0)
        reaches = np.maximum((high - low) / 2 - INSET * variance**0.5, 0)
        return cls(points.mean(axis=0) + (low + high) / 2 @ axes, axes, reaches, variance, len(points))

    @property
    def rarity(self) -> float:
        """The negative logarithm of the density of records within the box, apart from a constant."""
        volume = np.log1p(2 * self.reaches / np.sqrt(2 * np.pi * self.variance)).sum()
        return float(volume + len(self.centre) / 2 * np.log(self.variance) - np.log(self.records))

    def squares(self, points: Reals) -> Reals:
        """Returns each point's squared distance from the box."""
        offsets = points - self.centre
        offsets -= (offsets @ self.axes.T).clip(-self.reaches, self.reaches) @ self.axes
        return np.asarray(np.einsum("ij,ij->i", offsets, offsets))

    def costs(self, points: Reals) -> Reals:
        """Returns the negative logarithm of the density at each point, apart from the same constant."""
        return self.rarity + (len(self.centre) + FREEDOM) / 2 * np.log1p(self.squares(points) / self.variance / FREEDOM)


def cover(
    classes: Sequence[Reals], count: int, directions: int, least_variance: float, min_records: int = 0
) -> list[list[Patch]]:
    """Returns each class's patches, up to `count` in all. It halves the patch that gains most by that, whatever its
    class, and then lets records change patch."""

    def fitted(members: Reals) -> Patch:
        return Patch.around(members, directions, least_variance)

    def halved(members: Reals) -> tuple[float, list[Reals]]:
        upper = (members - members.mean(axis=0)) @ (whole := fitted(members)).axes[0] > 0
        halves = [members[upper], members[~upper]]
        if min(map(len, halves)) < fewest:
            return -np.inf, [members]
        return whole.costs(members).sum() - sum(fitted(half).costs(half).sum() for half in halves), halves

    def settled(points: Reals, patches: list[Patch]) -> list[Patch]:
        for _ in range(ROUNDS):
            nearest = np.argmin([patch.costs(points) for patch in patches], axis=0)
            groups = [points[nearest == at] for at in range(len(patches))]
            patches = [fitted(new) if len(new) >= fewest else old for new, old in zip(groups, patches, strict=True)]
        return patches

    fewest = max(directions + 4, min_records)
    leaves = [(*halved(points), owner) for owner, points in enumerate(classes)]
    for _ in range(count - len(classes)):
        _, halves, owner = leaves.pop(int(np.argmax([gain for gain, *_ in leaves])))
        leaves += [(*halved(half), owner) for half in halves]
    return [
        settled(points, [fitted(np.concatenate(halves)) for _, halves, of in leaves if of == owner])
        for owner, points in enumerate(classes)
    ]


def to_neighbours(points: Reals) -> Reals:
    """Returns the step from each point to the nearest other."""
    from scipy.spatial import KDTree

    return points[KDTree(points).query(points, [min(len(points), 2)])[1][:, 0]] - points
