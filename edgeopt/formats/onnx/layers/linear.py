"""Gemm, MatMul and the convolutions. Kernels stay views of the source's arrays."""

import math

import numpy as np

from edgeopt.formats.limits import MOST_ELEMENTS
from edgeopt.formats.onnx.layers.reading import (
    Reading,
    channels_last,
    declared_window,
    image,
    reads,
    sliding_window,
)
from edgeopt.formats.onnx.values import Call, require
from edgeopt.graph.maps import Map, fits
from edgeopt.graph.ops import Add, Conv, ConvTranspose, Dense, Weights
from edgeopt.graph.window import Pads, Window


def _dense(call: Call, transposed: bool = False) -> Dense:
    source, kernel = call.data(), call.weights(1)
    kernel = kernel.T if transposed else kernel
    require(source.rank > 1 and kernel.ndim == 2 and source.shape[-1] in (None, len(kernel)))
    return Dense(Weights.of(kernel, None))


@reads("MatMul")
def _matmul(call: Call) -> Reading:
    return Reading([call.data()], [_dense(call)])


@reads("Gemm")
def _gemm(call: Call) -> Reading:
    require(not call.attribute("transA"))
    dense = _dense(call, call.attribute("transB"))
    alpha, beta = call.attribute("alpha", 1.0), call.attribute("beta", 1.0)
    if call.given(2) and call.operand(2).constant is None:
        require(beta == 1 and call.data(2).rank == 2)
        return Reading(
            [call.data(), call.data(2)], [dense.absorb_output(Map.of(alpha, 0, 2)), Add()]
        )
    bias = call.weights(2, 0.0).astype(np.float64)
    require(fits(bias.shape, (1, dense.weights.outputs)))
    return Reading([call.data()], [dense.absorb_output(Map.of(alpha, beta * bias, 2))])


def _kernel(call: Call) -> tuple[np.ndarray, int]:
    kernel, groups = call.weights(1), call.attribute("group", 1)
    require(kernel.ndim == image(call).rank and groups > 0 and len(kernel) % groups == 0)
    return kernel, groups


def _weights(call: Call, kernel: np.ndarray, groups: int) -> Weights:
    inputs, outputs = kernel.shape[-2] * groups, kernel.shape[-1]
    bias = call.weights(2, np.zeros(outputs))
    if call.operand().shape[1] not in (None, inputs) or bias.shape != (outputs,):
        raise call.unusable("its weights do not fit its channels.")
    return Weights.of(kernel, bias, groups)


@reads("Conv")
def _conv(call: Call) -> Reading:
    kernel, groups = _kernel(call)
    weights = _weights(call, np.moveaxis(kernel, (0, 1), (-1, -2)), groups)
    return channels_last(image(call), Conv(weights, sliding_window(call, kernel.shape[2:])))


@reads("ConvTranspose")
def _conv_transpose(call: Call) -> Reading:
    kernel, groups = _kernel(call)
    size, per_group = kernel.shape[2:], len(kernel) // groups
    window = declared_window(call, size)
    crops = _crops(call, window)
    stamp = (span - min(a, 0) - min(b, 0) for span, (a, b) in zip(window.spans, crops, strict=True))
    require(math.prod(stamp) * math.prod(kernel.shape[:2]) <= MOST_ELEMENTS)
    grouped = kernel.reshape(groups, per_group, -1, *size)
    kernel = np.moveaxis(grouped, (0, 1, 2), (-2, -3, -1)).reshape(*size, per_group, -1)
    op = ConvTranspose.of(_weights(call, kernel, groups), window.with_pads(crops))
    return channels_last(image(call), op)


def _crops(call: Call, window: Window) -> Pads:
    assert window.pads is not None
    extent, rule = call.operand().shape[2:], call.attribute("auto_pad", "NOTSET")
    extra = call.attribute("output_padding", [0] * len(extent))
    wanted = call.attribute("output_shape")
    require(rule in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER") and len(extra) == len(extent))
    crops = []
    for axis, (before, after) in enumerate(window.pads):
        span, stride, length = window.spans[axis] + extra[axis], window.strides[axis], extent[axis]
        if wanted or rule.startswith("SAME"):
            total = span - stride
            if wanted:
                require(length and len(wanted) == len(extent))
                total += (length or 0) * stride - wanted[axis]
            require(total >= 0)
            before = total // 2 if rule == "SAME_UPPER" else total - total // 2
            after = total - before
        crops.append((before, after - extra[axis]))
    return tuple(crops)
