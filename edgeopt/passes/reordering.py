"""Removes a transpose beside a flatten by reordering the rows or columns of a Dense instead."""

import math
from dataclasses import replace

import numpy as np

from edgeopt.graph.graph import Graph, Node, Tensor
from edgeopt.graph.maps import Shape
from edgeopt.graph.ops import Concat, Dense, Elementwise, Op, Reshape, Transpose


def absorb_transposes(graph: Graph) -> Graph:
    graph = graph.rewritten()
    for node in graph:
        op = node.op
        if isinstance(op, Transpose) and None not in node.input.shape[1:]:
            changes = _into_readers(graph, node, op) or _into_producer(graph, node, op)
            for changed, new_op in changes.items():
                changed.op = new_op
            if changes:
                graph.bypass(node)
    # Shapes between a changed Dense and its transpose are stale, so they are worked out afresh.
    return graph.rewritten(
        lambda new, node, inputs: (
            new.add(node.name, node.op, *inputs, grid=node.output.grid)
            if isinstance(node.op, Elementwise | Reshape)
            else None
        )
    )


def _element_order(shape: Shape, order: tuple[int, ...] | np.ndarray) -> np.ndarray:
    """For each element of a transposed sample, where it stood before."""
    sizes = [1, *(size or 0 for size in shape[1:])]
    return np.arange(math.prod(sizes)).reshape(sizes).transpose(order).ravel()


def _picking(op: Elementwise, order: np.ndarray) -> Op:
    return op.rearranged(lambda array: array.take(order, axis=1, mode="clip"))


def _into_readers(graph: Graph, transpose: Node, op: Transpose) -> dict[Node, Op]:
    """Transpose, flatten, then Dense layers, perhaps past elementwise ones and joins."""
    flatten = graph.only_reader(transpose.output)
    if not flatten or not isinstance(flatten.op, Reshape) or flatten.output.rank != 2:
        return {}
    changes: dict[Node, Op] = {flatten: flatten.op}
    pending = [(flatten.output, np.argsort(_element_order(transpose.input.shape, op.order)))]
    while pending:
        tensor, order = pending.pop()
        if graph.is_output(tensor):
            return {}
        for reader in tensor.readers:
            current = changes.get(reader, reader.op)
            if isinstance(current, Dense):
                changes[reader] = replace(current, weights=current.weights.reading(order))
            elif isinstance(current, Elementwise):
                changes[reader] = _picking(current, order)
                pending.append((reader.output, order))
            elif isinstance(current, Concat) and reader.output.shape[1]:
                pending.append((reader.output, _joined_order(reader.inputs, tensor, order)))
            else:
                return {}
    return changes


def _joined_order(parts: list[Tensor], moved: Tensor, order: np.ndarray) -> np.ndarray:
    orders = [order if part is moved else np.arange(part.shape[1] or 0) for part in parts]
    starts = np.cumsum([0, *map(len, orders[:-1])])
    return np.concatenate([start + each for start, each in zip(starts, orders, strict=True)])


def _into_producer(graph: Graph, transpose: Node, op: Transpose) -> dict[Node, Op]:
    """Dense, unflatten, then transpose, perhaps past elementwise layers."""
    order = _element_order(transpose.input.shape, op.order)
    changes: dict[Node, Op] = {}
    tensor, flat = transpose.input, False
    while (node := tensor.producer) and graph.only_reader(tensor):
        if isinstance(node.op, Dense) and flat:
            return changes | {node: replace(node.op, weights=node.op.weights.writing(order))}
        if isinstance(node.op, Elementwise):
            changes[node] = _picking(node.op, order) if flat else node.op.stored_as(op.order)
        elif isinstance(node.op, Reshape) and node.input.rank == 2 and not flat:
            changes[node], flat = Reshape(transpose.output.shape[1:]), True
        else:
            break
        tensor = node.input
    return {}
