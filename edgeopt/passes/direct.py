"""Leaves only convolutions that read their input directly: unpadded, and one output a window.

A transposed convolution of stride s is s plain ones whose outputs interleave, and a depthwise one
with a multiplier is a plain depthwise one on repeated channels.
"""

from dataclasses import replace

import numpy as np

from edgeopt.graph.graph import Graph, Node
from edgeopt.graph.ops import (
    Conv,
    ConvTranspose,
    Op,
    Pad,
    Reshape,
    Slice,
    Transpose,
    Upsample,
    Weights,
)
from edgeopt.graph.window import Window
from edgeopt.passes.padding import lower_padding


def make_direct(graph: Graph) -> Graph:
    """Takes a graph of fixed sizes, laid out in two dimensions."""
    return lower_padding(lower_padding(graph).expanded(_steps), keep_same=False)


def _steps(node: Node) -> list[tuple[str, Op]]:
    op = node.op
    if isinstance(op, ConvTranspose):
        return _interleaved(node, op)
    if isinstance(op, Conv) and op.depthwise and op.weights.outputs > op.weights.inputs:
        _, rows, columns, channels = (size or 0 for size in node.input.shape)
        outputs = op.weights.outputs
        return [
            ("/split", Reshape((rows * columns, channels, 1))),
            ("/repeat", Upsample((1, outputs // channels))),
            ("/join", Reshape((rows, columns, outputs))),
            ("", replace(op, weights=Weights.of(op.weights.kernel(), op.weights.bias, outputs))),
        ]
    return []


def _interleaved(node: Node, op: ConvTranspose) -> list[tuple[str, Op]]:
    """Output `s q + p` sums `input[q - m] * kernel[s m + p]` over m, for each phase p."""
    (down, across), kernel = op.window.strides, op.weights.kernel()
    height, width, inputs, outputs = kernel.shape
    taps = (-(-height // down), -(-width // across))
    kernel = np.pad(kernel, [(0, -height % down), (0, -width % across), (0, 0), (0, 0)])
    phases = kernel.reshape(taps[0], down, taps[1], across, inputs, outputs)[::-1, :, ::-1]
    kernel = phases.transpose(0, 2, 4, 1, 3, 5).reshape(*taps, inputs, -1)
    weights = Weights.of(kernel, np.tile(op.weights.bias, down * across))
    rows, columns = (
        (size or 0) + n - 1 for size, n in zip(node.input.shape[1:3], taps, strict=True)
    )
    kept = (
        slice(crop[0], crop[0] + (size or 0))
        for crop, size in zip(op.crops, node.output.shape[1:3], strict=True)
    )
    return [
        ("/pad", Pad(((0, 0), *((n - 1, n - 1) for n in taps), (0, 0)))),
        ("", Conv(weights, Window.valid(taps))),
        ("/phases", Reshape((rows, columns, down, across * outputs))),
        ("/interleave", Transpose((0, 1, 3, 2, 4))),
        ("/join", Reshape((rows * down, columns * across, outputs))),
        ("/crop", Slice((slice(None), *kept, slice(None)))),
    ]
