"""A model as a table of layers."""

from collections.abc import Iterable
from dataclasses import dataclass

from edgeopt.graph.affine import Shape
from edgeopt.graph.graph import Graph, Node
from edgeopt.graph.ops import Spatial


@dataclass(frozen=True)
class Layer:
    """`multiply_adds` is for one sample, and None where it is not known."""

    name: str
    kind: str
    shape: Shape
    parameters: int
    multiply_adds: int | None


def samples_in_a_call(first_axes: Iterable[int | None], convolved: Iterable[int | None]) -> int:
    """For a format that names no batch: a fixed first axis is one only if a convolution says so."""
    return min({size for size in first_axes if size} & set(convolved), default=1)


def list_layers(graph: Graph, *, has_batch_axis: bool = True) -> list[Layer]:
    """Without `has_batch_axis`, a first axis may as well hold time steps, or rows."""
    first_axes = [tensor.shape[0] for tensor in graph.inputs.values() if tensor.shape]
    convolved = (node.input.shape[0] for node in graph if isinstance(node.op, Spatial))
    samples = samples_in_a_call(first_axes, first_axes if has_batch_axis else convolved)
    only_batch_is_free = all(None not in tensor.shape[1:] for tensor in graph.inputs.values())

    def multiply_adds(node: Node) -> int | None:
        site = node.site
        first = site.output[0] if site.output else 1
        if first and only_batch_is_free and not has_batch_axis:  # the batch is on another axis
            site = site._replace(output=tuple(size or 1 for size in site.output))
        count = node.op.multiply_adds(site)
        return count and count * (first or samples) // samples

    return [
        Layer(n.name, n.op.kind, n.output.shape, n.op.parameters, multiply_adds(n)) for n in graph
    ]
