"""Gives a file from the stock converter the source's port names and order."""

from ai_edge_litert import schema_py_generated as schema

from edgeopt.formats.tflite.builder import name_ports, serialise
from edgeopt.graph.graph import Graph


def with_ports_of(graph: Graph, content: bytes) -> memoryview:
    model = schema.ModelT.InitFromPackedBuf(content)
    (signature,) = model.signatureDefs
    index = {p.name.decode(): p.tensorIndex for p in (*signature.inputs, *signature.outputs)}
    inputs = {name: index[f"in_{place}"] for place, name in enumerate(graph.inputs)}
    outputs = {name: index[f"out_{place}"] for place, name in enumerate(graph.outputs)}
    name_ports(model, inputs, outputs)
    return serialise(model)
