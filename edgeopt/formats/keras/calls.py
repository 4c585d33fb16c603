"""One call of a Keras layer or operation, as the reader sees it and as the writer replays it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import keras

from edgeopt.formats.source import require
from edgeopt.graph import Graph, Origin, Tensor
from edgeopt.graph.ops import Op, Transpose


@dataclass(frozen=True)
class CarriedCall:
    """`arguments` is (args, kwargs), with a `Tensor` standing in for each input."""

    operation: keras.Operation
    arguments: tuple[Any, dict[str, Any]]

    def bound(self, inputs: Sequence[Any]) -> tuple[Any, dict[str, Any]]:
        remaining = iter(inputs)
        return keras.tree.map_structure(
            lambda leaf: next(remaining) if isinstance(leaf, Tensor) else leaf, self.arguments
        )


@dataclass(frozen=True)
class KerasOrigin(Origin):
    """The model's name, and its inputs' and outputs' nesting with their names as leaves."""

    format = "keras"
    name: str = "model"
    inputs: Any = None
    outputs: Any = None


@dataclass(frozen=True)
class Call:
    """`args` hold graph tensors in place of Keras ones."""

    graph: Graph
    name: str
    layer: Any
    args: Sequence[Any]
    kwargs: dict[str, Any] = field(default_factory=dict)

    @property
    def input(self) -> Tensor:
        tensor, *rest = keras.tree.flatten(self.args)
        require(isinstance(tensor, Tensor) and not rest)
        return tensor

    def add(self, op: Op, *inputs: Tensor, suffix: str = "") -> Tensor:
        return self.graph.add(self.name + suffix, op, *(inputs or [self.input]))

    def axis(self, axis: int, rank: int | None = None) -> int:
        """A non-negative axis, other than the batch."""
        axis %= rank or self.input.rank
        require(axis != 0)
        return axis

    def channels_last(self, read: Callable[[Call], Tensor]) -> Tensor:
        """Reads a layer that has a `data_format` as if that were channels last."""
        if getattr(self.layer, "data_format", None) != "channels_first" or self.input.rank < 3:
            return read(self)
        moved = self.add(Transpose.channels_last(self.input.rank), suffix="/to_last")
        result = read(replace(self, args=[moved]))
        if result.rank != moved.rank:
            return result
        return self.add(Transpose.channels_first(result.rank), result, suffix="/to_first")
