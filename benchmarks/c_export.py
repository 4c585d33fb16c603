"""The C export beside the fastest of LiteRT, ONNX Runtime and OpenVINO, on the stock files.

Batch 1, one thread, float32. The peers' Python call overhead is measured and taken off.
Name some of `dense`, `conv`, `shapes` and `large` to run only those parts.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np

import edgeopt
from benchmarks import limits
from benchmarks.common import TRAINED, WORK, Targets, geometric_mean, header, row, source, stock
from edgeopt.benchmarking.results import Candidate
from edgeopt.data.loading import load_inputs

DENSE = (*TRAINED, "tiny", "tiny_ad01")
CONV = ("tiny_resnet8", "bhuman_players", "tiny_vww_96", "bhuman_robot_detector")
# (inputs, hidden widths, outputs, activation)
SHAPES = (
    (8, [], 8, None),
    (11, [8] * 49, 3, "elu"),
    (23, [37, 19], 1, "relu"),
    (45, [129] * 6, 7, "selu"),
    (301, [77, 203, 55], 13, "tanh"),
    (63, [511], 63, "leaky_relu"),
    (120, [53] * 30, 5, "elu"),
    (1001, [999], 17, "elu"),
    (2048, [31], 2, "sigmoid"),
    (513, [2048, 2047], 101, "elu"),
)
COLUMNS = (
    "model",
    "inputs",
    "fastest peer",
    "peer µs",
    "C µs",
    "speed-up",
    "AVX2 build",
    "of the limit",
)


def dense_network(inputs: int, hidden: list[int], outputs: int, activation: str | None) -> Path:
    widths = "-".join(map(str, hidden)) if len(hidden) < 4 else f"{hidden[0]}x{len(hidden)}"
    path = (
        WORK
        / "models"
        / ("-".join(filter(None, (str(inputs), widths, str(outputs), activation))) + ".keras")
    )
    if not path.exists():
        from keras import layers

        from tests.networks import network

        blocks = [
            (layers.Dense(n), layers.BatchNormalization(), layers.Activation(activation))
            for n in hidden
        ]
        network(
            (inputs,), [*(layer for block in blocks for layer in block), layers.Dense(outputs)]
        ).save(path)
    return path


def race(path: Path, data: str | None) -> float:
    """Prints one row, and returns the speed-up."""
    tflite = stock(path, "tflite") or edgeopt.export(path, WORK / "ours")["tflite"].path
    onnx = stock(path, "onnx")
    peers = [
        Candidate(tflite),
        Candidate(onnx),
        Candidate(onnx, opener="benchmarks.openvino_runner:OpenVinoRunner"),
    ]
    ours = edgeopt.export(path, WORK / "c", formats="c")["c"]
    mine, *others = edgeopt.bench([ours.path, *peers], data=data).results
    best = min(others, key=lambda timing: timing.median_us)
    narrow = "not run"
    if "avx2" in Path("/proc/cpuinfo").read_text():
        with patch.dict(os.environ, CFLAGS="-mavx2 -mfma"):
            file = edgeopt.export(path, WORK / "avx2", formats="c", target="avx2")["c"]
            avx2, again = edgeopt.bench([file.path, peers[others.index(best)]], data=data).results
        narrow = f"{again.median_us / avx2.median_us:.2f}"
    seconds, weights = mine.median_us / 1e6, ours.memory["flash_bytes"]
    shares = {
        "bandwidth": weights / limits.bandwidth(weights) / seconds,
        "multiply-adds": edgeopt.inspect(path).multiply_adds / limits.peak() / seconds,
    }
    bound = max(shares, key=shares.get)
    speedup = best.median_us / mine.median_us
    times = f"{best.median_us:.3g}", f"{mine.median_us:.3g}"
    row(
        path.stem,
        "real" if data else "random",
        best.runtime,
        *times,
        f"{speedup:.2f}",
        narrow,
        f"{shares[bound]:.0%} of {bound}",
    )
    return speedup


def batch_ratio(path: Path, data: str | None) -> float:
    """The time that `edgeopt.load` takes for 1,000 samples, over ONNX Runtime's."""
    ours = edgeopt.load(WORK / "c" / f"{path.stem}.c")
    peers = [
        edgeopt.load(stock(path, "onnx")),
        edgeopt.load(edgeopt.export(path, WORK / "ours", formats="onnx")["onnx"].path),
    ]
    shape = (1000, *ours.inputs[0].shape[1:])
    x = (
        load_inputs(data, ours.inputs, 1000)[0]
        if data
        else np.random.default_rng(0).standard_normal(shape, np.float32)
    )
    times = {runner: [] for runner in (ours, *peers)}
    for _ in range(9):
        for runner, seconds in times.items():
            start = time.perf_counter()
            runner(x)
            seconds.append(time.perf_counter() - start)
    return np.median(times[ours]) / min(np.median(times[peer]) for peer in peers)


def batches(targets: Targets, paths: list[Path]) -> None:
    ratios = {
        path.stem: batch_ratio(path, "fashion-mnist" if path.stem in TRAINED else None)
        for path in paths
    }
    listed = ", ".join(f"{name} {ratio:.2f}" for name, ratio in ratios.items())
    targets.expect(
        max(ratios.values()) <= 1, f"a batch of 1,000, over ONNX Runtime's time: {listed}"
    )


def dense(targets: Targets) -> None:
    real = {name: race(source(name), "fashion-mnist") for name in TRAINED}
    random = {name: race(source(name), None) for name in DENSE}
    mean = geometric_mean((random | real).values())
    targets.expect(mean >= 2.5, f"Dense set, real inputs where there are some, 2.5x: {mean:.2f}x")
    mean, worst = geometric_mean(random.values()), min(random.values())
    targets.expect(
        mean >= 1.7 and worst >= 1.1,
        f"Dense set, random inputs, 1.7x and none under 1.1x: {mean:.2f}x, {worst:.2f}x",
    )
    batches(targets, [source(name) for name in DENSE])


def conv(targets: Targets) -> None:
    speedups = [race(source(name), None) for name in CONV]
    mean, worst = geometric_mean(speedups), min(speedups)
    targets.expect(
        mean >= 1.3 and worst >= 0.95,
        f"conv set, 1.3x and none under 0.95x: {mean:.2f}x, {worst:.2f}x",
    )
    batches(targets, [source(name) for name in CONV])


def shapes(targets: Targets) -> None:
    paths = [dense_network(*shape) for shape in SHAPES]
    worst = min(race(path, None) for path in paths)
    targets.expect(worst >= 1, f"ten further shapes, none slower: {worst:.2f}x at worst")
    batches(targets, paths)


def large(targets: Targets) -> None:
    """The whole command in a child process, so that its memory counts, and the compiler's."""
    path = dense_network(*SHAPES[-1])
    command = [
        sys.executable,
        "-m",
        "edgeopt",
        "fuse-export",
        path,
        "--format",
        "c",
        "-o",
        WORK / "c",
    ]
    start = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    seconds, gigabytes = time.perf_counter() - start, usage.ru_maxrss / 2**20
    text = f"5.5 million parameters in 60 s and 2 GB: {seconds:.0f} s, {gigabytes:.1f} GB"
    targets.expect(not status and seconds < 60 and gigabytes < 2, text)


def main() -> None:
    targets = Targets()
    header(*COLUMNS)
    for part in (large, dense, conv, shapes):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part(targets)
    targets.finish()


if __name__ == "__main__":
    main()
