"""Every row of the table, through every reader and writer. A new row needs no new test."""

from dataclasses import replace

import keras
import numpy as np
import pytest

import edgeopt
from edgeopt.errors import UnsupportedError
from edgeopt.exporting.registry import TARGETS
from edgeopt.graph import FUNCTIONS, constant, ops
from tests.formats.onnx.models import model
from tests.graphs import graph_of, run, values
from tests.networks import network

X = np.float32([[*np.linspace(-12, 12, 97), -1e4, -90, -1e-3, 1e-3, 90, 1e4]])
IN_KERAS = [name for name, row in FUNCTIONS.items() if row.keras]


def activation(name):
    row = FUNCTIONS[name]
    slopes = {"slopes": constant(0.3, 2)} if "slopes" in row.parameters else {}
    return ops.Activation(name, row.alpha, **slopes)


@pytest.mark.parametrize("format", TARGETS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_writer_gives_the_numpy_form(name, format):
    op = activation(name)
    (actual,) = run(graph_of(X.shape[1:], [op]), X, format)
    np.testing.assert_allclose(actual, op(X.astype(float)), rtol=2e-6, atol=1e-6)


@pytest.mark.parametrize("name", IN_KERAS)
def test_keras_names_the_same_function_and_is_read_as_it(name):
    function = FUNCTIONS[name].keras
    expected = activation(name)(X.astype(float))
    np.testing.assert_allclose(keras.activations.get(function)(X), expected, rtol=2e-6, atol=1e-6)
    for step in keras.layers.Activation(function), getattr(keras.ops, function):
        (layer,) = edgeopt.inspect(network((3,), [step])).layers
        assert layer.kind == activation(name).kind


@pytest.mark.parametrize("name", [name for name, row in FUNCTIONS.items() if row.onnx])
def test_onnx_is_read_as_it(name, tmp_path):
    source = model(f"y = {FUNCTIONS[name].onnx}(x)", opset=24)
    assert [layer.kind for layer in edgeopt.inspect(source).layers] == [name]
    assert edgeopt.export(source, tmp_path, formats="tflite")["tflite"].verified


@pytest.mark.parametrize("name", IN_KERAS)
def test_int8_follows_it_and_leaves_tflite_no_float(name, tmp_path):
    layers = [keras.layers.Dense(16, FUNCTIONS[name].keras), keras.layers.Dense(3)]
    options = {"quantize": "int8", "data": 2 * values(400, 6), "formats": "tflite,onnx,c"}
    result = edgeopt.export(network((6,), layers), tmp_path, **options)
    assert min(file.quality[0].snr_db for file in result.files) > 28
    assert result["tflite"].float_ops == result["c"].float_ops == []


@pytest.mark.parametrize("name", FUNCTIONS)
def test_what_a_row_claims_is_true_of_its_numpy_form(name):
    op, x = activation(name), X.astype(float)
    low, high = op.range(op.row.outputs)
    assert low <= op(x).min() <= op(x).max() <= high
    assert np.abs(op(np.clip(x, *op.range(op.row.saturation))) - op(x)).max() < 0.012
    assert np.allclose(op(3 * x), 3 * op(x)) == op.row.homogeneous


@pytest.mark.parametrize("format", ["onnx", "tflite", "keras"])
def test_a_writer_refuses_a_row_that_lacks_its_format(format, monkeypatch):
    bare = replace(FUNCTIONS["tanh"], keras=None, onnx=None, as_tflite=None)
    monkeypatch.setitem(FUNCTIONS, "new", bare)
    with pytest.raises(UnsupportedError, match=r"new 'new' has no \w+ form"):
        run(graph_of([3], [ops.Activation("new")]), format=format)
