"""ONNX files, run by ONNX Runtime on the CPU."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from edgeopt.errors import EdgeoptError, brief
from edgeopt.runtimes.base import Runner, Spec

_NUMPY_NAMES = {"float": "float32", "double": "float64", "string": "object"}


class OrtRunner(Runner):
    def __init__(self, model: Path | bytes, threads: int = 1, *, optimise: bool = True) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # failures arrive as exceptions
        if not optimise:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            self.session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        except Exception as error:  # its error classes share no narrower base
            what = "the model" if isinstance(model, bytes) else f"{model}, which may be truncated"
            raise EdgeoptError(f"ONNX Runtime cannot load {what}: {brief(error)}") from error
        self.inputs = [_spec(port) for port in self.session.get_inputs()]
        self.outputs = [_spec(port) for port in self.session.get_outputs()]
        self._input_names = [spec.name for spec in self.inputs]
        self._output_names = [spec.name for spec in self.outputs]

    def _invoke(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        feed = {name: arrays[index] for index, name in enumerate(self._input_names)}
        return self.session.run(self._output_names, feed)


def _spec(port: Any) -> Spec:
    if not port.type.startswith("tensor("):
        raise EdgeoptError(f"'{port.name}' is a {port.type}; inputs and outputs must be tensors.")
    element = port.type.removeprefix("tensor(").removesuffix(")")
    shape = tuple(size if isinstance(size, int) and size > 0 else None for size in port.shape)
    return Spec(port.name, shape, np.dtype(_NUMPY_NAMES.get(element, element)))
