"""The check must be able to fail: each test here breaks the fold on purpose."""

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import layers as L
from keras.layers import BatchNormalization as BN

import edgeopt
from edgeopt.errors import EdgeoptError, VerificationError
from edgeopt.exporting import pipeline
from edgeopt.exporting.registry import open_source
from edgeopt.exporting.samples import choose_samples
from edgeopt.exporting.verification import Expectation
from edgeopt.graph import AffineMap, ops
from tests.networks import network, predict

FORMATS = ["tflite", "onnx", "keras"]


def corrupt(monkeypatch, layer, scale=1.0, shift=0.0):
    """After folding, the output of `layer` is off by this map."""
    optimise = pipeline.optimise

    def wrongly(*args, **kwargs):
        graph, fates = optimise(*args, **kwargs)
        graph[layer].op = graph[layer].op.absorb_output(AffineMap.of(scale, shift, 2))
        return graph, fates

    monkeypatch.setattr(pipeline, "optimise", wrongly)


def refused(model, folder, match="was not written", **options):
    with pytest.raises(VerificationError, match=match):
        edgeopt.export(model, folder, **options)
    assert not list(folder.iterdir())


@pytest.mark.parametrize("format", FORMATS)
def test_a_fold_that_is_off_by_a_thousandth_is_refused(format, monkeypatch, tmp_path):
    model = network((6,), [L.Dense(8, name="first"), BN(), L.ELU(), L.Dense(3)])
    corrupt(monkeypatch, "first", scale=1.001)
    refused(model, tmp_path, formats=format)


def test_folding_across_an_activation_is_refused(monkeypatch, tmp_path):
    monkeypatch.setattr(ops.Activation, "forward", lambda self, maps, site: maps[0])
    refused(network((6,), [L.Dense(8, activation="elu"), BN()]), tmp_path)


def test_folding_a_shift_into_padding_is_refused(monkeypatch, tmp_path):
    monkeypatch.setattr(ops.Conv, "check_shift", lambda self: None)
    refused(network((32, 32, 2), [BN(), L.Conv2D(2, 3, padding="same")]), tmp_path)


def test_large_channels_do_not_hide_an_error_in_a_small_one(monkeypatch, tmp_path):
    model = network((6,), [L.Dense(3, name="head"), L.Rescaling([640.0, 480.0, 0.1])])
    corrupt(monkeypatch, "head", shift=[0, 0, 1e-3])
    refused(model, tmp_path)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("inline", [True, False])
def test_a_saturated_softmax_does_not_hide_wrong_logits(inline, format, monkeypatch, tmp_path):
    head = L.Dense(3, "softmax" if inline else None, name="head")
    model = network((6,), [head] if inline else [head, L.Softmax()])
    head.bias.assign([500, 0, 0])
    assert edgeopt.export(model, tmp_path / "right", formats=format)[format].verified
    corrupt(monkeypatch, "head", scale=[1, -1, 1])
    refused(model, tmp_path / "wrong", match="ahead of", formats=format)


def fading():
    blocks = [layer for n in range(12) for layer in (L.Dense(8, name=f"d{n}"), BN(), L.ELU())]
    model = network((6,), [*blocks, L.Dense(3)])
    for layer in blocks[1::3]:
        layer.moving_variance.assign(np.full(8, 100.0))
    return model


@pytest.mark.parametrize("format", [*FORMATS, "c"])
def test_inner_tensors_stand_in_for_an_output_that_barely_moves(format, monkeypatch, tmp_path):
    file = edgeopt.export(fading(), tmp_path / "right", formats=format)[format]
    assert file.verified
    assert any("ahead of each activation" in note for note in file.notes)
    corrupt(monkeypatch, "d0", scale=1.01)
    refused(fading(), tmp_path / "wrong", match="ahead of", formats=format)


@pytest.mark.parametrize("fault", ["kernel", "bias"])
def test_a_file_that_cannot_be_checked_is_written_only_on_request(fault, tmp_path):
    """With no kernel nothing moves. Behind a dead ReLU, any weights would agree."""
    model = network((6,), [first := L.Dense(4, "relu"), L.Dense(3)])
    weight = getattr(first, fault)
    weight.assign(np.full(weight.shape, 0 if fault == "kernel" else -100))
    refused(model, tmp_path, match="barely moves.*--allow-unverified")
    with pytest.raises(VerificationError):
        edgeopt.fuse(model)
    for file in edgeopt.export(model, tmp_path, allow_unverified=True).files:
        assert not file.verified
        assert "unverified" in file.notes[-1]


def test_a_failure_leaves_earlier_files_whole(monkeypatch, tmp_path):
    model = network((6,), [L.Dense(3, name="head"), BN()])
    edgeopt.export(model, tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    corrupt(monkeypatch, "head", shift=1.0)
    with pytest.raises(VerificationError):
        edgeopt.export(model, tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_given_data_is_what_the_files_are_checked_on(monkeypatch, tmp_path):
    model = network((6,), [L.Dense(3, name="head")])
    data = np.random.default_rng(0).normal(0, 1e-3, (40, 6))
    corrupt(monkeypatch, "head", shift=2e-5)
    assert edgeopt.export(model, tmp_path / "seeded").seeded
    refused(model, tmp_path / "given", data=data)


def test_a_single_row_of_data_is_made_up_with_seeded_ones(tmp_path):
    result = edgeopt.export(network((6,), [L.Dense(3)]), tmp_path, data=np.ones((1, 6)))
    assert result.samples > 1
    assert all(file.verified for file in result.files)


@pytest.mark.parametrize(
    "layers",
    [
        lambda: [L.Flatten(), BN(), L.Dense(4)],
        lambda: [L.Rescaling(1 / 255), BN(), L.Conv2D(4, 3)],
        lambda: [L.Conv2D(16, 3), BN()],
    ],
)
def test_seeded_inputs_suit_the_stored_statistics(layers):
    pixels = np.random.default_rng(0).normal(120, 50, (64, 8, 8, 3)).astype(np.float32)
    model = network((8, 8, 3), layers(), arrays=[pixels])
    (samples,) = choose_samples(open_source(model).graph, None)
    assert (samples.mean(), samples.std()) == pytest.approx((120, 50), rel=0.1)


def test_the_float64_run_is_exact_and_leaves_the_model_as_it_was():
    model = network((6,), [L.Dense(4, name="dense"), BN(name="bn")])
    x = np.random.default_rng(0).normal(size=(5, 6)).astype(np.float32)
    kernel, bias, gamma, beta, mean, variance = (w.astype(float) for w in model.get_weights())
    (precise,) = open_source(model).open([], precise=True)([x])
    expected = (x @ kernel + bias - mean) / np.sqrt(variance + 1e-3) * gamma + beta
    np.testing.assert_allclose(precise, expected, atol=1e-9)
    assert predict(model, [x])[0].dtype == np.float32


def test_nan_weights_are_refused_by_layer(tmp_path):
    model = keras.Sequential([keras.Input((2,)), L.Dense(1, name="broken")])
    model.set_weights([np.array([[np.nan], [1]]), np.zeros(1)])
    with pytest.raises(EdgeoptError, match="'broken' holds NaN"):
        edgeopt.export(model, tmp_path)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.integers(0, 999), st.sampled_from([(40, 5), (40, 7, 5), (40, 5, 7)]))
def test_each_channel_has_its_own_allowance_on_any_axis(seed, shape):
    generator = np.random.default_rng(seed)
    axis = shape.index(5)
    sizes = np.expand_dims(
        10.0 ** generator.integers(-4, 5, 5), tuple(range(axis - len(shape) + 1, 0))
    )
    values = (generator.uniform(-1, 1, shape) * sizes).astype(np.float32)
    expectation = Expectation.of(values, squashed=False)
    channel = (np.arange(5) == generator.integers(5)).reshape(sizes.shape)
    assert expectation.compare(values + 1e-6 * sizes * channel)[1] < 1
    assert expectation.compare(values + 3e-4 * sizes * channel)[1] > 1
    assert expectation.compare(np.where(channel, np.nan, values))[1] > 1
