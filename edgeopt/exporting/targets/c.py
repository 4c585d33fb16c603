"""C as a target."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from edgeopt.errors import UnsupportedError
from edgeopt.exporting.targets.base import (
    KnownAnswers,
    Settings,
    Target,
    carried_layers,
)
from edgeopt.formats.c import processors
from edgeopt.graph import ops
from edgeopt.graph.graph import Graph, Node
from edgeopt.graph.grids import PortScale
from edgeopt.passes.direct import make_direct
from edgeopt.passes.integers import with_requantized_ports
from edgeopt.passes.layout import lay_out
from edgeopt.passes.tidying import separate_outputs, tidy
from edgeopt.runtimes.base import Runner
from edgeopt.runtimes.c_header import describe
from edgeopt.runtimes.compiled import library_of
from edgeopt.runtimes.compiler import compiler, native_macros


class CTarget(Target):
    suffix = ".c"
    precisions = ("int8",)
    scales_each_feature = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        if settings.processor == "host":
            self.processor = processors.best_for(set(native_macros(compiler())))
        else:
            self.processor = processors.named(settings.processor)

    def write(self, graph: Graph, path: Path) -> None:
        from edgeopt.formats.c.writer import write_c

        if graph.carried():
            raise UnsupportedError(
                f"it has layers that edgeopt has no C for: {carried_layers(graph)}."
            )
        for name, tensor in graph.inputs.items():
            if None in tensor.shape[1:]:
                raise UnsupportedError(f"input '{name}' needs a fixed size; give --input-shape.")
        graph = separate_outputs(tidy(make_direct(lay_out(graph, only_2d=True)), merge_pads=False))
        # The layers store their bytes as suits the processor, whatever the ports hold.
        self._graph = graph = with_requantized_ports(graph, self.settings.port_dtype)
        self._footprint = write_c(
            graph, path, self.processor, fused=self.fused, max_batch=self.settings.max_batch
        )

    def endings(self) -> list[str]:
        return [".c", ".h", "_test.c"] if self.settings.self_test else [".c", ".h"]

    def port_scales(self, path: Path, runner: Runner) -> list[PortScale]:
        from edgeopt.formats.c.interface import declared_scales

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
        return describe(path)["ops"]

    def companions(self, path: Path, known_answers: KnownAnswers) -> list[Path]:
        files = [path.with_suffix(".h")]
        if self.settings.self_test:
            from edgeopt.formats.c.self_test import write_self_test

            answers = known_answers(self.open(path))
            files.append(write_self_test(self._graph, path, self._footprint.ram, *answers))
        return files

    def memory(self) -> dict[str, int]:
        return {"flash_bytes": self._footprint.flash, "ram_bytes": self._footprint.ram}

    def notes(self, runner: Runner) -> list[str]:
        memory = self._footprint
        integers = any(node.output.grid for node in self._graph) and self.processor.dot_flags
        dots = f" Add `{self.processor.dot_flags}` where the processor has it." if integers else ""
        single = ""
        if memory.ram_for_one < memory.ram:
            single = f" With --max-batch 1, that is {memory.ram_for_one:,}."
        return [
            f"Tuned for {self.processor.name}; build it with `{self.processor.command}`.{dots} "
            f"It takes {memory.flash:,} bytes of flash, plus its code, and {memory.ram:,} of RAM."
            + single
        ]
