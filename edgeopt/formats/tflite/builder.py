"""Assembles a TFLite flatbuffer from tensors and operators."""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgeopt.errors import UnsupportedError
from edgeopt.graph import Graph, QuantParams, Shape

_SCHEMA_VERSION = 3
# Codes from this one up live only in the newer, wider field.
_FIRST_WIDE_CODE = 127
# Equal constants up to this size, such as every SELU's slopes, are stored and cached once.
_SHARED_BYTES = 8192


class AlignedBuffer(schema.BufferT):
    """The schema asks for data on 16-byte boundaries, which its Python classes leave out.

    They also copy it twice on the way.
    """

    def Pack(self, builder: flatbuffers.Builder) -> int:
        if self.data is None:
            return super().Pack(builder)
        size = len(self.data)
        builder.StartVector(1, size, 16)
        builder.head -= size
        memoryview(builder.Bytes)[builder.head : builder.head + size] = self.data.data
        data = builder.EndVector()
        schema.BufferStart(builder)
        schema.BufferAddData(builder, data)
        return schema.BufferEnd(builder)


def serialise(model: schema.ModelT) -> memoryview:
    model.buffers = [AlignedBuffer(each.data) for each in model.buffers]
    weights = sum(len(each.data) + 64 for each in model.buffers if each.data is not None)
    tensors = sum(len(subgraph.tensors) for subgraph in model.subgraphs)
    # Sized ahead, because growing would hold the weights three times over.
    builder = flatbuffers.Builder(weights + 512 * tensors + 4096)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return memoryview(builder.Bytes)[builder.Head() :]


def name_ports(model: schema.ModelT, inputs: dict[str, int], outputs: dict[str, int]) -> None:
    """Sets the order and names of inputs and outputs, for both ways of calling a model."""
    subgraph = model.subgraphs[0]
    subgraph.inputs, subgraph.outputs = list(inputs.values()), list(outputs.values())
    for name, index in (*outputs.items(), *inputs.items()):
        subgraph.tensors[index].name = name
    ins, outs = ([schema.TensorMapT(*port) for port in side.items()] for side in (inputs, outputs))
    model.signatureDefs = [schema.SignatureDefT(ins, outs, "serving_default", subgraphIndex=0)]


def _quantization(scales: Any, zero_point: int, axis: int = 0) -> schema.QuantizationParametersT:
    scales = np.asarray(scales, np.float32)
    zero_points = np.full(len(scales), zero_point, np.int64)
    return schema.QuantizationParametersT(
        scale=scales, zeroPoint=zero_points, quantizedDimension=axis
    )


class Builder:
    def __init__(self, *, resizable: bool) -> None:
        self.resizable = resizable
        self.tensors: list[schema.TensorT] = []
        self._buffers = [schema.BufferT()]
        self._small_buffers: dict[bytes, int] = {}
        self._operators: list[schema.OperatorT] = []
        self._codes: dict[tuple[str, int], int] = {}

    def tensor(
        self, name: str, shape: Shape, dtype: str = "float32", quant: QuantParams | None = None
    ) -> int:
        if not hasattr(schema.TensorType, dtype.upper()):
            raise UnsupportedError(f"TFLite has no {dtype} tensors.")
        tensor = schema.TensorT(name=name, shape=[size or 1 for size in shape])
        tensor.type = getattr(schema.TensorType, dtype.upper())
        if None in shape and self.resizable:
            tensor.shapeSignature = [size or -1 for size in shape]
        if quant:
            tensor.quantization = _quantization([quant.scale], quant.stored_zero(dtype))
        elif dtype == "uint8":
            tensor.quantization = _quantization([1], 0)
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def scale_of(self, index: int) -> float:
        return self.tensors[index].quantization.scale[0]

    def constant(
        self, name: str, values: Any, dtype: str = "float32", quant: QuantParams | None = None
    ) -> int:
        array = np.asarray(values, dtype, order="C")
        buffer = len(self._buffers)
        if array.nbytes <= _SHARED_BYTES:
            buffer = self._small_buffers.setdefault(array.tobytes(), buffer)
        if buffer == len(self._buffers):
            self._buffers.append(schema.BufferT(array.reshape(-1).view(np.uint8)))
        index = self.tensor(name, array.shape, dtype, quant)
        self.tensors[index].buffer = buffer
        return index

    def per_channel(self, name: str, values: np.ndarray, scales: np.ndarray, axis: int) -> int:
        index = self.constant(name, values, values.dtype.name)
        self.tensors[index].quantization = _quantization(scales, 0, axis)
        return index

    def rounded(self, name: str, values: Any, quant: QuantParams | None = None) -> int:
        """Real values as an int8 constant, under `quant` or else under their own range."""
        quant = quant or QuantParams.covering(np.min(values), np.max(values))
        return self.constant(name, quant.quantize(values), "int8", quant)

    def fp16(self, name: str, values: np.ndarray) -> int:
        """Stored in float16; the runtime widens it once, as it loads."""
        widened = self.tensor(name, values.shape)
        stored = self.constant(f"{name}/half", values, "float16")
        self.operator("DEQUANTIZE", [stored], widened, version=3)
        return widened

    def operator(
        self, code: str, inputs: Sequence[int], output: int, options: Any = None, version: int = 1
    ) -> None:
        index = self._codes.setdefault((code, version), len(self._codes))
        operator = schema.OperatorT(index, list(inputs), [output])
        if options is not None:
            kind = getattr(schema.BuiltinOptions, type(options).__name__[:-1])
            operator.builtinOptions, operator.builtinOptionsType = options, kind
        self._operators.append(operator)

    def model(self, description: str) -> schema.ModelT:
        codes = []
        for name, version in self._codes:
            code = getattr(schema.BuiltinOperator, name)
            narrow = min(code, _FIRST_WIDE_CODE)
            codes.append(schema.OperatorCodeT(narrow, version=version, builtinCode=code))
        subgraph = schema.SubGraphT(self.tensors, operators=self._operators, name="main")
        return schema.ModelT(_SCHEMA_VERSION, codes, [subgraph], description, self._buffers)


def with_ports_of(graph: Graph, content: bytes) -> memoryview:
    """Gives a file from the stock converter the source's port names and order."""
    model = schema.ModelT.InitFromPackedBuf(content)
    (signature,) = model.signatureDefs
    index = {p.name.decode(): p.tensorIndex for p in (*signature.inputs, *signature.outputs)}
    inputs = {name: index[f"in_{place}"] for place, name in enumerate(graph.inputs)}
    outputs = {name: index[f"out_{place}"] for place, name in enumerate(graph.outputs)}
    name_ports(model, inputs, outputs)
    return serialise(model)
