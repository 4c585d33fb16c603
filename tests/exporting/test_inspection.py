"""What `inspect` counts, and what a refusal says."""

import keras
import pytest
from keras import layers as L

import edgeopt
from edgeopt.errors import UnsupportedError
from tests.formats.onnx.models import model


@pytest.mark.parametrize(
    ("body", "shape", "kernel", "count"),
    [
        ("y = Conv(x, w)", "N,3,22,22", (8, 3, 3, 3), 20 * 20 * 216),
        ("y = Conv(x, w)", "4,3,22,22", (8, 3, 3, 3), 20 * 20 * 216),
        ("y = Conv(x, w)", "1,3,22", (8, 3, 3), 20 * 72),
        ("y = ConvTranspose(x, w)", "N,3,5,7", (3, 8, 2, 2), 35 * 96),
        ("y = MatMul(x, w)", "N,20,48", (48, 64), 61_440),
        ("y = MatMul(x, w)", "20,48", (48, 64), 61_440),
        ("t = Transpose<perm=[1,0,2]>(x) y = MatMul(t, w)", "1,20,48", (48, 64), 61_440),
        ("t = Transpose<perm=[1,0,2]>(x) y = MatMul(t, w)", "N,20,48", (48, 64), 61_440),
    ],
)
def test_multiply_adds_are_those_of_one_sample(body, shape, kernel, count, tmp_path):
    source = model(body, shape, w=kernel)
    assert edgeopt.inspect(source).multiply_adds == count
    for file in edgeopt.export(source, tmp_path).files:
        assert edgeopt.inspect(file.path).multiply_adds == count


def test_a_fixed_batch_in_keras_is_still_a_batch():
    source = keras.Sequential([keras.Input((48,), batch_size=20), L.Dense(64)])
    assert edgeopt.inspect(source).multiply_adds == 3072


def test_a_refusal_lists_every_carried_operator_with_its_reason(tmp_path):
    body = "t = Transpose<perm=[1,0]>(x) s = Softmax<axis=0>(t) e = Erf(s) y = Erf(e)"
    with pytest.raises(UnsupportedError) as caught:
        edgeopt.export(model(body), tmp_path, formats="tflite")
    kinds = r"hold: Erf 'e', 'y' \(not supported\); Transpose .*perm=.1, 0.*; Softmax .*first axis"
    assert caught.match(kinds)
    steps = [keras.Input((4, 4)), L.ReLU(threshold=1.0, name="cut"), L.LSTM(2, name="memory")]
    with pytest.raises(UnsupportedError, match=r"LSTM 'memory' .*; ReLU 'cut' .*options"):
        edgeopt.export(keras.Sequential(steps), tmp_path, formats="c")
