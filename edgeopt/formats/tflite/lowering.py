"""Rewrites the operators that TFLite lacks, in terms that its delegates and TFLite Micro all run.

In float32:

    elu(x, a)        = prelu(elu(x, 1), a)          negative exactly where x is
    selu(x)          = scale * elu(x, alpha)        the scale then folds like any other
    hard_sigmoid(x)  = relu6(6 a x + 3) / 6

PRELU stands in for a leaky ReLU of slope above 1, which the GPU delegate computes wrongly. In int8:

    elu(x, a)        = leaky(elu(x, 1), a)
    leaky(x, a > 1)  = -a * leaky(-x, 1 / a)        the factor folds into the next weights
    hard_sigmoid(x)  = a x + 1/2                    quantized to the range 0 to 1
    hard_swish(x)    = x (x + 3) / 6                the sum quantized to the range 0 to 6

int8 PRELU would serve for the first two, but is not delegated; nor is int8 HARD_SWISH. The negation
is a MUL, because LiteRT's int8 NEG ignores the zero point.
"""

from dataclasses import replace

import numpy as np

from edgeopt.graph import (
    SELU_ALPHA,
    SELU_SCALE,
    AffineMap,
    Graph,
    Node,
    QuantParams,
    Tensor,
    Window,
    constant,
    ops,
)
from edgeopt.graph.ops.elementwise import clamp_of
from edgeopt.passes.fold_affine import fold_affine
from edgeopt.passes.lower_convolutions import lower_padding
from edgeopt.passes.propagate_layout import propagate_layout


def lowered(graph: Graph, *, fused: bool) -> Graph:
    integers = any(node.output.quant for node in graph)
    graph = graph.expanded(_float_steps)
    if any(isinstance(node.op, ops.Affine) and node.op.role == "lowering" for node in graph):
        graph, _ = fold_affine(graph, keep_source=not fused or integers)
    for rule in (_int8_activation, _absorbing_factors, _int8_affine) if integers else ():
        graph = graph.rewritten(rule)
    return propagate_layout(lower_padding(graph.rewritten()), only_2d=True, merge_pads=False)


def _times(factor: float, rank: int, shift: float = 0) -> ops.Affine:
    return ops.Affine(AffineMap.of(factor, shift, rank), "lowering")


def _slope(slope: float, rank: int) -> ops.Activation:
    return ops.Activation("prelu", slopes=constant(slope, rank))


def _float_steps(node: Node) -> list[tuple[str, ops.Op]]:
    op, rank, elu = node.op, node.output.rank, ("", ops.Activation("elu"))
    if not isinstance(op, ops.Activation) or node.output.quant:
        return []
    if op.function == "selu":
        return [elu, ("/alpha", _slope(SELU_ALPHA, rank)), ("/scale", _times(SELU_SCALE, rank))]
    if op.function == "elu" and op.alpha != 1:
        return [elu, ("/alpha", _slope(op.alpha, rank))]
    if op.function == "leaky_relu" and not 0 < op.alpha <= 1:
        return [("", _slope(op.alpha, rank))]
    if op.function == "hard_sigmoid":
        stretch, shrink = _times(6 * op.alpha, rank, 3), _times(1 / 6, rank)
        return [("/stretch", stretch), ("", ops.Activation("clip")), ("/shrink", shrink)]
    return []


def _int8_activation(graph: Graph, node: Node, inputs: list[Tensor]) -> Tensor | None:
    op, quant, name = node.op, node.output.quant, node.name
    if not isinstance(op, ops.Activation) or not quant:
        return None
    (tensor,) = inputs
    if op.function == "swish":
        sigmoid = ops.Activation("sigmoid")
        gate = graph.add(f"{name}/gate", sigmoid, tensor, quant=sigmoid.row.int8_output)
        return graph.add(name, ops.Multiply(), tensor, gate, quant=quant)
    if op.function == "hard_swish":
        shift = ops.Affine(AffineMap.of(1, 3, tensor.rank))
        gate = graph.add(f"{name}/gate", shift, tensor, quant=QuantParams.covering(0, 6))
        sixfold = graph.add(name, ops.Multiply(), tensor, gate, quant=quant.times(6))
        return graph.add(f"{name}/scale", _times(1 / 6, tensor.rank), sixfold, quant=quant)
    if op.function == "hard_sigmoid":
        line = ops.Affine(AffineMap.of(op.alpha, 0.5, tensor.rank))
        return graph.add(name, line, tensor, quant=quant)
    if clamp_of(op) and (tensor.quant != quant or op.kind == "clip"):
        # Saturation does the clipping. RELU6 itself would not requantize the values.
        return graph.add(name, ops.Requantize(quant), tensor)
    if op.function not in ("elu", "selu", "leaky_relu") or (op.function, op.alpha) == ("elu", 1):
        return None
    factor, slope = (SELU_SCALE, SELU_ALPHA) if op.function == "selu" else (1.0, op.alpha)
    if op.function != "leaky_relu":
        low = max(quant.low / factor / slope, -1) if slope > 0 else -1
        unit = QuantParams.covering(low, quant.high / factor)
        tensor, name = graph.add(name, ops.Activation("elu"), tensor, quant=unit), f"{name}/alpha"
    if slope <= 0:
        return graph.add(name, _slope(slope, tensor.rank), tensor, quant=quant)
    if slope <= 1:
        return graph.add(name, ops.Activation("leaky_relu", slope), tensor, quant=quant)
    assert tensor.quant
    factor *= -slope
    mirrored = tensor.quant.times(-1)
    tensor = graph.add(f"{name}/negate", _times(-1, tensor.rank), tensor, quant=mirrored)
    gentle = ops.Activation("leaky_relu", 1 / slope)
    tensor = graph.add(name, gentle, tensor, quant=quant.times(1 / factor))
    return graph.add(f"{name}/scale", _times(factor, tensor.rank), tensor, quant=quant)


def _absorbing_factors(graph: Graph, node: Node, inputs: list[Tensor]) -> Tensor | None:
    """Weights take over the factor ahead of them, past a reshape too."""
    if not isinstance(node.op, ops.Linear):
        return None
    (tensor,) = inputs
    reshaped = tensor.producer and isinstance(tensor.producer.op, ops.Reshape)
    before = tensor.producer.input.producer if reshaped and tensor.producer else tensor.producer
    if not (before and tensor.quant and isinstance(before.op, ops.Affine)):
        return None
    change = before.op.map
    if before.op.role != "lowering" or change.shifts or change.axes:
        return None
    unscaled = before.input
    if reshaped:
        unscaled = graph.add(f"{node.name}/reshape", ops.Reshape(tensor.shape[1:]), unscaled)
    op = node.op.absorb_input(AffineMap.of(change.scale.item(), 0, tensor.rank))
    return graph.add(node.name, op, unscaled, quant=node.output.quant)


def _int8_affine(graph: Graph, node: Node, inputs: list[Tensor]) -> Tensor | None:
    """A MUL's constant has one scale for all channels, so a depthwise kernel is more exact."""
    op, quant = node.op, node.output.quant
    if not isinstance(op, ops.Affine) or not quant or not op.map.scales:
        return None
    (tensor,), change = inputs, op.map
    channels, window = tensor.shape[-1] or 0, (1,) * (tensor.rank - 2)
    if len(window) in (1, 2) and change.axes == {tensor.rank - 1}:
        scale, shift = (np.broadcast_to(a.ravel(), channels) for a in (change.scale, change.shift))
        weights = ops.Weights.of(scale.reshape(*window, 1, channels), shift, channels)
        return graph.add(node.name, ops.Conv(weights, Window.valid(window)), tensor, quant=quant)
    # Beside a port, features can differ by any factor, so each becomes a channel of its own.
    sample = tensor.shape[1:]
    if change.scale.size > 1 and None not in sample and tensor.quant and _follows_a_port(node):
        sizes = [size or 0 for size in sample]
        scale, shift = (np.broadcast_to(a[0], sizes).ravel() for a in (change.scale, change.shift))
        # Where one step of the input spans the whole output many times over, nothing is left.
        heard = np.abs(scale) * tensor.quant.scale < 16 * (quant.high - quant.low)
        weights = ops.Weights.of((scale * heard).reshape(1, 1, 1, -1), shift * heard, len(scale))
        tensor = graph.add(f"{node.name}/features", ops.Reshape((1, 1, len(scale))), tensor)
        tensor = graph.add(node.name, ops.Conv(weights, Window.valid((1, 1))), tensor, quant=quant)
        return graph.add(f"{node.name}/restore", ops.Reshape(sample), tensor)
    if not change.shifts:
        return None
    between = QuantParams.covering(quant.low - change.shift.max(), quant.high - change.shift.min())
    if tensor.quant and change.scale.size == 1 and change.scale.item():
        between = tensor.quant.times(change.scale.item())
    scaling = replace(op, map=change.scale_only())
    tensor = graph.add(f"{node.name}/scale", scaling, tensor, quant=between)
    return graph.add(node.name, replace(op, map=change.shift_only()), tensor, quant=quant)


def _follows_a_port(node: Node) -> bool:
    before = node.input.producer
    return not before or (isinstance(before.op, ops.Affine) and _follows_a_port(before))
