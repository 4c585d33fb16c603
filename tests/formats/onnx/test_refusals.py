"""Bad files get one line that names the cause."""

import shutil

import numpy as np
import onnx
import pytest

from edgeopt.errors import EdgeoptError
from edgeopt.formats.onnx.source import OnnxSource
from tests.formats.onnx.models import FIXTURES, bn, model, statistics

DENSE = "y = MatMul(x, w)"
STATISTICS = "gamma, beta, mean, variance"


def functions(count, body):
    header = '<domain: "local", opset_import: ["": 17, "local": 1]>'
    return " ".join(f"{header} F{n} (v) => (u) {{ {body(n)} }}" for n in range(count))


def declaring_more_than_it_holds():
    source = model(DENSE, w=(4, 3))
    source.graph.initializer[0].dims[:] = [10**6, 10**6]
    return source


BAD = {
    "cycle through": model("a = Add(x, y) y = Relu(a)"),
    "nothing defines tensor 'a'": model("y = Relu(a)"),
    "'y' is defined twice": model("y = Relu(x) y = Tanh(x)"),
    "'w' hold NaN": model(DENSE, w=np.full((4, 3), np.nan)),
    "MatMul 'y' holds NaN or infinite": model(DENSE, w=np.full((4, 3), np.inf)),
    "MatMul 'y' cannot run": model(DENSE, w=(5, 3)),
    "Mystery 'y' cannot run": model("y = local.Mystery(x)"),
    "'w' does not hold": declaring_more_than_it_holds(),
    "'x' is .* too large": model("y = Relu(x)", "N,1000000,1000000"),
    "'a' is .* too large": model("a = ConstantOfShape(s) y = Add(x, a)", s=[10**9, 10**3, 4]),
    "smaller than its window": model("y = Conv(x, w)", "N,1,2", w=(1, 1, 5)),
    "variance": model(f"y = {bn('x')}", **statistics() | {"variance": [-1.0] * 4}),
    "BatchNormalization 'y' is in training": model(
        f"y, m, v = BatchNormalization<training_mode=1>(x, {STATISTICS})", **statistics()
    ),
    "BatchNormalization 'old' is in training": model(
        f"[old] y, m, v, s, t = {bn('x')}", opset=9, **statistics()
    ),
    "Dropout 'y' is in training": model("y = Dropout(x, ratio, on)", ratio=0.5, on=True),
    "declares its shape": model("y = Relu(x)", ""),
    "'y' is not a tensor": model(
        "y = SequenceConstruct(x)", ports="(float[N,4] x) => (seq(float[N,4]) y)"
    ),
    "lists an output twice": model("y = Relu(x)", ports="(float[N,4] x) => (float[] y, float[] y)"),
    "Constant 'c' has several": model("c = Constant<value_float=1.0, value_int=2>() y = Add(x, c)"),
    "in a cycle": model("y = local.F0(x)", functions=functions(1, lambda _: "u = local.F0(v)")),
    "unfold to over": model(
        "y = local.F0(x)",
        functions=functions(40, lambda n: f"t = local.F{n + 1}(v) u = local.F{n + 1}(t)"),
    ),
}


@pytest.mark.parametrize("cause", BAD)
def test_is_refused(cause):
    with pytest.raises(EdgeoptError, match=cause) as refusal:
        OnnxSource(BAD[cause])
    assert "\n" not in str(refusal.value)


def test_a_file_cut_anywhere_is_called_truncated(tmp_path):
    whole, path = (FIXTURES / "mlp.onnx").read_bytes(), tmp_path / "cut.onnx"
    for length in [*range(1, len(whole), 37), len(whole) - 4]:
        path.write_bytes(whole[:length])
        with pytest.raises(EdgeoptError, match="truncated"):
            OnnxSource(path)


@pytest.mark.parametrize("place", ["../outside", "absolute", "link", "missing", "short"])
def test_external_data_must_be_whole_and_beside_the_model(place, tmp_path):
    outside, folder = tmp_path / "outside", tmp_path / "model"
    shutil.copy(FIXTURES / "conv_view_external.onnx.data", outside)
    folder.mkdir()
    (folder / "link").symlink_to(outside)
    (folder / "short").write_bytes(outside.read_bytes()[:100])
    source = onnx.load(FIXTURES / "conv_view_external.onnx", load_external_data=False)
    for entry in (entry for tensor in source.graph.initializer for entry in tensor.external_data):
        if entry.key == "location":
            entry.value = str(outside) if place == "absolute" else place
    (folder / "model.onnx").write_bytes(source.SerializeToString())
    with pytest.raises(EdgeoptError, match="inside the model's folder"):
        OnnxSource(folder / "model.onnx")
    with pytest.raises(EdgeoptError, match="pass its path"):
        OnnxSource(source)
