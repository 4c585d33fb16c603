import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeopt.data.loading import load_data
from edgeopt.training import fitting
from edgeopt.training.network import build_network
from edgeopt.training.recipe import Recipe
from edgeopt.training.task import Part


@pytest.fixture(scope="module")
def digits():
    data = load_data("digits")
    return Part(np.float32(data.x_train[:160]), data.y_train[:160])


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.integers(1, 300), st.integers(1, 40), st.integers(1, 9))
def test_an_epoch_covers_every_sample(rows, batch_size, steps_per_call):
    calls = list(fitting.epoch_calls(np.arange(rows), batch_size, steps_per_call))
    assert {call.shape for call, _ in calls} == {(steps_per_call, batch_size)}
    seen = np.concatenate([call[:count].ravel() for call, count in calls])
    assert seen[:rows].tolist() == list(range(rows))
    assert len(seen) < rows + batch_size


@pytest.mark.parametrize(
    ("name", "optimizer", "xla"),
    [
        ("sgd", lambda: keras.optimizers.SGD(0.01), False),
        ("momentum", lambda: keras.optimizers.SGD(0.01, 0.9), True),
        ("adam", lambda: keras.optimizers.Adam(0.001), False),
    ],
)
def test_the_loop_learns_what_keras_fit_learns(monkeypatch, digits, name, optimizer, xla):
    monkeypatch.setattr(fitting, "_STEPS_PER_CALL", 3)
    monkeypatch.setattr(fitting, "_XLA_FROM_STEPS", 0 if xla else 10**9)
    recipe = Recipe(hidden=(16,), bn="after", optimizer=name, epochs=1)
    ours, theirs = (build_network(recipe, digits.x, 10) for _ in range(2))
    reported = []
    [epoch] = fitting.fit(ours, digits, recipe, lambda rows, _: reported.append(rows))
    order = np.random.default_rng(recipe.seed).permutation(len(digits.x))
    theirs.compile(optimizer(), "sparse_categorical_crossentropy")
    history = theirs.fit(digits.x[order], digits.y[order], shuffle=False, verbose=0).history
    assert reported == [96, 64]
    assert epoch.loss == pytest.approx(history["loss"][0], rel=1e-4)
    for a, b in zip(ours.trainable_weights, theirs.trainable_weights, strict=True):
        np.testing.assert_allclose(a.numpy(), b.numpy(), atol=1e-4)


def test_batch_norm_statistics_are_exact_after_a_short_run(digits):
    recipe = Recipe(hidden=(16, 8), bn="after", epochs=1)
    model = build_network(recipe, digits.x, 10)
    fitting.fit(model, digits, recipe, lambda *_: None)
    for name in ("input_bn", "bn_1", "bn_2"):
        bn = model.get_layer(name)
        seen = keras.Model(model.input, bn.input)(digits.x).numpy()
        np.testing.assert_allclose(bn.moving_mean.numpy(), seen.mean(axis=0), atol=1e-4)
        np.testing.assert_allclose(bn.moving_variance.numpy(), seen.var(axis=0), atol=1e-4)
