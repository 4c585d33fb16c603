"""A Keras model as the source of an export, and as the oracle that exports are compared with."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

from edgeopt.errors import EdgeoptError, explained
from edgeopt.formats.keras.calls import KerasOrigin
from edgeopt.formats.keras.internals import (
    Copies,
    all_layers,
    functional_form,
    graph_of,
    operation_of,
)
from edgeopt.formats.keras.loading import deep_recursion
from edgeopt.formats.keras.reader import Reader
from edgeopt.formats.source import InputShapes, Source, fixed_shapes, judged_by
from edgeopt.graph import Graph, Names
from edgeopt.graph.ops import Cast
from edgeopt.runtimes.base import Run, Runner, Spec

_TRANSPOSED = tuple(getattr(keras.layers, f"Conv{rank}DTranspose") for rank in (1, 2, 3))


class KerasRunner(Runner):
    """Takes a built model. Ports are named by their dict keys, or else by their layers."""

    def __init__(self, model: keras.Model) -> None:
        self.model = model = graph_of(model)
        names = Names()
        self.inputs = _specs(model.input, names)
        self.outputs = _specs(model.output, names)

    def _invoke(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        with explained("Keras cannot run the model", "check it and its inputs"):
            tensors = [keras.ops.convert_to_tensor(array) for array in arrays]
            nested = keras.tree.pack_sequence_as(self.model.input, tensors)
            results = self.model(nested, training=False)
        return [keras.ops.convert_to_numpy(result) for result in keras.tree.flatten(results)]

    def try_once(self) -> None:
        self._invoke([np.zeros(spec.default_shape(), spec.dtype) for spec in self.inputs])


def _specs(structure: Any, names: Names) -> list[Spec]:
    specs = []
    for path, tensor in keras.tree.flatten_with_path(structure):
        keys = [key for key in path if isinstance(key, str)]
        name = names.fresh("_".join(keys) or operation_of(tensor).name)
        dtype = np.dtype(object if tensor.dtype == "string" else tensor.dtype)
        specs.append(Spec(name, tuple(tensor.shape), dtype))
    return specs


class KerasSource(Source):
    def __init__(self, model: keras.Model, input_shapes: InputShapes | None = None) -> None:
        functional = functional_form(model) or _traced(model, input_shapes)
        self._runner = runner = KerasRunner(functional)
        inputs, outputs = ([spec.name for spec in side] for side in (runner.inputs, runner.outputs))
        nested = keras.tree.pack_sequence_as
        origin = nested(functional.input, inputs), nested(functional.output, outputs)
        reader = Reader(graph := Graph(KerasOrigin(model.name, *origin)))
        shapes = fixed_shapes({spec.name: spec.shape for spec in runner.inputs}, input_shapes)
        tensors = [graph.add_input(s.name, shapes[s.name], s.dtype.name) for s in runner.inputs]
        with judged_by(runner.try_once):
            tensors = reader.read(functional, tensors)
        for spec, tensor in zip(runner.outputs, tensors, strict=True):
            if tensor.dtype != spec.dtype.name:
                tensor = graph.add(f"{spec.name}/cast", Cast(spec.dtype.name), tensor)
            graph.outputs[spec.name] = tensor
        self.graph, self._hooks = graph.rewritten(), reader.hooks

    def can_tap(self, node: str) -> bool:
        return node in self._hooks

    def open(self, taps: Sequence[str], *, precise: bool = False) -> Run:
        """The outputs are the model's own. A copy gives the taps, and what the model cannot."""
        model, hooks = self._runner.model, [self._hooks[tap] for tap in taps]
        transposed = [each for each in all_layers(model) if isinstance(each, _TRANSPOSED)]
        transposed = [each for each in transposed if each.data_format == "channels_first"]
        if not (taps or precise or transposed):
            return self._runner.run
        copies, seen = Copies(float64=precise), defaultdict[int, list[np.ndarray]](list)
        for layer in transposed:
            copies(layer, call=_in_channels_last(copies(layer)))
        for owner, name in {id(owner): (owner, name) for owner, name, _ in hooks}.values():
            copies(owner, **{name: _watching(getattr(copies(owner), name), seen[id(owner)])})
        watched = KerasRunner(copies(model))

        def run(inputs: list[np.ndarray]) -> list[np.ndarray]:
            for calls in seen.values():
                calls.clear()
            outputs, count = watched.run(inputs), len(inputs[0])
            if not (precise or transposed):
                outputs = self._runner.run(inputs)
            # A model with a fixed batch size runs in several passes, each with the same calls.
            passes = -(-count // (watched.inputs[0].shape[0] or count))
            for owner, _, index in hooks:
                calls = seen[id(owner)]
                outputs.append(np.concatenate(calls[index :: len(calls) // passes])[:count])
            return outputs

        return run


def _watching(function: Callable[..., Any], seen: list[np.ndarray]) -> Callable[..., Any]:
    def watcher(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        seen.append(keras.ops.convert_to_numpy(tensor))
        return function(tensor, *args, **kwargs)

    return watcher


def _in_channels_last(layer: Any) -> Callable[[Any], Any]:
    """Without oneDNN, TensorFlow has no channels-first transposed convolution for the CPU."""
    moved = Copies()(layer, data_format="channels_last", activation=None)
    move = keras.ops.moveaxis
    return lambda tensor: layer.activation(move(moved.call(move(tensor, 1, -1)), -1, 1))


def _traced(model: keras.Model, input_shapes: InputShapes | None) -> keras.Model:
    """A subclassed or unbuilt model, as the graph of layers that its `call` makes."""
    built = (model.get_build_config() or {}).get("input_shape")
    if built and not keras.tree.is_nested(built[0]):
        shape = fixed_shapes({"input": (None, *built[1:])}, input_shapes)["input"]
    elif input_shapes and len(input_shapes) == 1:
        shape = (None, *next(iter(input_shapes.values())))
    else:
        raise EdgeoptError(
            f"model '{model.name}' does not say what inputs it takes; give --input-shape, "
            "or wrap it as keras.Model(inputs, model(inputs))."
        )
    tensor = keras.Input(batch_shape=shape, name="input")
    with deep_recursion():
        try:
            return keras.Model(tensor, model.call(tensor))
        except Exception:  # code that needs real tensors: the whole model is carried as one layer
            return keras.Model(tensor, model(tensor))
