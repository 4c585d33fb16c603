"""TFLite files, run by LiteRT."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from edgeopt.errors import EdgeoptError, brief
from edgeopt.runtimes.base import Runner, Spec


class LiteRTRunner(Runner):
    def __init__(self, path: Path, threads: int = 1) -> None:
        try:
            self.interpreter = Interpreter(model_path=str(path), num_threads=threads)
            self.interpreter.allocate_tensors()
        except (ValueError, RuntimeError) as error:
            raise EdgeoptError(
                f"LiteRT cannot load {path}, which may be truncated or damaged: {brief(error)}"
            ) from error
        inputs = self.interpreter.get_input_details()
        outputs = self.interpreter.get_output_details()
        self.inputs = [_spec(details) for details in inputs]
        self.outputs = [_spec(details) for details in outputs]
        self._input_indices = [details["index"] for details in inputs]
        self._output_indices = [details["index"] for details in outputs]
        self._shapes = [tuple(details["shape"]) for details in inputs]

    def _invoke(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        shapes = [array.shape for array in arrays]
        if shapes != self._shapes:
            self._shapes = []  # stays so if the resize fails
            for position, index in enumerate(self._input_indices):
                self.interpreter.resize_tensor_input(index, shapes[position])
            self.interpreter.allocate_tensors()
            self._shapes = shapes
        for position, index in enumerate(self._input_indices):
            self.interpreter.set_tensor(index, arrays[position])
        self.interpreter.invoke()
        return [self.interpreter.get_tensor(index) for index in self._output_indices]


def _spec(details: dict[str, Any]) -> Spec:
    shape = tuple(None if size < 0 else int(size) for size in details["shape_signature"])
    return Spec(details["name"], shape, np.dtype(details["dtype"]))
