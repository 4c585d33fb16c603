"""Gives an input or output a float step of its own, so that all its features fill one int8 grid.

Both rewrites are exact: the step is undone in the weights next to it.
"""

from typing import Any

from edgeopt.graph.graph import Graph, Node, Tensor
from edgeopt.graph.maps import Blocked, Map
from edgeopt.graph.ops import Affine, Cast, Linear
from edgeopt.passes.folding import fold


def front(graph: Graph, name: str, kinds: Any = Affine | Cast) -> list[Node]:
    """The casts and constant steps that an input goes through before anything else."""
    nodes, tensor = [], graph.inputs[name]
    while (reader := graph.only_reader(tensor)) and isinstance(reader.op, kinds):
        nodes.append(reader)
        tensor = reader.output
    return nodes


def back(graph: Graph, name: str, kinds: Any = Affine | Cast) -> list[Node]:
    """The same just ahead of an output."""
    nodes: list[Node] = []
    tensor = graph.outputs[name]
    while (node := tensor.producer) and isinstance(node.op, kinds):
        if len(tensor.readers) > bool(nodes):
            break
        nodes.insert(0, node)
        tensor = node.input
    return nodes


def inner_input(graph: Graph, name: str, kinds: Any = Affine | Cast) -> Tensor:
    return next((node.output for node in reversed(front(graph, name, kinds))), graph.inputs[name])


def inner_output(graph: Graph, name: str, kinds: Any = Affine | Cast) -> Tensor:
    return next((node.input for node in back(graph, name, kinds)), graph.outputs[name])


def _step(spread: Map) -> Affine:
    """Undoes `spread`. Its role keeps folding from moving it."""
    return Affine(Map.of(1 / spread.scale, -spread.shift / spread.scale, spread.rank), "centring")


def with_scaled_input(graph: Graph, name: str, spread: Map) -> Graph | None:
    """`spread` turns -1..1 into the input's values. None if no weights can take it."""
    anchor = inner_input(graph, name)
    scaled: dict[Tensor, Tensor] = {}

    def rule(new: Graph, node: Node, inputs: list[Tensor]) -> Tensor | None:
        for place, tensor in enumerate(node.inputs):
            if tensor is anchor:
                if not scaled:
                    unit = new.add(f"{name}/normalise", _step(spread), inputs[place])
                    scaled[anchor] = new.add(f"{name}/restore", Affine(spread, "lowering"), unit)
                inputs[place] = scaled[anchor]  # the copy of the node then reads this
        return None

    folded, fates = fold(graph.rewritten(rule), keep_source=True)
    gone = all(fate.ops == 0 for fate in fates if fate.role == "lowering")
    return folded if gone else None


def with_scaled_output(graph: Graph, name: str, spread: Map) -> Graph | None:
    """`spread` turns -1..1 into the output's values. None unless weights give them directly."""
    last = graph.outputs[name].producer
    if not last or not isinstance(last.op, Linear) or last.output.readers:
        return None
    try:
        op = last.op.absorb_output(_step(spread).map)
    except Blocked:
        return None

    def rule(new: Graph, node: Node, inputs: list[Tensor]) -> Tensor | None:
        if node is not last:
            return None
        return new.add(f"{name}/restore", Affine(spread), new.add(node.name, op, *inputs))

    return graph.rewritten(rule)
