"""The sliding window of convolutions and pools."""

from dataclasses import dataclass, replace

from edgeopt.graph.affine import Shape

Pads = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Window:
    """`pads` is None only for "same" padding that depends on a free dimension."""

    size: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: Pads | None

    @classmethod
    def valid(
        cls,
        size: tuple[int, ...],
        strides: tuple[int, ...] | None = None,
        dilations: tuple[int, ...] | None = None,
    ) -> Window:
        ones = (1,) * len(size)
        return cls(
            tuple(size), tuple(strides or ones), tuple(dilations or ones), ((0, 0),) * len(size)
        )

    @property
    def spans(self) -> tuple[int, ...]:
        return tuple((k - 1) * d + 1 for k, d in zip(self.size, self.dilations, strict=True))

    @property
    def padded(self) -> bool:
        return self.pads is None or any(map(any, self.pads))

    def with_pads(self, pads: Pads | None) -> Window:
        return replace(self, pads=pads)

    def same(self, extent: Shape) -> Window:
        """Padded to give ceil(extent / stride) outputs, with the odd element at the end."""
        pads = []
        for length, span, stride in zip(extent, self.spans, self.strides, strict=True):
            if length is None and stride > 1 and span > 1:
                return self.with_pads(None)
            total = max(span - 1 - ((length or 1) - 1) % stride, 0)
            pads.append((total // 2, total - total // 2))
        return self.with_pads(tuple(pads))

    def is_same(self, extent: Shape) -> bool:
        """Whether "same" padding reads exactly what this window does."""
        same = self.same(extent)
        if self.pads is None or same.pads is None:
            return self.pads == same.pads
        if None in extent:
            return self.pads == same.pads
        starts_alike = [pad[0] for pad in self.pads] == [pad[0] for pad in same.pads]
        return starts_alike and self.outputs(extent) == same.outputs(extent)

    def outputs(self, extent: Shape) -> Shape:
        def count(axis: int, length: int) -> int:
            room = length - 1
            if self.pads is not None:
                room = length + sum(self.pads[axis]) - self.spans[axis]
            return room // self.strides[axis] + 1

        return tuple(None if n is None else count(axis, n) for axis, n in enumerate(extent))

    def lifted(self) -> Window:
        """A 1-D window as the 2-D one that is a single row high."""
        pads = None if self.pads is None else ((0, 0), *self.pads)
        return Window((1, *self.size), (1, *self.strides), (1, *self.dilations), pads)
