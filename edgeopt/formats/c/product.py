"""The kernel in which every output reads every input channel: Dense and convolutions.

A tile of positions by a panel of outputs is summed in registers. Convolutions read their input
where it lies, with no im2col copy.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from edgeopt.formats.c.channelwise import Taps
from edgeopt.formats.c.nest import Fused, Nest, Point, points
from edgeopt.formats.c.packing import Panel, Piece
from edgeopt.formats.c.primitives import call
from edgeopt.formats.c.processors import Processor
from edgeopt.formats.c.text import Code, plus
from edgeopt.formats.c.views import View

_MASK_BITS = 64
# Below this, finding the zeros costs more than their weights do.
_FEWEST_TO_SKIP = 64


@dataclass(frozen=True)
class Product:
    """`taps` are the window's axes and then the input channels. `sparse` inputs are often zero."""

    weights: View
    bias: View
    panels: list[Panel]
    taps: list[Taps]
    sparse: bool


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
    nest = Nest(
        code, replace(source, strides=(*source.strides[:-1], 0)), output, fused, keep_last=1
    )
    most = panel_width(processor, math.prod(nest.shape[:-1]))
    for panel in (narrow for panel in layer.panels for narrow in panel.narrowed(most)):
        with code.block():
            _Panel(nest, processor, layer, panel).write()


class _Panel:
    def __init__(self, nest: Nest, processor: Processor, layer: Product, panel: Panel) -> None:
        self.nest, self.code, self.processor, self.layer = nest, nest.code, processor, layer
        self.pieces, self.repeats = panel.pieces, panel.repeats
        # Each axis of the sum as (length, stride in the source, stride in rows of weights).
        rows = View.packed("", [taps.length for taps in layer.taps]).strides
        self.axes = [(*taps, step) for taps, step in zip(layer.taps, rows, strict=True)]
        self.tile, self.held = min(self._tilings(), key=lambda each: self._cycles(*each))
        self.positions = points(self.tile)

    def _tilings(self) -> Iterator[tuple[Point, bool]]:
        """Each tile that fits the registers, and whether it holds a whole row of the window."""
        *outer, rows, columns, _ = self.nest.shape
        for held in (False, True) if len(self.axes) > 1 and rows * columns > 1 else (False,):
            weights = len(self.pieces) * (self.axes[-2][0] if held else 1)
            room = max((self.processor.registers - 2 - weights) // len(self.pieces), int(not held))
            for down in range(1, min(rows, room) + 1):
                for across in range(1, min(columns, room // down) + 1):
                    yield (*[1] * len(outer), down, across), held

    def _reads(self, tile: Point, held: bool) -> dict[int, list[tuple[int, int]]]:
        """For each source offset that one turn of the inner loop reads: its (position, tap) uses."""
        length, stride, _ = self.axes[-2] if held else (1, 0, 0)
        uses: dict[int, list[tuple[int, int]]] = {}
        for index, position in enumerate(points(tile)):
            for tap in range(length):
                offset = self.nest.source.at((*position, 0)) + tap * stride
                uses.setdefault(offset, []).append((index, tap))
        return uses

    def _cycles(self, tile: Point, held: bool) -> float:
        """A rough cost, for two multiply-adds and two loads a cycle."""
        taps, vectors = self.axes[-2][0] if held else 1, len(self.pieces)
        sums = math.prod(tile) * vectors
        loads = len(self._reads(tile, held)) + taps * vectors
        turn = max(taps * max(sums, self.processor.chains), loads) + loads / 8 + 1
        tiles = math.prod(-(-size // n) for size, n in zip(self.nest.shape, tile, strict=False))
        return tiles * turn / taps

    def write(self) -> None:
        code, nest = self.code, self.nest
        with ExitStack() as stack:
            turns = [
                (stack.enter_context(code.loop(f"p{depth}", repeat.turns)), repeat)
                for depth, repeat in enumerate(self.repeats)
            ]
            nest.indices[-1] = [(index, repeat.channels) for index, repeat in turns]
            stack.enter_context(nest.loops(self.tile, range(len(self.tile))))
            source = plus(nest.corner(nest.source), 0, [(i, repeat.inputs) for i, repeat in turns])
            weights = plus(self.layer.weights.pointer, 0, [(i, r.weights) for i, r in turns])
            code.line(f"const float *const in = {source}, *const weights = {weights};")
            sums = [
                (self._sum(index, piece), (*position, piece.channel), piece.width)
                for index, position in enumerate(self.positions)
                for piece in self.pieces
            ]
            for name, point, width in sums:
                bias = plus(self.layer.bias.pointer, point[-1], nest.indices[-1])
                code.line(f"f32x{width} {name} = {call('load', width, bias)};")
            self._accumulate()
            nest.store(sums)

    def _sum(self, position: int, piece: Piece) -> str:
        return f"a{position}_{self.pieces.index(piece)}"

    def _accumulate(self) -> None:
        axes = [axis for axis in self.axes if axis is not (self.axes[-2] if self.held else None)]
        axes = _joined(axes)
        with ExitStack() as stack:
            outer = [
                (stack.enter_context(self.code.loop(f"k{n}", a[0])), a)
                for n, a in enumerate(axes[:-1])
            ]
            self.moved = [(index, stride, rows) for index, (_, stride, rows) in outer]
            length, stride, _ = axes[-1]
            if len(self.positions) > 1 or self.held or outer:
                with self.code.loop("k", length) as index:
                    self._turn(index, axes[-1], self._tile_reads())
            elif (
                self.layer.sparse
                and stride == 1
                and length >= _FEWEST_TO_SKIP
                and 2 * len(self.pieces) >= self.processor.chains
            ):
                self._skip_zeros(axes[-1])
            else:
                self._interleave(axes[-1])

    def _tile_reads(self) -> dict[int, list[tuple[int, int]]]:
        rows = self.axes[-2][2] if self.held else 0
        reads = self._reads(self.tile, self.held)
        return {at: [(index, tap * rows) for index, tap in reads[at]] for at in sorted(reads)}

    def _turn(
        self, index: str | None, axis: tuple[int, int, int], reads: dict[int, list[tuple[int, int]]]
    ) -> None:
        """One turn of the inner loop. `reads` maps source offsets to (position, weight row) uses."""
        code, moved = self.code, [*self.moved, (index, *axis[1:])]
        code.line(f"const float *const x = {plus('in', 0, [(i, step) for i, step, _ in moved])};")
        loaded: dict[tuple[int, Piece], str] = {}
        widths = sorted({piece.width for piece in self.pieces}, reverse=True)
        for width in widths:
            code.line(f"f32x{width} v{width};")
        for offset, uses in reads.items():
            for width in widths:
                code.line(f"v{width} = {call('splat', width, f'x[{offset}]')};")
            for (position, row), piece in ((use, piece) for use in uses for piece in self.pieces):
                if (row, piece) not in loaded:
                    loaded[row, piece] = f"w{len(loaded)}"
                    terms = [(i, rows * piece.pitch) for i, _, rows in moved]
                    address = plus("weights", piece.offset + row * piece.pitch, terms)
                    value = call("load", piece.width, address)
                    code.line(f"const f32x{piece.width} {loaded[row, piece]} = {value};")
                total = self._sum(position, piece)
                product = call("fma", piece.width, f"v{piece.width}", loaded[row, piece], total)
                code.line(f"{total} = {product};")

    def _interleave(self, axis: tuple[int, int, int]) -> None:
        """A narrow panel alone would wait on its own sums, so inputs take turns among several."""
        code, (length, stride, rows) = self.code, axis
        ways = max(min(-(-self.processor.chains // len(self.pieces)), length // 4), 1)
        spare = [(way, piece) for way in range(1, ways) for piece in self.pieces]
        for way, piece in spare:
            code.line(
                f"f32x{piece.width} {self._sum(way, piece)} = {call('splat', piece.width, '0.0f')};"
            )
        whole = length - length % ways
        with code.block(), code.loop("k", whole, ways) as index:
            self._turn(index, axis, {way * stride: [(way, way * rows)] for way in range(ways)})
        if whole < length:
            with code.block():
                self._turn(
                    None, axis, {k * stride: [(k - whole, k * rows)] for k in range(whole, length)}
                )
        while ways > 1:
            half = -(-ways // 2)
            for way, piece in ((way, piece) for way in range(half, ways) for piece in self.pieces):
                code.line(f"{self._sum(way - half, piece)} += {self._sum(way, piece)};")
            ways = half

    def _skip_zeros(self, axis: tuple[int, int, int]) -> None:
        """Reads no weights for inputs that are exactly zero: the bytes are what such a layer costs."""
        code, length, lanes = self.code, axis[0], self.processor.lanes

        def mask(count: int) -> str:
            starts = [min(start, count - lanes) for start in range(0, count, lanes)]
            vectors = (
                call("load", lanes, f"in + base + {at}".replace("+ -", "- ")) for at in starts
            )
            found = [f"(uint64_t){call('nonzero', lanes, vector)}" for vector in vectors]
            shifts = [f" << {at}" if at >= 0 else f" >> {-at}" for at in starts]
            return " | ".join(f"{bits}{shift}" for bits, shift in zip(found, shifts, strict=True))

        with code.block(f"for (ptrdiff_t base = 0; base < {length}; base += {_MASK_BITS})"):
            code.line("uint64_t left;")
            if rest := length % _MASK_BITS:
                code.line(f"if (base == {length - rest}) left = {mask(rest)};")
            code.line(f"{'else ' * bool(rest)}left = {mask(_MASK_BITS)};")
            with code.block("for (; left; left &= left - 1)"):
                code.line("const ptrdiff_t k = base + __builtin_ctzll(left);")
                self._turn("k", axis, {0: [(0, 0)]})


def _joined(axes: list[tuple[int, int, int]]) -> list[tuple[int, int, int]]:
    """Neighbouring axes that are contiguous in both the source and the weights become one loop."""
    joined: list[tuple[int, int, int]] = []
    for length, stride, rows in [axis for axis in axes if axis[0] > 1] or axes[-1:]:
        contiguous = joined and joined[-1][1:] == (length * stride, length * rows)
        joined.append((length * joined.pop()[0] if contiguous else length, stride, rows))
    return joined
