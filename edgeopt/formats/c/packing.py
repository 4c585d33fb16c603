"""Lays a kernel's weights out in the order that the generated loops read them.

The outputs are cut into panels, each as many vectors wide as there are registers to sum in. A
panel's weights are stored row after row, one row for each input.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from edgeopt.formats.c.processors import Processor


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


def pack(
    kernel: np.ndarray,
    groups: int,
    inputs: int,
    processor: Processor,
    most: int,
    *,
    narrow_tail: bool,
) -> tuple[np.ndarray, list[Panel]]:
    """`kernel` is (*rows, outputs), and each of its groups reads `inputs` channels.

    `narrow_tail` ends on the narrowest vector that serves, for layers bound by the bytes they read.
    """
    matrix = kernel.reshape(-1, groups, kernel.shape[-1] // groups)
    rows, _, outputs = matrix.shape
    width = processor.widest_within(outputs)
    vectors = [(start, width) for start in range(0, outputs - width + 1, width)]
    if rest := outputs % width:
        last = min(w for w in processor.widths if w >= rest) if narrow_tail else width
        vectors.append((outputs - last, last))
    size = _even_share(len(vectors), most)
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
    panels = [whole] * bool(turns) + [Panel(pieces[turns * size :], [each_group])] * bool(ending)
    return np.concatenate(blocks, axis=1), panels


def in_fours(kernel: np.ndarray) -> np.ndarray:
    """An int8 kernel (..., inputs, outputs) with each four inputs' weights in one 32-bit word."""
    *window, inputs, outputs = kernel.shape
    kernel = np.pad(kernel, [*[(0, 0)] * len(window), (0, -inputs % 4), (0, 0)])
    fours = kernel.reshape(*window, -1, 4, outputs).swapaxes(-1, -2)
    return np.ascontiguousarray(fours).view("<u4")[..., 0]
