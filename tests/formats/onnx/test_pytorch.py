"""Files from PyTorch's own exporters, made by tools/make_onnx_fixtures.py."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import edgeopt
from edgeopt.formats.onnx.source import OnnxSource
from tests.formats.onnx.models import FIXTURES

NAMES = sorted(path.stem for path in FIXTURES.glob("*.onnx"))
# TFLite is channels last, so each image or sequence at a port takes one transpose.
TFLITE_TRANSPOSES = {"mlp": 0, "per": 0, "conv": 1, "conv1d": 1, "decoder": 1, "branches": 1}


@pytest.mark.parametrize("name", NAMES)
def test_folds_every_bn_and_matches_pytorch(name, tmp_path):
    path, family = FIXTURES / f"{name}.onnx", name.split("_")[0]
    recorded = dict(np.load(path.with_suffix(".npz")))
    x = recorded.pop("x")
    result = edgeopt.export(path, tmp_path)
    for file in result.files:
        assert file.verified
        for actual, expected in zip(
            edgeopt.load(file.path).run([x]), recorded.values(), strict=True
        ):
            np.testing.assert_allclose(actual, expected, atol=2e-5)
    assert not any(layer.ops for layer in result.layers)
    assert "BatchNormalization" not in result["onnx"].ops
    source, written = onnx.load(path), onnx.load(result["onnx"].path)
    onnx.checker.check_model(written, full_check=True)
    assert written.graph.input[0] == source.graph.input[0]
    assert written.graph.output == source.graph.output
    if family == "lstm":
        assert "only ONNX can hold" in result.skipped["tflite"]
        assert result["onnx"].ops["Transpose"] == 2  # the LSTM's own, to time first and back
    else:
        assert "Transpose" not in result["onnx"].ops
        assert result["tflite"].ops.get("TRANSPOSE", 0) == TFLITE_TRANSPOSES[family]


def test_layers_keep_the_names_of_their_modules():
    def names(file):
        graph = OnnxSource(FIXTURES / file).graph
        return [node.name for node in graph if node.op.kind == "BatchNorm"]

    assert names("mlp.onnx") == [f"/{index}/BatchNormalization" for index in (0, 2, 7)]
    assert names("mlp_dynamo.onnx") == ["0", "2", "7"]


def test_unfused_export_keeps_each_bn(tmp_path):
    result = edgeopt.export(FIXTURES / "mlp.onnx", tmp_path, fuse=False)
    assert result["onnx"].ops["BatchNormalization"] == 3


def test_input_shape_fixes_a_free_length(tmp_path):
    result = edgeopt.export(FIXTURES / "conv1d.onnx", tmp_path, input_shape=(4, 20))
    dims = onnx.load(result["onnx"].path).graph.input[0].type.tensor_type.shape.dim
    assert [dim.dim_param or dim.dim_value for dim in dims] == ["n", 4, 20]


def test_onnx_to_onnx_imports_no_framework(tmp_path):
    code = (
        "import sys, edgeopt; edgeopt.export(sys.argv[1], sys.argv[2], formats='onnx');"
        "assert not {'tensorflow', 'keras', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, FIXTURES / "conv_view.onnx", tmp_path], check=True)
    assert (tmp_path / "conv_view.onnx").exists()
