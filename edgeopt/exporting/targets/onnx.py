"""ONNX as a target."""

import re
from pathlib import Path
from typing import Any

import onnx
from onnx.numpy_helper import to_array

from edgeopt.exporting.targets import PortScales, Stock, Target, carried_from, for_keras
from edgeopt.formats.onnx.stock import quantize_file, store_in_fp16, with_ports_of
from edgeopt.formats.onnx.writer import write_onnx
from edgeopt.graph import HIGHEST, REDUCED_RANGE, Graph, Node, PortScale, ops
from edgeopt.passes.propagate_layout import propagate_layout
from edgeopt.passes.simplify import separate_outputs
from edgeopt.quantization.int8 import with_requantized_ports
from edgeopt.runtimes.base import Runner
from edgeopt.runtimes.ort import OrtRunner

_INTEGER_OR_MOVEMENT = re.compile(
    "Q[LG].*|.*Integer.*|.*[qQ]uantizeLinear|.*MaxPool|Reshape|Flatten|Transpose|Identity|.*[sS]queeze|Reorder.*"
)


class OnnxTarget(Target):
    suffix = ".onnx"
    precisions = ("int8", "fp16")
    conv_limits = (REDUCED_RANGE, HIGHEST)

    def write(self, graph: Graph, path: Path, scales: PortScales = None) -> None:
        metadata = {} if self.fused else {"edgeopt.unfused": "true"}
        if carried_from(graph) == "keras":
            from edgeopt.formats.keras.stock import stock_onnx

            path.write_bytes(with_ports_of(graph, stock_onnx(for_keras(graph)), metadata))
        else:
            graph = separate_outputs(propagate_layout(graph, channels_first=True))
            if self.settings.port_dtype == "uint8":
                graph = with_requantized_ports(graph, "uint8")
            path.write_bytes(write_onnx(graph, metadata))

    def write_with_stock(self, graph: Graph, path: Path, stock: Stock) -> None:
        self.write(graph, path)
        if stock.precision == "int8":
            faster = stock.reduce_range and any(isinstance(node.op, ops.Conv) for node in graph)
            quantize_file(path, graph, stock.calibration, reduce_range=faster)
        else:
            store_in_fp16(path)

    def port_scales(self, path: Path, runner: Runner) -> list[PortScale]:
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
            return op.rectifies
        return not isinstance(op, ops.Affine | ops.Softmax | ops.ConvTranspose)

    def float_operators(self, graph: Graph, path: Path) -> list[str]:
        """As they stand in the graph that ONNX Runtime's optimiser leaves."""
        executed = OrtRunner(path).executed()
        return [op for op in executed.ops if not _INTEGER_OR_MOVEMENT.fullmatch(op)]

    def operators(self, path: Path) -> list[str]:
        return [node.op_type for node in self.model(path).graph.node]

    def model(self, path: Path) -> Any:
        return onnx.load(path)
