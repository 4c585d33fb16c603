import keras
import numpy as np
import pytest
from keras import layers as L
from keras.layers import BatchNormalization as BN

import edgeopt
from edgeopt.formats.keras.keras2.layers import MultiAxisBatchNormalization
from tests.networks import exported, inputs_for, network, ops_left, predict, settle
from tests.structures import STRUCTURES

IMAGE = (9, 8, 4)


def outcomes(result):
    return [fold.outcome for fold in result.layers]


@pytest.mark.parametrize("name", STRUCTURES)
def test_common_structures_keep_only_what_the_algebra_demands(name, tmp_path):
    shape, layers, must_stay = STRUCTURES[name]
    result = exported(network(shape, layers(), signs=[1]), tmp_path)
    assert ops_left(result) == (0, must_stay)
    assert outcomes(result) == ["reduced" if must_stay else "folded"]


def test_an_inline_activation_sends_the_fold_forward(tmp_path):
    layers = [L.Dense(8, activation="elu"), BN(), L.Dense(3, name="next")]
    (fold,) = exported(network((6,), layers), tmp_path).layers
    assert (fold.outcome, fold.detail) == ("folded", "forward into next")


def test_a_pad_keeps_the_shift(tmp_path):
    layers = [L.Conv2D(4, 1, activation="elu"), BN(), L.ZeroPadding2D(2), L.Conv2D(3, 3)]
    result = exported(network(IMAGE, layers), tmp_path)
    assert ops_left(result) == (0, 1)
    assert "pads with zeros" in result.layers[0].detail


@pytest.mark.parametrize(
    "layers",
    [
        lambda: [L.Conv2D(8, 3), L.MaxPooling2D(), BN()],
        lambda: [L.Conv2D(8, 3), L.ELU(), BN(), L.MaxPooling2D(), L.Flatten(), L.Dense(3)],
        lambda: [L.Conv2D(8, 3), L.ReLU(), BN(), L.GlobalMaxPooling2D(), L.Dense(3)],
    ],
)
def test_negative_gammas_beside_a_maximum_keep_one_multiply(layers, tmp_path):
    assert ops_left(exported(network(IMAGE, layers()), tmp_path)) == (1, 0)


@pytest.mark.parametrize("tiny", [0.0, 1e-30, 1e-7])
@pytest.mark.parametrize("weight", ["gamma", "moving_variance"])
@pytest.mark.parametrize(
    "name", ["Conv, MaxPool, BN", "Dense read by a BN and a Dense", "ELU, BN, padded Conv"]
)
def test_zero_gamma_or_variance_stays_finite_and_equal(name, weight, tiny, tmp_path):
    shape, layers, _ = STRUCTURES[name]
    model = network(shape, layers())
    (variable,) = (each for each in model.weights if each.name == weight)
    variable.assign(np.r_[tiny, variable.numpy()[1:]])
    assert sum(ops_left(exported(model, tmp_path))) <= 2


def test_a_shared_layer_is_folded_for_one_call_only(tmp_path):
    a, b, shared = keras.Input((6,), name="a"), keras.Input((6,), name="b"), L.Dense(5)
    model = settle(keras.Model([a, b], [BN()(shared(a)), shared(b)]))
    assert ops_left(exported(model, tmp_path, formats="tflite,onnx,keras")) == (0, 0)


def test_a_tensor_that_is_also_an_output_is_unchanged(tmp_path):
    result = exported(network((6,), [L.Dense(5), lambda x: [x, L.ELU()(BN()(x))]]), tmp_path)
    assert outcomes(result) == ["kept"]
    assert "model output" in result.layers[0].detail


def test_the_wrong_axis_is_not_folded_when_sizes_agree_by_chance(tmp_path):
    assert outcomes(exported(network((5, 3), [L.Dense(5), BN(axis=1)]), tmp_path)) == ["kept"]


def test_a_bn_over_several_axes_folds(tmp_path):
    layers = [L.Conv2D(3, 3), MultiAxisBatchNormalization(axis=(1, 2)), L.Flatten(), L.Dense(3)]
    assert ops_left(exported(network(IMAGE, layers), tmp_path)) == (0, 0)


CONVOLUTIONS = {
    "transposed": lambda: L.Conv2DTranspose(6, 1),
    "grouped": lambda: L.Conv2D(6, 3, groups=2),
    "dilated": lambda: L.Conv2D(6, 3, dilation_rate=2),
    "separable": lambda: L.SeparableConv2D(6, 3, depth_multiplier=2),
    "depthwise": lambda: L.DepthwiseConv2D(3, depth_multiplier=2),
    "without bias": lambda: L.Conv2D(4, 3, use_bias=False),
}


@pytest.mark.parametrize("kind", CONVOLUTIONS)
def test_every_convolution_absorbs_on_both_sides(kind, tmp_path):
    model = network(IMAGE, [BN(), CONVOLUTIONS[kind](), BN()])
    assert ops_left(exported(model, tmp_path, formats="tflite,onnx,keras")) == (0, 0)


@pytest.mark.parametrize("options", [{"scale": False}, {"center": False}, {"epsilon": 0.3}])
def test_bn_options(options, tmp_path):
    model = network((6,), [L.Dense(8, use_bias=False), BN(**options), L.ELU()])
    assert ops_left(exported(model, tmp_path)) == (0, 0)


def test_folds_cross_nested_models_and_ports_keep_their_order(tmp_path):
    inner = keras.Sequential([keras.Input((7,)), BN(), L.ELU(), BN()], name="inner")
    z, a = keras.Input((4,), name="z"), keras.Input((3,), name="a")
    hidden = inner(L.Dense(7)(L.Concatenate()([z, a])))
    model = settle(
        keras.Model([z, a], [L.Dense(2, name="y")(hidden), L.Dense(5, name="b")(hidden)])
    )
    result = exported(model, tmp_path, formats="tflite,onnx,keras")
    assert ops_left(result) == (0, 0)
    for file in result.files:
        runner = edgeopt.load(file.path)
        assert [spec.name for spec in runner.inputs + runner.outputs] == ["z", "a", "y", "b"]


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("normaliser", ["Normalization", "BN"])
def test_a_huge_mean_is_subtracted_first(normaliser, fuse, tmp_path):
    mean = np.array([1e6, 0, -3e5, 2], np.float32)
    first = BN() if normaliser == "BN" else L.Normalization(mean=mean, variance=np.ones(4))
    model = network((4,), [first, L.Dense(3, name="dense")])
    if normaliser == "BN":
        first.set_weights([np.ones(4), np.zeros(4), mean, np.full(4, 1 - first.epsilon)])
    result = edgeopt.export(model, tmp_path, fuse=fuse)
    x = inputs_for(model)[0] + mean
    kernel, bias = model.get_layer("dense").get_weights()
    for file in result.files:
        np.testing.assert_allclose(
            edgeopt.load(file.path)(x), (x - mean) @ kernel + bias, atol=1e-5
        )
    assert not fuse or ops_left(result) == (0, 1)


def test_scales_pass_through_the_relu_family(tmp_path):
    def block(activation):
        return lambda x: L.Concatenate()([x, L.Conv2D(3, 3, padding="same")(activation(BN()(x)))])

    layers = [block(L.ReLU()), block(L.LeakyReLU(0.1)), block(L.PReLU(shared_axes=[1, 2]))]
    assert ops_left(exported(network(IMAGE, layers, signs=[1]), tmp_path)) == (0, 3)


def test_a_bn_ahead_of_a_skip_connection_folds_into_both_branches(tmp_path):
    def residual(x):
        return L.Add()([x, L.Dense(8)(L.Dense(8, activation="elu")(x))])

    model = network((6,), [L.Dense(8, activation="elu"), BN(), residual, L.Dense(3)])
    result = exported(model, tmp_path)
    assert ops_left(result) == (0, 0)
    assert "undone in" in result.layers[0].detail


def test_neighbours_that_cannot_fold_merge(tmp_path):
    result = exported(network((6,), [L.ELU(), BN(), BN(), lambda x: x * 3 - 1, L.ELU()]), tmp_path)
    assert ops_left(result) == (1, 1)
    assert sorted(outcomes(result)) == ["kept", "merged", "merged", "merged"]


def test_no_fuse_keeps_every_bn(tmp_path):
    layers = [BN(), L.Dense(8), BN(), L.Activation("selu"), BN(), L.Dense(3)]
    result = exported(network((6,), layers), tmp_path, fuse=False, formats="tflite,onnx,keras")
    assert ops_left(result) == (3, 3)
    assert result["keras"].ops["BatchNormalization"] == 3
    assert result["onnx"].path.stem.endswith("_unfused")


def test_fuse_returns_a_model_and_leaves_the_source_alone():
    model = network((6,), [BN(), L.Dense(8, activation="elu"), BN(), L.Dense(3, "softmax")])
    arrays = inputs_for(model)
    before = predict(model, arrays)
    fused = edgeopt.fuse(model).model
    assert not any(isinstance(layer, BN) for layer in fused.layers)
    np.testing.assert_allclose(predict(fused, arrays), before, atol=1e-5)
    np.testing.assert_array_equal(predict(model, arrays), before)
