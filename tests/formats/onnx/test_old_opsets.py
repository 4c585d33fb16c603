"""Old opsets are upgraded to be read, and the upgrade never overrules the source."""

import numpy as np
import onnx
import pytest

import edgeopt
from edgeopt.errors import EdgeoptError, VerificationError
from edgeopt.formats.onnx import upgrading
from edgeopt.runtimes.ort import OrtRunner
from tests.formats.onnx.models import model, statistics

X = np.random.default_rng(1).normal(size=(3, 2, 10, 10)).astype(np.float32)


def resized(scales, mode="nearest"):
    body = f'c = Conv(x, w) y = Resize<mode="{mode}">(c, s)'
    return model(body, "N,2,10,10", opset=10, w=(2, 2, 1, 1), s=[1.0, 1.0, *scales])


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("scales", [(0.6, 0.6), (1.7, 1.7), (0.6, 1.7), (2.0, 2.0), (0.3, 1.0)])
def test_an_opset_10_resize_samples_where_onnx_runtime_does(scales, mode, tmp_path):
    source = resized(scales, mode)
    expected = OrtRunner(source.SerializeToString())(X)
    for file in edgeopt.export(source, tmp_path).files:
        assert file.verified
        np.testing.assert_allclose(edgeopt.load(file.path)(X), expected, atol=1e-5)


def test_a_wrong_upgrade_is_not_excused_as_rounding(monkeypatch, tmp_path):
    monkeypatch.setattr(upgrading, "_restore_old_sampling", lambda *_: None)
    with pytest.raises(VerificationError, match="differs from the source"):
        edgeopt.export(resized((0.6, 0.6)), tmp_path, allow_unverified=True)


@pytest.mark.parametrize("batch", [1, "N"])
def test_opset_6_as_old_pytorch_wrote_it(batch, tmp_path):
    body = """
        c = Conv<kernel_shape=[1, 1]>(x, w)
        n = BatchNormalization<is_test=1, epsilon=0.001>(c, gamma, beta, mean, variance)
        a = Add<broadcast=1, axis=1>(n, shift)
        r = PRelu(a, slopes)
        f = Flatten(r)
        d = Dropout<is_test=1>(f)
        y = Gemm<broadcast=1, transB=1>(d, v, b)
    """
    sizes = {"w": (4, 2, 1, 1), "v": (3, 400), "b": (3,), "shift": (4,), "slopes": (4,)}
    source = model(body, f"{batch},2,10,10", opset=6, **sizes, **statistics())
    del source.opset_import[1:]
    onnx.save(source, tmp_path / "old.onnx")
    k = {t.name: onnx.numpy_helper.to_array(t) for t in source.graph.initializer}
    y = np.einsum("nihw,oi->nhwo", X, k["w"][..., 0, 0])
    y = (y - k["mean"]) / np.sqrt(k["variance"] + 1e-3) * k["gamma"] + k["beta"] + k["shift"]
    y = np.moveaxis(np.where(y < 0, y * k["slopes"], y), -1, 1).reshape(3, -1) @ k["v"].T + k["b"]
    for file in edgeopt.export(
        tmp_path / "old.onnx", tmp_path / "out", formats="tflite,onnx"
    ).files:
        np.testing.assert_allclose(edgeopt.load(file.path)(X), y, atol=1e-3)


def test_an_opset_that_the_runtime_lacks_is_not_called_damage(tmp_path):
    onnx.save(model("y = Relu(x)", opset=99), path := tmp_path / "new.onnx")
    with pytest.raises(EdgeoptError, match=r"(?i)opset 99") as caught:
        edgeopt.load(path)
    assert "truncated" not in str(caught.value)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(EdgeoptError, match="truncated"):
        edgeopt.load(path)
