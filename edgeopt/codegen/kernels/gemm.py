"""The GEMM kernel, in which every output reads every input channel: Dense and convolutions.

A microkernel sums a tile of positions (MR) by a panel of outputs (NR) in registers. Convolutions
read their input where it lies, with no im2col copy.
"""

import math
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal, NamedTuple

from edgeopt.codegen.arena import View
from edgeopt.codegen.isa.primitives import BYTE_KINDS, Processor, call
from edgeopt.codegen.kernels.epilogue import Epilogue, splat
from edgeopt.codegen.kernels.loops import Kernel, LoopNest, WindowAxis, aligned, points
from edgeopt.codegen.kernels.tiling import Panel, Piece, Tiling, best_tiling, panel_width
from edgeopt.codegen.text import Code, plus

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
class PackedWeights:
    """`depth` is the window's axes and then the input channels. `sparse` inputs are often zero."""

    weights: View
    bias: View
    scales: View | None  # set for int8, whose sums are integers: what each output's sum is worth
    panels: list[Panel]
    depth: list[WindowAxis]
    sparse: bool


class _Axis(NamedTuple):
    """One loop of the sum, and how far a turn moves in the source and in rows of weights."""

    length: int
    stride: int
    rows: int


@dataclass(frozen=True)
class Microkernel:
    """`loops` are those of the sum. A tile of one position has two quicker algorithms."""

    panel: Panel
    tiling: Tiling
    loops: list[_Axis]
    column_rows: int  # rows of weights between the columns of a window row that the tiling holds
    algorithm: Literal["tile", "split_sums", "skip_zeros"]


@dataclass(frozen=True)
class Gemm(Kernel):
    processor: Processor
    packed: PackedWeights
    microkernels: list[Microkernel]
    batched: bool

    def emit(self, code: Code) -> None:
        for microkernel in self.microkernels:
            with code.block():
                _Emitter(code, self, microkernel).write()


def plan_gemm(
    processor: Processor, source: View, output: View, epilogue: Epilogue, packed: PackedWeights
) -> Gemm:
    batched, source = output.shape[0] > 1, replace(source, strides=(*source.strides[:-1], 0))
    source, output, epilogue = aligned(source, output, epilogue, keep_last=1)
    row = packed.depth[-2] if len(packed.depth) > 1 else None
    steps = View.packed("", [axis.length for axis in packed.depth]).strides

    def microkernel(panel: Panel) -> Microkernel:
        widest = FEWEST_ROWS if batched else output.shape[-2]
        tiling = best_tiling(source, row, len(panel.pieces), widest, processor)
        axes = [_Axis(*axis, step) for axis, step in zip(packed.depth, steps, strict=True)]
        column_rows = axes.pop(-2).rows if tiling.row else 0
        *outer, inner = loops = _joined(axes)
        if outer or tiling.row or math.prod(tiling.tile) > 1:
            return Microkernel(panel, tiling, loops, column_rows, "tile")
        wide = 2 * len(panel.pieces) >= processor.chains
        long = inner.stride == (4 if packed.scales else 1) and inner.length >= _MASK_BITS
        skips = packed.sparse and wide and long
        return Microkernel(panel, tiling, loops, 0, "skip_zeros" if skips else "split_sums")

    most = panel_width(processor, math.prod(output.shape[:-1]))
    microkernels = [microkernel(part) for panel in packed.panels for part in panel.narrowed(most)]
    return Gemm(source, output, epilogue, processor, packed, microkernels, batched)


class _Emitter:
    def __init__(self, code: Code, gemm: Gemm, microkernel: Microkernel) -> None:
        self.code, self.nest, self.microkernel = code, LoopNest(code, gemm), microkernel
        self.gemm, self.source, self.packed = gemm, gemm.source, gemm.packed
        self.pieces = microkernel.panel.pieces
        self.integer = self.packed.scales is not None
        self.vector, self.load = ("u32x", "load_u32") if self.integer else ("f32x", "load")
        self._outer: list[tuple[str | None, _Axis]] = []

    def write(self) -> None:
        code, nest, tile = self.code, self.nest, self.microkernel.tiling.tile
        with ExitStack() as stack:
            turns = [
                (stack.enter_context(code.loop(f"p{depth}", repeat.turns)), repeat)
                for depth, repeat in enumerate(self.microkernel.panel.repeats)
            ]
            nest.indices[-1] = [(index, repeat.channels) for index, repeat in turns]
            last_size = ROWS if self.gemm.batched else None
            stack.enter_context(nest.loops(tile, range(len(tile)), last_size))
            source = plus(nest.corner(self.source), 0, [(i, repeat.inputs) for i, repeat in turns])
            weights = plus(self.packed.weights.pointer, 0, [(i, r.weights) for i, r in turns])
            code.line(f"const {self.source.ctype} *const in = {source};")
            code.line(f"const {self.packed.weights.ctype} *const weights = {weights};")
            sums = [
                (self._sum(index, piece), (*position, piece.channel), piece.width)
                for (index, position), piece in product(enumerate(points(tile)), self.pieces)
            ]
            for name, point, width in sums:
                bias = plus(self.packed.bias.pointer, point[-1], nest.indices[-1])
                code.line(f"{self.vector}{width} {name} = {call(self.load, width, bias)};")
            self._accumulate()
            if scales := self.packed.scales:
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
        code, microkernel = self.code, self.microkernel
        *outer, inner = microkernel.loops
        if microkernel.algorithm != "tile":
            (self._skip_zeros if microkernel.algorithm == "skip_zeros" else self._split_sums)(inner)
            return
        reads = {
            offset: [(position, column * microkernel.column_rows) for position, column in uses]
            for offset, uses in microkernel.tiling.reads.items()
        }
        with ExitStack() as stack:
            for depth, axis in enumerate(outer):
                self._outer.append((stack.enter_context(code.loop(f"k{depth}", axis.length)), axis))
            self._turn(stack.enter_context(code.loop("k", inner.length)), inner, reads)

    def _turn(self, index: str | None, axis: _Axis, reads: _Reads) -> None:
        """One turn of the inner loop."""
        code, source, loops = self.code, self.source, [*self._outer, (index, axis)]
        code.line(
            f"const {source.ctype} *const x = {plus('in', 0, [(i, a.stride) for i, a in loops])};"
        )
        widths = dict.fromkeys(piece.width for piece in self.pieces)
        code.line(" ".join(f"{self.vector}{width} v{width};" for width in widths))
        multiply_add = f"dot_{BYTE_KINDS[source.ctype]}" if self.integer else "fma"
        loaded: dict[tuple[int, Piece], str] = {}
        for offset, uses in reads.items():
            for width in widths:
                if self.integer:
                    code.line(f"v{width} = {call('splat_bytes', width, plus('x', offset))};")
                else:
                    code.line(f"v{width} = {call('splat', width, f'x[{offset}]')};")
            for (position, row), piece in product(uses, self.pieces):
                if (row, piece) not in loaded:
                    loaded[row, piece] = f"w{len(loaded)}"
                    terms = [(i, each.rows * piece.pitch) for i, each in loops]
                    address = plus("weights", piece.offset + row * piece.pitch, terms)
                    self._load_weights(loaded[row, piece], address, piece)
                total = self._sum(position, piece)
                operands = f"v{piece.width}", loaded[row, piece], total
                code.line(f"{total} = {call(multiply_add, piece.width, *operands)};")

    def _load_weights(self, name: str, address: str, piece: Piece) -> None:
        # A narrowed panel reads its weights with gaps, which the hardware does not follow.
        gaps = piece.pitch > sum(each.width for each in self.pieces)
        far = math.prod(self.packed.weights.shape) > FAR_WEIGHTS
        if gaps and far and (piece.channel - self.pieces[0].channel) % _CACHE_LINE == 0:
            self.code.line(f"__builtin_prefetch({address} + {_ROWS_AHEAD * piece.pitch});")
        value = call(self.load, piece.width, address)
        self.code.line(f"const {self.vector}{piece.width} {name} = {value};")

    def _split_sums(self, axis: _Axis) -> None:
        """A narrow panel alone would wait on its own sums, so inputs take turns among several."""
        code = self.code
        ways = max(min(-(-self.gemm.processor.chains // len(self.pieces)), axis.length // 4), 1)
        whole = axis.length - axis.length % ways

        def reads(inputs: range) -> _Reads:
            return {k * axis.stride: [(k % ways, k * axis.rows)] for k in inputs}

        for way, piece in product(range(1, ways), self.pieces):
            zero = call("zero", piece.width) if self.integer else splat(0, piece.width)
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
        code, length, lanes = self.code, axis.length, self.gemm.processor.lanes
        if lanes == 1:
            with code.loop("k", length), code.block("if (in[k] != 0.0f)"):
                self._turn("k", axis, {0: [(0, 0)]})
            return

        def bits(at: int) -> str:
            sign, shift = ("-", ">>") if at < 0 else ("+", "<<")
            if self.integer:
                found = call("nonzero_words", lanes, f"in + 4 * (base {sign} {abs(at)})")
            else:
                found = call("nonzero", lanes, call("load", lanes, f"in + (base {sign} {abs(at)})"))
            return f"(uint64_t){found} {shift} {abs(at)}"

        def mask(count: int) -> str:
            starts = (min(start, count - lanes) for start in range(0, count, lanes))
            return " |\n          ".join(map(bits, starts))

        # A list of bits, as a branch on each input would be mispredicted half the time.
        with code.block(f"for (ptrdiff_t base = 0; base < {length}; base += {_MASK_BITS})"):
            code.line("uint64_t left;")
            if rest := length % _MASK_BITS:
                code.line(f"if (base == {length - rest}) left = {mask(rest)};")
            code.line(("else " if rest else "") + f"left = {mask(_MASK_BITS)};")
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
