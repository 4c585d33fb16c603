"""What each format provides: the passes that fit a graph to it, a writer and a runtime."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from edgeopt.data.card import ModelCard
from edgeopt.errors import UnsupportedError, listed
from edgeopt.graph import HIGHEST, Graph, Node, PortScale, ops
from edgeopt.graph.ops import Opaque
from edgeopt.passes.lower_convolutions import lower_padding
from edgeopt.passes.simplify import separate_outputs
from edgeopt.runtimes.base import Runner
from edgeopt.runtimes.loading import load

# Given a runner: arrays for the inputs and outputs, and the error allowed in each output.
KnownAnswers = Callable[[Runner], tuple[list[np.ndarray], list[np.ndarray]]]
C_COMPANIONS = (".h", "_test.c")
PortScales = Mapping[str, PortScale] | None


@dataclass(frozen=True)
class Settings:
    """`processor` is the one that C is tuned for."""

    fused: bool = True
    processor: str = "host"
    self_test: bool = False
    max_batch: int | None = None
    port_dtype: str = "int8"  # of integer ports
    card: ModelCard | None = None


class Stock(NamedTuple):
    """What a format's own quantizer is asked for. `reduce_range` is for 7-bit conv weights."""

    precision: str
    calibration: Sequence[np.ndarray]
    reduce_range: bool


class Target(ABC):
    suffix: str
    precisions: tuple[str, ...] = ()  # besides float32
    # Bounds on a convolution's int8 weights, the fastest first. The first to pass the gate is used.
    conv_limits: tuple[int, ...] = (HIGHEST,)
    scales_each_feature = False  # whether its integer ports can declare a scale for each

    def __init__(self, settings: Settings) -> None:
        self.settings, self.fused = settings, settings.fused

    @abstractmethod
    def write(self, graph: Graph, path: Path, scales: PortScales = None) -> None:
        """Raises `UnsupportedError` if the graph cannot reach this format."""

    @abstractmethod
    def operators(self, path: Path) -> list[str]:
        """The operators in a written file."""

    def write_with_stock(self, graph: Graph, path: Path, stock: Stock) -> None:
        self.write(graph, path)

    def model(self, path: Path) -> Any:
        """A written file as its framework's model, for a format that is a source too."""
        raise NotImplementedError

    def endings(self) -> list[str]:
        """What follows the stem in the name of each file that it writes."""
        return [self.suffix]

    def port_scales(self, path: Path, runner: Runner) -> list[PortScale]:
        """What a written file itself says of its integer inputs, and then of its outputs."""
        raise NotImplementedError

    def runs_in_integers(self, node: Node) -> bool:
        return True

    def float_operators(self, graph: Graph, path: Path) -> list[str]:
        """What still computes in float, in a file written from this int8 graph."""
        floats = (node for node in graph if not any(t.quant for t in (node.output, *node.inputs)))
        return [str(node) for node in floats if not isinstance(node.op, ops.Reshape)]

    def build(self, paths: Sequence[Path]) -> None:  # noqa: B027
        """Does the slow part of opening these files, for all of them at once."""

    def open(self, path: Path) -> Runner:
        return load(path)

    def notes(self, runner: Runner) -> list[str]:
        """What the user of a written file should know."""
        return []

    def companions(self, path: Path, known_answers: KnownAnswers) -> list[Path]:
        """The other files that go with a written and verified one."""
        return []

    def memory(self) -> dict[str, int] | None:
        """The flash and RAM that the file written last takes, where we decide them."""
        return None


def carried_from(graph: Graph) -> str | None:
    return next((node.op.format for node in graph if isinstance(node.op, Opaque)), None)


def carried_layers(graph: Graph) -> str:
    """Every kind of carried layer, with its names and why it is carried."""
    names: dict[tuple[str, str], list[str]] = defaultdict(list)
    for node in graph:
        if isinstance(node.op, Opaque):
            names[node.op.kind, node.op.reason].append(f"'{node.name}'")
    # The others are often carried only because they stand beside these.
    kinds = sorted(names, key=lambda key: key[1] != Opaque.reason)
    return "; ".join(f"{kind} {listed(names[kind, why], 2)} ({why})" for kind, why in kinds)


def refuse_carried_onnx(graph: Graph) -> None:
    if carried_from(graph) == "onnx":
        free = any(None in tensor.shape[1:] for tensor in graph.inputs.values())
        hint = " --input-shape removes those that only compute sizes." if free else ""
        raise UnsupportedError(
            f"it has operators that only ONNX can hold: {carried_layers(graph)}.{hint}"
        )


def for_keras(graph: Graph) -> Graph:
    return separate_outputs(lower_padding(graph))
