"""An int8 or fp16 export: calibrate once, then write each format and put it through the gate."""

import difflib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from edgeopt.data.held_out import Split, split_data
from edgeopt.errors import EdgeoptError, UnsupportedError, UsageError, VerificationError
from edgeopt.exporting.calibration import measure
from edgeopt.exporting.exact import ExactExport, Verdict
from edgeopt.exporting.gate import Gate, Quality, noise_share
from edgeopt.exporting.port_choice import port_scales, scale_ports
from edgeopt.exporting.samples import affordable, choose_samples, input_specs, run_all
from edgeopt.exporting.targets.base import Settings, Target, carried_from
from edgeopt.exporting.targets.keras import KerasTarget
from edgeopt.exporting.targets.onnx import OnnxTarget
from edgeopt.exporting.verification import Verifier
from edgeopt.formats.source import Run
from edgeopt.graph.graph import Graph, Node
from edgeopt.graph.grids import HIGHEST, PortScale
from edgeopt.graph.ops import Affine, Cast, Elementwise, Linear, Softmax
from edgeopt.passes import port_scaling
from edgeopt.passes.halving import halve
from edgeopt.passes.integers import IntegerPlan, to_integers
from edgeopt.runtimes.base import Runner

PRECISIONS = ("int8", "fp16")
_MOST_CALIBRATING, _MOST_JUDGING, _MOST_IN_A_TRIAL = 2000, 20000, 500
_LAYERS_BLAMED, _LEAST_BLAMED = 3, 0.1
# As a share of the outputs' variance: well inside a gate of one point.
_NEGLIGIBLE_NOISE = 0.006


@dataclass(frozen=True)
class Reduction:
    precision: str
    io: str
    max_drop: float
    keep_float: Sequence[str]

    def check(self, data: Any, targets: dict[str, Target]) -> None:
        if self.precision not in PRECISIONS:
            raise UsageError(f"--quantize takes int8 or fp16, not '{self.precision}'.")
        for format, target in targets.items():
            if self.precision not in target.precisions:
                raise UsageError(f"there is no {self.precision} {format} format; change --format.")
        if self.io not in (("float", "int8", "uint8") if self.precision == "int8" else ("float",)):
            raise UsageError("--io takes float or, with --quantize int8, int8 or uint8.")
        if not 0 <= self.max_drop <= 100:
            raise UsageError(f"--max-drop is in points, from 0 to 100, not {self.max_drop}.")
        if self.precision == "int8" and data is None:
            raise UsageError(
                "--quantize int8 needs --data: a few hundred real inputs, with labels or without, "
                "such as an .npy or .npz file."
            )


class ReducedExport:
    """`by_feature` says whether integer ports may have a scale for each feature."""

    def __init__(
        self, exact: ExactExport, reduction: Reduction, data: Any, scratch: Path, by_feature: bool
    ) -> None:
        self._one_scale = reduction.io != "float" and not by_feature
        self.reduction, self.graph, self._scratch = reduction, exact.graph, scratch
        self._source, self._stock = exact.verifier.source, carried_from(exact.graph) == "keras"
        self._notes: list[str] = []
        self.scales: dict[str, PortScale] = {}
        if self._stock and (reduction.keep_float or reduction.io != "float"):
            raise UnsupportedError(
                f"{self.graph.carried()[0]} needs the stock quantizer, which takes neither "
                "--keep-float nor integer --io."
            )
        self._kept(self.graph)
        self._split, before = self._samples_for(data, exact.verifier)
        self.samples, unseen = len(self._split.judged[0]), self._split.held_out
        self.held_out = None if unseen is None else int(unseen.sum())
        self._gates = self._gates_for(self._split, before)
        # The fold itself is held to the float32 tolerance, so that no fault hides in the rounding.
        plain = (KerasTarget if self._stock else OnnxTarget)(Settings())
        self._unverified = exact.write(plain, scratch / f"folded{plain.suffix}").unverified_outputs
        if reduction.precision == "int8" and not self._stock:
            self._calibrate()

    def _samples_for(self, data: Any, verifier: Verifier) -> tuple[Split, list[np.ndarray]]:
        """Also gives the source's outputs for those that judge."""
        graph = self.graph
        if data is None:
            seeded = Split([], verifier.samples, None, None)
            return seeded, verifier.source_values[: len(graph.outputs)]
        calibrating = affordable(graph, _MOST_CALIBRATING) * (self.reduction.precision == "int8")
        split = split_data(data, input_specs(graph), calibrating, affordable(graph, _MOST_JUDGING))
        return split, run_all(graph, split.judged, self._source.open([]), bulk=True)

    def _gates_for(self, split: Split, before: list[np.ndarray]) -> list[Gate]:
        """Labels go with the first output."""
        graph = self._source.graph
        gates: list[Gate] = []
        for (name, tensor), values in zip(graph.outputs.items(), before, strict=True):
            op = tensor.producer and tensor.producer.op
            softmax = isinstance(op, Softmax) and op.axis == tensor.rank - 1
            binary = bool(op and op.kind == "sigmoid") and values.size == len(values)
            labels = (None, None) if gates else (split.labels, split.all_labels)
            limit = self.reduction.max_drop
            gates.append(Gate(name, values, softmax or binary, *labels, limit, split.held_out))
        return gates

    def _kept(self, graph: Graph) -> frozenset[Node]:
        """The layers of --keep-float, each with the elementwise steps that follow it."""
        kept: set[Node] = set()
        for name in self.reduction.keep_float:
            found = [node for node in graph if name in (node.name, node.name.rpartition("/")[0])]
            if not found:
                close = difflib.get_close_matches(name, [node.name for node in graph], 1)
                raise UsageError(
                    f"--keep-float: no layer '{name}' is left after folding"
                    + (f"; did you mean '{close[0]}'?" if close else "; see `edgeopt inspect`.")
                )
            kept.update(each for node in found for each in _with_followers(graph, node))
        return frozenset(kept)

    def _calibrate(self) -> None:
        samples, io = self._split.calibration, self.reduction.io
        trial = [array[:: -(-len(array) // _MOST_IN_A_TRIAL)] for array in samples]

        def noise(graph: Graph) -> float:
            plan = self._plan(graph, samples, integer_ports=self._one_scale)
            return self._noise(graph, trial)(to_integers(plan, lambda _: True), port_scales(plan))

        negligible = _NEGLIGIBLE_NOISE * min(self.reduction.max_drop, 1)
        self.graph, notes = scale_ports(
            self.graph, samples, self._scratch, noise, negligible, not self._one_scale
        )
        self._notes = notes if io == "float" else []  # with integer ports, no step is in float
        self._integers = self._plan(self.graph, samples, integer_ports=io != "float")
        self.scales = port_scales(self._integers)
        if io == "uint8":
            self.scales = {name: scale.unsigned() for name, scale in self.scales.items()}

    def _blame_ports(self) -> None:
        """Raises if rounding the inputs and outputs alone fails the gate. No layer mends that."""
        if not self.scales:
            return
        plan = replace(self._integers, floats=frozenset(self.graph))
        after = self._trial(
            to_integers(plan, lambda _: True), port_scales(plan), self._split.judged
        )
        if faults := self._judge(after)[1]:
            io = self.reduction.io
            in_c = ", or --format c, which has a scale for each feature" if self._one_scale else ""
            raise VerificationError(
                f"nothing was written: with only its inputs and outputs rounded to {io}, "
                f"{faults[0]}. One scale cannot serve all their values; use a float input and "
                f"output (--io float){in_c}."
            )

    def _judge(self, after: list[np.ndarray]) -> tuple[list[Quality], list[str]]:
        judged = [gate.judge(values) for gate, values in zip(self._gates, after, strict=True)]
        return [quality for quality, _ in judged], [fault for _, own in judged for fault in own]

    def _trial(
        self, graph: Graph, scales: dict[str, PortScale], samples: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        """The real outputs of a graph, given the scales of any integer ports."""
        target, path = OnnxTarget(Settings()), self._scratch / "trial.onnx"
        target.write(graph, path)
        return run_all(graph, samples, _on_reals(target.open(path).run, [*scales.values()]))

    def _plan(
        self, graph: Graph, samples: Sequence[np.ndarray], integer_ports: bool
    ) -> IntegerPlan:
        """Constant steps beside a port stay in float, or move into its scales if it has many."""
        outside = Cast if self._one_scale else Affine | Cast
        edges = [node for name in graph.inputs for node in port_scaling.front(graph, name, outside)]
        edges += [
            node for name in graph.outputs for node in port_scaling.back(graph, name, outside)
        ]
        ranges, means = measure(graph, samples, self._scratch)
        plan = IntegerPlan(graph, ranges, means, self._kept(graph) | {*edges})
        if not integer_ports:
            return plan
        inputs = {name: port_scaling.inner_input(graph, name, outside) for name in graph.inputs}
        outputs = {name: port_scaling.inner_output(graph, name, outside) for name in graph.outputs}
        if missing := [name for name, tensor in (inputs | outputs).items() if tensor not in ranges]:
            raise UnsupportedError(f"'{missing[0]}' does not hold real numbers; drop --io.")
        return replace(plan, ports=(inputs, outputs))

    def _noise(self, graph: Graph, samples: Sequence[np.ndarray]) -> Callable[..., float]:
        """Measures variants of `graph` against it, given the scales of any integer ports."""
        exact = self._trial(graph, {}, samples)
        return lambda variant, scales: max(
            map(noise_share, exact, self._trial(variant, scales, samples), strict=True)
        )

    def write(self, target: Target, path: Path) -> Verdict:
        for limit in target.conv_limits if self.reduction.precision == "int8" else [HIGHEST]:
            float_ops = self._write(target, path, limit)
            try:
                runner = target.open(path)
            except EdgeoptError:  # XNNPACK refuses a scale that dwarfs the next one
                self._blame_ports()
                raise
            # As its callers will run it: by the scales that the file itself declares.
            run = _on_reals(runner.run, target.port_scales(path, runner) if self.scales else [])
            after = run_all(self.graph, self._split.judged, run)
            quality, faults = self._judge(after)
            if not faults:
                break
        else:
            self._blame_ports()
            raise VerificationError(
                f"{path.name} was not written: on {self.samples} samples, "
                f"{'; '.join(faults[:3])} (--max-drop is {self.reduction.max_drop:g}). "
                + self._advice([values[:_MOST_IN_A_TRIAL] for values in after])
            )
        pairs = zip(self._gates, after, strict=True)
        error = max(
            float(np.abs(values.astype(float) - gate.before).max()) for gate, values in pairs
        )
        used = max(0.0, *(each.drop for each in quality)) / (self.reduction.max_drop or 1)
        return Verdict(
            error, used, self._unverified, target.notes(runner) + self._notes, quality, float_ops
        )

    def _write(self, target: Target, path: Path, conv_limit: int) -> list[str]:
        """Gives what is left in float32."""
        precision, graph = self.reduction.precision, self.graph
        float_ops: list[str] = []
        if self._stock:
            target.write_with_stock(graph, path, precision, self._split.calibration, conv_limit)
        elif precision == "fp16":
            graph, float_ops = halve(graph, self._kept(graph))
            target.write(graph, path)
        else:
            graph = to_integers(self._integers, target.runs_in_integers, conv_limit)
            graph.origin = graph.origin | {"port_scales": self.scales}
            target.write(graph, path)
        return target.float_operators(graph, path) if precision == "int8" else float_ops

    def _advice(self, after: list[np.ndarray]) -> str:
        """Reduces one layer at a time, to find what caused the error in `after`."""
        graph, kept = self.graph, self._kept(self.graph)
        layers = [node for node in graph if isinstance(node.op, Linear) and node not in kept]
        floats = "a float input and output (--io float)" if self.scales else "another precision"
        general = f"Try {floats}, or more typical --data."
        if self._stock:
            return general
        noise = self._noise(graph, [array[:_MOST_IN_A_TRIAL] for array in self._split.judged])
        before = [gate.before[:_MOST_IN_A_TRIAL] for gate in self._gates]
        whole = max(map(noise_share, before, after, strict=True))

        def alone(layer: Node) -> Graph:
            others: Collection[Node] = {*graph} - {*_with_followers(graph, layer)}
            if self.reduction.precision == "fp16":
                return halve(graph, others)[0]
            plan = replace(self._integers, floats=self._integers.floats | {*others}, ports=None)
            return to_integers(plan, lambda _: True)

        losses = {layer.name: noise(alone(layer), {}) for layer in layers}
        total = max(sum(losses.values()), whole) or 1
        worst = sorted(losses, key=lambda name: -losses[name])[:_LAYERS_BLAMED]
        if not (worst := [name for name in worst if losses[name] >= _LEAST_BLAMED * total]):
            return f"No single layer causes a tenth of the error. {general}"
        listed = ", ".join(f"{name} ({losses[name] / total:.0%})" for name in worst)
        way_out = f"--keep-float {worst[0]}" + (f", or {floats}" if self.scales else "")
        return f"The largest shares of the error are from {listed}; try {way_out}."

    def known_answers(self, runner: Runner) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """What the verified file gives here, on seeded inputs. Elsewhere values round apart."""
        inputs = choose_samples(self._source.graph, None)
        if self.scales:
            inputs = [
                self.scales[n].quantize(x) for n, x in zip(self.graph.inputs, inputs, strict=True)
            ]
        outputs = [values.astype(float) for values in runner.run(inputs)]
        allowed = [
            np.full(each.shape[1:], 0.03 * np.ptp(each) + bool(self.scales)) for each in outputs
        ]
        return [*inputs, *outputs], allowed


def _on_reals(run: Run, scales: Sequence[PortScale]) -> Run:
    """`scales` are those of the inputs and then the outputs, or none for float ports."""

    def converted(batch: list[np.ndarray]) -> list[np.ndarray]:
        stored = run([scale.quantize(x) for scale, x in zip(scales, batch, strict=False)])
        return [scale.real(y) for scale, y in zip(scales[len(batch) :], stored, strict=True)]

    return converted if scales else run


def _with_followers(graph: Graph, node: Node) -> list[Node]:
    nodes = [node]
    while (reader := graph.only_reader(nodes[-1].output)) and isinstance(
        reader.op, Elementwise | Softmax
    ):
        nodes.append(reader)
    return nodes
