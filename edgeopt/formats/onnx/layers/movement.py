"""Operators that only move elements."""

from contextlib import suppress
from itertools import accumulate

import numpy as np

from edgeopt.formats.onnx.layers.reading import Reading, paired, reads
from edgeopt.formats.onnx.values import Call, Value
from edgeopt.formats.source import Carry, require
from edgeopt.graph.ops import Concat, Op, Pad, Reshape, Slice, Transpose, Upsample

RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
# Exporters write "to the end" as the largest 32- or 64-bit integer; tf2onnx also as 1e9.
_THE_END = 10**9


def permutation(call: Call) -> Transpose:
    rank = call.operand().rank
    order = tuple(call.attribute("perm", range(rank)[::-1]))
    require(sorted(order) == list(range(rank)) and order[0] == 0)
    return Transpose(order)


@reads("Transpose")
def _transpose(call: Call) -> Reading:
    return Reading([call.data()], [permutation(call)])


@reads(*RESHAPES)
def _reshape(call: Call) -> Reading:
    call.ignore("axis", "allowzero")  # the output's shape already tells
    with suppress(Carry):
        return _repeat(call)
    source = call.operand().base or call.data()
    old, new = source.known_dims(), call.output.known_dims()
    require(new[:1] == old[:1])
    if old == new:
        return Reading([source], [])
    sample = call.output.shape[1:]
    require(sample.count(None) <= 1 or [n for n in old if n != 1] == [n for n in new if n != 1])
    return Reading([source], [Reshape(sample)])


def _repeat(call: Call) -> Reading:
    """Keras 3 upsamples by tiling a new axis, then merging that into the axis before it."""
    transpose = call.operand().made_by("Transpose")
    tile = (transpose or call).operand().made_by("Tile")
    if not tile:
        raise Carry
    widened, new, repeats = tile.data(), call.output.known_dims(), tile.integers(1)
    if not widened.producer or widened.producer.kind not in RESHAPES:
        raise Carry
    source, dims = widened.producer.data(), list(widened.known_dims())
    require(len(repeats) == len(dims) == len(new) + 1 and len(new) in (3, 4))
    tiled = int(np.argmax(repeats))
    require(repeats.count(1) == len(new) and dims.pop(tiled) == 1 and tuple(dims) == source.dims)
    order = permutation(transpose).order if transpose else range(widened.rank)
    grown = order.index(tiled) - 1
    order = tuple(axis - (axis > tiled) for axis in order if axis != tiled)
    require(0 < grown < len(new) - 1)
    require(all(dims[axis] == new[place] for place, axis in enumerate(order) if place != grown))
    factors = tuple(repeats[tiled] if axis == grown else 1 for axis in range(1, len(new) - 1))
    moved: list[Op] = [Transpose(order)] if transpose else []
    return Reading([source], [*moved, Upsample(factors)])


@reads("Concat")
def _concat(call: Call) -> Reading:
    operands = [call.data(index) for index in range(len(call.inputs))]
    op = Concat(call.axis(call.attribute("axis")))
    return Reading(operands, [op] if len(operands) > 1 else [])


def _slicing(source: Value, parts: dict[int, slice]) -> list[Op]:
    """`parts` are by axis. Those that take everything are no operation, even on the batch."""
    slices = [slice(None)] * source.rank
    for axis, part in parts.items():
        require(-source.rank <= axis < source.rank and (part.step or 1) > 0)
        size = source.shape[axis]
        if part.stop is not None and part.stop >= (size or _THE_END):
            part = slice(part.start, None, part.step)
        if part.start or part.stop is not None or (part.step or 1) > 1:
            require(axis % source.rank)
            slices[axis] = part
    op = Slice(tuple(slices))
    require(0 not in op.shape(source.shape))
    return [op] if any(part != slice(None) for part in slices) else []


@reads("Slice")
def _slice(call: Call) -> Reading:
    source, starts, ends = call.data(), call.integers(1), call.integers(2)
    axes, steps = call.integers(3, range(len(starts))), call.integers(4, [1] * len(starts))
    require(len(starts) == len(ends) == len(axes) == len(steps) and all(steps))
    parts = dict(zip(axes, map(slice, starts, ends, steps, strict=True), strict=True))
    return Reading([source], _slicing(source, parts))


@reads("Split")
def _split(call: Call) -> list[Reading]:
    source, axis = call.data(), call.axis(call.attribute("axis", 0))
    call.ignore("num_outputs")
    lengths = [output.shape[axis] or 0 for output in call.outputs if output.rank == source.rank]
    require(len(lengths) == len(call.node.output) and all(lengths))
    return [
        Reading([source], _slicing(source, {axis: slice(end - length, end)}))
        for length, end in zip(lengths, accumulate(lengths), strict=True)
    ]


@reads("SequenceAt")
def _piece(call: Call) -> Reading:
    """`chunk` and `split`, from PyTorch's newer exporter."""
    split = call.operand().made_by("SplitToSequence")
    if not split:
        raise Carry
    source, axis, lengths = split.data(), split.axis(split.attribute("axis", 0)), split.constant(1)
    size, position = source.shape[axis] or 0, call.constant(1)
    require(size and position.size == 1 and lengths.size and lengths.min() > 0)
    index = position.item()
    ends = np.cumsum(lengths).tolist() if lengths.ndim else [*range(0, size, lengths)[1:], size]
    require(-len(ends) <= index < len(ends))
    part = slice([0, *ends[:-1]][index], ends[index])
    return Reading([source], _slicing(source, {axis: part}))


@reads("Gather")
def _gather(call: Call) -> Reading:
    """One index, or a run of them."""
    source, axis, indices = call.data(), call.axis(call.attribute("axis", 0)), call.constant(1)
    require(indices.size and indices.ndim <= 1 and (np.diff(indices.ravel()) == 1).all())
    first, last, size = int(indices.min()), int(indices.max()), source.shape[axis]
    require(not first < 0 <= last and (size is None or -size <= first <= last < size))
    steps = _slicing(source, {axis: slice(first, last + 1 or None)})
    if indices.ndim == 0:
        sample = source.shape[1:axis] + source.shape[axis + 1 :]
        require(size or sample.count(None) <= 1)
        steps.append(Reshape(sample))
    return Reading([source], steps)


@reads("Pad")
def _pad(call: Call) -> Reading:
    """Negative amounts crop."""
    source, amounts = call.data(), call.integers(1)
    axes = call.integers(3, range(source.rank))
    require(len(amounts) == 2 * len(axes))
    mode = call.attribute("mode", "constant")
    require(max(amounts, default=0) <= 0 or (mode == "constant" and not call.constant(2, 0).any()))
    pads, crops = [(0, 0)] * source.rank, {}
    for axis, (before, after) in zip(axes, paired(amounts), strict=True):
        if before or after:
            pads[call.axis(axis)] = (max(before, 0), max(after, 0))
            crops[axis] = slice(max(-before, 0), min(after, 0) or None)
    padding: list[Op] = [Pad(tuple(pads))] if any(map(any, pads)) else []
    return Reading([source], [*_slicing(source, crops), *padding])
