"""Every layer that is translated from Keras 2 computes what real tf_keras does."""

import inspect
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf

import edgeopt
from edgeopt.errors import EdgeoptError
from edgeopt.formats.keras.keras2 import translation
from edgeopt.formats.keras.loading import load_keras
from tests.commands import failure, run_json
from tests.formats.keras.test_legacy import assert_same_outputs, randomised

tf_keras = pytest.importorskip("tf_keras")
L = tf_keras.layers
OLD = Path(__file__).parents[2] / "fixtures" / "bilinear_tf114.h5"
ROW, STEPS, IMAGE, VOLUME = (6,), (7, 4), (7, 6, 4), (5, 4, 6, 2)
PHOTO = (7, 6, 3)
FIRST = {"data_format": "channels_first"}


def spatial():
    for rank, shape in enumerate((STEPS, IMAGE, VOLUME), 1):

        def layer(kind, suffix="", rank=rank):
            return getattr(L, f"{kind}{rank}D{suffix}")

        yield shape, layer("Conv")(4, 2, 2, "same"), layer("Conv")(4, 2, dilation_rate=2)
        yield (
            shape,
            layer("Conv", "Transpose")(2, 3, 2, "same"),
            layer("Conv", "Transpose")(2, 2, 3),
        )
        for kind in "Max", "Average":
            yield shape, layer(f"{kind}Pooling")(3, 2, "same"), layer(f"{kind}Pooling")()
            yield (
                shape,
                layer(f"Global{kind}Pooling")(keepdims=True),
                layer(f"Global{kind}Pooling")(**FIRST),
            )
        yield shape, layer("Cropping")(1), layer("ZeroPadding")(2), layer("UpSampling")(3)
        yield shape, layer("SpatialDropout")(0.5)
        yield (3, *shape), layer("ConvLSTM")(2, 2, padding="same")
        if rank < 3:
            yield shape, layer("DepthwiseConv")(3, 2, "same", depth_multiplier=2)
            yield shape, layer("SeparableConv")(3, 2, depth_multiplier=2, dilation_rate=2)


def pair(layer, **options):
    """For a layer that takes two tensors, in a list or one after the other."""

    def call(x):
        if isinstance(layer, L.MultiHeadAttention):
            return layer(x, x[:, ::-1], **options)
        return layer([x, x[:, ::-1]], **options)

    call.layer = layer
    return call


def on_integers(layer):
    def call(x):
        return layer(tf.cast(x * x, "int32"))

    call.layer = layer
    return call


ROWS = [
    *spatial(),
    (
        ROW,
        *(
            L.Activation(name)
            for name in translation._ACTIVATIONS
            if "_v2" not in name and name not in ("leaky_relu", "relu6", "log_softmax")
        ),
    ),
    (ROW, L.Dense(3, "tanh"), L.Dense(3, use_bias=False), L.ELU(0.3), L.LeakyReLU(), L.PReLU()),
    (ROW, L.ReLU(0.7, 0.2, 0.1), L.ThresholdedReLU(0.4), L.Softmax(), L.RepeatVector(2)),
    (ROW, L.Dropout(0.5), L.AlphaDropout(0.5), L.GaussianDropout(0.5), L.GaussianNoise(1)),
    (ROW, L.ActivityRegularization(1, 1), L.Identity(), L.Rescaling(2, -1), L.Reshape((2, -1))),
    (ROW, L.Normalization(mean=1, variance=4), L.Normalization(mean=1, variance=4, invert=True)),
    (ROW, L.Discretization([-1, 0, 0.5]), L.UnitNormalization(), L.Masking()),
    (ROW, on_integers(L.Embedding(20, 3)), on_integers(L.Hashing(5))),
    (ROW, on_integers(L.CategoryEncoding(20, "count"))),
    (ROW, L.SpectralNormalization(L.Dense(3))),
    (ROW, L.BatchNormalization(virtual_batch_size=2), L.BatchNormalization(renorm=True)),
    (IMAGE, L.BatchNormalization(1, virtual_batch_size=2), L.BatchNormalization([1, 3])),
    (IMAGE, L.BatchNormalization([1, 3], virtual_batch_size=2), L.Softmax([1, 2]), L.Softmax(1)),
    (IMAGE, L.LayerNormalization(), L.LayerNormalization([1, 3]), L.LayerNormalization(1)),
    (IMAGE, L.GroupNormalization(2), L.GroupNormalization(-1), L.GroupNormalization(7, axis=1)),
    (IMAGE, L.Flatten(), L.Flatten(**FIRST), L.Permute((3, 1, 2)), L.Conv2D(4, 3, groups=2)),
    (
        IMAGE,
        L.UpSampling2D((2, 3), interpolation="bilinear"),
        L.UpSampling2D(interpolation="bicubic"),
    ),
    (
        IMAGE,
        L.UpSampling2D(interpolation="lanczos3"),
        L.UpSampling2D(interpolation="bilinear", **FIRST),
    ),
    (
        IMAGE,
        L.Conv2DTranspose(2, 3, 2, "same", output_padding=1),
        L.Conv2DTranspose(2, 3, 2, "same", output_padding=0),
    ),
    (
        IMAGE,
        L.Conv2DTranspose(2, 3, 2, output_padding=1),
        L.Conv2DTranspose(2, 4, 2, "same", output_padding=1),
    ),
    (
        PHOTO,
        L.Resizing(4, 9),
        L.Resizing(4, 9, "nearest"),
        L.Resizing(4, 9, crop_to_aspect_ratio=True),
    ),
    (PHOTO, L.CenterCrop(4, 3), L.CenterCrop(9, 4), L.RandomCrop(4, 3), L.RandomCrop(9, 4)),
    (PHOTO, L.RandomBrightness(0.2), L.RandomContrast(0.2), L.RandomFlip(), L.RandomRotation(0.2)),
    (
        PHOTO,
        L.RandomTranslation(0.2, 0.2),
        L.RandomZoom(0.2),
        L.RandomHeight(0.2),
        L.RandomWidth(0.2),
    ),
    (
        STEPS,
        L.Conv1D(3, 3, padding="causal", dilation_rate=2),
        L.SeparableConv1D(3, 3, 2, "causal"),
    ),
    (STEPS, L.SeparableConv1D(3, 2, padding="causal", dilation_rate=3, activation="relu")),
    (STEPS, L.SimpleRNN(3, go_backwards=True), L.LSTM(3, return_sequences=True), L.GRU(3)),
    (
        STEPS,
        L.GRU(3, reset_after=False, recurrent_activation="hard_sigmoid"),
        L.TimeDistributed(L.Dense(2)),
    ),
    (STEPS, *(L.RNN(cell(3)) for cell in (L.SimpleRNNCell, L.GRUCell, L.LSTMCell))),
    (STEPS, L.RNN(L.StackedRNNCells([L.GRUCell(3), L.LSTMCell(2)]))),
    (STEPS, L.Bidirectional(L.LSTM(3, return_sequences=True), "mul"), L.Bidirectional(L.GRU(2))),
    (STEPS, L.EinsumDense("abc,cd->abd", (None, 3), bias_axes="d")),
    (
        STEPS,
        *(
            pair(kind())
            for kind in (L.Add, L.Subtract, L.Multiply, L.Average, L.Maximum, L.Minimum)
        ),
    ),
    (STEPS, pair(L.Concatenate(1)), pair(L.Dot(2, normalize=True)), pair(L.AdditiveAttention())),
    (STEPS, pair(L.Attention(True)), pair(L.Attention(score_mode="concat"), use_causal_mask=True)),
    (
        STEPS,
        pair(L.MultiHeadAttention(2, 3)),
        pair(L.MultiHeadAttention(2, 3, 4), use_causal_mask=True),
    ),
]
CASES = [(shape, step) for shape, *steps in ROWS for step in steps]


def layer_of(step):
    return step if isinstance(step, L.Layer) else step.layer


@pytest.fixture(autouse=True)
def own_input_spec(monkeypatch):
    """tf_keras' SpectralNormalization takes this from `tf.keras`, which is Keras 3 here."""
    monkeypatch.setattr(tf.keras.layers, "InputSpec", L.InputSpec)


def saved(shape, step, path):
    x = tf_keras.Input(shape)
    model = randomised(tf_keras.Model(x, step(x)))
    for weight in model.weights:
        if "variance" in weight.name:
            weight.assign(abs(weight) + 0.1)
    model.save(path)
    return model, np.random.default_rng(0).normal(size=(4, *shape)).astype("float32")


@pytest.mark.parametrize(("shape", "step"), CASES, ids=[layer_of(s).name for _, s in CASES])
def test_a_translated_layer_computes_what_keras_2_does(shape, step, tmp_path):
    original, x = saved(shape, step, tmp_path / "m.h5")
    assert_same_outputs(load_keras(tmp_path / "m.h5"), original, x)


def test_no_translated_layer_is_left_out_above():
    shared = {c.__name__ for c in vars(L).values() if inspect.isclass(c)} & set(vars(keras.layers))
    tested = {type(part).__name__ for _, step in CASES for part in layer_of(step)._flatten_layers()}
    elsewhere = {"InputLayer", "InputSpec", "Lambda", "Layer", "Wrapper"}
    assert shared - tested - elsewhere == set(translation._REFUSED)


@pytest.mark.parametrize(
    "layer",
    [
        L.RandomZoom(0.2),
        L.RandomHeight(0.2),
        L.BatchNormalization(virtual_batch_size=2),
        L.TimeDistributed(L.Dense(2)),
        L.SeparableConv1D(3, 3, padding="causal", dilation_rate=2),
    ],
    ids=lambda layer: layer.name,
)
def test_ordinary_layers_reach_every_format(layer, tmp_path):
    shape = STEPS if isinstance(layer, L.SeparableConv1D | L.TimeDistributed) else PHOTO
    original, x = saved(shape, lambda x: L.Dense(3)(layer(x)), tmp_path / "m.h5")
    for file in edgeopt.export(tmp_path / "m.h5", tmp_path, formats="tflite,onnx,c").files:
        np.testing.assert_allclose(
            edgeopt.load(file.path)(x), original(x, training=False), atol=1e-5
        )


def test_upsampling_from_tensorflow_1_14_needs_to_be_named(tmp_path):
    command = ["fuse-export", OLD, "-o", tmp_path, "--format", "tflite,onnx,c"]
    assert "--upsampling bilinear" in failure(*command)
    with np.load(OLD.with_suffix(".npz")) as recorded:
        for file in run_json(*command, "--upsampling", "bilinear")["files"]:
            actual = edgeopt.load(file["path"])(recorded["x"])
            np.testing.assert_allclose(actual, recorded["y"], atol=1e-5)
    assert load_keras(OLD, upsampling="nearest").layers[3].interpolation == "nearest"
    with pytest.raises(EdgeoptError, match="--upsampling takes"):
        load_keras(OLD, upsampling="old")


@pytest.mark.parametrize(("version", "as_in_1_14"), [("2.2.4", True), ("2.2.4-tf", False)])
def test_a_file_that_names_its_interpolation_decides(version, as_in_1_14, tmp_path):
    with h5py.File(path := OLD.copy(tmp_path / "m.h5"), "r+") as file:
        named = file.attrs["model_config"].replace('"size"', '"interpolation": "bilinear", "size"')
        file.attrs.update(keras_version=version, model_config=named)
    with np.load(OLD.with_suffix(".npz")) as recorded:
        assert np.allclose(load_keras(path)(recorded["x"]), recorded["y"], atol=1e-5) == as_in_1_14
