"""Reduces the precision of a file from tf2onnx, which our own writer never saw."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgeopt.errors import UnsupportedError, brief
from edgeopt.graph.graph import Graph, Names

_WEIGHTED = ["Conv", "Gemm", "MatMul"]
_FEWEST_TO_HALVE = 256


def quantize_file(
    path: Path, graph: Graph, calibration: Sequence[np.ndarray], *, reduce_range: bool
) -> None:
    """With ONNX Runtime's own quantizer. Weights have 7 bits or no sign, so none saturates."""
    from onnxruntime import quantization

    batch = next(iter(graph.inputs.values())).shape[0] or 1
    feeds = (
        {
            name: array[row : row + batch]
            for name, array in zip(graph.inputs, calibration, strict=True)
        }
        for row in range(0, len(calibration[0]) - batch + 1, batch)
    )

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(feeds, None)

    types = quantization.QuantType
    try:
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
    except Exception as error:  # it raises all sorts
        raise UnsupportedError(f"the stock quantizer failed: {brief(error)}") from error


def halve_file(path: Path) -> None:
    model = onnx.load(path)
    graph = model.graph
    names = Names(
        [*(t.name for t in graph.initializer), *(o for n in graph.node for o in n.output)]
    )
    for tensor in graph.initializer:
        values = numpy_helper.to_array(tensor)
        large = values.dtype == np.float32 and values.ndim > 1 and values.size >= _FEWEST_TO_HALVE
        if large and np.abs(values).max() <= np.finfo(np.float16).max:
            name, half = tensor.name, names.fresh(f"{tensor.name}/half")
            tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), half))
            graph.node.insert(
                0, helper.make_node("Cast", [half], [name], to=onnx.TensorProto.FLOAT)
            )
    onnx.save(model, path)
