"""Puts together again the layers that exporters write as several operators.

Each rule looks back from the last node of an idiom and turns that node into the whole layer.
The nodes that it skips are then unused, and drop out.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from edgeopt.graph import FUNCTIONS, AffineMap, Blocked, Expression, Graph, Node, ops
from edgeopt.graph.functions import op as pattern
from edgeopt.graph.ops.elementwise import clamp_of
from edgeopt.passes.patterns import Bindings, match

# A pattern in "x", and what gives the layer for one of its matches, or None to leave it.
Idiom = tuple[Expression, Callable[[Bindings], ops.Op | None]]
_UNBOUNDED = float(np.finfo(np.float32).max)


def fuse_idioms(graph: Graph, own: Sequence[Idiom] = ()) -> Graph:
    """`own` are a reader's further idioms, such as those made of operators that it carries."""
    graph = graph.rewritten()
    rows: list[Idiom] = []
    for name, row in FUNCTIONS.items():
        rows += [(idiom, partial(_activation, name)) for idiom in row.idioms]
    for node in graph:
        if isinstance(node.op, ops.Affine) and _became_bias(graph, node, node.op):
            continue
        _join(graph, node)
        for idiom, make in (*rows, _PRELU, *own):
            for found in match(idiom, node.output, {}):
                if layer := make(found):
                    node.op, node.inputs = layer, [found["x"]]
                    break
    return graph.rewritten()


def _activation(function: str, found: Bindings) -> ops.Activation | None:
    alpha = np.asarray(found.get("alpha", FUNCTIONS[function].alpha))
    return ops.Activation(function, alpha.item()) if alpha.size == 1 else None


_MIRRORED = pattern.relu(pattern.Affine("x", scale=-1, shift=0))
_PRELU: Idiom = (
    pattern.Add(pattern.relu("x"), pattern.Affine(_MIRRORED, scale="negated", shift=0)),
    lambda found: ops.Activation("prelu", slopes=-found["negated"]),
)


def clip(low: float, high: float) -> ops.Activation:
    bounds = (max(low, -_UNBOUNDED), min(high, _UNBOUNDED))
    if bounds == (0, _UNBOUNDED):
        return ops.Activation("relu")
    return ops.Activation("clip", bounds=bounds)


def _became_bias(graph: Graph, node: Node, op: ops.Affine) -> bool:
    """An Add straight after a MatMul or Conv that has no bias of its own."""
    if op.role != "arithmetic" or op.map.scales:
        return False
    change, tensor = op.map, node.input
    try:
        while (before := tensor.producer) and graph.only_reader(tensor):
            if isinstance(before.op, ops.Linear):
                weights = before.op.weights
                if weights.bias.any() or change.shift.size != weights.outputs:
                    return False
                before.op = before.op.absorb_output(change)
                graph.bypass(node)
                return True
            if not isinstance(before.op, ops.Reshape | ops.Transpose):
                break
            (change,), tensor = before.op.backward(change, before.site), before.input
    except Blocked:
        pass
    return False


def _join(graph: Graph, node: Node) -> None:
    """Two steps of one BN, normaliser, clip or upsampling. The first gives the name."""
    before = node.input.producer if len(node.inputs) == 1 else None
    if not before or not graph.only_reader(node.input):
        return
    first, second = before.op, node.op
    joined: ops.Op | None = None
    if isinstance(first, ops.Affine) and isinstance(second, ops.Affine):
        joined = _joined_affines(first, second)
    elif isinstance(first, ops.Upsample) and isinstance(second, ops.Upsample):
        if first.method == second.method == "nearest":
            joined = ops.Upsample(tuple(np.multiply(first.factors, second.factors).tolist()))
    elif (outer := clamp_of(second)) and (inner := clamp_of(first)):
        low, high = max(outer[0], inner[0]), min(outer[1], inner[1])
        joined = clip(low, high) if low <= high else None
    if joined:
        node.name, node.op, node.inputs = before.name, joined, [before.input]


def _joined_affines(first: ops.Affine, second: ops.Affine) -> ops.Affine | None:
    """`x * s + t`, `(x - mean) / deviation`, and that followed by `* gamma + beta`."""
    if first.role == "batch_norm" or second.role != "arithmetic" or second.map.cost != 1:
        return None
    both = first.map.then(second.map)
    per_channel = bool(first.map.axes) and first.map.axes == second.map.axes
    if first.role == "normaliser":
        role = "batch_norm" if second.map.shifts else first.role
        return replace(first, map=both, role=role) if per_channel else None
    if not first.map.shifts and second.map.shifts:
        return ops.Affine(both, "batch_norm" if per_channel else "arithmetic")
    if per_channel and not first.map.scales and second.map.scales and second.scale.all():
        typical = AffineMap(1 / second.scale, -first.shift)
        return ops.Affine(both, "normaliser", typical)
    return None
