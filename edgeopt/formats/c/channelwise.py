"""The kernel in which each channel reads only its own: copies, pools, depthwise convolutions.

Each output combines the source's elements at a grid of taps. A copy has one tap.
"""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Literal, NamedTuple

from edgeopt.formats.c.fused import Fused
from edgeopt.formats.c.nest import Nest, Point, load, points
from edgeopt.formats.c.primitives import call
from edgeopt.formats.c.processors import Processor
from edgeopt.formats.c.text import Code, number, plus
from edgeopt.formats.c.views import View

# Up to this many taps are written out, so that neighbouring outputs share their loads.
_MOST_UNROLLED = 9


class Taps(NamedTuple):
    """One axis of a window: `count` elements, `stride` floats apart."""

    length: int
    stride: int


@dataclass(frozen=True)
class Combine:
    """`weights` is (taps, channels) and `bias` is (channels), for "weighted" only."""

    how: Literal["copy", "max", "mean", "weighted"] = "copy"
    taps: Sequence[Taps] = ()
    weights: View | None = None
    bias: View | None = None
    scales: View | None = None  # for each channel, where the weights are int8


def channelwise(
    code: Code,
    processor: Processor,
    source: View,
    output: View,
    fused: Sequence[Fused],
    combine: Combine,
) -> None:
    nest = Nest(code, source, output, fused, keep_last=int(combine.how == "weighted"))
    width = processor.widest_within(nest.shape[-1]) if nest.vectorisable else 1
    *outer, rows, columns, channels = range(len(nest.shape))
    tile = (*[1] * len(outer), *_tile(nest.shape[-3:], width, combine, processor))
    # Columns go innermost under weights, which can then stay in registers.
    inner = (channels, columns) if combine.weights else (columns, channels)
    with code.block(), nest.loops(tile, (*outer, rows, *inner)):
        corners = [(*p[:-1], p[-1] * width) for p in points((*tile[:-1], tile[-1] // width))]
        sums = {f"a{index}": corner for index, corner in enumerate(corners)}
        code.line(f"const {source.ctype} *const in = {nest.corner(nest.source)};")
        if combine.how == "copy":
            for name, corner in sums.items():
                code.line(f"f32x{width} {name} = {load(nest.source, 'in', corner, width)};")
        else:
            _combine_taps(nest, combine, sums, width)
        nest.store([(name, corner, width) for name, corner in sums.items()])


def _tile(shape: Sequence[int], width: int, combine: Combine, processor: Processor) -> Point:
    """Enough independent outputs to keep the processor busy, with little computed twice."""
    rows, columns, channels = shape

    def best(size: int, most: int) -> int:
        return min(range(1, min(size, most) + 1), key=lambda n: -(-size // n) * (n + 1))

    budget = 1 if combine.how == "copy" else processor.chains
    vectors = 1 if combine.weights else best(channels // width, budget)
    across = best(columns, min(budget // vectors, 4))
    return best(rows, budget // vectors // across), across, vectors * width


def _combine_taps(nest: Nest, combine: Combine, sums: dict[str, Point], width: int) -> None:
    code, (channel,) = nest.code, nest.indices[-1]
    for name, corner in sums.items():
        if combine.bias:
            start = call("load", width, plus(combine.bias.pointer, corner[-1], [channel]))
        elif combine.how == "max":
            start = load(nest.source, "in", corner, width)
        else:
            start = call("splat", width, "0.0f")
        code.line(f"f32x{width} {name} = {start};")

    looped = list(combine.taps)
    unrolled: list[Taps] = []
    while looped and math.prod(t.length for t in (looped[-1], *unrolled)) <= _MOST_UNROLLED:
        unrolled.insert(0, looped.pop())
    grid = points([taps.length for taps in unrolled])
    offsets = [sum(i * taps.stride for i, taps in zip(p, unrolled, strict=True)) for p in grid]
    with ExitStack() as stack:
        indices = [stack.enter_context(code.loop(f"k{n}", t.length)) for n, t in enumerate(looped)]
        moved = [(index, taps.stride) for index, taps in zip(indices, looped, strict=True)]
        code.line(f"const {nest.source.ctype} *const x = {plus('in', 0, moved)};")
        if weights := combine.weights:
            rows = View.packed("", [*(taps.length for taps in looped), len(grid), weights.shape[1]])
            start = plus(weights.pointer, 0, [*zip(indices, rows.strides, strict=False), channel])
            for tap in range(len(grid)):
                value = call(
                    "load_i8" if combine.scales else "load",
                    width,
                    plus(start, tap * weights.shape[1]),
                )
                if combine.scales:
                    value += f" * {call('load', width, plus(combine.scales.pointer, 0, [channel]))}"
                code.line(f"const f32x{width} w{tap} = {value};")
        # In the order of the source, so that each value is loaded once and soon forgotten.
        uses: dict[int, list[tuple[str, int]]] = {}
        for name, corner in sums.items():
            for tap, offset in enumerate(offsets):
                uses.setdefault(nest.source.at(corner) + offset, []).append((name, tap))
        code.line(f"f32x{width} v;")
        for offset in sorted(uses):
            code.line(f"v = {load(nest.source, 'x', (0,) * len(nest.shape), width, offset)};")
            for name, tap in uses[offset]:
                if combine.how == "weighted":
                    code.line(f"{name} = {call('fma', width, 'v', f'w{tap}', name)};")
                elif combine.how == "max":
                    code.line(f"{name} = {call('largest', width, name, 'v')};")
                else:
                    code.line(f"{name} += v;")
    if combine.how == "mean":
        for name in sums:
            code.line(f"{name} *= {number(1 / math.prod(taps.length for taps in combine.taps))};")
