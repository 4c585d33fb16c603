"""Removes operators that move data for nothing."""

import math
from dataclasses import replace

import numpy as np

from edgeopt.graph import Graph, Node, Shape, Tensor
from edgeopt.graph.ops import (
    Cast,
    Concat,
    Conv,
    Dense,
    Elementwise,
    Op,
    Pad,
    Pool,
    Reduce,
    Reshape,
    Slice,
    Transpose,
)


def simplify(graph: Graph, *, merge_pads: bool) -> Graph:
    """Joins reshapes, moves zero padding into the convolution after it, and drops no-ops."""

    def rule(new: Graph, node: Node, inputs: list[Tensor]) -> Tensor | None:
        return (
            _simplified(new, node, inputs) if merge_pads or not isinstance(node.op, Conv) else None
        )

    return graph.rewritten(rule).rewritten()


def _simplified(graph: Graph, node: Node, inputs: list[Tensor]) -> Tensor | None:
    op = node.op
    if isinstance(op, Pool) and max(*op.window.size, *op.window.strides) == 1:
        return inputs[0]  # XNNPACK can drop the ReLU ahead of such a pool
    if not isinstance(op, Cast | Conv | Pad | Reshape | Slice):
        return None
    (tensor,) = inputs
    before = tensor.producer
    if isinstance(op, Reshape) and before and isinstance(before.op, Reshape):
        if op.sample.count(None) <= 1:
            tensor = before.input
        return tensor if tensor.shape[1:] == op.sample else graph.add(node.name, op, tensor)
    if isinstance(op, Reshape) and before and isinstance(before.op, Reduce):
        # Between a pool and a convolution, a reshape takes ONNX Runtime out of its blocked layout.
        keeping = replace(before.op, keep=True)
        if len(node.input.readers) == 1 and keeping.shape(before.input.shape) == node.output.shape:
            return graph.add(before.name, keeping, before.input, quant=tensor.quant)
    if isinstance(op, Conv):
        if not (before and isinstance(before.op, Pad)) or op.window.pads is None:
            return None
        first = 2 if op.channels_first else 1
        outer = before.op.pads[first : first + len(op.window.size)]
        if before.op.value or sum(map(sum, outer)) != sum(map(sum, before.op.pads)):
            return None
        pads = tuple((a + c, b + d) for (a, b), (c, d) in zip(op.window.pads, outer, strict=True))
        padded = replace(op, window=op.window.with_pads(pads))
        return graph.add(node.name, padded, before.input, quant=node.output.quant)
    same = (node.output.shape, node.output.dtype) == (tensor.shape, tensor.dtype)
    sizes_tell = isinstance(op, Cast | Reshape) or None not in tensor.shape[1:]
    return tensor if same and sizes_tell else None


def separate_outputs(graph: Graph) -> Graph:
    """Gives each output a tensor of its own, since files name an output by naming its tensor."""
    graph = graph.rewritten()
    taken = set(graph.inputs.values())
    for name, tensor in graph.outputs.items():
        if tensor in taken:
            graph.outputs[name] = graph.add(name, Reshape(tensor.shape[1:]), tensor)
        taken.add(tensor)
    return graph


def absorb_transposes(graph: Graph) -> Graph:
    """Removes a transpose beside a flatten by reordering the rows or columns of a Dense instead."""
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
            new.add(node.name, node.op, *inputs, quant=node.output.quant)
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
