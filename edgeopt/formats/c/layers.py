"""One step -> the body of its C function, by describing it to one of the kernels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial, singledispatchmethod
from itertools import pairwise

import numpy as np

from edgeopt.errors import UnsupportedError
from edgeopt.formats.c.channelwise import Combine, Taps, channelwise
from edgeopt.formats.c.constants import Constants
from edgeopt.formats.c.fused import fused
from edgeopt.formats.c.memory import parts_of
from edgeopt.formats.c.packing import in_fours, pack
from edgeopt.formats.c.processors import Processor
from edgeopt.formats.c.product import Product, multiply, panel_width
from edgeopt.formats.c.rowwise import interpolate, softmax
from edgeopt.formats.c.schedule import Step
from edgeopt.formats.c.text import Code, identifier
from edgeopt.formats.c.views import View
from edgeopt.graph import ops
from edgeopt.graph.graph import Node, Tensor
from edgeopt.graph.grids import Grid
from edgeopt.graph.window import Pads, Window

_KEEPS_ZEROS = (
    ops.Reshape | ops.Transpose | ops.Slice | ops.Pool | ops.Cast | ops.Concat | ops.Requantize
)


@dataclass(frozen=True)
class Shared:
    """What all of a model's functions have in common. Batches read the same packed weights."""

    processor: Processor
    constants: Constants
    products: dict[Node, Product] = field(default_factory=dict)


class Layer:
    """`views` holds the step's output, and the inputs that are not yet part of it."""

    def __init__(self, shared: Shared, code: Code, step: Step, views: dict[Tensor, View]) -> None:
        self.shared, self.processor, self.code = shared, shared.processor, code
        self.views, self.output = views, views[step.output]
        self.fused = [
            fused(node, before.output, views, partial(self._constant, node))
            for before, node in pairwise(_needed(step.nodes, self.output.grid))
        ]
        # With nothing fused, a layer's constants can give the steps of the output's grid directly.
        self._step = self.output.grid.scale if self.output.grid and not self.fused else None

    def _constant(self, node: Node, what: str, values: np.ndarray) -> View:
        return self.shared.constants.add(f"{identifier(node.name, 'layer')}_{what}", values)

    def _channelwise(
        self, source: View, output: View | None = None, combine: Combine | None = None
    ) -> None:
        output, combine = output or self.output, combine or Combine()
        channelwise(self.code, self.processor, source, output, self.fused, combine)

    def _windows(self, node: Node, window: Window) -> tuple[View, list[Taps]]:
        """Each output's first input, and the way from there to the others."""
        source = self.views[node.input]
        firsts = source.part([0] * 4, self.output.shape, (1, *window.strides, 1))
        axes = zip(window.size, window.dilations, source.strides[1:3], strict=True)
        return firsts, [Taps(size, dilation * stride) for size, dilation, stride in axes]

    @singledispatchmethod
    def write(self, op: ops.Op, node: Node) -> None:
        raise UnsupportedError(f"{node} has no C form.")

    @write.register
    def _alone(
        self, op: ops.Affine | ops.Activation | ops.Add | ops.Multiply | ops.Requantize, node: Node
    ) -> None:
        shape = self.output.shape

        def constant(what: str, values: np.ndarray) -> View:
            if len(shape) > 2 and 1 < values.size == values.shape[-1] < self.processor.lanes:
                # A few channels would leave the vectors empty, so they repeat along a whole row.
                values = np.broadcast_to(values, (*values.shape[:-2], *shape[-2:]))
            return self._constant(node, what, values)

        self.fused.insert(0, fused(node, node.input, self.views, constant))
        self._channelwise(self.views[node.input].broadcast(shape))

    @write.register
    def _cast(self, op: ops.Cast, node: Node) -> None:
        self._channelwise(self.views[node.input])

    @write.register
    def _reshape(self, op: ops.Reshape, node: Node) -> None:
        self._channelwise(self.views[node.input].reshaped(self.output.shape))

    @write.register
    def _transpose(self, op: ops.Transpose, node: Node) -> None:
        self._channelwise(self.views[node.input].picked(op.order))

    @write.register
    def _slice(self, op: ops.Slice, node: Node) -> None:
        starts, _, steps = zip(*op.bounds(node.input.shape), strict=True)
        self._channelwise(self.views[node.input].part(starts, self.output.shape, steps))

    @write.register
    def _assemble(self, op: ops.Pad | ops.Concat, node: Node) -> None:
        for tensor, part in parts_of(node, self.output):
            if tensor in self.views:
                self._channelwise(self.views[tensor], part)
        if isinstance(op, ops.Pad):
            filler = self._constant(node, "value", np.full([1] * len(op.pads), op.value))
            for border in _borders(self.output, op.pads):
                self._channelwise(filler.broadcast(border.shape), border)

    @write.register
    def _upsample(self, op: ops.Upsample, node: Node) -> None:
        source, output = self.views[node.input], self.output
        if op.method != "nearest":
            interpolate(self.code, self.processor, source, output, op.method)
            return
        (n, rows, columns, channels), (down, across) = source.shape, op.factors
        shape = (n, rows, down, columns, across, channels)
        a, b, c, d = source.strides
        repeated = replace(source, shape=shape, strides=(a, b, 0, c, 0, d))
        a, b, c, d = output.strides
        self._channelwise(
            repeated, replace(output, shape=shape, strides=(a, b * down, b, c * across, c, d))
        )

    @write.register
    def _softmax(self, op: ops.Softmax, node: Node) -> None:
        softmax(self.code, self.processor, self.views[node.input], self.output)

    @write.register
    def _pool(self, op: ops.Pool, node: Node) -> None:
        source, taps = self._windows(node, op.window)
        self._channelwise(source, combine=Combine(op.statistic, taps))

    @write.register
    def _reduce(self, op: ops.Reduce, node: Node) -> None:
        source = self.views[node.input]
        taps = [Taps(source.shape[axis], source.strides[axis]) for axis in op.axes]
        kept = [axis for axis in range(node.input.rank) if op.keep or axis not in op.axes]
        firsts = replace(source.picked(kept), shape=self.output.shape)
        self._channelwise(firsts, combine=Combine(op.statistic, taps))

    @write.register
    def _dense(self, op: ops.Dense, node: Node) -> None:
        self._product(node, op, replace(self.views[node.input], shape=self.output.shape), [])

    @write.register
    def _conv(self, op: ops.Conv, node: Node) -> None:
        source, taps = self._windows(node, op.window)
        weights = op.weights
        if not weights.groups == weights.inputs == weights.outputs:
            self._product(node, op, source, taps)
            return
        kernel, bias, scales, output = weights.kernel(), weights.bias, None, self.output
        if source.grid:
            kernel, steps, _ = weights.integers(source.grid.scale)
            worth = steps.astype(float) * source.grid.scale
            bias = bias - worth * _zero_point_sums(source, kernel)
            source = source.counted(from_zero_point=False)
            if self._step:
                worth, bias = worth / self._step, bias / self._step + output.zero_point
                output = output.counted(from_zero_point=False)
            scales = self._constant(node, "scales", worth)
        stored = self._constant(node, "weights", kernel.reshape(-1, weights.outputs))
        start = self._constant(node, "bias", bias)
        self._channelwise(source, output, Combine("weighted", taps, stored, start, scales))

    def _product(self, node: Node, op: ops.Linear, source: View, window: list[Taps]) -> None:
        if node not in self.shared.products:
            self.shared.products[node] = self._packed(node, op.weights, source, window)
        layer = replace(self.shared.products[node], batched=self.output.shape[0] > 1)
        output = self.output.counted() if source.grid and self._step else self.output
        multiply(self.code, self.processor, source, output, self.fused, layer)

    def _packed(
        self, node: Node, weights: ops.Weights, source: View, window: list[Taps]
    ) -> Product:
        inputs, scales = weights.source.shape[-2], None
        kernel, bias, taps = weights.kernel(), weights.bias, [*window, Taps(inputs, 1)]
        if source.grid:
            kernel, steps, bias = weights.integers(source.grid.scale)
            scales = self._constant(node, "scales", steps * (source.grid.scale / (self._step or 1)))
            bias = (bias - _zero_point_sums(source, kernel)).astype("<u4")
            if window and inputs % 4 and window[-1].stride == inputs:  # a whole row, then, in fours
                kernel, window = kernel.reshape(len(kernel), -1, weights.outputs), window[:-1]
            kernel = in_fours(kernel)
            taps = [*window, Taps(kernel.shape[-2], 4)]
        positions = math.prod(self.output.shape[1:-1])
        most = panel_width(self.processor, positions)
        values, panels = pack(
            kernel, weights.groups, inputs, self.processor, most, narrow_tail=positions == 1
        )
        stored, start = self._constant(node, "weights", values), self._constant(node, "bias", bias)
        # In int8, zeros are skipped four at a time: runs of them are common only in raw inputs.
        sparse = _often_zero(node.input, after_relu=not source.grid)
        sparse = sparse and (not source.grid or (source.ctype, source.zero_point) == ("uint8_t", 0))
        return Product(stored, start, panels, taps, sparse, False, scales)


def _needed(nodes: list[Node], grid: Grid | None) -> list[Node]:
    """Without a last ReLU or clip whose work the ends of the output's grid do anyway."""
    *before, last = nodes
    if grid and before and isinstance(op := last.op, ops.Activation):
        bounds = {"relu": (0, math.inf), "clip": op.bounds}.get(op.function)
        if bounds and bounds[0] <= grid.low and grid.high - grid.scale / 4 <= bounds[1]:
            return before
    return nodes


def _zero_point_sums(source: View, kernel: np.ndarray) -> np.ndarray:
    """Inputs are multiplied as they are stored, so each output's bias takes this much off."""
    return source.zero_point * kernel.reshape(-1, kernel.shape[-1]).sum(axis=0, dtype=np.int64)


def _borders(whole: View, pads: Pads) -> Iterator[View]:
    """The padding, as slabs that do not overlap."""

    def along(view: View, axis: int, start: int, length: int) -> View:
        shape = (*view.shape[:axis], length, *view.shape[axis + 1 :])
        return view.part([start * (each == axis) for each in range(len(shape))], shape)

    for axis, (before, after) in enumerate(pads):
        size = whole.shape[axis]
        slabs = (0, before), (size - after, after)
        yield from (along(whole, axis, start, length) for start, length in slabs if length)
        whole = along(whole, axis, before, size - before - after)


def _often_zero(tensor: Tensor, *, after_relu: bool) -> bool:
    """Raw inputs, such as pixels, and what a ReLU gives."""
    while tensor.producer and isinstance(tensor.producer.op, _KEEPS_ZEROS):
        tensor = tensor.producer.input
    return tensor.producer is None or (after_relu and tensor.producer.op.kind in ("relu", "relu6"))
