"""The stock route: what a user without edgeopt would run."""

import contextlib
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import WORK

CALIBRATION_ROWS = 500


def stock_file(
    path: Path, format: str, precision: str = "float32", samples: Sequence[Any] = ()
) -> Path | None:
    """The stock export of a model, kept for the next run. There is none from ONNX to TFLite."""
    if (path.suffix, format) == (".onnx", "tflite"):
        return None
    variant = "" if precision == "float32" else f"_{precision}"
    target = WORK / "stock" / f"{path.stem}{variant}.{format}"
    if not target.exists() or target.stat().st_mtime < path.stat().st_mtime:
        # Keras 3 itself refuses some of the published files.
        from edgeopt.formats.keras.loading import load_keras

        target.parent.mkdir(parents=True, exist_ok=True)
        if format == "onnx" and variant:
            _reduce_onnx(stock_file(path, "onnx"), target, precision, samples)
        else:
            convert(
                path if path.suffix == ".onnx" else load_keras(path), target, precision, samples
            )
    return target


def convert(
    model: Any, target: Path, precision: str = "float32", samples: Sequence[Any] = ()
) -> None:
    """The TFLite converter, or Keras' ONNX export and then onnxslim."""
    with contextlib.redirect_stdout(io.StringIO()):
        if target.suffix == ".tflite":
            target.write_bytes(_tflite(model, precision, samples))
            return
        import onnxslim

        if not isinstance(model, Path):
            model = _with_rescaling(model)
            model(np.zeros([size or 32 for size in (1, *model.inputs[0].shape[1:])]))
            model.export(target, format="onnx")
            model = target
        onnxslim.slim(str(model), str(target))


def _rows(samples: Sequence[Any]) -> list[np.ndarray]:
    return [np.asarray(sample, np.float32)[None] for sample in samples[:CALIBRATION_ROWS]]


def _tflite(model: Any, precision: str, samples: Sequence[Any]) -> bytes:
    import tensorflow as tf

    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    if precision != "float32":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if precision == "int8":
        converter.representative_dataset = lambda: ([row] for row in _rows(samples))
    if precision == "fp16":
        converter.target_spec.supported_types = [tf.float16]
    return converter.convert()


def _reduce_onnx(source: Any, target: Path, precision: str, samples: Sequence[Any]) -> None:
    """With ONNX Runtime's own tools, at their defaults."""
    import onnx
    from onnxruntime import quantization
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model = onnx.load(source)
    if precision == "fp16":
        onnx.save(convert_float_to_float16(model, keep_io_types=True), target)
        return
    feeds = ({model.graph.input[0].name: row} for row in _rows(samples))

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(feeds, None)

    quantization.quantize_static(source, target, Reader())


def _with_rescaling(model: Any) -> Any:
    """Keras' ONNX export turns a Normalization's statistics into inputs of the file.

    The same two operations written as a Rescaling come out right.
    """
    import keras

    def replaced(layer: Any) -> Any:
        if not isinstance(layer, keras.layers.Normalization):
            return layer
        scale = 1 / np.sqrt(np.squeeze(layer.variance))
        return keras.layers.Rescaling(scale.tolist(), (-scale * np.squeeze(layer.mean)).tolist())

    return keras.models.clone_model(model, clone_function=replaced)
