"""Keras 2 models load as Keras 3 models that compute what Keras 2 did."""

import json
import os
import shutil
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest

from edgeopt.errors import EdgeoptError
from edgeopt.formats.keras.keras2.layers import MultiAxisBatchNormalization, keras2_hard_sigmoid
from edgeopt.formats.keras.loading import load_keras

FIXTURES = Path(__file__).parents[2] / "fixtures" / "keras2"
NAMES = sorted(path.stem for path in FIXTURES.glob("*.npz"))


@pytest.fixture
def tf_keras():
    return pytest.importorskip("tf_keras")


def squash(x, gain):
    """The fixtures hold this function as Python 3.11 bytecode."""
    return keras.ops.tanh(x) * gain


def fixture_path(name):
    return next(path for path in FIXTURES.glob(f"{name}*") if path.suffix != ".npz")


def run(model, inputs):
    outputs = model(keras.tree.pack_sequence_as(model.input, inputs), training=False)
    return [np.asarray(output) for output in keras.tree.flatten(outputs)]


def assert_as_recorded(model, name):
    with np.load(FIXTURES / f"{name}.npz") as record:
        inputs, expected = (
            [record[key] for key in sorted(record) if key.startswith(side)]
            for side in ("input", "output")
        )
    tolerance = 2e-3 if name.startswith("mixed") else 1e-5
    for output, wanted in zip(run(model, inputs), expected, strict=True):
        np.testing.assert_allclose(output, wanted, rtol=tolerance, atol=tolerance)


def assert_same_outputs(model, original, x):
    wanted = keras.tree.flatten(original(x, training=False))
    for output, expected in zip(run(model, [x]), wanted, strict=True):
        np.testing.assert_allclose(output, expected, rtol=1e-4, atol=1e-4)


def randomised(model):
    random = np.random.default_rng(0)
    model.set_weights(
        [random.uniform(0.1, 1, w.shape) - (w.ndim > 1) / 2 for w in model.get_weights()]
    )
    return model


def edited(name, folder, change):
    """A copy of an HDF5 fixture after `change(config, file)`."""
    path = shutil.copyfile(fixture_path(name), folder / "edited.h5")
    with h5py.File(path, "r+") as file:
        config = json.loads(file.attrs["model_config"])
        change(config, file)
        file.attrs["model_config"] = json.dumps(config)
    return path


def entry_of(config, kind):
    return next(entry for entry in config["config"]["layers"] if entry["class_name"] == kind)


@pytest.mark.parametrize("name", NAMES)
def test_outputs_are_those_that_keras_2_recorded(name):
    assert_as_recorded(load_keras(fixture_path(name), custom_objects={"squash": squash}), name)


@pytest.mark.parametrize("name", [name for name in NAMES if name.endswith("h5")])
def test_rebuilt_models_survive_cloning_and_saving(name, tmp_path):
    model = load_keras(fixture_path(name), custom_objects={"squash": squash})
    model.save(tmp_path / "again.keras")
    with keras.saving.custom_object_scope({"squash": squash}):
        clone = keras.models.clone_model(model)
    clone.load_weights(tmp_path / "again.keras")
    for copy in (clone, load_keras(tmp_path / "again.keras", custom_objects={"squash": squash})):
        assert_as_recorded(copy, name)
        assert copy.output_names == model.output_names


def test_names_and_order_are_kept():
    nested = load_keras(fixture_path("nested_h5"))
    assert [tensor.name for tensor in nested.inputs] == ["right", "left"]
    assert nested.output_names == ["total", "head"]
    operations = load_keras(fixture_path("operations_zip"))
    assert (set(operations.input), set(operations.output)) == (
        {"image", "gain"},
        {"pooled", "dense"},
    )
    assert operations.output_names[1].startswith("tf.math.multiply")
    assert load_keras(fixture_path("convolutions_h5")).get_layer("stem_bn").gamma is None


def test_a_config_in_the_style_of_early_releases(tmp_path):
    def age(config, file):
        file.attrs["keras_version"] = "2.1.3"
        entry_of(config, "ReLU")["config"]["max_value"] = {"type": "ndarray", "value": 6.0}
        del entry_of(config, "Flatten")["config"]["data_format"]
        config["config"] = config["config"]["layers"][1:]

    model = load_keras(edited("convolutions_h5", tmp_path, age))
    assert_as_recorded(model, "convolutions_h5")
    assert model.inputs[0].name == "rescale_input"


def test_a_gru_from_before_reset_after(tmp_path):
    def age(config, file):
        del entry_of(config, "Bidirectional")["config"]["layer"]["config"]["reset_after"]

    assert_as_recorded(load_keras(edited("recurrent_h5", tmp_path, age)), "recurrent_h5")


def test_nested_weights_in_another_order_are_found_by_name(tmp_path):
    def reverse(config, file):
        attrs = file["model_weights/tower"].attrs
        attrs["weight_names"] = attrs["weight_names"][::-1]

    assert_as_recorded(load_keras(edited("nested_h5", tmp_path, reverse)), "nested_h5")


def test_nested_weights_under_other_names_are_found_by_order(tmp_path):
    def rename(config, file):
        group = file["model_weights/tower"]
        for scope in list(group):
            group.move(scope, f"old_{scope}")
        group.attrs["weight_names"] = [f"old_{name}" for name in group.attrs["weight_names"]]

    assert_as_recorded(load_keras(edited("nested_h5", tmp_path, rename)), "nested_h5")


@pytest.mark.parametrize(
    ("name", "kind", "options", "message"),
    [
        ("recurrent_h5", "LSTM", {"time_major": True}, "'lstm'.*time_major=True"),
        ("mixed_h5", "Dense", {"novelty": 1}, "'dense'.*novelty"),
        ("mixed_h5", "Dense", {"activation": "hard_swish"}, "hard_swish.*--custom-objects"),
        ("mixed_h5", "Dense", {"use_bias": False}, "weights of layer 'dense' do not fit"),
        ("mixed_h5", "Dense", {"units": 10**11}, "'dense' declares more weights"),
        ("operations_h5", "TFOpLambda", {"function": "io.read_file"}, "tf.io.read_file has no"),
    ],
)
def test_what_cannot_be_translated_is_refused_by_name(name, kind, options, message, tmp_path):
    path = edited(
        name, tmp_path, lambda config, _: entry_of(config, kind)["config"].update(options)
    )
    with pytest.raises(EdgeoptError, match=message):
        load_keras(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda config, _: config["config"]["layers"].pop(), "the file has more, for 'scores'"),
        (lambda _, file: file["model_weights"].attrs.create("layer_names", []), "has none"),
        (lambda _, file: file.attrs.create("backend", "theano"), "flipped kernels"),
        (lambda _, file: file.attrs.create("keras_version", "1.2.2"), "Keras 1"),
        (lambda config, _: config.update(class_name="MyNet"), "MyNet is a subclassed model"),
    ],
)
def test_files_that_would_load_wrongly_are_refused(change, message, tmp_path):
    with pytest.raises(EdgeoptError, match=message):
        load_keras(edited("convolutions_h5", tmp_path, change))


def test_a_cycle_is_refused(tmp_path):
    def loop(config, file):
        entry_of(config, "TimeDistributed")["inbound_nodes"] = [[["bidirectional", 0, 0, {}]]]

    with pytest.raises(EdgeoptError, match="cycle"):
        load_keras(edited("recurrent_h5", tmp_path, loop))


def test_graph_operations_of_early_tensorflow_2(tmp_path):
    def age(config, file):
        by_name = {entry["name"]: entry for entry in config["config"]["layers"]}
        for name, op, attr, constants in [
            ("tf.__operators__.add", "AddV2", {}, {"1": 3.0}),
            ("tf.math.reduce_mean", "Mean", {"keep_dims": {"b": False}}, {"1": [1, 2]}),
            ("tf.math.subtract", "Sub", {}, {"0": 1.0}),
        ]:
            entry = by_name[name]
            (node,) = entry["inbound_nodes"]
            source = node[3]["y"] if node[0] == "_CONSTANT_VALUE" else node[:3]
            entry.update(class_name="TensorFlowOpLayer", inbound_nodes=[[[*source, {}]]])
            entry["config"] = {"name": name, "node_def": {"op": op, "attr": attr}}
            entry["config"]["constants"] = constants

    assert_as_recorded(load_keras(edited("operations_h5", tmp_path, age)), "operations_h5")


def test_a_savedmodel_with_its_metadata_inside_the_graph(tmp_path, tf_keras):
    """As TensorFlow wrote them before 2.5."""
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
    from tf_keras.protobuf.saved_metadata_pb2 import SavedMetadata

    folder = shutil.copytree(fixture_path("nested_folder"), tmp_path / "old")
    metadata = SavedMetadata.FromString((folder / "keras_metadata.pb").read_bytes())
    saved = SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    saved.meta_graphs[0].object_graph_def.nodes[0].user_object.metadata = metadata.nodes[0].metadata
    (folder / "saved_model.pb").write_bytes(saved.SerializeToString())
    (folder / "keras_metadata.pb").unlink()
    assert_as_recorded(load_keras(folder), "nested_folder")


@pytest.mark.parametrize("name", ["convolutions_h5", "operations_h5", "recurrent_h5"])
def test_a_tf_keras_model_in_memory(name, tf_keras):
    original = tf_keras.models.load_model(fixture_path(name), compile=False)
    assert_as_recorded(load_keras(original), name)


def test_training_true_stays_on_the_call(tf_keras):
    x = tf_keras.Input((3,))
    y = tf_keras.layers.BatchNormalization(name="bn")(x, training=True)
    (node,) = load_keras(tf_keras.Model(x, y)).get_layer("bn")._inbound_nodes
    assert node.arguments.kwargs["training"] is True


def test_tensorflow_calls_and_losses_added_to_the_graph(tf_keras):
    import tensorflow as tf

    x = tf_keras.Input((4, 2))
    outputs = [
        tf.reshape(x, [tf.shape(x)[0], -1]),
        tf.split(x, [1, -1], 1)[1],
        tf.stack([x, 2 / (x**2 + 1)], 1),
        tf.squeeze(tf.expand_dims(tf.nn.swish(x), 1), [1]),
        tf.add_n([tf.identity(x), tf.nn.leaky_relu(x, 0.1)]),
        tf.clip_by_value(x, 0, 1)[..., None, 0],
        tf_keras.layers.SpatialDropout1D(0.5)(x),
    ]
    original = tf_keras.Model(x, outputs)
    original.add_loss(tf.reduce_mean(tf.math.lgamma(x)))
    sample = np.random.default_rng(0).normal(size=(3, 4, 2)).astype("float32")
    assert_same_outputs(load_keras(original), original, sample)


def test_masks_pass_only_where_keras_3_treats_them_alike(tf_keras):
    layers = tf_keras.layers
    x = tf_keras.Input((4,), dtype="int32")
    words = tf_keras.Sequential([layers.Embedding(3, 2, mask_zero=True)])(x)
    original = randomised(tf_keras.Model(x, layers.GRU(2)(layers.Dense(2)(words))))
    assert_same_outputs(load_keras(original), original, np.array([[1, 2, 0, 0]], "int32"))
    with pytest.raises(EdgeoptError, match="'product': a masked input"):
        load_keras(tf_keras.Model(x, layers.Multiply(name="product")([words, words])))
    if not keras.layers.GRU(2).supports_masking:
        with pytest.raises(EdgeoptError, match="'steps': a masked input"):
            load_keras(tf_keras.Model(x, layers.GRU(2, return_sequences=True, name="steps")(words)))


@pytest.mark.parametrize("file", ["model.h5", "model.keras", "folder"])
def test_a_custom_layer_is_rebuilt_from_its_keras_3_class(file, tmp_path, tf_keras):
    def affine_class(package):
        class Affine(package.layers.Layer):
            def build(self, shape):
                self.shift = self.add_weight(name="shift", shape=shape[-1:], trainable=False)
                self.gain = self.add_weight(name="gain", shape=shape[-1:])

            def call(self, x):
                return x * self.gain + self.shift

        return Affine

    layers = [tf_keras.Input((3,)), affine_class(tf_keras)(name="mine")]
    original = randomised(tf_keras.Sequential(layers))
    original.save(tmp_path / file)
    with pytest.raises(EdgeoptError, match=r"'mine': Affine .* --custom-objects"):
        load_keras(tmp_path / file)
    model = load_keras(tmp_path / file, custom_objects={"Affine": affine_class(keras)})
    assert_same_outputs(model, original, np.full((1, 3), 2, "float32"))


@pytest.mark.parametrize(
    "name", ["tiny_ad01", "tiny_resnet8", "tiny_vww_96", "bhuman_players", "mmsplice_exon_prime3"]
)
def test_published_models_agree_with_tf_keras(name, request):
    if not (folder := os.environ.get("EDGEOPT_TEST_MODELS")):
        pytest.skip("EDGEOPT_TEST_MODELS does not name a folder of published models")
    path = Path(folder, f"{name}.h5")
    original = request.getfixturevalue("tf_keras").models.load_model(path, compile=False)
    shape = [size or 20 for size in original.input_shape[1:]]
    x = np.random.default_rng(0).uniform(size=(2, *shape)).astype("float32")
    assert_same_outputs(load_keras(path), original, x)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-12)])
@pytest.mark.parametrize("affine", [True, False])
def test_multi_axis_batch_normalization_against_numpy(dtype, tolerance, affine):
    layer = MultiAxisBatchNormalization([1, -1], 0.1, center=affine, scale=affine, dtype=dtype)
    x = np.random.default_rng(1).normal(size=(2, 3, 4, 5))
    layer.build(x.shape)
    *gamma_beta, mean, variance = np.random.default_rng(2).uniform(
        size=(len(layer.weights), 1, 3, 1, 5)
    )
    layer.set_weights([*gamma_beta, mean, variance])
    gamma, beta = gamma_beta or (1, 0)
    expected = (x - mean) / np.sqrt(variance + 0.1) * gamma + beta
    np.testing.assert_allclose(layer(x), expected, atol=tolerance)


def test_hard_sigmoid_has_the_old_slope_in_float64():
    layer = keras.layers.Activation(keras2_hard_sigmoid, dtype="float64")
    np.testing.assert_allclose(layer(np.array([-3, 0.1, 1, 3])), [0, 0.52, 0.7, 1], atol=1e-15)
