"""For each command that has one, the script that a user without edgeopt would write."""

from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.stock import convert


def train(data: Path, target: str, epochs: int, output: Path) -> None:
    """edgeopt's default network, through pandas and a plain `fit`."""
    import keras
    import pandas as pd
    from keras import layers

    table = pd.read_csv(data)
    y, classes = pd.factorize(table.pop(target))
    x = table.drop(columns="id").to_numpy(np.float32)
    stack = [layers.Normalization(mean=x.mean(0), variance=x.var(0)), layers.BatchNormalization()]
    for width in 300, 100:
        stack += [layers.Dense(width, use_bias=False), layers.BatchNormalization(), layers.ELU()]
    last = layers.Dense(len(classes), "softmax")
    model = keras.Sequential([keras.Input(x.shape[1:]), *stack, last])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(x, y, epochs=epochs, validation_split=0.1, verbose=0)
    model.save(output)


def export(
    model: Path, output: Path, formats: str, quantize: str = "float32", data: Path | None = None
) -> None:
    output.mkdir(parents=True, exist_ok=True)
    loaded = model if model.suffix == ".onnx" else _keras(model)
    for format in formats.split(","):
        convert(loaded, output / f"stock.{format}", quantize, np.load(data) if data else ())


def inspect(model: Path) -> None:
    if model.suffix == ".onnx":
        import onnxslim

        onnxslim.slim(str(model), inspect=True)
    else:
        _keras(model).summary()


def load(path: Path, x: np.ndarray) -> None:
    if path.suffix == ".onnx":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(path, options)
        session.run(None, {session.get_inputs()[0].name: x})
        return
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path), num_threads=1)
    index = interpreter.get_input_details()[0]["index"]
    interpreter.resize_tensor_input(index, x.shape)
    interpreter.allocate_tensors()
    interpreter.set_tensor(index, x)
    interpreter.invoke()
    interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def _keras(path: Path) -> Any:
    import keras

    return keras.saving.load_model(path, compile=False)
