"""Operators that keep their input's shape."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np

from edgeopt.graph.affine import AffineMap, ArrayFunction, Blocked, compact
from edgeopt.graph.functions import FUNCTIONS, Function, Range
from edgeopt.graph.ops.base import Axes, Op, Site
from edgeopt.graph.quant_params import QuantParams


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

    map: AffineMap
    role: Role = "arithmetic"
    expects: AffineMap | None = None
    gives: AffineMap | None = None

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
        change = AffineMap.of(scale, beta - mean * scale, rank)
        return cls(
            change, role, AffineMap.of(deviation, mean, rank), AffineMap.of(gamma, beta, rank)
        )

    @property
    def scale(self) -> np.ndarray:
        return self.map.scale

    @property
    def shift(self) -> np.ndarray:
        return self.map.shift

    @property
    def kind(self) -> str:
        return {"batch_norm": "BatchNorm", "normaliser": "Normaliser"}.get(self.role, "Affine")

    @property
    def parameters(self) -> int:
        return self.scale.size * self.map.scales + self.shift.size * self.map.shifts

    def absorb_input(self, change: AffineMap) -> Affine:
        return self._as(change.then(self.map), self.gives or self.map)

    def absorb_output(self, change: AffineMap) -> Affine:
        return self._as(self.map.then(change), (self.gives or self.map).then(change))

    def _as(self, change: AffineMap, gives: AffineMap) -> Affine:
        if self.role == "centring":
            raise Blocked("must stay a plain subtraction")
        return Affine(change, self.role, None, gives)

    def rearranged(self, function: ArrayFunction) -> Affine:
        expects, gives = (m and m.rearranged(function) for m in (self.expects, self.gives))
        return Affine(self.map.rearranged(function), self.role, expects, gives)


@dataclass(frozen=True, eq=False)
class Activation(Elementwise):
    """`function` names a row of `FUNCTIONS`, which says which of the other fields it takes."""

    function: str
    alpha: float = 1.0
    slopes: np.ndarray = field(default_factory=lambda: np.empty(0))
    bounds: tuple[float, float] = (0.0, 6.0)

    @property
    def kind(self) -> str:
        return "relu6" if self.function == "clip" and self.bounds == (0, 6) else self.function

    @property
    def parameters(self) -> int:
        return self.slopes.size

    @property
    def row(self) -> Function:
        return FUNCTIONS[self.function]

    @property
    def arguments(self) -> dict[str, Any]:
        low, high = self.bounds
        values = {"alpha": float(self.alpha), "slopes": self.slopes, "low": low, "high": high}
        return {name: values[name] for name in self.row.parameters}

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self.row.numpy(x, *self.arguments.values())

    def range(self, given: Range | Callable[..., Range]) -> Range:
        """One of its row's ranges, for these arguments."""
        return given(**self.arguments) if callable(given) else given

    def forward(self, maps: Sequence[AffineMap], site: Site) -> AffineMap:
        (change,) = maps
        if not self.row.homogeneous:
            raise Blocked("is not linear")
        if change.shifts or change.scale.min() < 0:
            raise Blocked("lets only a positive scale through")
        return change

    def rearranged(self, function: ArrayFunction) -> Activation:
        return replace(self, slopes=compact(function(self.slopes))) if self.slopes.size else self


@dataclass(frozen=True, eq=False)
class Cast(Elementwise):
    dtype: str

    def forward(self, maps: Sequence[AffineMap], site: Site) -> AffineMap:
        raise Blocked("changes the number type")


@dataclass(frozen=True, eq=False)
class Requantize(Elementwise):
    """The same real values under `quant`, or back in float32 if that is None."""

    quant: QuantParams | None
    dtype: str = "int8"

    @property
    def kind(self) -> str:
        return "Quantize" if self.quant else "Dequantize"


@dataclass(frozen=True, eq=False)
class Softmax(Op):
    axis: int

    @property
    def kind(self) -> str:
        return "softmax"

    def stored_as(self, axes: Axes) -> Softmax:
        return Softmax(axes.index(self.axis))


def clamp_of(op: Op) -> Range | None:
    """The bounds of an operator that does nothing but clamp."""
    if isinstance(op, Activation) and op.function in ("relu", "clip"):
        return op.range(op.row.outputs)
    return None
