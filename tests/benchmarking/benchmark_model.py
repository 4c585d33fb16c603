"""Stands in for Google's `benchmark_model`: its flags and its log, around the real LiteRT.

Like the Linux build of the real one, it has no GPU delegate.
"""

import argparse
import struct
import sys
import time
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

parser = argparse.ArgumentParser(allow_abbrev=False)
for name, default in {
    **dict.fromkeys(["graph", "output_filepath", "result_file_path", "use_gpu", "use_xnnpack"], ""),
    **dict.fromkeys(["input_layer", "input_layer_shape", "input_layer_value_files"], ""),
    **{"num_threads": -1, "num_runs": 50, "warmup_runs": 1},
    **{"min_secs": 1.0, "warmup_min_secs": 0.5, "run_delay": -1.0},
}.items():
    parser.add_argument(f"--{name}", type=type(default), default=default)
flags = parser.parse_args()


def log(text):
    print(f"INFO: {text}", file=sys.stderr)


def run(least_runs, least_seconds):
    times, end = [], time.perf_counter() + least_seconds
    while len(times) < least_runs or time.perf_counter() < end:
        start = time.perf_counter_ns() // 1000
        interpreter.invoke()
        times.append(time.perf_counter_ns() // 1000 - start)
        if flags.run_delay > 0:
            time.sleep(flags.run_delay)
    log(f"count={len(times)} first={times[0]} curr={times[-1]} avg={np.mean(times):g}\n")
    return times


log("STARTING!")
began = time.perf_counter()
interpreter = Interpreter(flags.graph, num_threads=flags.num_threads)
files = dict(item.split(":") for item in flags.input_layer_value_files.split(","))
shapes = [[int(size) for size in shape.split(",")] for shape in flags.input_layer_shape.split(":")]
ports = [*zip(interpreter.get_input_details(), flags.input_layer.split(","), shapes, strict=True)]
for port, _, shape in ports:
    interpreter.resize_tensor_input(port["index"], shape)
interpreter.allocate_tensors()
init_us = round(1e6 * (time.perf_counter() - began))
for port, name, shape in ports:
    interpreter.set_tensor(port["index"], np.fromfile(files[name], port["dtype"]).reshape(shape))
if flags.use_gpu == "true":
    log("GPU acceleration is unsupported on this platform.")
if flags.use_xnnpack == "true":
    log(
        "Explicitly applied XNNPACK delegate, and the model graph will be completely executed by "
        "the delegate."
    )
warm_up, timed = run(flags.warmup_runs, flags.warmup_min_secs), run(flags.num_runs, flags.min_secs)
log(
    f"Inference timings in us: Init: {init_us}, First inference: {warm_up[0]}, "
    f"Warmup (avg): {np.mean(warm_up):g}, Inference (avg): {np.mean(timed):g}"
)
if flags.result_file_path:  # BenchmarkResult { latency_metrics { avg_ms, p95_ms } }
    figures = struct.pack("<BfBf", 0x0D, np.mean(timed) / 1e3, 0x3D, np.percentile(timed, 95) / 1e3)
    Path(flags.result_file_path).write_bytes(bytes([0x12, len(figures)]) + figures)
if flags.output_filepath:
    outputs = [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]
    Path(flags.output_filepath).write_bytes(b"".join(array.tobytes() for array in outputs))
