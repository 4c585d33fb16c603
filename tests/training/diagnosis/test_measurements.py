"""Each measurement against an answer that is known exactly."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from edgeopt.training.diagnosis.derivatives import (
    check_gradients,
    measure_curvature,
    measure_jacobian,
)
from edgeopt.training.diagnosis.layer_health import take_snapshot
from edgeopt.training.diagnosis.probe import CrossEntropy, Probe, SquaredError

X = np.random.default_rng(0).standard_normal((64, 12)).astype(np.float32)
Y = np.arange(64) % 3


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)


def chain(*parts, inputs=12, name=None):
    return keras.Sequential([keras.Input((inputs,)), *parts], name=name)


def classifier(*parts):
    return Probe(chain(*parts, layers.Dense(3, "softmax", name="last")), [X], Y, CrossEntropy(3))


@pytest.mark.parametrize("width", [2, 12])
def test_the_hessian_of_least_squares_is_twice_the_inputs_second_moment(width):
    x, model = X[:, :width], chain(layers.Dense(1, use_bias=False), inputs=width)
    found = measure_curvature(Probe(model, [x], X[:, 0], SquaredError(1.0)))
    exact = np.linalg.eigvalsh(2 * x.T @ x / len(x))[-1]
    assert found.top_eigenvalue == pytest.approx(exact, rel=1e-3)
    assert found.max_stable_lr == pytest.approx(2 / exact, rel=1e-3)


def test_the_top_eigenvalue_is_that_of_the_whole_hessian_of_a_network():
    probe = classifier(layers.Dense(5, "tanh"))
    shapes = [weight.shape for weight in probe.weights]
    flat = tf.constant(np.concatenate([np.ravel(w) for w in probe.weights], dtype=np.float64))
    with tf.GradientTape() as outer, tf.GradientTape() as inner:
        outer.watch(flat), inner.watch(flat)
        parts = tf.split(flat, [shape.num_elements() for shape in shapes])
        w1, b1, w2, b2 = map(tf.reshape, parts, shapes, strict=True)
        logits = tf.tanh(X.astype(np.float64) @ w1 + b1) @ w2 + b2
        loss = tf.reduce_mean(tf.reduce_logsumexp(logits, 1) - tf.gather(logits, Y, batch_dims=1))
        gradient = inner.gradient(loss, flat)
    exact = np.linalg.eigvalsh(outer.jacobian(gradient, flat))[-1]
    assert measure_curvature(probe).top_eigenvalue == pytest.approx(exact, rel=2e-3)


def test_the_jacobian_of_a_linear_network_is_the_product_of_its_kernels():
    probe = classifier(layers.Dense(2))
    first, _, second, _ = probe.model.get_weights()
    exact = np.linalg.svd(first @ second, compute_uv=False)
    found = measure_jacobian(probe)
    assert found.singular_values == pytest.approx(exact, abs=1e-5)
    assert (found.rank, found.spread) == (2, pytest.approx(exact[0] / exact[1], rel=1e-4))


def test_layer_statistics_are_those_of_numpy_also_inside_a_nested_model():
    inner = chain(layers.Dense(6, name="b"), layers.Activation("sigmoid"), inputs=8, name="inner")
    probe = classifier(layers.Dense(8, "relu", name="a"), inner)
    w1, b1, w2, b2, w3, b3 = probe.model.get_weights()
    b1[:2], w2 = -100, 5 * w2
    probe.model.set_weights([w1, b1, w2, b2, w3, b3])
    first = np.maximum(X @ w1 + b1, 0)
    second = 1 / (1 + np.exp(-(first @ w2 + b2)))
    odds = np.exp(second @ w3 + b3)
    misses = (odds / odds.sum(1, keepdims=True) - np.eye(3)[Y]) / len(X)

    a, b, last = take_snapshot(probe).layers
    assert [each.name for each in (a, b, last)] == ["a", "inner/b", "last"]
    assert (a.mean, a.deviation) == pytest.approx((first.mean(), first.std()), rel=1e-4)
    assert (a.dead, a.saturated) == (2 / 8, None)
    assert b.saturated == pytest.approx(np.mean(second * (1 - second) < 0.025))
    assert 0 < b.saturated < 1
    assert b.signal_norm == pytest.approx(np.linalg.norm(misses @ w3.T), rel=1e-4)
    by_weights = np.vstack([second.T @ misses, misses.sum(0)])
    assert last.gradient_norm == pytest.approx(np.linalg.norm(by_weights), rel=1e-4)


class Tanh(layers.Layer):
    def __init__(self, error, **options):
        super().__init__(**options)
        self.error = error

    def call(self, x):
        @tf.custom_gradient
        def tanh(x):
            return tf.tanh(x), lambda upstream: upstream * (1 - tf.tanh(x) ** 2) * (1 + self.error)

        return tanh(x)


@pytest.mark.parametrize("error", [0, 0.01, -1])
def test_gradcheck_finds_a_wrong_custom_gradient_and_where_it_is(error):
    probe = classifier(
        layers.Dense(8, "relu"), layers.Dense(8, name="ahead"), Tanh(error, name="custom")
    )
    check = check_gradients(probe)
    assert [w.verdict for w in check.weights] == ["wrong" if error else "right"] * 4 + ["right"] * 2
    assert check.suspects == (["ahead", "custom", "last"] if error else [])


def test_gradcheck_is_in_float64_throughout_and_leaves_the_model_as_it_was():
    inner = chain(layers.Dense(8), layers.BatchNormalization(), layers.ReLU(), inputs=8)
    probe = classifier(layers.Dense(8, "selu"), inner, layers.Dropout(0.5))
    weights, outputs = probe.model.get_weights(), probe.model(X)
    take_snapshot(probe)
    check = check_gradients(probe)
    assert {weight.verdict for weight in check.weights} == {"right"}
    assert max(weight.relative_error for weight in check.weights) < 1e-6
    assert all(map(np.array_equal, weights, probe.model.get_weights(), strict=True))
    assert probe.model(X).dtype == tf.float32
    assert np.array_equal(outputs, probe.model(X))
