"""OpenVINO as one more runtime for `edgeopt.bench`, in float32 and by its thinnest Python path."""

import sys

import numpy as np
import onnx

from benchmarks.models import sample_shape
from edgeopt.runtimes.base import PythonTimer, Runner, Spec

# Importing its model converter would start its usage telemetry; the runtime needs neither.
sys.modules["openvino.tools.ovc"] = None
import openvino  # noqa: E402

CORE = openvino.Core()
IDLE = (
    '<ir_version: 7, opset_import: ["": 13]> idle (float[1] x) => (float[1] y) { y = Identity(x) }'
)


class OpenVinoRunner(Runner):
    runtime = "OpenVINO"
    version = openvino.__version__

    def __init__(self, path, threads=1):
        model = CORE.read_model(path)
        shapes = {
            port: [1, *sample_shape([d.is_static and d.get_length() for d in port.partial_shape])]
            for port in model.inputs
        }
        model.reshape(shapes)
        settings = {
            "INFERENCE_NUM_THREADS": threads,
            "INFERENCE_PRECISION_HINT": "f32",
            "PERFORMANCE_HINT": "LATENCY",
            "ENABLE_CPU_PINNING": False,
        }
        compiled = CORE.compile_model(model, "CPU", settings)
        self.request = compiled.create_infer_request()
        self.inputs, self.outputs = (
            [Spec(port.any_name, tuple(port.shape), np.dtype("float32")) for port in side]
            for side in (compiled.inputs, compiled.outputs)
        )

    def _invoke(self, arrays):
        return list(self.request.infer(list(arrays)).values())

    def timer(self, feeds):
        native, request = openvino._pyopenvino.InferRequest.infer, self.request
        tensors = [
            {index: openvino.Tensor(array) for index, array in enumerate(feed)} for feed in feeds
        ]
        return PythonTimer(lambda feed: native(request, feed, True, False), tensors)

    def overhead_timer(self):
        idle = OpenVinoRunner(onnx.parser.parse_model(IDLE).SerializeToString())
        return idle.timer([[np.ones(1, np.float32)]])
