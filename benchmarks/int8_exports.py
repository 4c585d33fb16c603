"""Our int8 files beside the stock quantizer's: Fashion-MNIST test accuracy, and speed."""

import os
import subprocess
from pathlib import Path

import numpy as np

import edgeopt
from benchmarks.common import TRAINED, WORK, Targets, geometric_mean, header, row, source
from edgeopt.data.loading import load_data
from edgeopt.exporting.reading import open_source
from edgeopt.exporting.samples import choose_samples

DENSE = (*TRAINED, "tiny", "tiny_ad01")
CONV = ("tiny_resnet8", "bhuman_players", "tiny_vww_96")
MICRO = """
import sys
from tflite_micro.python.tflite_micro import runtime
runtime.Interpreter.from_file(sys.argv[1]).invoke()
"""


def stock_int8(path: Path, samples: np.ndarray) -> Path:
    import tensorflow as tf

    from edgeopt.formats.keras.loading import load_keras

    target = WORK / "stock" / f"{path.stem}_int8.tflite"
    if not target.exists():
        converter = tf.lite.TFLiteConverter.from_keras_model(load_keras(path))
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: (
            [x[None].astype(np.float32)] for x in samples[:500]
        )
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(converter.convert())
    return target


def accuracy_rows(targets: Targets) -> None:
    fashion = load_data("fashion-mnist")

    def accuracy(path: Path) -> float:
        return 100 * (edgeopt.load(path)(fashion.x_test).argmax(1) == fashion.y_test).mean()

    header("model", "Keras", "stock TFLite", "TFLite", "ONNX", "C", "TFLite, times smaller")
    for name in TRAINED:
        result = edgeopt.export(
            source(name), WORK / "int8", formats="tflite,onnx,c", quantize="int8", data=fashion
        )
        whole = edgeopt.export(source(name), WORK / "ours", formats="tflite")["tflite"]
        paths = [
            source(name),
            stock_int8(source(name), fashion.x_train),
            *(f.path for f in result.files),
        ]
        before, theirs, *ours = map(accuracy, paths)
        smaller = whole.bytes / result["tflite"].bytes
        row(name, *(f"{each:.2f}%" for each in (before, theirs, *ours)), f"{smaller:.2f}")
        ops = edgeopt.load(result["tflite"].path).executed().ops
        inside = len(result["tflite"].float_ops) - ops.index("QUANTIZE")
        text = f"{name}: loses {before - min(ours):.2f}, {smaller:.2f}x smaller, {inside} float ops"
        targets.expect(before - min(ours) <= 0.5 and smaller >= 3 and not inside, text)
    if python := os.environ.get("EDGEOPT_OLD_PYTHON"):
        done = subprocess.run([python, "-c", MICRO, WORK / "int8" / "selu_int8.tflite"])
        targets.expect(not done.returncode, "selu runs on TFLite Micro")


def speed_rows(targets: Targets) -> None:
    """Models without data of their own are calibrated on seeded inputs, and only timed."""
    gains, worst = {}, 0.0
    header("model", "stock TFLite µs", "our TFLite µs", "speed-up", "C µs", "C over the faster")
    for name in (*DENSE, *CONV):
        if name in TRAINED:
            data, samples = "fashion-mnist", load_data("fashion-mnist").x_train
        else:
            data = samples = choose_samples(
                open_source(source(name), None, None, False).graph, None
            )[0]
            options = {"formats": "tflite,c", "quantize": "int8", "max_drop": 100}
            edgeopt.export(source(name), WORK / "int8", data=data, **options)
        files = [
            stock_int8(source(name), samples),
            *(WORK / "int8" / f"{name}_int8.{s}" for s in ("tflite", "c")),
        ]
        theirs, ours, c = (timing.median_us for timing in edgeopt.bench(files, data=data).results)
        gains[name] = min(theirs, ours) / c
        row(
            name,
            f"{theirs:.3g}",
            f"{ours:.3g}",
            f"{theirs / ours:.2f}",
            f"{c:.3g}",
            f"{gains[name]:.2f}",
        )
        if name == "selu":
            targets.expect(theirs / ours >= 4, f"selu in LiteRT at least 4x: {theirs / ours:.2f}x")
        else:
            worst = max(worst, ours / theirs)
    targets.expect(worst <= 1.03, f"no other TFLite over 1.03 of the stock time: {worst:.3f}")
    mean = geometric_mean(gains[name] for name in DENSE)
    targets.expect(mean >= 1.3, f"C on the Dense set at least 1.3x: {mean:.2f}x")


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
    for part in accuracy_rows, speed_rows, uneven_table:
        part(targets)
    targets.finish()


if __name__ == "__main__":
    main()
