"""A functional Keras model -> Graph. Nested models are flattened; unknown layers are carried."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import keras
from keras import layers, tree

import edgeopt.formats.keras.operation_readers  # noqa: F401  (registers its readers)
from edgeopt.errors import EdgeoptError
from edgeopt.formats.keras.calls import Call, CarriedCall
from edgeopt.formats.keras.internals import all_layers, calls_in, functional_form
from edgeopt.formats.keras.keras2.layers import MultiAxisBatchNormalization
from edgeopt.formats.keras.layer_readers import ACTIVATIONS, READERS
from edgeopt.formats.source import Carry, require
from edgeopt.graph import Graph, Tensor, ops

_NO_EFFECT = ("name", "trainable", "dtype", "_initializer", "_regularizer", "_constraint")
_BATCH_NORMS = (layers.BatchNormalization, MultiAxisBatchNormalization)
_RANDOMNESS = ("rate", "dropout", "recurrent_dropout", "stddev", "factor", "height_factor", "mode")
# These give the same values with or without a mask, and the mask's own users are handed it.
_MASK_BLIND = (*_BATCH_NORMS, layers.TimeDistributed)

# Where an activation's input can be watched: which attribute of which object, and which call of it.
Hook = tuple[Any, str, int]


class Reader:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.hooks: dict[str, Hook] = {}
        self._calls: Counter[int] = Counter()

    def read(self, model: Any, inputs: Sequence[Tensor], training: bool = False) -> list[Tensor]:
        """Goes through the calls in the order that Keras itself runs them."""
        values = {id(old): new for old, new in zip(model.inputs, inputs, strict=True)}
        for node in calls_in(model):
            if not node.is_input:
                args, kwargs = node.arguments.fill_in(values)
                call = Call(self.graph, node.operation.name, node.operation, args, kwargs)
                results = self._call(call, node, bool(kwargs.get("training", training)))
                values.update(zip(map(id, node.outputs), results, strict=True))
        return [values[id(tensor)] for tensor in model.outputs]

    def _call(self, call: Call, node: Any, training: bool) -> list[Tensor]:
        options = {key: value for key, value in call.kwargs.items() if key != "training"}
        if isinstance(call.layer, _MASK_BLIND):
            options.pop("mask", None)
        plain = all(value is None for value in tree.flatten(options))
        inner = functional_form(call.layer)
        if inner is not None and plain:
            return self.read(inner, _nested_inputs(inner, call.args[0]), training)
        _refuse_unrepeatable(call.layer, training)
        self._calls[id(call.layer)] += 1
        reason = "not supported with these options or inputs"
        if plain and len(node.outputs) == 1:
            try:
                return [self._native(call, node.outputs[0].dtype)]
            except Carry as why:
                reason = str(why) or reason
        return self._carry(call, node, reason if type(call.layer) in READERS else ops.Opaque.reason)

    def _native(self, call: Call, dtype: str) -> Tensor:
        if type(call.layer) is layers.TimeDistributed and _on_last_axis(call.layer.layer):
            call = replace(call, layer=call.layer.layer)
        layer = call.layer
        require(type(layer) in READERS and not getattr(layer, "quantization_mode", None))
        read, known = READERS[type(layer)]
        for option, value in layer.get_config().items():
            unset = value is None or value is False
            harmless = unset or option.endswith(_NO_EFFECT)
            require(harmless or option in known, f"its option {option} is not supported")
        if "float" in dtype:
            call = replace(call, args=[self._as_floats(call.name, arg) for arg in call.args])
        elif not isinstance(layer, layers.Flatten | layers.Reshape | layers.Permute):
            raise Carry
        result = call.channels_last(read)
        if hasattr(layer, "activation"):
            return self._inline_activation(call, result)
        if result.producer:
            self.hooks.setdefault(result.producer.name, (layer, "call", self._calls[id(layer)] - 1))
        return result

    def _as_floats(self, name: str, argument: Any) -> Any:
        if isinstance(argument, list | tuple) and any(isinstance(a, Tensor) for a in argument):
            return [self._as_floats(name, each) for each in argument]
        if not isinstance(argument, Tensor) or argument.dtype == "float32":
            return argument
        require(argument.dtype not in ("string", "object"))
        return self.graph.add(f"{name}/cast", ops.Cast("float32"), argument)

    def _inline_activation(self, call: Call, tensor: Tensor) -> Tensor:
        layer, function = call.layer, call.layer.activation
        if function in (None, keras.activations.linear):
            return tensor
        name = call.name if isinstance(layer, layers.Activation) else f"{call.name}/activation"
        if function in ACTIVATIONS or (function is keras.activations.softmax and tensor.rank > 1):
            op = ACTIVATIONS.get(function, ops.Softmax(tensor.rank - 1))
            result = self.graph.add(name, op, tensor)
            assert result.producer
            if self._calls[id(layer)]:
                self.hooks[result.producer.name] = (layer, "activation", self._calls[id(layer)] - 1)
            return result
        if not isinstance(function, layers.Layer):
            function = layers.Activation(function, name=name.replace("/", "_"))
        else:
            self._calls[id(function)] += 1
            with suppress(Carry):
                return self._native(Call(self.graph, name, function, [tensor]), "float32")
        kind = getattr(layer.activation, "__name__", type(function).__name__)
        carried = CarriedCall(function, ([tensor], {}))
        return self.graph.add(name, ops.Opaque("keras", kind, carried), tensor)

    def _carry(self, call: Call, node: Any, reason: str) -> list[Tensor]:
        layer = call.layer
        carried = CarriedCall(layer, (call.args, call.kwargs))
        inputs = [leaf for leaf in tree.flatten(carried.arguments) if isinstance(leaf, Tensor)]
        specs = node.outputs
        if [t.shape for t in inputs] != [tuple(t.shape) for t in node.input_tensors]:
            args, kwargs = carried.bound([keras.KerasTensor(t.shape, t.dtype) for t in inputs])
            specs = tree.flatten(layer.compute_output_spec(*args, **kwargs))
        weights = sum(math.prod(weight.shape) for weight in getattr(layer, "weights", ()))
        rows = layer.input_dim if isinstance(layer, layers.Embedding) else None
        op = ops.Opaque("keras", type(layer).__name__, carried, weights, rows, reason)
        outputs = [Tensor(tuple(spec.shape), spec.dtype) for spec in specs]
        return self.graph.add_node(call.name, op, inputs, outputs).outputs


def _nested_inputs(model: Any, given: Any) -> list[Tensor]:
    if isinstance(given, dict) and not isinstance(model.input, dict):
        return [given[tensor.name] for tensor in model.inputs]
    return tree.flatten(given)


def _on_last_axis(layer: Any) -> bool:
    """Whether the layer does the same with or without a time axis ahead."""
    if type(layer) is layers.BatchNormalization:
        return layer.axis == -1
    return type(layer) in (layers.Dense, layers.Activation, layers.Dropout)


def _refuse_unrepeatable(layer: Any, training: bool) -> None:
    """An export must give the same answer for a sample whatever came before it or with it."""
    for part in all_layers(layer):
        if getattr(part, "stateful", False):
            raise EdgeoptError(
                f"layer '{part.name}' is stateful, and an exported file keeps no state between "
                "calls; make its state an input and an output of the model."
            )
        learning = isinstance(part, _BATCH_NORMS) and part.trainable
        if training and (learning or any(getattr(part, key, 0) for key in _RANDOMNESS)):
            raise EdgeoptError(
                f"layer '{part.name}' is called with training=True, so its result is random or "
                "depends on the batch; remove that argument and save the model again."
            )
