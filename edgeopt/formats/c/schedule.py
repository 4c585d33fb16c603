"""Groups nodes into steps: one that computes, and the elementwise ones fused into its store."""

from dataclasses import dataclass

from edgeopt.graph import ops
from edgeopt.graph.graph import Graph, Node, Tensor

_FUSIBLE = ops.Affine | ops.Activation | ops.Add | ops.Multiply | ops.Requantize
_FUSING = _FUSIBLE | ops.Linear | ops.Pool | ops.Reduce | ops.Slice | ops.Transpose | ops.Cast


@dataclass(frozen=True, eq=False)
class Step:
    head: Node
    fused: list[Node]

    @property
    def nodes(self) -> list[Node]:
        return [self.head, *self.fused]

    @property
    def output(self) -> Tensor:
        return self.nodes[-1].output

    @property
    def inputs(self) -> list[Tensor]:
        inner = {node.output for node in self.nodes}
        return list(dict.fromkeys(t for node in self.nodes for t in node.inputs if t not in inner))


def schedule(graph: Graph) -> list[Step]:
    """A step runs where its last node stood, so that all it reads is ready."""
    ending_at: dict[Node, Step] = {}
    taken: set[Node] = set()
    for node in graph:
        if node in taken:
            continue
        step = Step(node, [])
        while isinstance(node.op, _FUSING) and (step.output.grid or step.output.dtype == "float32"):
            reader = graph.only_reader(step.output)
            if not reader or reader in taken or not isinstance(reader.op, _FUSIBLE):
                break
            if reader.output.shape != step.output.shape:
                break
            step.fused.append(reader)
            taken.add(reader)
        ending_at[step.nodes[-1]] = step
    return [ending_at[node] for node in graph if node in ending_at]
