"""Chooses how each tensor is stored, so that a transpose runs only where one must.

Transposes are not copied: each tensor is a view of stored data in some axis order. Most operators
work in any order and keep their input's. Spatial ones demand the target's, and carried layers and
outputs demand the source's; only then is data moved, once for all who want that order.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from edgeopt.graph import Graph, Node, Shape, Tensor, Window, ops
from edgeopt.passes.simplify import absorb_transposes, simplify


class _View(NamedTuple):
    stored: Tensor
    axes: ops.Axes


def propagate_layout(
    graph: Graph, *, channels_first: bool = False, only_2d: bool = False, merge_pads: bool = True
) -> Graph:
    """`only_2d` stores sequences as images one row high, for formats without 1-D operators."""
    graph = absorb_transposes(_Layout(graph, channels_first, only_2d).result())
    return simplify(graph, merge_pads=merge_pads)


def _plain(tensor: Tensor) -> ops.Axes:
    return tuple(range(tensor.rank))


class _Layout:
    def __init__(self, graph: Graph, channels_first: bool, only_2d: bool) -> None:
        self.source, self.channels_first, self.only_2d = graph, channels_first, only_2d
        self.graph, inputs = graph.blank()
        self.views = {old: _View(new, _plain(new)) for old, new in inputs.items()}
        self.moved: dict[tuple[Tensor, ops.Axes], Tensor] = {}

    def result(self) -> Graph:
        for node in self.source:
            if isinstance(node.op, ops.Opaque):
                inputs = [self._as_in_source(tensor) for tensor in node.inputs]
                for old, new in zip(node.outputs, self.graph.copy_node(node, inputs), strict=True):
                    self.views[old] = _View(new, _plain(new))
            else:
                self.views[node.output] = self._place(node)
        outputs = self.source.outputs.items()
        self.graph.outputs = {name: self._as_in_source(t) for name, t in outputs}
        return self.graph

    def _place(self, node: Node) -> _View:
        op, view = node.op, self.views[node.input]
        axes, last = view.axes, node.input.rank - 1
        if isinstance(op, ops.Transpose):
            return _View(view.stored, tuple(a and op.order.index(a) for a in axes))
        if isinstance(op, ops.Reshape):
            return self._reshape(node)
        if isinstance(op, ops.Dense) and axes[-1] != last:
            if self.channels_first and last in (2, 3) and axes == self._spatial_axes(last + 1):
                ones = (1,) * (last - 1)
                op = ops.Conv(op.weights.with_window(ones), Window.valid(ones))
            else:
                axes = _plain(node.input)
        if isinstance(op, ops.Spatial):
            axes = self._spatial_axes(last + 1)
            op = replace(op.lifted() if None in axes else op, channels_first=self.channels_first)
        elif isinstance(op, ops.Softmax) and axes[-1] != op.axis and not self.channels_first:
            axes = (*(axis for axis in axes if axis != op.axis), op.axis)
        elif isinstance(op, ops.Affine) and self.channels_first and self._feeds_spatial(node):
            # After the transpose that comes anyway, it runs over whole planes, not three values.
            axes = self._spatial_axes(last + 1)
        elif len(node.inputs) > 1:
            axes = min((self.views[t].axes for t in node.inputs), key=lambda a: self._cost(node, a))
        inputs = [self._stored(tensor, axes) for tensor in node.inputs]
        stored = self.graph.add(node.name, op.stored_as(axes), *inputs, quant=node.output.quant)
        if isinstance(op, ops.Reduce) and not op.keep:
            kept = [axis for axis in axes if axis is not None and axis not in op.axes]
            axes = tuple(sorted(kept).index(axis) for axis in kept)
        return _View(stored, axes)

    def _feeds_spatial(self, node: Node) -> bool:
        reader = self.source.only_reader(node.output)
        return reader is not None and isinstance(reader.op, ops.Spatial)

    def _spatial_axes(self, rank: int) -> ops.Axes:
        if self.channels_first:
            return ops.Transpose.channels_first(rank).order
        return (0, None, 1, 2) if self.only_2d and rank == 3 else tuple(range(rank))

    def _reshape(self, node: Node) -> _View:
        """Stays in the stored order if that keeps together each run of axes that is regrouped."""
        view, old, new = self.views[node.input], node.input.shape, node.output.shape
        order = _significant(view.axes, old)
        runs = _matching_runs(old, new)
        if runs is not None and order != sorted(order):
            runs.sort(key=lambda run: order.index(run[0][0]))
            if [axis for before, _ in runs for axis in before] == order:
                units = [axis for axis in range(1, len(new)) if new[axis] == 1]
                axes = (0, *units, *(axis for _, after in runs for axis in after))
                stored = ops.Reshape(tuple(new[axis] for axis in axes[1:]))
                return _View(self.graph.add(node.name, stored, view.stored), axes)
        tensor = view.stored if order == sorted(order) else self._as_in_source(node.input)
        return _View(self.graph.add(node.name, node.op, tensor), _plain(node.output))

    def _cost(self, node: Node, axes: ops.Axes) -> tuple[int, bool]:
        """The transposes that `axes` would take; on a tie, the order that convolutions want."""
        count = 0
        for tensor in node.inputs:
            view = self.views[tensor]
            moves = _significant(view.axes, tensor.shape) != _significant(axes, tensor.shape)
            count += moves and self._key(view, axes) not in self.moved
        return count, axes != self._spatial_axes(node.input.rank)

    def _key(self, view: _View, axes: ops.Axes) -> tuple[Tensor, ops.Axes]:
        return view.stored, tuple(a if a is None else view.axes.index(a) for a in axes)

    def _as_in_source(self, tensor: Tensor) -> Tensor:
        return self._stored(tensor, _plain(tensor))

    def _stored(self, tensor: Tensor, axes: ops.Axes) -> Tensor:
        """The data of the source's `tensor`, in this order."""
        view = self.views[tensor]
        if view.axes == axes:
            return view.stored
        key = self._key(view, axes)
        if key not in self.moved:
            stored = view.stored
            name = stored.producer.name if stored.producer else "input"
            if _significant(view.axes, tensor.shape) != _significant(axes, tensor.shape):
                order = [place for place in key[1] if place is not None]
                order += [place for place, axis in enumerate(view.axes) if axis is None]
                stored = self.graph.add(f"{name}/transpose", ops.Transpose(tuple(order)), stored)
            sample = tuple(1 if axis is None else tensor.shape[axis] for axis in axes[1:])
            if stored.shape[1:] != sample:
                stored = self.graph.add(f"{name}/reshape", ops.Reshape(sample), stored)
            self.moved[key] = stored
        return self.moved[key]


def _significant(axes: ops.Axes, shape: Shape) -> list[int]:
    """The axes whose order matters: not the batch, and longer than 1."""
    return [axis for axis in axes if axis and shape[axis] != 1]


def _matching_runs(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]] | None:
    """The shortest runs of axes that hold the same elements before and after a reshape."""
    sides = [_significant(tuple(range(len(shape))), shape) for shape in (old, new)]
    runs = []
    while sides[0] and sides[1]:
        run = [sides[0].pop(0)], [sides[1].pop(0)]
        while [old[axis] for axis in run[0]] != [new[axis] for axis in run[1]]:
            sizes = [math.prod(shape[a] or 0 for a in run[i]) for i, shape in enumerate((old, new))]
            shorter = int(sizes[1] < sizes[0])
            if 0 in sizes:
                return None
            if sizes[0] == sizes[1]:
                break
            if not sides[shorter]:
                return None
            run[shorter].append(sides[shorter].pop(0))
        runs.append(run)
    return None if any(sides) else runs
