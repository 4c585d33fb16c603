"""The statistics with which a model standardises its raw inputs, and restores its target.

Images, sensor windows and tables are told apart here: they are scaled and convolved differently.
"""

import math
from typing import Literal, NamedTuple

import numpy as np

from edgeopt.errors import EdgeoptError

Layout = Literal["table", "image", "window"]
_BLOCK_VALUES = 2**22
_SMALLEST_IMAGE = 8
_WIDEST_IMAGE = 4  # the long side over the short one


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


def blocks_of(x: np.ndarray) -> list[np.ndarray]:
    """Views to work through one by one, which avoids a float64 copy of the data."""
    return np.array_split(x, min(len(x), math.ceil(x.size / _BLOCK_VALUES)))


def layout_of(x: np.ndarray) -> Layout:
    """A window is any sample with several axes whose channels may each have their own units."""
    if x.ndim == 2:
        return "image" if square_image_shape(x.shape[1]) and _is_pixels(x) else "table"
    if x.ndim > 3:
        return "image" if _is_pixels(x) or (x.min() >= 0 and x.max() <= 1) else "window"
    short, long = sorted(x.shape[1:])
    if short < _SMALLEST_IMAGE or long > _WIDEST_IMAGE * short:
        return "window"
    return "image" if _is_pixels(x) or (short == long and not _has_units(x)) else "window"


def square_image_shape(values: int) -> tuple[int, int, int] | None:
    """The grey or RGB square that a flat row of this many values could be."""
    for depth in (1, 3):
        side = math.isqrt(values // depth)
        if side * side * depth == values and side >= _SMALLEST_IMAGE:
            return side, side, depth
    return None


def channel_axis(x: np.ndarray, layout: Layout) -> int:
    """The last axis, or 1 where the data is plainly stored channels first."""
    if x.ndim == 2 or (x.ndim, layout) == (3, "image") or x.shape[1] >= x.shape[-1]:
        return -1
    if layout == "image":
        return 1 if x.shape[1] in (1, 3) else -1
    if x.ndim == 3 and x.shape[-1] >= 8 * x.shape[1] and _unevenness(x, -1) < 0.5:
        return 1
    return 1 if _unevenness(x, 1) > 2 * _unevenness(x, -1) + 0.1 else -1


def _unevenness(x: np.ndarray, axis: int) -> float:
    """How much the level and the spread of the values change along an axis."""
    values = np.moveaxis(blocks_of(x)[0], axis, -1).reshape(-1, x.shape[axis]).astype(np.float64)
    deviations = values.std(axis=0)
    typical = float(np.median(deviations)) or 1.0
    return float((values.mean(axis=0).std() + deviations.std()) / typical)


def _has_units(x: np.ndarray) -> bool:
    return max(_unevenness(x, 1), _unevenness(x, -1)) > 3


def _is_pixels(x: np.ndarray) -> bool:
    return all(np.array_equal(rows, rows.clip(0, 255).astype(np.uint8)) for rows in blocks_of(x))
