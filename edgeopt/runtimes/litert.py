"""TFLite files, run by LiteRT or, on a board that has only that, by tflite-runtime."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from edgeopt.errors import EdgeoptError, brief
from edgeopt.runtimes import litert_ops
from edgeopt.runtimes.base import Feed, Runner, Spec
from edgeopt.runtimes.ops import Executed
from edgeopt.runtimes.timer import PythonTimer, Timer

try:
    from ai_edge_litert import __version__
    from ai_edge_litert.interpreter import Interpreter

    _RUNTIME = "LiteRT"
except ImportError:
    if not find_spec("tflite_runtime"):
        raise
    from tflite_runtime import __version__
    from tflite_runtime.interpreter import Interpreter

    _RUNTIME = "tflite-runtime"

# A model with no ops, whose one float of input is its output.
IDLE_MODEL = bytes.fromhex(
    "1800000054464c3300000e00140010000c000800000004000e000000100000001c00000084000000030000000100"
    "000008000000040004000400000001000000100000000c00140010000c00080004000c0000001000000010000000"
    "1400000018000000000000000100000000000000010000000000000001000000100000000c000c00080000000000"
    "04000c000000080000000c0000000100000078000000010000000100000000000000"
)


class LiteRTRunner(Runner):
    runtime = _RUNTIME
    version = __version__

    def __init__(self, path: Path | bytes, threads: int = 1) -> None:
        self._source = path
        try:
            # On Windows, LiteRT locks a file that it opens, and opens only ASCII paths.
            if isinstance(path, bytes) or sys.platform == "win32":
                self.interpreter = Interpreter(model_content=self._content(), num_threads=threads)
            else:
                self.interpreter = Interpreter(model_path=str(path), num_threads=threads)
            inputs = self.interpreter.get_input_details()
            self.inputs = [_spec(details) for details in inputs]
            self._shapes = []
            # A free dimension is stored as 1, which may be too small to run: wait for real shapes.
            if not any(None in spec.shape[1:] for spec in self.inputs):
                self.interpreter.allocate_tensors()
                self._shapes = [tuple(details["shape"]) for details in inputs]
        except (ValueError, RuntimeError) as error:
            what = "the model" if isinstance(path, bytes) else path
            doubt = "" if "builtin opcode" in str(error) else ", which may be truncated or damaged"
            raise EdgeoptError(f"{_RUNTIME} cannot load {what}{doubt}: {brief(error)}") from error
        outputs = self.interpreter.get_output_details()
        self.outputs = [_spec(details) for details in outputs]
        self._input_indices = [details["index"] for details in inputs]
        self._output_indices = [details["index"] for details in outputs]

    def _content(self) -> bytes:
        return self._source if isinstance(self._source, bytes) else self._source.read_bytes()

    def _resize(self, shapes: list[tuple[int, ...]]) -> None:
        if shapes != self._shapes:
            self._shapes = []  # stays so if the resize fails
            for position, index in enumerate(self._input_indices):
                self.interpreter.resize_tensor_input(index, shapes[position])
            self.interpreter.allocate_tensors()
            self._shapes = shapes

    def _invoke(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        self._resize([array.shape for array in arrays])
        for position, index in enumerate(self._input_indices):
            self.interpreter.set_tensor(index, arrays[position])
        self.interpreter.invoke()
        return [self.interpreter.get_tensor(index) for index in self._output_indices]

    def timer(self, feeds: Sequence[Feed]) -> Timer:
        self._resize([array.shape for array in feeds[0]])
        # The Python class around this object only adds time that no app would pay.
        native, outputs = self.interpreter._interpreter, self._output_indices
        put, invoke, get = native.SetTensor, native.Invoke, native.GetTensor

        def call(feed: list[tuple[int, np.ndarray]]) -> None:
            for index, array in feed:
                put(index, array)
            invoke()
            for index in outputs:
                get(index)

        inputs = list(enumerate(self._input_indices))
        return PythonTimer(call, [[(index, feed[at]) for at, index in inputs] for feed in feeds])

    def overhead_timer(self) -> Timer:
        return LiteRTRunner(IDLE_MODEL).timer([[np.ones(1, np.float32)]])

    def quantization(self) -> dict[str, tuple[float, int]]:
        inputs = self.interpreter.get_input_details()
        return {port["name"]: port["quantization"] for port in inputs if port["quantization"][0]}

    def executed(self) -> Executed | None:
        try:  # the delegate is applied when the tensors are first allocated
            self._resize(self._shapes or [spec.default_shape() for spec in self.inputs])
        except RuntimeError:
            return None
        return litert_ops.executed(self.interpreter, self._content())


def _spec(details: dict[str, Any]) -> Spec:
    shape = tuple(None if size < 0 else int(size) for size in details["shape_signature"])
    return Spec(details["name"], shape, np.dtype(details["dtype"]))
