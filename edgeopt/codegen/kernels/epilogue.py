"""The epilogue: what happens to each result between its sum and its store, still in a register."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from edgeopt.codegen.arena import View
from edgeopt.codegen.isa.primitives import call
from edgeopt.codegen.text import number
from edgeopt.graph import Node, Tensor, ops

# Stores one of a node's constants under a word for what it is, and gives its view.
Store = Callable[[str, np.ndarray], View]


@dataclass(frozen=True)
class Stage(ABC):
    """`operands` are read at the result's own position: a residual, or a constant."""

    operands: list[View]

    @abstractmethod
    def expression(self, width: int, *values: str) -> str:
        """`values` are the result so far, and then the operands."""


Epilogue = Sequence[Stage]


@dataclass(frozen=True)
class Binary(Stage):
    """`order` says which of the values stand on the left and on the right."""

    sign: str
    order: tuple[int, ...] = (0, 1)

    def expression(self, width: int, *values: str) -> str:
        return f" {self.sign} ".join(values[place] for place in self.order)


class MultiplyAdd(Stage):
    def expression(self, width: int, *values: str) -> str:
        return call("fma", width, *values)


@dataclass(frozen=True)
class Activate(Stage):
    """A row of `FUNCTIONS`. Its parameters are the operands, or else `scalars`."""

    function: str
    scalars: list[float]

    def expression(self, width: int, *values: str) -> str:
        return call(self.function, width, *values, *(splat(each, width) for each in self.scalars))


@dataclass(frozen=True)
class Quantize(Stage):
    """From real values to those of an int8 output. Its store rounds and saturates them."""

    multiplier: float
    zero_point: int

    def expression(self, width: int, *values: str) -> str:
        return scaled(values[0], self.multiplier, self.zero_point, width)


def stages_of(node: Node, value: Tensor, views: dict[Tensor, View], store: Store) -> list[Stage]:
    """`node` as work on its input `value`; its other inputs are read through `views`."""
    match op := node.op:
        case ops.Affine() if not op.map.shifts:
            return [Binary([store("scale", op.scale)], "*")]
        case ops.Affine() if not op.map.scales:
            return [Binary([store("shift", op.shift)], "+")]
        case ops.Affine():
            return [MultiplyAdd([store("scale", op.scale), store("shift", op.shift)])]
        case ops.Activation() if op.slopes.size:
            return [Activate([store("slopes", op.slopes)], op.function, [])]
        case ops.Activation():
            return [Activate([], op.function, list(op.arguments.values()))]
        case ops.Requantize():  # every load and store converts by itself
            return []
    sign = {"Add": "+", "Subtract": "-", "Multiply": "*"}[op.kind]
    others = [views[tensor] for tensor in node.inputs if tensor is not value]
    return [Binary(others, sign, tuple(int(tensor is not value) for tensor in node.inputs))]


def splat(value: float, width: int) -> str:
    return call("splat", width, number(value))


def scaled(value: str, slope: float, offset: float, width: int) -> str:
    if (slope, offset) == (1, 0):
        return value
    return call("fma", width, value, splat(slope, width), splat(offset, width))
