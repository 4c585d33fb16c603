"""ONNX as a target."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgeopt.exporting.targets.base import (
    Target,
    carried_from,
    for_keras,
)
from edgeopt.graph import ops
from edgeopt.graph.graph import Graph, Node
from edgeopt.graph.grids import HIGHEST, REDUCED_RANGE, PortScale
from edgeopt.passes.integers import with_requantized_ports
from edgeopt.passes.layout import lay_out
from edgeopt.passes.tidying import separate_outputs
from edgeopt.runtimes.base import Runner

_INTEGER_OR_MOVEMENT = re.compile(
    "Q[LG].*|.*Integer.*|.*[qQ]uantizeLinear|.*MaxPool|Reshape|Flatten|Transpose|Identity|.*[sS]queeze|Reorder.*"
)


class OnnxTarget(Target):
    suffix = ".onnx"
    precisions = ("int8", "fp16")
    conv_limits = (REDUCED_RANGE, HIGHEST)

    def write(self, graph: Graph, path: Path) -> None:
        from edgeopt.formats.onnx.stock_names import with_ports_of
        from edgeopt.formats.onnx.writer import write_onnx

        metadata = {} if self.fused else {"edgeopt.unfused": "true"}
        if carried_from(graph) == "keras":
            from edgeopt.formats.keras.stock import stock_onnx

            path.write_bytes(with_ports_of(graph, stock_onnx(for_keras(graph)), metadata))
        else:
            graph = separate_outputs(lay_out(graph, channels_first=True))
            if self.settings.unsigned_ports:
                graph = with_requantized_ports(graph, "uint8")
            path.write_bytes(write_onnx(graph, metadata))

    def write_with_stock(
        self,
        graph: Graph,
        path: Path,
        precision: str,
        calibration: Sequence[np.ndarray],
        limit: int,
    ) -> None:
        from edgeopt.formats.onnx.stock_precision import halve_file, quantize_file

        self.write(graph, path)
        if precision == "int8":
            faster = limit < HIGHEST and any(isinstance(node.op, ops.Conv) for node in graph)
            quantize_file(path, graph, calibration, reduce_range=faster)
        else:
            halve_file(path)

    def port_scales(self, path: Path, runner: Runner) -> list[PortScale]:
        from onnx.numpy_helper import to_array

        graph = self.model(path).graph
        constants = {tensor.name: tensor for tensor in graph.initializer}
        nodes = [next(n for n in graph.node if port.name in n.input) for port in graph.input]
        nodes += [next(n for n in graph.node if port.name in n.output) for port in graph.output]
        pairs = ([to_array(constants[name]) for name in node.input[1:]] for node in nodes)
        return [
            PortScale.uniform(s.item(), zero.item(), dtype=zero.dtype.name) for s, zero in pairs
        ]

    def runs_in_integers(self, node: Node) -> bool:
        """Where ONNX Runtime has no integer kernel, rounding would only cost time and accuracy."""
        op = node.op
        if isinstance(op, ops.Activation):
            return op.kind in ("relu", "relu6")
        return not isinstance(op, ops.Affine | ops.Softmax | ops.ConvTranspose)

    def float_operators(self, graph: Graph, path: Path) -> list[str]:
        """As they stand in the graph that ONNX Runtime's optimiser leaves."""
        executed = self.open(path).executed()
        return [
            op
            for op in (executed.ops if executed else ())
            if not _INTEGER_OR_MOVEMENT.fullmatch(op)
        ]

    def operators(self, path: Path) -> list[str]:
        return [node.op_type for node in self.model(path).graph.node]

    def model(self, path: Path) -> Any:
        import onnx

        return onnx.load(path)
