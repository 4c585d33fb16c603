"""The kernel in which each channel reads only its own.

With weights it is a depthwise convolution; without, a pool or a reduction; and without a window, a
copy or an elementwise operator.
"""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple

from edgeopt.codegen.arena import View
from edgeopt.codegen.isa.primitives import Processor, call
from edgeopt.codegen.kernels.epilogue import Epilogue, splat
from edgeopt.codegen.kernels.loops import (
    Kernel,
    LoopNest,
    Point,
    WindowAxis,
    aligned,
    load,
    loads_whole,
    points,
)
from edgeopt.codegen.text import Code, number, plus
from edgeopt.graph import ops

# This much of a window is written out, so that neighbouring outputs share their loads.
_MOST_UNROLLED = 9


class Filter(NamedTuple):
    """`weights` is (window, channels). int8 ones have `scales`, one for each channel."""

    weights: View
    bias: View
    scales: View | None


@dataclass(frozen=True)
class Depthwise(Kernel):
    """`reduction` is None for a copy. Vectors are `width` channels wide."""

    window: Sequence[WindowAxis]
    reduction: Filter | ops.Statistic | None
    width: int
    tile: Point

    def emit(self, code: Code) -> None:
        nest, tile, width = LoopNest(code, self), self.tile, self.width
        *outer, rows, columns, channels = range(len(tile))
        # Columns go innermost under weights, which can then stay in registers.
        inner = (channels, columns) if isinstance(self.reduction, Filter) else (columns, channels)
        with code.block(), nest.loops(tile, (*outer, rows, *inner)):
            corners = [(*p[:-1], p[-1] * width) for p in points((*tile[:-1], tile[-1] // width))]
            sums = {f"a{index}": corner for index, corner in enumerate(corners)}
            code.line(f"const {self.source.ctype} *const in = {nest.corner(self.source)};")
            for name, corner in sums.items():
                code.line(f"f32x{width} {name} = {self._start(nest, corner)};")
            if self.reduction:
                self._reduce(nest, sums)
            if self.reduction == "mean":
                for name in sums:
                    code.line(f"{name} *= {number(1 / math.prod(n for n, _ in self.window))};")
            nest.store([(name, corner, width) for name, corner in sums.items()])

    def _start(self, nest: LoopNest, corner: Point) -> str:
        if isinstance(self.reduction, Filter):
            bias = plus(self.reduction.bias.pointer, corner[-1], nest.indices[-1])
            return call("load", self.width, bias)
        if self.reduction == "mean":
            return splat(0, self.width)
        return load(self.source, "in", corner, self.width)

    def _reduce(self, nest: LoopNest, sums: dict[str, Point]) -> None:
        code, source, width, looped = nest.code, self.source, self.width, list(self.window)
        unrolled: list[WindowAxis] = []
        while looped and math.prod(n for n, _ in (looped[-1], *unrolled)) <= _MOST_UNROLLED:
            unrolled.insert(0, looped.pop())
        offsets = [0]
        for length, stride in unrolled:
            offsets = [offset + index * stride for offset in offsets for index in range(length)]
        with ExitStack() as stack:
            loops = [
                (stack.enter_context(code.loop(f"k{n}", a.length)), a) for n, a in enumerate(looped)
            ]
            first = plus("in", 0, [(index, axis.stride) for index, axis in loops])
            code.line(f"const {source.ctype} *const x = {first};")
            if isinstance(self.reduction, Filter):
                weights, _, scales = self.reduction
                rows = View.packed("", [*(n for n, _ in looped), len(offsets), weights.shape[1]])
                terms = [
                    (index, step) for (index, _), step in zip(loops, rows.strides, strict=False)
                ]
                start = plus(weights.pointer, 0, [*terms, *nest.indices[-1]])
                for at in range(len(offsets)):
                    address = plus(start, at * weights.shape[1])
                    value = call("load_i8" if scales else "load", width, address)
                    if scales:
                        value += " * " + call(
                            "load", width, plus(scales.pointer, 0, nest.indices[-1])
                        )
                    code.line(f"const f32x{width} w{at} = {value};")
            # In the order of the source, so that each value is loaded once and soon forgotten.
            uses: dict[int, list[tuple[str, int]]] = {}
            for name, corner in sums.items():
                for at, offset in enumerate(offsets):
                    uses.setdefault(source.at(corner) + offset, []).append((name, at))
            code.line(f"f32x{width} v;")
            for offset in sorted(uses):
                code.line(f"v = {load(source, 'x', (0,) * len(self.tile), width, offset)};")
                for name, at in uses[offset]:
                    if self.reduction == "mean":
                        code.line(f"{name} += v;")
                    elif self.reduction == "max":
                        code.line(f"{name} = {call('largest', width, name, 'v')};")
                    else:
                        code.line(f"{name} = {call('fma', width, 'v', f'w{at}', name)};")


def plan_depthwise(
    processor: Processor,
    source: View,
    output: View,
    epilogue: Epilogue,
    window: Sequence[WindowAxis] = (),
    reduction: Filter | ops.Statistic | None = None,
) -> Depthwise:
    """The tile has enough independent outputs to keep the processor busy, few of them twice."""

    def best(size: int, most: int) -> int:
        return min(range(1, min(size, most) + 1), key=lambda n: -(-size // n) * (n + 1))

    weighted = isinstance(reduction, Filter)
    source, output, epilogue = aligned(source, output, epilogue, keep_last=int(weighted))
    *outer, rows, columns, channels = output.shape
    views = (output, source, *(view for stage in epilogue for view in stage.operands))
    in_vectors = all(loads_whole(view) and view.strides[-1] in (0, 1) for view in views)
    width = processor.widest_within(channels) if in_vectors and output.strides[-1] == 1 else 1
    budget = processor.chains if reduction else 1
    vectors = 1 if weighted else best(channels // width, budget)
    across = best(columns, min(budget // vectors, 4))
    tile = (*[1] * len(outer), best(rows, budget // vectors // across), across, vectors * width)
    return Depthwise(source, output, epilogue, window, reduction, width, tile)
