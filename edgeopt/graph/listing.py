"""A model as a table of layers."""

from dataclasses import dataclass

from edgeopt.graph.graph import Graph
from edgeopt.graph.maps import Shape


@dataclass(frozen=True)
class Layer:
    """`multiply_adds` is for one sample, and None where it is not known."""

    name: str
    kind: str
    shape: Shape
    parameters: int
    multiply_adds: int | None


def list_layers(graph: Graph) -> list[Layer]:
    return [
        Layer(n.name, n.op.kind, n.output.shape, n.op.parameters, n.op.multiply_adds(n.site))
        for n in graph
    ]
