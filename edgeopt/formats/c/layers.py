"""One step -> the body of its C function, by describing it to one of the kernels."""

import math
from dataclasses import replace
from functools import singledispatchmethod

import numpy as np

from edgeopt.errors import UnsupportedError
from edgeopt.formats.c.channelwise import Combine, Taps, channelwise
from edgeopt.formats.c.constants import Constants
from edgeopt.formats.c.memory import parts_of
from edgeopt.formats.c.nest import Fused
from edgeopt.formats.c.packing import Panel, pack
from edgeopt.formats.c.primitives import call
from edgeopt.formats.c.processors import Processor
from edgeopt.formats.c.product import Product, multiply, panel_width
from edgeopt.formats.c.rowwise import interpolate, softmax
from edgeopt.formats.c.schedule import Step
from edgeopt.formats.c.text import Code, identifier, number
from edgeopt.formats.c.views import View
from edgeopt.graph import ops
from edgeopt.graph.graph import Node, Tensor
from edgeopt.graph.window import Window

_KEEPS_ZEROS = ops.Reshape | ops.Transpose | ops.Slice | ops.Pool | ops.Cast | ops.Concat


class Layers:
    """`views` gives each tensor as the function's parameters see it."""

    def __init__(self, processor: Processor, constants: Constants) -> None:
        self.processor, self.constants = processor, constants
        self._packed: dict[Node, tuple[View, list[Panel]]] = {}

    def body(self, code: Code, step: Step, views: dict[Tensor, View], placed: set[Tensor]) -> None:
        """`placed` are inputs that their producers already wrote into this step's output."""
        self.code, self.views, self.placed, self.output = code, views, placed, views[step.output]
        self.fused = []
        for before, node in zip(step.nodes, step.fused, strict=False):
            self.fused.append(self._elementwise(node, before.output))
        self._write(step.head.op, step.head)

    def _constant(self, node: Node, what: str, values: np.ndarray) -> View:
        return self.constants.add(f"{identifier(node.name, 'layer')}_{what}", values)

    def _elementwise(self, node: Node, value: Tensor) -> Fused:
        """The node as an operation on `value`, which is held in registers."""
        op = node.op
        if isinstance(op, ops.Affine):
            scale = [self._constant(node, "scale", op.map.scale)] if op.map.scales else []
            shift = (
                [self._constant(node, "shift", op.map.shift)] if op.map.shifts or not scale else []
            )
            if scale and shift:
                return Fused(lambda width, *values: call("fma", width, *values), scale + shift)
            return Fused(lambda _, a, b: f"{a} {'*' if scale else '+'} {b}", scale + shift)
        if isinstance(op, ops.Activation):
            if op.function == "prelu":
                slopes = self._constant(node, "slopes", op.slopes)
                return Fused(lambda width, *values: call("prelu", width, *values), [slopes])
            name = "prelu" if op.function == "leaky_relu" else op.function
            numbers = {
                "prelu": [op.alpha],
                "elu": [op.alpha],
                "hard_sigmoid": [op.alpha],
                "clip": list(op.bounds),
            }.get(name, [])
            return Fused(
                lambda w, a: call(name, w, a, *(call("splat", w, number(n)) for n in numbers))
            )
        sign = "*" if isinstance(op, ops.Multiply) else "-" if op.kind == "Subtract" else "+"
        sides = [int(tensor is not value) for tensor in node.inputs]
        others = [self.views[tensor] for tensor in node.inputs if tensor is not value]
        return Fused(lambda _, *values: f"{values[sides[0]]} {sign} {values[sides[1]]}", others)

    def _channelwise(
        self, source: View, output: View | None = None, combine: Combine = Combine()
    ) -> None:  # noqa: B008
        channelwise(self.code, self.processor, source, output or self.output, self.fused, combine)

    def _windows(self, node: Node, window: Window) -> tuple[View, list[Taps]]:
        """Each output's first input, and the way from there to the others."""
        source = self.views[node.input]
        firsts = source.part([0] * 4, self.output.shape, (1, *window.strides, 1))
        axes = zip(window.size, window.dilations, source.strides[1:3], strict=True)
        return firsts, [Taps(size, dilation * stride) for size, dilation, stride in axes]

    @singledispatchmethod
    def _write(self, op: ops.Op, node: Node) -> None:
        raise UnsupportedError(f"{node} has no C form.")

    @_write.register
    def _alone(self, op: ops.Affine | ops.Activation | ops.Add | ops.Multiply, node: Node) -> None:
        source, output = self.views[node.input], self.output
        if (
            isinstance(op, ops.Affine)
            and op.map.axes == {op.map.rank - 1} != {1}
            and output.shape[-1] < self.processor.lanes
        ):
            # A few channels would leave the vectors empty, so their constants repeat along a row.
            row = (*[1] * (op.map.rank - 2), *output.shape[-2:])
            repeated = replace(
                op.map,
                scale=np.broadcast_to(op.map.scale, row) if op.map.scales else op.map.scale,
                shift=np.broadcast_to(op.map.shift, row) if op.map.shifts else op.map.shift,
            )
            node = replace(node, op=ops.Affine(repeated))
        self.fused.insert(0, self._elementwise(node, node.input))
        self._channelwise(source.broadcast(output.shape))

    @_write.register
    def _cast(self, op: ops.Cast, node: Node) -> None:
        self._channelwise(self.views[node.input])

    @_write.register
    def _reshape(self, op: ops.Reshape, node: Node) -> None:
        self._channelwise(self.views[node.input].reshaped(self.output.shape))

    @_write.register
    def _transpose(self, op: ops.Transpose, node: Node) -> None:
        self._channelwise(self.views[node.input].picked(op.order))

    @_write.register
    def _slice(self, op: ops.Slice, node: Node) -> None:
        starts, _, steps = zip(*op.bounds(node.input.shape), strict=True)
        self._channelwise(self.views[node.input].part(starts, self.output.shape, steps))

    @_write.register
    def _assemble(self, op: ops.Pad | ops.Concat, node: Node) -> None:
        done = set(self.placed)
        for tensor, part in parts_of(node, self.output):
            if tensor in done:
                done.remove(tensor)
            else:
                source = (
                    self.views[tensor]
                    if tensor in self.views
                    else next(p for t, p in parts_of(node, self.output) if t is tensor)
                )
                self._channelwise(source, part)
        if isinstance(op, ops.Pad):
            filler = self._constant(node, "value", np.full([1] * len(op.pads), op.value))
            start, shape = [0] * len(op.pads), list(self.output.shape)
            for axis, (before, after) in enumerate(op.pads):
                for first, length in (0, before), (shape[axis] - after, after):
                    if length:
                        border = self.output.part(
                            [*start[:axis], first, *start[axis + 1 :]],
                            [*shape[:axis], length, *shape[axis + 1 :]],
                        )
                        self._channelwise(filler.broadcast(border.shape), border)
                start[axis], shape[axis] = before, shape[axis] - before - after

    @_write.register
    def _upsample(self, op: ops.Upsample, node: Node) -> None:
        source, output = self.views[node.input], self.output
        if op.method != "nearest":
            interpolate(self.code, self.processor, source, output, op.method == "corners")
            return
        (n, rows, columns, channels), (down, across) = source.shape, op.factors
        shape = (n, rows, down, columns, across, channels)
        a, b, c, d = source.strides
        repeated = replace(source, shape=shape, strides=(a, b, 0, c, 0, d))
        a, b, c, d = output.strides
        self._channelwise(
            repeated, replace(output, shape=shape, strides=(a, b * down, b, c * across, c, d))
        )

    @_write.register
    def _softmax(self, op: ops.Softmax, node: Node) -> None:
        softmax(self.code, self.processor, self.views[node.input], self.output)

    @_write.register
    def _pool(self, op: ops.Pool, node: Node) -> None:
        source, taps = self._windows(node, op.window)
        self._channelwise(source, combine=Combine(op.statistic, taps))

    @_write.register
    def _reduce(self, op: ops.Reduce, node: Node) -> None:
        source = self.views[node.input]
        taps = [Taps(source.shape[axis], source.strides[axis]) for axis in op.axes]
        kept = [axis for axis in range(node.input.rank) if op.keep or axis not in op.axes]
        firsts = replace(source.picked(kept), shape=self.output.shape)
        self._channelwise(firsts, combine=Combine(op.statistic, taps))

    @_write.register
    def _dense(self, op: ops.Dense, node: Node) -> None:
        self._product(node, op, replace(self.views[node.input], shape=self.output.shape), [])

    @_write.register
    def _conv(self, op: ops.Conv, node: Node) -> None:
        source, taps = self._windows(node, op.window)
        if op.weights.groups == op.weights.inputs == op.weights.outputs:
            weights = self._constant(
                node, "weights", op.weights.kernel().reshape(-1, op.weights.outputs)
            )
            bias = self._constant(node, "bias", op.weights.bias)
            self._channelwise(source, combine=Combine("weighted", taps, weights, bias))
        else:
            self._product(node, op, source, taps)

    def _product(self, node: Node, op: ops.Linear, source: View, window: list[Taps]) -> None:
        if node not in self._packed:
            positions = math.prod(self.output.shape[1:-1])
            most = panel_width(self.processor, positions)
            values, panels = pack(
                op.weights.kernel(),
                op.weights.groups,
                self.processor,
                most,
                narrow_tail=positions == 1,
            )
            self._packed[node] = self._constant(node, "weights", values), panels
        weights, panels = self._packed[node]
        taps = [*window, Taps(op.weights.source.shape[-2], 1)]
        layer = Product(
            weights,
            self._constant(node, "bias", op.weights.bias),
            panels,
            taps,
            _often_zero(node.input),
        )
        multiply(self.code, self.processor, source, self.output, self.fused, layer)


def _often_zero(tensor: Tensor) -> bool:
    """Raw inputs, such as pixels, and what a ReLU gives."""
    while tensor.producer and isinstance(tensor.producer.op, _KEEPS_ZEROS):
        tensor = tensor.producer.input
    return tensor.producer is None or tensor.producer.op.kind in ("relu", "relu6")
