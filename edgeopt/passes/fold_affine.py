"""Removes each Affine by pushing its map into the layers around it, exactly or not at all.

The cheapest folds go first: backward, then forward, into Dense and convolution weights alone;
then folds that also change other branches. What remains is split as `s x + t = s (x + t / s)` or
`sign(s) (|s| x + sign(s) t)`, so that one part can leave and a single operation stays.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from edgeopt.errors import listed
from edgeopt.graph import AffineMap, Blocked, Graph, Node, Tensor
from edgeopt.graph.ops import Affine, Linear
from edgeopt.passes.propagate_affine import Propagation

# A region this large is explored once a round, which keeps long residual streams linear in time.
_LARGE_REGION = 24
# The largest shift that a split may leave: far from float32's overflow, even once summed.
_LARGEST_SHIFT = 1e20
# The same in int8, in deviations of the signal that shares one scale with it.
_LARGEST_INTEGER_SHIFT = 8
_NAMES_SHOWN = 3

Outcome = Literal["folded", "merged", "reduced", "kept"]
# A folded sum errs by about 6e-8 times the norm of the shifts: this stays under a third of 1e-4.
_LARGEST_SHIFT_NORM = 500


@dataclass(frozen=True)
class FoldResult:
    """What became of one BN, normaliser or constant operation. `ops` is how many it still takes."""

    name: str
    role: str
    outcome: Outcome
    ops: int
    detail: str


def fold_affine(
    graph: Graph, *, keep_source: bool = False, for_integers: bool = False
) -> tuple[Graph, list[FoldResult]]:
    """With `keep_source`, only the Affines that lowering made may move.

    In int8 all channels share one scale, so `for_integers` forgoes folds that drive them apart.
    """
    folder = _Folder(graph.rewritten(), for_integers)
    affines = [node for node in folder.graph if isinstance(node.op, Affine)]
    roles = {"lowering"} if keep_source else {"lowering", "batch_norm", "normaliser", "arithmetic"}
    folder.run([node for node in affines if _affine(node).role in roles])
    return folder.graph, [folder.result(node) for node in affines]


def _affine(node: Node) -> Affine:
    assert isinstance(node.op, Affine)
    return node.op


class _Folder:
    def __init__(self, graph: Graph, for_integers: bool) -> None:
        self.graph, self.for_integers = graph, for_integers
        self.position = {node: index for index, node in enumerate(graph)}
        self.explored: set[Tensor] = set()
        self.removed: set[Node] = set()
        self.moves: dict[Node, list[Propagation]] = {}
        self.obstacles: dict[Node, dict[str, str]] = {}

    def run(self, nodes: list[Node]) -> None:
        for node in nodes:
            self._remove(node, backward=True, rebalance=False)
        for node in reversed(nodes):
            self._remove(node, backward=False, rebalance=False)
        self.explored.clear()
        # Last first: the BN that closes a residual or dense block covers all of its channels.
        for node in reversed(nodes):
            self._remove_either_way(node)
        self.explored.clear()
        for node in reversed(nodes):
            if node not in self.removed and _affine(node).map.cost == 2:
                self._reduce(node)

    def _remove_either_way(self, node: Node) -> None:
        self._remove(node, backward=True, rebalance=True)
        self._remove(node, backward=False, rebalance=True)

    def _remove(self, node: Node, *, backward: bool, rebalance: bool) -> None:
        if node in self.removed:
            return
        whole = _affine(node).map
        try:
            self._move(node, whole, backward, rebalance, allowance=whole.cost)
        except Blocked as obstacle:
            side = "backward" if backward else "forward"
            self.obstacles.setdefault(node, {})[side] = str(obstacle)
            return
        self.graph.bypass(node)
        self.removed.add(node)

    def _reduce(self, node: Node) -> None:
        for rebalance in (False, True):
            for leaving, backward, staying in _splits(_affine(node), self.for_integers):
                try:
                    self._move(node, leaving, backward, rebalance, allowance=0)
                except Blocked:
                    continue
                gives = _affine(node).gives if backward else None
                node.op = replace(_affine(node), map=staying, expects=None, gives=gives)
                self._remove_either_way(node)
                return

    def _move(
        self, node: Node, change: AffineMap, backward: bool, rebalance: bool, allowance: int
    ) -> None:
        move = Propagation(self.graph, self.position, node, backward, rebalance, self.explored)
        try:
            move.propagate(change)
        finally:
            if len(move.maps) > _LARGE_REGION:
                self.explored.update(t for t, each in move.maps.items() if each.cost)
        if self.for_integers and move.compensators:
            raise Blocked("undoing it in other branches would cost them int8 precision")
        if move.added_cost() > allowance:
            raise Blocked("other branches would need more operations than this saves")
        move.apply()
        self.moves.setdefault(node, []).append(move)

    def result(self, node: Node) -> FoldResult:
        op = _affine(node)
        moves = self.moves.get(node, [])
        went = "; ".join(filter(None, map(_describe, moves)))
        if node in self.removed:
            outcome: Outcome = "merged" if node in self._merged else "folded"
            return FoldResult(node.name, op.role, outcome, 0, went or "it changes nothing")
        why = "; ".join(f"{side}, {text}" for side, text in self.obstacles.get(node, {}).items())
        if op.role == "centring":
            why = "the mean dwarfs the deviation, so float32 must subtract it before anything else"
        if not moves:
            return FoldResult(node.name, op.role, "kept", op.map.cost, why)
        left = "one multiply" if op.map.scales else "one add"
        return FoldResult(
            node.name, op.role, "reduced", op.map.cost, f"{went}; {left} stays: {why}"
        )

    @cached_property
    def _merged(self) -> set[Node]:
        """The Affines whose work ended up in an Affine that stays."""
        givers: dict[Node, list[Node]] = {}
        for node, moves in self.moves.items():
            for taker in (taker for move in moves for taker in move.absorbers):
                givers.setdefault(taker, []).append(node)
        pending = [n for n in givers if isinstance(n.op, Affine) and n not in self.removed]
        merged: set[Node] = set()
        while pending:
            fresh = set(givers.get(pending.pop(), ())) - merged
            merged |= fresh
            pending += fresh
        return merged


def _splits(op: Affine, for_integers: bool) -> Iterator[tuple[AffineMap, bool, AffineMap]]:
    """(the part that leaves, whether it goes backward, the one operation that stays)."""
    whole, typical = op.map, op.gives or op.map
    scale, shift, rank = whole.scale, whole.shift, whole.rank
    divisible = (np.abs(shift) <= _LARGEST_SHIFT * np.abs(scale)).all()
    early_shift = AffineMap.of(1, shift / np.where(scale == 0, 1, scale), rank)
    if for_integers:
        divisible &= (np.abs(typical.shift) <= _LARGEST_INTEGER_SHIFT * np.abs(typical.scale)).all()
        # Backward first: the BN's scale is what evens its channels out.
        yield whole.scale_only(), True, whole.shift_only()
    if divisible:
        yield whole.scale_only(), False, early_shift
    yield whole.scale_only(), True, whole.shift_only()
    yield whole.shift_only(), False, whole.scale_only()
    if divisible:
        yield early_shift, True, whole.scale_only()
    sign = np.where(scale < 0, -1.0, 1.0)
    if sign.min() < 0:
        yield AffineMap.of(np.abs(scale), sign * shift, rank), True, AffineMap.of(sign, 0, rank)


def _describe(move: Propagation) -> str:
    def names(nodes: list[Node]) -> str:
        return listed(list(dict.fromkeys(node.name for node in nodes)), _NAMES_SHOWN)

    if not move.absorbers:
        return ""
    text = f"{'backward' if move.backward else 'forward'} into {names(move.absorbers)}"
    return text + (f", undone in {names(move.compensators)}" if move.compensators else "")


def keep_large_subtractions(graph: Graph) -> Graph:
    """Splits a large mean's subtraction off, to stay ahead of everything else.

    `(x - 1e6) / 1` is exact in float32; `x * w - 1e6 * w` is not. Raw inputs carry no rounding
    error yet, so that loss would be ours. Past the first weights the source has suffered it too.
    """
    raw = set(graph.inputs.values())
    for node in graph:
        if not isinstance(node.op, Linear) and raw.intersection(node.inputs):
            raw.update(node.outputs)

    def split(new: Graph, node: Node, inputs: list[Tensor]) -> Tensor | None:
        op = node.op
        if not isinstance(op, Affine) or node.input not in raw:
            return None
        scale, shift, rank = op.scale, op.shift, op.map.rank
        features = np.broadcast_to(shift, (*shift.shape[:-1], node.input.shape[-1] or 1))
        if np.linalg.norm(features) <= _LARGEST_SHIFT_NORM:
            return None
        mean = op.expects.shift if op.expects else -shift / np.where(scale == 0, np.inf, scale)
        mean = mean.astype(np.float32).astype(np.float64)
        if not mean.any():
            return None
        centred = new.add(
            f"{node.name}/mean", Affine(AffineMap.of(1, -mean, rank), "centring"), *inputs
        )
        rest = AffineMap.of(scale, shift + mean * scale, rank)
        return new.add(node.name, Affine(rest, op.role, None, op.gives), centred)

    return graph.rewritten(split)
