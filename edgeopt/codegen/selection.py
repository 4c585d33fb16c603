"""Chooses the kernels for one step, and stores the constants that they read."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from edgeopt.codegen.arena import View, parts_of
from edgeopt.codegen.isa.primitives import Processor
from edgeopt.codegen.kernels.depthwise import Filter, plan_depthwise
from edgeopt.codegen.kernels.epilogue import stages_of
from edgeopt.codegen.kernels.gemm import PackedWeights, plan_gemm
from edgeopt.codegen.kernels.loops import Kernel, WindowAxis, aligned
from edgeopt.codegen.kernels.rowwise import Resize, Softmax
from edgeopt.codegen.kernels.tiling import in_fours, pack
from edgeopt.codegen.text import Constants, identifier
from edgeopt.errors import UnsupportedError
from edgeopt.graph import Node, Pads, QuantParams, Tensor, Window, ops
from edgeopt.graph.ops.elementwise import clamp_of

_KEEPS_ZEROS = (
    ops.Reshape | ops.Transpose | ops.Slice | ops.Pool | ops.Cast | ops.Concat | ops.Requantize
)


class Selector:
    """Serves one model. Its functions for a batch read the same packed weights as the others."""

    def __init__(self, processor: Processor, constants: Constants) -> None:
        self.processor, self.constants = processor, constants
        self._packed: dict[Node, PackedWeights] = {}

    def kernels(self, nodes: list[Node], views: dict[Tensor, View]) -> list[Kernel]:
        """`views` holds the last node's output, and the inputs that are not yet part of it."""
        self.views, self.output = views, views[nodes[-1].output]
        nodes = _needed(nodes, quant := self.output.quant)
        self.epilogue = [
            stage
            for before, node in pairwise(nodes)
            for stage in stages_of(node, before.output, views, partial(self._constant, node))
        ]
        # With nothing fused, a layer's constants can take over the division by the output's scale.
        self._step = quant.scale if quant and len(nodes) == 1 else None
        if isinstance(nodes[0].op, ops.Pad | ops.Concat):
            return list(self._assemble(nodes[0]))
        return [self._kernel(nodes[0], views[nodes[0].input])]

    def _kernel(self, node: Node, source: View) -> Kernel:
        op, output, shape = node.op, self.output, self.output.shape
        width = self.processor.widest_within(shape[-1])
        match op:
            case ops.Dense():
                return self._gemm(node, op.weights, replace(source, shape=shape), [])
            case ops.Conv() if op.weights.groups == op.weights.inputs == op.weights.outputs:
                return self._depthwise_conv(node, op.weights, *self._windows(source, op.window))
            case ops.Conv():
                return self._gemm(node, op.weights, *self._windows(source, op.window))
            case ops.Pool():
                return self._depthwise(*self._windows(source, op.window), op.statistic)
            case ops.Reduce():
                window = [WindowAxis(source.shape[axis], source.strides[axis]) for axis in op.axes]
                kept = [axis for axis in range(node.input.rank) if op.keep or axis not in op.axes]
                firsts = replace(source.picked(kept), shape=shape)
                return self._depthwise(firsts, window, op.statistic)
            case ops.Softmax():
                return Softmax(*aligned(source, output, [], keep_last=1), width)
            case ops.Upsample() if op.method != "nearest":
                return Resize(source, output, [], width, op.method)
            case ops.Upsample():
                return self._repeat(source, *op.factors)
            case ops.Cast():
                return self._depthwise(source)
            case ops.Reshape():
                return self._depthwise(source.reshaped(shape))
            case ops.Transpose():
                return self._depthwise(source.picked(op.order))
            case ops.Slice():
                starts, _, steps = zip(*op.bounds(node.input.shape), strict=True)
                return self._depthwise(source.part(starts, shape, steps))
            case ops.Elementwise() | ops.Add() | ops.Multiply():
                store = partial(self._row_constant, node)
                self.epilogue[:0] = stages_of(node, node.input, self.views, store)
                return self._depthwise(source.broadcast(shape))
        raise UnsupportedError(f"{node} has no C form.")

    def _constant(self, node: Node, what: str, values: np.ndarray) -> View:
        return self.constants.add(f"{identifier(node.name, 'layer')}_{what}", values)

    def _row_constant(self, node: Node, what: str, values: np.ndarray) -> View:
        """A few channels would leave the vectors empty, so they repeat along a whole row."""
        shape = self.output.shape
        if len(shape) > 2 and 1 < values.size == values.shape[-1] < self.processor.lanes:
            values = np.broadcast_to(values, (*values.shape[:-2], *shape[-2:]))
        return self._constant(node, what, values)

    def _depthwise(self, source: View, *reduction: Any, output: View | None = None) -> Kernel:
        output = output or self.output
        return plan_depthwise(self.processor, source, output, self.epilogue, *reduction)

    def _windows(self, source: View, window: Window) -> tuple[View, list[WindowAxis]]:
        """Each output's first input, and the way from there to the others."""
        firsts = source.part([0] * 4, self.output.shape, (1, *window.strides, 1))
        axes = zip(window.size, window.dilations, source.strides[1:3], strict=True)
        return firsts, [WindowAxis(size, dilation * stride) for size, dilation, stride in axes]

    def _assemble(self, node: Node) -> Iterator[Kernel]:
        for tensor, part in parts_of(node, self.output):
            if tensor in self.views:
                yield self._depthwise(self.views[tensor], output=part)
        if isinstance(op := node.op, ops.Pad):
            filler = self._constant(node, "value", np.full([1] * len(op.pads), op.value))
            for border in _borders(self.output, op.pads):
                yield self._depthwise(filler.broadcast(border.shape), output=border)

    def _repeat(self, source: View, down: int, across: int) -> Kernel:
        n, rows, columns, channels = source.shape
        shape = (n, rows, down, columns, across, channels)
        a, b, c, d = source.strides
        repeated = replace(source, shape=shape, strides=(a, b, 0, c, 0, d))
        a, b, c, d = self.output.strides
        output = replace(self.output, shape=shape, strides=(a, b * down, b, c * across, c, d))
        return self._depthwise(repeated, output=output)

    def _depthwise_conv(
        self, node: Node, weights: ops.Weights, source: View, window: list[WindowAxis]
    ) -> Kernel:
        kernel, bias, scales, output = weights.kernel(), weights.bias, None, self.output
        if source.quant:
            kernel, steps, _ = weights.quantized(source.quant.scale)
            worth = steps.astype(float) * source.quant.scale
            bias = bias - worth * _zero_point_sums(source, kernel)
            source = source.counted(from_zero_point=False)
            if self._step:
                worth, bias = worth / self._step, bias / self._step + output.zero_point
                output = output.counted(from_zero_point=False)
            scales = self._constant(node, "scales", worth)
        stored = self._constant(node, "weights", kernel.reshape(-1, weights.outputs))
        weighting = Filter(stored, self._constant(node, "bias", bias), scales)
        return self._depthwise(source, window, weighting, output=output)

    def _gemm(
        self, node: Node, weights: ops.Weights, source: View, window: list[WindowAxis]
    ) -> Kernel:
        if node not in self._packed:
            self._packed[node] = self._pack(node, weights, source, window)
        output = self.output.counted() if source.quant and self._step else self.output
        return plan_gemm(self.processor, source, output, self.epilogue, self._packed[node])

    def _pack(
        self, node: Node, weights: ops.Weights, source: View, window: list[WindowAxis]
    ) -> PackedWeights:
        inputs, scales, quant = weights.source.shape[-2], None, source.quant
        kernel, bias, depth = weights.kernel(), weights.bias, [*window, WindowAxis(inputs, 1)]
        if quant:
            kernel, steps, bias = weights.quantized(quant.scale)
            scales = self._constant(node, "scales", steps * (quant.scale / (self._step or 1)))
            bias = (bias - _zero_point_sums(source, kernel)).astype("<u4")
            if window and inputs % 4 and window[-1].stride == inputs:  # a whole row, then, in fours
                kernel, window = kernel.reshape(len(kernel), -1, weights.outputs), window[:-1]
            kernel = in_fours(kernel)
            depth = [*window, WindowAxis(kernel.shape[-2], 4)]
        positions = math.prod(self.output.shape[1:-1])
        values, panels = pack(kernel, weights.groups, inputs, self.processor, positions)
        stored, start = self._constant(node, "weights", values), self._constant(node, "bias", bias)
        # In int8, zeros are skipped four at a time: runs of them are common only in raw inputs.
        sparse = _often_zero(node.input, after_relu=not quant)
        sparse = sparse and (not quant or (source.ctype, source.zero_point) == ("uint8_t", 0))
        return PackedWeights(stored, start, scales, panels, depth, sparse)


def _needed(nodes: list[Node], quant: QuantParams | None) -> list[Node]:
    """Without a last ReLU or clip whose work the int8 output's saturation does anyway."""
    *before, last = nodes
    if not (quant and before and (bounds := clamp_of(last.op))):
        return nodes
    return before if bounds[0] <= quant.low and quant.high - quant.scale / 4 <= bounds[1] else nodes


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
    return tensor.producer is None or (after_relu and tensor.producer.op.rectifies)
