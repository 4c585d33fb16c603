"""The stock converters, for a folded model that still carries layers of Keras' own.

Ports go in and come out as `in_0`, `out_0` and so on, because the converters alter other names.
"""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from edgeopt.errors import UnsupportedError, explained
from edgeopt.formats.keras.calls import CarriedCall
from edgeopt.formats.keras.internals import Copies, all_layers
from edgeopt.formats.keras.writer import build_keras
from edgeopt.graph import Graph, Node
from edgeopt.graph.ops import Opaque
from edgeopt.runtimes.batching import calls_of

_ONNX_OPSET = 15
_LONGEST_UNROLLED = 200


def stock_tflite(graph: Graph, precision: str, calibration: Sequence[np.ndarray]) -> bytes:
    """`precision` is "float32", "fp16" or "int8", and only the last needs `calibration`."""
    for name, tensor in graph.inputs.items():
        if None in tensor.shape[1:]:
            raise UnsupportedError(
                f"input '{name}' needs a fixed size in TFLite, because of {graph.carried()[0]}; "
                "give --input-shape."
            )
    if precision == "int8":
        graph = _unrolled(graph)
    content = _blaming_a_layer(_to_tflite, graph, "needs Flex ops or others that TFLite lacks")
    if precision == "int8" and schema.Model.GetRootAs(content).SubgraphsLength() > 1:
        raise UnsupportedError(
            f"the stock quantizer crashes on loops, such as a recurrent layer of over "
            f"{_LONGEST_UNROLLED} steps; use --quantize fp16."
        )
    return content if precision == "float32" else _quantized(graph, precision, calibration)


def _unrolled(graph: Graph) -> Graph:
    """With recurrent layers written out step by step, so that they make no loop."""
    graph, copies = graph.rewritten(), Copies()
    for node in graph:
        if isinstance(op := node.op, Opaque):
            call, steps = op.payload, max(filter(None, (1, *node.input.shape[1:2])))
            for layer in all_layers(call.operation) if steps <= _LONGEST_UNROLLED else ():
                if isinstance(layer, keras.layers.RNN):
                    copies(layer, unroll=True)
                    node.op = replace(op, payload=replace(call, operation=copies(call.operation)))
    return graph


def _quantized(graph: Graph, precision: str, calibration: Sequence[np.ndarray]) -> bytes:
    def samples() -> Iterator[dict[str, np.ndarray]]:
        for arrays in calls_of(graph, calibration):
            yield {f"in_{index}": array for index, array in enumerate(arrays)}

    def configure(converter: Any) -> None:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        if precision == "fp16":
            converter.target_spec.supported_types = [tf.float16]
        else:
            converter.representative_dataset = samples

    return _to_tflite(graph, configure)


def stock_onnx(graph: Graph) -> Any:
    return _blaming_a_layer(_to_onnx, graph, "has no ONNX form")


def _blaming_a_layer(convert: Callable[[Graph], Any], graph: Graph, complaint: str) -> Any:
    try:
        return convert(graph)
    except _ConverterError:
        for node in graph.carried():
            try:
                convert(_alone(node))
            except _ConverterError as error:
                raise UnsupportedError(f"{node} {complaint}; replace that layer.") from error
        raise


class _ConverterError(UnsupportedError):
    """From inside a stock converter, which raises all sorts."""


def _converting() -> AbstractContextManager[None]:
    return explained("the stock converter failed", "try another format", kind=_ConverterError)


def _alone(node: Node) -> Graph:
    assert isinstance(node.op, Opaque) and isinstance(node.op.payload, CarriedCall)
    graph = Graph()
    inputs = [graph.add_input(f"in_{i}", t.shape, t.dtype) for i, t in enumerate(node.inputs)]
    graph.outputs = {f"out_{i}": t for i, t in enumerate(graph.copy_node(node, inputs))}
    return graph


def _endpoint(graph: Graph, batch: int | None) -> tuple[keras.Model, Any, list[tf.TensorSpec]]:
    model = build_keras(graph)

    specs = [
        tf.TensorSpec((tensor.shape[0] or batch, *tensor.shape[1:]), tensor.dtype, f"in_{index}")
        for index, tensor in enumerate(graph.inputs.values())
    ]

    def call(*inputs: Any) -> dict[str, Any]:
        results = model(keras.tree.pack_sequence_as(model.input, inputs), training=False)
        return {f"out_{index}": each for index, each in enumerate(keras.tree.flatten(results))}

    return model, call, specs


def _to_tflite(graph: Graph, configure: Callable[[Any], None] = lambda _: None) -> bytes:
    model, call, specs = _endpoint(graph, batch=1)
    with tempfile.TemporaryDirectory() as folder, _converting():
        archive = keras.export.ExportArchive()
        archive.track(model)
        archive.add_endpoint("serving_default", call, specs)
        archive.write_out(folder, verbose=False)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        configure(converter)
        return converter.convert()


def _erfc(graph: Any, node: Any, name: str, _args: Any) -> None:
    """erfc(x) = 1 - erf(x). TensorFlow's GELU uses it, and tf2onnx does not know it."""
    erf = graph.make_node("Erf", node.input[:])
    one = graph.make_const(f"{name}/one", np.ones((), np.float32))
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])


def _to_onnx(graph: Graph) -> Any:
    import onnx
    import tf2onnx

    _, call, specs = _endpoint(graph, batch=None)
    with _converting():
        model, _ = tf2onnx.convert.from_function(
            tf.function(call), specs, opset=_ONNX_OPSET, custom_op_handlers={"Erfc": (_erfc, [])}
        )
        # tf2onnx leaves an operator that it does not know in place, with only a log line.
        onnx.checker.check_model(model)
    return model
