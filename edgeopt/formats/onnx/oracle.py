"""Runs the source model, for exports to be compared with."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgeopt.errors import EdgeoptError, brief, printable
from edgeopt.formats.onnx.carried import with_inner_nodes
from edgeopt.formats.onnx.loading import load
from edgeopt.formats.onnx.precise import Float64Runner
from edgeopt.formats.onnx.preparing import inlined, prepare
from edgeopt.formats.onnx.upgrading import OLDEST_RUN_OPSET, runnable
from edgeopt.formats.source import Run
from edgeopt.graph.graph import Names
from edgeopt.graph.maps import Shape
from edgeopt.runtimes.base import Runner, Spec
from edgeopt.runtimes.ort import OrtRunner

_ROUNDING = 4e-6  # between two float32 runs of what should be the same kernels


class Tap(NamedTuple):
    """A tensor of the source, and the shape that it has in the graph."""

    name: str
    shape: Shape


def _float32_run(source: Path | onnx.ModelProto, specs: list[Spec], taps: Sequence[Tap]) -> Run:
    """The original, with none of the runtime's own rewrites."""
    model = runnable(load(source))
    untouched = None
    if taps and model.functions:  # a tap may lie inside one, so only the taps come from a copy
        untouched = _float32_run(source, specs, [])
        model = inlined(model)
    _expose(model, taps)
    serialised = model.SerializeToString()
    del model
    run = _running(OrtRunner(serialised, optimise=False), specs)
    return (lambda x: untouched(x) + run(x)[-len(taps) :]) if untouched else run


def _float64_run(source: Path | onnx.ModelProto, specs: list[Spec], taps: Sequence[Tap]) -> Run:
    """This runs our own rewrite of the source, so it counts only if that agrees in float32."""
    prepared = prepare(load(source))
    _expose(prepared.model, taps)
    precise = _running(Float64Runner(prepared), specs)
    if not prepared.rewritten:
        return precise
    ours = _running(Float64Runner(prepared, widen=False), specs)
    theirs = _float32_run(source, specs, taps)

    def checked(inputs: list[np.ndarray]) -> list[np.ndarray]:
        for a, b in zip(ours(inputs), theirs(inputs), strict=True):
            if a.shape != b.shape or not np.allclose(a, b, _ROUNDING, _ROUNDING * np.abs(b).mean()):
                raise EdgeoptError("the upgraded model differs from the source.")
        return precise(inputs)

    return checked


def _running(runner: Runner, specs: list[Spec]) -> Run:
    runner.inputs = specs
    return runner.run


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


def open_source(
    source: Path | onnx.ModelProto,
    specs: list[Spec],
    taps: Sequence[Tap],
    precise: bool,
    opset: int,
) -> Run:
    """Opens the model afresh, so that no copy of the weights outlives the result."""
    with _explained(precise):
        if precise:
            run = _float64_run(source, specs, taps)
        elif (
            isinstance(source, Path) and opset >= OLDEST_RUN_OPSET and not taps
        ):  # which saves a copy
            run = _running(OrtRunner(source, optimise=False), specs)
        else:
            run = _float32_run(source, specs, taps)
    return _explained(precise)(run)


@contextmanager
def _explained(precise: bool) -> Iterator[None]:
    try:
        yield
    except EdgeoptError as error:
        error.args = (printable(str(error)),)
        raise
    except Exception as error:  # the error classes of neither library share a narrower base
        how = "in float64" if precise else "in ONNX Runtime (free sizes may need --input-shape)"
        reason = printable(brief(error))
        raise EdgeoptError(f"the source model does not run {how}: {reason}") from error
