"""Puts together again the layers that exporters write as several operators.

Each rule looks back from the last node of an idiom and turns that node into the whole layer.
The nodes that it skips are then unused, and drop out.
"""

from dataclasses import replace

import numpy as np

from edgeopt.formats.onnx.layers.unary import UNBOUNDED, clip, near
from edgeopt.graph.graph import Graph, Node, Tensor
from edgeopt.graph.maps import Blocked, Map
from edgeopt.graph.ops import (
    Activation,
    Add,
    Affine,
    Linear,
    Multiply,
    Op,
    Opaque,
    Reshape,
    Transpose,
    Upsample,
)

# The layer, and the tensor that it reads.
Found = tuple[Op, Tensor] | None


def recognise_idioms(graph: Graph) -> Graph:
    for node in graph:
        if isinstance(node.op, Affine) and _became_bias(graph, node, node.op):
            continue
        for rule in (_joined, _hard_sigmoid, _gated, _prelu, _elu):
            if found := rule(graph, node):
                node.op, node.inputs = found[0], [found[1]]
    return graph.rewritten()


def _became_bias(graph: Graph, node: Node, op: Affine) -> bool:
    """An Add straight after a MatMul or Conv that has no bias of its own."""
    if op.role != "arithmetic" or op.map.scales:
        return False
    change, tensor = op.map, node.input
    try:
        while (before := tensor.producer) and graph.only_reader(tensor):
            if isinstance(before.op, Linear):
                weights = before.op.weights
                if weights.bias.any() or change.shift.size != weights.outputs:
                    return False
                before.op = before.op.absorb_output(change)
                graph.bypass(node)
                return True
            if not isinstance(before.op, Reshape | Transpose):
                break
            (change,), tensor = before.op.backward(change, before.site), before.input
    except Blocked:
        pass
    return False


def _joined(graph: Graph, node: Node) -> Found:
    """Two steps of one BN, normaliser, clip or upsampling. The first gives the name."""
    before = node.input.producer if len(node.inputs) == 1 else None
    if not before or not graph.only_reader(node.input):
        return None
    first, second = before.op, node.op
    op: Op | None = None
    if isinstance(first, Affine) and isinstance(second, Affine):
        op = _joined_affines(first, second)
    elif isinstance(first, Upsample) and isinstance(second, Upsample):
        if first.method == second.method == "nearest":
            op = Upsample(tuple(a * b for a, b in zip(first.factors, second.factors, strict=True)))
    elif (outer := _bounds(second)) and (inner := _bounds(first)):
        low, high = max(outer[0], inner[0]), min(outer[1], inner[1])
        op = clip(low, high) if low <= high else None
    if not op:
        return None
    node.name = before.name
    return op, before.input


def _joined_affines(first: Affine, second: Affine) -> Affine | None:
    """`x * s + t`, `(x - mean) / deviation`, and that followed by `* gamma + beta`."""
    if first.role == "batch_norm" or second.role != "arithmetic" or second.map.cost != 1:
        return None
    both = first.map.then(second.map)
    per_channel = bool(first.map.axes) and first.map.axes == second.map.axes
    if first.role == "normaliser":
        role = "batch_norm" if second.map.shifts else first.role
        return replace(first, map=both, role=role) if per_channel else None
    if not first.map.shifts and second.map.shifts:
        return Affine(both, "batch_norm" if per_channel else "arithmetic")
    if per_channel and not first.map.scales and second.map.scales and second.map.scale.all():
        typical = Map(1 / second.map.scale, -first.map.shift)
        return Affine(both, "normaliser", typical)
    return None


def _bounds(op: Op) -> tuple[float, float] | None:
    if isinstance(op, Activation) and op.function in ("relu", "clip"):
        return op.bounds if op.function == "clip" else (0.0, UNBOUNDED)
    return None


def _operand(tensor: Tensor | None, kind: str) -> Tensor | None:
    """`x`, if `tensor` is `kind(x)`."""
    node = tensor.producer if tensor else None
    return node.input if node and node.op.kind == kind and len(node.inputs) == 1 else None


def _map(tensor: Tensor | None) -> Map | None:
    """The arithmetic that gives `tensor`."""
    op = tensor.producer.op if tensor and tensor.producer else None
    return op.map if isinstance(op, Affine) and op.role == "arithmetic" else None


def _before(tensor: Tensor | None, scale: float, shift: float) -> Tensor | None:
    """`x`, if `tensor` is `x * scale + shift`."""
    change = _map(tensor)
    matches = change and near(change.scale, scale) and near(change.shift, shift)
    return _operand(tensor, "Affine") if matches else None


def _pairs(tensor: Tensor | None, kind: type[Op]) -> list[tuple[Tensor, Tensor]]:
    """The operands of a sum or a product, both ways round."""
    node = tensor.producer if tensor else None
    if not node or not isinstance(node.op, kind) or node.op.kind == "Subtract":
        return []
    first, second = node.inputs
    return [(first, second), (second, first)]


def _ramp_input(tensor: Tensor | None) -> Tensor | None:
    """`x`, if `tensor` is `relu6(x + 3)`."""
    return _before(_operand(tensor, "relu6"), 1, 3)


def _hard_sigmoid(graph: Graph, node: Node) -> Found:
    """`relu6(x + 3) / 6` from Keras 3, or `clip(a x + 0.5, 0, 1)` from Keras 2."""
    if source := _ramp_input(_before(node.output, 1 / 6, 0)):
        return Activation("hard_sigmoid", 1 / 6), source
    if _bounds(node.op) == (0, 1) and (change := _map(node.input)) and not change.axes:
        alpha = change.scale.item()
        if source := _before(node.input, alpha, 0.5):
            return Activation("hard_sigmoid", alpha), source
    return None


def _gated(graph: Graph, node: Node) -> Found:
    """`x * sigmoid(x)`, `x * hard_sigmoid(x)` and `x * relu6(x + 3) / 6`."""
    for source, gate in _pairs(node.output, Multiply):
        if _operand(gate, "sigmoid") is source:
            return Activation("swish"), source
        if _operand(gate, "hard_sigmoid") is source and near(_alpha(gate), 1 / 6):
            return Activation("hard_swish"), source
    for source, gate in _pairs(_before(node.output, 1 / 6, 0), Multiply):
        if _ramp_input(gate) is source:
            return Activation("hard_swish"), source
    return None


def _alpha(activated: Tensor) -> float:
    assert activated.producer and isinstance(activated.producer.op, Activation)
    return activated.producer.op.alpha


def _prelu(graph: Graph, node: Node) -> Found:
    """`relu(x) + -slopes * relu(-x)`."""
    for positive, negative in _pairs(node.output, Add):
        source, change = _operand(positive, "relu"), _map(negative)
        mirrored = _before(_operand(_operand(negative, "Affine"), "relu"), -1, 0)
        if source and mirrored is source and change and not change.shifts:
            return Activation("prelu", slopes=-change.scale), source
    return None


def _elu(graph: Graph, node: Node) -> Found:
    """`where(x > 0, elu(x), alpha * elu(x))`, which tf2onnx writes with masks."""
    for condition, kept, scaled in _selections(node):
        source, change = _operand(kept, "elu"), _map(scaled)
        if not source or not change or change.axes or change.shifts or _alpha(kept) != 1:
            continue
        if _operand(_operand(scaled, "Affine"), "elu") is source is _tested(condition):
            assert scaled.producer
            if _alpha(scaled.producer.input) == 1:
                return Activation("elu", change.scale.item()), source
    return None


def _selections(node: Node) -> list[tuple[Tensor, Tensor, Tensor]]:
    """The ways to read `node` as (condition, where it holds, elsewhere)."""
    if node.op.kind == "Where" and len(node.inputs) == 3:
        return [(node.inputs[0], node.inputs[1], node.inputs[2])]
    return [
        (condition, chosen, other)
        for first, second in _pairs(node.output, Add)
        for mask, chosen in _pairs(first, Multiply)
        for inverse, other in _pairs(second, Multiply)
        if (condition := _operand(mask, "Cast"))
        and _operand(_operand(inverse, "Cast"), "Not") is condition
    ]


def _tested(condition: Tensor) -> Tensor | None:
    """`x`, if `condition` is `x > 0`."""
    source = _operand(condition, "Greater")
    if not source or not condition.producer or not isinstance(condition.producer.op, Opaque):
        return None
    carried = condition.producer.op.payload
    threshold = carried.constants.get(carried.node.input[1])
    zero = threshold is not None and not np.any(threshold) and condition.shape == source.shape
    return source if zero else None
