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
from edgeopt.formats.source import Run
from edgeopt.graph.graph import Names
from edgeopt.graph.maps import Shape
from edgeopt.runtimes.base import Runner, Spec
from edgeopt.runtimes.ort import OrtRunner


class Tap(NamedTuple):
    """A tensor of the source, and the shape that it has in the graph."""

    name: str
    shape: Shape


def _float32_runner(source: Path | onnx.ModelProto, taps: Sequence[Tap]) -> Runner:
    """The original, with none of the runtime's own rewrites."""
    if isinstance(source, Path) and not taps:
        return OrtRunner(source, optimise=False)
    model = inlined(load(source))
    _expose(model, taps)
    serialised = model.SerializeToString()
    del model
    return OrtRunner(serialised, optimise=False)


def _float64_runner(source: Path | onnx.ModelProto, taps: Sequence[Tap]) -> Runner:
    prepared = prepare(load(source))
    _expose(prepared.model, taps)
    return Float64Runner(prepared)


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
    source: Path | onnx.ModelProto, specs: list[Spec], taps: Sequence[Tap], precise: bool
) -> Run:
    """Opens the model afresh, so that no copy of the weights outlives the result."""
    with _explained(precise):
        runner = (_float64_runner if precise else _float32_runner)(source, taps)
    runner.inputs = specs
    return _explained(precise)(runner.run)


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
