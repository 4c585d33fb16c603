"""Reads the ops of an ONNX graph. The one module here that needs `onnx`: import it late."""

from math import prod
from pathlib import Path

import onnx

from edgeopt.runtimes.ops import Executed, Op, count_bn_ops


def executed(source: Path | bytes, optimised: Path, marked_unfused: bool) -> Executed:
    running = _graph(optimised)
    return Executed(
        ops=[node.op_type for node in running.node],
        bn_ops_in_file=_bn_ops(_graph(source)),
        bn_ops_run=_bn_ops(running),
        marked_unfused=marked_unfused,
    )


def _graph(model: Path | bytes) -> onnx.GraphProto:
    return onnx.load_from_string(model if isinstance(model, bytes) else model.read_bytes()).graph


def _bn_ops(graph: onnx.GraphProto) -> int:
    sizes = {tensor.name: prod(tensor.dims) for tensor in graph.initializer}
    ops = []
    for node in graph.node:
        if node.op_type == "Constant":
            value = node.attribute[0]
            sizes[node.output[0]] = len(value.floats) or prod(value.t.dims)
        else:
            ops.append(Op(_kind(node), [name for name in node.input if name], node.output))
    return count_bn_ops(ops, sizes)


def _kind(node: onnx.NodeProto) -> str:
    # In its blocked layout ONNX Runtime runs these as 1x1 convolutions: still ops of their own.
    if node.op_type == "Conv" and node.name.endswith(("_bn_nchwc", "_mul_nchwc")):
        return "BatchNormalization"
    return node.op_type
