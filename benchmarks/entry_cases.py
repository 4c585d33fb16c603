"""What `entry_points` times: each entry point, on a small input and on a large one.

Large is ten times the usual: 500,000 rows, a Dense network of 2.6 million weights (`after` has
0.27), and MobileNetV2 (MLPerf Tiny's MobileNet has a sixteenth of its weights).
"""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import edgeopt
from benchmarks.common import WORK
from benchmarks.models import seeded_samples, source
from benchmarks.stock import stock_file
from benchmarks.tables import write_csv

INPUTS, OUTPUT = WORK / "entry_inputs", WORK / "entry_output"
MODELS = {"small": "tiny", "large Dense": "784-2000-500-10-elu", "large conv": "MobileNetV2"}
ROWS = {"small": 1_000, "large": 500_000}
FILES = {"small": 2, "large": 20}
SAMPLES = {"small": 256, "large Dense": 10_000, "large conv": 64}


@dataclass(frozen=True)
class Case:
    """`edgeopt.FUNCTION(*first, **options)`. The command and the stock script take the same."""

    title: str
    size: str
    function: str
    first: tuple[Any, ...] = ()
    options: dict[str, Any] = field(default_factory=dict)
    stock: bool = False
    library: str | None = "keras"  # imported before a call from Python is timed


def cases() -> Iterator[Case]:
    yield Case("--help", "", "--help")
    yield Case("devices", "", "devices", library=None)
    yield Case("demo", "", "demo", options={"output": OUTPUT})
    for size, rows in ROWS.items():
        table = {"data": INPUTS / f"{rows}.csv", "target": "state"}
        fit = table | {"epochs": 2, "output": OUTPUT / "net.keras"}
        yield Case("train", size, "train", (), fit, stock=True)
        model = INPUTS / "table.keras"
        yield Case("diagnose", size, "diagnose", (model,), table | {"output": OUTPUT})
        search = {"activations": "relu,selu", "bn": "before", "hidden": "32", "folds": 2}
        yield Case("study", size, "study", (), table | search | {"epochs": 1, "output": OUTPUT})
    for size, name in MODELS.items():
        yield from _model_cases(size, INPUTS / name)
    for size, count in FILES.items():
        files = [INPUTS / f"copy_{number}.tflite" for number in range(count)]
        yield Case("bench", size, "bench", (files,), {"output": OUTPUT}, library=None)
        runs = [INPUTS / f"run_{count}" / "bench.json"] * count
        yield Case("compare", size, "compare", (runs,), library=None)


def _model_cases(size: str, folder: Path) -> Iterator[Case]:
    keras, onnx, data = folder / "model.keras", folder / "stock.onnx", folder / "x.npy"

    def export(title: str, model: Path, formats: str, **more: Any) -> Case:
        options = {"output": OUTPUT, "formats": formats, **more}
        stock = formats not in ("c", "keras")
        library = "keras" if model == keras else "onnxruntime"
        return Case(f"export {title}", size, "export", (model,), options, stock, library)

    yield export("TFLite and ONNX", keras, "tflite,onnx")
    yield export("int8 TFLite", keras, "tflite", quantize="int8", data=data, max_drop=100)
    yield export("fp16 TFLite", keras, "tflite", quantize="fp16")
    yield export("C", keras, "c")
    yield export("Keras", keras, "keras")
    yield export("ONNX from ONNX", onnx, "onnx")
    yield Case("fuse", size, "fuse", (keras,))
    yield Case("inspect Keras", size, "inspect", (keras,), stock=True)
    yield Case("inspect ONNX", size, "inspect", (onnx,), stock=True, library="onnx")
    for format, library in ("tflite", "ai_edge_litert.interpreter"), ("onnx", "onnxruntime"):
        path = folder / f"model.{format}"
        yield Case(f"load and run {format}", size, "load", (path, data), {}, True, library)
    yield Case("load and run c", size, "load", (folder / "model.c", data), library=None)


def make_inputs() -> None:
    INPUTS.mkdir(parents=True, exist_ok=True)
    for rows in ROWS.values():
        write_csv(INPUTS / f"{rows}.csv", rows)
    edgeopt.train(data=INPUTS / "1000.csv", target="state", output=INPUTS / "table.keras")
    for size, name in MODELS.items():
        folder, path = INPUTS / name, source(name)
        edgeopt.export(path, folder, formats="tflite,onnx,c", name="model")
        shutil.copy(path, folder / "model.keras")
        shutil.copy(stock_file(path, "onnx") or "", folder / "stock.onnx")
        samples = seeded_samples(path)
        noise = np.random.default_rng(0).standard_normal((SAMPLES[size], *samples.shape[1:]))
        np.save(folder / "x.npy", (samples.mean() + samples.std() * noise).astype(np.float32))
    for count in FILES.values():
        copies = [INPUTS / f"copy_{number}.tflite" for number in range(count)]
        for copy in copies:
            shutil.copy(INPUTS / "tiny" / "model.tflite", copy)
        edgeopt.bench(copies, max_seconds=1, output=INPUTS / f"run_{count}")
