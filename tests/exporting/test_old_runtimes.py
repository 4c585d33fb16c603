"""Our files on tflite-runtime 2.14, TFLite Micro and ONNX Runtime 1.20, as users' devices have."""

import os

import keras
import numpy as np
import pytest
from keras import layers as L
from keras.layers import BatchNormalization as BN

import edgeopt
from edgeopt.graph import PortScale
from tests.c_programs import succeed
from tests.networks import inputs_for, network

pytestmark = pytest.mark.skipif(
    "EDGEOPT_OLD_PYTHON" not in os.environ,
    reason="EDGEOPT_OLD_PYTHON is not set; see `make old-runtimes`",
)

RUN = """
import sys
import numpy as np
runtime, path, inputs, outputs = sys.argv[1:]
if runtime == "onnxruntime":
    import onnxruntime
    session = onnxruntime.InferenceSession(path)
    def call(x):
        return session.run(None, {"x": x})[0]
elif runtime == "tflite-runtime":
    from tflite_runtime.interpreter import Interpreter
    signature = Interpreter(path).get_signature_runner()
    def call(x):
        return next(iter(signature(x=x).values()))
else:
    from tflite_micro.python.tflite_micro import runtime
    micro = runtime.Interpreter.from_file(path, arena_size=1 << 22)
    def call(x):
        micro.set_input(x, 0)
        micro.invoke()
        return micro.get_output(0).copy()
np.save(outputs, np.concatenate([call(x[None]) for x in np.load(inputs)]))
"""


def _block(x):
    gate = L.Conv2D(8, 1, activation="sigmoid")(L.GlobalAveragePooling2D(keepdims=True)(x))
    inner = L.SeparableConv2D(8, 3, padding="same", activation="relu6")(BN()(x))
    return L.Concatenate()([L.Add()([x, inner]), L.Multiply()([x, gate])])


MODELS = {
    "selu": lambda: (
        (6, 5),
        [L.Flatten(), *(L.Dense(24, "selu") for _ in range(3)), L.Dense(5, "softmax")],
    ),
    "softplus": lambda: ((8, 3), [L.Conv1D(8, 3, activation="softplus"), L.Dense(4)]),
    "dense": lambda: (
        (12,),
        [
            BN(),
            L.Dense(24),
            L.ELU(0.5),
            BN(),
            L.Dense(24),
            L.PReLU(),
            L.Dense(24, "tanh"),
            L.Dense(4),
        ],
    ),
    "image": lambda: (
        (12, 12, 3),
        [
            L.Conv2D(8, 3, activation="elu"),
            _block,
            L.MaxPooling2D(),
            L.Conv2DTranspose(4, 3, 2, "same"),
        ],
    ),
    "sequence": lambda: (
        (16, 3),
        [
            L.Conv1D(8, 3, padding="causal", activation="swish"),
            L.AveragePooling1D(2),
            L.Dense(6),
            L.Cropping1D(),
        ],
    ),
}


@pytest.mark.parametrize("precision", ["float32", "fp16", "int8", "int8 ports", "uint8 ports"])
@pytest.mark.parametrize("name", MODELS)
def test_old_runtimes_give_what_the_current_ones_do(name, precision, tmp_path):
    model = network(*MODELS[name]())
    io = precision.split()[0] if "ports" in precision else "float"
    quantize = "fp16" if precision == "fp16" else "int8"
    options = {} if precision == "float32" else {"quantize": quantize, "max_drop": 5}
    result = edgeopt.export(model, tmp_path, data=inputs_for(model, 600)[0], io=io, **options)
    (x,), (port,) = inputs_for(model, 20, seed=3), result.inputs
    if io != "float":
        x = PortScale.uniform(port.scale, port.zero_point, dtype=io).quantize(x)
    np.save(tmp_path / "x.npy", x)
    runtimes = {"onnxruntime": "onnx", "tflite-runtime": "tflite", "tflite-micro": "tflite"}
    if precision == "fp16":
        del runtimes["tflite-micro"]  # it has no float16
    for runtime, format in runtimes.items():
        files = result[format].path, tmp_path / "x.npy", tmp_path / "y.npy"
        succeed(os.environ["EDGEOPT_OLD_PYTHON"], "-c", RUN, runtime, *files)
        expected = edgeopt.load(files[0])(x).astype(float)
        # Integer kernels differ in how they round, by a step here and there.
        allowed = (0.04 if "int8" in precision else 1e-5) * np.ptp(expected)
        np.testing.assert_allclose(np.load(files[2]), expected, atol=allowed, err_msg=runtime)


@pytest.mark.parametrize("runtime", ["tflite-runtime", "tflite-micro"])
def test_a_uint8_input_becomes_float(runtime, tmp_path):
    x = keras.Input((4, 4, 3), dtype="uint8", name="x")
    model = keras.Model(x, L.Dense(2)(L.Flatten()(L.Rescaling(1 / 255)(x))))
    pixels = np.random.default_rng(0).integers(0, 256, (8, 4, 4, 3), np.uint8)
    np.save(tmp_path / "x.npy", pixels)
    path = edgeopt.export(model, tmp_path, formats="tflite")["tflite"].path
    files = path, tmp_path / "x.npy", tmp_path / "y.npy"
    succeed(os.environ["EDGEOPT_OLD_PYTHON"], "-c", RUN, runtime, *files)
    np.testing.assert_allclose(np.load(files[2]), model(pixels), atol=1e-5)
