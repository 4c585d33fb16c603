"""int8 and fp16 exports, and the gate in front of them."""

import json

import keras
import numpy as np
import pytest
from keras import layers as L
from keras.layers import BatchNormalization as BN

import edgeopt
from edgeopt.data.loading import load_data, split_data
from edgeopt.errors import UnsupportedError, UsageError, VerificationError
from edgeopt.formats.tflite.listing import list_tflite
from edgeopt.quantization.gate import Gate
from edgeopt.runtimes.base import Spec
from tests.c_programs import STRICT, on_aarch64, on_cortex_m4, self_test_program, succeed
from tests.commands import failure, run
from tests.networks import inputs_for, network, predict

ALL = "tflite,onnx,c"


def int8(model, folder, data=None, **options):
    data = inputs_for(model, 1000)[0] if data is None else data
    return edgeopt.export(
        model, folder, **{"formats": ALL, "quantize": "int8", "data": data} | options
    )


def snr(file, model):
    """In dB, on inputs that the export did not see."""
    arrays = inputs_for(model, 200, seed=7)
    expected = predict(model, arrays)[0]
    error = np.square(edgeopt.load(file.path).run(arrays)[0] - expected).reshape(200, -1).mean(1)
    return 10 * np.log10(expected.var(axis=0).mean() / np.median(error))


@pytest.fixture(scope="module")
def digits():
    return load_data("digits")


def accuracy(path, data):
    return (edgeopt.load(path)(data.x_test).argmax(1) == data.y_test).mean()


def test_a_deep_selu_network_keeps_its_accuracy_in_integers(digits, tmp_path):
    trained = edgeopt.train(data=digits, hidden="48x8", activation="selu", bn="none", epochs=15)
    result = int8(trained.model, tmp_path, digits)
    for file in result.files:
        assert file.path.stem.endswith("_int8")
        assert file.quality[0].accuracy_after == accuracy(file.path, digits)
        assert file.quality[0].accuracy_after > trained.test_accuracy - 0.01
        assert sum(each.samples for each in file.quality[0].classes) == len(digits.x_test)
    assert result["tflite"].float_ops == []
    assert set(result["tflite"].ops) >= {"ELU", "MUL", "LEAKY_RELU"}
    assert result["tflite"].ops["MUL"] == 8
    assert edgeopt.load(result["tflite"].path).executed().outside_delegate == ["SOFTMAX"]
    assert set(result["onnx"].float_ops) == {"Selu", "Softmax"}


@pytest.mark.parametrize(
    "activation",
    [
        *("relu", "relu6", "elu", "selu", "tanh", "sigmoid", "swish", "hard_sigmoid", "hard_swish"),
        lambda: L.ELU(0.4),
        lambda: L.ELU(2.0),
        lambda: L.LeakyReLU(0.1),
        lambda: L.LeakyReLU(1.6),
        lambda: L.PReLU(shared_axes=[1, 2]),
        lambda: L.ReLU(max_value=1.5),
    ],
)
def test_every_activation_stays_in_integers_in_tflite(activation, tmp_path):
    from ai_edge_litert import schema_py_generated as schema

    def layer():
        return L.Activation(activation) if isinstance(activation, str) else activation()

    layers = [
        L.Conv2D(8, 3),
        BN(),
        layer(),
        L.MaxPooling2D(),
        L.Conv2D(8, 1),
        layer(),
        L.Flatten(),
        L.Dense(6),
    ]
    model = network((6, 6, 3), layers)
    result = int8(model, tmp_path, max_drop=5)
    assert min(snr(file, model) for file in result.files) > 22
    kinds = [layer.kind for layer in list_tflite(result["tflite"].path)]
    assert kinds.count("DEQUANTIZE") == 1
    assert "HARD_SWISH" not in kinds  # which XNNPACK would leave to a slow kernel
    assert len(result["tflite"].float_ops) == len(kinds) - 1 - kinds.index("DEQUANTIZE")
    assert not {"Conv", "FusedConv", "Gemm", "FusedGemm"} & set(result["onnx"].float_ops)
    operators = (
        schema.ModelT.InitFromPackedBuf(result["tflite"].path.read_bytes()).subgraphs[0].operators
    )
    assert all(getattr(each.builtinOptions, "alpha", 0) <= 1 for each in operators)


@pytest.mark.parametrize("tiny", [0.0, 1e-12, 1e-6])
@pytest.mark.parametrize("padded", [False, True])
def test_a_near_zero_gamma_with_an_ordinary_beta(padded, tiny, tmp_path):
    middle = [L.ReLU(), BN(name="bn")] if padded else [BN(name="bn"), L.ReLU()]
    model = network((6, 6, 3), [L.Conv2D(6, 3), *middle, L.Conv2D(4, 3, padding="same")])
    norm = model.get_layer("bn")
    norm.gamma.assign(np.r_[tiny, norm.gamma.numpy()[1:]])
    norm.beta.assign(np.r_[1.0, norm.beta.numpy()[1:]])
    assert all(snr(file, model) > 28 for file in int8(model, tmp_path).files)


@pytest.fixture(scope="module")
def table():
    generator = np.random.default_rng(0)
    unit = generator.standard_normal((6000, 10))
    y = (unit @ generator.standard_normal((10, 3))).argmax(1)
    x = ((unit + 3) * np.geomspace(1e-3, 1e6, 10)).astype(np.float32)
    return edgeopt.train(data=(x, y), hidden="32", epochs=5).model, x, y


def test_features_on_very_different_scales_are_normalised_first(table, tmp_path):
    model, x, y = table
    for file in int8(model, tmp_path, (x, y)).files:
        assert (edgeopt.load(file.path)(x).argmax(1) == model(x).numpy().argmax(1)).mean() > 0.98
        assert any("normalised in float first" in note for note in file.notes)


def test_int8_ports_with_a_scale_for_each_feature(table, tmp_path):
    model, x, y = table
    result = int8(model, tmp_path, (x, y), formats="c", io="int8", name="net", self_test=True)
    report = json.loads(result.report.read_text())
    (given,), (scores,) = report["inputs"], report["outputs"]
    assert (len(given["scale"]), scores["scale"], scores["zero_point"]) == (10, 1 / 256, -128)
    stored = np.clip(np.rint((x - given["offset"]) / given["scale"]), -128, 127).astype(np.int8)
    for file in result.files:
        output = edgeopt.load(file.path)(stored)
        assert output.dtype == np.int8
        assert np.abs((output.astype(int) + 128) / 256 - model(x).numpy()).mean() < 0.01
    header = result["c"].companions[0].path.read_text()
    assert "#define NET_INT8_INPUT_FEATURES 10" in header
    assert "#define NET_INT8_OUTPUT_ZERO_POINT (-128)" in header
    succeed(self_test_program(result["c"].path, "gcc", "-O2", *STRICT))


def test_a_constant_corner_does_not_erase_the_other_pixels(digits, tmp_path):
    normaliser = L.Normalization()
    normaliser.adapt(digits.x_train)
    model = keras.Sequential(
        [keras.Input((64,)), normaliser, L.Dense(32, "elu"), L.Dense(10, "softmax")]
    )
    keras.utils.set_random_seed(0)
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
    model.fit(digits.x_train, digits.y_train, 128, 10, verbose=0)
    for file in int8(model, tmp_path, digits).files:
        assert accuracy(file.path, digits) > 0.9
        assert any("normalised in float first" in note for note in file.notes)


def test_outputs_on_very_different_scales_all_survive(tmp_path):
    model = network(
        (8,), [L.Dense(16, "elu"), L.Dense(3), L.Rescaling([640.0, 1, 1e-3], [1e5, 0, 0])]
    )
    x = inputs_for(model, 200, seed=7)[0]
    for file in int8(model, tmp_path).files:
        errors = np.abs(edgeopt.load(file.path)(x) - model(x).numpy())
        assert (np.median(errors, axis=0) < 0.05 * model(x).numpy().std(axis=0)).all()


def test_a_damaged_model_is_not_written_and_keep_float_saves_it(tmp_path):
    layers = [L.Dense(8, "elu", name="fine"), L.Dense(8, name="uneven"), L.Dense(4, name="last")]
    model = network((8,), layers)
    sizes = np.r_[1e4, np.ones(7)]
    layers[1].kernel.assign(layers[1].kernel * sizes)
    layers[2].kernel.assign(layers[2].kernel / sizes[:, None])
    with pytest.raises(VerificationError, match=r"not written.*--keep-float (uneven|last)"):
        int8(model, tmp_path)
    assert not list(tmp_path.iterdir())
    result = int8(model, tmp_path, keep_float=["uneven", "last"])
    assert all(snr(file, model) > 28 for file in result.files)
    assert [op.split()[0] for op in result["tflite"].float_ops] == ["FULLY_CONNECTED"] * 2
    with pytest.raises(UsageError, match="did you mean 'uneven'"):
        int8(model, tmp_path, keep_float="unevn")


@pytest.mark.parametrize("labelled", [True, False])
def test_the_gate_notices_a_rare_class_that_vanishes(labelled):
    labels = np.r_[np.arange(1990) % 2, [2] * 10]
    before, after = np.eye(3)[labels], np.eye(3)[np.minimum(labels, 1)]
    gate = Gate("y", before, True, *[labels if labelled else None] * 2, max_drop=1)
    quality, faults = gate.judge(after)
    assert quality.drop == pytest.approx(0.5)
    assert faults == ["the recall of class 2 falls from 100% to 0% on 10 samples"]
    assert not gate.judge(before)[1]


def test_labels_that_do_not_fit_the_model_let_nothing_through():
    generator = np.random.default_rng(0)
    before, after, labels = (generator.integers(0, 4, 500) for _ in range(3))
    gate = Gate("y", np.eye(4)[before], True, labels, labels, max_drop=10)
    assert gate.judge(np.eye(4)[after])[1]


def test_regression_loses_points_of_r_squared():
    truth, noise = np.random.default_rng(0).standard_normal((2, 5000, 1))
    quality, faults = Gate("y", truth, False, truth[:, 0], truth[:, 0], 1).judge(
        truth + 0.2 * noise
    )
    assert (quality.measure, round(quality.drop), round(quality.snr_db)) == ("R²", 4, 14)
    assert faults


def test_calibration_never_sees_the_rows_that_judge():
    x, y = np.arange(101.0)[:, None], np.r_[np.zeros(99, int), 1, 1]
    split = split_data((x, y), [Spec("x", (None, 1), np.dtype("float32"))], 30, 1000)
    assert (len(split.calibration[0]), len(split.judged[0])) == (30, 71)
    assert not np.intersect1d(split.calibration[0], split.judged[0]).size
    assert (split.labels == y[split.judged[0][:, 0].astype(int)]).all()
    assert split.labels.any()


def test_fp16_halves_the_weights_but_those_that_it_cannot_hold(tmp_path):
    model = network(
        (100,), [L.Dense(100, "elu"), L.Dense(100, "elu"), L.Dense(3, name="big"), L.Rescaling(1e6)]
    )
    whole = edgeopt.export(model, tmp_path)
    for file in edgeopt.export(model, tmp_path, quantize="fp16").files:
        assert file.path.stem.endswith("_fp16")
        assert file.bytes < 0.55 * whole[file.format].bytes
        assert file.float_ops == ["Dense 'big'"]
        assert snr(file, model) > 55


@pytest.mark.parametrize("precision", ["int8", "fp16"])
def test_carried_layers_go_through_the_stock_quantizer(precision, tmp_path):
    model = network(
        (16,), [L.Dense(64, "relu"), BN(), L.Dense(64), L.LayerNormalization(), L.Dense(4)]
    )
    whole = edgeopt.export(model, tmp_path)
    for file in int8(model, tmp_path, formats="tflite,onnx", quantize=precision).files:
        assert snr(file, model) > 22
        assert file.bytes < 0.75 * whole[file.format].bytes
    with pytest.raises(UnsupportedError, match="--keep-float"):
        int8(model, tmp_path, keep_float="dense")


def test_a_recurrent_layer_is_unrolled_for_the_stock_quantizer(tmp_path):
    model = network((5, 4), [BN(), L.Dense(6), L.LSTM(5, name="memory"), BN(), L.Dense(4)])
    data = inputs_for(model, 300)[0]
    assert snr(int8(model, tmp_path, data, formats="tflite", max_drop=3)["tflite"], model) > 17
    assert not model.get_layer("memory").unroll
    long = network((201, 1), [L.SimpleRNN(2)])
    with pytest.raises(UnsupportedError, match="loops"):
        int8(long, tmp_path, inputs_for(long, 16)[0], formats="tflite")


@pytest.mark.parametrize(
    ("target", "flags"),
    [
        ("avx512", "-march=native"),
        ("avx512", "-std=c99"),
        ("avx2", "-march=native -mno-avx512f -mno-avxvnni"),
        ("neon", on_aarch64),
        ("avx2", on_aarch64),
        ("neon", lambda path: on_aarch64(path, "-mcpu=cortex_a76")),
        ("cortex-m", on_cortex_m4),
    ],
)
def test_int8_c_gives_the_same_answers_with_any_instructions(target, flags, tmp_path):
    convolutions = [L.Conv2D(20, 3, padding="same", activation="elu"), L.SeparableConv2D(9, 3, 2)]
    convolutions += [L.DepthwiseConv2D(1, activation="relu6"), L.Conv2D(5, 1, activation="relu")]
    model = network((8, 8, 3), [*convolutions, L.Flatten(), L.Dense(37, "selu"), L.Dense(5)])
    path = int8(model, tmp_path, formats="c", name="net", target=target, self_test=True)["c"].path
    if callable(flags):
        succeed(*flags(path))
    else:
        for compiler in ("gcc", "clang", "g++"):
            options = [flag for flag in flags.split() if compiler != "g++" or "std" not in flag]
            succeed(self_test_program(path, compiler, "-O2", *options, *STRICT))


@pytest.mark.parametrize("target", ["avx512", "avx2", "generic"])
@pytest.mark.parametrize(("channels", "activation"), [(5, "relu"), (9, "relu6"), (20, None)])
def test_int8_c_rounds_and_saturates_as_tflite_does(channels, activation, target, tmp_path):
    options = {"padding": "same", "activation": activation}
    model = network((6, 6, 3), [L.Conv2D(channels, 3, **options), L.DepthwiseConv2D(3, **options)])
    x = 4 * inputs_for(model, 200)[0]
    result = int8(model, tmp_path, x, formats="tflite,c", target=target, io="int8")
    beyond = np.random.default_rng(0).integers(-128, 128, x.shape, np.int8)
    theirs, ours = (edgeopt.load(file.path)(beyond).astype(int) for file in result.files)
    assert ours.max() == 127 and ours.min() == -128
    assert np.abs(ours - theirs).max() <= 1 and (ours != theirs).mean() < 0.01


@pytest.mark.parametrize("target", ["avx512", "avx2"])
def test_int8_c_skips_runs_of_zero_inputs(target, tmp_path):
    model = network((301,), [L.Dense(70)])
    x = np.maximum(inputs_for(model, 600)[0], 0) * np.random.default_rng(0).integers(
        0, 2, (600, 43)
    ).repeat(7, 1)
    result = int8(model, tmp_path, x, formats="onnx,c", target=target)
    assert "nonzero_words" in result["c"].path.read_text()
    ours, theirs = (
        np.concatenate([edgeopt.load(f.path)(x[[row]]) for row in range(9)]) for f in result.files
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_the_command_prints_the_figures_and_says_what_it_needs(digits, tmp_path):
    source = tmp_path / "net.keras"
    edgeopt.train(data=digits, hidden="32", output=source)
    np.save(tmp_path / "rows.npy", digits.x_train)
    command = ["fuse-export", source, "-o", tmp_path, "--quantize", "int8"]
    assert "needs --data" in failure(*command, code=2)
    assert "no fp16 c" in failure(*command[:-1], "fp16", "--format", "c", code=2)
    printed = run(*command, "--data", tmp_path / "rows.npy").stdout
    assert "of expected accuracy" in printed
    assert "net_int8.onnx: left in float32: Elu, Softmax." in printed


def test_no_layer_is_blamed_for_an_error_that_is_not_its_own(tmp_path):
    def cancelling(x):
        large = L.Rescaling(1e4)(L.GlobalAveragePooling1D(keepdims=True)(x))
        return L.Subtract()([L.Add()([x, large]), large])

    model = network((4, 3), [L.Conv1D(3, 1, name="innocent"), cancelling])
    with pytest.raises(VerificationError, match="No single layer causes"):
        int8(model, tmp_path, formats="tflite")
