"""The graph that readers build, passes rewrite and writers walk."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import ClassVar

from edgeopt.graph.affine import Shape
from edgeopt.graph.ops import Cast, Linear, Op, Opaque, Requantize, Site
from edgeopt.graph.quant_params import QuantParams

MOST_ELEMENTS = 1 << 28  # of one tensor, for one sample


class Names:
    """Hands out each name once, numbering repeats."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._counts = dict.fromkeys(taken, 1)

    def fresh(self, wish: str) -> str:
        name = wish
        while name in self._counts:
            self._counts[wish] += 1
            name = f"{wish}_{self._counts[wish]}"
        self._counts[name] = 1
        return name


@dataclass(eq=False)
class Tensor:
    shape: Shape
    dtype: str = "float32"
    quant: QuantParams | None = None  # set for int8 values, or uint8 ones 128 higher
    producer: Node | None = field(default=None, repr=False)
    readers: list[Node] = field(default_factory=list, repr=False)

    @property
    def rank(self) -> int:
        return len(self.shape)


@dataclass(eq=False)
class Node:
    name: str
    op: Op
    inputs: list[Tensor]
    outputs: list[Tensor]

    @property
    def input(self) -> Tensor:
        return self.inputs[0]

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def site(self) -> Site:
        return Site([tensor.shape for tensor in self.inputs], self.output.shape)

    def __str__(self) -> str:
        return f"{self.op.kind} '{self.name}'"


# Given the graph being built, an old node and its new inputs: its new output, or None to copy it.
Rule = Callable[["Graph", Node, list[Tensor]], Tensor | None]


class Origin:
    """What a reader keeps for the writer of its own format. Passes ignore it."""

    format: ClassVar[str]


class Graph:
    """Nodes stay in the order they were added, which is an order they can run in."""

    def __init__(self, origin: Origin | None = None) -> None:
        self.inputs: dict[str, Tensor] = {}
        self.outputs: dict[str, Tensor] = {}
        self.origin = origin
        self._nodes: dict[str, Node] = {}
        self._names = Names()

    def __iter__(self) -> Iterator[Node]:
        return iter(list(self._nodes.values()))

    def __getitem__(self, name: str) -> Node:
        return self._nodes[name]

    def add_input(
        self, name: str, shape: Shape, dtype: str = "float32", quant: QuantParams | None = None
    ) -> Tensor:
        self.inputs[name] = Tensor(shape, "int8" if quant and dtype != "uint8" else dtype, quant)
        return self.inputs[name]

    def add(self, name: str, op: Op, *inputs: Tensor, quant: QuantParams | None = None) -> Tensor:
        """The output is typed and quantized as the first input, unless `op` or `quant` says."""
        dtype = op.dtype if isinstance(op, Cast) else inputs[0].dtype
        quant = quant or inputs[0].quant
        if isinstance(op, Requantize):
            dtype, quant = op.dtype if op.quant else "float32", op.quant
        output = Tensor(op.shape(*(tensor.shape for tensor in inputs)), dtype, quant)
        return self.add_node(name, op, inputs, [output]).output

    def add_node(self, name: str, op: Op, inputs: Sequence[Tensor], outputs: list[Tensor]) -> Node:
        node = Node(self._names.fresh(name), op, list(inputs), outputs)
        for tensor in dict.fromkeys(inputs):
            tensor.readers.append(node)
        for tensor in outputs:
            tensor.producer = node
        self._nodes[node.name] = node
        return node

    def copy_node(self, node: Node, inputs: Sequence[Tensor]) -> list[Tensor]:
        outputs = [Tensor(tensor.shape, tensor.dtype, tensor.quant) for tensor in node.outputs]
        return self.add_node(node.name, node.op, inputs, outputs).outputs

    def tensors(self) -> list[Tensor]:
        return [*self.inputs.values(), *(tensor for node in self for tensor in node.outputs)]

    def is_output(self, tensor: Tensor) -> bool:
        return tensor in self.outputs.values()

    def only_reader(self, tensor: Tensor) -> Node | None:
        """The one node that uses `tensor`, if nothing else does."""
        private = len(tensor.readers) == 1 and not self.is_output(tensor)
        return tensor.readers[0] if private else None

    def bypass(self, node: Node) -> None:
        """Removes a node that has become the identity."""
        old, new = node.output, node.input
        for reader in old.readers:
            reader.inputs = [new if tensor is old else tensor for tensor in reader.inputs]
        new.readers = [r for r in dict.fromkeys(new.readers + old.readers) if r is not node]
        self.outputs = {name: new if t is old else t for name, t in self.outputs.items()}
        del self._nodes[node.name]

    def upstream(
        self, tensors: Iterable[Tensor], stop: Callable[[Node], bool] = lambda node: False
    ) -> list[Node]:
        """The nodes that `tensors` depend on, in order, short of those where `stop` holds."""
        found: set[Node] = set()
        pending = list(tensors)
        while pending:
            node = pending.pop().producer
            if node and node not in found and not stop(node):
                found.add(node)
                pending += node.inputs
        return [node for node in self if node in found]

    def tail(self, tensors: Iterable[Tensor]) -> list[Node]:
        """The nodes between the last weights and `tensors`."""
        return self.upstream(tensors, lambda node: isinstance(node.op, Linear | Opaque))

    def carried(self) -> list[Node]:
        return [node for node in self if isinstance(node.op, Opaque)]

    def with_outputs(self, outputs: dict[str, Tensor]) -> Graph:
        """The very same nodes, seen with other outputs."""
        graph = copy(self)
        graph.outputs = outputs
        return graph

    def blank(self) -> tuple[Graph, dict[Tensor, Tensor]]:
        """A graph with only the same inputs, and the new tensor for each old one."""
        graph = Graph(self.origin)
        inputs = self.inputs.items()
        return graph, {t: graph.add_input(name, t.shape, t.dtype, t.quant) for name, t in inputs}

    def rewritten(self, rule: Rule = lambda *_: None) -> Graph:
        """A new graph, made by `rule` from each node that an output depends on."""
        graph, new = self.blank()
        for node in self.upstream(self.outputs.values()):
            inputs = [new[tensor] for tensor in node.inputs]
            output = rule(graph, node, inputs)
            outputs = [output] if output else graph.copy_node(node, inputs)
            new.update(zip(node.outputs, outputs, strict=True))
        graph.outputs = {name: new[tensor] for name, tensor in self.outputs.items()}
        return graph

    def expanded(self, steps: Callable[[Node], list[tuple[str, Op]]]) -> Graph:
        """Replaces each node by a chain of (name suffix, operator), unless that is empty."""

        def chain(graph: Graph, node: Node, inputs: list[Tensor]) -> Tensor | None:
            result = None
            for suffix, op in steps(node):
                quant = node.output.quant if isinstance(op, Linear) else None
                result = graph.add(node.name + suffix, op, result or inputs[0], quant=quant)
            return result

        return self.rewritten(chain)
