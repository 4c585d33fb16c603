"""TFLite as a target."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edgeopt.errors import UnsupportedError
from edgeopt.exporting.targets.base import Target, for_keras, refuse_carried_onnx
from edgeopt.graph import ops
from edgeopt.graph.graph import Graph, Node
from edgeopt.graph.grids import PortScale
from edgeopt.graph.ops import Affine
from edgeopt.passes.folding import fold
from edgeopt.passes.integer_lowering import lower_integers
from edgeopt.passes.integers import with_requantized_ports
from edgeopt.passes.layout import lay_out
from edgeopt.passes.lowering import lower_activations
from edgeopt.passes.padding import lower_padding
from edgeopt.passes.tidying import separate_outputs
from edgeopt.runtimes.base import Runner


class TFLiteTarget(Target):
    suffix = ".tflite"
    precisions = ("int8", "fp16")

    def write(self, graph: Graph, path: Path) -> None:
        refuse_carried_onnx(graph)
        path.write_bytes(self._stock(graph, None, ()) if graph.carried() else self._native(graph))

    def write_with_stock(
        self,
        graph: Graph,
        path: Path,
        precision: str,
        calibration: Sequence[np.ndarray],
        limit: int,
    ) -> None:
        path.write_bytes(self._stock(graph, precision, calibration))

    def port_scales(self, path: Path, runner: Runner) -> list[PortScale]:
        from edgeopt.runtimes.litert import LiteRTRunner

        assert isinstance(runner, LiteRTRunner)
        ports = runner.interpreter.get_input_details() + runner.interpreter.get_output_details()
        return [
            PortScale.uniform(*p["quantization"], dtype=np.dtype(p["dtype"]).name) for p in ports
        ]

    def runs_in_integers(self, node: Node) -> bool:
        """A grid always reaches zero, so it cannot stand in for a clip that does not."""
        op = node.op
        return not isinstance(op, ops.Activation) or op.bounds[0] <= 0 <= op.bounds[1]

    def float_operators(self, graph: Graph, path: Path) -> list[str]:
        from edgeopt.formats.tflite.listing import list_tflite

        return [f"{layer.kind} '{layer.name}'" for layer in list_tflite(path, only_float=True)]

    def _native(self, graph: Graph) -> memoryview:
        from edgeopt.formats.tflite.writer import write_tflite

        integers = any(node.output.grid for node in graph)
        graph = lower_activations(graph)
        if any(isinstance(node.op, Affine) and node.op.role == "lowering" for node in graph):
            graph, _ = fold(graph, keep_source=not self.fused or integers)
        graph = lower_padding(lower_integers(graph) if integers else graph)
        graph = separate_outputs(lay_out(graph, only_2d=True, merge_pads=False))
        if self.settings.unsigned_ports:
            graph = with_requantized_ports(graph, "uint8")
        return write_tflite(graph, "edgeopt" if self.fused else "edgeopt unfused")

    def _stock(
        self, graph: Graph, precision: str | None, calibration: Sequence[np.ndarray]
    ) -> memoryview:
        if not self.fused:
            raise UnsupportedError(
                f"{graph.carried()[0]} needs the stock TFLite converter, which folds BN whether "
                "asked or not; drop --no-fuse."
            )
        from edgeopt.formats.keras.stock import stock_tflite
        from edgeopt.formats.tflite.stock_names import with_ports_of

        return with_ports_of(graph, stock_tflite(for_keras(graph), precision, calibration))

    def operators(self, path: Path) -> list[str]:
        from edgeopt.formats.tflite.listing import list_tflite

        return [layer.kind for layer in list_tflite(path)]

    def notes(self, runner: Runner) -> list[str]:
        batch = runner.inputs[0].shape[0]
        return [f"The batch size is fixed at {batch}: do not resize the inputs."] if batch else []
