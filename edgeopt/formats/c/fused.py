"""Elementwise operators as C expressions on a value that is held in a register."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from edgeopt.formats.c.primitives import call
from edgeopt.formats.c.text import number
from edgeopt.formats.c.views import View
from edgeopt.graph import ops
from edgeopt.graph.graph import Node, Tensor

# Stores one of a node's constants under a word for what it is, and gives its view.
Store = Callable[[str, np.ndarray], View]


@dataclass(frozen=True)
class Fused:
    """`apply(width, value, *operands)` gives the expression."""

    apply: Callable[..., str]
    operands: list[View] = field(default_factory=list)


def fused(node: Node, value: Tensor, views: dict[Tensor, View], store: Store) -> Fused:
    """`node` as an operation on its input `value`; its other inputs are read through `views`."""
    op = node.op
    if isinstance(op, ops.Affine):
        return _affine(op, store)
    if isinstance(op, ops.Activation):
        return _activation(op, store)
    if isinstance(op, ops.Requantize):  # every load and store converts by itself
        return Fused(lambda _, value: value)
    sign = {"Add": "+", "Subtract": "-", "Multiply": "*"}[op.kind]
    left, right = (int(tensor is not value) for tensor in node.inputs)
    others = [views[tensor] for tensor in node.inputs if tensor is not value]
    return Fused(lambda _, *values: f"{values[left]} {sign} {values[right]}", others)


def _affine(op: ops.Affine, store: Store) -> Fused:
    if not op.map.shifts:
        return Fused(lambda _, a, scale: f"{a} * {scale}", [store("scale", op.map.scale)])
    if not op.map.scales:
        return Fused(lambda _, a, shift: f"{a} + {shift}", [store("shift", op.map.shift)])
    operands = [store("scale", op.map.scale), store("shift", op.map.shift)]
    return Fused(lambda width, *values: call("fma", width, *values), operands)


def _activation(op: ops.Activation, store: Store) -> Fused:
    if op.function == "prelu":
        slopes = store("slopes", op.slopes)
        return Fused(lambda width, *values: call("prelu", width, *values), [slopes])
    name = "prelu" if op.function == "leaky_relu" else op.function
    takes_alpha = op.function in ("leaky_relu", "elu", "hard_sigmoid")
    numbers = [number(each) for each in (op.bounds if name == "clip" else [op.alpha] * takes_alpha)]
    return Fused(lambda width, a: call(name, width, a, *(call("splat", width, n) for n in numbers)))
