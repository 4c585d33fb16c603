"""What an export takes in time and memory, beside the stock load-and-convert.

Each figure comes from a fresh process, and starts once its libraries are imported.
From ONNX to ONNX there is no stock converter; onnxslim, which verifies nothing, stands in.
"""

import gc
import multiprocessing
import os
import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import edgeopt
from benchmarks.chart import Panel, save_chart
from benchmarks.common import WORK, Targets, header, row, save_summary, table
from benchmarks.entry_points import Cost, process_cost
from benchmarks.models import SHAPES, source
from benchmarks.stock import convert
from edgeopt.exporting.registry import target_for

MODELS = ("after", "selu", "tiny_resnet8", "MobileNetV2", "DenseNet121", "ResNet50V2", "wide")
ROUTES = {"tflite": "Keras to TFLite", "onnx": "Keras to ONNX", "onnx from onnx": "ONNX to ONNX"}
Costs = dict[tuple[str, str], Cost]  # by model and route


def fresh(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def memory_mb(field: str) -> float:
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def cost(path: Path, format: str, ours: bool) -> tuple[float, float, bool]:
    if ours:
        os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"  # as the command does
    import onnx  # noqa: F401
    import onnxruntime  # noqa: F401

    if path.suffix != ".onnx":
        import keras
    start, resident = time.perf_counter(), memory_mb("VmRSS")
    if ours:
        edgeopt.export(path, WORK / "cost", formats=format)
    else:
        model = path if path.suffix == ".onnx" else keras.saving.load_model(path, compile=False)
        convert(model, WORK / "cost" / f"stock.{format}")
    return time.perf_counter() - start, memory_mb("VmHWM") - resident, "tensorflow" in sys.modules


def wide() -> Path:
    """25 million weights in three Dense layers."""
    from keras import layers

    from tests.networks import network

    block = [layers.Dense(4096, "elu"), layers.BatchNormalization(), layers.Dense(4096, "elu")]
    network((2048,), [*block, layers.Dense(10, "softmax")]).save(WORK / "wide.keras")
    return WORK / "wide.keras"


def own_seconds(depth: int, residual: bool) -> float:
    """Reading, folding and writing both formats: all but loading and running the model."""
    from keras import layers

    from edgeopt.exporting.pipeline import optimise
    from edgeopt.exporting.registry import open_source
    from edgeopt.exporting.targets import Settings
    from edgeopt.formats.keras.loading import deep_recursion
    from tests.networks import network

    def block(x):
        y = layers.Dense(16)(layers.ReLU()(layers.BatchNormalization()(x)))
        return layers.Add()([x, y]) if residual else layers.ELU()(y)

    with deep_recursion():
        model = network((16,), [layers.Dense(16), *[block] * (depth // 4)], signs=[1])
    gc.freeze()  # or the collector's walks over Keras' own objects are charged to us
    times = []
    for _ in range(7):
        start = time.perf_counter()
        graph, _ = optimise(open_source(model).graph)
        for format in ("tflite", "onnx"):
            target_for(format, Settings()).write(graph, WORK / f"deep.{format}")
        times.append(time.perf_counter() - start)
    return min(times)


def judge(targets: Targets, weights: dict[str, float], ours: Costs, stock: Costs) -> None:
    lean = sum(each.megabytes <= 8 * weights[name] for (name, _), each in ours.items())
    quick = sum(each.seconds <= stock[key].seconds for key, each in ours.items())
    for text, within in (
        ("the peak memory is under 8 times the weights", lean),
        ("an export takes no longer than the stock one", quick),
    ):
        targets.expect(within == len(ours), f"{text} (true in {within} of {len(ours)} cases)")


def summarise(weights: dict[str, float], ours: Costs, stock: Costs, targets: Targets) -> None:
    panels, losses = [], []
    for field, quantity in ("seconds", "time"), ("megabytes", "memory"):
        series = {}
        for route, title in ROUTES.items():
            shares = {
                name: getattr(ours[name, route], field) / getattr(stock[name, route], field)
                for name in weights
            }
            series[title] = list(shares.values())
            if worse := [f"`{name}`" for name, share in shares.items() if share > 1]:
                losses.append(f"{title} takes more {quantity} than stock on {', '.join(worse)}")
        panels.append(Panel(f"{quantity} over the stock route's", series, ratios=True))
    rows = (
        [f"`{name}`", f"{megabytes:.1f}"]
        + [f"{ours[name, r].seconds:.1f} s, {ours[name, r].megabytes:,.0f} MB" for r in ROUTES]
        for name, megabytes in weights.items()
    )
    chart_title = "Cost of an export against the stock route (over 1 is a loss)"
    save_summary(
        "export_cost",
        table(("model", "weights, MB", *ROUTES.values()), rows),
        save_chart("export_cost", chart_title, list(weights), *panels),
        targets.summary(losses),
    )


def main() -> None:
    targets, weights, ours, stock, imported = Targets(), {}, {}, {}, False
    command = ("fuse-export", fresh(source, SHAPES[-1]), "--format", "c", "-o", WORK / "cost")
    large = process_cost("-m", "edgeopt", *command)
    met = large.seconds < 60 and large.megabytes < 2048
    targets.expect(met, f"5.5 million weights become C within 60 s and 2 GB ({large})")
    header("model", "format", "weights MB", "stock s", "ours s", "stock peak MB", "ours peak MB")
    for name in MODELS:
        path = fresh(wide) if name == "wide" else fresh(source, name)
        weights[name] = fresh(edgeopt.inspect, path).parameters * 4 / 2**20
        routes = {"tflite": (path, "tflite"), "onnx": (path, "onnx")}
        routes["onnx from onnx"] = (WORK / "cost" / "again" / "stock.onnx", "onnx")
        for route, arguments in routes.items():
            if route == "onnx from onnx":
                arguments[0].parent.mkdir(exist_ok=True)
                (WORK / "cost" / "stock.onnx").replace(arguments[0])
                arguments = (arguments[0].replace(arguments[0].with_stem(name)), "onnx")
            seconds, peak, tensorflow = fresh(cost, *arguments, True)
            stock_seconds, stock_peak, _ = fresh(cost, *arguments, False)
            times = f"{stock_seconds:.1f}", f"{seconds:.1f}"
            row(name, route, f"{weights[name]:.1f}", *times, f"{stock_peak:.0f}", f"{peak:.0f}")
            ours[name, route] = Cost(seconds, peak)
            stock[name, route] = Cost(stock_seconds, stock_peak)
            imported |= tensorflow and route == "onnx from onnx"
    judge(targets, weights, ours, stock)
    targets.expect(not imported, "an ONNX source imports no TensorFlow")
    for residual in (False, True):
        growth = fresh(own_seconds, 2000, residual) / fresh(own_seconds, 200, residual)
        kind = "residual" if residual else "plain"
        text = f"2,000 {kind} layers take at most 12 times as long as 200 ({growth:.1f}x)"
        targets.expect(growth <= 12, text)
    summarise(weights, ours, stock, targets)
    targets.finish()


if __name__ == "__main__":
    main()
