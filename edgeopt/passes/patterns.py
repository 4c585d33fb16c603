"""Finds an `Expression` in a graph.

An operator matches a node of that kind, with the operands of a sum or a product either way round.
A name matches any tensor or attribute, and the same one wherever it is repeated.
"""

from collections.abc import Iterator
from itertools import permutations
from typing import Any

import numpy as np

from edgeopt.graph import Expression, Tensor

Bindings = dict[str, Any]


def near(values: Any, wanted: Any) -> bool:
    """Equal but for float32's rounding."""
    return bool(np.all(np.abs(np.subtract(values, wanted)) <= 2e-7 * np.abs(wanted)))


def match(pattern: Expression | str, tensor: Tensor, bound: Bindings) -> Iterator[Bindings]:
    """Each way in which `pattern` gives `tensor`, as `bound` with the pattern's names added."""
    if isinstance(pattern, str):
        if bound.get(pattern, tensor) is tensor:
            yield bound | {pattern: tensor}
        return
    node = tensor.producer
    if not node or (node.op.kind, len(node.inputs)) != (pattern.operator, len(pattern.inputs)):
        return
    for name, wanted in pattern.attributes.items():
        value = getattr(node.op, name)
        if isinstance(wanted, str):
            bound = {wanted: value} | bound
            wanted = bound[wanted]
        if not near(value, wanted):
            return
    commutes = pattern.operator in ("Add", "Multiply")
    for operands in permutations(node.inputs) if commutes else [node.inputs]:
        ways = [bound]
        for part, operand in zip(pattern.inputs, operands, strict=True):
            ways = [more for way in ways for more in match(part, operand, way)]
        yield from ways
