import numpy as np


def damaged_copies(data, count, seed=0):
    """The file cut short, and with a few bytes changed."""
    rng = np.random.default_rng(seed)
    for _ in range(count // 10):
        yield data[: rng.integers(len(data))]
    for _ in range(count):
        copy = bytearray(data)
        for position in rng.integers(len(data), size=rng.integers(1, 4)):
            copy[position] = rng.choice([0, 1, 2, 127, 255, rng.integers(256), copy[position] ^ 1])
        yield bytes(copy)
