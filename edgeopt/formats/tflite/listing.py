"""Lists the operators of any TFLite file."""

import math
import struct
from collections.abc import Iterable
from pathlib import Path

from ai_edge_litert import schema_py_generated as schema

from edgeopt.errors import explained
from edgeopt.graph.listing import Layer, samples_in_a_call

_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_INDEX_TYPES = (schema.TensorType.INT32, schema.TensorType.INT64)
_WEIGHTED = ("FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")


def list_tflite(path: Path, *, only_float: bool = False) -> list[Layer]:
    """`only_float` lists just the operators that compute in float."""
    # A flatbuffer is not checked as it is parsed: damage shows as an index that is out of range.
    errors = struct.error, ValueError, TypeError, LookupError
    with explained(f"{path} is a truncated or damaged TFLite file", "copy it again", *errors):
        model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
        samples = _samples(model)
        return [
            _layer(model, graph, operator, samples)
            for graph in model.subgraphs
            for operator in graph.operators or ()
            if not only_float or _is_float(graph, operator)
        ]


def _samples(model: schema.ModelT) -> int:
    graph = model.subgraphs[0]

    def first_axes(indices: Iterable[int]) -> list[int]:
        shapes = (graph.tensors[index].shape for index in indices)
        return [int(shape[0]) for shape in shapes if shape is not None and len(shape)]

    convolved = (op.outputs[0] for op in graph.operators or () if "CONV" in _kind(model, op))
    return samples_in_a_call(first_axes(graph.inputs), first_axes(convolved))


def _kind(model: schema.ModelT, operator: schema.OperatorT) -> str:
    code = model.operatorCodes[operator.opcodeIndex]
    if code.customCode:
        return code.customCode.decode(errors="replace")
    return _NAMES[max(code.builtinCode, code.deprecatedBuiltinCode)]


def _is_float(graph: schema.SubGraphT, operator: schema.OperatorT) -> bool:
    """Float both going in and coming out, which a quantize or dequantize is not."""
    sides = (() if side is None else side for side in (operator.inputs, operator.outputs))
    floats = schema.TensorType.FLOAT32
    return all(any(i >= 0 and graph.tensors[i].type == floats for i in side) for side in sides)


def _layer(
    model: schema.ModelT, graph: schema.SubGraphT, operator: schema.OperatorT, samples: int
) -> Layer:
    def shape(tensor: schema.TensorT) -> list[int]:
        return [] if tensor.shape is None else tensor.shape.tolist()

    kind = _kind(model, operator)
    inputs, outputs = (
        [graph.tensors[index] for index in (() if side is None else side) if index >= 0]
        for side in (operator.inputs, operator.outputs)
    )
    stored = [t for t in inputs if model.buffers[t.buffer].data is not None]
    # Integer constants are shapes and axes, except as a quantized layer's bias.
    numbers = [
        t for t in stored if t.type not in _INDEX_TYPES or (kind in _WEIGHTED and t is inputs[-1])
    ]
    parameters = sum(math.prod(shape(tensor)) for tensor in numbers)
    if not outputs:
        return Layer("", kind, (), parameters, 0)
    multiply_adds = 0
    if kind in _WEIGHTED:
        positions = shape(inputs[2] if kind == "TRANSPOSE_CONV" else outputs[0])[:-1]
        multiply_adds = math.prod(positions) * math.prod(shape(inputs[1])) // samples
    free = outputs[0].shapeSignature
    sizes = shape(outputs[0]) if free is None else free.tolist()
    name = (outputs[0].name or b"").decode(errors="replace")
    return Layer(name, kind, tuple(n if n >= 0 else None for n in sizes), parameters, multiply_adds)
