"""TFLite as a target."""

from pathlib import Path

import numpy as np

from edgeopt.errors import UnsupportedError
from edgeopt.exporting.targets import PortScales, Stock, Target, for_keras, refuse_carried_onnx
from edgeopt.formats.tflite.builder import with_ports_of
from edgeopt.formats.tflite.listing import list_tflite
from edgeopt.formats.tflite.lowering import lowered
from edgeopt.formats.tflite.writer import write_tflite
from edgeopt.graph import Graph, Node, PortScale, ops
from edgeopt.passes.simplify import separate_outputs
from edgeopt.quantization.int8 import with_requantized_ports
from edgeopt.runtimes.base import Runner
from edgeopt.runtimes.litert import LiteRTRunner


class TFLiteTarget(Target):
    suffix = ".tflite"
    precisions = ("int8", "fp16")

    def write(self, graph: Graph, path: Path, scales: PortScales = None) -> None:
        refuse_carried_onnx(graph)
        if graph.carried():
            self.write_with_stock(graph, path, Stock("float32", (), reduce_range=False))
            return
        graph = separate_outputs(lowered(graph, fused=self.fused))
        if self.settings.port_dtype == "uint8":
            graph = with_requantized_ports(graph, "uint8")
        path.write_bytes(write_tflite(graph, "edgeopt" if self.fused else "edgeopt unfused"))

    def write_with_stock(self, graph: Graph, path: Path, stock: Stock) -> None:
        if not self.fused:
            raise UnsupportedError(
                f"{graph.carried()[0]} needs the stock TFLite converter, which folds BN whether "
                "asked or not; drop --no-fuse."
            )
        from edgeopt.formats.keras.stock import stock_tflite

        content = stock_tflite(for_keras(graph), stock.precision, stock.calibration)
        path.write_bytes(with_ports_of(graph, content))

    def port_scales(self, path: Path, runner: Runner) -> list[PortScale]:
        assert isinstance(runner, LiteRTRunner)
        ports = runner.interpreter.get_input_details() + runner.interpreter.get_output_details()
        return [
            PortScale.uniform(*p["quantization"], dtype=np.dtype(p["dtype"]).name) for p in ports
        ]

    def runs_in_integers(self, node: Node) -> bool:
        """An int8 range always holds zero, so it cannot stand in for a clip that does not."""
        op = node.op
        return not isinstance(op, ops.Activation) or op.bounds[0] <= 0 <= op.bounds[1]

    def float_operators(self, graph: Graph, path: Path) -> list[str]:
        return [f"{layer.kind} '{layer.name}'" for layer in list_tflite(path, only_float=True)]

    def operators(self, path: Path) -> list[str]:
        return [layer.kind for layer in list_tflite(path)]

    def notes(self, runner: Runner) -> list[str]:
        batch = runner.inputs[0].shape[0]
        return [f"The batch size is fixed at {batch}: do not resize the inputs."] if batch else []
