"""Integer inputs and outputs mean what the file itself says they do."""

import re

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter
from keras import layers as L
from sklearn.datasets import load_breast_cancer

import edgeopt
from edgeopt.data.loading import load_data
from edgeopt.errors import VerificationError
from edgeopt.formats.tflite import builder
from edgeopt.formats.tflite.listing import list_tflite
from tests.networks import network

PIXELS = np.random.default_rng(0).uniform(0, 255, (600, 6, 6, 3)).astype(np.float32)
MODELS = {
    "shift": lambda: [L.Rescaling(1 / 127.5, -1), L.Conv2D(4, 3, padding="same")],
    "channels": lambda: [
        L.Normalization(mean=[120, 100, 90], variance=[900, 3600, 2500]),
        L.Conv2D(4, 3, padding="same"),
    ],
    "output": lambda: [L.Rescaling(0.01), L.Conv2D(2, 3, activation="tanh"), L.Rescaling(40, 7)],
}


def declared(file):
    """The scale and zero point of the input, then of the output."""
    if file.format == "tflite":
        interpreter = Interpreter(str(file.path))
        ports = interpreter.get_input_details() + interpreter.get_output_details()
        return [port["quantization"] for port in ports]
    if file.format == "c":
        pairs = re.findall(r"_SCALE (\S+)f\n.*_ZERO_POINT \((.*)\)", file.paths[1].read_text())
        return [(float(scale), int(zero)) for scale, zero in pairs]
    graph = onnx.load(file.path).graph
    constants = {t.name: onnx.numpy_helper.to_array(t) for t in graph.initializer}
    return [[constants[name].item() for name in graph.node[at].input[1:]] for at in (0, -1)]


def as_a_caller(file, x, io):
    (scale, zero), (output_scale, output_zero) = declared(file)
    stored = np.clip(np.rint(x / scale) + zero, np.iinfo(io).min, np.iinfo(io).max).astype(io)
    output = edgeopt.load(file.path)(stored)
    assert output.dtype == io
    return (output.astype(int) - output_zero) * output_scale


@pytest.mark.parametrize("io", ["int8", "uint8"])
@pytest.mark.parametrize("name", MODELS)
def test_a_files_own_scales_are_the_true_ones_and_the_reports(name, io, tmp_path):
    model = network((6, 6, 3), MODELS[name](), arrays=[PIXELS])
    options = {"formats": "tflite,onnx,c", "quantize": "int8", "data": PIXELS[100:], "io": io}
    result, expected = edgeopt.export(model, tmp_path, **options), model(PIXELS[:100]).numpy()
    reported = [(port.scale, port.zero_point) for port in (*result.inputs, *result.outputs)]
    for file in result.files:
        np.testing.assert_allclose(declared(file), reported, rtol=1e-6)
        assert np.abs(as_a_caller(file, PIXELS[:100], io) - expected).mean() < 0.03 * expected.std()
    assert not list_tflite(result["tflite"].path, only_float=True)


def test_a_table_that_one_scale_cannot_serve_is_refused_except_as_c(tmp_path):
    x, y = load_breast_cancer(return_X_y=True)
    model = edgeopt.train(data=(x, y), hidden="32").model
    options = {"quantize": "int8", "data": (x, y), "io": "int8"}
    for format in "tflite", "onnx":
        with pytest.raises(VerificationError, match=r"One scale cannot serve.*--io float"):
            edgeopt.export(model, tmp_path, formats=format, **options)
    assert len(edgeopt.export(model, tmp_path, formats="c", **options).inputs[0].scale) == 30


def test_constant_pixels_leave_no_float_operator(tmp_path):
    digits = load_data("digits")
    model = edgeopt.train(hidden="32", epochs=10).model
    result = edgeopt.export(model, tmp_path, quantize="int8", data=digits, io="int8")
    assert not result["tflite"].float_ops
    for file in result.files:
        assert (as_a_caller(file, digits.x_test, "int8").argmax(1) == digits.y_test).mean() > 0.92


def test_the_gate_goes_by_the_files_own_scales(tmp_path, monkeypatch):
    """With every scale halved the integers stay the same, but stand for other values."""
    true = builder._quantization
    monkeypatch.setattr(
        builder, "_quantization", lambda scales, *rest: true(np.divide(scales, 2), *rest)
    )
    model = network((6, 6, 3), [L.AveragePooling2D(2)])
    with pytest.raises(VerificationError, match="was not written"):
        edgeopt.export(model, tmp_path, formats="tflite", quantize="int8", data=PIXELS, io="int8")


def test_scales_too_far_apart_for_the_runtime_get_the_same_advice(tmp_path):
    sizes = np.geomspace(1e-3, 1e6, 10)
    x = ((np.random.default_rng(0).normal(size=(600, 10)) + 3) * sizes).astype(np.float32)
    model = network((10,), [L.Normalization(mean=3 * sizes, variance=sizes**2), L.Dense(4)])
    with pytest.raises(VerificationError, match="--io float"):
        edgeopt.export(model, tmp_path, quantize="int8", data=x, io="int8")
