"""Rewrites the activations that TFLite lacks, in terms that its delegates all run.

    elu(x, a)       = prelu(elu(x, 1), a)            negative exactly where x is
    selu(x)         = scale * elu(x, alpha)          the scale then folds like any other
    hard_sigmoid(x) = relu6(6 a x + 3) / 6

PRELU stands in for a leaky ReLU of slope above 1, which the GPU delegate computes wrongly.
"""

import numpy as np

from edgeopt.graph.graph import Graph
from edgeopt.graph.maps import Map, constant
from edgeopt.graph.ops import (
    SELU_ALPHA,
    SELU_SCALE,
    Activation,
    Affine,
    Op,
)


def lower_activations(graph: Graph) -> Graph:
    return graph.expanded(
        lambda node: (
            _activation_steps(node.op, node.input.rank)
            if isinstance(node.op, Activation) and not node.output.grid
            else []
        )
    )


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
    return []
