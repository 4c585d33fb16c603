"""Models with carried layers, which go through the stock converters once folded."""

import keras
import numpy as np
import pytest
from keras import layers as L
from keras.layers import BatchNormalization as BN

import edgeopt
from edgeopt.errors import UnsupportedError
from tests.networks import exported, network, settle


def test_bns_fold_around_an_lstm(tmp_path):
    before = [BN(), L.Dense(8, activation="elu"), BN(), L.Dense(8)]
    after = [L.Dense(8), BN(), L.ELU(), L.Dense(3, "softmax", name="scores")]
    model = network((5, 4), [*before, L.LSTM(6, dropout=0.1, name="memory"), *after])
    result = exported(model, tmp_path, formats="tflite,onnx,keras")
    assert [fold.outcome for fold in result.layers] == ["folded"] * 3
    assert result.carried == ["LSTM 'memory'"]
    for file in result.files:
        runner = edgeopt.load(file.path)
        assert [spec.name for spec in runner.inputs + runner.outputs] == ["x", "scores"]
    assert edgeopt.load(result["onnx"].path).inputs[0].shape == (None, 5, 4)


def test_several_ports_and_an_embedding(tmp_path):
    words, extra = keras.Input((6,), dtype="int32", name="words"), keras.Input((2,), name="extra")
    pooled = L.GlobalAveragePooling1D()(L.Embedding(11, 4, mask_zero=True)(words))
    hidden = BN()(L.Dense(5, activation="gelu")(L.Concatenate()([pooled, extra])))
    model = keras.Model(
        [words, extra], [L.Dense(3, name="z")(hidden), L.Dense(1, name="a")(hidden)]
    )
    generator = np.random.default_rng(0)
    arrays = [generator.integers(0, 11, (16, 6), np.int32), generator.random((16, 2), np.float32)]
    result = exported(settle(model, arrays), tmp_path, arrays, formats="tflite,onnx,keras")
    assert result.layers[0].outcome == "folded"
    for file in result.files:
        runner = edgeopt.load(file.path)
        assert [spec.name for spec in runner.inputs + runner.outputs] == [
            "words",
            "extra",
            "z",
            "a",
        ]


def test_no_fuse_is_refused_for_tflite_only(tmp_path):
    model = network((4,), [L.Dense(4), BN(), L.LayerNormalization()])
    result = edgeopt.export(model, tmp_path, fuse=False)
    assert [file.format for file in result.files] == ["onnx"]
    assert "--no-fuse" in result.skipped["tflite"]


def test_a_layer_that_needs_flex_ops_is_refused_by_name(tmp_path):
    import tensorflow as tf

    class Bessel(L.Layer):
        def call(self, x):
            return tf.math.bessel_i0e(x)

    model = network((4,), [L.LayerNormalization(), L.Dense(4), BN(), Bessel(name="special")])
    with pytest.raises(UnsupportedError, match="'special' needs Flex ops"):
        edgeopt.export(model, tmp_path, formats="tflite")
    assert edgeopt.export(model, tmp_path, formats="keras")["keras"].verified
