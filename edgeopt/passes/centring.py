"""Keeps a large mean's subtraction ahead of everything else.

`(x - 1e6) / 1` is exact in float32; `x * w - 1e6 * w` is not. Raw inputs carry no rounding error
yet, so that loss would be ours. Past the first weights the source has already suffered it.
"""

import numpy as np

from edgeopt.graph.graph import Graph, Node, Tensor
from edgeopt.graph.maps import Map
from edgeopt.graph.ops import Affine, Linear

# A folded sum errs by about 6e-8 times the norm of the shifts: this stays under a third of 1e-4.
_LARGEST_SHIFT_NORM = 500


def keep_large_subtractions(graph: Graph) -> Graph:
    raw = set(graph.inputs.values())
    for node in graph:
        if not isinstance(node.op, Linear) and raw.intersection(node.inputs):
            raw.update(node.outputs)

    def split(new: Graph, node: Node, inputs: list[Tensor]) -> Tensor | None:
        op = node.op
        if not isinstance(op, Affine) or node.input not in raw:
            return None
        scale, shift, rank = op.map.scale, op.map.shift, op.map.rank
        features = np.broadcast_to(shift, (*shift.shape[:-1], node.input.shape[-1] or 1))
        if np.linalg.norm(features) <= _LARGEST_SHIFT_NORM:
            return None
        mean = op.expects.shift if op.expects else -shift / np.where(scale == 0, np.inf, scale)
        mean = mean.astype(np.float32).astype(np.float64)
        if not mean.any():
            return None
        centred = new.add(f"{node.name}/mean", Affine(Map.of(1, -mean, rank), "centring"), *inputs)
        rest = Map.of(scale, shift + mean * scale, rank)
        return new.add(node.name, Affine(rest, op.role, None, op.gives), centred)

    return graph.rewritten(split)
