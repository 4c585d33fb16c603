"""The statistics with which a model standardises its raw inputs, and restores its target."""

import math
from typing import NamedTuple

import numpy as np

from edgeopt.errors import EdgeoptError
from edgeopt.training.layout import Layout, blocks_of, channel_axis, layout_of


class Scaling(NamedTuple):
    """A mean and variance for each index of `axis`, or a single shared pair for images."""

    mean: np.ndarray
    variance: np.ndarray
    constant_columns: tuple[int, ...]
    layout: Layout = "table"
    axis: int = -1  # of the columns or channels, counting the batch axis

    @property
    def shared(self) -> bool:
        return self.mean.ndim == 0

    @property
    def deviation(self) -> np.ndarray:
        return np.sqrt(self.variance)


def measure_scaling(x: np.ndarray) -> Scaling:
    layout = layout_of(x)
    return _measured(x, layout, channel_axis(x, layout))


def measure_target(y: np.ndarray) -> Scaling:
    return _measured(y, "table", -1)


def _measured(x: np.ndarray, layout: Layout, axis: int) -> Scaling:
    shared = layout == "image"
    moved = np.moveaxis(x, axis, -1)
    others = tuple(range(x.ndim if shared else x.ndim - 1))
    count = math.prod(moved.shape[each] for each in others)
    mean = np.asarray(moved.mean(others, dtype=np.float64))
    squares = (np.square(block - mean, dtype=np.float64).sum(others) for block in blocks_of(moved))
    variance = sum(squares) / count
    if np.max(variance) > np.finfo(np.float32).max:
        raise EdgeoptError(
            f"the samples reach {np.abs(x).max():.3g}, so their variance overflows float32; "
            "rescale them, or drop the rows in which that value stands for 'missing'."
        )
    # Told from the range: the computed variance of a constant need not be exactly zero.
    constant = moved.min(others) == moved.max(others)
    columns = () if shared else tuple(np.flatnonzero(constant).tolist())
    return Scaling(mean, np.where(constant, 1.0, variance), columns, layout, axis)
