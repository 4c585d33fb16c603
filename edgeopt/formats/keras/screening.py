"""Refuses a Keras model whose tensors would not fit in memory or whose weights give NaN."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from edgeopt.formats.keras.legacy.custom import is_keras
from edgeopt.formats.limits import bad_variance, not_finite, refuse_if_huge


def screen(model: keras.Model) -> None:
    owners: dict[int, str] = {}  # users know a recurrent layer by name, and not its cell
    for layer in model._flatten_layers():
        name = owners.get(id(layer), layer.name)
        if not isinstance(layer, keras.Model):
            owners |= dict.fromkeys(map(id, layer._layers), name)
        _check_weights(layer, f"layer '{name}'")
        for node in _calls_in(layer):
            _check_sizes(node)


def _calls_in(layer: Any) -> Iterator[Any]:
    for nodes in getattr(getattr(layer, "_functional", layer), "_nodes_by_depth", {}).values():
        yield from nodes


def _check_sizes(node: Any) -> None:
    layer = node.operation
    for tensor in node.outputs:
        refuse_if_huge(f"the output of layer '{layer.name}'", tensor.shape)
    size = getattr(layer, "kernel_size", None) or getattr(layer, "pool_size", None)
    if isinstance(size, tuple) and is_keras(type(layer).__module__):
        # "Same" padding grows the input to fit any window, while the output stays small.
        steps = getattr(layer, "dilation_rate", (1,) * len(size))
        spans = ((length - 1) * step + 1 for length, step in zip(size, steps, strict=False))
        refuse_if_huge(f"the window of layer '{layer.name}'", tuple(spans), batched=False)


def _check_weights(layer: Any, what: str) -> None:
    stock = is_keras(type(layer).__module__)
    for variable in (*layer._trainable_variables, *layer._non_trainable_variables):
        if "float" not in variable.dtype or 0 in variable.shape:
            continue
        values = np.asarray(keras.ops.convert_to_tensor(variable.value))  # shares the buffer
        extremes = np.array([values.min(), values.max()], float)
        # A user's own layer may keep a mask of infinities as a weight.
        if np.isnan(extremes).any() or (stock and np.isinf(extremes).any()):
            raise not_finite(what)
        if variable is getattr(layer, "moving_variance", None) and (
            not extremes[0] + getattr(layer, "epsilon", np.inf) > 0
        ):
            raise bad_variance(what)
