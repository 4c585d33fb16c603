"""Gives a model from tf2onnx the source's port names and order."""

import onnx

from edgeopt.formats.onnx.carried import subgraphs
from edgeopt.graph.graph import Graph, Names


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
