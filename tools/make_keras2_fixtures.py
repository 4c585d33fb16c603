"""Save small models with a real Keras 2, beside the outputs that it computes for them.

Run it from the project's root, in an environment with tensorflow 2.15:

    python tools/make_keras2_fixtures.py [FOLDER]

Each NAME.h5, NAME.keras or NAME_savedmodel/ gets a NAME.npz with input_0.. and output_0...
"""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow import keras
from tensorflow.keras import layers

BATCH = 3


def convolutions() -> keras.Model:
    model = keras.Sequential(
        [
            layers.Rescaling(0.5, offset=-1, input_shape=(8, 8, 3), name="rescale"),
            layers.Normalization(),
            layers.Conv2D(4, 3, padding="same", kernel_regularizer="l2", name="stem/conv"),
            layers.BatchNormalization(scale=False, epsilon=0.01, name="stem/bn"),
            layers.LeakyReLU(alpha=0.1),
            layers.DepthwiseConv2D(3, depth_multiplier=2, activation="hard_sigmoid"),
            layers.BatchNormalization(axis=[1, 2]),
            layers.SeparableConv2D(3, 3, strides=2, activation="swish"),
            layers.Conv2DTranspose(2, 3, strides=2, padding="same"),
            layers.ReLU(max_value=6),
            layers.Flatten(),
            layers.Dense(3, name="scores"),
        ]
    )
    model.compile("adam", loss=lambda truth, guess: tf.abs(truth - guess))
    return model


def nested() -> keras.Model:
    """Layers of one shape throughout, so that weights in the wrong place would still fit."""
    everywhere = layers.Dense(4, name="everywhere")
    start = keras.Input((4,))
    x = layers.Dense(4, trainable=False)(start)
    x = layers.BatchNormalization()(x)
    x = layers.BatchNormalization(trainable=False)(layers.Dense(4, activation="tanh")(x))
    frozen = keras.Sequential([layers.BatchNormalization(), layers.Dense(4)], name="frozen")
    x = everywhere(frozen(x))
    frozen.trainable = False
    tower = keras.Model(start, x, name="tower")
    head = keras.Sequential([layers.Normalization(), layers.Dense(4)], name="head")

    right, left = keras.Input((4,), name="right"), keras.Input((4,), name="left")
    twice = layers.Dense(4, name="twice")
    a, b = tower(twice(right)), tower(left, training=False)
    total = layers.Subtract(name="total")([everywhere(a), twice(b)])
    return keras.Model([right, left], [total, head(b)])


def operations() -> keras.Model:
    image, gain = keras.Input((6, 6, 2), name="image"), keras.Input((2,), name="gain")
    x = layers.BatchNormalization()(layers.Conv2D(2, 1)(image))
    x = x * tf.nn.relu6(x + 3.0) * (1 / 6)
    x = layers.Add(name="add")([1.0 - x, image / np.array([2.0, 4.0], "float32")])
    x = tf.pad(x[:, 1:-1, ::2], [[0, 0], [1, 0], [0, 1], [0, 0]])
    x = tf.concat([x, tf.subtract(tf.constant([1.0, 2.0]), x)], axis=-1)
    pooled = tf.reduce_mean(x, axis=[1, 2])[:, :2] * gain
    flat = tf.reshape(tf.transpose(x, [0, 2, 1, 3]), [-1, 80])
    outputs = {"pooled": pooled, "dense": layers.Dense(2, name="dense")(flat)}
    return keras.Model({"image": image, "gain": gain}, outputs)


def recurrent() -> keras.Model:
    steps = keras.Input((5, 3), name="steps")
    block = keras.Sequential([layers.Dense(3), layers.BatchNormalization()])
    x = layers.TimeDistributed(block)(steps)
    x = layers.Bidirectional(layers.GRU(2, reset_after=False, return_sequences=True))(x)
    x, *state = layers.LSTM(
        3, recurrent_activation="hard_sigmoid", return_sequences=True, return_state=True
    )(x)
    x = layers.LSTM(3)(x, initial_state=state)
    return keras.Model(steps, layers.Dense(2)(layers.BatchNormalization()(x)))


def mixed() -> keras.Model:
    half = layers.Dense(4, activation="relu", dtype="mixed_float16", input_shape=(3,))
    return keras.Sequential([half, layers.Dense(2)])


def with_lambda() -> keras.Model:
    # Compiled from text, so that the code holds no file's path.
    function = eval("lambda x, gain: tf.tanh(x) * gain", {"tf": tf, "__name__": "__main__"})
    squash = layers.Lambda(function, arguments={"gain": 2.0}, name="squash")
    inner = keras.Sequential([layers.Dense(3), squash])
    return keras.Sequential([keras.Input((3,)), inner, layers.BatchNormalization()])


MODELS: dict[Callable[[], keras.Model], tuple[str, ...]] = {
    convolutions: ("h5", "zip"),
    nested: ("h5", "zip", "folder"),
    operations: ("h5", "zip"),
    recurrent: ("h5", "zip"),
    mixed: ("h5",),
    with_lambda: ("h5", "zip", "folder"),
}


def randomise(model: keras.Model, random: np.random.Generator) -> None:
    for weight in model.weights:
        if "variance" in weight.name:
            weight.assign(random.uniform(0.5, 2, weight.shape))
        elif weight.dtype.is_floating:
            weight.assign(random.normal(0, 0.5, weight.shape))
    for layer in model.submodules:
        if isinstance(layer, layers.Normalization):
            layer.finalize_state()


def save(model: keras.Model, container: str, stem: Path) -> None:
    if container == "folder":
        folder = Path(f"{stem}_savedmodel")
        shutil.rmtree(folder, ignore_errors=True)
        # The traced functions are most of a SavedModel's size; one small model keeps them.
        model.save(folder, save_traces=stem.name.startswith("with_lambda"), include_optimizer=False)
    else:
        model.save(stem.with_suffix(".h5" if container == "h5" else ".keras"))


def record(model: keras.Model, random: np.random.Generator) -> dict[str, Any]:
    inputs = [random.normal(size=(BATCH, *x.shape[1:])).astype("float32") for x in model.inputs]
    outputs = tf.nest.flatten(model(tf.nest.pack_sequence_as(model.input, inputs)))
    return {
        **{f"input_{index}": value for index, value in enumerate(inputs)},
        **{f"output_{index}": value.numpy() for index, value in enumerate(outputs)},
    }


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for build, containers in MODELS.items():
        for container in containers:
            keras.backend.clear_session()
            random = np.random.default_rng(0)
            model = build()
            randomise(model, random)
            stem = folder / f"{build.__name__}_{container}"
            save(model, container, stem)
            np.savez(stem, **record(model, random))


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "tests/fixtures/keras2"))
