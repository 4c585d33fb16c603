import keras
import numpy as np
import pytest
from keras import layers as L
from keras import ops
from keras.layers import BatchNormalization as BN

import edgeopt
from edgeopt.errors import EdgeoptError, UnsupportedError, UsageError
from tests.networks import exported, inputs_for, network, ops_left, settle

ALL = "tflite,onnx,keras"


@pytest.mark.parametrize("layer", [lambda: BN(name="odd"), lambda: L.Dropout(0.5, name="odd")])
@pytest.mark.parametrize("nested", [False, True])
def test_training_true_is_refused_by_name(layer, nested, tmp_path):
    x = keras.Input((4,))
    step = keras.Sequential([keras.Input((4,)), layer()]) if nested else layer()
    with pytest.raises(EdgeoptError, match=r"'odd'.*training=True"):
        edgeopt.export(keras.Model(x, step(x, training=True)), tmp_path)


def test_a_stateful_layer_is_refused_by_name(tmp_path):
    x = keras.Input(batch_shape=(1, 3, 2))
    with pytest.raises(EdgeoptError, match="'memory' is stateful"):
        edgeopt.export(keras.Model(x, L.LSTM(2, stateful=True, name="memory")(x)), tmp_path)


def test_an_unknown_option_or_a_subclass_makes_a_layer_carried():
    class Doubled(L.Dense):
        def call(self, inputs):
            return 2 * super().call(inputs)

    layers = [
        L.Dense(4, lora_rank=2, name="a"),
        Doubled(4, name="b"),
        L.ReLU(threshold=1, name="c"),
    ]
    found = edgeopt.inspect(network((4,), layers))
    assert found.carried == ["Dense 'a'", "Doubled 'b'", "ReLU 'c'"]


def test_dict_ports_keep_their_keys(tmp_path):
    inputs = {name: keras.Input((3,), name=name) for name in ("speed", "angle")}
    hidden = BN()(L.Dense(4)(inputs["speed"] - inputs["angle"]))
    model = settle(keras.Model(inputs, {"score": hidden, "box": L.Dense(2)(hidden)}))
    result = exported(model, tmp_path, formats=ALL)
    for file in result.files:
        runner = edgeopt.load(file.path)
        assert [s.name for s in runner.inputs + runner.outputs] == [
            "angle",
            "speed",
            "box",
            "score",
        ]
    assert set(keras.saving.load_model(result["keras"].path).output) == {"box", "score"}


def test_an_output_that_is_an_input_or_repeats_another(tmp_path):
    exported(
        network((4,), lambda x: [L.Dropout(0.1)(x), *[L.Dense(2)(x)] * 2]), tmp_path, formats=ALL
    )


def test_kept_names_do_not_clash_with_those_that_keras_makes_up(tmp_path):
    ops.pad(keras.Input((1,)), 1)  # so that the model's own pad is not the first
    model = network((6,), [lambda x: ops.pad(x, [(0, 0), (1, 0)]), L.Dense(2, name="pad")])
    keras.backend.clear_session()
    exported(model, tmp_path, formats="keras")


def test_integer_inputs_keep_their_type(tmp_path):
    x = keras.Input((4, 4, 3), dtype="uint8")
    model = keras.Model(x, L.Dense(2)(L.Rescaling(1 / 255)(L.Flatten()(x))))
    pixels = np.random.default_rng(0).integers(0, 256, (8, 4, 4, 3), np.uint8)
    result = exported(model, tmp_path, [pixels], formats=ALL)
    assert {edgeopt.load(file.path).inputs[0].dtype.name for file in result.files} == {"uint8"}
    assert ops_left(result) == (0, 0)


def test_a_mixed_precision_model_exports_in_float32(tmp_path):
    half = {"dtype": "mixed_float16"}
    model = network((6,), [L.Dense(8, **half), BN(**half), L.ELU(**half), L.Dense(3)])
    assert ops_left(exported(model, tmp_path, tolerance=3e-3)) == (0, 0)


def test_a_fixed_batch_size_is_kept_and_any_batch_still_runs(tmp_path):
    x = keras.Input(batch_shape=(4, 5))
    model = keras.Model(x, L.Dense(3, "softmax")(x))
    rows = inputs_for(model, count=7)[0]
    for file in edgeopt.export(model, tmp_path).files:
        runner = edgeopt.load(file.path)
        assert runner.inputs[0].shape == (4, 5)
        np.testing.assert_allclose(runner(rows)[:4], model(rows[:4]), atol=1e-6)


def test_a_subclassed_model_is_traced(tmp_path):
    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense, self.norm = L.Dense(3), BN()

        def call(self, x):
            return ops.relu(self.norm(self.dense(x)))

    model = Net()
    model(np.random.default_rng(0).normal(size=(8, 5)), training=True)
    result = edgeopt.export(model, tmp_path)
    assert ops_left(result) == (0, 0)


@pytest.mark.parametrize(
    "build",
    [
        lambda x: L.TimeDistributed(L.Dense(3, "relu"))(x),
        lambda x: L.Dense(3, activation=L.LeakyReLU(0.1))(x),
        lambda x: ops.squeeze(ops.expand_dims(x, 2), 2)[:, None, 1, ::2],
        lambda x: ops.transpose(ops.reshape(x, (-1, 3, 8)), (0, 2, 1)),
        lambda x: ops.max(ops.concatenate([ops.elu(x, 0.5), ops.clip(x, -0.5, 1)], 1), 1),
        lambda x: keras.activations.relu(x, negative_slope=0.1) * ops.hard_sigmoid(x),
        lambda x: L.Multiply()([x, L.GlobalAveragePooling1D()(x)]),
        lambda x: L.Conv1DTranspose(2, 3, 2, "same", output_padding=1)(x),
        lambda x: L.Flatten("channels_first")(L.ZeroPadding1D(1, "channels_first")(x)),
        lambda x: L.GlobalMaxPooling1D("channels_first")(x),
    ],
)
def test_less_usual_spellings_are_read_natively(build, tmp_path):
    assert not exported(network((6, 4), build), tmp_path, formats=ALL).carried


def test_augmentation_vanishes_unless_it_is_forced_on(tmp_path):
    steps = [
        L.RandomFlip(name="flip"),
        L.RandomRotation(0.1),
        L.RandomZoom(0.1),
        L.RandomContrast(0.1),
    ]
    assert not exported(network((6, 6, 3), [*steps, BN(), L.Conv2D(2, 3)]), tmp_path).carried
    x = keras.Input((6, 6, 3))
    with pytest.raises(EdgeoptError, match=r"'flip'.*training=True"):
        edgeopt.export(keras.Model(x, steps[0](x, training=True)), tmp_path)


class TestFreeDimensions:
    def test_any_length_runs_in_every_format(self, tmp_path):
        layers = [L.Conv1D(4, 3, 2, "same"), BN(), L.MaxPooling1D(), L.GlobalMaxPooling1D()]
        model = network((None, 3), layers)
        for length in (9, 20):
            exported(model, tmp_path, inputs_for(model, free=length), formats=ALL)

    def test_a_format_that_needs_sizes_is_skipped_until_they_are_given(self, tmp_path):
        model = network((None, None, 3), [L.Conv2DTranspose(2, 3, 2), BN()])
        assert "--input-shape" in edgeopt.export(model, tmp_path).skipped["tflite"]
        with pytest.raises(UnsupportedError, match="--input-shape"):
            edgeopt.export(model, tmp_path, formats="tflite")
        result = exported(model, tmp_path, input_shape=(12, 12, 3))
        assert "fixed at 1" in result["tflite"].notes[0]

    def test_sizes_that_do_not_fit_are_a_wrong_call(self, tmp_path):
        with pytest.raises(UsageError, match=r"\?,3"):
            edgeopt.export(network((None, 3), [BN()]), tmp_path, input_shape=(5, 4))


def test_two_thousand_layers_need_no_recursion(tmp_path):
    from edgeopt.formats.keras.loading import deep_recursion

    with deep_recursion():
        model = network((4,), [step for _ in range(1000) for step in (BN(), L.LeakyReLU(0.99))])
    assert len(edgeopt.inspect(model).folds) == 1000
