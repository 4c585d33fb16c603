"""Sizes that no model for a small device reaches, and that cost a bad file nothing to declare."""

import math

from edgeopt.errors import EdgeoptError
from edgeopt.graph.graph import Graph
from edgeopt.graph.maps import Shape
from edgeopt.graph.ops import Activation, Affine, Conv, ConvTranspose, Pad, Pool, Spatial, Transpose

MOST_ELEMENTS = 1 << 28  # of one tensor, for one sample
MOST_BATCH_ELEMENTS = 1 << 30  # of one tensor, for a fixed batch
MOST_NODES = 1_000_000  # once nested models and functions are unfolded


class BadModelError(EdgeoptError):
    """A model that should not even be run, unlike one that only cannot be exported."""


def refuse_if_huge(what: str, shape: Shape, *, batched: bool = True) -> None:
    """A free size counts as 1."""
    sizes = [max(size or 1, 1) for size in shape]
    if math.prod(sizes[batched:]) > MOST_ELEMENTS or math.prod(sizes) > MOST_BATCH_ELEMENTS:
        shown = "x".join(str(size or "?") for size in shape)
        raise BadModelError(
            f"{what} is {shown}, too large to run and verify; "
            "use smaller sizes, or copy the file again if it is damaged."
        )


def refuse_huge_tensors(graph: Graph) -> None:
    """Free sizes are followed from 1, so that padding and upsampling cannot hide behind them."""
    least = {tensor: tensor.shape for tensor in graph.inputs.values()}
    for name, tensor in graph.inputs.items():
        refuse_if_huge(f"input '{name}'", tensor.shape)
    for node in graph:
        least |= {tensor: tensor.shape for tensor in node.outputs}
        if isinstance(node.op, Activation | Affine | Pad | Spatial | Transpose):
            least[node.output] = node.op.shape(tuple(max(n or 1, 1) for n in least[node.input]))
        if isinstance(node.op, Conv | ConvTranspose | Pool):
            # The formats store these in 32 bits, and they need not show in any shape.
            steps = (*node.op.window.strides, *node.op.window.dilations)
            refuse_if_huge(f"a step of {node}", (max(steps),), batched=False)
        for tensor in node.outputs:
            refuse_if_huge(f"the output of {node}", least[tensor])


def not_finite(what: str) -> BadModelError:
    return BadModelError(
        f"{what} holds NaN or infinite weights, so its training diverged; "
        "use an earlier checkpoint."
    )


def bad_variance(what: str) -> BadModelError:
    return BadModelError(
        f"{what} has a variance that is not positive, even with epsilon, which gives NaN; "
        "use an earlier checkpoint."
    )
