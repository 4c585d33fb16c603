"""What every kernel shares: loops over tiles of its output, and the store that ends each tile.

No kernel writes where it reads, so a last tile or vector that would not fit is moved back to
overlap the one before it. That leaves no remainder loops and no masks.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import product

from edgeopt.formats.c.fused import Fused
from edgeopt.formats.c.primitives import BYTE_KINDS, call
from edgeopt.formats.c.text import Code, number, plus
from edgeopt.formats.c.views import Sizes, View, collapsed

Point = tuple[int, ...]


def points(tile: Sequence[int]) -> list[Point]:
    return list(product(*map(range, tile)))


class Nest:
    """`source`, `output` and the operands have one shape, (..., rows, columns, channels)."""

    def __init__(
        self, code: Code, source: View, output: View, fused: Sequence[Fused], *, keep_last: int
    ) -> None:
        self.code, self._fused = code, fused
        operands = [view.broadcast(output.shape) for each in fused for view in each.operands]
        views = collapsed([output, source, *operands], keep_last=keep_last)
        self.output, self.source, *self.operands = views
        self.shape: Sizes = self.output.shape
        # For each axis, the C index of the current tile, as (name, elements a count) pairs.
        self.indices: list[list[tuple[str | None, int]]] = [[] for _ in self.shape]

    @property
    def vectorisable(self) -> bool:
        views = (self.output, self.source, *self.operands)
        plain = all(_loads_whole(view) and view.strides[-1] in (0, 1) for view in views)
        return plain and self.output.strides[-1] == 1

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
        """Finishes and stores each (variable, point in the tile, width)."""
        code, output = self.code, self.output
        code.line(f"{output.ctype} *const out = {self.corner(output)};")
        for place, view in enumerate(self.operands):
            code.line(f"const {view.ctype} *const with{place} = {self.corner(view)};")
        for value, point, width in values:
            operands = (load(v, f"with{n}", point, width) for n, v in enumerate(self.operands))
            for each in self._fused:
                own = [next(operands) for _ in each.operands]
                if (result := each.apply(width, value, *own)) != value:
                    code.line(f"{value} = {result};")
            address = plus("out", output.at(point))
            if output.grid:
                stored = _line(value, 1 / output.grid.scale, output.zero_point, width)
                code.line(call(f"store_{BYTE_KINDS[output.ctype]}", width, address, stored) + ";")
            elif output.ctype == "float":
                code.line(call("store", width, address, value) + ";")
            else:
                code.line(f"out[{output.at(point)}] = ({output.ctype}){value};")


def _loads_whole(view: View) -> bool:
    return view.ctype == "float" or view.grid is not None


def _line(value: str, slope: float, offset: float, width: int) -> str:
    if (slope, offset) == (1, 0):
        return value
    return call("fma", width, value, *(call("splat", width, number(n)) for n in (slope, offset)))


def load(view: View, pointer: str, point: Point, width: int, offset: int = 0) -> str:
    """The real values at `point` of a tile whose first element is at `pointer`."""
    offset += view.at(point)
    if view.strides[-1] == 1 and _loads_whole(view):
        name = f"load_{BYTE_KINDS[view.ctype]}" if view.grid else "load"
        value = call(name, width, plus(pointer, offset))
    else:
        value = call("splat", width, f"{'(float)' * (view.ctype != 'float')}{pointer}[{offset}]")
    if view.grid:
        return _line(value, view.grid.scale, -view.grid.scale * view.zero_point, width)
    return value
