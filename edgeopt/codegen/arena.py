"""Where tensors lie: strided views of buffers, and each buffer's offset in the one arena."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from edgeopt.graph import Node, QuantParams, Tensor, ops

Sizes = tuple[int, ...]
ALIGNMENT = 64
CTYPES = {"float32": "float", "float64": "double"} | {
    f"{sign}int{bits}": f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


@dataclass(frozen=True)
class View:
    """`pointer` is a C name or a buffer. The rest counts elements; a stride of 0 broadcasts."""

    pointer: str
    shape: Sizes
    strides: Sizes
    offset: int = 0
    ctype: str = "float"
    quant: QuantParams | None = None

    @property
    def itemsize(self) -> int:
        return next(np.dtype(dtype).itemsize for dtype, c in CTYPES.items() if c == self.ctype)

    @property
    def zero_point(self) -> int:
        """The stored byte that stands for zero."""
        signed = self.quant.zero_point if self.quant else 0
        return signed + 128 if self.ctype == "uint8_t" else signed

    def counted(self, *, from_zero_point: bool = True) -> View:
        """The same bytes as whole steps, for a kernel whose constants hold the scale."""
        shift = 0 if from_zero_point else self.zero_point
        return replace(self, quant=self.quant and QuantParams(1.0, self.quant.zero_point - shift))

    @classmethod
    def packed(
        cls,
        pointer: str,
        shape: Sequence[int],
        ctype: str = "float",
        quant: QuantParams | None = None,
    ) -> View:
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return cls(pointer, tuple(shape), strides, 0, ctype, quant)

    def at(self, point: Sequence[int]) -> int:
        return sum(index * stride for index, stride in zip(point, self.strides, strict=True))

    def reshaped(self, shape: Sequence[int]) -> View:
        """For a view that is packed."""
        return replace(View.packed(self.pointer, shape, self.ctype, self.quant), offset=self.offset)

    def broadcast(self, shape: Sizes) -> View:
        pairs = zip(self.shape, self.strides, strict=True)
        return replace(self, shape=shape, strides=tuple(stride * (n > 1) for n, stride in pairs))

    def part(self, start: Sequence[int], shape: Sequence[int], steps: Sequence[int] = ()) -> View:
        pairs = zip(self.strides, steps or [1] * len(shape), strict=True)
        strides = tuple(stride * step for stride, step in pairs)
        return replace(
            self, shape=tuple(shape), strides=strides, offset=self.offset + self.at(start)
        )

    def picked(self, axes: Sequence[int]) -> View:
        """With only these axes, in this order."""
        shape, strides = (tuple(each[axis] for axis in axes) for each in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)


def collapsed(views: Sequence[View], shape: Sizes, keep_last: int) -> list[View]:
    """With as few axes as all allow, at least three. The last `keep_last` stay as they are."""
    free = len(shape) - keep_last
    runs: list[tuple[int, int]] = []  # (the innermost axis, the length)
    for axis, size in enumerate(shape):
        if axis < free and size == 1:
            continue
        outer = runs[-1][0] if runs and axis < free else None
        if outer is not None and all(v.strides[outer] == v.strides[axis] * size for v in views):
            size *= runs.pop()[1]
        runs.append((axis, size))
    added = max(3 - len(runs), 0)
    sizes = (1,) * added + tuple(size for _, size in runs)
    return [
        replace(v, shape=sizes, strides=(0,) * added + tuple(v.strides[axis] for axis, _ in runs))
        for v in views
    ]


class Buffer(NamedTuple):
    """`size` bytes that are in use from step `first` to step `last`, both included."""

    size: int
    first: int
    last: int


class Arena(NamedTuple):
    """In bytes."""

    offsets: dict[str, int]
    size: int


def allocate(buffers: Mapping[str, Buffer]) -> Arena:
    """Greedy by size: each buffer takes the lowest gap among those in use at the same time."""
    order = sorted(buffers, key=lambda name: -buffers[name].size)
    sizes, first, last = np.array([buffers[name] for name in order], int).reshape(-1, 3).T
    starts, ends = np.zeros((2, len(order)), int)
    for index, length in enumerate(-(-sizes // ALIGNMENT) * ALIGNMENT):
        rivals = np.flatnonzero((first[:index] <= last[index]) & (last[:index] >= first[index]))
        start = 0
        for rival in rivals[np.argsort(starts[rivals])]:
            if start + length > starts[rival]:
                start = max(start, ends[rival])
        starts[index], ends[index] = start, start + length
    return Arena(dict(zip(order, starts.tolist(), strict=True)), int(ends.max(initial=0)))


def sizes(tensor: Tensor, rows: int) -> Sizes:
    return (rows, *(size or 0 for size in tensor.shape[1:]))


def parts_of(node: Node, whole: View) -> Iterator[tuple[Tensor, View]]:
    """Where each input of a Pad or Concat lies within its output."""
    op = node.op
    start = [pad[0] for pad in op.pads] if isinstance(op, ops.Pad) else [0] * node.output.rank
    for tensor in node.inputs:
        part = whole.part(start, sizes(tensor, whole.shape[0]))
        yield tensor, part
        if isinstance(op, ops.Concat):
            start[op.axis] += part.shape[op.axis]
