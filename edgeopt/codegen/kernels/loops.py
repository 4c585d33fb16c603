"""What every kernel shares: loops over tiles of its output, and the store that ends each tile.

No kernel writes where it reads, so a last tile or vector that would not fit is moved back to
overlap the one before it. That leaves no remainder loops and no masks.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from itertools import product
from typing import NamedTuple

from edgeopt.codegen.arena import View, collapsed
from edgeopt.codegen.isa.primitives import BYTE_KINDS, call
from edgeopt.codegen.kernels.epilogue import Epilogue, Quantize, scaled
from edgeopt.codegen.text import Code, plus

Point = tuple[int, ...]


def points(tile: Sequence[int]) -> list[Point]:
    return list(product(*map(range, tile)))


class WindowAxis(NamedTuple):
    """`length` elements of the source, `stride` apart."""

    length: int
    stride: int


@dataclass(frozen=True)
class Kernel(ABC):
    """`source` has one element for each output: the first that it reads.

    A kernel that asks for `scratch_bytes` finds them in the arena, as `scratch`, while it runs.
    """

    source: View
    output: View
    epilogue: Epilogue
    scratch_bytes: int = field(default=0, kw_only=True)

    @abstractmethod
    def emit(self, code: Code) -> None: ...


def aligned(
    source: View, output: View, epilogue: Epilogue, *, keep_last: int
) -> tuple[View, View, Epilogue]:
    """All in one shape, (..., rows, columns, channels), and quantizing last for an int8 output."""
    operands = [view.broadcast(output.shape) for stage in epilogue for view in stage.operands]
    source, output, *operands = collapsed([source, output, *operands], output.shape, keep_last)
    rest = iter(operands)
    stages = [replace(stage, operands=[next(rest) for _ in stage.operands]) for stage in epilogue]
    if output.quant:
        stages.append(Quantize([], 1 / output.quant.scale, output.zero_point))
    return source, output, stages


def loads_whole(view: View) -> bool:
    return view.ctype == "float" or view.quant is not None


class LoopNest:
    def __init__(self, code: Code, kernel: Kernel) -> None:
        self.code, self.kernel, self.shape = code, kernel, kernel.output.shape
        # For each axis, the C index of the current tile, as (name, elements a count) pairs.
        self.indices: list[list[tuple[str | None, int]]] = [[] for _ in self.shape]

    @contextmanager
    def loops(
        self, tile: Sequence[int], axes: Sequence[int] | range, last_size: str | None = None
    ) -> Iterator[None]:
        """`last_size` is a C variable that holds the size of the last of `axes`."""
        with ExitStack() as stack:
            for axis in axes:
                name = "c" if axis == len(self.shape) - 1 else f"i{axis}"
                size = last_size if last_size and axis == axes[-1] else self.shape[axis]
                index = stack.enter_context(self.code.loop(name, size, tile[axis]))
                self.indices[axis] = [(index, 1)]
            yield

    def corner(self, view: View) -> str:
        """The address of the current tile's first element in `view`."""
        terms = zip(self.indices, view.strides, strict=True)
        return plus(
            view.pointer, view.offset, [(i, n * step) for axis, step in terms for i, n in axis]
        )

    def store(self, values: Sequence[tuple[str, Point, int]]) -> None:
        """Runs the epilogue on, and stores, each (variable, point in the tile, width)."""
        code, output, epilogue = self.code, self.kernel.output, self.kernel.epilogue
        views = [view for stage in epilogue for view in stage.operands]
        code.line(f"{output.ctype} *const out = {self.corner(output)};")
        for place, view in enumerate(views):
            code.line(f"const {view.ctype} *const with{place} = {self.corner(view)};")
        for value, point, width in values:
            operands = (load(view, f"with{n}", point, width) for n, view in enumerate(views))
            for stage in epilogue:
                own = [next(operands) for _ in stage.operands]
                if (result := stage.expression(width, value, *own)) != value:
                    code.line(f"{value} = {result};")
            if loads_whole(output):
                name = f"store_{BYTE_KINDS[output.ctype]}" if output.quant else "store"
                code.line(call(name, width, plus("out", output.at(point)), value) + ";")
            else:
                code.line(f"out[{output.at(point)}] = ({output.ctype}){value};")


def load(view: View, pointer: str, point: Point, width: int, offset: int = 0) -> str:
    """The real values at `point` of a tile whose first element is at `pointer`."""
    offset += view.at(point)
    if view.strides[-1] == 1 and loads_whole(view):
        name = f"load_{BYTE_KINDS[view.ctype]}" if view.quant else "load"
        value = call(name, width, plus(pointer, offset))
    else:
        cast = "" if view.ctype == "float" else "(float)"
        value = call("splat", width, f"{cast}{pointer}[{offset}]")
    if view.quant:
        return scaled(value, view.quant.scale, -view.quant.scale * view.zero_point, width)
    return value
