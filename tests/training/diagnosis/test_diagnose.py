import json

import keras
import numpy as np
import pytest
from keras import layers

import edgeopt
from edgeopt.data.loading import load_data
from edgeopt.training.recipe import Recipe
from tests import commands

DIGITS = load_data("digits")
X = ((DIGITS.x_train - DIGITS.x_train.mean()) / DIGITS.x_train.std()).astype(np.float32)
Y = DIGITS.y_train
WRONG_LAYER = """
import keras, tensorflow as tf

class Square(keras.Layer):
    def call(self, x):
        return tf.custom_gradient(lambda x: (x * x, lambda upstream: upstream * x))(x)
"""


def deep(activation, initializer, width, depth, bn=False):
    keras.utils.set_random_seed(depth)
    model = keras.Sequential([keras.Input((64,))])
    for _ in range(depth):
        unit = initializer == "unit" and keras.initializers.RandomNormal(stddev=1)
        model.add(layers.Dense(width, activation, kernel_initializer=unit or initializer))
        if bn:
            model.add(layers.BatchNormalization())
    model.add(layers.Dense(10, "softmax"))
    return model


@pytest.mark.parametrize(
    ("network", "verdict"),
    [
        (("sigmoid", "unit", 100, 10), "vanishing_gradients"),
        (("sigmoid", "glorot_uniform", 32, 8), "vanishing_gradients"),
        (("relu", "unit", 100, 10), "exploding_gradients"),
        (("relu", "unit", 100, 50), "exploding_gradients"),  # overflows
        (("relu", "he_normal", 50, 20), "healthy"),
        (("relu", "he_normal", 32, 6, True), "healthy"),
    ],
)
def test_untrained_networks(network, verdict):
    result = edgeopt.diagnose(deep(*network), data=(X, Y))
    assert result.verdicts == [verdict]
    assert len(result.layers) == network[3] + 1
    json.dumps(result.to_dict(), allow_nan=False)


def test_a_deep_selu_recipe_is_healthy():
    result = edgeopt.diagnose(Recipe(hidden="100x20", activation="selu", bn="none", epochs=5))
    assert result.verdicts == ["healthy"]
    assert all(0.8 < layer.deviation < 1.2 for layer in result.start.layers[:-1])
    assert len(result.validation_losses) == 5


def test_too_large_a_learning_rate_kills_units_or_diverges():
    relu = Recipe(activation="relu", bn="none", epochs=3)
    assert edgeopt.diagnose(relu, lr=0.1).verdicts == ["dead_units"]
    (finding,) = edgeopt.diagnose(relu, optimizer="sgd", lr=1e6).findings
    assert finding.kind == "diverged"
    assert "epoch 1" in finding.evidence
    assert "stable from the start only below" in finding.evidence


def test_a_saved_model_overfits_a_small_sample(tmp_path):
    small, path = (X[::14], Y[::14]), tmp_path / "m.keras"
    edgeopt.train(data=small, hidden="64", bn="none", lr=0.03, epochs=12, output=path)
    result = edgeopt.diagnose(path, data=small)
    assert result.verdicts == ["overfitting"]
    assert result.generalisation.held_out_rows == len(small[1])
    assert "other rows" in edgeopt.diagnose(path, data=(X, Y)).notes[0]
    assert "made up" in edgeopt.diagnose(path).notes[0]


def test_regression_is_measured_in_deviations_of_the_target():
    data = X[:, 18:22], 1e6 + 1e4 * X[:, 20].astype(float)
    result = edgeopt.diagnose(Recipe(hidden="16", epochs=4, lr=0.01, task="regression"), data=data)
    assert result.verdicts == ["healthy"]
    assert result.state.loss < 0.1 < result.state.guessing_loss == 1
    noise = data[0], np.random.default_rng(0).standard_normal(len(X))
    assert edgeopt.diagnose(Recipe(hidden="4", epochs=1), data=noise).verdicts == ["not_learning"]


def test_several_inputs_with_an_embedding_and_a_sigmoid():
    words, sizes = keras.Input((4,), dtype="int32", name="words"), keras.Input((3,), name="sizes")
    pooled = layers.GlobalAveragePooling1D()(layers.Embedding(9, 5)(words))
    model = keras.Model(
        [words, sizes], layers.Dense(1, "sigmoid")(layers.concatenate([pooled, sizes]))
    )
    data = {"words": np.arange(160).reshape(40, 4) % 9, "sizes": X[:40, 20:23], "y": Y[:40] % 2}
    result = edgeopt.diagnose(model, data=data, gradcheck=True)
    scores = model([data["words"], data["sizes"]])[:, 0]
    expected = keras.losses.binary_crossentropy(data["y"], scores)
    assert result.state.loss == pytest.approx(float(expected), rel=1e-4)
    assert result.gradcheck.passed
    assert result.jacobian.singular_values == pytest.approx(
        [np.linalg.norm(model.layers[-1].kernel[5:])], rel=1e-4
    )


def test_a_subclassed_model():
    class Residual(keras.Model):
        def __init__(self):
            super().__init__()
            self.inner, self.last = layers.Dense(64, "gelu", name="inner"), layers.Dense(10)

        def call(self, x):
            return self.last(x + self.inner(x))

    model = Residual()
    model(X[:1])
    result = edgeopt.diagnose(model, data=(X, Y))
    assert result.verdicts == ["healthy"]
    assert (result.layers[0].name, result.layers[0].activation) == ("inner", "gelu")


def test_the_command_names_a_wrong_gradient_and_draws_its_chart(tmp_path):
    (tmp_path / "mine.py").write_text(WRONG_LAYER)
    exec(WRONG_LAYER, mine := {"__name__": "mine"})
    parts = [layers.Rescaling(1 / 16), layers.Dense(8), mine["Square"](name="square")]
    keras.Sequential([keras.Input((64,)), *parts, layers.Dense(10)]).save(tmp_path / "m.keras")
    call = "m.keras", "--data", "digits", "--custom-objects", "mine.py", "--gradcheck"
    done = commands.run("diagnose", *call, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "Wrong gradient" in done.stdout
    assert "What to change" in done.stdout
    record = json.loads((tmp_path / "edgeopt-diagnosis" / "diagnosis.json").read_text())
    assert record["verdicts"] == ["wrong_gradient"]
    assert "square" in record["gradcheck"]["suspects"]
    assert (tmp_path / "edgeopt-diagnosis" / "diagnosis.png").read_bytes().startswith(b"\x89PNG")


def test_wrong_calls(tmp_path):
    assert "does not exist" in commands.failure("diagnose", "absent.keras", cwd=tmp_path)
    assert "for a recipe" in commands.failure(
        "diagnose", "m.keras", "--lr", 1, code=2, cwd=tmp_path
    )
    assert not list(tmp_path.iterdir())
