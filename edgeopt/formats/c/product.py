"""The kernel in which every output reads every input channel: Dense and convolutions.

A tile of positions by a panel of outputs is summed in registers. Convolutions read their input
where it lies, with no im2col copy.
"""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

from edgeopt.formats.c.channelwise import Taps
from edgeopt.formats.c.fused import Fused
from edgeopt.formats.c.nest import Nest, points
from edgeopt.formats.c.packing import Panel, Piece
from edgeopt.formats.c.primitives import BYTE_KINDS, call
from edgeopt.formats.c.processors import Processor
from edgeopt.formats.c.text import Code, plus
from edgeopt.formats.c.tiling import best_tiling
from edgeopt.formats.c.views import View

# A function for a batch takes its number of samples in this variable, and needs a tile's worth.
ROWS, FEWEST_ROWS = "rows", 8
# More weights than this come from beyond the L2 cache.
FAR_WEIGHTS = 2**18

_ROWS_AHEAD, _CACHE_LINE = 16, 16
# Zeros are found this many inputs at a time. With fewer, looking costs more than it saves.
_MASK_BITS = 64

# Offsets in the source -> the (sum, row of weights) pairs that use the value there.
_Reads = dict[int, list[tuple[int, int]]]


@dataclass(frozen=True)
class Product:
    """`taps` are the window's axes and then the input channels. `sparse` inputs are often zero."""

    weights: View
    bias: View
    panels: list[Panel]
    taps: list[Taps]
    sparse: bool
    batched: bool
    # Set for int8, whose sums are integers: what each output's sum is worth.
    scales: View | None = None


class _Axis(NamedTuple):
    """One loop of the sum, and how far a turn moves in the source and in rows of weights."""

    length: int
    stride: int
    rows: int


def panel_width(processor: Processor, positions: int) -> int:
    """How many vectors of outputs to sum at once."""
    return processor.registers - 4 if positions == 1 else processor.registers // 8


def multiply(
    code: Code,
    processor: Processor,
    source: View,
    output: View,
    fused: Sequence[Fused],
    layer: Product,
) -> None:
    source = replace(source, strides=(*source.strides[:-1], 0))
    nest = Nest(code, source, output, fused, keep_last=1)
    most = panel_width(processor, math.prod(nest.shape[:-1]))
    for packed in layer.panels:
        for panel in packed.narrowed(most):
            with code.block():
                _Panel(nest, processor, layer, panel).write()


class _Panel:
    def __init__(self, nest: Nest, processor: Processor, layer: Product, panel: Panel) -> None:
        self.nest, self.code, self.processor, self.layer = nest, nest.code, processor, layer
        self.pieces, self.repeats = panel.pieces, panel.repeats
        row = layer.taps[-2] if len(layer.taps) > 1 else None
        widest = FEWEST_ROWS if layer.batched else nest.shape[-2]
        self.tiling = best_tiling(nest.source, row, len(self.pieces), widest, processor)
        self.integer = layer.scales is not None
        self.vector = "u32x" if self.integer else "f32x"
        self.load = "load_u32" if self.integer else "load"
        self._word = 4 if self.integer else 1  # the elements in a 32-bit lane
        self._outer: list[tuple[str | None, _Axis]] = []

    def write(self) -> None:
        code, nest, tile = self.code, self.nest, self.tiling.tile
        with ExitStack() as stack:
            turns = [
                (stack.enter_context(code.loop(f"p{depth}", repeat.turns)), repeat)
                for depth, repeat in enumerate(self.repeats)
            ]
            nest.indices[-1] = [(index, repeat.channels) for index, repeat in turns]
            last_size = ROWS if self.layer.batched else None
            stack.enter_context(nest.loops(tile, range(len(tile)), last_size))
            source = plus(nest.corner(nest.source), 0, [(i, repeat.inputs) for i, repeat in turns])
            weights = plus(self.layer.weights.pointer, 0, [(i, r.weights) for i, r in turns])
            code.line(f"const {nest.source.ctype} *const in = {source};")
            code.line(f"const {self.layer.weights.ctype} *const weights = {weights};")
            sums = [
                (self._sum(index, piece), (*position, piece.channel), piece.width)
                for (index, position), piece in product(enumerate(points(tile)), self.pieces)
            ]
            for name, point, width in sums:
                bias = plus(self.layer.bias.pointer, point[-1], nest.indices[-1])
                code.line(f"{self.vector}{width} {name} = {call(self.load, width, bias)};")
            self._accumulate()
            if scales := self.layer.scales:
                for name, point, width in sums:
                    worth = call("load", width, plus(scales.pointer, point[-1], nest.indices[-1]))
                    code.line(
                        f"f32x{width} real_{name} = {call('from_int', width, name)} * {worth};"
                    )
                sums = [(f"real_{name}", point, width) for name, point, width in sums]
            nest.store(sums)

    def _sum(self, position: int, piece: Piece) -> str:
        return f"a{position}_{self.pieces.index(piece)}"

    def _accumulate(self) -> None:
        rows = View.packed("", [taps.length for taps in self.layer.taps]).strides
        axes = [_Axis(*taps, step) for taps, step in zip(self.layer.taps, rows, strict=True)]
        tap_rows = axes.pop(-2).rows if self.tiling.row else 0
        *outer, inner = _joined(axes)
        if not (outer or self.tiling.row) and math.prod(self.tiling.tile) == 1:
            wide = 2 * len(self.pieces) >= self.processor.chains
            skips = (
                self.layer.sparse
                and wide
                and inner.stride == self._word
                and inner.length >= _MASK_BITS
            )
            (self._skip_zeros if skips else self._interleave)(inner)
            return
        reads = {
            offset: [(position, tap * tap_rows) for position, tap in uses]
            for offset, uses in self.tiling.reads.items()
        }
        with ExitStack() as stack:
            for depth, axis in enumerate(outer):
                self._outer.append(
                    (stack.enter_context(self.code.loop(f"k{depth}", axis.length)), axis)
                )
            self._turn(stack.enter_context(self.code.loop("k", inner.length)), inner, reads)

    def _turn(self, index: str | None, axis: _Axis, reads: _Reads) -> None:
        """One turn of the inner loop."""
        code, source, loops = self.code, self.nest.source, [*self._outer, (index, axis)]
        code.line(
            f"const {source.ctype} *const x = {plus('in', 0, [(i, a.stride) for i, a in loops])};"
        )
        widths = dict.fromkeys(piece.width for piece in self.pieces)
        code.line(" ".join(f"{self.vector}{width} v{width};" for width in widths))
        multiply_add = f"dot_{BYTE_KINDS[source.ctype]}" if self.integer else "fma"
        loaded: dict[tuple[int, Piece], str] = {}
        for offset, uses in reads.items():
            for width in widths:
                one = (
                    ("splat_bytes", plus("x", offset))
                    if self.integer
                    else ("splat", f"x[{offset}]")
                )
                code.line(f"v{width} = {call(one[0], width, one[1])};")
            for (position, row), piece in product(uses, self.pieces):
                if (row, piece) not in loaded:
                    loaded[row, piece] = f"w{len(loaded)}"
                    terms = [(i, each.rows * piece.pitch) for i, each in loops]
                    address = plus("weights", piece.offset + row * piece.pitch, terms)
                    self._load_weights(loaded[row, piece], address, piece)
                total = self._sum(position, piece)
                added = call(
                    multiply_add, piece.width, f"v{piece.width}", loaded[row, piece], total
                )
                code.line(f"{total} = {added};")

    def _load_weights(self, name: str, address: str, piece: Piece) -> None:
        # A narrowed panel reads its weights with gaps, which the hardware does not follow.
        gaps = piece.pitch > sum(each.width for each in self.pieces)
        far = math.prod(self.layer.weights.shape) > FAR_WEIGHTS
        if gaps and far and (piece.channel - self.pieces[0].channel) % _CACHE_LINE == 0:
            self.code.line(f"__builtin_prefetch({address} + {_ROWS_AHEAD * piece.pitch});")
        self.code.line(
            f"const {self.vector}{piece.width} {name} = {call(self.load, piece.width, address)};"
        )

    def _interleave(self, axis: _Axis) -> None:
        """A narrow panel alone would wait on its own sums, so inputs take turns among several."""
        code = self.code
        ways = max(min(-(-self.processor.chains // len(self.pieces)), axis.length // 4), 1)
        whole = axis.length - axis.length % ways

        def reads(inputs: range) -> _Reads:
            return {k * axis.stride: [(k % ways, k * axis.rows)] for k in inputs}

        for way, piece in product(range(1, ways), self.pieces):
            zero = call("zero", piece.width) if self.integer else call("splat", piece.width, "0.0f")
            code.line(f"{self.vector}{piece.width} {self._sum(way, piece)} = {zero};")
        with code.loop("k", whole, ways) as index:
            self._turn(index, axis, reads(range(ways)))
        if whole < axis.length:
            with code.block():
                self._turn(None, axis, reads(range(whole, axis.length)))
        while ways > 1:
            half = -(-ways // 2)
            for way, piece in product(range(half, ways), self.pieces):
                code.line(f"{self._sum(way - half, piece)} += {self._sum(way, piece)};")
            ways = half

    def _skip_zeros(self, axis: _Axis) -> None:
        """Reads no weights for inputs that are exactly zero: such a layer's cost is its bytes."""
        code, length, lanes = self.code, axis.length, self.processor.lanes
        if lanes == 1:
            with code.loop("k", length), code.block("if (in[k] != 0.0f)"):
                self._turn("k", axis, {0: [(0, 0)]})
            return

        def bits(at: int) -> str:
            address = f"in + {self._word} * (base {'+-'[at < 0]} {abs(at)})".replace("1 * ", "")
            if self.integer:
                found = call("nonzero_words", lanes, address)
            else:
                found = call("nonzero", lanes, call("load", lanes, address))
            return f"(uint64_t){found} {'>>' if at < 0 else '<<'} {abs(at)}"

        def mask(count: int) -> str:
            starts = (min(start, count - lanes) for start in range(0, count, lanes))
            return " |\n          ".join(map(bits, starts))

        # A list of bits, as a branch on each input would be mispredicted half the time.
        with code.block(f"for (ptrdiff_t base = 0; base < {length}; base += {_MASK_BITS})"):
            code.line("uint64_t left;")
            if rest := length % _MASK_BITS:
                code.line(f"if (base == {length - rest}) left = {mask(rest)};")
            code.line(f"{'else ' * bool(rest)}left = {mask(_MASK_BITS)};")
            with code.block("for (; left; left &= left - 1)"):
                code.line("const ptrdiff_t k = base + __builtin_ctzll(left);")
                self._turn("k", axis, {0: [(0, 0)]})


def _joined(axes: list[_Axis]) -> list[_Axis]:
    """Neighbouring axes that are contiguous in both the source and the weights become one loop."""
    joined: list[_Axis] = []
    for axis in [axis for axis in axes if axis.length > 1] or axes[-1:]:
        if joined and joined[-1][1:] == (axis.length * axis.stride, axis.length * axis.rows):
            axis = axis._replace(length=axis.length * joined.pop().length)
        joined.append(axis)
    return joined
