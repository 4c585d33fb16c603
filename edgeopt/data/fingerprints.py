"""Tells equal samples by a hash: to keep duplicates together, and to know training rows again."""

from hashlib import sha256

import numpy as np


def fingerprints(x: np.ndarray) -> np.ndarray:
    """64 bits for each row, from its values as float32, whatever its shape. Models store these."""
    digests = bytearray()
    rows = x.reshape(len(x), -1)
    for part in np.array_split(rows, 1 + rows.size // 2**22):
        for row in np.ascontiguousarray(part + np.float32(0), "<f4"):  # -0 becomes 0
            digests += sha256(row).digest()[:8]
    return np.frombuffer(digests, "<u8")


def shortened(x: np.ndarray) -> np.ndarray:
    """32 bits for each row. A rare false match only leaves a row out of the held-out ones."""
    return fingerprints(x).astype("<u4")
