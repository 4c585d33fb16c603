"""What the ONNX reader keeps, unread, for the ONNX writer."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import onnx


@dataclass(frozen=True)
class OnnxOrigin:
    """`inner_names` are defined inside carried subgraphs, where ours must not shadow them."""

    opsets: dict[str, int] = field(default_factory=dict)
    metadata: dict[str, str] = field(default_factory=dict)
    ports: dict[str, onnx.ValueInfoProto] = field(default_factory=dict)
    inner_names: set[str] = field(default_factory=set)


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    """The bodies of an If, Loop or Scan, at any depth."""
    for attribute in node.attribute:
        for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
            yield graph
            for inner in graph.node:
                yield from subgraphs(inner)


def names_defined_inside(node: onnx.NodeProto) -> set[str]:
    names: set[str] = set()
    for graph in subgraphs(node):
        names.update(each.name for each in (*graph.input, *graph.initializer))
        names.update(name for inner in graph.node for name in inner.output)
    return names


def names_read(node: onnx.NodeProto) -> list[str]:
    """A node's inputs, then what its subgraphs take from the graph around them."""
    inside = [name for graph in subgraphs(node) for inner in graph.node for name in inner.input]
    own = names_defined_inside(node)
    return [name for name in dict.fromkeys([*node.input, *inside]) if name and name not in own]


@dataclass(frozen=True)
class CarriedNode:
    """`inputs` are the source's names for the graph tensors that the node reads."""

    node: onnx.NodeProto
    inputs: list[str]
    constants: dict[str, np.ndarray]

    def rewired(
        self, inputs: list[str], outputs: list[str], constants: dict[str, str]
    ) -> onnx.NodeProto:
        renamed = {name: constants[name] for name in self.constants}
        renamed.update(zip(self.inputs, inputs, strict=True))
        node = onnx.NodeProto()
        node.CopyFrom(self.node)
        for each in [node, *(inner for graph in subgraphs(node) for inner in graph.node)]:
            each.input[:] = [renamed.get(name, name) for name in each.input]
        fresh = iter(outputs)
        node.output[:] = [name and next(fresh) for name in node.output]
        node.name = outputs[0]
        return node
