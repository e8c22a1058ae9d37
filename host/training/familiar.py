"""Fits the ellipsoids that say which input is like the training data. See docs/guide/2-training.md."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, count, takewhile

import numpy as np
from sklearn.cluster import KMeans

from drivewatch.host.decisions.argmax import ArgmaxSettings
from drivewatch.host.decisions.familiar import DIRECTION_SHIFT, WEIGHT_SHIFT, Familiar, Summary, points_of
from drivewatch.host.frontend.reasons import Reason
from drivewatch.host.frontend.signal import Integers, Reals
from drivewatch.host.recipe import Recipe
from drivewatch.host.training.features import Features

SIGMA = 16
"""A feature's standard deviation within a class, in a point's units. It is taken to be one int8 step at least."""
DIRECTIONS = 3
STRETCH = 3
"""Along its directions a cluster reaches this many times further than its records do, to the next operating point."""
RECORDS_A_CLUSTER = 16
PERCENTILE = 99
CLASS_GAP = 1 / 3
"""A record is familiar up to this share of the way to another class, however alike its own class's records were."""
WORTH = 1.04
"""Twice the clusters take twice the flash and time, so they must be this much tighter."""


def fit_familiar(
    recipe: Recipe, training: Features, validation: Features, rehearsals: Sequence[tuple[Features, Features]] = ()
) -> Familiar | None:
    """None where the recipe does without. The stage `estimate` has a check of its own, against a physical model.

    `rehearsals` are pairs of training and held-out records, which then take the place of `validation`.
    """
    rule = recipe.decision
    if not isinstance(rule, ArgmaxSettings) or not rule.refuse_unfamiliar or "estimate" in recipe.signals:
        return None
    summary, most = Summary(recipe.network_input.shape), rule.max_clusters

    def enclosing(size: int) -> Familiar:
        own = _Ellipsoids(summary, training, size, most, recipe.seed)
        trials = [_Ellipsoids(summary, rest, size, most, recipe.seed).reaches(fold) for rest, fold in rehearsals]
        unseen = np.concatenate(trials) if trials else own.reaches(validation)
        reach = max(float(np.percentile(each, PERCENTILE)) for each in (own.reaches(training), unseen))
        return own.widened(rule.tolerance**2 * max(reach, 1))

    classes = _labels(training, most).max() + 1
    fits = {size: enclosing(size) for size in takewhile(lambda size: size * classes <= most, (2**n for n in count()))}
    return fits[min(fits, key=lambda size: np.log(fits[size].limits).mean() / 2 + math.log2(size) * math.log(WORTH))]


def _familiar(records: Features) -> Integers:
    """The accepted records, without those of `data.harden`."""
    return records.accepted[records.reasons[records.accepted] != Reason.UNFAMILIAR]


def _labels(training: Features, most: int) -> Integers:
    """Each combination of the heads' classes has clusters of its own, if there are clusters enough."""
    _, labels = np.unique(training.classes[_familiar(training)], axis=0, return_inverse=True)
    return labels if labels.max() < most else 0 * labels


class _Ellipsoids:
    """The shapes of up to `size` clusters a class, before it is known how far they must reach."""

    def __init__(self, summary: Summary, training: Features, size: int, most: int, seed: int) -> None:
        known, labels = summary.of(training.images)[_familiar(training)], _labels(training, most)
        classes = [known[labels == label] for label in range(labels.max() + 1)]
        spread = np.sqrt(np.mean([each.var(axis=0) for each in classes], axis=0) + summary.terms.astype(float) ** 2)
        weights = np.rint((SIGMA << WEIGHT_SHIFT) / spread).astype(np.int32)
        by_class = [_clustered(points_of(each, weights), size, seed) for each in classes]
        clusters = list(chain(*by_class))
        centres = np.array([cluster.mean(axis=0).round() for cluster in clusters], np.int16)
        axes, along, across = map(np.array, zip(*map(_principal_axes, clusters), strict=True))
        # A cluster of few or nearly equal records says little of its own width.
        self._widths = widths = across + np.median(across) / 4 + len(weights) / 4
        lengths = np.sqrt(1 - widths[:, None] / (widths[:, None] + STRETCH**2 * along))
        directions = np.rint(axes * lengths[..., None] * (1 << DIRECTION_SHIFT)).astype(np.int16)
        self._familiar = Familiar(weights, centres, directions, np.zeros(len(centres), np.int64))
        self._summary, self._labels = summary, np.repeat(range(len(classes)), list(map(len, by_class)))

    def reaches(self, records: Features) -> Reals:
        """Each accepted record's squared distance from the nearest cluster, in that cluster's widths."""
        points = points_of(self._summary.of(records.images)[_familiar(records)], self._familiar.weights)
        return (self._familiar.distances(points) / self._widths).min(axis=1)

    def widened(self, reach: float) -> Familiar:
        between = self._familiar.distances(self._familiar.centres.astype(np.int64))
        to_others = np.ma.array(between, mask=np.equal.outer(self._labels, self._labels))
        limits = np.maximum(reach * self._widths, CLASS_GAP**2 * to_others.min(axis=0).filled(0))
        return replace(self._familiar, limits=np.ceil(limits).astype(np.int64))


def _clustered(points: Integers, size: int, seed: int) -> list[Integers]:
    size = max(min(size, len(np.unique(points, axis=0)) // RECORDS_A_CLUSTER), 1)
    found = KMeans(size, n_init=2, random_state=seed).fit_predict(points)
    return [points[found == cluster] for cluster in np.unique(found)]


def _principal_axes(points: Integers) -> tuple[Reals, Reals, float]:
    """The longest few, the variance along each, and all the variance that they leave."""
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(points.T, bias=True)))
    variances, kept = variances[::-1].clip(0), min(DIRECTIONS, (len(variances) + 1) // 3 or 1)
    return axes.T[::-1][:kept], variances[:kept], float(variances[kept:].sum())
