"""An ONNX model as a source for export."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

from edgeopt.formats.onnx.carried import BASE_OPSET
from edgeopt.formats.onnx.loading import load
from edgeopt.formats.onnx.oracle import Tap, open_source
from edgeopt.formats.onnx.preparing import prepare
from edgeopt.formats.onnx.reader import read_onnx
from edgeopt.formats.onnx.upgrading import opsets_of
from edgeopt.formats.source import InputShapes, Run, Source
from edgeopt.runtimes.base import Spec


class OnnxSource(Source):
    def __init__(
        self, model: Path | onnx.ModelProto, input_shapes: InputShapes | None = None
    ) -> None:
        self._model = model
        loaded = load(model)
        self._opset = opsets_of(loaded).get("", BASE_OPSET)
        prepared = prepare(loaded)
        del loaded
        self.graph, operands = read_onnx(prepared, input_shapes)
        self._taps = {}
        for name, operand in operands.items():
            tap = Tap(
                prepared.stand_ins.get(operand.name, operand.name), self.graph[name].input.shape
            )
            # A tensor that the source holds in another shape can only be given a fixed one.
            if tap == (operand.name, operand.shape) or None not in tap.shape[1:]:
                self._taps[name] = tap
        self._specs = [Spec(n, t.shape, np.dtype(t.dtype)) for n, t in self.graph.inputs.items()]

    def can_tap(self, node: str) -> bool:
        return node in self._taps

    def open(self, taps: Sequence[str], *, precise: bool = False) -> Run:
        return open_source(
            self._model, self._specs, [self._taps[name] for name in taps], precise, self._opset
        )
