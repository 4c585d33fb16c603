"""ONNX files, run by ONNX Runtime on the CPU."""

from __future__ import annotations

import math
import re
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from edgeopt.errors import EdgeoptError, brief
from edgeopt.runtimes.base import (
    Executed,
    Feed,
    FileOp,
    PythonTimer,
    Runner,
    Spec,
    Timer,
    count_bn_ops,
)

_NUMPY_NAMES = {"float": "float32", "double": "float64", "string": "object"}
# The load-time rewrites that fold BatchNorm, or its Mul and Add, into a neighbour.
BN_FOLDS = [
    "ConvAddFusion",
    "ConvBNFusion",
    "ConvMulFusion",
    "MatMulScaleFusion",
    "MatMul_BatchNormalization_Fusion",
]
# One Identity on one float.
IDLE_MODEL = bytes.fromhex(
    "08073a370a100a017812017922084964656e746974791201675a0f0a0178120a0a08080112040a020801620f0a01"
    "79120a0a08080112040a02080142040a00100d"
)


class OrtRunner(Runner):
    runtime = "ONNX Runtime"
    version = onnxruntime.__version__

    def __init__(
        self, model: Path | bytes, threads: int = 1, *, optimise: bool = True, keep_bn: bool = False
    ) -> None:
        self._model = model
        self._open = partial(_session, model, threads, optimise, keep_bn)
        self.session = self._open()
        self.inputs = [_spec(port) for port in self.session.get_inputs()]
        self.outputs = [_spec(port) for port in self.session.get_outputs()]
        self._input_names = [spec.name for spec in self.inputs]
        self._output_names = [spec.name for spec in self.outputs]

    def _invoke(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        feed = {name: arrays[index] for index, name in enumerate(self._input_names)}
        return self.session.run(self._output_names, feed)

    def timer(self, feeds: Sequence[Feed]) -> Timer:
        named = [{name: feed[at] for at, name in enumerate(self._input_names)} for feed in feeds]
        return PythonTimer(partial(self.session.run, self._output_names), named)

    def overhead_timer(self) -> Timer:
        return OrtRunner(IDLE_MODEL).timer([[np.ones(1, np.float32)]])

    def timing_options(self) -> dict[str, Any]:
        return {"keep_bn": True} if self._marked_unfused() else {}

    def executed(self) -> Executed:
        with tempfile.TemporaryDirectory() as folder:
            optimised = Path(folder, "optimised.onnx")
            self.save_optimised(optimised)
            return read_executed(self._model, optimised, self._marked_unfused())

    def save_optimised(self, path: Path) -> None:
        """The graph that really runs. Unlike `executed`, this does without the onnx package."""
        self._open(save_as=str(path))

    def _marked_unfused(self) -> bool:
        return "edgeopt.unfused" in self.session.get_modelmeta().custom_metadata_map


def _session(
    model: Path | bytes, threads: int, optimise: bool, keep_bn: bool, save_as: str = ""
) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # failures arrive as exceptions
    onnxruntime.set_default_logger_severity(3)  # some kernels warn outside the session's log
    options.optimized_model_filepath = save_as
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    disabled = BN_FOLDS if keep_bn else None
    try:
        return onnxruntime.InferenceSession(
            model, options, ["CPUExecutionProvider"], disabled_optimizers=disabled
        )
    except Exception as error:  # its error classes share no narrower base
        if save_as:  # it has loaded once already
            raise EdgeoptError(
                f"ONNX Runtime cannot write {save_as}, so make room there: {brief(error)}"
            ) from error
        what = "the model" if isinstance(model, bytes) else str(model)
        if type(error).__name__ == "InvalidProtobuf":
            what += ", which may be truncated"
        raise EdgeoptError(f"ONNX Runtime cannot load {what}: {_reason(error)}") from error


def _reason(error: Exception) -> str:
    """Without the source file and C++ signature that would crowd out the cause."""
    return brief(re.sub(r"\S+\.(cc|h):\d+ .*?\) (const )?(?=[A-Z])", "", str(error)))


def _spec(port: Any) -> Spec:
    if not port.type.startswith("tensor("):
        raise EdgeoptError(f"'{port.name}' is a {port.type}; inputs and outputs must be tensors.")
    element = port.type.removeprefix("tensor(").removesuffix(")")
    shape = tuple(size if isinstance(size, int) and size > 0 else None for size in port.shape)
    return Spec(port.name, shape, np.dtype(_NUMPY_NAMES.get(element, element)))


def read_executed(source: Path | bytes, optimised: Path, marked_unfused: bool) -> Executed:
    (_, in_file), (kinds, running) = _ops(source), _ops(optimised)
    return Executed(kinds, in_file, running, marked_unfused)


def _ops(model: Path | bytes) -> tuple[list[str], int]:
    """Their types, and how many are BN."""
    import onnx  # which a board lacks

    graph = onnx.load_from_string(model if isinstance(model, bytes) else model.read_bytes()).graph
    sizes, found = {tensor.name: math.prod(tensor.dims) for tensor in graph.initializer}, []
    for node in graph.node:
        if (kind := node.op_type) == "Constant":
            value = node.attribute[0]
            sizes[node.output[0]] = len(value.floats) or math.prod(value.t.dims)
            continue
        # In its blocked layout ONNX Runtime runs these as 1x1 convolutions: still ops of their own.
        if kind == "Conv" and node.name.endswith(("_bn_nchwc", "_mul_nchwc")):
            kind = "BatchNormalization"
        found.append(FileOp(kind, [name for name in node.input if name], node.output))
    return [node.op_type for node in graph.node], count_bn_ops(found, sizes)
