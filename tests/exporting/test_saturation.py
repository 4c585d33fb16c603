"""int8 ONNX gives the same answers on x86 without VNNI, where 16-bit sums can saturate."""

import platform
import sys

import numpy as np
import onnx
import pytest
from keras import layers as L

import edgeopt
from edgeopt.exporting.targets.onnx import OnnxTarget
from tests.c_programs import need, succeed
from tests.networks import network

RUN = """
import pathlib, sys
import numpy as np, onnxruntime
for path in pathlib.Path(sys.argv[1]).glob("*.onnx"):
    session = onnxruntime.InferenceSession(path)
    x = np.load(path.with_suffix(".x.npy"))
    np.save(path.with_suffix(".y.npy"), session.run(None, {"x": x})[0])
"""
MODELS = {
    "dense": lambda: [L.Flatten(), L.Dense(16)],
    "conv": lambda: [L.Conv2D(16, 3)],
    "depthwise": lambda: [L.DepthwiseConv2D(3, depth_multiplier=2), L.SeparableConv2D(16, 1)],
    "carried": lambda: [L.Conv2D(16, 3), L.LayerNormalization()],
}


def bright(count):
    """Mostly at the top of their range, as images on a white background are."""
    x = np.random.default_rng(count).uniform(size=(count, 4, 4, 8))
    return (255 - 255 * x**4).astype(np.float32)


def int8(model, folder, **options):
    options |= {"formats": "onnx", "quantize": "int8", "data": bright(400)}
    return edgeopt.export(model, folder, **{"max_drop": 5} | options)["onnx"]


def kernel_types(file):
    tensors = onnx.load(file.path).graph.initializer
    return {onnx.numpy_helper.to_array(t).dtype.name for t in tensors if len(t.dims) > 1}


@pytest.mark.skipif(platform.machine() != "x86_64", reason="this computer is not x86-64")
def test_a_haswell_gives_what_the_operators_define(tmp_path, monkeypatch):
    need("qemu-x86_64")
    x, expected = bright(20), {}
    for limit in OnnxTarget.conv_limits:
        monkeypatch.setattr(OnnxTarget, "conv_limits", (limit,))
        for name, layers in MODELS.items():
            path = int8(network((4, 4, 8), layers()), tmp_path, name=f"{name}{limit}").path
            np.save(path.with_suffix(".x.npy"), x)
            expected[path] = type(edgeopt.load(path))(path, optimise=False)(x)  # all in float
    succeed("qemu-x86_64", "-cpu", "Haswell", sys.executable, "-c", RUN, tmp_path)
    for path, wanted in expected.items():
        error = np.abs(np.load(path.with_suffix(".y.npy")) - wanted)
        assert error.max() < 0.01 * np.ptp(wanted), path.name


def test_a_convolution_that_needs_all_eight_bits_gets_unsigned_weights(tmp_path):
    first, second = L.Conv2D(8, 1, activation="relu"), L.Conv2D(16, 3)
    model = network((4, 4, 8), [first, second])
    assert kernel_types(int8(model, tmp_path / "even")) == {"int8"}
    # Large weights on a dead channel leave few steps for the others.
    first.bias.assign(np.r_[-1e4, first.bias.numpy()[1:]])
    second.kernel.assign(np.where(np.arange(8)[:, None], second.kernel, 5))
    narrow = int8(model, tmp_path / "narrow", max_drop=50)
    wide = int8(model, tmp_path / "wide", max_drop=0.6 * narrow.quality[0].drop)
    assert (kernel_types(narrow), kernel_types(wide)) == ({"int8"}, {"uint8"})
