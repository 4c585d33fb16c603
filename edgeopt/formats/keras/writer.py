"""Graph -> a functional model of plain Keras layers. Takes a graph with its padding lowered."""

from functools import singledispatchmethod
from typing import Any

import keras
import numpy as np
from keras import layers

from edgeopt.errors import UnsupportedError
from edgeopt.formats.keras.calls import CarriedCall, KerasOrigin
from edgeopt.formats.keras.internals import all_layers, operation_of
from edgeopt.formats.keras.loading import deep_recursion
from edgeopt.graph import Graph, Names, Node, Window, constant, ops

# A power of two, so that a variance of 1 - epsilon divides by exactly 1.
_EPSILON = 2.0**-10
_ZEROS = {"kernel_initializer": "zeros"}


def build_keras(graph: Graph) -> keras.Model:
    writer = _Writer(graph)
    inputs = {
        name: keras.Input(batch_shape=tensor.shape, dtype=tensor.dtype, name=_legal(name))
        for name, tensor in graph.inputs.items()
    }
    values = {tensor: inputs[name] for name, tensor in graph.inputs.items()}
    for node in graph:
        result = writer.write(node, [values[tensor] for tensor in node.inputs])
        values.update(zip(node.outputs, keras.tree.flatten(result), strict=True))
    outputs = {name: values[tensor] for name, tensor in graph.outputs.items()}
    for name, tensor in outputs.items():
        if operation_of(tensor).name != _legal(name):
            outputs[name] = layers.Identity(name=_legal(name), autocast=False)(tensor)
    origin = graph.origin if isinstance(graph.origin, KerasOrigin) else KerasOrigin()
    with deep_recursion():
        ports = _nested(inputs, origin.inputs), _nested(outputs, origin.outputs)
        return keras.Model(*ports, name=origin.name)


def custom_objects_of(model: keras.Model) -> dict[str, Any]:
    """The user's own classes and functions in `model`, which loading it again needs."""
    keys = ("__class__", "activation", "function")
    used: list[Any] = [getattr(layer, key, None) for layer in all_layers(model) for key in keys]
    named = (each for each in used if hasattr(each, "__name__"))
    return {each.__name__: each for each in named if not each.__module__.startswith("keras.")}


def _nested(ports: dict[str, Any], nesting: Any) -> Any:
    if nesting is not None and keras.tree.flatten(nesting) == list(ports):
        return keras.tree.map_structure(ports.get, nesting)
    return list(ports.values()) if len(ports) > 1 else next(iter(ports.values()))


def _legal(name: str) -> str:
    return name.replace("/", "_")


def _layer(kind: str, dimensions: int, suffix: str = "") -> Any:
    return getattr(layers, f"{kind}{dimensions}D{suffix}")


def _geometry(window: Window) -> dict[str, Any]:
    padding = "same" if window.padded else "valid"
    return {"kernel_size": window.size, "strides": window.strides, "padding": padding}


def _called(layer: Any, tensor: Any, *weights: np.ndarray) -> Any:
    result = layer(tensor)
    layer.set_weights([np.asarray(each, np.float32) for each in weights])
    return result


class _Writer:
    def __init__(self, graph: Graph) -> None:
        self.output_names = {tensor: _legal(name) for name, tensor in graph.outputs.items()}
        self.ports = {_legal(name) for name in (*graph.inputs, *graph.outputs)}
        carried = (n.op.payload.operation.name for n in graph if isinstance(n.op, ops.Opaque))
        self.names = Names([*self.ports, *carried])
        self.carried: dict[str, Any] = {}

    def _named(self, node: Node) -> dict[str, str]:
        """The layer that gives an output takes that output's name."""
        name = self.output_names.get(node.output) or self.names.fresh(_legal(node.name))
        return {"name": name, "dtype": "float32"}

    def _bare(self, node: Node, tensor: Any) -> Any:
        """Keras numbers bare operations by itself, which can clash with the names that we keep."""
        operation_of(tensor).name = self.names.fresh(_legal(node.name))
        return tensor

    def write(self, node: Node, tensors: list[Any]) -> Any:
        tensor = tensors[0] if tensors else None
        match op := node.op:
            case ops.Dense():
                layer = layers.Dense(op.weights.outputs, **_ZEROS, **self._named(node))
                return _called(layer, tensor, op.weights.kernel(), op.weights.bias)
            case ops.Add() | ops.Multiply():
                return getattr(layers, op.kind)(**self._named(node))(tensors)
            case ops.Concat():
                return layers.Concatenate(op.axis, **self._named(node))(tensors)
            case ops.Softmax():
                return layers.Softmax(op.axis, **self._named(node))(tensor)
            case ops.Transpose():
                return layers.Permute(op.order[1:], **self._named(node))(tensor)
            case ops.Cast():
                return self._bare(node, keras.ops.cast(tensor, op.dtype))
            case ops.Slice():
                return self._bare(node, tensors[0][op.slices])
        return self._write(op, node, *tensors)

    @singledispatchmethod
    def _write(self, op: ops.Op, node: Node, *tensors: Any) -> Any:
        raise UnsupportedError(f"{node} has no Keras form.")

    @_write.register
    def _opaque(self, op: ops.Opaque, node: Node, *tensors: Any) -> Any:
        call: CarriedCall = op.payload
        args, kwargs = call.bound(tensors)
        original = call.operation
        # Layers from different nested models may share a name, which one flat model forbids.
        taken = self.carried.setdefault(original.name, original) is not original
        free = (
            original.name not in self.ports or self.output_names.get(node.output) == original.name
        )
        if free and not taken:
            return original(*args, **kwargs)
        config = original.get_config() | {"name": self.names.fresh(original.name)}
        copy = type(original).from_config(config)
        result = copy(*args, **kwargs)
        if isinstance(original, layers.Layer):
            copy.set_weights(original.get_weights())
        return result

    @_write.register
    def _conv(self, op: ops.Conv, node: Node, tensor: Any) -> Any:
        weights, window, kernel = op.weights, op.window, op.weights.kernel()
        if max(window.strides) > 1 < max(window.dilations):
            raise UnsupportedError(f"{node} has both a stride and a dilation, which Keras lacks.")
        options = _geometry(window) | {"dilation_rate": window.dilations} | self._named(node)
        if op.depthwise and len(set(window.strides)) == 1:
            kernel = kernel.reshape(*window.size, weights.inputs, -1)
            options |= {"depth_multiplier": kernel.shape[-1], "depthwise_initializer": "zeros"}
            layer = _layer("DepthwiseConv", len(window.size))(**options)
        else:
            options |= {"filters": weights.outputs, "groups": weights.groups, **_ZEROS}
            layer = _layer("Conv", len(window.size))(**options)
        return _called(layer, tensor, kernel, weights.bias)

    @_write.register
    def _conv_transpose(self, op: ops.ConvTranspose, node: Node, tensor: Any) -> Any:
        kind = _layer("Conv", len(op.window.size), "Transpose")
        layer = kind(op.weights.outputs, **_geometry(op.window), **_ZEROS, **self._named(node))
        return _called(layer, tensor, op.weights.kernel().swapaxes(-1, -2), op.weights.bias)

    @_write.register
    def _affine(self, op: ops.Affine, node: Node, tensor: Any) -> Any:
        change = op.map
        axis = min(change.axes, default=change.rank - 1)
        size = node.input.shape[axis]
        if op.role == "batch_norm" and change.cost == 2 and len(change.axes) <= 1 and size:
            layer = layers.BatchNormalization(axis, epsilon=_EPSILON, **self._named(node))
            values = (change.scale.ravel(), change.shift.ravel(), 0, 1 - _EPSILON)
            return _called(layer, tensor, *(np.broadcast_to(each, size) for each in values))
        scale, shift = (a.item() if a.size == 1 else a[0].tolist() for a in (op.scale, op.shift))
        return layers.Rescaling(scale, shift, **self._named(node))(tensor)

    @_write.register
    def _activation(self, op: ops.Activation, node: Node, tensor: Any) -> Any:
        if op.function == "prelu" or (op.function == "leaky_relu" and op.alpha < 0):
            slopes = (op.slopes if op.slopes.size else constant(op.alpha, node.input.rank))[0]
            shared = [axis for axis, size in enumerate(slopes.shape, 1) if size == 1]
            return _called(layers.PReLU(shared_axes=shared, **self._named(node)), tensor, slopes)
        if op.function == "leaky_relu":
            return layers.LeakyReLU(op.alpha, **self._named(node))(tensor)
        if op.function == "elu":
            return layers.ELU(op.alpha, **self._named(node))(tensor)
        if op.function == "clip":
            if op.bounds[0]:
                return self._bare(node, keras.ops.clip(tensor, *op.bounds))
            return layers.ReLU(op.bounds[1], **self._named(node))(tensor)
        if op.function == "hard_sigmoid" and op.alpha != 1 / 6:
            name = self.names.fresh(f"{_legal(node.name)}_slope")
            tensor = layers.Rescaling(6 * op.alpha, name=name, dtype="float32")(tensor)
        elif not op.row.keras or op.alpha != op.row.alpha:
            raise UnsupportedError(f"{node} has no Keras form.")
        return layers.Activation(op.row.keras, **self._named(node))(tensor)

    @_write.register
    def _reshape(self, op: ops.Reshape, node: Node, tensor: Any) -> Any:
        if op.sample.count(None) <= 1:
            sample = [size or -1 for size in op.sample]
            return layers.Reshape(sample, autocast=False, **self._named(node))(tensor)
        dropped, added = op.unit_axes(node.input.shape)
        for axis in reversed(dropped):
            tensor = self._bare(node, keras.ops.squeeze(tensor, axis))
        for axis in added:
            tensor = self._bare(node, keras.ops.expand_dims(tensor, axis))
        return tensor

    @_write.register
    def _pad(self, op: ops.Pad, node: Node, tensor: Any) -> Any:
        if op.value or any(op.pads[-1]) or len(op.pads) not in (3, 4):
            return self._bare(node, keras.ops.pad(tensor, op.pads, constant_values=op.value))
        inner = op.pads[1:-1]
        layer = _layer("ZeroPadding", len(inner))
        return layer(inner if len(inner) > 1 else inner[0], **self._named(node))(tensor)

    @_write.register
    def _pool(self, op: ops.Pool, node: Node, tensor: Any) -> Any:
        kind = _layer(f"{op.kind}ing", len(op.window.size))
        return kind(*_geometry(op.window).values(), **self._named(node))(tensor)

    @_write.register
    def _reduce(self, op: ops.Reduce, node: Node, tensor: Any) -> Any:
        if op.axes != tuple(range(1, node.input.rank - 1)) or len(op.axes) > 2:
            reduced = getattr(keras.ops, op.statistic)(tensor, op.axes, keepdims=op.keep)
            return self._bare(node, reduced)
        kind = "GlobalMaxPooling" if op.statistic == "max" else "GlobalAveragePooling"
        return _layer(kind, len(op.axes))(keepdims=op.keep, **self._named(node))(tensor)

    @_write.register
    def _upsample(self, op: ops.Upsample, node: Node, tensor: Any) -> Any:
        if len(op.factors) == 1 and op.method == "nearest":
            return layers.UpSampling1D(op.factors[0], **self._named(node))(tensor)
        if len(op.factors) == 1 or op.method not in ("nearest", "linear"):
            raise UnsupportedError(f"{node} interpolates in a way that Keras has no layer for.")
        method = "nearest" if op.method == "nearest" else "bilinear"
        return layers.UpSampling2D(op.factors, interpolation=method, **self._named(node))(tensor)
