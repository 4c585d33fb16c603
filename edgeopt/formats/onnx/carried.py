"""What the ONNX reader keeps, unread, for the ONNX writer."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from edgeopt.errors import EdgeoptError
from edgeopt.graph import Origin

# The first opset with Softmax on any axis and Resize without dummy inputs (ONNX Runtime 1.6).
BASE_OPSET = 13


@dataclass(frozen=True)
class OnnxOrigin(Origin):
    """`inner_names` are defined inside carried subgraphs, where ours must not shadow them."""

    format = "onnx"
    opsets: dict[str, int] = field(default_factory=dict)
    metadata: dict[str, str] = field(default_factory=dict)
    ports: dict[str, onnx.ValueInfoProto] = field(default_factory=dict)
    inner_names: set[str] = field(default_factory=set)
    # The model's own descriptive fields, such as its doc string and version.
    header: dict[str, Any] = field(default_factory=dict)


def node_name(node: onnx.NodeProto) -> str:
    return node.name or next(filter(None, node.output), node.op_type)


def label(node: onnx.NodeProto) -> str:
    return f"{node.op_type} '{node_name(node)}'"


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    """The bodies of an If, Loop or Scan, at any depth."""
    pending = [node]
    while pending:
        for attribute in pending.pop().attribute:
            for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield graph
                pending += graph.node


def with_inner_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from graph.node


def names_defined_inside(node: onnx.NodeProto) -> set[str]:
    names: set[str] = set()
    for graph in subgraphs(node):
        names.update(each.name for each in graph.input)
        names.update(each.name for each in graph.initializer)
        names.update(name for inner in graph.node for name in inner.output)
    return names


def names_read(node: onnx.NodeProto) -> list[str]:
    """A node's inputs, then what its subgraphs take from the graph around them."""
    names = dict.fromkeys(name for each in with_inner_nodes([node]) for name in each.input)
    own = names_defined_inside(node).difference(node.input)
    return [name for name in names if name and name not in own]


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
        # A body's own name hides the one outside.
        hidden = names_defined_inside(node)
        node.input[:] = [renamed.get(name, name) for name in node.input]
        for inner in (inner for graph in subgraphs(node) for inner in graph.node):
            inner.input[:] = [n if n in hidden else renamed.get(n, n) for n in inner.input]
        fresh = iter(outputs)
        node.output[:] = [name and next(fresh) for name in node.output]
        node.name = outputs[0]
        return node


def opsets_of(model: onnx.ModelProto) -> dict[str, int]:
    return {each.domain: each.version for each in model.opset_import}


def training_error(node: onnx.NodeProto) -> EdgeoptError:
    return EdgeoptError(
        f"{label(node)} is in training mode; export the model for inference "
        "(model.eval() in PyTorch, training=False in Keras)."
    )
