"""Each option of a recipe does what it says, and what it builds is saved and exported natively."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import edgeopt
from edgeopt.training.fitting import make_optimizer, training_logits
from edgeopt.training.network import build_network
from edgeopt.training.recipe import Recipe
from edgeopt.training.result import recipe_notes
from edgeopt.training.scaling import measure_scaling
from edgeopt.training.task import count_weights

RANDOM = np.random.default_rng(0)
TABLE = RANDOM.normal(size=(120, 6)).astype("float32")
WINDOWS = RANDOM.normal([0, 50, 1e3], [0.1, 5, 100], (120, 32, 3)).astype("float32")
IMAGES = RANDOM.integers(0, 256, (120, 8, 8, 3)).astype("float32")
Y = (TABLE[:, 0] > 0).astype(int)


@pytest.mark.parametrize(
    ("x", "settings"),
    [
        (TABLE, {"activation": "leaky_relu", "slope": 1.5, "l2": 0.01, "task": "regression"}),
        (TABLE, {"activation": "selu", "bn": "none", "dropout": 0.1, "clip_value": 1}),
        (TABLE, {"activation": "sigmoid", "conv": "2", "init": "unit_normal"}),
        (WINDOWS, {"activation": "elu", "alpha": 0.5, "conv": "3,4", "kernel": 4, "bn": "after"}),
        (WINDOWS.swapaxes(1, 2), {"activation": "tanh", "conv": "3"}),
        (IMAGES, {"activation": "prelu", "conv": "2x3", "dropout": 0.1}),
        (IMAGES[..., 0].reshape(-1, 64), {"activation": "rrelu", "conv": "3"}),
    ],
)
def test_options_save_to_plain_keras_and_export_natively(tmp_path, x, settings):
    path = tmp_path / "m.keras"
    result = edgeopt.train(data=(x, Y), hidden=8, epochs=1, output=path, **settings)
    saved = keras.saving.load_model(path)
    assert all(type(layer).__module__.startswith("keras.") for layer in saved.layers)
    kernels = sum(np.prod(w.shape) for w in saved.weights if w.name == "kernel")
    outputs = saved.output_shape[-1]
    assert kernels == count_weights(result.recipe, x.shape[1:], measure_scaling(x), outputs)
    exported = edgeopt.export(path, tmp_path / "out", formats="tflite,onnx,c", data=x)
    assert exported.carried == []
    for file in exported.files:
        np.testing.assert_allclose(edgeopt.load(file.path)(x), result.model(x), atol=1e-4)


@pytest.mark.parametrize(
    ("init", "fan_mode", "variance"),
    [
        ("glorot_normal", None, 1 / 250),
        ("glorot_uniform", "fan_in", 1 / 400),
        ("he_normal", "fan_out", 2 / 100),
        ("he_uniform", "fan_avg", 2 / 250),
        ("lecun_normal", None, 1 / 400),
        ("lecun_uniform", None, 1 / 400),
        ("unit_normal", None, 1),
    ],
)
def test_initialisers(init, fan_mode, variance):
    model = build_network(Recipe(hidden=(400, 100), init=init, fan_mode=fan_mode), TABLE, 2)
    kernel = model.get_layer("dense_2").get_weights()[0]
    assert kernel.var() == pytest.approx(variance, rel=0.03)
    assert (np.abs(kernel).max() < 1.74 * variance**0.5) == init.endswith("uniform")


def test_rrelu_is_random_in_training_around_the_saved_slope():
    recipe = Recipe(hidden=(1,), activation="rrelu", bn="none")
    model = build_network(recipe, np.float32([[-1], [1]]), 1)
    for name in ("dense_1", "logits"):
        model.get_layer(name).kernel.assign([[1.0]])
    x = -tf.ones((4000, 1))
    first, second = (-training_logits(model, recipe, x, step).numpy() for step in (0, 1))
    assert (first.min(), first.max()) == pytest.approx((1 / 8, 1 / 3), abs=0.005)
    assert first.mean() == pytest.approx(model.get_layer("rrelu_1").negative_slope, abs=0.005)
    assert not np.array_equal(first, second)


@pytest.mark.parametrize(("activation", "kind"), [("selu", "AlphaDropout"), ("elu", "Dropout")])
def test_dropout_suits_the_activation(activation, kind):
    layer = build_network(Recipe(activation=activation, dropout=0.3), TABLE, 2).layers[-3]
    assert (type(layer).__name__, layer.rate) == (kind, 0.3)


@pytest.mark.parametrize(
    ("clip", "step"), [({"clip_value": 1}, [1, 1]), ({"clip_norm": 1}, [0.6, 0.8])]
)
def test_clipping(clip, step):
    weights = [keras.Variable(0.0), keras.Variable(0.0)]
    optimizer = make_optimizer(Recipe(optimizer="sgd", lr=1, **clip), 1)
    optimizer.apply([tf.constant(30.0), tf.constant(40.0)], weights)
    assert [-float(weight) for weight in weights] == pytest.approx(step)


def test_l2_shrinks_the_weights_and_bn_momentum_is_kept():
    settings = {"hidden": 8, "epochs": 5, "lr": 0.02, "bn_momentum": 0.999}
    free, held = (edgeopt.train(data=(TABLE, Y), l2=l2, **settings).model for l2 in (0, 1))
    norms = [np.linalg.norm(model.get_layer("dense_1").kernel) for model in (free, held)]
    assert norms[1] < 0.7 * norms[0]
    np.testing.assert_allclose(free.get_layer("bn_1").moving_variance, 1, atol=0.1)


def test_early_stopping_keeps_the_best_epoch():
    noise = RANDOM.integers(0, 2, len(TABLE))
    result = edgeopt.train(data=(TABLE, noise), hidden=64, lr=0.01, epochs=200, early_stopping=3)
    losses = [epoch.validation_loss for epoch in result.history]
    assert len(losses) - 3 == result.kept_epoch == np.argmin(losses) + 1
    shorter = edgeopt.train(data=(TABLE, noise), hidden=64, lr=0.01, epochs=result.kept_epoch)
    assert all(
        map(np.array_equal, result.model.get_weights(), shorter.model.get_weights(), strict=True)
    )


def test_selus_broken_conditions_are_named():
    assert recipe_notes(Recipe(activation="selu", bn="none", dropout=0.1)) == []
    [note] = recipe_notes(Recipe(activation="selu", init="he", l2=0.1, conv="4"))
    assert all(word in note for word in ("lecun_normal", "BN", "L2", "convolutions"))
    assert "slope" in recipe_notes(Recipe(activation="relu", slope=0.2))[0]


@pytest.mark.parametrize("x", [WINDOWS, WINDOWS.swapaxes(1, 2), WINDOWS[:, :2], WINDOWS[:, :3]])
def test_sensor_windows_are_standardised_by_channel(x):
    scaling = measure_scaling(x)
    np.testing.assert_allclose(scaling.deviation, [0.1, 5, 100], rtol=0.15)
    scaled = build_network(Recipe(), x, 2).get_layer("standardise")(x).numpy()
    np.testing.assert_allclose(np.moveaxis(scaled, scaling.axis, 0).std(axis=(1, 2)), 1, atol=1e-3)
