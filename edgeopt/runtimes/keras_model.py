"""Keras models, run by Keras."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from edgeopt.graph.graph import Names
from edgeopt.runtimes.base import Runner, Spec


class KerasRunner(Runner):
    """Takes a built model. Ports are named by their dict keys, or else by their layers."""

    def __init__(self, model: keras.Model) -> None:
        self.model = model = getattr(model, "_functional", model)
        names = Names()
        self.inputs = _specs(model.input, names)
        self.outputs = _specs(model.output, names)

    def _invoke(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        tensors = [keras.ops.convert_to_tensor(array) for array in arrays]
        results = self.model(keras.tree.pack_sequence_as(self.model.input, tensors), training=False)
        return [keras.ops.convert_to_numpy(result) for result in keras.tree.flatten(results)]


def _specs(structure: Any, names: Names) -> list[Spec]:
    specs = []
    for path, tensor in keras.tree.flatten_with_path(structure):
        keys = [key for key in path if isinstance(key, str)]
        name = names.fresh("_".join(keys) or tensor._keras_history.operation.name)
        dtype = np.dtype(object if tensor.dtype == "string" else tensor.dtype)
        specs.append(Spec(name, tuple(tensor.shape), dtype))
    return specs
