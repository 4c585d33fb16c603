"""Gemm, MatMul, convolutions, pools and upsampling. Kernels stay views of the source's arrays."""

import math
from typing import Any

import numpy as np

from edgeopt.formats.onnx.inference import sizes_in
from edgeopt.formats.onnx.layers.reading import Reading, paired, reads
from edgeopt.formats.onnx.values import Call, Value
from edgeopt.formats.source import Carry, require
from edgeopt.graph import MOST_ELEMENTS, AffineMap, Pads, Shape, Window, fits, ops

# (coordinates, rounding) with which a whole factor simply repeats each pixel.
_REPEATING = {
    ("asymmetric", "floor"),
    ("half_pixel", "round_prefer_floor"),
    ("half_pixel", "round_prefer_ceil"),
}
_LINEAR: dict[str, Any] = {
    "half_pixel": "linear",
    "align_corners": "corners",
    "asymmetric": "asymmetric",
}
# These differ from half_pixel only at an output length of 1, or at fractional factors.
_HALF_PIXEL = ("pytorch_half_pixel", "half_pixel_symmetric")


def _dense(call: Call, transposed: bool = False) -> ops.Dense:
    source, kernel = call.data(), call.weights(1)
    kernel = kernel.T if transposed else kernel
    require(source.rank > 1 and kernel.ndim == 2 and source.shape[-1] in (None, len(kernel)))
    return ops.Dense(ops.Weights.of(kernel, None))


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
            [call.data(), call.data(2)], [dense.absorb_output(AffineMap.of(alpha, 0, 2)), ops.Add()]
        )
    bias = call.weights(2, 0.0).astype(np.float64)
    require(fits(bias.shape, (1, dense.weights.outputs)))
    return Reading([call.data()], [dense.absorb_output(AffineMap.of(alpha, beta * bias, 2))])


def _kernel(call: Call) -> tuple[np.ndarray, int]:
    kernel, groups = call.weights(1), call.attribute("group", 1)
    require(kernel.ndim == image(call).rank and groups > 0 and len(kernel) % groups == 0)
    return kernel, groups


def _weights(call: Call, kernel: np.ndarray, groups: int) -> ops.Weights:
    inputs, outputs = kernel.shape[-2] * groups, kernel.shape[-1]
    bias = call.weights(2, np.zeros(outputs))
    if call.operand().shape[1] not in (None, inputs) or bias.shape != (outputs,):
        raise call.unusable("its weights do not fit its channels.")
    return ops.Weights.of(kernel, bias, groups)


@reads("Conv")
def _conv(call: Call) -> Reading:
    kernel, groups = _kernel(call)
    weights = _weights(call, np.moveaxis(kernel, (0, 1), (-1, -2)), groups)
    return channels_last(image(call), ops.Conv(weights, sliding_window(call, kernel.shape[2:])))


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
    op = ops.ConvTranspose.of(_weights(call, kernel, groups), window.with_pads(crops))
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


def _statistic(call: Call) -> ops.Statistic:
    return "max" if "Max" in call.kind else "mean"


@reads("MaxPool", "AveragePool")
def _pool(call: Call) -> Reading:
    source = image(call)
    window = sliding_window(call, tuple(call.attribute("kernel_shape")))
    call.ignore("storage_order")  # of the indices, which are not read
    require(max(window.dilations) == 1)
    ceil, counts_zeros = call.attribute("ceil_mode"), call.attribute("count_include_pad")
    if window.pads is None:
        require(not counts_zeros)
        return channels_last(source, ops.Pool(_statistic(call), window))
    pads, extent = window.pads, source.shape[2:]
    require(all(max(pad) < size for pad, size in zip(pads, window.size, strict=True)))
    overhang = _overhang(window, pads, extent) if ceil else [0] * len(extent)
    steps: list[ops.Op] = []
    if counts_zeros and window.padded:
        steps, pads = [ops.Pad(((0, 0), *pads, (0, 0)))], ((0, 0),) * len(extent)
    pads = tuple((a, b + more) for (a, b), more in zip(pads, overhang, strict=True))
    return channels_last(source, *steps, ops.Pool(_statistic(call), window.with_pads(pads)))


def _overhang(window: Window, pads: Pads, extent: Shape) -> list[int]:
    """How far the extra window of `ceil_mode` reaches past the padding."""
    overhang = []
    for length, size, stride, pad in zip(extent, window.size, window.strides, pads, strict=True):
        require(length or stride == 1)
        more = -((length or 0) + sum(pad) - size) % stride
        # A window that would start past the last real element is dropped.
        overhang.append(more if pad[1] + more < size else 0)
    return overhang


@reads("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(call: Call) -> Reading:
    source = call.data()
    require(source.rank > 2)
    return Reading(
        [source], [ops.Reduce(_statistic(call), tuple(range(2, source.rank)), keep=True)]
    )


@reads("ReduceMean", "ReduceMax")
def _reduce(call: Call) -> Reading:
    source = call.data()
    axes = call.attribute("axes") or call.integers(1, [])
    if call.attribute("noop_with_empty_axes") and not axes:
        return Reading([source], [])
    require(axes)
    axes = tuple(sorted({call.axis(axis) for axis in axes}))
    return Reading(
        [source], [ops.Reduce(_statistic(call), axes, bool(call.attribute("keepdims", 1)))]
    )


@reads("Resize")
def _resize(call: Call) -> Reading:
    source, factors = image(call), _factors(call)
    mode = call.attribute("mode", "nearest")
    rounding = call.attribute("nearest_mode", "round_prefer_floor")
    coordinates = call.attribute("coordinate_transformation_mode", "half_pixel")
    coordinates = "half_pixel" if coordinates in _HALF_PIXEL else coordinates
    call.ignore("cubic_coeff_a", "extrapolation_value")
    first = factors[1] == 1
    require(factors[0] == 1 and (first or factors[-1] == 1))
    positions = tuple(factors[2:] if first else factors[1:-1])
    if mode == "nearest" and (coordinates, rounding) in _REPEATING:
        op = ops.Upsample(positions)
    elif mode == "linear" and coordinates in _LINEAR:
        op = ops.Upsample(positions, _LINEAR[coordinates])
    else:
        raise Carry
    return channels_last(source, op) if first else Reading([source], [op])


def _factors(call: Call) -> list[int]:
    dims = call.operand().known_dims()
    axes = call.attribute("axes", range(len(dims)))
    require(all(-len(dims) <= axis < len(dims) for axis in axes))
    scales = call.constant(2, []).ravel().tolist()
    if not scales:
        sizes = sizes_in(call.operand(3))
        if sizes is None:
            raise Carry
        for old, new in zip((dims[axis] for axis in axes), sizes.flat, strict=False):
            require(old == new or (isinstance(old, int) and isinstance(new, int)))
            scales.append(1.0 if old == new else new / old)
    require(len(scales) == len(axes) and all(s >= 1 and float(s).is_integer() for s in scales))
    factors = [1] * len(dims)
    for axis, scale in zip(axes, scales, strict=True):
        factors[axis] = int(scale)
    return factors


def image(call: Call) -> Value:
    """The input of a spatial operator, in one or two dimensions."""
    source = call.data()
    require(source.rank in (3, 4))
    return source


def channels_last(source: Value, *steps: ops.Op) -> Reading:
    rank = source.rank
    return Reading(
        [source], [ops.Transpose.channels_last(rank), *steps, ops.Transpose.channels_first(rank)]
    )


def declared_window(call: Call, size: tuple[int, ...]) -> Window:
    """The window with its explicit pads."""
    window = Window.valid(size, call.attribute("strides"), call.attribute("dilations"))
    pads = call.attribute("pads", [0, 0] * len(size))
    require(tuple(call.attribute("kernel_shape", size)) == size)
    require(len(size) == len(window.strides) == len(window.dilations) == len(pads) / 2)
    require(min(*size, *window.strides, *window.dilations) > 0)
    return window.with_pads(paired(pads))


def sliding_window(call: Call, size: tuple[int, ...]) -> Window:
    """The window of a Conv or a pool."""
    window, rule = declared_window(call, size), call.attribute("auto_pad", "NOTSET")
    require(len(size) == call.operand().rank - 2 and min(call.attribute("pads", [0])) >= 0)
    require(rule == "NOTSET" or not window.padded)
    if rule in ("NOTSET", "VALID"):
        return window
    window = window.same(call.operand().shape[2:])
    if rule == "SAME_UPPER":
        return window
    if rule == "SAME_LOWER" and window.pads is not None:
        return window.with_pads(tuple((after, before) for before, after in window.pads))
    raise Carry
