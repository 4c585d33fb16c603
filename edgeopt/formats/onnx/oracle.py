"""Runs the source model, for exports to be compared with."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from edgeopt.errors import EdgeoptError, brief
from edgeopt.formats.onnx.carried import subgraphs, with_inner_nodes
from edgeopt.formats.onnx.loading import load
from edgeopt.formats.onnx.preparing import inlined, opsets_of, prepare
from edgeopt.graph.graph import Names
from edgeopt.graph.maps import Shape
from edgeopt.runtimes.base import Runner, Spec
from edgeopt.runtimes.ort import OrtRunner


class Tap(NamedTuple):
    """A tensor of the source, and the shape that it has in the graph."""

    name: str
    shape: Shape


def float32_runner(source: Path | onnx.ModelProto, taps: Sequence[Tap]) -> Runner:
    """The original, with none of the runtime's own rewrites."""
    if isinstance(source, Path) and not taps:
        return OrtRunner(source, optimise=False)
    model = inlined(load(source))
    _expose(model, taps)
    serialised = model.SerializeToString()
    del model
    return OrtRunner(serialised, optimise=False)


def _expose(model: onnx.ModelProto, taps: Sequence[Tap]) -> None:
    graph = model.graph
    names = Names(name for node in with_inner_nodes(graph.node) for name in node.output)
    for tap in taps:
        output = names.fresh("edgeopt/tap")
        if tap.shape[1:].count(None) > 1:
            graph.node.append(helper.make_node("Identity", [tap.name], [output]))
        else:
            # The source may hold the same elements with its batch merged into rows.
            sample = [size or -1 for size in tap.shape[1:]]
            target = numpy_helper.from_array(np.array([0 if -1 in sample else -1, *sample]))
            shape = names.fresh("edgeopt/shape")
            graph.node.append(helper.make_node("Constant", [], [shape], value=target))
            graph.node.append(helper.make_node("Reshape", [tap.name, shape], [output]))
        graph.output.append(helper.make_empty_tensor_value_info(output))


class Float64Runner(Runner):
    """ONNX's reference implementation, since ONNX Runtime lacks most float64 kernels."""

    def __init__(self, source: Path | onnx.ModelProto, taps: Sequence[Tap]) -> None:
        from onnx.reference import ReferenceEvaluator

        prepared = prepare(load(source))
        model = prepared.model
        _expose(model, taps)
        for node in with_inner_nodes(model.graph.node):
            _widen_node(node)
        self._constants = {name: _widened(array) for name, array in prepared.constants.items()}
        self._evaluator = ReferenceEvaluator(model.graph, opsets_of(model), new_ops=_corrections())
        self.outputs = [Spec(port.name, (), np.dtype(float)) for port in model.graph.output]

    def _invoke(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        feed = {spec.name: _widened(a) for spec, a in zip(self.inputs, arrays, strict=True)}
        with np.errstate(all="ignore"):
            return [np.asarray(each) for each in self._evaluator.run(None, self._constants | feed)]


def _widened(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float64) if array.dtype == np.float32 else array


def _widen_node(node: onnx.NodeProto) -> None:
    tensors = [tensor for graph in subgraphs(node) for tensor in graph.initializer]
    for attribute in node.attribute:
        if attribute.name in ("to", "dtype") and attribute.i == TensorProto.FLOAT:
            attribute.i = TensorProto.DOUBLE
        elif attribute.name in ("value_float", "value_floats"):
            values = numpy_helper.from_array(np.array(helper.get_attribute_value(attribute)))
            attribute.CopyFrom(helper.make_attribute("value", values))
        elif attribute.HasField("t"):
            tensors.append(attribute.t)
    for tensor in tensors:
        tensor.CopyFrom(
            numpy_helper.from_array(_widened(numpy_helper.to_array(tensor)), tensor.name)
        )


def _corrections() -> list[type]:
    from onnx.reference.ops.op_batch_normalization import BatchNormalization_14

    class BatchNormalization(BatchNormalization_14):
        """For every opset: the reference's version 9 mixes in the batch's own statistics."""

        op_domain = ""

    return [BatchNormalization]


def run_source(
    source: Path | onnx.ModelProto,
    specs: list[Spec],
    inputs: Sequence[np.ndarray],
    taps: Sequence[Tap],
    precise: bool,
) -> list[np.ndarray]:
    """Opens the model afresh, so that no copy of the weights outlives the call."""
    try:
        runner = Float64Runner(source, taps) if precise else float32_runner(source, taps)
        runner.inputs = specs
        return runner.run(inputs)
    except EdgeoptError:
        raise
    except Exception as error:  # the error classes of neither library share a narrower base
        how = "in float64" if precise else "in ONNX Runtime (free sizes may need --input-shape)"
        raise EdgeoptError(f"the source model does not run {how}: {brief(error)}") from error
