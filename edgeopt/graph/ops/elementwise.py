"""Operators that keep their input's shape."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np

from edgeopt.graph.grids import Grid
from edgeopt.graph.maps import ArrayFunction, Blocked, Map, compact
from edgeopt.graph.ops.base import Axes, Op, Site

SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805


class Elementwise(Op):
    """Treats each element alone, with constants that broadcast against the tensor."""

    def rearranged(self, function: ArrayFunction) -> Self:
        """With `function` applied to each constant, for a tensor whose elements moved alike."""
        return self

    def stored_as(self, axes: Axes) -> Self:
        order = [axis for axis in axes if axis is not None]
        added = tuple(place for place, axis in enumerate(axes) if axis is None)
        return self.rearranged(lambda array: np.expand_dims(array.transpose(order), added))


# "centring" is a subtraction that must stay put; "lowering" is one of our own making.
Role = Literal["batch_norm", "normaliser", "arithmetic", "centring", "lowering"]


@dataclass(frozen=True, eq=False)
class Affine(Elementwise):
    """BN, an input normaliser, or arithmetic with a constant.

    `expects` and `gives` turn unit noise into the typical input and output, where the layer
    stored statistics. Folding keeps `gives` up to date.
    """

    map: Map
    role: Role = "arithmetic"
    expects: Map | None = None
    gives: Map | None = None

    @classmethod
    def standardising(
        cls,
        role: Role,
        mean: np.ndarray,
        deviation: np.ndarray,
        gamma: np.ndarray | float = 1.0,
        beta: np.ndarray | float = 0.0,
    ) -> Affine:
        """`(x - mean) / deviation * gamma + beta`, from arrays of the tensor's rank."""
        scale, rank = gamma / deviation, mean.ndim
        change = Map.of(scale, beta - mean * scale, rank)
        return cls(change, role, Map.of(deviation, mean, rank), Map.of(gamma, beta, rank))

    @property
    def kind(self) -> str:
        return {"batch_norm": "BatchNorm", "normaliser": "Normaliser"}.get(self.role, "Affine")

    @property
    def parameters(self) -> int:
        return self.map.scale.size * self.map.scales + self.map.shift.size * self.map.shifts

    def absorb_input(self, change: Map) -> Affine:
        return self._as(change.then(self.map), self.gives or self.map)

    def absorb_output(self, change: Map) -> Affine:
        return self._as(self.map.then(change), (self.gives or self.map).then(change))

    def _as(self, change: Map, gives: Map) -> Affine:
        if self.role == "centring":
            raise Blocked("must stay a plain subtraction")
        return Affine(change, self.role, None, gives)

    def rearranged(self, function: ArrayFunction) -> Affine:
        expects, gives = (m and m.rearranged(function) for m in (self.expects, self.gives))
        return Affine(self.map.rearranged(function), self.role, expects, gives)


Function = Literal[
    "relu", "leaky_relu", "prelu", "clip", "elu", "selu",
    "tanh", "sigmoid", "swish", "hard_sigmoid", "hard_swish",
]  # fmt: skip


@dataclass(frozen=True, eq=False)
class Activation(Elementwise):
    """`alpha` is ELU's, leaky ReLU's slope or the hard sigmoid's; `slopes` are PReLU's."""

    function: Function
    alpha: float = 1.0
    slopes: np.ndarray = field(default_factory=lambda: np.empty(0))
    bounds: tuple[float, float] = (0.0, 6.0)

    @property
    def kind(self) -> str:
        return "relu6" if self.function == "clip" and self.bounds == (0, 6) else self.function

    @property
    def parameters(self) -> int:
        return self.slopes.size

    def forward(self, maps: Sequence[Map], site: Site) -> Map:
        """f(s x) = s f(x) for s >= 0, where f is two straight lines that meet at zero."""
        (change,) = maps
        if self.function not in ("relu", "leaky_relu", "prelu"):
            raise Blocked("is not linear")
        if change.shifts or change.scale.min() < 0:
            raise Blocked("lets only a positive scale through")
        return change

    def rearranged(self, function: ArrayFunction) -> Activation:
        if self.function != "prelu":
            return self
        return replace(self, slopes=compact(function(self.slopes)))


@dataclass(frozen=True, eq=False)
class Cast(Elementwise):
    dtype: str

    def forward(self, maps: Sequence[Map], site: Site) -> Map:
        raise Blocked("changes the number type")


@dataclass(frozen=True, eq=False)
class Requantize(Elementwise):
    """Puts the same real values on `grid`, or back in float32 if that is None."""

    grid: Grid | None
    dtype: str = "int8"

    @property
    def kind(self) -> str:
        return "Quantize" if self.grid else "Dequantize"


@dataclass(frozen=True, eq=False)
class Softmax(Op):
    axis: int

    @property
    def kind(self) -> str:
        return "softmax"

    def stored_as(self, axes: Axes) -> Softmax:
        return Softmax(axes.index(self.axis))
