"""A Keras model as the source of an export."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import keras
import numpy as np

from edgeopt.errors import EdgeoptError, brief
from edgeopt.formats.keras.calls import KerasOrigin
from edgeopt.formats.keras.loading import deep_recursion
from edgeopt.formats.keras.reader import Reader, functional_form
from edgeopt.formats.source import InputShapes, Run, Source, fixed_shapes
from edgeopt.graph.graph import Graph
from edgeopt.graph.ops import Cast
from edgeopt.runtimes.keras_model import KerasRunner

_TRANSPOSED = tuple(getattr(keras.layers, f"Conv{rank}DTranspose") for rank in (1, 2, 3))


class KerasSource(Source):
    def __init__(self, model: keras.Model, input_shapes: InputShapes | None = None) -> None:
        functional = functional_form(model) or _traced(model, input_shapes)
        self._runner = runner = KerasRunner(functional)
        nestings = (
            keras.tree.pack_sequence_as(structure, [spec.name for spec in specs])
            for structure, specs in (
                (functional.input, runner.inputs),
                (functional.output, runner.outputs),
            )
        )
        graph = Graph({"keras": KerasOrigin(model.name, *nestings)})
        shapes = fixed_shapes({spec.name: spec.shape for spec in runner.inputs}, input_shapes)
        inputs = [graph.add_input(s.name, shapes[s.name], s.dtype.name) for s in runner.inputs]
        reader = Reader(graph)
        for spec, tensor in zip(runner.outputs, reader.read(functional, inputs), strict=True):
            if tensor.dtype != spec.dtype.name:
                tensor = graph.add(f"{spec.name}/cast", Cast(spec.dtype.name), tensor)
            graph.outputs[spec.name] = tensor
        self._forgetful = list(_forgetting_dead_tensors(functional))
        self.graph, self._hooks = graph.rewritten(), reader.hooks

    def can_tap(self, node: str) -> bool:
        return node in self._hooks

    def open(self, taps: Sequence[str], *, precise: bool = False) -> Run:
        return partial(self._run, taps, precise)

    def _run(
        self, taps: Sequence[str], precise: bool, inputs: list[np.ndarray]
    ) -> list[np.ndarray]:
        hooks = [self._hooks[tap] for tap in taps]
        seen: dict[int, list[np.ndarray]] = {}
        with ExitStack() as stack:
            for owner, attribute, _ in hooks:
                if id(owner) not in seen:
                    watcher = _watching(getattr(owner, attribute), seen.setdefault(id(owner), []))
                    stack.enter_context(_swapped(owner, attribute, watcher))
            for layer in self._runner.model._flatten_layers() if precise else ():
                if not getattr(layer, "quantization_mode", None):
                    stack.enter_context(_swapped(layer, "_dtype_policy", _Float64("float32")))
            for layer in self._runner.model._flatten_layers():
                if isinstance(layer, _TRANSPOSED) and layer.data_format == "channels_first":
                    stack.enter_context(_computed_channels_last(layer))
            for arguments, fill_in in self._forgetful:
                stack.enter_context(_swapped(arguments, "fill_in", fill_in))
            try:
                outputs = self._runner.run(inputs)
            except Exception as error:
                raise EdgeoptError(f"Keras cannot run the source model: {brief(error)}") from error
        count = len(inputs[0])
        # A model with a fixed batch size runs in several passes, each with the same calls.
        passes = -(-count // (self._runner.inputs[0].shape[0] or count))
        for owner, _, index in hooks:
            calls = seen[id(owner)]
            outputs.append(np.concatenate(calls[index :: len(calls) // passes])[:count])
        return outputs


class _Float64(keras.DTypePolicy):
    """Mixed precision the other way round: float32 weights, widened for each use."""

    compute_dtype = "float64"


def _forgetting_dead_tensors(model: Any) -> Iterator[tuple[Any, Callable[..., Any]]]:
    """For each call's arguments, a `fill_in` that lets go of the tensors that no later call reads.

    Keras itself keeps every layer's output until the model returns.
    """

    def fill_in(arguments: Any, dead: set[int], values: dict[int, Any]) -> Any:
        filled = type(arguments).fill_in(arguments, values)
        values.update(dict.fromkeys(dead))
        return filled

    needed = set(map(id, model.outputs))
    for depth in sorted(model._nodes_by_depth):
        for node in reversed(model._nodes_by_depth[depth]):
            dead = set(map(id, node.input_tensors)) - needed
            needed |= dead
            yield node.arguments, partial(fill_in, node.arguments, dead)


def _watching(function: Callable[..., Any], seen: list[np.ndarray]) -> Callable[..., Any]:
    def watcher(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        seen.append(keras.ops.convert_to_numpy(tensor))
        return function(tensor, *args, **kwargs)

    return watcher


@contextmanager
def _swapped(owner: Any, attribute: str, value: Any) -> Iterator[None]:
    """Goes through the instance's dict, as Keras tracks what is set on a layer."""
    own = vars(owner)
    original = {attribute: own[attribute]} if attribute in own else {}
    own[attribute] = value
    try:
        yield
    finally:
        del own[attribute]
        own.update(original)


@contextmanager
def _computed_channels_last(layer: Any) -> Iterator[None]:
    """Without oneDNN, TensorFlow has no channels-first transposed convolution for the CPU."""
    call, activation = layer.call, layer.activation

    def moved(tensor: Any) -> Any:
        with _swapped(layer, "data_format", "channels_last"), _swapped(layer, "activation", None):
            result = call(keras.ops.moveaxis(tensor, 1, -1))
        return activation(keras.ops.moveaxis(result, -1, 1))

    with _swapped(layer, "call", moved):
        yield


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
