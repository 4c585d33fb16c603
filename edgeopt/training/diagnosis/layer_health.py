"""What passes through each layer, forwards and backwards."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from edgeopt.formats.keras.internals import Copies, logits_of, sublayers
from edgeopt.formats.keras.user_code import is_keras
from edgeopt.training.diagnosis.probe import Probe, dense_gradients
from edgeopt.training.diagnosis.results import LayerHealth, Snapshot

# Activations with a flat end, and their slope near zero.
_USUAL_SLOPES = {
    "sigmoid": 0.25,
    "hard_sigmoid": 1 / 6,
    **dict.fromkeys(("tanh", "hard_tanh", "softsign", "elu", "celu", "selu"), 1.0),
}
# Shares of that slope. A leaky ReLU's usual 0.01 is above the second.
_SATURATED_SLOPE, _DEAD_SLOPE = 0.1, 0.002
_ACTIVATION_LAYERS = {
    layers.ReLU: "relu",
    layers.LeakyReLU: "leaky_relu",
    layers.PReLU: "prelu",
    layers.ELU: "elu",
}
_NOT_ELEMENTWISE = ("linear", "softmax", "log_softmax", "sparsemax", "glu")


@dataclass(eq=False)
class _Block:
    name: str
    weights: list[keras.Variable]
    output: tf.Tensor
    channel_axis: int
    activation: str | None = None
    slopes: tf.Tensor | None = None


def leaf_layers(layer: keras.Layer, path: str = "") -> Iterator[tuple[str, keras.Layer]]:
    """Nested models and users' own blocks are opened; Keras' layers, such as an LSTM, are not."""
    for inner in sublayers(layer):
        if isinstance(inner, keras.Model) or (sublayers(inner) and not is_keras(inner.__module__)):
            yield from leaf_layers(inner, f"{path}{inner.name}/")
        elif not isinstance(inner, layers.InputLayer):
            yield path + inner.name, inner


def take_snapshot(probe: Probe) -> Snapshot:
    training = probe.copied(copies := Copies())
    with tf.GradientTape() as tape:
        recorder = _Recorder(tape)
        for name, layer in leaf_layers(probe.model):
            copies(layer, **recorder.watchers(name, layer, copies(layer)))
        loss = training.loss()
    blocks, variables = recorder.blocks, probe.model.trainable_variables
    gradients = dense_gradients(tape, loss, [*probe.weights, *(block.output for block in blocks)])
    norms = [float(np.linalg.norm(np.asarray(each, np.float64).ravel())) for each in gradients]
    by_weight = dict(zip(map(id, variables), norms, strict=False))
    return Snapshot(
        loss=float(loss),
        guessing_loss=probe.objective.guessing_loss(probe.targets),
        gradient_norm=float(np.linalg.norm(norms[: len(variables)])),
        layers=[
            _health(block, [by_weight[id(w)] for w in block.weights if id(w) in by_weight], signal)
            for block, signal in zip(blocks, norms[len(variables) :], strict=True)
        ],
    )


class _Recorder:
    """Sorts a forward pass into blocks, by which tensor each layer is handed."""

    def __init__(self, tape: tf.GradientTape) -> None:
        self.blocks: list[_Block] = []
        self._tape = tape
        # The tensor is kept beside its id, so that the id is not given to another.
        self._open: dict[int, tuple[tf.Tensor, _Block]] = {}

    def watchers(self, name: str, layer: keras.Layer, copy: keras.Layer) -> dict[str, Any]:
        """What the layer's copy is to have in place of its call, and of any inline activation."""
        call, seen = copy.call, list[tf.Tensor]()
        activation, function = _activation_of(copy, call)
        inline = activation and function is not call

        def activate(tensor: tf.Tensor) -> tf.Tensor:
            seen.append(tensor)
            return function(tensor)

        def watched(*args: Any, **kwargs: Any) -> Any:
            seen[:] = [] if inline else args[:1]
            result = call(*args, **kwargs)
            self._record(name, layer, activation, function, args[:1], seen, result)
            return result

        return {"call": watched, "activation": activate} if inline else {"call": watched}

    def _record(
        self, name: str, layer: keras.Layer, activation: str | None, function: Any, *flow: Any
    ) -> None:
        """`flow` is the layer's first argument, its activation's, and its result."""
        args, seen, result = flow
        output = keras.tree.flatten(result)[0]
        if not (tf.is_tensor(output) and output.dtype.is_floating and output.shape.rank > 1):
            return
        _, block = self._open.get(id(args[0]) if args else 0, (None, None))
        has_kernel = any(len(w.shape) > 1 for w in layer.weights) and activation != "prelu"
        if has_kernel or (activation and not block):
            axis = 1 if getattr(layer, "data_format", None) == "channels_first" else -1
            block = _Block(name, layer.weights if has_kernel else [], output, axis)
            self.blocks.append(block)
        if block and not block.activation and (has_kernel or activation or _normalises(layer)):
            block.output = output if activation else logits_of(output)
            self._tape.watch(block.output)
            if activation and seen:
                block.activation = activation
                with self._tape.stop_recording():
                    block.slopes = _slopes(function, seen[0])
        if block and not block.activation:
            self._open[id(output)] = output, block


def _activation_of(layer: keras.Layer, call: Any) -> tuple[str | None, Any]:
    """The name of the layer's elementwise activation, and the function that applies it."""
    for kind, name in _ACTIVATION_LAYERS.items():
        if isinstance(layer, kind):
            return name, call
    function = vars(layer).get("activation")
    if isinstance(function, keras.Layer):
        return _activation_of(function, None)[0], function
    name = getattr(function, "__name__", "linear")
    return (None if name in _NOT_ELEMENTWISE else name), function


def _normalises(layer: keras.Layer) -> bool:
    return type(layer).__name__.endswith("Normalization")


def _slopes(function: Callable[[tf.Tensor], tf.Tensor], x: tf.Tensor) -> tf.Tensor:
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return dense_gradients(tape, y, [x])[0]


def _health(block: _Block, gradient_norms: list[float], signal_norm: float) -> LayerHealth:
    values = np.asarray(block.output, np.float64)
    units = values.shape[block.channel_axis]
    dead = saturated = None
    if block.slopes is not None and np.isfinite(values).all():
        usual = _USUAL_SLOPES.get(block.activation or "")
        slopes = np.abs(np.asarray(block.slopes, np.float32)) / (usual or 1.0)
        by_unit = np.moveaxis(slopes, block.channel_axis, -1).reshape(-1, units)
        dead = float(np.mean(by_unit.max(0) < _DEAD_SLOPE))
        saturated = float(np.mean(slopes < _SATURATED_SLOPE)) if usual else None
    with np.errstate(invalid="ignore"):
        mean, deviation = float(values.mean()), float(values.std())
    return LayerHealth(
        name=block.name,
        activation=block.activation,
        units=units,
        mean=mean,
        deviation=deviation,
        gradient_norm=float(np.linalg.norm(gradient_norms)) if gradient_norms else None,
        signal_norm=signal_norm,
        dead=dead,
        saturated=saturated,
    )
