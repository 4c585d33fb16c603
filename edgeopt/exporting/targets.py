"""For each format: the passes that fit a folded graph to it, its writer and its runtime."""

from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgeopt.errors import UnsupportedError
from edgeopt.exporting.verification import Verifier
from edgeopt.formats.c import processors
from edgeopt.graph.graph import Graph
from edgeopt.graph.ops import Affine, Opaque
from edgeopt.passes.direct import make_direct
from edgeopt.passes.folding import fold
from edgeopt.passes.layout import lay_out
from edgeopt.passes.lowering import lower_activations
from edgeopt.passes.padding import lower_padding
from edgeopt.passes.tidying import separate_outputs, tidy
from edgeopt.runtimes.base import Runner
from edgeopt.runtimes.compiled import describe
from edgeopt.runtimes.compiler import compiler, native_macros
from edgeopt.runtimes.loading import load


@dataclass(frozen=True)
class Settings:
    """`processor` is the one that C is tuned for."""

    fused: bool = True
    processor: str = "host"
    self_test: bool = False


class Target(ABC):
    suffix: str

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.fused = settings.fused

    @abstractmethod
    def write(self, graph: Graph, path: Path) -> None:
        """Raises `UnsupportedError` if the graph cannot reach this format."""

    @abstractmethod
    def operators(self, path: Path) -> list[str]:
        """The operators in a written file."""

    def open(self, path: Path) -> Runner:
        return load(path)

    def notes(self, runner: Runner) -> list[str]:
        """What the user of a written file should know."""
        return []

    def companions(self, path: Path, verifier: Verifier) -> list[Path]:
        """The other files that go with a written and verified one."""
        return []

    def memory(self) -> dict[str, int] | None:
        """The flash and RAM that the file written last takes, where we decide them."""
        return None

    def count_operators(self, path: Path) -> dict[str, int]:
        return dict(Counter(self.operators(path)).most_common())


def _carried_from(graph: Graph) -> str | None:
    return next((node.op.format for node in graph if isinstance(node.op, Opaque)), None)


def _refuse_carried_onnx(graph: Graph) -> None:
    if _carried_from(graph) == "onnx":
        free = any(None in tensor.shape[1:] for tensor in graph.inputs.values())
        hint = "; if it only computes sizes, --input-shape removes it" if free else ""
        raise UnsupportedError(
            f"{graph.carried()[0]} is an ONNX operator that only ONNX can hold{hint}."
        )


class TFLiteTarget(Target):
    suffix = ".tflite"

    def write(self, graph: Graph, path: Path) -> None:
        _refuse_carried_onnx(graph)
        path.write_bytes(self._stock(graph) if graph.carried() else self._native(graph))

    def _native(self, graph: Graph) -> memoryview:
        from edgeopt.formats.tflite.writer import write_tflite

        graph = lower_padding(lower_activations(graph))
        if any(isinstance(node.op, Affine) and node.op.role == "lowering" for node in graph):
            graph, _ = fold(graph, keep_source=not self.fused)
        graph = separate_outputs(lay_out(graph, only_2d=True, merge_pads=False))
        return write_tflite(graph, "edgeopt" if self.fused else "edgeopt unfused")

    def _stock(self, graph: Graph) -> memoryview:
        if not self.fused:
            raise UnsupportedError(
                f"{graph.carried()[0]} needs the stock TFLite converter, which folds BN whether "
                "asked or not; drop --no-fuse."
            )
        from edgeopt.formats.keras.stock import stock_tflite
        from edgeopt.formats.tflite.stock_names import with_ports_of

        return with_ports_of(graph, stock_tflite(for_keras(graph)))

    def operators(self, path: Path) -> list[str]:
        from edgeopt.formats.tflite.listing import list_tflite

        return [layer.kind for layer in list_tflite(path)]

    def notes(self, runner: Runner) -> list[str]:
        batch = runner.inputs[0].shape[0]
        return [f"The batch size is fixed at {batch}: do not resize the inputs."] if batch else []


class OnnxTarget(Target):
    suffix = ".onnx"

    def write(self, graph: Graph, path: Path) -> None:
        from edgeopt.formats.onnx.stock_names import with_ports_of
        from edgeopt.formats.onnx.writer import write_onnx

        metadata = {} if self.fused else {"edgeopt.unfused": "true"}
        if _carried_from(graph) == "keras":
            from edgeopt.formats.keras.stock import stock_onnx

            path.write_bytes(with_ports_of(graph, stock_onnx(for_keras(graph)), metadata))
        else:
            graph = separate_outputs(lay_out(graph, channels_first=True))
            path.write_bytes(write_onnx(graph, metadata))

    def operators(self, path: Path) -> list[str]:
        return [node.op_type for node in self.model(path).graph.node]

    def model(self, path: Path) -> Any:
        import onnx

        return onnx.load(path)


class KerasTarget(Target):
    suffix = ".keras"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._custom_objects: dict[str, Any] = {}
        self._operators: dict[Path, list[str]] = {}

    def write(self, graph: Graph, path: Path) -> None:
        _refuse_carried_onnx(graph)
        from edgeopt.formats.keras.writer import build_keras, custom_objects_of

        model = build_keras(for_keras(graph))
        model.save(path)
        self._custom_objects = custom_objects_of(model)
        self._operators[path] = [type(op).__name__ for op in model.operations[len(graph.inputs) :]]

    def model(self, path: Path) -> Any:
        from edgeopt.formats.keras.loading import load_keras

        # Any code in this file came from a source that was already loaded.
        return load_keras(path, custom_objects=self._custom_objects, trust=True)

    def open(self, path: Path) -> Runner:
        from edgeopt.runtimes.keras_model import KerasRunner

        return KerasRunner(self.model(path))

    def operators(self, path: Path) -> list[str]:
        return self._operators[path]


class CTarget(Target):
    suffix = ".c"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        if settings.processor == "host":
            self.processor = processors.best_for(set(native_macros(compiler())))
        else:
            self.processor = processors.named(settings.processor)

    def write(self, graph: Graph, path: Path) -> None:
        from edgeopt.formats.c.writer import write_c

        if carried := graph.carried():
            raise UnsupportedError(f"{carried[0]} is a layer that edgeopt has no C for.")
        for name, tensor in graph.inputs.items():
            if None in tensor.shape[1:]:
                raise UnsupportedError(f"input '{name}' needs a fixed size; give --input-shape.")
        graph = separate_outputs(tidy(make_direct(lay_out(graph, only_2d=True)), merge_pads=False))
        self._footprint = write_c(graph, path, self.processor, fused=self.fused)

    def operators(self, path: Path) -> list[str]:
        return describe(path)["ops"]

    def companions(self, path: Path, verifier: Verifier) -> list[Path]:
        files = [path.with_suffix(".h")]
        if self.settings.self_test:
            from edgeopt.formats.c.self_test import write_self_test

            # Seeded afresh, so that no row of the user's data ends up in their firmware.
            answers = Verifier(verifier.source, None).known_answers(self.open(path))
            files.append(
                write_self_test(verifier.source.graph, path, self._footprint.ram, *answers)
            )
        return files

    def memory(self) -> dict[str, int]:
        return {"flash_bytes": self._footprint.flash, "ram_bytes": self._footprint.ram}

    def notes(self, runner: Runner) -> list[str]:
        memory = self._footprint
        return [
            f"Tuned for {self.processor.name}; build it with `{self.processor.command}`. It takes "
            f"{memory.flash:,} bytes of flash, plus its code, and {memory.ram:,} bytes of RAM."
        ]


def for_keras(graph: Graph) -> Graph:
    return separate_outputs(lower_padding(graph))


TARGETS: dict[str, type[Target]] = {
    "tflite": TFLiteTarget,
    "onnx": OnnxTarget,
    "keras": KerasTarget,
    "c": CTarget,
}
