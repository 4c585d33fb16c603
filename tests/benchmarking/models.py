"""Small .onnx and .tflite files, written without TensorFlow and without our own exporters."""

from itertools import pairwise

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from onnx import helper, numpy_helper


def weights(*shape):
    return (np.random.default_rng(0).standard_normal(shape) / np.sqrt(shape[-1])).astype("float32")


def write_onnx(path, nodes, inputs, constants=(), *, unfused=False):
    """`nodes` are (op, inputs, output), ending in the result; `inputs` are (name, type, shape)."""
    graph = helper.make_graph(
        [helper.make_node(op, reads, [output]) for op, reads, output in nodes],
        "test",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(t)), shape)
            for name, t, shape in inputs
        ],
        [helper.make_empty_tensor_value_info(nodes[-1][2])],
        [numpy_helper.from_array(np.asarray(v), name) for name, v in dict(constants).items()],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 15)])
    if unfused:
        helper.set_model_props(model, {"edgeopt.unfused": "true"})
    onnx.save(model, path)
    return path


def write_tflite(path, nodes, inputs, constants=(), *, description=None, quantization=None):
    """As `write_onnx`. Every result has the first input's type; the runtime finds its shape."""
    model, graph = schema.ModelT(), schema.SubGraphT()
    model.version, model.description, model.subgraphs = 3, description, [graph]
    model.buffers, model.operatorCodes = [schema.BufferT()], []
    graph.tensors, graph.operators = [], []
    indices = {"": -1}

    def add_tensor(name, dtype, shape, values=None):
        tensor = schema.TensorT()
        tensor.name, tensor.type = name, getattr(schema.TensorType, np.dtype(dtype).name.upper())
        tensor.shape = [size or 1 for size in shape]
        tensor.shapeSignature = [size or -1 for size in shape]
        if quantization:
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale, tensor.quantization.zeroPoint = ([q] for q in quantization)
        if values is not None:
            tensor.buffer = len(model.buffers)
            model.buffers.append(schema.BufferT())
            model.buffers[-1].data = np.frombuffer(values.tobytes(), np.uint8)
        indices[name] = len(graph.tensors)
        graph.tensors.append(tensor)
        return indices[name]

    graph.inputs = [add_tensor(*port) for port in inputs]
    for name, values in dict(constants).items():
        add_tensor(name, values.dtype, values.shape, values)
    for op, reads, output in nodes:
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, op)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        operator.opcodeIndex = len(model.operatorCodes)
        operator.inputs = [indices[name] for name in reads]
        operator.outputs = graph.outputs = [add_tensor(output, *inputs[0][1:])]
        model.operatorCodes.append(code)
        graph.operators.append(operator)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    return path


def dense(path, widths):
    """A ReLU network, in the format that the path's suffix names."""
    is_onnx = path.suffix == ".onnx"
    linear, relu = ("Gemm", "Relu") if is_onnx else ("FULLY_CONNECTED", "RELU")
    nodes, constants = [], {}
    for i, (fan_in, units) in enumerate(pairwise(widths)):
        kernel = weights(units, fan_in)
        constants |= {f"w{i}": kernel.T if is_onnx else kernel, f"b{i}": weights(units)}
        nodes += [(linear, [f"x{i}", f"w{i}", f"b{i}"], f"y{i}"), (relu, [f"y{i}"], f"x{i + 1}")]
    write = write_onnx if is_onnx else write_tflite
    return write(path, nodes, [("x0", "float32", [None, widths[0]])], constants)
