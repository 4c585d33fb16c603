"""TFLite and Keras pad "same" or not at all, so any other padding becomes an operator."""

from dataclasses import replace

import numpy as np

from edgeopt.errors import UnsupportedError
from edgeopt.graph.graph import Graph, Node
from edgeopt.graph.maps import Map
from edgeopt.graph.ops import Activation, Affine, Conv, ConvTranspose, Op, Pad, Pool, Slice, Weights
from edgeopt.graph.window import Window


def lower_padding(graph: Graph, *, keep_same: bool = True) -> Graph:
    def steps(node: Node) -> list[tuple[str, Op]]:
        op = node.op
        if isinstance(op, ConvTranspose):
            return _transposed_steps(op)
        if not isinstance(op, Conv | Pool) or not op.window.padded:
            return []
        stays = keep_same and op.window.is_same(node.input.shape[1:-1])
        return [] if stays else _window_steps(node, op)

    return graph.expanded(steps)


def _window_steps(node: Node, op: Conv | Pool) -> list[tuple[str, Op]]:
    window, extent = op.window, node.input.shape[1:-1]
    assert window.pads is not None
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
            raise UnsupportedError(f"{node} needs a fixed size here; give --input-shape.")
        real = np.pad(np.ones(length), window.pads[axis])
        shares = np.lib.stride_tricks.sliding_window_view(real, window.size[axis]).mean(axis=1)
        correction = np.multiply.outer(correction, 1 / shares[:: window.strides[axis]])
    edges = Affine(Map.of(correction[..., None], 0, node.input.rank), "lowering")
    return [("/pad", pad), ("", valid), ("/edges", edges)]


def _transposed_steps(op: ConvTranspose) -> list[tuple[str, Op]]:
    """Also leaves no groups, and no kernel shorter than its stride: neither format has those."""
    weights, window = op.weights, op.window
    blocks = weights.kernel().reshape(
        *window.size, 1, -1, weights.groups, weights.outputs // weights.groups
    )
    kernel = blocks * np.eye(weights.groups, dtype=np.float32)[:, None, :, None]
    kernel = kernel.reshape(*window.size, weights.inputs, weights.outputs)
    short = [
        max(stride - size, 0) for size, stride in zip(window.size, window.strides, strict=True)
    ]
    kernel = np.pad(kernel, [*((0, zeros) for zeros in short), (0, 0), (0, 0)])
    crops = tuple((a, b + zeros) for (a, b), zeros in zip(op.crops, short, strict=True))
    whole = ConvTranspose(
        replace(Weights.of(kernel, weights.bias), half=weights.half),
        Window.valid(kernel.shape[:-2], window.strides),
    )
    if crops in (whole.crops, whole.window.same(window.strides).pads):
        return [("", replace(whole, window=whole.window.with_pads(crops)))]
    return [("", whole), ("/crop", Slice.cropping(((0, 0), *crops, (0, 0))))]
