"""Where a tensor's elements lie: a pointer, and a stride for each axis."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from edgeopt.graph.grids import Grid

Sizes = tuple[int, ...]


@dataclass(frozen=True)
class View:
    """`pointer` is a C name; `offset` and `strides` count elements. A stride of 0 broadcasts."""

    pointer: str
    shape: Sizes
    strides: Sizes
    offset: int = 0
    ctype: str = "float"
    grid: Grid | None = None

    @property
    def zero_point(self) -> int:
        """The stored byte that stands for zero."""
        return (self.grid.zero_point if self.grid else 0) + 128 * (self.ctype == "uint8_t")

    def counted(self, *, from_zero_point: bool = True) -> View:
        """The same bytes as whole steps, for a kernel whose constants hold the grid's scale."""
        shift = 0 if from_zero_point else self.zero_point
        return replace(self, grid=self.grid and Grid(1.0, self.grid.zero_point - shift))

    @classmethod
    def packed(
        cls, pointer: str, shape: Sequence[int], ctype: str = "float", grid: Grid | None = None
    ) -> View:
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return cls(pointer, tuple(shape), strides, 0, ctype, grid)

    def at(self, point: Sequence[int]) -> int:
        return sum(index * stride for index, stride in zip(point, self.strides, strict=True))

    def reshaped(self, shape: Sequence[int]) -> View:
        """For a view that is packed."""
        return replace(View.packed(self.pointer, shape, self.ctype, self.grid), offset=self.offset)

    def broadcast(self, shape: Sizes) -> View:
        pairs = zip(self.shape, self.strides, strict=True)
        return replace(self, shape=shape, strides=tuple(stride * (n > 1) for n, stride in pairs))

    def part(self, start: Sequence[int], shape: Sequence[int], steps: Sequence[int] = ()) -> View:
        pairs = zip(self.strides, steps or [1] * len(shape), strict=True)
        strides = tuple(stride * step for stride, step in pairs)
        return replace(
            self, shape=tuple(shape), strides=strides, offset=self.offset + self.at(start)
        )

    def picked(self, axes: Sequence[int]) -> View:
        """With only these axes, in this order."""
        shape, strides = (tuple(each[axis] for axis in axes) for each in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)


def collapsed(views: Sequence[View], *, keep_last: int) -> list[View]:
    """Views of one shape with as few axes as all allow, at least three.

    The last `keep_last` axes stay as they are.
    """
    shape = views[0].shape
    free = len(shape) - keep_last
    runs: list[tuple[int, int]] = []  # (the innermost axis, the length)
    for axis, size in enumerate(shape):
        if axis < free and size == 1:
            continue
        outer = runs[-1][0] if runs and axis < free else None
        if outer is not None and all(v.strides[outer] == v.strides[axis] * size for v in views):
            size *= runs.pop()[1]
        runs.append((axis, size))
    added = max(3 - len(runs), 0)
    sizes = (1,) * added + tuple(size for _, size in runs)
    return [
        replace(v, shape=sizes, strides=(0,) * added + tuple(v.strides[axis] for axis, _ in runs))
        for v in views
    ]
