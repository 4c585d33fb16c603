"""Keras layers -> operators. Each entry lists the options that its reader accounts for."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import keras
import numpy as np
from keras import activations, layers

from edgeopt.formats.keras.calls import Call
from edgeopt.formats.keras.keras2.layers import (
    AsymmetricUpSampling2D,
    CausalSeparableConv1D,
    MultiAxisBatchNormalization,
    keras2_hard_sigmoid,
)
from edgeopt.formats.source import refuse_if_huge, require
from edgeopt.graph import FUNCTIONS, AffineMap, Tensor, Window, along, constant, fits, ops

Reader = Callable[[Call], Tensor]
READERS: dict[type, tuple[Reader, frozenset[str]]] = {}

NAMED_ACTIVATIONS = {
    row.keras: ops.Activation(name, row.alpha) for name, row in FUNCTIONS.items() if row.keras
}
ACTIVATIONS = {activations.get(name): op for name, op in NAMED_ACTIVATIONS.items()}
ACTIVATIONS[keras2_hard_sigmoid] = ops.Activation("hard_sigmoid", 0.2)
_CONV_OPTIONS = (
    "filters kernel_size strides padding data_format dilation_rate groups depth_multiplier "
    "activation use_bias"
)


def reads(*types: type, options: str = "") -> Callable[[Reader], Reader]:
    def register(reader: Reader) -> Reader:
        READERS.update(dict.fromkeys(types, (reader, frozenset(options.split()))))
        return reader

    return register


def array(variable: Any, dtype: type = np.float64) -> np.ndarray:
    """Shares TensorFlow's buffer where the type already fits, so kernels are not held twice."""
    return np.asarray(keras.ops.convert_to_tensor(variable), dtype)


def _weights(layer: Any, kernel: np.ndarray, groups: int = 1) -> ops.Weights:
    return ops.Weights.of(kernel, array(layer.bias) if layer.use_bias else None, groups)


@reads(layers.Dense, options="units activation use_bias")
def _dense(call: Call) -> Tensor:
    return call.add(ops.Dense(_weights(call.layer, array(call.layer.kernel, np.float32))))


def _window(call: Call, size: tuple[int, ...]) -> Window:
    layer = call.layer
    window = Window.valid(size, layer.strides, getattr(layer, "dilation_rate", None))
    if layer.padding == "causal" or isinstance(layer, CausalSeparableConv1D):
        return window.with_pads(((window.spans[0] - 1, 0),))
    return window.same(call.input.shape[1:-1]) if layer.padding == "same" else window


@reads(layers.Conv1D, layers.Conv2D, options=_CONV_OPTIONS)
def _conv(call: Call) -> Tensor:
    weights = _weights(call.layer, array(call.layer.kernel, np.float32), call.layer.groups)
    return call.add(ops.Conv(weights, _window(call, call.layer.kernel_size)))


def _per_channel(variable: Any) -> tuple[np.ndarray, int]:
    """A depthwise kernel as a grouped one, and its number of groups."""
    kernel = array(variable, np.float32)
    return kernel.reshape(*kernel.shape[:-2], 1, -1), kernel.shape[-2]


@reads(layers.DepthwiseConv1D, layers.DepthwiseConv2D, options=_CONV_OPTIONS)
def _depthwise(call: Call) -> Tensor:
    weights = _weights(call.layer, *_per_channel(call.layer.kernel))
    return call.add(ops.Conv(weights, _window(call, call.layer.kernel_size)))


@reads(CausalSeparableConv1D, layers.SeparableConv1D, layers.SeparableConv2D, options=_CONV_OPTIONS)
def _separable(call: Call) -> Tensor:
    layer = call.layer
    kernel, groups = _per_channel(layer.depthwise_kernel)
    depthwise = ops.Conv(ops.Weights.of(kernel, None, groups), _window(call, layer.kernel_size))
    mixing = array(layer.pointwise_kernel, np.float32)
    pointwise = ops.Conv(_weights(layer, mixing), Window.valid(mixing.shape[:-2]))
    return call.add(pointwise, call.add(depthwise, suffix="/depthwise"))


@reads(layers.Conv1DTranspose, layers.Conv2DTranspose, options=_CONV_OPTIONS + " output_padding")
def _conv_transpose(call: Call) -> Tensor:
    layer = call.layer
    window = Window.valid(layer.kernel_size, layer.strides, layer.dilation_rate)
    # The crops do not depend on the size, so Keras is asked about any one size.
    probe, rank = 8, call.input.rank
    sizes = layer.compute_output_shape((1, *[probe] * (rank - 1)))
    crops, channels_first = [], layer.data_format == "channels_first"
    for axis, size in enumerate(sizes[2:] if channels_first else sizes[1:-1]):
        excess = (probe - 1) * window.strides[axis] + window.spans[axis] - size
        before = max(excess, 0) // 2 if layer.padding == "same" else 0
        crops.append((before, excess - before))
    stamp = (*window.spans, *layer.kernel.shape[-2:])
    refuse_if_huge(f"the dilated kernel of layer '{call.name}'", stamp, batched=False)
    weights = _weights(layer, array(layer.kernel, np.float32).swapaxes(-1, -2))
    return call.add(ops.ConvTranspose.of(weights, window.with_pads(tuple(crops))))


@reads(
    layers.BatchNormalization,
    MultiAxisBatchNormalization,
    options="axis momentum epsilon center scale synchronized renorm renorm_clipping "
    "renorm_momentum",
)
def _batch_norm(call: Call) -> Tensor:
    layer, rank = call.layer, call.input.rank
    axes = tuple(call.axis(axis) for axis in np.atleast_1d(layer.axis))

    def spread(variable: Any) -> np.ndarray:
        values = array(variable)
        return values if values.ndim == rank else along(values, axes, rank)

    deviation = np.sqrt(spread(layer.moving_variance) + layer.epsilon)
    gamma = spread(layer.gamma) if layer.scale else 1.0
    beta = spread(layer.beta) if layer.center else 0.0
    mean = spread(layer.moving_mean)
    return call.add(ops.Affine.standardising("batch_norm", mean, deviation, gamma, beta))


@reads(layers.Normalization, options="axis invert mean variance")
def _normalization(call: Call) -> Tensor:
    layer, rank = call.layer, call.input.rank
    mean = constant(array(layer.mean), rank)
    deviation = np.maximum(np.sqrt(constant(array(layer.variance), rank)), keras.config.epsilon())
    if layer.invert:
        return affine(call, call.input, deviation, mean, "normaliser")
    require(len(mean) == len(deviation) == 1)
    return call.add(ops.Affine.standardising("normaliser", mean, deviation))


def affine(call: Call, tensor: Tensor, scale: Any, shift: Any, role: Any = "arithmetic") -> Tensor:
    """A constant with infinities, such as a mask, cannot be folded."""
    sample = (1, *tensor.shape[1:])
    require(
        all(fits(np.shape(each), sample) and np.isfinite(each).all() for each in (scale, shift))
    )
    return call.add(ops.Affine(AffineMap.of(scale, shift, tensor.rank), role), tensor)


@reads(layers.Rescaling, options="scale offset")
def _rescaling(call: Call) -> Tensor:
    require(not np.ndim(call.layer.scale) or keras.config.image_data_format() == "channels_last")
    return affine(call, call.input, call.layer.scale, call.layer.offset, "normaliser")


@reads(
    layers.Identity,
    layers.Activation,
    layers.ActivityRegularization,
    layers.Dropout,
    layers.AlphaDropout,
    layers.GaussianDropout,
    layers.GaussianNoise,
    layers.SpatialDropout1D,
    layers.SpatialDropout2D,
    options="activation l1 l2 rate seed noise_shape stddev data_format",
)
@reads(
    layers.RandomBrightness,
    layers.RandomContrast,
    layers.RandomFlip,
    layers.RandomRotation,
    layers.RandomTranslation,
    layers.RandomZoom,
    options="factor height_factor width_factor value_range mode fill_mode fill_value "
    "interpolation seed data_format bounding_box_format",
)
def _identity(call: Call) -> Tensor:
    """Dropout and augmentation act only in training. The caller adds any inline activation."""
    return call.input


@reads(layers.ReLU, options="max_value negative_slope threshold")
def relu(call: Call) -> Tensor:
    layer = call.layer
    slope, top = float(layer.negative_slope), layer.max_value
    require(not layer.threshold and (not slope or top is None))
    if top is not None:
        return call.add(ops.Activation("clip", bounds=(0.0, float(top))))
    return call.add(ops.Activation("leaky_relu", slope) if slope else ops.Activation("relu"))


@reads(layers.LeakyReLU, options="negative_slope")
def leaky_relu(call: Call) -> Tensor:
    return call.add(ops.Activation("leaky_relu", float(call.layer.negative_slope)))


@reads(layers.ELU, options="alpha")
def elu(call: Call) -> Tensor:
    return call.add(ops.Activation("elu", float(call.layer.alpha)))


@reads(layers.PReLU, options="shared_axes")
def _prelu(call: Call) -> Tensor:
    slopes = constant(array(call.layer.alpha), call.input.rank)
    return call.add(ops.Activation("prelu", slopes=slopes))


@reads(layers.Softmax, options="axis")
def softmax(call: Call) -> Tensor:
    axes = np.atleast_1d(call.layer.axis).tolist()
    require(len(axes) == 1 and None not in axes)
    return call.add(ops.Softmax(call.axis(axes[0])))


def _statistic(layer: Any) -> Any:
    return "max" if "Max" in type(layer).__name__ else "mean"


@reads(
    layers.MaxPooling1D,
    layers.MaxPooling2D,
    layers.AveragePooling1D,
    layers.AveragePooling2D,
    options="pool_size strides padding data_format",
)
def _pool(call: Call) -> Tensor:
    return call.add(ops.Pool(_statistic(call.layer), _window(call, call.layer.pool_size)))


@reads(
    layers.GlobalMaxPooling1D,
    layers.GlobalMaxPooling2D,
    layers.GlobalAveragePooling1D,
    layers.GlobalAveragePooling2D,
    options="keepdims data_format",
)
def _global_pool(call: Call) -> Tensor:
    axes = tuple(range(1, call.input.rank - 1))
    return call.add(ops.Reduce(_statistic(call.layer), axes, call.layer.keepdims))


@reads(layers.UpSampling1D, layers.UpSampling2D, options="size interpolation data_format")
def _upsample(call: Call) -> Tensor:
    interpolation = getattr(call.layer, "interpolation", "nearest")
    require(interpolation in ("nearest", "bilinear"))
    factors = tuple(np.atleast_1d(call.layer.size).tolist())
    return call.add(ops.Upsample(factors, "nearest" if interpolation == "nearest" else "linear"))


@reads(AsymmetricUpSampling2D, options="size interpolation data_format")
def _asymmetric_upsample(call: Call) -> Tensor:
    return call.add(ops.Upsample(tuple(call.layer.size), "asymmetric"))


def _every_axis(pairs: Any) -> tuple[tuple[int, int], ...]:
    return ((0, 0), *((int(a), int(b)) for a, b in np.reshape(pairs, (-1, 2))), (0, 0))


@reads(layers.ZeroPadding1D, layers.ZeroPadding2D, options="padding data_format")
def _pad(call: Call) -> Tensor:
    return call.add(ops.Pad(_every_axis(call.layer.padding)))


@reads(layers.Cropping1D, layers.Cropping2D, options="cropping data_format")
def _crop(call: Call) -> Tensor:
    return call.add(ops.Slice.cropping(_every_axis(call.layer.cropping)))


def reshape(call: Call, sample: tuple[int | None, ...]) -> Tensor:
    """`sample` may hold one -1, or None for the free dimensions that stay."""
    known = [size for size in call.input.shape[1:] if size]
    if len(known) == call.input.rank - 1:
        rest = math.prod(known) // math.prod(size for size in sample if size and size > 0)
        op = ops.Reshape(tuple(size if size and size > 0 else rest for size in sample))
        require(math.prod(filter(None, op.sample)) == math.prod(known))
        return call.add(op)
    return call.add(ops.Reshape(tuple(None if size == -1 else size for size in sample)))


@reads(layers.Flatten, options="data_format")
def _flatten(call: Call) -> Tensor:
    return reshape(call, (-1,))


@reads(layers.Reshape, options="target_shape")
def _reshape(call: Call) -> Tensor:
    return reshape(call, tuple(call.layer.target_shape))


@reads(layers.Permute, options="dims")
def _permute(call: Call) -> Tensor:
    return call.add(ops.Transpose((0, *call.layer.dims)))


def operands(call: Call) -> list[Tensor]:
    """The tensors that a join takes, which must be of one rank."""
    tensors = keras.tree.flatten(call.args)
    require(all(isinstance(t, Tensor) and t.rank == tensors[0].rank for t in tensors))
    return tensors


@reads(layers.Concatenate, options="axis")
def concatenate(call: Call) -> Tensor:
    tensors = operands(call)
    op = ops.Concat(call.axis(call.layer.axis, tensors[0].rank))
    return call.add(op, *tensors) if len(tensors) > 1 else tensors[0]


@reads(layers.Add, layers.Subtract, layers.Multiply, layers.Average)
def _merge(call: Call) -> Tensor:
    layer, tensors = call.layer, keras.tree.flatten(call.args)
    require(all(isinstance(tensor, Tensor) for tensor in tensors))
    rank = max(tensor.rank for tensor in tensors)

    def widened(tensor: Tensor) -> Tensor:
        if tensor.rank == rank:
            return tensor
        sample = (1,) * (rank - tensor.rank) + tensor.shape[1:]
        return call.add(ops.Reshape(sample), tensor, suffix="/widen")

    multiplies = isinstance(layer, layers.Multiply)
    op = ops.Multiply() if multiplies else ops.Add(isinstance(layer, layers.Subtract))
    total = reduce(lambda a, b: call.add(op, a, b), map(widened, tensors))
    return affine(call, total, 1 / len(tensors), 0) if isinstance(layer, layers.Average) else total
