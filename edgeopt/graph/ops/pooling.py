"""Operators that combine positions within each channel.

An average commutes with any map that treats those positions alike; a maximum needs s >= 0 too.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from edgeopt.graph.affine import AffineMap, Blocked, Shape
from edgeopt.graph.ops.base import Axes, Op, Site, Spatial, require_uniform
from edgeopt.graph.window import Window

Statistic = Literal["max", "mean"]


def _through(statistic: Statistic, change: AffineMap, axes: Sequence[int] | range) -> AffineMap:
    require_uniform(change, axes)
    if statistic == "max" and change.scale.min() < 0:
        raise Blocked("would turn into a minimum under a negative scale")
    return change


@dataclass(frozen=True, eq=False)
class Pool(Spatial):
    """Padding takes no part in either statistic."""

    statistic: Statistic
    window: Window

    @property
    def kind(self) -> str:
        return "MaxPool" if self.statistic == "max" else "AveragePool"

    def output_positions(self, positions: Shape) -> Shape:
        return self.window.outputs(positions)

    def lifted(self) -> Pool:
        return replace(self, window=self.window.lifted())

    def forward(self, maps: Sequence[AffineMap], site: Site) -> AffineMap:
        return _through(self.statistic, maps[0], range(1, maps[0].rank - 1))


@dataclass(frozen=True, eq=False)
class Upsample(Spatial):
    """By whole factors. "linear" samples at pixel centres, "corners" pins the corner pixels.

    "asymmetric" is linear too, and takes output `i` from position `i / factor`.
    """

    factors: tuple[int, ...]
    method: Literal["nearest", "linear", "corners", "asymmetric"] = "nearest"

    def output_positions(self, positions: Shape) -> Shape:
        return tuple(n and n * factor for n, factor in zip(positions, self.factors, strict=True))

    def lifted(self) -> Upsample:
        return replace(self, factors=(1, *self.factors))

    def forward(self, maps: Sequence[AffineMap], site: Site) -> AffineMap:
        return _through("mean", maps[0], range(1, maps[0].rank - 1))


@dataclass(frozen=True, eq=False)
class Reduce(Op):
    """Over whole axes, given in rising order: global pooling, or a spatial mean."""

    statistic: Statistic
    axes: tuple[int, ...]
    keep: bool = False

    @property
    def kind(self) -> str:
        return self.statistic.title()

    def shape(self, *inputs: Shape) -> Shape:
        if self.keep:
            return tuple(1 if axis in self.axes else n for axis, n in enumerate(inputs[0]))
        return tuple(n for axis, n in enumerate(inputs[0]) if axis not in self.axes)

    def forward(self, maps: Sequence[AffineMap], site: Site) -> AffineMap:
        change = _through(self.statistic, maps[0], self.axes)
        return change if self.keep else change.rearranged(lambda a: a.squeeze(self.axes))

    def backward(self, change: AffineMap, site: Site) -> list[AffineMap]:
        if not self.keep:
            change = change.rearranged(lambda array: np.expand_dims(array, self.axes))
        return [_through(self.statistic, change, self.axes)]

    def stored_as(self, axes: Axes) -> Reduce:
        """Added unit axes are reduced too."""
        places = (place for place, axis in enumerate(axes) if axis is None or axis in self.axes)
        return replace(self, axes=tuple(places))
