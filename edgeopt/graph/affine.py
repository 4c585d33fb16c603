"""The affine map `x * scale + shift`: what a BN is at inference, and what folding moves."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

Shape = tuple[int | None, ...]
ArrayFunction = Callable[[np.ndarray], np.ndarray]

# Undoing a scale beyond this, either way, risks float32's range once several are stacked.
_INVERTIBLE = 1e6


class Blocked(Exception):
    """A map cannot go further. The text says why, as a phrase about the operator in the way."""


def compact(array: np.ndarray) -> np.ndarray:
    """`array` with every axis along which it is constant cut to length 1."""
    for axis, size in enumerate(array.shape):
        if size > 1 and (array == (first := array.take([0], axis))).all():
            array = first
    return array


def constant(values: ArrayLike, rank: int) -> np.ndarray:
    """`values` in float64, compact, and shaped to broadcast against a tensor of this rank."""
    array = np.asarray(values, np.float64)
    return compact(array.reshape((1,) * (rank - array.ndim) + array.shape))


def along(values: ArrayLike, axes: tuple[int, ...], rank: int) -> np.ndarray:
    """`values`, whose dimensions are the tensor's `axes` in rising order, shaped to broadcast."""
    others = tuple(axis for axis in range(rank) if axis not in {a % rank for a in axes})
    return np.expand_dims(np.asarray(values, np.float64), others)


def fits(shape: Shape, tensor: Shape) -> bool:
    """Whether `shape` broadcasts against `tensor` without enlarging it."""
    pairs = zip(reversed(shape), reversed(tensor), strict=False)
    return len(shape) <= len(tensor) and all(size in (1, full) for size, full in pairs)


@dataclass(frozen=True, eq=False)
class AffineMap:
    """Both arrays are compact float64, of the tensor's rank, and of length 1 on the batch axis."""

    scale: np.ndarray
    shift: np.ndarray

    @classmethod
    def of(cls, scale: ArrayLike, shift: ArrayLike, rank: int) -> AffineMap:
        return cls(constant(scale, rank), constant(shift, rank))

    @classmethod
    def identity(cls, rank: int) -> AffineMap:
        return cls(np.ones((1,) * rank), np.zeros((1,) * rank))

    @property
    def rank(self) -> int:
        return self.scale.ndim

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(max, self.scale.shape, self.shift.shape, strict=True))

    @property
    def axes(self) -> set[int]:
        """The axes along which the map varies."""
        return {axis for axis, size in enumerate(self.shape) if size > 1}

    @property
    def scales(self) -> bool:
        return self.scale.size > 1 or self.scale.item() != 1

    @property
    def shifts(self) -> bool:
        return self.shift.size > 1 or self.shift.item() != 0

    @property
    def cost(self) -> int:
        """How many elementwise operations it takes."""
        return self.scales + self.shifts

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return values * self.scale + self.shift

    def then(self, other: AffineMap) -> AffineMap:
        return AffineMap.of(self.scale * other.scale, other(self.shift), self.rank)

    def scale_only(self) -> AffineMap:
        return AffineMap.of(self.scale, 0, self.rank)

    def shift_only(self) -> AffineMap:
        return AffineMap.of(1, self.shift, self.rank)

    def inverse(self) -> AffineMap:
        size = np.abs(self.scale)
        if size.min() < 1 / _INVERTIBLE or size.max() > _INVERTIBLE:
            raise Blocked("would have to undo a scale that is zero or extreme")
        return AffineMap.of(1 / self.scale, -self.shift / self.scale, self.rank)

    def rearranged(self, function: ArrayFunction) -> AffineMap:
        return AffineMap(compact(function(self.scale)), compact(function(self.shift)))

    def equals(self, other: AffineMap) -> bool:
        """Equal but for float64 rounding."""
        pairs = (self.scale, other.scale), (self.shift, other.shift)
        return all((np.abs(a - b) <= 1e-13 * np.abs(a)).all() for a, b in pairs)
