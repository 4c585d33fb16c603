"""Works out where one map ends up if it is pushed off one side of an Affine.

The map passes from tensor to tensor by each operator's own rule, until every edge of the region
meets something that absorbs it. Nothing changes until it is applied.

Pushed backward, a tensor's new value is `map(old)`: producers absorb the map, and other readers
its inverse. Pushed forward, `old = map(new)`: readers absorb it, and other producers its inverse.
"""

import heapq
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from edgeopt.graph import AffineMap, Blocked, Graph, Node, Tensor, fits
from edgeopt.graph.ops import Affine, Linear, Op

# Undoing a map costs as many bits as its shift outweighs its signal; this allows six.
_SHIFT_OVER_SIGNAL = 64


@dataclass
class Propagation:
    graph: Graph
    position: dict[Node, int]
    start: Node
    backward: bool
    # Whether it may change other Affines and hand the inverse to other branches.
    rebalance: bool
    off_limits: set[Tensor]

    maps: dict[Tensor, AffineMap] = field(default_factory=dict)
    ops: dict[Node, Op] = field(default_factory=dict)
    absorbers: list[Node] = field(default_factory=list)
    compensators: list[Node] = field(default_factory=list)
    _passed: set[Node] = field(default_factory=set)
    _producers: list[tuple[int, int, Tensor]] = field(default_factory=list)
    _readers: list[tuple[int, int, Node]] = field(default_factory=list)

    def propagate(self, change: AffineMap) -> None:
        """Raises `Blocked` with the first obstacle."""
        self._assign(self.start.input if self.backward else self.start.output, change, self.start)
        # Producers go first, so that a join is reached with all that is known of its inputs.
        while self._producers or self._readers:
            if self._producers:
                self._visit_producer(heapq.heappop(self._producers)[2])
            else:
                self._visit_reader(heapq.heappop(self._readers)[2])

    def added_cost(self) -> int:
        """How many more operations the other Affines would take."""
        return sum(
            op.map.cost - node.op.map.cost
            for node, op in self.ops.items()
            if isinstance(op, Affine) and isinstance(node.op, Affine)
        )

    def apply(self) -> None:
        for node, op in self.ops.items():
            node.op = op

    def _assign(self, tensor: Tensor, change: AffineMap, source: Node) -> None:
        if tensor in self.maps:
            if not self.maps[tensor].equals(change):
                raise Blocked(f"the paths that meet at {source} need different corrections")
            return
        self.maps[tensor] = change
        if not change.cost:
            return
        if not fits(change.shape, tensor.shape):
            raise Blocked(f"{source} broadcasts one of its inputs")
        if self.graph.is_output(tensor):
            raise Blocked("it would change a model output")
        if tensor.producer is None:
            raise Blocked("it would change a model input")
        if tensor.quant:
            raise Blocked("it would change the range of an int8 tensor")
        if tensor in self.off_limits:
            raise Blocked(f"the branches around {source} leave no room for it")
        if tensor.producer is not source:
            entry = (-self.position[tensor.producer], len(self.maps), tensor)
            heapq.heappush(self._producers, entry)
        for reader in tensor.readers:
            if reader is source:
                continue
            if self.backward and not self.rebalance and len(tensor.readers) > 1:
                raise Blocked(f"{reader} reads the same tensor")
            heapq.heappush(self._readers, (self.position[reader], len(self.maps), reader))

    def _visit_producer(self, tensor: Tensor) -> None:
        node = tensor.producer
        assert node is not None
        with _blamed_on(node):
            op = self.ops.get(node, node.op)
            if isinstance(op, Linear | Affine):
                change = self._handed_to(node, self.maps[tensor], inverted=not self.backward)
                self.ops[node] = op.absorb_output(change)
                return
            site = node.site._replace(lead=self._lead(node))
            maps = op.backward(self.maps[tensor], site)
        self._passed.add(node)
        for operand, change in zip(node.inputs, maps, strict=True):
            self._assign(operand, change, node)

    def _visit_reader(self, node: Node) -> None:
        if node in self._passed:
            return
        self._passed.add(node)
        known = [self.maps.get(tensor) for tensor in node.inputs]
        change = next(each for each in known if each and each.cost)
        with _blamed_on(node):
            op = self.ops.get(node, node.op)
            if isinstance(op, Linear | Affine):
                change = self._handed_to(node, change, inverted=self.backward)
                self.ops[node] = op.absorb_input(change)
                return
            maps = [each or op.partner(change) for each in known]
            result = op.forward(maps, node.site)
        for tensor, each in zip([*node.inputs, node.output], [*maps, result], strict=True):
            self._assign(tensor, each, node)

    def _handed_to(self, node: Node, change: AffineMap, *, inverted: bool) -> AffineMap:
        if node is self.start:
            raise Blocked("is reached from both sides")
        if not self.rebalance and (inverted or isinstance(node.op, Affine)):
            raise Blocked("would have to change too")
        if not inverted:
            self.absorbers.append(node)
            return change
        assert isinstance(self.start.op, Affine)
        typical = self.start.op.gives or self.start.op.map
        drowned = np.abs(typical.shift) > _SHIFT_OVER_SIGNAL * np.abs(typical.scale)
        if change.shifts and drowned.any():
            raise Blocked("would lose precision undoing a near-zero gamma")
        self.compensators.append(node)
        return change.inverse()

    def _lead(self, node: Node) -> int:
        def awkwardness(index: int) -> tuple[bool, ...]:
            tensor = node.inputs[index]
            linear = tensor.producer is not None and isinstance(tensor.producer.op, Linear)
            return tensor in self.maps, self.graph.only_reader(tensor) is None, not linear

        return min(range(len(node.inputs)), key=awkwardness, default=0)


@contextmanager
def _blamed_on(node: Node) -> Iterator[None]:
    try:
        yield
    except Blocked as obstacle:
        raise Blocked(f"{node} {obstacle}") from None
