"""Rewrites padded windows and unusual convolutions in the operators that a format has."""

from dataclasses import replace

import numpy as np

from edgeopt.errors import UnsupportedError
from edgeopt.graph import AffineMap, Graph, Node, Window, ops


def lower_padding(graph: Graph, *, keep_same: bool = True) -> Graph:
    """TFLite and Keras pad "same" or not at all, so any other padding becomes an operator."""

    def steps(node: Node) -> list[tuple[str, ops.Op]]:
        op = node.op
        if isinstance(op, ops.ConvTranspose):
            return _transposed_steps(op)
        if not isinstance(op, ops.Conv | ops.Pool) or not op.window.padded:
            return []
        stays = keep_same and op.window.is_same(node.input.shape[1:-1])
        return [] if stays else _window_steps(node, op)

    return graph.expanded(steps)


def _window_steps(node: Node, op: ops.Conv | ops.Pool) -> list[tuple[str, ops.Op]]:
    window, extent = op.window, node.input.shape[1:-1]
    assert window.pads is not None
    pad = ops.Pad(((0, 0), *window.pads, (0, 0)))
    valid = replace(op, window=Window.valid(window.size, window.strides, window.dilations))
    if isinstance(op, ops.Conv):
        return [("/pad", pad), ("", valid)]
    if op.statistic == "max":
        before = node.input.producer
        rectified = before and before.op.kind == "relu"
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
    edges = ops.Affine(AffineMap.of(correction[..., None], 0, node.input.rank), "lowering")
    return [("/pad", pad), ("", valid), ("/edges", edges)]


def _transposed_steps(op: ops.ConvTranspose) -> list[tuple[str, ops.Op]]:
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
    whole = ops.ConvTranspose(
        replace(ops.Weights.of(kernel, weights.bias), fp16=weights.fp16),
        Window.valid(kernel.shape[:-2], window.strides),
    )
    if crops in (whole.crops, whole.window.same(window.strides).pads):
        return [("", replace(whole, window=whole.window.with_pads(crops)))]
    return [("", whole), ("/crop", ops.Slice.cropping(((0, 0), *crops, (0, 0))))]


def lower_convolutions(graph: Graph) -> Graph:
    """Leaves only unpadded convolutions with one output a window. Sizes must be fixed, and 2-D.

    A transposed convolution of stride s is s plain ones whose outputs interleave, and a depthwise
    one with a multiplier is a plain depthwise one on repeated channels.
    """
    return lower_padding(lower_padding(graph).expanded(_steps), keep_same=False)


def _steps(node: Node) -> list[tuple[str, ops.Op]]:
    op = node.op
    if isinstance(op, ops.ConvTranspose):
        return _interleaved(node, op)
    if isinstance(op, ops.Conv) and op.depthwise and op.weights.outputs > op.weights.inputs:
        _, rows, columns, channels = (size or 0 for size in node.input.shape)
        outputs = op.weights.outputs
        weights = ops.Weights.of(op.weights.kernel(), op.weights.bias, outputs)
        return [
            ("/split", ops.Reshape((rows * columns, channels, 1))),
            ("/repeat", ops.Upsample((1, outputs // channels))),
            ("/join", ops.Reshape((rows, columns, outputs))),
            ("", replace(op, weights=weights)),
        ]
    return []


def _interleaved(node: Node, op: ops.ConvTranspose) -> list[tuple[str, ops.Op]]:
    """Output `s q + p` sums `input[q - m] * kernel[s m + p]` over m, for each phase p."""
    (down, across), kernel = op.window.strides, op.weights.kernel()
    height, width, inputs, outputs = kernel.shape
    span = (-(-height // down), -(-width // across))
    kernel = np.pad(kernel, [(0, -height % down), (0, -width % across), (0, 0), (0, 0)])
    phases = kernel.reshape(span[0], down, span[1], across, inputs, outputs)[::-1, :, ::-1]
    kernel = phases.transpose(0, 2, 4, 1, 3, 5).reshape(*span, inputs, -1)
    weights = ops.Weights.of(kernel, np.tile(op.weights.bias, down * across))
    rows, columns = (
        (size or 0) + n - 1 for size, n in zip(node.input.shape[1:3], span, strict=True)
    )
    kept = (
        slice(crop[0], crop[0] + (size or 0))
        for crop, size in zip(op.crops, node.output.shape[1:3], strict=True)
    )
    return [
        ("/pad", ops.Pad(((0, 0), *((n - 1, n - 1) for n in span), (0, 0)))),
        ("", ops.Conv(weights, Window.valid(span))),
        ("/phases", ops.Reshape((rows, columns, down, across * outputs))),
        ("/interleave", ops.Transpose((0, 1, 3, 2, 4))),
        ("/join", ops.Reshape((rows * down, columns * across, outputs))),
        ("/crop", ops.Slice((slice(None), *kept, slice(None)))),
    ]
