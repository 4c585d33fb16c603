"""Marks the kernels that can be stored in float16."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from edgeopt.graph.graph import Graph, Node, Tensor
from edgeopt.graph.ops import Linear, Weights

_HALF = np.finfo(np.float16)


def halve(graph: Graph, kept: Collection[Node]) -> tuple[Graph, list[str]]:
    """Also gives the layers that stay float32: `kept`, and those that float16 cannot hold."""
    whole: list[str] = []

    def rule(new: Graph, node: Node, inputs: list[Tensor]) -> Tensor | None:
        if not isinstance(node.op, Linear):
            return None
        if node in kept or not _fits(node.op.weights):
            whole.append(str(node))
            return None
        return new.add(
            node.name, replace(node.op, weights=replace(node.op.weights, half=True)), *inputs
        )

    return graph.rewritten(rule), whole


def _fits(weights: Weights) -> bool:
    """No weight overflows, and no input or output was scaled down until all its weights underflow.

    Weights that were that small in the source carry nothing, so they do not count.
    """
    folded, source = (
        np.abs(k).reshape(-1, *k.shape[-2:]) for k in (weights.kernel(), weights.source)
    )
    sunk = (
        (folded.max(axes) < _HALF.smallest_normal) & (source.max(axes) > 1e-3) & folded.any(axes)
        for axes in ((0, 1), (0, 2))
    )
    return bool(folded.max() <= _HALF.max) and not any(each.any() for each in sunk)
