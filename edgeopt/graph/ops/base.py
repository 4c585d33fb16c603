"""What every operator answers. Axis 0 is the batch, and no native operator touches it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from edgeopt.graph.affine import AffineMap, Blocked, Shape

# How a tensor is stored: for each stored axis, the logical one, or None for an added unit axis.
Axes = tuple[int | None, ...]


class Site(NamedTuple):
    """Where an operator stands. `lead` is the input best placed to take a map from it."""

    inputs: Sequence[Shape]
    output: Shape
    lead: int = 0


class Op:
    """Operators are immutable. One that overrides neither rule below stops every map."""

    @property
    def kind(self) -> str:
        return type(self).__name__

    @property
    def parameters(self) -> int:
        return 0

    @property
    def rectifies(self) -> bool:
        """ReLU or ReLU6, which runtimes fuse into the operator before."""
        return self.kind in ("relu", "relu6")

    def multiply_adds(self, site: Site) -> int | None:
        """For one sample; None where a free dimension decides."""
        return 0

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0]

    def forward(self, maps: Sequence[AffineMap], site: Site) -> AffineMap:
        """The map `m` for which `op(maps(inputs)) == m(op(inputs))`."""
        raise Blocked("is not linear")

    def backward(self, change: AffineMap, site: Site) -> list[AffineMap]:
        """The maps for which `op(maps(inputs)) == change(op(inputs))`."""
        return [self.forward([change], site)]

    def partner(self, change: AffineMap) -> AffineMap:
        """What the other inputs need in order for `change` on one input to pass."""
        return AffineMap.identity(change.rank)

    def stored_as(self, axes: Axes) -> Self:
        """The same operation on tensors stored in another axis order."""
        return self


def per_stored_axis[T](values: Sequence[T], axes: Axes, filler: T) -> tuple[T, ...]:
    return tuple(filler if axis is None else values[axis] for axis in axes)


def require_uniform(change: AffineMap, axes: Sequence[int] | range) -> None:
    if change.axes & set(axes):
        raise Blocked("mixes values that are scaled or shifted differently")


@dataclass(frozen=True, eq=False)
class Spatial(Op):
    """Works on (batch, *positions, channels). Only the ONNX writer sees `channels_first`."""

    channels_first: bool = field(default=False, kw_only=True)

    def positions(self, shape: Shape) -> Shape:
        return shape[2:] if self.channels_first else shape[1:-1]

    def channels(self, inputs: int | None) -> int | None:
        return inputs

    def output_positions(self, positions: Shape) -> Shape:
        raise NotImplementedError

    def lifted(self) -> Self:
        """A 1-D operator as the 2-D one on a single row."""
        raise NotImplementedError

    def shape(self, *inputs: Shape) -> Shape:
        (shape,) = inputs
        positions = self.output_positions(self.positions(shape))
        if self.channels_first:
            return (shape[0], self.channels(shape[1]), *positions)
        return (shape[0], *positions, self.channels(shape[-1]))


@dataclass(frozen=True, eq=False)
class Opaque(Op):
    """A layer carried unchanged; only the writer of `format` understands `payload`.

    `table_rows` is set where the layer takes its input as indices into a table.
    """

    format: str
    type_name: str
    payload: Any
    weight_count: int = 0
    table_rows: int | None = None
    reason: str = "not supported"

    @property
    def kind(self) -> str:
        return self.type_name

    @property
    def parameters(self) -> int:
        return self.weight_count

    def multiply_adds(self, site: Site) -> int | None:
        return None

    def forward(self, maps: Sequence[AffineMap], site: Site) -> AffineMap:
        raise Blocked("is carried unchanged")
