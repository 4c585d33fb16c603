"""The models that the benchmarks share, the stock route, and how targets are reported."""

import contextlib
import io
import os
import sys
from pathlib import Path

import numpy as np

import edgeopt

ROOT = Path(__file__).parents[1]
WORK = ROOT / "build" / "benchmarks"
TRAINED = ("after", "before", "selu")
APPLICATIONS = ("DenseNet121", "ResNet50V2", "MobileNetV2", "MobileNetV3Small", "EfficientNetB0")


def published(name: str) -> Path:
    if "EDGEOPT_TEST_MODELS" not in os.environ:
        sys.exit("Set EDGEOPT_TEST_MODELS to the folder of published models.")
    return next(Path(os.environ["EDGEOPT_TEST_MODELS"]).glob(f"{name}.*"))


def source(name: str) -> Path:
    """A model by name. Those that we make are kept under build/ for the next run."""
    if name not in (*TRAINED, *APPLICATIONS, "tiny"):
        return published(name)
    path = WORK / "models" / f"{name}.keras"
    if path.exists():
        return path
    if name in TRAINED:
        edgeopt.train(ROOT / "models" / f"{name}.toml", output=path)
    elif name == "tiny":
        x = np.random.default_rng(0).standard_normal((2000, 16))
        edgeopt.train(data=(x, x[:, :4].argmax(1)), hidden="64,64", bn="after", output=path)
    else:
        from tests.networks import application

        path.parent.mkdir(parents=True, exist_ok=True)
        application(name, size=224).save(path)
    return path


def stock(path: Path, format: str) -> Path | None:
    """The TFLite converter, or Keras' ONNX export and then onnxslim. Kept for the next run.

    Keras files are opened by our loader, because Keras 3 itself refuses some of them.
    """
    if (path.suffix, format) == (".onnx", "tflite"):
        return None
    target = WORK / "stock" / f"{path.stem}.{format}"
    if not target.exists() or target.stat().st_mtime < path.stat().st_mtime:
        from edgeopt.formats.keras.loading import load_keras

        target.parent.mkdir(parents=True, exist_ok=True)
        convert(path if path.suffix == ".onnx" else load_keras(path), target)
    return target


def convert(model, target: Path) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        if target.suffix == ".tflite":
            import tensorflow as tf

            target.write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())
            return
        import onnxslim

        if not isinstance(model, Path):
            model = _with_rescaling(model)
            model(np.zeros([size or 32 for size in (1, *model.inputs[0].shape[1:])]))
            model.export(target, format="onnx")
            model = target
        onnxslim.slim(str(model), str(target))


def _with_rescaling(model):
    """Keras' ONNX export turns a Normalization's statistics into inputs of the file.

    The same two operations written as a Rescaling come out right.
    """
    import keras

    def replaced(layer):
        if not isinstance(layer, keras.layers.Normalization):
            return layer
        scale = 1 / np.sqrt(np.squeeze(layer.variance))
        return keras.layers.Rescaling(scale.tolist(), (-scale * np.squeeze(layer.mean)).tolist())

    return keras.models.clone_model(model, clone_function=replaced)


def geometric_mean(values) -> float:
    return float(np.exp(np.mean(np.log(list(values)))))


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*titles: str) -> None:
    print()
    row(*titles)
    row(*["---"] * len(titles))


class Targets:
    """Collects targets, prints each beside its figure, and fails the run if one is missed."""

    def __init__(self) -> None:
        self.lines: list[tuple[bool, str]] = []

    def expect(self, met: bool, text: str) -> None:
        self.lines.append((bool(met), text))

    def finish(self) -> None:
        print()
        for met, text in self.lines:
            print(f"{'met' if met else 'NOT MET':8}{text}")
        sys.exit(0 if all(met for met, _ in self.lines) else 1)
