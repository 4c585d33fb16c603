"""Turns a folded graph into an int8 or an fp16 one, and finds the layers that lose most by it."""

import difflib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgeopt.errors import UnsupportedError, UsageError
from edgeopt.graph import Graph, Node, PortScale, Tensor, ops
from edgeopt.quantization.calibration import Open, measure, observe
from edgeopt.quantization.gate import noise_share
from edgeopt.quantization.int8 import Int8Plan, to_int8
from edgeopt.quantization.ports import (
    back,
    front,
    inner_input,
    inner_output,
    port_scales,
    scale_ports,
)
from edgeopt.runtimes.base import Run
from edgeopt.runtimes.batching import run_all

_MOST_IN_A_TRIAL = 500
_LAYERS_BLAMED, _LEAST_BLAMED = 3, 0.1
# As a share of the outputs' variance: well inside a gate of one point.
_NEGLIGIBLE_NOISE = 0.006
_HALF = np.finfo(np.float16)

Arrays = Sequence[np.ndarray]
Native = Callable[[Node], bool]  # whether a format runs this node in int8


@dataclass(frozen=True)
class Quantization:
    """What the user asked for. `io` is the type of the ports."""

    precision: str
    io: str
    max_drop: float
    keep_float: Sequence[str]

    def __post_init__(self) -> None:
        if self.precision not in ("int8", "fp16"):
            raise UsageError(f"--quantize takes int8 or fp16, not '{self.precision}'.")
        if self.io not in (("float", "int8", "uint8") if self.precision == "int8" else ("float",)):
            raise UsageError("--io takes float or, with --quantize int8, int8 or uint8.")
        if not 0 <= self.max_drop <= 100:
            raise UsageError(f"--max-drop is in points, from 0 to 100, not {self.max_drop}.")

    def kept(self, graph: Graph) -> frozenset[Node]:
        """The layers of --keep-float, each with the elementwise steps that follow it."""
        kept: set[Node] = set()
        for name in self.keep_float:
            found = [node for node in graph if name in (node.name, node.name.rpartition("/")[0])]
            if not found:
                close = difflib.get_close_matches(name, [node.name for node in graph], 1)
                hint = f"did you mean '{close[0]}'?" if close else "see `edgeopt inspect`."
                raise UsageError(f"--keep-float: no layer '{name}' is left after folding; {hint}")
            kept.update(each for node in found for each in _with_followers(graph, node))
        return frozenset(kept)


class Quantizer(ABC):
    """`scales` are those of integer ports."""

    def __init__(self, graph: Graph, asked: Quantization, open_graph: Open) -> None:
        self.graph, self.asked, self._open = graph, asked, open_graph
        self.scales: dict[str, PortScale] = {}
        self.notes: list[str] = []

    @abstractmethod
    def quantized(self, native: Native, conv_limit: int) -> Graph: ...

    @abstractmethod
    def _without(self, floats: set[Node]) -> Graph:
        """With these nodes, and the ports, in float32."""

    def culprits(self, samples: Arrays, before: Arrays, after: Arrays) -> dict[str, float]:
        """The few layers with the largest shares of an error, found by quantizing each alone."""
        samples, before, after = (
            [array[:_MOST_IN_A_TRIAL] for array in each] for each in (samples, before, after)
        )
        graph, exact = self.graph, self._run(self.graph, samples)
        kept, losses = self.asked.kept(graph), {}
        for node in graph:
            if isinstance(node.op, ops.Linear) and node not in kept:
                alone = self._without({*graph} - {*_with_followers(graph, node)})
                losses[node.name] = _noise(exact, self._run(alone, samples))
        total = max(sum(losses.values()), _noise(before, after)) or 1
        worst = sorted(losses, key=lambda name: -losses[name])[:_LAYERS_BLAMED]
        return {name: share for name in worst if (share := losses[name] / total) >= _LEAST_BLAMED}

    def _run(self, graph: Graph, samples: Arrays, scales: Iterable[PortScale] = ()) -> Arrays:
        return run_all(graph, samples, on_reals(self._open(graph), list(scales)))


class Fp16Quantizer(Quantizer):
    """Marks the kernels that can be stored in float16."""

    def quantized(self, native: Native, conv_limit: int) -> Graph:
        return self._without({*self.asked.kept(self.graph)})

    def _without(self, floats: set[Node]) -> Graph:
        def rule(new: Graph, node: Node, inputs: list[Tensor]) -> Tensor | None:
            op = node.op
            if not isinstance(op, ops.Linear) or node in floats or not _fits_fp16(op.weights):
                return None
            return new.add(node.name, replace(op, weights=replace(op.weights, fp16=True)), *inputs)

        return self.graph.rewritten(rule)


class Int8Quantizer(Quantizer):
    """Calibrates once, for all formats. `by_feature` lets a port have a scale for each feature."""

    def __init__(
        self, graph: Graph, asked: Quantization, open_graph: Open, samples: Arrays, by_feature: bool
    ) -> None:
        super().__init__(graph, asked, open_graph)
        self._samples, self.one_scale = samples, asked.io != "float" and not by_feature
        trial = [array[:: -(-len(array) // _MOST_IN_A_TRIAL)] for array in samples]

        def values(graph: Graph, tensor: Tensor) -> np.ndarray:
            steps = observe(graph, [tensor], samples, open_graph)
            return np.concatenate([np.atleast_1d(step[0]) for step in steps])

        def noise(graph: Graph) -> float:
            plan = self._calibrated(graph, integer_ports=self.one_scale)
            return _noise(self._run(graph, trial), self._run_plan(plan, trial))

        negligible = _NEGLIGIBLE_NOISE * min(asked.max_drop, 1)
        self.graph, notes = scale_ports(graph, values, noise, negligible, not self.one_scale)
        self.notes = notes if asked.io == "float" else []  # with integer ports, no step is in float
        self._plan = self._calibrated(self.graph, integer_ports=asked.io != "float")
        self.scales = port_scales(self._plan)
        if asked.io == "uint8":
            self.scales = {name: scale.unsigned() for name, scale in self.scales.items()}

    def quantized(self, native: Native, conv_limit: int) -> Graph:
        return to_int8(self._plan, native, conv_limit)

    def with_only_ports_rounded(self, samples: Arrays) -> Arrays:
        return self._run_plan(replace(self._plan, floats=frozenset(self.graph)), samples)

    def _without(self, floats: set[Node]) -> Graph:
        return to_int8(replace(self._plan, floats=self._plan.floats | floats, ports=None))

    def _run_plan(self, plan: Int8Plan, samples: Arrays) -> Arrays:
        return self._run(to_int8(plan), samples, port_scales(plan).values())

    def _calibrated(self, graph: Graph, *, integer_ports: bool) -> Int8Plan:
        """Constant steps beside a port stay in float, or move into its scales if it has many."""
        outside = ops.Cast if self.one_scale else ops.Affine | ops.Cast
        edges = [node for name in graph.inputs for node in front(graph, name, outside)]
        edges += [node for name in graph.outputs for node in back(graph, name, outside)]
        ranges, means = measure(graph, self._samples, self._open)
        plan = Int8Plan(graph, ranges, means, self.asked.kept(graph) | {*edges})
        if not integer_ports:
            return plan
        inputs = {name: inner_input(graph, name, outside) for name in graph.inputs}
        outputs = {name: inner_output(graph, name, outside) for name in graph.outputs}
        if missing := [name for name, tensor in (inputs | outputs).items() if tensor not in ranges]:
            raise UnsupportedError(f"'{missing[0]}' does not hold real numbers; drop --io.")
        return replace(plan, ports=(inputs, outputs))


def _noise(before: Arrays, after: Arrays) -> float:
    return max(map(noise_share, before, after, strict=True))


def _fits_fp16(weights: ops.Weights) -> bool:
    """No weight overflows, and no input or output was scaled down until all its weights underflow.

    Weights that were that small in the source carry nothing, so they do not count.
    """
    folded, source = (
        np.abs(k).reshape(-1, *k.shape[-2:]) for k in (weights.kernel(), weights.source)
    )
    sunk = (
        (folded.max(axes) < _HALF.smallest_normal) & (source.max(axes) > 1e-3) & folded.any(axes)
        for axes in ((0, 1), (0, 2))
    )
    return bool(folded.max() <= _HALF.max) and not any(each.any() for each in sunk)


def on_reals(run: Run, scales: Sequence[PortScale]) -> Run:
    """`scales` are those of the inputs and then the outputs, or none for float ports."""

    def converted(batch: list[np.ndarray]) -> list[np.ndarray]:
        stored = run([scale.quantize(x) for scale, x in zip(scales, batch, strict=False)])
        return [scale.real(y) for scale, y in zip(scales[len(batch) :], stored, strict=True)]

    return converted if scales else run


def _with_followers(graph: Graph, node: Node) -> list[Node]:
    nodes = [node]
    following = ops.Elementwise | ops.Softmax
    while (reader := graph.only_reader(nodes[-1].output)) and isinstance(reader.op, following):
        nodes.append(reader)
    return nodes
