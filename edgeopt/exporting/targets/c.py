"""C as a target."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from edgeopt.codegen.emit import write_c
from edgeopt.codegen.interface import Interface, declared_scales, write_self_test
from edgeopt.codegen.isa import processor_for, processor_named
from edgeopt.errors import UnsupportedError
from edgeopt.exporting.targets import (
    C_COMPANIONS,
    KnownAnswers,
    PortScales,
    Settings,
    Target,
    carried_layers,
)
from edgeopt.graph import Graph, Node, PortScale, ops
from edgeopt.passes.lower_convolutions import lower_convolutions
from edgeopt.passes.propagate_layout import propagate_layout
from edgeopt.passes.simplify import separate_outputs, simplify
from edgeopt.quantization.int8 import with_requantized_ports
from edgeopt.runtimes.base import Runner
from edgeopt.runtimes.compiled import describe, library_of
from edgeopt.runtimes.compiler import compiler, native_macros


class CTarget(Target):
    suffix = ".c"
    precisions = ("int8",)
    scales_each_feature = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        if settings.processor == "host":
            self.processor = processor_for(set(native_macros(compiler())))
        else:
            self.processor = processor_named(settings.processor)

    def write(self, graph: Graph, path: Path, scales: PortScales = None) -> None:
        if graph.carried():
            raise UnsupportedError(f"edgeopt has no C for these layers: {carried_layers(graph)}.")
        for name, tensor in graph.inputs.items():
            if None in tensor.shape[1:]:
                raise UnsupportedError(f"input '{name}' needs a fixed size; give --input-shape.")
        graph = simplify(
            lower_convolutions(propagate_layout(graph, only_2d=True)), merge_pads=False
        )
        # The layers store their bytes as suits the processor, whatever the ports hold.
        graph = with_requantized_ports(separate_outputs(graph), self.settings.port_dtype)
        self._interface = Interface(graph, path.stem, scales or {}, self.settings.card)
        self._footprint = write_c(
            self._interface,
            path,
            self.processor,
            fused=self.fused,
            max_batch=self.settings.max_batch,
        )

    def endings(self) -> list[str]:
        return [".c", *C_COMPANIONS] if self.settings.self_test else [".c", ".h"]

    def port_scales(self, path: Path, runner: Runner) -> list[PortScale]:
        shapes = [spec.default_shape()[1:] for spec in (*runner.inputs, *runner.outputs)]
        return declared_scales(path.with_suffix(".h"), shapes, self.settings.port_dtype)

    def build(self, paths: Sequence[Path]) -> None:
        with ThreadPoolExecutor() as compilers:
            list(compilers.map(library_of, paths))

    def runs_in_integers(self, node: Node) -> bool:
        op = node.op
        smooth = isinstance(op, ops.Upsample) and op.method != "nearest"
        return not (smooth or isinstance(op, ops.Softmax))

    def operators(self, path: Path) -> list[str]:
        return describe(path).ops

    def companions(self, path: Path, known_answers: KnownAnswers) -> list[Path]:
        files = [path.with_suffix(".h")]
        if self.settings.self_test:
            answers = known_answers(self.open(path))
            files.append(write_self_test(self._interface, path, self._footprint.ram, *answers))
        return files

    def memory(self) -> dict[str, int]:
        return {"flash_bytes": self._footprint.flash, "ram_bytes": self._footprint.ram}

    def notes(self, runner: Runner) -> list[str]:
        memory = self._footprint
        integers = any(node.output.quant for node in self._interface.graph)
        flags = self.processor.dot_flags
        dots = f" Add `{flags}` where the processor has it." if integers and flags else ""
        single = ""
        if memory.ram_for_one < memory.ram:
            single = f" With --max-batch 1, that is {memory.ram_for_one:,}."
        return [
            f"Tuned for {self.processor.name}; build it with `{self.processor.command}`.{dots} "
            f"It takes {memory.flash:,} bytes of flash, plus its code, and {memory.ram:,} of RAM."
            + single
        ]
