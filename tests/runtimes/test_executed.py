"""What the real runtimes make of BatchNorm."""

import numpy as np
import pytest

import edgeopt
from tests.benchmarking.models import weights, write_onnx, write_tflite

CHANNELS = 32
ROWS = [("x", "float32", [None, CHANNELS])]
IMAGES = [("x", "float32", [1, CHANNELS, 8, 8])]
CONSTANTS = {
    "matrix": weights(CHANNELS, CHANNELS),
    "kernel": weights(CHANNELS, CHANNELS, 3, 3),
    "planes": weights(CHANNELS, 1, 1),
    "number": np.array(1.05, "float32"),
    **{name: 2 + weights(CHANNELS) for name in ("scale", "shift", "mean", "variance")},
}
CONV, MATMUL = ("Conv", ["x", "kernel"], "h"), ("MatMul", ["x", "matrix"], "h")


def bn(source):
    return "BatchNormalization", [source, "scale", "shift", "mean", "variance"], "y"


def mul_add(source):
    return ("Mul", [source, "planes"], "m"), ("Add", ["m", "planes"], "y")


@pytest.mark.parametrize(
    ("nodes", "inputs", "in_file", "after_folding"),
    [
        ([CONV, bn("h")], IMAGES, 1, 0),
        ([CONV, *mul_add("h")], IMAGES, 2, 0),
        ([MATMUL, bn("h")], ROWS, 1, 0),
        ([CONV, ("Relu", ["h"], "r"), bn("r")], IMAGES, 1, 1),
        ([CONV, ("Relu", ["h"], "r"), *mul_add("r")], IMAGES, 2, 2),
        (
            [MATMUL, ("Add", ["h", "shift"], "biased"), ("Mul", ["biased", "number"], "y")],
            ROWS,
            0,
            0,
        ),
    ],
)
def test_onnx_runtime_folds_bn_unless_told_to_keep_it(
    tmp_path, nodes, inputs, in_file, after_folding
):
    path = write_onnx(tmp_path / "m.onnx", nodes, inputs, CONSTANTS)
    folding, keeping = edgeopt.load(path), edgeopt.load(path, keep_bn=True)
    assert folding.executed()[1:3] == (in_file, after_folding)
    assert keeping.executed()[1:3] == (in_file, in_file)
    x = weights(1, *inputs[0][2][1:])
    np.testing.assert_allclose(keeping(x), folding(x), atol=1e-4)


def test_keeping_bn_leaves_the_other_optimisations_on(tmp_path):
    nodes = [MATMUL, ("Add", ["h", "shift"], "biased"), ("Relu", ["biased"], "r"), bn("r")]
    runner = edgeopt.load(write_onnx(tmp_path / "m.onnx", nodes, ROWS, CONSTANTS), keep_bn=True)
    assert runner.executed().ops == ["FusedGemm", "BatchNormalization"]


@pytest.mark.parametrize("description", [None, "converted", "edgeopt, unfused"])
def test_tflite_ops_are_sorted_into_partitions_and_the_rest(tmp_path, description):
    nodes = [
        ("FULLY_CONNECTED", ["x", "matrix", "shift"], "h"),
        ("MUL", ["h", "scale"], "m"),
        ("ADD", ["m", "shift"], "a"),
        ("FLOOR_MOD", ["a", "number"], "f"),  # XNNPACK has no such op
        ("MUL", ["f", "number"], "g"),
        ("ADD", ["g", "h"], "y"),
    ]
    path = write_tflite(tmp_path / "m.tflite", nodes, ROWS, CONSTANTS, description=description)
    executed = edgeopt.load(path).executed()
    assert executed.ops == [op for op, _, _ in nodes]
    assert (executed.partitions, executed.outside_delegate) == (2, ["FLOOR_MOD"])
    assert (executed.bn_ops_in_file, executed.bn_ops_run) == (2, 2)
    assert executed.marked_unfused is (description == "edgeopt, unfused")
