"""One model at one precision: each of our files and each peer, timed in one run."""

import os
import pickle
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import edgeopt
from benchmarks import limits
from benchmarks.common import WORK
from benchmarks.models import TRAINED, sample_shape, seeded_samples, source
from benchmarks.openvino_runner import OpenVinoRunner
from benchmarks.stock import CALIBRATION_ROWS, stock_file
from edgeopt.benchmarking.measure import measure
from edgeopt.benchmarking.results import Candidate, Settings, Timing
from edgeopt.data.loading import load_inputs
from edgeopt.runtimes.compiled import library_of
from edgeopt.runtimes.compiler import compiler, native_macros

FORMATS = {
    "float32": ("tflite", "onnx", "c"),
    "int8": ("tflite", "onnx", "c"),
    "fp16": ("tflite", "onnx"),
}
RUNTIMES = {"tflite": "LiteRT", "onnx": "ONNX Runtime"}
PEERS = (*RUNTIMES.values(), "OpenVINO")
ON_NOISE = " on noise"  # after the name of a trained model, whose inputs are otherwise real


@dataclass(frozen=True)
class Race:
    """`timings` has ours by format and the peers by runtime."""

    timings: dict[str, Timing]
    limit: str | None  # how near C comes to what the core can do

    def net_us(self, entrant: str) -> float:
        """Without the cost of a call from Python, which a run that has C has taken off already."""
        timing = self.timings[entrant]
        return timing.median_us - (0 if "c" in self.timings else timing.overhead_us or 0)

    @property
    def fastest_peer(self) -> str:
        return min((peer for peer in PEERS if peer in self.timings), key=self.net_us)

    def over_fastest(self, entrant: str) -> float:
        return self.net_us(self.fastest_peer) / self.net_us(entrant)

    def over_stock(self, format: str) -> float | None:
        """Against the stock file in the same runtime, as a caller in Python sees it."""
        if RUNTIMES.get(format) not in self.timings:
            return None
        overhead = self.timings[format].overhead_us or 0
        return (self.net_us(RUNTIMES[format]) + overhead) / (self.net_us(format) + overhead)


def race(name: str, precision: str, *, again: bool) -> Race:
    """Kept under build/, so that one model can be timed again without the others."""
    kept = WORK / "races" / f"{name} {precision}.pickle"
    if again or not kept.exists():
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_bytes(pickle.dumps(_run(name, precision)))
    return pickle.loads(kept.read_bytes())


def _run(name: str, precision: str) -> Race:
    path = source(name.removesuffix(ON_NOISE))
    data = "fashion-mnist" if name in TRAINED else None
    options, samples = {}, ()
    if precision != "float32":
        options = {"quantize": precision, "max_drop": 100}  # seeded inputs say nothing of accuracy
    if precision == "int8" and not data:
        data = samples = seeded_samples(path)
    files = edgeopt.export(path, WORK / "ours", formats=list(RUNTIMES), data=data, **options)
    entrants = {file.format: Candidate(file.path) for file in files.files}
    if precision == "int8" and name in TRAINED:
        (samples,) = load_inputs(data, edgeopt.load(files["onnx"].path).inputs, CALIBRATION_ROWS)
    options |= {"formats": "c", "data": data, "input_shape": sample_shape(files.inputs[0].shape)}
    if "c" in FORMATS[precision]:
        c_file = edgeopt.export(path, WORK / "ours", **options)["c"]
        entrants["c"] = Candidate(c_file.path)
    for format, runtime in RUNTIMES.items():
        if peer := stock_file(path, format, precision, samples):
            entrants[runtime] = Candidate(peer)
    with suppress(RuntimeError):  # it cannot compile every stock file; the table says which
        OpenVinoRunner(onnx := entrants["ONNX Runtime"].path)
        opener = "benchmarks.openvino_runner:OpenVinoRunner"
        entrants["OpenVINO"] = Candidate(onnx, "OpenVINO", opener)
    if precision == "float32" and "__AVX512F__" in native_macros(compiler()):
        entrants["avx2"] = _built_for_avx2(path, options)
    place = {entrant: index for index, entrant in enumerate(entrants)}
    pairs = [(place[ours], place[peer]) for ours, peer in RUNTIMES.items() if peer in place]
    run = measure(list(entrants.values()), Settings(data=data), pairs)
    timings = dict(zip(entrants, run.results, strict=True))
    if precision != "float32":
        return Race(timings, None)
    work = edgeopt.inspect(path, input_shape=options["input_shape"]).multiply_adds
    return Race(timings, _limit(work, c_file.memory["flash_bytes"], timings["c"].median_us))


def _built_for_avx2(path: Path, options: dict[str, Any]) -> Candidate:
    with patch.dict(os.environ, CFLAGS="-mavx2 -mfma"):
        file = edgeopt.export(path, WORK / "avx2", target="avx2", **options)["c"].path
        file.with_suffix(".library").write_bytes(library_of(file))
    return Candidate(file.with_suffix(".library"), opener="benchmarks.prebuilt:open_library")


def _limit(multiply_adds: int, weight_bytes: int, microseconds: float) -> str:
    least = {
        "reads": weight_bytes / limits.bandwidth(weight_bytes),
        "sums": multiply_adds / limits.peak(),
    }
    bound = max(least, key=least.__getitem__)
    return f"{1e6 * least[bound] / microseconds:.0%} of {bound}"
