"""Bare `keras.ops` calls and arithmetic on Keras tensors -> operators."""

from dataclasses import replace
from typing import Any

import keras
import numpy as np
from keras import ops as keras_ops

from edgeopt.formats.keras import layer_readers as shared
from edgeopt.formats.keras.calls import Call
from edgeopt.formats.keras.internals import operation_of
from edgeopt.formats.keras.layer_readers import reads
from edgeopt.formats.source import require
from edgeopt.graph import Tensor, ops

_PROBE = keras.KerasTensor((1, 2))


def _class(function: Any, *args: Any, **kwargs: Any) -> type:
    """The class that records a call of `function`. Keras exports the functions only."""
    return type(operation_of(function(*(args or [_PROBE]), **kwargs)))


_ACTIVATIONS = {
    _class(getattr(keras_ops, name)): op
    for name, op in shared.NAMED_ACTIVATIONS.items()
    if hasattr(keras_ops, name) and name not in ("elu", "leaky_relu")  # which have an option
}
_ADD, _SUBTRACT, _MULTIPLY, _DIVIDE, _TRUE_DIVIDE = (
    _class(getattr(keras_ops, name), _PROBE, 1.0)
    for name in ("add", "subtract", "multiply", "divide", "true_divide")
)

reads(_class(keras.activations.relu), options="max_value negative_slope threshold")(shared.relu)
reads(_class(keras_ops.leaky_relu), options="negative_slope")(shared.leaky_relu)
reads(_class(keras_ops.elu), options="alpha")(shared.elu)
reads(_class(keras_ops.softmax), options="axis")(shared.softmax)
reads(_class(keras_ops.concatenate, [_PROBE, _PROBE]), options="axis")(shared.concatenate)


@reads(*_ACTIVATIONS)
def _activation(call: Call) -> Tensor:
    return call.add(_ACTIVATIONS[type(call.layer)])


@reads(_class(keras_ops.clip, _PROBE, 0, 1), options="x_min x_max")
def _clip(call: Call) -> Tensor:
    low, high = call.layer.x_min, call.layer.x_max
    require(np.isscalar(low) and np.isscalar(high))
    return call.add(ops.Activation("clip", bounds=(float(low), float(high))))


@reads(_ADD, _SUBTRACT, _MULTIPLY, _DIVIDE, _TRUE_DIVIDE)
def _arithmetic(call: Call) -> Tensor:
    kind, (left, right) = type(call.layer), call.args
    divides = kind in (_DIVIDE, _TRUE_DIVIDE)
    require(not (divides and isinstance(right, Tensor)))
    if isinstance(left, Tensor) and isinstance(right, Tensor):
        op = ops.Multiply() if kind is _MULTIPLY else ops.Add(kind is _SUBTRACT)
        return call.add(op, *shared.operands(call))
    tensor, other = (left, right) if isinstance(left, Tensor) else (right, left)
    value = np.asarray(other, np.float64)
    if kind is _SUBTRACT:
        return shared.affine(call, tensor, *((1, -value) if tensor is left else (-1, value)))
    if kind is _ADD:
        return shared.affine(call, tensor, 1, value)
    return shared.affine(call, tensor, 1 / value if divides else value, 0)


@reads(_class(keras_ops.negative))
def _negative(call: Call) -> Tensor:
    return shared.affine(call, call.input, -1, 0)


@reads(_class(keras_ops.cast, _PROBE, "float32"))
def _cast(call: Call) -> Tensor:
    """The caller has already made the input float32."""
    require(call.layer.dtype == "float32")
    return call.input


def _axes(call: Call, axes: Any, rank: int | None = None) -> list[int]:
    require(axes is not None)
    return sorted(call.axis(axis, rank) for axis in np.atleast_1d(axes).tolist())


@reads(_class(keras_ops.mean), _class(keras_ops.max), options="axis keepdims")
def _reduce(call: Call) -> Tensor:
    layer = call.layer
    require(getattr(layer, "initial", None) is None)
    statistic: Any = type(layer).__name__.lower()
    return call.add(ops.Reduce(statistic, tuple(_axes(call, layer.axis)), layer.keepdims))


@reads(_class(keras_ops.reshape, _PROBE, (2,)), options="newshape")
def _reshape(call: Call) -> Tensor:
    batch, *sample = np.atleast_1d(call.layer.newshape).tolist()
    shape = call.input.shape
    require(all(isinstance(size, int) for size in sample))
    require(batch == shape[0] or (batch == -1 and None not in shape[1:]))
    return shared.reshape(call, tuple(sample))


@reads(_class(keras_ops.expand_dims, _PROBE, 1), options="axis")
def _expand_dims(call: Call) -> Tensor:
    shape = list(call.input.shape)
    for axis in _axes(call, call.layer.axis, len(shape) + np.size(call.layer.axis)):
        shape.insert(axis, 1)
    return call.add(ops.Reshape(tuple(shape[1:])))


@reads(_class(keras_ops.squeeze, _PROBE, 0), options="axis")
def _squeeze(call: Call) -> Tensor:
    return _without(call, call.input, _axes(call, call.layer.axis))


def _without(call: Call, tensor: Tensor, axes: list[int]) -> Tensor:
    require(all(tensor.shape[axis] == 1 for axis in axes))
    sample = tuple(size for axis, size in enumerate(tensor.shape) if axis and axis not in axes)
    return call.add(ops.Reshape(sample), tensor)


@reads(_class(keras_ops.transpose), options="axes")
def _transpose(call: Call) -> Tensor:
    order = tuple(axis % call.input.rank for axis in call.layer.axes or (-1,))
    require(order[0] == 0)
    return call.add(ops.Transpose(order))


@reads(_class(keras_ops.pad, _PROBE, 1), options="pad_width mode")
def _pad(call: Call) -> Tensor:
    pads = np.broadcast_to(call.layer.pad_width, (call.input.rank, 2))
    require(call.layer.mode == "constant" and not pads[0].any() and pads.min() >= 0)
    return call.add(ops.Pad(tuple((int(before), int(after)) for before, after in pads)))


@reads(_class(lambda tensor: tensor[:, :]))
def _get_item(call: Call) -> Tensor:
    tensor, key = call.args
    keys = list(key) if isinstance(key, tuple) else [key]
    require(all(k is None or k is Ellipsis or type(k) in (int, slice) for k in keys))
    at = keys.index(Ellipsis) if Ellipsis in keys else len(keys)
    named = sum(k is not None and k is not Ellipsis for k in keys)
    keys[at : at + 1] = [slice(None)] * (tensor.rank - named)
    slices = [slice(k, k + 1 or None) if type(k) is int else k for k in keys if k is not None]
    parts = [part for each in slices for part in (each.start, each.stop, each.step)]
    require(keys[0] == slice(None) and all(type(part) in (int, type(None)) for part in parts))
    require(all((each.step or 1) >= 1 for each in slices))
    cut = call.add(ops.Slice(tuple(slices)), tensor)
    picked = [axis for axis, k in enumerate(k for k in keys if k is not None) if type(k) is int]
    call = replace(call, name=f"{call.name}/reshape")
    shape = iter(_without(call, cut, picked).shape)
    sample = [1 if k is None else next(shape) for k in keys if type(k) is not int][1:]
    return call.add(ops.Reshape(tuple(sample)), cut)
