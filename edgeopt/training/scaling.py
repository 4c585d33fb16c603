"""The statistics with which a model standardises its raw inputs."""

import math
from typing import NamedTuple

import numpy as np

from edgeopt.errors import EdgeoptError

_BLOCK_VALUES = 2**22  # float64 sums go block by block, to avoid a float64 copy of the data


class Scaling(NamedTuple):
    """One mean and variance for each column of a table, or a single shared pair for images."""

    mean: np.ndarray
    variance: np.ndarray
    constant_columns: tuple[int, ...]

    @property
    def shared(self) -> bool:
        return self.mean.ndim == 0


def measure_scaling(x: np.ndarray) -> Scaling:
    blocks = np.array_split(x, min(len(x), math.ceil(x.size / _BLOCK_VALUES)))
    axis = None if x.ndim > 2 or all(map(_is_flat_pixels, blocks)) else 0
    count = x.size if axis is None else len(x)
    mean = np.asarray(x.mean(axis, dtype=np.float64))
    variance = sum(np.square(block - mean, dtype=np.float64).sum(axis) for block in blocks) / count
    if np.max(variance) > np.finfo(np.float32).max:
        raise EdgeoptError(
            f"the samples reach {np.abs(x).max():.3g}, so their variance overflows float32; "
            "rescale them, or drop the rows in which that value stands for 'missing'."
        )
    # Told from the range: the computed variance of a constant need not be exactly zero.
    constant = x.min(axis) == x.max(axis)
    columns = () if axis is None else tuple(np.flatnonzero(constant).tolist())
    return Scaling(mean, np.where(constant, 1.0, variance), columns)


def _is_flat_pixels(rows: np.ndarray) -> bool:
    """Square images of 8x8 or more, grey or RGB, stored as rows of whole numbers up to 255."""
    width = rows.shape[1]
    square = any(math.isqrt(width // depth) ** 2 * depth == width >= 64 * depth for depth in (1, 3))
    return square and np.array_equal(rows, rows.clip(0, 255).astype(np.uint8))
