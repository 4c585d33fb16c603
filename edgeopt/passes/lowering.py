"""Rewrites what TFLite has no single operator for, in terms that its delegates all run.

    elu(x, a)       = prelu(elu(x, 1), a)            negative exactly where x is
    selu(x)         = scale * elu(x, alpha)          the scale then folds like any other
    hard_sigmoid(x) = relu6(6 a x + 3) / 6

PRELU stands in for a leaky ReLU of slope above 1, which the GPU delegate computes wrongly.
"""

from dataclasses import replace

import numpy as np

from edgeopt.errors import UnsupportedError
from edgeopt.graph.graph import Graph, Node, Tensor
from edgeopt.graph.maps import Map, constant
from edgeopt.graph.ops import (
    SELU_ALPHA,
    SELU_SCALE,
    Activation,
    Affine,
    Conv,
    Op,
    Pad,
    Pool,
)
from edgeopt.graph.window import Window
from edgeopt.passes.folding import fold


def lower_for_tflite(graph: Graph, *, keep_source: bool) -> Graph:
    lowered = graph.rewritten(_lowered)
    if any(isinstance(node.op, Affine) and node.op.role == "lowering" for node in lowered):
        return fold(lowered, keep_source=keep_source)[0]
    return lowered


def _lowered(graph: Graph, node: Node, inputs: list[Tensor]) -> Tensor | None:
    if isinstance(node.op, Activation):
        steps = _activation_steps(node.op, node.input.rank)
    elif isinstance(node.op, Conv | Pool):
        steps = _padding_steps(node, node.op)
    else:
        return None
    (tensor,) = inputs
    for suffix, op in steps:
        tensor = graph.add(node.name + suffix, op, tensor)
    return tensor


def _affine(scale: float | np.ndarray, shift: float, rank: int) -> Affine:
    return Affine(Map.of(scale, shift, rank), "lowering")


def _activation_steps(op: Activation, rank: int) -> list[tuple[str, Op]]:
    def negative_side(slope: float) -> Activation:
        return Activation("prelu", slopes=constant(slope, rank))

    elu = ("", Activation("elu"))
    if op.function == "selu":
        return [
            elu,
            ("/alpha", negative_side(SELU_ALPHA)),
            ("/scale", _affine(SELU_SCALE, 0, rank)),
        ]
    if op.function == "elu" and op.alpha != 1:
        return [elu, ("/alpha", negative_side(op.alpha))]
    if op.function == "leaky_relu" and not 0 < op.alpha <= 1:
        return [("", negative_side(op.alpha))]
    if op.function == "hard_sigmoid":
        stretch, shrink = _affine(6 * op.alpha, 3, rank), _affine(1 / 6, 0, rank)
        return [("/stretch", stretch), ("", Activation("clip")), ("/shrink", shrink)]
    return [("", op)]


def _padding_steps(node: Node, op: Conv | Pool) -> list[tuple[str, Op]]:
    """TFLite pads "same" or not at all, so any other padding becomes an operator."""
    window, extent = op.window, node.input.shape[1:-1]
    if window.pads is None or not window.padded or window.is_same(extent):
        return [("", op)]
    pad = Pad(((0, 0), *window.pads, (0, 0)))
    valid = replace(op, window=Window.valid(window.size, window.strides, window.dilations))
    if isinstance(op, Conv):
        return [("/pad", pad), ("", valid)]
    if op.statistic == "max":
        before = node.input.producer
        rectified = before and isinstance(before.op, Activation) and before.op.function == "relu"
        lowest = 0.0 if rectified else float(np.finfo(np.float32).min)
        return [("/pad", replace(pad, value=lowest)), ("", valid)]
    # The average now counts the zeros too; each position is scaled back by its share of them.
    correction = np.ones(())
    for axis, length in enumerate(extent):
        if length is None:
            raise UnsupportedError(f"{node} needs a fixed size in TFLite; give --input-shape.")
        real = np.pad(np.ones(length), window.pads[axis])
        shares = np.lib.stride_tricks.sliding_window_view(real, window.size[axis]).mean(axis=1)
        correction = np.multiply.outer(correction, 1 / shares[:: window.strides[axis]])
    edges = _affine(correction[..., None], 0, node.input.rank)
    return [("/pad", pad), ("", valid), ("/edges", edges)]
