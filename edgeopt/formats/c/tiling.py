"""Chooses how many positions a Dense or convolution sums at once, from a rough model of a core."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from edgeopt.formats.c.channelwise import Taps
from edgeopt.formats.c.nest import Point, points
from edgeopt.formats.c.processors import Processor
from edgeopt.formats.c.views import View

# Inputs a multiple of this many floats apart compete for this many lines of the L1 cache.
_CACHE_WAY, _CACHE_WAYS = 1024, 8
_NO_ROW = Taps(1, 0)


@dataclass(frozen=True)
class Tiling:
    """`row`, if set, is a row of the window whose weights all stay in registers.

    Neighbouring positions then share each input that they load.
    """

    source: View
    tile: Point
    row: Taps | None

    @cached_property
    def reads(self) -> dict[int, list[tuple[int, int]]]:
        """For each offset that a turn of the inner loop reads: which (position, tap) use it."""
        length, stride = self.row or _NO_ROW
        uses: dict[int, list[tuple[int, int]]] = {}
        for index, position in enumerate(points(self.tile)):
            for tap in range(length):
                offset = self.source.at((*position, 0)) + tap * stride
                uses.setdefault(offset, []).append((index, tap))
        return dict(sorted(uses.items()))

    def cost(self, vectors: int, processor: Processor) -> float:
        """For a core that does as many loads as multiply-adds in a cycle."""
        taps = (self.row or _NO_ROW).length
        loads = len(self.reads) + taps * vectors
        sums = max(math.prod(self.tile) * vectors, processor.chains)
        turn = max(taps * sums, loads) + loads / 8 + 1
        crowded = max(Counter(offset % _CACHE_WAY for offset in self.reads).values()) > _CACHE_WAYS
        tiles = math.prod(
            -(-size // n) for size, n in zip(self.source.shape, self.tile, strict=False)
        )
        return tiles * turn / taps * (3 if crowded else 1)


def best_tiling(
    source: View, row: Taps | None, vectors: int, widest: int, processor: Processor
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
