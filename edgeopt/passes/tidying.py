"""Removes operators that move data for nothing."""

from dataclasses import replace

from edgeopt.graph.graph import Graph, Node, Tensor
from edgeopt.graph.ops import Cast, Conv, Pad, Pool, Reduce, Reshape, Slice


def tidy(graph: Graph, *, merge_pads: bool) -> Graph:
    """Joins reshapes, moves zero padding into the convolution after it, and drops no-ops."""

    def rule(new: Graph, node: Node, inputs: list[Tensor]) -> Tensor | None:
        return _tidied(new, node, inputs) if merge_pads or not isinstance(node.op, Conv) else None

    return graph.rewritten(rule).rewritten()


def _tidied(graph: Graph, node: Node, inputs: list[Tensor]) -> Tensor | None:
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
            return graph.add(before.name, keeping, before.input, grid=tensor.grid)
    if isinstance(op, Conv):
        if not (before and isinstance(before.op, Pad)) or op.window.pads is None:
            return None
        first = 2 if op.channels_first else 1
        outer = before.op.pads[first : first + len(op.window.size)]
        if before.op.value or sum(map(sum, outer)) != sum(map(sum, before.op.pads)):
            return None
        pads = tuple((a + c, b + d) for (a, b), (c, d) in zip(op.window.pads, outer, strict=True))
        padded = replace(op, window=op.window.with_pads(pads))
        return graph.add(node.name, padded, before.input, grid=node.output.grid)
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
