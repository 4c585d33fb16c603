"""Removes operators that move data for nothing."""

import math
from dataclasses import replace

import numpy as np

from edgeopt.graph import Graph, Node, Shape, Tensor, ops


def simplify(graph: Graph, *, merge_pads: bool) -> Graph:
    """Joins reshapes, moves zero padding into the convolution after it, and drops no-ops."""

    def rule(new: Graph, node: Node, inputs: list[Tensor]) -> Tensor | None:
        if isinstance(node.op, ops.Conv) and not merge_pads:
            return None
        return _simplified(new, node, inputs)

    return graph.rewritten(rule).rewritten()


def _simplified(graph: Graph, node: Node, inputs: list[Tensor]) -> Tensor | None:
    op = node.op
    if isinstance(op, ops.Pool) and max(*op.window.size, *op.window.strides) == 1:
        return inputs[0]  # XNNPACK can drop the ReLU ahead of such a pool
    if not isinstance(op, ops.Cast | ops.Conv | ops.Pad | ops.Reshape | ops.Slice):
        return None
    (tensor,) = inputs
    before = tensor.producer
    if isinstance(op, ops.Reshape) and before and isinstance(before.op, ops.Reshape):
        if op.sample.count(None) <= 1:
            tensor = before.input
        return tensor if tensor.shape[1:] == op.sample else graph.add(node.name, op, tensor)
    if isinstance(op, ops.Reshape) and before and isinstance(before.op, ops.Reduce):
        # Between a pool and a convolution, a reshape takes ONNX Runtime out of its blocked layout.
        keeping = replace(before.op, keep=True)
        if len(node.input.readers) == 1 and keeping.shape(before.input.shape) == node.output.shape:
            return graph.add(before.name, keeping, before.input, quant=tensor.quant)
    if isinstance(op, ops.Conv):
        if not (before and isinstance(before.op, ops.Pad)) or op.window.pads is None:
            return None
        first = 2 if op.channels_first else 1
        outer = before.op.pads[first : first + len(op.window.size)]
        if before.op.value or sum(map(sum, outer)) != sum(map(sum, before.op.pads)):
            return None
        pads = tuple((a + c, b + d) for (a, b), (c, d) in zip(op.window.pads, outer, strict=True))
        padded = replace(op, window=op.window.with_pads(pads))
        return graph.add(node.name, padded, before.input, quant=node.output.quant)
    same = (node.output.shape, node.output.dtype) == (tensor.shape, tensor.dtype)
    sizes_tell = isinstance(op, ops.Cast | ops.Reshape) or None not in tensor.shape[1:]
    return tensor if same and sizes_tell else None


def separate_outputs(graph: Graph) -> Graph:
    """Gives each output a tensor of its own, since files name an output by naming its tensor."""
    graph = graph.rewritten()
    taken = set(graph.inputs.values())
    for name, tensor in graph.outputs.items():
        if tensor in taken:
            graph.outputs[name] = graph.add(name, ops.Reshape(tensor.shape[1:]), tensor)
        taken.add(tensor)
    return graph


def absorb_transposes(graph: Graph) -> Graph:
    """Removes a transpose beside a flatten by reordering the rows or columns of a Dense instead."""
    graph = graph.rewritten()
    for node in graph:
        op = node.op
        if isinstance(op, ops.Transpose) and None not in node.input.shape[1:]:
            changes = _into_readers(graph, node, op) or _into_producer(graph, node, op)
            for changed, new_op in changes.items():
                changed.op = new_op
            if changes:
                graph.bypass(node)
    # Shapes between a changed Dense and its transpose are stale, so they are worked out afresh.
    return graph.rewritten(
        lambda new, node, inputs: (
            new.add(node.name, node.op, *inputs, quant=node.output.quant)
            if isinstance(node.op, ops.Elementwise | ops.Reshape)
            else None
        )
    )


def _element_order(shape: Shape, order: tuple[int, ...] | np.ndarray) -> np.ndarray:
    """For each element of a transposed sample, where it stood before."""
    sizes = [1, *(size or 0 for size in shape[1:])]
    return np.arange(math.prod(sizes)).reshape(sizes).transpose(order).ravel()


def _picking(op: ops.Elementwise, order: np.ndarray) -> ops.Op:
    return op.rearranged(lambda array: array.take(order, axis=1, mode="clip"))


def _into_readers(graph: Graph, transpose: Node, op: ops.Transpose) -> dict[Node, ops.Op]:
    """Transpose, flatten, then Dense layers, perhaps past elementwise ones and joins."""
    flatten = graph.only_reader(transpose.output)
    if not flatten or not isinstance(flatten.op, ops.Reshape) or flatten.output.rank != 2:
        return {}
    changes: dict[Node, ops.Op] = {flatten: flatten.op}
    pending = [(flatten.output, np.argsort(_element_order(transpose.input.shape, op.order)))]
    while pending:
        tensor, order = pending.pop()
        if graph.is_output(tensor):
            return {}
        for reader in tensor.readers:
            current = changes.get(reader, reader.op)
            if isinstance(current, ops.Dense):
                changes[reader] = replace(current, weights=current.weights.reading(order))
            elif isinstance(current, ops.Elementwise):
                changes[reader] = _picking(current, order)
                pending.append((reader.output, order))
            elif isinstance(current, ops.Concat) and reader.output.shape[1]:
                pending.append((reader.output, _joined_order(reader.inputs, tensor, order)))
            else:
                return {}
    return changes


def _joined_order(parts: list[Tensor], moved: Tensor, order: np.ndarray) -> np.ndarray:
    orders = [order if part is moved else np.arange(part.shape[1] or 0) for part in parts]
    starts = np.cumsum([0, *map(len, orders[:-1])])
    return np.concatenate([start + each for start, each in zip(starts, orders, strict=True)])


def _into_producer(graph: Graph, transpose: Node, op: ops.Transpose) -> dict[Node, ops.Op]:
    """Dense, unflatten, then transpose, perhaps past elementwise layers."""
    order = _element_order(transpose.input.shape, op.order)
    changes: dict[Node, ops.Op] = {}
    tensor, flat = transpose.input, False
    while (node := tensor.producer) and graph.only_reader(tensor):
        if isinstance(node.op, ops.Dense) and flat:
            return changes | {node: replace(node.op, weights=node.op.weights.writing(order))}
        if isinstance(node.op, ops.Elementwise):
            changes[node] = _picking(node.op, order) if flat else node.op.stored_as(op.order)
        elif isinstance(node.op, ops.Reshape) and node.input.rank == 2 and not flat:
            changes[node], flat = ops.Reshape(transpose.output.shape[1:]), True
        else:
            break
        tensor = node.input
    return {}
