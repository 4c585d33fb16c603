"""Pools, reductions and upsampling."""

from typing import Any

from edgeopt.formats.onnx.evaluation import sizes_in
from edgeopt.formats.onnx.layers.reading import Reading, channels_last, image, reads, sliding_window
from edgeopt.formats.onnx.values import Call, Carry, require
from edgeopt.graph.maps import Shape
from edgeopt.graph.ops import Op, Pad, Pool, Reduce, Upsample
from edgeopt.graph.ops.pooling import Statistic
from edgeopt.graph.window import Pads, Window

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


def _statistic(call: Call) -> Statistic:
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
        return channels_last(source, Pool(_statistic(call), window))
    pads, extent = window.pads, source.shape[2:]
    require(all(max(pad) < size for pad, size in zip(pads, window.size, strict=True)))
    overhang = _overhang(window, pads, extent) if ceil else [0] * len(extent)
    steps: list[Op] = []
    if counts_zeros and window.padded:
        steps, pads = [Pad(((0, 0), *pads, (0, 0)))], ((0, 0),) * len(extent)
    pads = tuple((a, b + more) for (a, b), more in zip(pads, overhang, strict=True))
    return channels_last(source, *steps, Pool(_statistic(call), window.with_pads(pads)))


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
    return Reading([source], [Reduce(_statistic(call), tuple(range(2, source.rank)), keep=True)])


@reads("ReduceMean", "ReduceMax")
def _reduce(call: Call) -> Reading:
    source = call.data()
    axes = call.attribute("axes") or call.integers(1, [])
    if call.attribute("noop_with_empty_axes") and not axes:
        return Reading([source], [])
    require(axes)
    axes = tuple(sorted({call.axis(axis) for axis in axes}))
    return Reading([source], [Reduce(_statistic(call), axes, bool(call.attribute("keepdims", 1)))])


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
        op = Upsample(positions)
    elif mode == "linear" and coordinates in _LINEAR:
        op = Upsample(positions, _LINEAR[coordinates])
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
