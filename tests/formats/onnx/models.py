"""Small ONNX models written as text."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

FIXTURES = Path(__file__).parents[2] / "fixtures" / "onnx"


def model(body, x="N,4", *, opset=17, ports=None, functions="", **constants):
    """`body` goes from x to y. A tuple stands for random weights of that shape."""
    ports = ports or f"(float[{x}] x) => (float[] y)"
    imports = f'"": {opset}, "ai.onnx.ml": 2, "com.microsoft": 1, "local": 1'
    header = f"<ir_version: {3 if opset < 9 else 9}, opset_import: [{imports}]>"
    result = onnx.parser.parse_model(f"{header} g {ports} {{ {body} }} {functions}")
    generator = np.random.default_rng(0)
    for name, value in constants.items():
        array = generator.normal(size=value) if isinstance(value, tuple) else np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        tensor = numpy_helper.from_array(array, name)
        result.graph.initializer.append(tensor)
        if opset < 9:
            port = helper.make_tensor_value_info(name, tensor.data_type, array.shape)
            result.graph.input.append(port)
    return result


def statistics(channels=4):
    """The constants that `bn` reads, with gammas of both signs."""
    generator = np.random.default_rng(1)
    gamma = generator.uniform(0.5, 2, channels) * (-1) ** np.arange(channels)
    variance = generator.uniform(0.5, 2, channels)
    return {"gamma": gamma, "beta": (channels,), "mean": (channels,), "variance": variance}


def bn(tensor):
    return f"BatchNormalization({tensor}, gamma, beta, mean, variance)"


def kinds(graph):
    return [node.op.kind for node in graph if node.op.kind != "Transpose"]
