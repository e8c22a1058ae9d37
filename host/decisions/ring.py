"""The recurrent network that judges a bridge's switches from the records of `half_waves`.

All six switches share its weights, and each has a memory of its own. They lie on a ring, which is read in the
direction in which the machine turns. So one switch in one direction is all that it must learn.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from drivewatch.host.frontend.conduction import FEATURES, SWITCHES, Mode

EMBEDDED, HIDDEN = 10, 20
LAYERS = (EMBEDDED, 2 * FEATURES), (HIDDEN, EMBEDDED * SWITCHES), (2 * FEATURES + 2, HIDDEN)
"""The outputs and inputs of each layer. The first condenses one switch's features, each paired with a value of its
memory. The second looks round the ring. The third gives a new value and a gate for each value of the memory, and then
the odds that the switch is open and that it is in doubt."""
SHIFTS = 3, 4, 3
"""The fractional bits of each layer's weights. They have four bits in all, so that the monitor fits in 4 KiB."""
ONE, FEATURE_SHIFT, BIAS_SHIFT = 256, 3, 3
CALM_MEMORY = 64
ODDS_UNIT = 8
"""The network's odds are natural logarithms in these steps."""


def around(sense: int) -> NDArray[np.int64]:
    """Which of all the switches' condensed values feed each switch's second layer. The firmware takes them in pairs."""
    at, pair, tap, half = np.ogrid[:SWITCHES, : EMBEDDED // 2, :SWITCHES, :2]
    return ((at + sense * tap) % SWITCHES * EMBEDDED + 2 * pair + half).reshape(SWITCHES, -1)


AROUND = {Mode.FORWARDS: around(1), Mode.BACKWARDS: around(-1)}


def packed(weights: NDArray[np.int8], biases: NDArray[np.int8]) -> NDArray[np.int8]:
    """A layer's parameters as they are stored: for each output its bias, and then its weights two to a byte."""
    return np.c_[biases, weights[:, 1::2] << 4 | weights[:, ::2] & 15].ravel()


def _unpacked(parameters: NDArray[np.int8]) -> Iterator[tuple[NDArray[np.int64], NDArray[np.int64]]]:
    for (outputs, inputs), shift in zip(LAYERS, SHIFTS, strict=True):
        rows, parameters = np.split(parameters, [outputs * (1 + inputs // 2)])
        biases, pairs = np.hsplit(rows.reshape(outputs, -1).astype(np.int64), [1])
        yield np.dstack([(pairs + 8) % 16 - 8, pairs >> 4]).reshape(outputs, -1).T, biases.T << BIAS_SHIFT + shift


def ring_odds(parameters: NDArray[np.int8], records: NDArray[np.int8]) -> NDArray[np.int8]:
    """[records, the ring's switches, open and in doubt], for records that follow one start of the monitor."""
    layers = list(_unpacked(parameters))

    def layer(index: int, inputs: NDArray[np.int64], least: int = 0) -> NDArray[np.int64]:
        weights, biases = layers[index]
        return np.minimum(np.maximum(inputs @ weights + biases >> SHIFTS[index], least), 32767)

    features = records[:, :-1].astype(np.int64).reshape(-1, FEATURES, SWITCHES) << FEATURE_SHIFT
    recalled, odds = np.zeros((SWITCHES, 2 * FEATURES), np.int64), np.zeros((len(records), SWITCHES, 2), np.int64)
    memory = recalled[:, 1::2]
    for at, mode in enumerate(records[:, -1].tolist()):
        if mode not in AROUND:
            memory[:] = CALM_MEMORY if mode == Mode.CALM else 0
            continue
        recalled[:, ::2] = features[at].T
        outputs = layer(2, layer(1, layer(0, recalled).ravel()[AROUND[mode]]), -32768)
        gates = (outputs[:, 1:-2:2] >> 2).clip(-ONE // 2, ONE // 2 - 1) + ONE // 2
        memory += (outputs[:, :-2:2].clip(-ONE, ONE - 1) - memory) * gates >> 8
        odds[at] = outputs[:, -2:] >> 2
    return odds.clip(-128, 127).astype(np.int8)
