"""A GEMM's register tiles, chosen by a rough model of a core, and its weights in reading order.

The outputs are cut into panels, each as many vectors wide as there are registers to sum in. A
panel's weights are packed row after row, one row for each input.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from edgeopt.codegen.arena import View
from edgeopt.codegen.isa.primitives import Processor
from edgeopt.codegen.kernels.loops import Point, WindowAxis, points

# Inputs a multiple of this many floats apart compete for this many lines of the L1 cache.
_CACHE_WAY, _CACHE_WAYS = 1024, 8
_NO_ROW = WindowAxis(1, 0)


class Piece(NamedTuple):
    """One vector of outputs. Its weights start at `offset`, and rows are `pitch` floats apart."""

    channel: int
    width: int
    offset: int
    pitch: int


class Repeat(NamedTuple):
    """A loop over like panels, and how far each turn moves in outputs, weights and inputs."""

    turns: int
    channels: int
    weights: int
    inputs: int = 0


@dataclass(frozen=True)
class Panel:
    pieces: list[Piece]
    repeats: list[Repeat]

    def narrowed(self, most: int) -> Iterator[Panel]:
        """The same weights in panels of at most `most` vectors, to make room for several rows."""
        size = _even_share(len(self.pieces), most)
        first, pieces = self.pieces[0], self.pieces
        regular = sum(
            (piece.channel, piece.width) == (first.channel + index * first.width, first.width)
            for index, piece in enumerate(pieces)
        )
        turns, step = regular // size, size * first.width
        if turns:
            yield Panel(pieces[:size], [*self.repeats, Repeat(turns, step, step)])
        for start in range(turns * size, len(pieces), size):
            yield replace(self, pieces=pieces[start : start + size])


def _even_share(count: int, most: int) -> int:
    return -(-count // -(-count // most))


def panel_width(processor: Processor, positions: int) -> int:
    """How many vectors of outputs to sum at once."""
    return processor.registers - 4 if positions == 1 else processor.registers // 8


def pack(
    kernel: np.ndarray, groups: int, inputs: int, processor: Processor, positions: int
) -> tuple[np.ndarray, list[Panel]]:
    """`kernel` is (*rows, outputs), and each of its groups reads `inputs` channels."""
    matrix = kernel.reshape(-1, groups, kernel.shape[-1] // groups)
    rows, _, outputs = matrix.shape
    width = processor.widest_within(outputs)
    vectors = [(start, width) for start in range(0, outputs - width + 1, width)]
    if rest := outputs % width:
        # A layer with one position is bound by the bytes it reads, so it ends on a narrow vector.
        last = min(w for w in processor.widths if w >= rest) if positions == 1 else width
        vectors.append((outputs - last, last))
    size = _even_share(len(vectors), panel_width(processor, positions))
    turns = outputs // (size * width)

    # Whole panels, then the rest; a narrower last vector stands apart so that rows stay aligned.
    ending = vectors[turns * size :]
    sections = [vectors[turn * size : (turn + 1) * size] for turn in range(turns)]
    sections += [[v for v in ending if v[1] == width], [v for v in ending if v[1] != width]]
    blocks, pieces, length = [], [], 0
    for section in filter(None, sections):
        columns = np.concatenate([np.arange(start, start + lanes) for start, lanes in section])
        blocks.append(matrix[:, :, columns].transpose(1, 0, 2).reshape(groups, -1))
        pieces += [
            Piece(start, lanes, length + index * lanes, len(columns))
            for index, (start, lanes) in enumerate(section)
        ]
        length += rows * len(columns)

    each_group = Repeat(groups, outputs, length, inputs)
    whole = Panel(pieces[:size], [each_group, Repeat(turns, size * width, rows * size * width)])
    panels = [whole] if turns else []
    if ending:
        panels.append(Panel(pieces[turns * size :], [each_group]))
    return np.concatenate(blocks, axis=1), panels


def in_fours(kernel: np.ndarray) -> np.ndarray:
    """An int8 kernel (..., inputs, outputs) with each four inputs' weights in one 32-bit word."""
    *window, inputs, outputs = kernel.shape
    kernel = np.pad(kernel, [*[(0, 0)] * len(window), (0, -inputs % 4), (0, 0)])
    fours = kernel.reshape(*window, -1, 4, outputs).swapaxes(-1, -2)
    return np.ascontiguousarray(fours).view("<u4")[..., 0]


@dataclass(frozen=True)
class Tiling:
    """`row`, if set, is a row of the window whose weights all stay in registers.

    Neighbouring positions then share each input that they load.
    """

    source: View
    tile: Point
    row: WindowAxis | None

    @cached_property
    def reads(self) -> dict[int, list[tuple[int, int]]]:
        """For each offset that a turn of the inner loop reads: which (position, column) use it."""
        length, stride = self.row or _NO_ROW
        uses: dict[int, list[tuple[int, int]]] = {}
        for index, position in enumerate(points(self.tile)):
            for column in range(length):
                offset = self.source.at((*position, 0)) + column * stride
                uses.setdefault(offset, []).append((index, column))
        return dict(sorted(uses.items()))

    def cost(self, vectors: int, processor: Processor) -> float:
        """For a core that does as many loads as multiply-adds in a cycle."""
        columns = (self.row or _NO_ROW).length
        loads = len(self.reads) + columns * vectors
        sums = max(math.prod(self.tile) * vectors, processor.chains)
        turn = max(columns * sums, loads) + loads / 8 + 1
        crowded = max(Counter(offset % _CACHE_WAY for offset in self.reads).values()) > _CACHE_WAYS
        tiles = math.prod(
            -(-size // n) for size, n in zip(self.source.shape, self.tile, strict=False)
        )
        return tiles * turn / columns * (3 if crowded else 1)


def best_tiling(
    source: View, row: WindowAxis | None, vectors: int, widest: int, processor: Processor
) -> Tiling:
    """`source` has one element for each output. A tile is at most `widest` positions across."""
    *outer, rows, _, _ = source.shape

    def candidates() -> Iterator[Tiling]:
        yield Tiling(source, (*[1] * len(outer), 1, 1), None)
        for held in dict.fromkeys((None, row)) if rows * widest > 1 else ():
            room = (processor.registers - 2) // vectors - (held or _NO_ROW).length
            for down in range(1, min(rows, room) + 1):
                for across in range(1, min(widest, room // down) + 1):
                    yield Tiling(source, (*[1] * len(outer), down, across), held)

    return min(candidates(), key=lambda tiling: tiling.cost(vectors, processor))
