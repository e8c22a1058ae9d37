"""Names a result by all that decides it."""

import hashlib

import numpy as np


def digest(*parts: object) -> str:
    """Hashes arrays by their content, and anything else by its repr."""
    hashed = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            hashed.update(f"{part.dtype}{part.shape}".encode())
            hashed.update(np.ascontiguousarray(part).data)
        else:
            hashed.update(f"{part!r}\0".encode())
    return hashed.hexdigest()[:32]
