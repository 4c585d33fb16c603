"""Gives every tensor a place: in a port, or in the one workspace.

A reshape shares its input's place. A tensor that is about to be padded or concatenated is written
straight into the result, so those steps copy nothing. Buffers whose lives do not overlap share
bytes.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from edgeopt.formats.c.interface import ctype
from edgeopt.formats.c.schedule import Step
from edgeopt.formats.c.views import Sizes, View
from edgeopt.graph import ops
from edgeopt.graph.graph import Node, Tensor

ALIGNMENT = 64
# An int8 sum reads its inputs four at a time, and so up to this far past the last one.
_OVERRUN = 3


def sizes(tensor: Tensor, rows: int) -> Sizes:
    return (rows, *(size or 0 for size in tensor.shape[1:]))


def parts_of(node: Node, whole: View) -> Iterator[tuple[Tensor, View]]:
    """Where each input of a Pad or Concat lies within its output."""
    op = node.op
    start = [pad[0] for pad in op.pads] if isinstance(op, ops.Pad) else [0] * node.output.rank
    for tensor in node.inputs:
        part = whole.part(start, sizes(tensor, whole.shape[0]))
        yield tensor, part
        if isinstance(op, ops.Concat):
            start[op.axis] += part.shape[op.axis]


def plan_memory(
    steps: list[Step], ports: dict[Tensor, View], rows: int, byte: str
) -> tuple[dict[Tensor, View], int]:
    """The view of each tensor, and the workspace's size. int8 tensors are stored as `byte`."""
    views = dict(ports)
    lengths: dict[str, int] = {}
    reshapes = [step.head for step in steps if isinstance(step.head.op, ops.Reshape)]
    packed = {tensor for node in reshapes for tensor in (node.input, node.output)}
    # A reshaped tensor that ends up in an output is written there in the first place.
    for node in reversed(reshapes):
        if node.output in views and node.input not in views:
            views[node.input] = views[node.output].reshaped(sizes(node.input, rows))

    def placed(tensor: Tensor) -> View:
        if tensor not in views and tensor.producer and isinstance(tensor.producer.op, ops.Reshape):
            views[tensor] = placed(tensor.producer.input).reshaped(sizes(tensor, rows))
        if tensor not in views:
            own = byte if tensor.grid else ctype(tensor)
            views[tensor] = view = View.packed(
                f"#{len(lengths)}", sizes(tensor, rows), own, tensor.grid
            )
            size = math.prod(view.shape) * np.dtype(tensor.dtype).itemsize
            lengths[view.pointer] = size + _OVERRUN * bool(tensor.grid)
        return views[tensor]

    for step in reversed(steps):
        whole = placed(step.output)
        if isinstance(step.head.op, ops.Pad | ops.Concat):
            for tensor, part in parts_of(step.head, whole):
                if tensor not in packed and step.head.inputs.count(tensor) == 1:
                    views.setdefault(tensor, part)

    lives: dict[str, list[int]] = {}
    for time, step in enumerate(steps):
        for buffer in {views[tensor].pointer for tensor in (*step.inputs, step.output)}:
            lives.setdefault(buffer, [time, time])[1] = time
    starts, total = _pack(lengths, lives)
    for tensor, view in views.items():
        if view.pointer in starts:
            offset = view.offset + starts[view.pointer] // np.dtype(tensor.dtype).itemsize
            views[tensor] = replace(view, pointer=f"({view.ctype} *)workspace", offset=offset)
    return views, total


def _pack(lengths: dict[str, int], lives: dict[str, list[int]]) -> tuple[dict[str, int], int]:
    """Largest first, each in the lowest gap among the buffers that live at the same time."""
    order = sorted(lengths, key=lambda buffer: -lengths[buffer])
    first, last = np.array([lives[buffer] for buffer in order], int).reshape(-1, 2).T
    starts, ends = np.zeros((2, len(order)), int)
    for index, buffer in enumerate(order):
        length = -(-lengths[buffer] // ALIGNMENT) * ALIGNMENT
        rivals = np.flatnonzero((first[:index] <= last[index]) & (last[:index] >= first[index]))
        start = 0
        for rival in rivals[np.argsort(starts[rivals])]:
            if start + length > starts[rival]:
                start = max(start, ends[rival])
        starts[index], ends[index] = start, start + length
    return dict(zip(order, starts.tolist(), strict=True)), int(ends.max(initial=0))
