"""Our int8 files beside the stock quantizer's: accuracy on the Fashion-MNIST test set."""

import os
import subprocess
from pathlib import Path

import numpy as np

import edgeopt
from benchmarks.common import WORK, Targets, header, row
from benchmarks.models import TRAINED, source
from benchmarks.stock import stock_file
from edgeopt.data.loading import load_data

MICRO = """
import sys
from tflite_micro.python.tflite_micro import runtime
runtime.Interpreter.from_file(sys.argv[1]).invoke()
"""


def accuracy_rows(targets: Targets) -> None:
    fashion = load_data("fashion-mnist")

    def accuracy(path: Path) -> float:
        return 100 * (edgeopt.load(path)(fashion.x_test).argmax(1) == fashion.y_test).mean()

    losses, shrinks, floats, exact = [], [], 0, True
    header("model", "Keras", "stock TFLite", "TFLite", "ONNX", "C", "TFLite, times smaller")
    for name in TRAINED:
        result = edgeopt.export(
            source(name), WORK / "int8", formats="tflite,onnx,c", quantize="int8", data=fashion
        )
        whole = edgeopt.export(source(name), WORK / "ours")
        paths = [
            source(name),
            stock_file(source(name), "tflite", "int8", fashion.x_train),
            *(f.path for f in result.files),
        ]
        before, theirs, *ours = map(accuracy, paths)
        smaller = whole["tflite"].bytes / result["tflite"].bytes
        row(name, *(f"{each:.2f}%" for each in (before, theirs, *ours)), f"{smaller:.2f}")
        ops = edgeopt.load(result["tflite"].path).executed().ops
        inside = len(result["tflite"].float_ops) - ops.index("QUANTIZE")
        losses.append(before - min(ours))
        shrinks.append(smaller)
        floats += inside
        exact &= all(accuracy(file.path) == before for file in whole.files)
    targets.expect(max(losses) <= 0.5, f"int8 loses at most 0.5 points: {max(losses):.2f}")
    targets.expect(
        min(shrinks) >= 3 and not floats, "TFLite is 3x smaller, with no float op inside"
    )
    targets.expect(exact, "the float32 TFLite and ONNX files are exactly as accurate as Keras")
    if python := os.environ.get("EDGEOPT_OLD_PYTHON"):
        done = subprocess.run([python, "-c", MICRO, WORK / "int8" / "selu_int8.tflite"])
        targets.expect(not done.returncode, "`selu` runs on TFLite Micro")


def uneven_table(targets: Targets) -> None:
    generator = np.random.default_rng(0)
    unit = generator.standard_normal((20000, 10))
    data = (
        (unit + 3) * np.geomspace(1e-3, 1e6, 10),
        (unit @ generator.standard_normal((10, 4))).argmax(1),
    )
    model = edgeopt.train(data=data, hidden="64,64", epochs=5).model
    result = edgeopt.export(
        model, WORK / "int8", formats="tflite,onnx,c", quantize="int8", data=data
    )
    drop = max(file.quality[0].drop for file in result.files)
    targets.expect(drop <= 1, f"features from 1e-3 to 1e6 lose at most 1 point: {drop:.2f}")


def main() -> None:
    targets = Targets()
    for part in accuracy_rows, uneven_table:
        part(targets)
    targets.finish()


if __name__ == "__main__":
    main()
