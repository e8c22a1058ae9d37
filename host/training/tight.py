"""Fits one close ellipsoid around each class, for `training.tight`. See docs/guide/2-training.md."""

import numpy as np
from scipy.spatial.distance import cdist

from drivewatch.host.decisions.familiar import DIRECTION_SHIFT, WEIGHT_SHIFT, Familiar
from drivewatch.host.frontend.chain import Frontend
from drivewatch.host.frontend.reasons import Reason
from drivewatch.host.frontend.signal import Reals
from drivewatch.host.frontend.to_int8 import INPUT_ZERO_POINT, SHIFT, ToInt8
from drivewatch.host.recipe import Recipe
from drivewatch.host.training.familiar import DIRECTIONS
from drivewatch.host.training.features import Features

STEP = 16
"""One int8 step, in a point's units."""
CORE_PERCENT = 40
"""At least this share of a class's records is taken to be typical of it."""
MAX_CANDIDATES = 256


def fit_tight(recipe: Recipe, frontend: Frontend, training: Features) -> Familiar:
    settings, to_int8, quantities = recipe.training.tight, frontend.stages[-1], recipe.network_input.quantities
    assert settings and isinstance(to_int8, ToInt8)
    known = training.reasons == Reason.NONE
    points = STEP * training.images[known].reshape(-1, len(quantities)).astype(float)
    combinations, labels = np.unique(training.classes[known], axis=0, return_inverse=True)
    classes = _typical([points[labels == label] for label in range(len(combinations))])
    centres = np.array([each.mean(axis=0) for each in classes])
    zeros = STEP * (INPUT_ZERO_POINT - to_int8.offsets * (to_int8.multipliers.ravel() / 2**SHIFT))
    percents = np.array([settings.within_percent.get(each.name, 0) for each in quantities])
    own = percents == 0
    # The first class has no signature of its own, so it gets as much room as the smallest fault.
    sizes = np.linalg.norm((centres - centres[0]) * own, axis=1)
    sizes[0] = sizes[1:].min()
    reaches = np.where(own, settings.share * sizes[:, None], (centres - zeros) * percents / 100)
    covariances = np.array([np.cov(each.T, bias=True) + STEP**2 / 12 * np.eye(len(own)) for each in classes])
    shapes = settings.sigmas**2 * covariances * np.outer(own, own) + reaches[..., None] ** 2 * np.eye(len(own))
    return _ellipsoids(centres, shapes)


def _ellipsoids(centres: Reals, shapes: Reals) -> Familiar:
    """The eigenvalues of each of `shapes` are the squares of that ellipsoid's half axes."""
    squares, axes = (each[..., ::-1] for each in np.linalg.eigh(shapes))
    count = min(DIRECTIONS, max(centres.shape[1] - 1, 1))
    limits = squares[:, : count + 1][:, -1]
    directions = axes[..., :count] * np.sqrt(1 - limits[:, None] / squares[:, :count])[:, None]
    return Familiar(
        weights=np.full(centres.shape[1], STEP << WEIGHT_SHIFT, np.int32),
        centres=np.rint(centres).astype(np.int16),
        directions=np.rint(directions.swapaxes(1, 2) * (1 << DIRECTION_SHIFT)).astype(np.int16),
        limits=np.ceil(limits).astype(np.int64),
    )


def _typical(classes: list[Reals]) -> list[Reals]:
    """Leaves out records that lie over halfway to another class, as one wrong label would blow up its ellipsoid."""
    cores = np.array([_densest(each) for each in classes])
    gaps = cdist(cores, cores).min(axis=1, where=~np.eye(len(cores), dtype=bool), initial=np.inf)
    distances = (np.linalg.norm(each - core, axis=1) for each, core in zip(classes, cores, strict=True))
    return [
        each[away <= max(gap / 2, np.percentile(away, CORE_PERCENT))]
        for each, away, gap in zip(classes, distances, gaps, strict=True)
    ]


def _densest(points: Reals) -> Reals:
    candidates = points[:: len(points) // MAX_CANDIDATES + 1]
    return candidates[np.percentile(cdist(candidates, points), CORE_PERCENT, axis=1).argmin()]
