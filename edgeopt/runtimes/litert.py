"""TFLite files, run by LiteRT or, on a board that has only that, by tflite-runtime."""

from __future__ import annotations

import struct
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from edgeopt.errors import explained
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

_DESCRIPTION_FIELD = 3  # of the Model table in the TFLite schema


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
        what = "the model" if isinstance(path, bytes) else path
        way_out = "it may be truncated or damaged, or too new for this runtime"
        with explained(f"{_RUNTIME} cannot load {what}", way_out, ValueError, RuntimeError):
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
        return _executed(self.interpreter, self._content())


def _spec(details: dict[str, Any]) -> Spec:
    shape = tuple(None if size < 0 else int(size) for size in details["shape_signature"])
    return Spec(details["name"], shape, np.dtype(details["dtype"]))


def _executed(interpreter: Any, content: bytes) -> Executed:
    # No public call lists ops. This one gives the file's, then one DELEGATE for each partition.
    nodes = [
        FileOp(node["op_name"], [int(i) for i in node["inputs"] if i >= 0], list(node["outputs"]))
        for node in interpreter._get_ops_details()
    ]
    ops = [op for op in nodes if op.kind != "DELEGATE"]
    partitions = [op for op in nodes if op.kind == "DELEGATE"]
    delegated = {index for partition in partitions for index in _members(partition, ops)}
    varying = {details["index"] for details in interpreter.get_input_details()}
    varying.update(tensor for op in ops for tensor in op.outputs)
    constant_sizes = {
        details["index"]: prod(details["shape"].tolist())
        for details in interpreter.get_tensor_details()
        if details["index"] not in varying
    }
    bn_ops = count_bn_ops(ops, constant_sizes)
    return Executed(
        ops=[op.kind for op in ops],
        bn_ops_in_file=bn_ops,
        bn_ops_run=bn_ops,  # LiteRT hands ops to the delegate as they are
        marked_unfused=b"unfused" in _description(content),
        partitions=len(partitions),
        outside_delegate=[op.kind for index, op in enumerate(ops) if index not in delegated],
    )


def _members(partition: FileOp, ops: list[FileOp]) -> set[int]:
    """The ops between a partition's inputs and its outputs."""
    members, needed = set(), set(partition.outputs)
    for index, op in reversed(list(enumerate(ops))):
        if needed.intersection(op.outputs):
            members.add(index)
            needed.update(set(op.inputs).difference(partition.inputs))
    return members


def _description(content: bytes) -> bytes:
    """Read by offset, because tflite-runtime comes without the schema classes."""

    def number(layout: str, at: int) -> int:
        return struct.unpack_from(layout, content, at)[0]

    table = number("<I", 0)
    fields = table - number("<i", table)
    slot = 4 + 2 * _DESCRIPTION_FIELD
    offset = number("<H", fields + slot) if slot < number("<H", fields) else 0
    if not offset:
        return b""
    text = table + offset + number("<I", table + offset)
    return content[text + 4 : text + 4 + number("<I", text)]
