"""Operators that only move elements. A map passes by moving its constants the same way."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgeopt.graph.affine import AffineMap, Blocked, Shape
from edgeopt.graph.ops.base import Axes, Op, Site, per_stored_axis
from edgeopt.graph.window import Pads


@dataclass(frozen=True, eq=False)
class Reshape(Op):
    """`sample` is the new shape without the batch axis.

    It has at most one free dimension, unless it only adds or drops axes of length 1.
    """

    sample: Shape

    def shape(self, *inputs: Shape) -> Shape:
        return (inputs[0][0], *self.sample)

    def only_unit_axes(self, shape: Shape) -> bool:
        return [n for n in shape[1:] if n != 1] == [n for n in self.sample if n != 1]

    def unit_axes(self, shape: Shape) -> tuple[list[int], list[int]]:
        """The axes to squeeze from `shape`, then those to add, where `only_unit_axes` holds."""
        dropped = [axis for axis, size in enumerate(shape[1:], 1) if size == 1]
        return dropped, [axis for axis, size in enumerate(self.sample, 1) if size == 1]

    def forward(self, maps: Sequence[AffineMap], site: Site) -> AffineMap:
        return self._carry(maps[0], site.inputs[0], site.output, site)

    def backward(self, change: AffineMap, site: Site) -> list[AffineMap]:
        return [self._carry(change, site.output, site.inputs[0], site)]

    def _carry(self, change: AffineMap, old: Shape, new: Shape, site: Site) -> AffineMap:
        if not change.axes or (change.axes == {len(old) - 1} and old[-1] == new[-1]):
            return AffineMap.of(change.scale.ravel(), change.shift.ravel(), len(new))
        if None in old[1:] + new[1:] and not self.only_unit_axes(site.inputs[0]):
            raise Blocked("reshapes a free dimension")
        before, after = ([1, *(size or 1 for size in shape[1:])] for shape in (old, new))
        return change.rearranged(lambda array: np.broadcast_to(array, before).reshape(after))


@dataclass(frozen=True, eq=False)
class Transpose(Op):
    order: tuple[int, ...]

    @classmethod
    def channels_last(cls, rank: int) -> Transpose:
        return cls((0, *range(2, rank), 1))

    @classmethod
    def channels_first(cls, rank: int) -> Transpose:
        return cls((0, rank - 1, *range(1, rank - 1)))

    def shape(self, *inputs: Shape) -> Shape:
        return tuple(inputs[0][axis] for axis in self.order)

    def forward(self, maps: Sequence[AffineMap], site: Site) -> AffineMap:
        return maps[0].rearranged(lambda array: array.transpose(self.order))

    def backward(self, change: AffineMap, site: Site) -> list[AffineMap]:
        return [change.rearranged(lambda array: array.transpose(np.argsort(self.order)))]


@dataclass(frozen=True, eq=False)
class Pad(Op):
    """`pads` has a pair for every axis. Only lowering pads with anything but zero."""

    pads: Pads
    value: float = 0.0

    def shape(self, *inputs: Shape) -> Shape:
        sizes = zip(inputs[0], self.pads, strict=True)
        return tuple(None if size is None else size + sum(pad) for size, pad in sizes)

    def forward(self, maps: Sequence[AffineMap], site: Site) -> AffineMap:
        def grown(array: np.ndarray) -> np.ndarray:
            pads = [p if n > 1 else (0, 0) for n, p in zip(array.shape, self.pads, strict=True)]
            return np.pad(array, pads, mode="edge")

        return self._checked(maps[0]).rearranged(grown)

    def backward(self, change: AffineMap, site: Site) -> list[AffineMap]:
        return [Slice.cropping(self.pads).forward([self._checked(change)], site)]

    def _checked(self, change: AffineMap) -> AffineMap:
        if change.shifts or self.value:
            raise Blocked("pads with zeros, which a shift does not reach")
        return change

    def stored_as(self, axes: Axes) -> Pad:
        return Pad(per_stored_axis(self.pads, axes, (0, 0)), self.value)


@dataclass(frozen=True, eq=False)
class Slice(Op):
    """A Python slice, with a positive step, for every axis."""

    slices: tuple[slice, ...]

    @classmethod
    def cropping(cls, crops: Pads) -> Slice:
        return cls(tuple(slice(before, -after or None) for before, after in crops))

    def shape(self, *inputs: Shape) -> Shape:
        sizes = zip(inputs[0], self.slices, strict=True)
        return tuple(None if size is None else len(range(size)[part]) for size, part in sizes)

    def bounds(self, shape: Shape) -> list[tuple[int, int | None, int]]:
        """(start, stop, step) for each axis, in range wherever the size is known."""
        bounds = (
            (part.start or 0, part.stop, part.step or 1)
            if size is None or axis == 0
            else part.indices(size)
            for axis, (size, part) in enumerate(zip(shape, self.slices, strict=True))
        )
        return [(_near(start), stop and _near(stop), _near(step)) for start, stop, step in bounds]

    def _where_varying(self, array: np.ndarray) -> tuple[slice, ...]:
        parts = zip(array.shape, self.slices, strict=True)
        return tuple(part if size > 1 else slice(None) for size, part in parts)

    def forward(self, maps: Sequence[AffineMap], site: Site) -> AffineMap:
        return maps[0].rearranged(lambda array: array[self._where_varying(array)])

    def backward(self, change: AffineMap, site: Site) -> list[AffineMap]:
        def embedded(array: np.ndarray, filler: float) -> np.ndarray:
            sizes = zip(array.shape, site.inputs[0], strict=True)
            whole = np.full([full or 1 if size > 1 else 1 for size, full in sizes], filler)
            whole[self._where_varying(array)] = array
            return whole

        return [AffineMap.of(embedded(change.scale, 1.0), embedded(change.shift, 0.0), change.rank)]

    def stored_as(self, axes: Axes) -> Slice:
        return Slice(per_stored_axis(self.slices, axes, slice(None)))


def _near(index: int) -> int:
    """Fits 32 bits, and still reaches past any tensor."""
    return max(-(1 << 30), min(index, 1 << 30))
