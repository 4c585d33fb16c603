"""Operators that join tensors of equal rank."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgeopt.graph.affine import AffineMap, Blocked, Shape, fits
from edgeopt.graph.ops.base import Axes, Op, Site


class _Broadcasting(Op):
    def shape(self, *inputs: Shape) -> Shape:
        def joint(sizes: tuple[int | None, ...]) -> int | None:
            known = max(size or 1 for size in sizes)
            return None if known == 1 and None in sizes else known

        return tuple(joint(sizes) for sizes in zip(*inputs, strict=True))


@dataclass(frozen=True, eq=False)
class Add(_Broadcasting):
    """(s a + t) + (s b + u) = s (a + b) + (t + u): the scales must agree."""

    subtract: bool = False

    @property
    def kind(self) -> str:
        return "Subtract" if self.subtract else "Add"

    def forward(self, maps: Sequence[AffineMap], site: Site) -> AffineMap:
        first, second = maps
        if not first.scale_only().equals(second.scale_only()):
            raise Blocked("would add tensors that are scaled differently")
        shift = first.shift - second.shift if self.subtract else first.shift + second.shift
        return AffineMap.of(first.scale, shift, first.rank)

    def backward(self, change: AffineMap, site: Site) -> list[AffineMap]:
        maps = [change.scale_only()] * 2
        sign = -1 if self.subtract and site.lead else 1
        maps[site.lead] = AffineMap(change.scale, sign * change.shift)
        return maps

    def partner(self, change: AffineMap) -> AffineMap:
        return change.scale_only()


@dataclass(frozen=True, eq=False)
class Multiply(_Broadcasting):
    """(s a) (r b) = s r (a b): scales pass, shifts do not."""

    def forward(self, maps: Sequence[AffineMap], site: Site) -> AffineMap:
        if any(change.shifts for change in maps):
            raise Blocked("lets only a scale through")
        return maps[0].then(maps[1])

    def backward(self, change: AffineMap, site: Site) -> list[AffineMap]:
        maps = [AffineMap.identity(change.rank)] * 2
        maps[site.lead if fits(change.shape, site.inputs[site.lead]) else 1 - site.lead] = change
        self.forward(maps, site)
        return maps


@dataclass(frozen=True, eq=False)
class Concat(Op):
    """Each input carries its own stretch of the map."""

    axis: int

    def shape(self, *inputs: Shape) -> Shape:
        shape = [next(filter(None, sizes), None) for sizes in zip(*inputs, strict=True)]
        lengths = [each[self.axis] for each in inputs]
        shape[self.axis] = None if None in lengths else sum(filter(None, lengths))
        return tuple(shape)

    def forward(self, maps: Sequence[AffineMap], site: Site) -> AffineMap:
        if all(change.equals(maps[0]) and self.axis not in change.axes for change in maps):
            return maps[0]
        lengths = self._lengths(site)

        def joined(arrays: list[np.ndarray]) -> np.ndarray:
            common = np.max([array.shape for array in arrays], axis=0)
            before, after = common[: self.axis], common[self.axis + 1 :]
            parts = zip(arrays, lengths, strict=True)
            whole = [np.broadcast_to(array, (*before, n, *after)) for array, n in parts]
            return np.concatenate(whole, self.axis)

        scale, shift = joined([m.scale for m in maps]), joined([m.shift for m in maps])
        return AffineMap.of(scale, shift, scale.ndim)

    def backward(self, change: AffineMap, site: Site) -> list[AffineMap]:
        if self.axis not in change.axes:
            return [change] * len(site.inputs)

        def stretch(start: int, length: int) -> AffineMap:
            rows = range(start, start + length)
            return change.rearranged(lambda array: array.take(rows, self.axis, mode="clip"))

        lengths = self._lengths(site)
        return list(map(stretch, np.cumsum([0, *lengths[:-1]]), lengths, strict=True))

    def _lengths(self, site: Site) -> list[int]:
        if site.output[self.axis] is None:
            raise Blocked("joins along a free dimension")
        return [shape[self.axis] or 0 for shape in site.inputs]

    def stored_as(self, axes: Axes) -> Concat:
        return Concat(axes.index(self.axis))
