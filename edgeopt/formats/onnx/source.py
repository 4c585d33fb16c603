"""An ONNX model as the source of an export, and as the oracle that exports are compared with."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgeopt.errors import EdgeoptError, explained
from edgeopt.formats.onnx.carried import BASE_OPSET, opsets_of, with_inner_nodes
from edgeopt.formats.onnx.loading import load
from edgeopt.formats.onnx.preparing import inlined, prepare
from edgeopt.formats.onnx.reader import read_onnx
from edgeopt.formats.onnx.reference import Float64Runner
from edgeopt.formats.onnx.upgrading import OLDEST_RUN_OPSET, runnable
from edgeopt.formats.source import (
    BadModelError,
    InputShapes,
    Source,
    judged_by,
    refuse_huge_tensors,
)
from edgeopt.graph import Names, Shape
from edgeopt.runtimes.base import Run, Runner
from edgeopt.runtimes.batching import input_specs
from edgeopt.runtimes.ort import OrtRunner

_ROUNDING = 4e-6  # between two float32 runs of what should be the same kernels


class Tap(NamedTuple):
    """A tensor of the source, and the shape that it has in the graph."""

    name: str
    shape: Shape


class OnnxSource(Source):
    """Each run opens the model afresh, so that no copy of the weights outlives it."""

    def __init__(
        self, model: Path | onnx.ModelProto, input_shapes: InputShapes | None = None, **_: object
    ) -> None:
        self._model, loaded = model, load(model)
        self._opset = opsets_of(loaded).get("", BASE_OPSET)
        with judged_by(lambda: OrtRunner(load(model).SerializeToString(), optimise=False)):
            prepared = prepare(loaded)
            del loaded
            self.graph, operands = read_onnx(prepared, input_shapes)
        self._taps = {}
        for name, operand in operands.items():
            stored = prepared.stand_ins.get(operand.name, operand.name)
            tap = Tap(stored, self.graph[name].input.shape)
            # A tensor that the source holds in another shape can only be given a fixed one.
            if tap == (operand.name, operand.shape) or None not in tap.shape[1:]:
                self._taps[name] = tap

    def can_tap(self, node: str) -> bool:
        return node in self._taps

    def open(self, taps: Sequence[str], *, precise: bool = False) -> Run:
        wanted = [self._taps[name] for name in taps]
        return self._in_float64(wanted) if precise else self._in_float32(wanted)

    def _in_float32(self, taps: Sequence[Tap]) -> Run:
        """The original, with none of the runtime's own rewrites."""
        if isinstance(self._model, Path) and self._opset >= OLDEST_RUN_OPSET and not taps:
            return self._running(OrtRunner(self._model, optimise=False))  # which saves a copy
        model, untouched = runnable(load(self._model)), None
        if taps and model.functions:  # a tap may lie inside one, so only the taps come from a copy
            model, untouched = inlined(model), self._in_float32([])
        _expose(model, taps)
        serialised = model.SerializeToString()
        del model
        run = self._running(OrtRunner(serialised, optimise=False))
        return (lambda x: untouched(x) + run(x)[-len(taps) :]) if untouched else run

    def _in_float64(self, taps: Sequence[Tap]) -> Run:
        """This runs our own rewrite of the source, so it counts only if that agrees in float32."""
        prepared = prepare(load(self._model))
        _expose(prepared.model, taps)
        precise = self._running(Float64Runner(prepared))
        if not prepared.rewritten:
            return precise
        ours, theirs = self._running(Float64Runner(prepared, widen=False)), self._in_float32(taps)

        def checked(inputs: list[np.ndarray]) -> list[np.ndarray]:
            for a, b in zip(ours(inputs), theirs(inputs), strict=True):
                allowed = _ROUNDING * np.abs(b).mean()
                if a.shape != b.shape or not np.allclose(a, b, _ROUNDING, allowed):
                    raise EdgeoptError("the upgraded model differs from the source.")
            return precise(inputs)

        return checked

    def _running(self, runner: Runner) -> Run:
        runner.inputs = input_specs(self.graph)
        way_out = "free sizes may need --input-shape"
        return explained("the source model does not run in ONNX Runtime", way_out)(runner.run)


def _expose(model: onnx.ModelProto, taps: Sequence[Tap]) -> None:
    graph = model.graph
    names = Names(name for node in with_inner_nodes(graph.node) for name in node.output)
    for tap in taps:
        output = names.fresh("edgeopt/tap")
        if None in tap.shape[1:]:
            graph.node.append(helper.make_node("Identity", [tap.name], [output]))
        else:
            # The source may hold the same elements with its batch merged into rows.
            target = numpy_helper.from_array(np.array([-1, *tap.shape[1:]], np.int64))
            shape = names.fresh("edgeopt/shape")
            graph.node.append(helper.make_node("Constant", [], [shape], value=target))
            graph.node.append(helper.make_node("Reshape", [tap.name, shape], [output]))
        graph.output.append(helper.make_empty_tensor_value_info(output))


def screen(path: Path) -> None:
    """Refuses a file that should not reach ONNX Runtime, which takes any memory it asks for."""
    try:
        refuse_huge_tensors(OnnxSource(path).graph)
    except BadModelError:
        raise
    except EdgeoptError:  # it runs much that cannot be exported, and judges the rest itself
        return
