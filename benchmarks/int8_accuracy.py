"""Our int8 files beside the stock quantizer's: accuracy on the Fashion-MNIST test set."""

import os
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np

import edgeopt
from benchmarks.chart import Panel, save_chart
from benchmarks.common import WORK, Targets, header, row, save_summary, table
from benchmarks.models import TRAINED, source
from benchmarks.stock import stock_file
from edgeopt.data.loading import load_data

FILES = ("Keras, float32", "stock TFLite", "TFLite", "ONNX", "C")
TITLES = ("model", *FILES, "TFLite, times smaller")
MICRO = """
import sys
from tflite_micro.python.tflite_micro import runtime
runtime.Interpreter.from_file(sys.argv[1]).invoke()
"""


class Scores(NamedTuple):
    percents: list[float]  # in the order of FILES
    smaller: float

    def cells(self) -> list[str]:
        return [*(f"{each:.2f}%" for each in self.percents), f"{self.smaller:.2f}"]


def accuracy_rows(targets: Targets) -> dict[str, Scores]:
    fashion = load_data("fashion-mnist")

    def accuracy(path: Path) -> float:
        return 100 * (edgeopt.load(path)(fashion.x_test).argmax(1) == fashion.y_test).mean()

    scores, floats, exact = {}, 0, True
    header(*TITLES)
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
        smaller = whole["tflite"].bytes / result["tflite"].bytes
        scores[name] = Scores([accuracy(path) for path in paths], smaller)
        row(name, *scores[name].cells())
        ops = edgeopt.load(result["tflite"].path).executed().ops
        inside = len(result["tflite"].float_ops) - ops.index("QUANTIZE")
        floats += inside
        exact &= all(accuracy(file.path) == scores[name].percents[0] for file in whole.files)
    judge(targets, scores, floats, exact)
    if python := os.environ.get("EDGEOPT_OLD_PYTHON"):
        done = subprocess.run([python, "-c", MICRO, WORK / "int8" / "selu_int8.tflite"])
        targets.expect(not done.returncode, "`selu` runs on TFLite Micro")
    return scores


def judge(targets: Targets, scores: dict[str, Scores], float_ops: int, exact: bool) -> None:
    loss = max(before - min(ours) for (before, _, *ours), _ in scores.values())
    targets.expect(loss <= 0.5, f"int8 loses at most 0.5 points (the largest loss is {loss:.2f})")
    small = all(each.smaller >= 3 for each in scores.values())
    targets.expect(small and not float_ops, "int8 TFLite is 3x smaller, with no float op inside")
    targets.expect(exact, "the float32 TFLite and ONNX files are exactly as accurate as Keras")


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
    text = f"a table with features from 1e-3 to 1e6 loses at most 1 point ({drop:.2f})"
    targets.expect(drop <= 1, text)


def summarise(scores: dict[str, Scores], targets: Targets) -> None:
    columns = zip(*(each.percents for each in scores.values()), strict=True)
    panel = Panel("test accuracy, %", dict(zip(FILES, columns, strict=True)))
    save_summary(
        "int8_accuracy",
        table(TITLES, ([f"`{name}`", *each.cells()] for name, each in scores.items())),
        save_chart("int8_accuracy", "Accuracy of int8 files on Fashion-MNIST", list(scores), panel),
        targets.summary(),
    )


def main() -> None:
    targets = Targets()
    scores = accuracy_rows(targets)
    uneven_table(targets)
    summarise(scores, targets)
    targets.finish()


if __name__ == "__main__":
    main()
