"""Every use of what Keras does not make public. Each has a test, so that an upgrade shows."""

import copy
import types
from collections.abc import Iterator
from functools import partial
from typing import Any

import keras

_STOCK_CALLS = (keras.Sequential.call, keras.src.models.Functional.call)


def graph_of(model: Any) -> Any:
    """The functional model that a built Sequential keeps inside it; any other model itself."""
    return getattr(model, "_functional", model)


def functional_form(model: Any) -> Any:
    """The model's graph of layers, or None for one that is plain Python code."""
    inner = graph_of(model)
    has_graph = isinstance(inner, keras.Model) and isinstance(inner, keras.Function)
    return inner if has_graph and type(model).call in _STOCK_CALLS else None


def calls_in(model: Any) -> list[Any]:
    """The nodes of a model's graph, if it has one, in the order that Keras runs them."""
    nodes = getattr(graph_of(model), "_nodes_by_depth", {})
    return [node for depth in sorted(nodes, reverse=True) for node in nodes[depth]]


def all_layers(operation: Any) -> list[Any]:
    """A layer, and then those inside it at any depth. A bare operation has none."""
    return operation._flatten_layers() if isinstance(operation, keras.Layer) else []


def sublayers(layer: Any) -> list[Any]:
    inner = layer._flatten_layers(include_self=False, recursive=False)
    return [each for each in inner if each is not graph_of(layer)]


def own_weights(layer: Any) -> list[keras.Variable]:
    """Without those of its sublayers."""
    return [*layer._trainable_variables, *layer._non_trainable_variables]


def operation_of(tensor: keras.KerasTensor) -> Any:
    return tensor._keras_history.operation


def mask_of(tensor: Any) -> Any:
    return getattr(tensor, "_keras_mask", None)


def set_mask(tensor: keras.KerasTensor, mask: keras.KerasTensor) -> None:
    tensor._keras_mask = mask


def logits_of(output: Any) -> Any:
    """An output ahead of its softmax or sigmoid; any other output itself."""
    return getattr(output, "_keras_logits", output)


class _Float64(keras.DTypePolicy):
    """Mixed precision the other way round: float32 weights, widened for each use."""

    compute_dtype = "float64"


class Copies:
    """Copies of models and layers that are ours to alter, so that the user's are never touched.

    A copy computes in `float64` if asked, and shares its original's weights unless `wide_weights`.
    `keras.models.clone_model` would need a config, which users' own layers often lack.
    """

    def __init__(self, *, float64: bool = False, wide_weights: bool = False) -> None:
        self._float64, self._wide_weights = float64, wide_weights
        self._made: dict[int, tuple[Any, Any]] = {}  # with the original, so that its id stays taken

    def __call__(self, value: Any, **attributes: Any) -> Any:
        """The one copy of `value`, with these attributes from now on."""
        made = self._made[id(value)][1] if id(value) in self._made else self._copied(value)
        if attributes:
            vars(made).update(attributes)  # Keras would track, or refuse, what setattr is given
        return made

    def _copied(self, value: Any) -> Any:
        match value:
            case keras.Layer() if self._float64 and value.quantization_mode:
                return value
            case keras.Operation():
                return self._operation(value)
            case keras.Variable() if self._wide_weights and "float" in value.dtype:
                wide = keras.ops.cast(value.value, "float64")
                made = keras.Variable(wide, dtype="float64", trainable=value.trainable)
                return self._made.setdefault(id(value), (value, made))[1]
            case types.MethodType(__self__=keras.Operation()):
                return types.MethodType(value.__func__, self(value.__self__))
            case list():
                return [self(item) for item in value]
            case tuple() if any(self(item) is not item for item in value):
                return getattr(value, "_make", tuple)(map(self, value))
            case dict() if any(self(item) is not item for item in value.values()):
                return {key: self(item) for key, item in value.items()}
        return value

    def _operation(self, original: Any) -> Any:
        made = object.__new__(type(original))
        self._made[id(original)] = original, made
        self(original, **{name: self(value) for name, value in vars(original).items()})

        def widened(inputs: list[Any]) -> list[Any]:
            pairs = zip(inputs, original._convert_inputs_to_tensors(inputs), strict=True)
            return [
                keras.ops.cast(given, "float64") if "float" in str(usual.dtype) else usual
                for given, usual in pairs
            ]

        if isinstance(original, keras.Function):
            self(original, _nodes_by_depth=dict(enumerate(self._nodes(original))))
        if self._float64:
            policy = keras.DTypePolicy("float64") if self._wide_weights else _Float64("float32")
            self(original, _dtype_policy=policy)
            self(original, _convert_inputs_to_tensors=widened)
            if isinstance(original, keras.layers.InputLayer) and "float" in original.dtype:
                self(original, _dtype="float64")  # which a Sequential casts its input to
        return made

    def _nodes(self, model: Any) -> Iterator[list[Any]]:
        """Last first. Each frees the tensors that no later one reads, which Keras would keep."""

        def fill_in(arguments: Any, dead: set[int], values: dict[int, Any]) -> Any:
            filled = arguments.fill_in(values)
            values.update(dict.fromkeys(dead))
            return filled

        needed = set(map(id, model.outputs))
        for original in reversed(calls_in(model)):
            node, dead = copy.copy(original), set(map(id, original.input_tensors)) - needed
            node.operation, node.arguments = self(node.operation), copy.copy(node.arguments)
            node.arguments.fill_in = partial(fill_in, original.arguments, dead)
            needed |= dead
            yield [node]
