import numpy as np
import pytest

from edgeopt.training.network import build_network
from edgeopt.training.recipe import ACTIVATIONS, Recipe

TABLE = np.random.default_rng(0).normal([0, 1e4, 5], [1e-3, 1e3, 0], (200, 3)).astype("float32")


@pytest.mark.parametrize(
    ("bn", "names"),
    [
        ("none", "dense_1 elu_1"),
        ("before", "input_bn dense_1 bn_1 elu_1"),
        ("after", "input_bn dense_1 elu_1 bn_1"),
    ],
)
def test_layer_order_and_bias(bn, names):
    model = build_network(Recipe(hidden=(4,), bn=bn), TABLE.reshape(-1, 2, 3), 5)
    expected = f"input standardise flatten {names} logits probabilities"
    assert [layer.name for layer in model.layers] == expected.split()
    assert (model.input_shape, model.output_shape) == ((None, 2, 3), (None, 5))
    assert model.get_layer("dense_1").use_bias == (bn != "before")


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activation_and_its_initialiser(activation):
    model = build_network(Recipe(hidden=(200,) * 3, activation=activation), TABLE, 2)
    second, third = (model.get_layer(f"dense_{n}").get_weights()[0] for n in (2, 3))
    assert second.var() * 200 == pytest.approx(1 if activation == "selu" else 2, rel=0.05)
    assert not np.array_equal(second, third)
    at_minus_one = {"relu": 0, "leaky_relu": -0.01, "elu": -0.632121, "selu": -1.111331}
    value = model.get_layer(f"{activation}_1")(np.float32([[-1]])).numpy().item()
    assert value == pytest.approx(at_minus_one[activation], abs=1e-5)


def test_tables_are_standardised_by_column():
    standardise = build_network(Recipe(), TABLE, 2).get_layer("standardise")
    scaled = standardise(TABLE).numpy()
    np.testing.assert_allclose(scaled.mean(axis=0), 0, atol=1e-4)
    np.testing.assert_allclose(scaled.std(axis=0), [1, 1, 0], atol=1e-4)
    assert standardise(TABLE + 2).numpy()[0, 2] == 2
