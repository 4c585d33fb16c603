"""Writes one file and checks it: against the source in float32, and at the gate otherwise."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgeopt.data.loading import Split, split_data
from edgeopt.errors import EdgeoptError, UnsupportedError, VerificationError
from edgeopt.exporting.registry import target_for
from edgeopt.exporting.samples import choose_samples
from edgeopt.exporting.targets import Settings, Stock, Target, carried_from
from edgeopt.exporting.verification import Verdict, Verifier
from edgeopt.files import staging
from edgeopt.graph import HIGHEST, Graph, PortScale, ops
from edgeopt.quantization.gate import Quality, gates_for
from edgeopt.quantization.quantizer import Fp16Quantizer, Int8Quantizer, Quantization, on_reals
from edgeopt.runtimes.base import Run, Runner
from edgeopt.runtimes.batching import footprint, input_specs, run_all

_MOST_CALIBRATING, _MOST_JUDGING, _FEWEST = 2000, 20000, 200
_VALUES_IN_ALL = 2**30  # over all layers and all the samples that calibrate, or judge


class Export(ABC):
    """`held_out` counts the `samples` that the model was not trained on, where that is known."""

    samples: int
    held_out: int | None = None
    scales: Mapping[str, PortScale] = {}

    @abstractmethod
    def write(self, target: Target, path: Path) -> Verdict: ...

    @abstractmethod
    def known_answers(self, runner: Runner) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Seeded inputs, so that no user's data ends up in firmware, and their outputs.

        Also the error allowed in each output.
        """


class FloatExport(Export):
    """`tapped` is the folded graph, with the verifier's taps among its outputs."""

    def __init__(self, tapped: Graph, verifier: Verifier) -> None:
        self.tapped, self.verifier, self.samples = tapped, verifier, len(verifier.samples[0])
        self.graph = verifier.without_taps(tapped)

    def write(self, target: Target, path: Path) -> Verdict:
        taps = []
        with staging(path.parent) as scratch:
            twin = scratch / path.name
            if self.verifier.taps:
                target.write(self.tapped, twin)
            target.write(self.graph, path)
            if self.verifier.taps:
                target.build([twin, path])
                taps = self.verifier.run(target.open(twin))
        runner = target.open(path)
        actual = self.verifier.run(runner) + taps[len(runner.outputs) :]
        notes = target.notes(runner) + self.verifier.notes
        del runner  # the check may need the room for a float64 run
        return self.verifier.check(path.name, actual)._replace(notes=notes)

    def known_answers(self, runner: Runner) -> tuple[list[np.ndarray], list[np.ndarray]]:
        return Verifier(self.verifier.source, None, allow_unverified=True).known_answers(runner)


class _GatedExport(Export):
    """An int8 or fp16 file is judged on rows that it was not calibrated on."""

    notes: Sequence[str] = ()

    def __init__(self, exact: FloatExport, asked: Quantization, data: Any, scratch: Path) -> None:
        self.asked, self.graph, self._source = asked, exact.graph, exact.verifier.source
        asked.kept(graph := self.graph)
        if data is None:
            self._split = Split([], exact.verifier.samples, None, None)
            self._before = exact.verifier.source_values[: len(graph.outputs)]
        else:
            most = max(_VALUES_IN_ALL // footprint(graph), _FEWEST)
            calibrating = min(most, _MOST_CALIBRATING) if asked.precision == "int8" else 0
            self._split = split_data(
                data, input_specs(graph), calibrating, min(most, _MOST_JUDGING)
            )
            self._before = run_all(graph, self._split.judged, self._source.open([]), bulk=True)
        self.samples, unseen = len(self._split.judged[0]), self._split.held_out
        self.held_out = None if unseen is None else int(unseen.sum())
        self._gates = gates_for(self._source.graph, self._split, self._before, asked.max_drop)
        # The fold itself is held to the float32 tolerance, so that no fault hides in the rounding.
        plain = target_for(carried_from(graph) or "onnx", Settings())
        self._unverified = exact.write(plain, scratch / f"folded{plain.suffix}").unverified_outputs

    @abstractmethod
    def _write(self, target: Target, path: Path, conv_limit: int) -> list[str]:
        """Gives what is left in float32."""

    def _blame_ports(self) -> None:
        """Raises if rounding the inputs and outputs alone fails the gate. No layer mends that."""

    def _advice(self, after: list[np.ndarray]) -> str:
        return "Try another precision, or more typical --data."

    def _judge(self, after: Sequence[np.ndarray]) -> tuple[list[Quality], list[str]]:
        judged = [gate.judge(values) for gate, values in zip(self._gates, after, strict=True)]
        return [quality for quality, _ in judged], [fault for _, own in judged for fault in own]

    def write(self, target: Target, path: Path) -> Verdict:
        for limit in target.conv_limits if self.asked.precision == "int8" else [HIGHEST]:
            float_ops = self._write(target, path, limit)
            try:
                runner = target.open(path)
            except EdgeoptError:  # XNNPACK refuses a scale that dwarfs the next one
                self._blame_ports()
                raise
            # As its callers will run it: by the scales that the file itself declares.
            run = on_reals(runner.run, target.port_scales(path, runner) if self.scales else [])
            after = run_all(self.graph, self._split.judged, run)
            quality, faults = self._judge(after)
            if not faults:
                break
        else:
            self._blame_ports()
            raise VerificationError(
                f"{path.name} was not written: on {self.samples} samples, {'; '.join(faults[:3])} "
                f"(--max-drop is {self.asked.max_drop:g}). {self._advice(after)}"
            )
        pairs = zip(self._before, after, strict=True)
        error = max(float(np.abs(new.astype(float) - old).max()) for old, new in pairs)
        used = max(0.0, *(each.drop for each in quality)) / (self.asked.max_drop or 1)
        notes = [*target.notes(runner), *self.notes]
        return Verdict(error, used, self._unverified, notes, quality, float_ops)

    def known_answers(self, runner: Runner) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """What the verified file gives here. Elsewhere values round apart."""
        inputs, step = choose_samples(self._source.graph, None), 0
        if self.scales:
            pairs = zip(self.graph.inputs, inputs, strict=True)
            inputs, step = [self.scales[name].quantize(x) for name, x in pairs], 1
        outputs = [values.astype(float) for values in runner.run(inputs)]
        return [*inputs, *outputs], [np.full(y.shape[1:], 0.03 * np.ptp(y) + step) for y in outputs]


class StockExport(_GatedExport):
    """A model with carried Keras layers goes through each format's own quantizer."""

    def __init__(self, exact: FloatExport, asked: Quantization, data: Any, scratch: Path) -> None:
        if asked.keep_float or asked.io != "float":
            raise UnsupportedError(
                f"{exact.graph.carried()[0]} needs the stock quantizer, which takes neither "
                "--keep-float nor integer --io."
            )
        super().__init__(exact, asked, data, scratch)

    def _write(self, target: Target, path: Path, conv_limit: int) -> list[str]:
        stock = Stock(self.asked.precision, self._split.calibration, conv_limit < HIGHEST)
        target.write_with_stock(self.graph, path, stock)
        return target.float_operators(self.graph, path) if stock.precision == "int8" else []


class QuantizedExport(_GatedExport):
    """`by_feature` says whether integer ports may have a scale for each feature."""

    def __init__(
        self, exact: FloatExport, asked: Quantization, data: Any, scratch: Path, by_feature: bool
    ) -> None:
        super().__init__(exact, asked, data, scratch)

        def open_graph(graph: Graph) -> Run:
            target = target_for("onnx", Settings())
            target.write(graph, scratch / "trial.onnx")
            return target.open(scratch / "trial.onnx").run

        self._quantizer = (
            Int8Quantizer(self.graph, asked, open_graph, self._split.calibration, by_feature)
            if asked.precision == "int8"
            else Fp16Quantizer(self.graph, asked, open_graph)
        )
        self.scales, self.notes = self._quantizer.scales, self._quantizer.notes

    def _write(self, target: Target, path: Path, conv_limit: int) -> list[str]:
        graph = self._quantizer.quantized(target.runs_in_integers, conv_limit)
        target.write(graph, path, self.scales)
        if self.asked.precision == "int8":
            return target.float_operators(graph, path)
        return [str(n) for n in graph if isinstance(n.op, ops.Linear) and not n.op.weights.fp16]

    def _blame_ports(self) -> None:
        quantizer = self._quantizer
        if not (self.scales and isinstance(quantizer, Int8Quantizer)):
            return
        if faults := self._judge(quantizer.with_only_ports_rounded(self._split.judged))[1]:
            in_c = ", or --format c, which has a scale for each feature"
            raise VerificationError(
                f"nothing was written: with only its inputs and outputs rounded to {self.asked.io}"
                f", {faults[0]}. One scale cannot serve all their values; use a float input and "
                f"output (--io float){in_c if quantizer.one_scale else ''}."
            )

    def _advice(self, after: list[np.ndarray]) -> str:
        floats = "a float input and output (--io float)" if self.scales else "another precision"
        if not (shares := self._quantizer.culprits(self._split.judged, self._before, after)):
            general = f"Try {floats}, or more typical --data."
            return f"No single layer causes a tenth of the error. {general}"
        layers = ", ".join(f"{name} ({share:.0%})" for name, share in shares.items())
        way_out = f"--keep-float {next(iter(shares))}" + (f", or {floats}" if self.scales else "")
        return f"The largest shares of the error are from {layers}; try {way_out}."
