"""Finishes a file from tf2onnx, which our own writer never saw: its ports, and its precision."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgeopt.errors import UnsupportedError, explained
from edgeopt.formats.onnx.carried import subgraphs
from edgeopt.graph import Graph, Names
from edgeopt.runtimes.batching import calls_of

_WEIGHTED = ["Conv", "Gemm", "MatMul"]
_FEWEST_IN_FP16 = 256


def with_ports_of(graph: Graph, model: onnx.ModelProto, metadata: dict[str, str]) -> bytes:
    renamed = {f"in_{place}": name for place, name in enumerate(graph.inputs)}
    renamed |= {f"out_{place}": name for place, name in enumerate(graph.outputs)}
    order = list(renamed)
    graphs = [model.graph, *(inner for node in model.graph.node for inner in subgraphs(node))]
    nodes = [node for each in graphs for node in each.node]
    values = [v for g in graphs for v in (*g.input, *g.output, *g.value_info, *g.initializer)]
    used = {*(value.name for value in values), *(name for node in nodes for name in node.output)}
    names = Names([*used, *renamed.values()])
    renamed |= {
        name: names.fresh(name) for name in used.intersection(renamed.values()) - set(order)
    }
    for side in (model.graph.input, model.graph.output):
        side.sort(key=lambda port: order.index(port.name))
    for value in values:
        value.name = renamed.get(value.name, value.name)
    for side in (side for node in nodes for side in (node.input, node.output)):
        side[:] = [renamed.get(name, name) for name in side]
    onnx.helper.set_model_props(model, metadata)
    return model.SerializeToString()


def quantize_file(
    path: Path, graph: Graph, calibration: Sequence[np.ndarray], *, reduce_range: bool
) -> None:
    """With ONNX Runtime's own quantizer. Weights have 7 bits or no sign, so none saturates."""
    from onnxruntime import quantization

    feeds = (dict(zip(graph.inputs, rows, strict=True)) for rows in calls_of(graph, calibration))

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(feeds, None)

    types = quantization.QuantType
    with explained("the stock quantizer failed", "try --quantize fp16", kind=UnsupportedError):
        quantization.quantize_static(
            path,
            path,
            Reader(),
            op_types_to_quantize=_WEIGHTED,
            per_channel=True,
            reduce_range=reduce_range,
            activation_type=types.QUInt8,
            weight_type=types.QInt8 if reduce_range else types.QUInt8,
            extra_options={"WeightSymmetric": True},
        )


def store_in_fp16(path: Path) -> None:
    model = onnx.load(path)
    graph = model.graph
    outputs = [name for node in graph.node for name in node.output]
    names = Names([*(tensor.name for tensor in graph.initializer), *outputs])
    for tensor in graph.initializer:
        values = numpy_helper.to_array(tensor)
        large = values.dtype == np.float32 and values.ndim > 1 and values.size >= _FEWEST_IN_FP16
        if large and np.abs(values).max() <= np.finfo(np.float16).max:
            name, half = tensor.name, names.fresh(f"{tensor.name}/half")
            tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), half))
            cast = helper.make_node("Cast", [half], [name], to=onnx.TensorProto.FLOAT)
            graph.node.insert(0, cast)
    onnx.save(model, path)
