import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from keras import layers as L
from keras.layers import BatchNormalization as BN

import edgeopt
from tests.networks import exported, inputs_for, network


def tflite(shape, layers, folder):
    return exported(network(shape, layers), folder, formats="tflite")["tflite"]


@pytest.mark.parametrize(
    ("activation", "expected"),
    [
        (lambda: L.Activation("selu"), {"ELU": 1, "PRELU": 1}),
        (lambda: L.ELU(0.3), {"ELU": 1, "PRELU": 1}),
        (L.ELU, {"ELU": 1}),
        (L.ReLU, {}),
        (L.PReLU, {"PRELU": 1}),
        (lambda: L.PReLU(shared_axes=[1]), {"PRELU": 1}),
        (lambda: L.PReLU(shared_axes=[1, 2]), {"PRELU": 1}),
        (lambda: L.LeakyReLU(0.1), {"LEAKY_RELU": 1}),
        (lambda: L.LeakyReLU(1.5), {"PRELU": 1}),
        (lambda: L.Activation("hard_sigmoid"), {}),
    ],
)
def test_activations_between_dense_layers(activation, expected, tmp_path):
    file = tflite((3, 6), [L.Dense(8), activation(), BN(), L.Dense(3)], tmp_path)
    assert file.ops == {"FULLY_CONNECTED": 2} | expected


def test_selu_keeps_one_multiply_where_nothing_absorbs_its_scale(tmp_path):
    file = tflite((6,), [L.Dense(8, activation="selu")], tmp_path)
    assert file.ops == {"FULLY_CONNECTED": 1, "ELU": 1, "PRELU": 1, "MUL": 1}


def test_flatten_with_a_free_batch_takes_one_reshape(tmp_path):
    """FULLY_CONNECTED could flatten by itself, but the GPU delegate then rejects the model."""
    assert tflite((4, 4), [L.Flatten(), L.Dense(3)], tmp_path).ops == {
        "RESHAPE": 1,
        "FULLY_CONNECTED": 1,
    }
    assert tflite((4, 4), [L.Flatten()], tmp_path).ops == {"RESHAPE": 1}


def test_a_stack_of_conv1d_is_reshaped_only_at_its_ends(tmp_path):
    layers = [L.Conv1D(4, 3), L.ELU(), L.MaxPooling1D(), L.Conv1D(4, 3, padding="causal")]
    assert tflite((16, 2), layers, tmp_path).ops["RESHAPE"] == 2


def test_a_pool_of_one_element_is_dropped(tmp_path):
    layers = [L.Conv2DTranspose(4, 3, activation="relu"), L.MaxPooling2D(1)]
    assert tflite((4, 4, 3), layers, tmp_path).ops == {"TRANSPOSE_CONV": 1, "RELU": 1}


def test_the_file_suits_old_runtimes_and_both_ways_of_calling(tmp_path):
    model = network((8, 8, 3), [L.Conv2D(4, 3), L.Flatten(), L.Dense(3, use_bias=False, name="y")])
    content = edgeopt.export(model, tmp_path, formats="tflite")["tflite"].path.read_bytes()
    parsed = schema.ModelT.InitFromPackedBuf(content)
    assert {code.version for code in parsed.operatorCodes} == {1}
    start = np.frombuffer(content, np.uint8).ctypes.data
    assert {(each.data.ctypes.data - start) % 16 for each in parsed.buffers[1:]} == {0}
    interpreter = Interpreter(model_content=content)
    assert interpreter.get_input_details()[0]["shape"].tolist() == [1, 8, 8, 3]
    (x,) = inputs_for(model, count=3)
    np.testing.assert_allclose(interpreter.get_signature_runner()(x=x)["y"], model(x), atol=1e-5)


def test_int8_operators_have_the_lowest_version_that_gives_right_answers(tmp_path):
    def versions(layers):
        model = network((6,), layers)
        options = {"quantize": "int8", "data": inputs_for(model, 400)[0], "max_drop": 5}
        path = edgeopt.export(model, tmp_path, formats="tflite", **options)["tflite"].path
        codes = schema.ModelT.InitFromPackedBuf(path.read_bytes()).operatorCodes
        return {code.builtinCode: code.version for code in codes}

    kinds = schema.BuiltinOperator
    found = versions([L.Dense(8, "selu"), L.Dense(3)])
    assert (found[kinds.FULLY_CONNECTED], found[kinds.LEAKY_RELU], found[kinds.MUL]) == (10, 1, 2)
    assert versions([L.Dense(1)])[kinds.FULLY_CONNECTED] == 4  # which has one scale anyway
