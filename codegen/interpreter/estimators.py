"""Evaluates the operators of trees, support vector machines and nearest neighbours, which TFLite does not have."""

import numpy as np
from numpy.typing import NDArray

from drivewatch.codegen.graph import VECTOR_BITS, Forest, Proximity, Rank
from drivewatch.codegen.interpreter.fixed_point import Integers

SHARE_BITS, OCTAVE_BITS, DECAY_BITS = 30, 20, 38
"""The fractional bits of a vector's share, of its exponent, and those that the exponent's multiplier has on top."""
OCTAVES = 30
"""A vector whose share is halved so often does not count."""
HALVING = np.array([-1017435, 9890192, -59377661, 257890864, -744256869, 1073741767], np.int32)
"""The polynomial for 2 ** -x from 0 to 1, highest power first. It is within 1e-7."""


def float_order(values: NDArray[np.float32]) -> NDArray[np.int32]:
    """Integers that compare as these floats do. Firmware compares those, and so needs no FPU."""
    bits = values.view("<i4")
    return np.where(bits < 0, -(bits & 0x7FFFFFFF), bits)


def rank(op: Rank, x: NDArray[np.int8]) -> Integers:
    features = float_order(np.ascontiguousarray(x).view("<f4"))
    parts = zip(op.features, np.split(float_order(op.thresholds), op.starts[1:-1]), strict=True)
    return np.stack([thresholds.searchsorted(features[..., at]) for at, thresholds in parts], axis=-1) - 128


def forest(op: Forest, rows: NDArray[np.int8]) -> Integers:
    sums, splits = np.tile(op.bias.astype(np.int64), (len(rows), 1)), len(op.features)
    for root, target in zip(op.roots, op.targets, strict=True):
        nodes = np.full(len(rows), root)
        while len(walking := np.flatnonzero(nodes < splits)):
            at = nodes[walking]
            nodes[walking] = op.children[at, (rows[walking, op.features[at]] > op.thresholds[at]).astype(np.intp)]
        sums[:, target : target + op.leaves.shape[1]] += op.leaves[nodes - splits]
    return sums >> op.shift


def radial_operands(op: Proximity) -> tuple[int, int]:
    """The multiplier that makes an exponent of a squared distance, and the distance from which a vector is left out."""
    multiplier = round(op.decay * 2 ** (OCTAVE_BITS + DECAY_BITS - 2 * VECTOR_BITS))
    return multiplier, (OCTAVES << OCTAVE_BITS + DECAY_BITS) // multiplier


def proximity(op: Proximity, rows: NDArray[np.int8]) -> Integers:
    x, vectors = rows.astype(np.int64) << VECTOR_BITS, op.vectors.astype(np.int64)
    distances = (x * x).sum(axis=1, keepdims=True) - 2 * x @ vectors.T + (vectors * vectors).sum(axis=1)
    if op.nearest:
        order = (distances >> VECTOR_BITS).clip(max=2**31 - 1).argsort(axis=1, kind="stable")
        shares = (order.argsort(axis=1) < op.nearest).astype(np.int64) << SHARE_BITS
    else:
        multiplier, far = radial_operands(op)
        octaves, fraction = np.divmod(distances.clip(max=far) * multiplier >> DECAY_BITS, 1 << OCTAVE_BITS)
        shares = np.zeros_like(distances)
        for coefficient in HALVING:
            shares = (shares * fraction >> OCTAVE_BITS) + coefficient
        shares = np.where(distances < far, shares >> octaves, 0)
    sums = np.tile(op.bias.astype(np.int64), (len(rows), 1))
    for targets, weights in zip(op.targets.T, op.weights.T, strict=True):
        np.add.at(sums.T, targets, (shares * weights + (1 << SHARE_BITS - 1) >> SHARE_BITS).T)
    rounded = sums + (1 << op.shift - 1) >> op.shift
    return np.where(rounded == 0, np.sign(sums), rounded) + op.output.zero_point
