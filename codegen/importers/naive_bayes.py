"""Spells Gaussian naive Bayes as layers that keep its decisions in int8.

Its log-likelihoods span thousands, and only their differences matter. So the difference of each pair of classes is
summed in one product, before it is rounded.
"""

import math
from collections.abc import Callable

import numpy as np

from drivewatch.codegen.importers.trees import Floats

_FURTHEST = 8.0
"""The largest term, whose square is what one feature can take off a log-likelihood. It is 11 standard deviations."""
_LEAST_LOGIT = -10.0
"""A class that is this far behind another has no probability."""


def gaussian_logits(add: Callable[..., str], x: str, means: Floats, variances: Floats, biases: Floats) -> str:
    """Add nodes for `biases - sum((x - means) ** 2 / variances) / 2`, less its largest value. A row is a class."""
    (classes, features), gains = means.shape, np.multiply.outer([1, -1], (2.0 * variances) ** -0.5)
    weights = (gains[..., np.newaxis] * np.eye(features)).reshape(-1, features)
    terms = add("Gemm", x, weights, (-means * gains).ravel(), transB=1)  # Each term comes with both signs.
    terms = add("Min", add("Max", terms, -_FURTHEST), _FURTHEST)
    places = np.arange(gains.size).reshape(gains.shape)
    # The biases become further terms, which are constant.
    count = math.ceil(np.ptp(biases) / _FURTHEST**2) or 1
    constants = np.multiply.outer([1, -1], np.sqrt((biases.max() - biases) / count))
    terms = add("Concat", terms, constants.reshape(1, -1), axis=1)
    plus, minus = np.dstack([places, *[gains.size + np.arange(constants.size).reshape(2, -1)] * count])

    def pairs(own: np.ndarray, *shape: int) -> str:
        chosen = np.hstack([own.repeat(classes, axis=0), np.tile(plus, (classes, 1))])
        return add("Reshape", add("Gather", terms, chosen.ravel(), axis=1), [classes**2, *shape])

    leads = add("Min", add("Max", add("MatMul", pairs(plus, 1, -1), pairs(minus, -1, 1)), _LEAST_LOGIT), 0.0)
    return add("Neg", add("Flatten", add("GlobalMaxPool", add("Neg", add("Reshape", leads, [1, classes, classes])))))
