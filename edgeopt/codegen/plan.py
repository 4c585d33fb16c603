"""Decides everything but offsets in the arena: what fuses, what shares a buffer, which kernels run.

A reshape shares its input's buffer. A tensor that is about to be padded or concatenated is written
straight into the result, so those steps copy nothing.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from edgeopt.codegen.arena import Buffer, View, parts_of, sizes
from edgeopt.codegen.interface import Interface, ctype
from edgeopt.codegen.isa.primitives import Processor
from edgeopt.codegen.kernels.gemm import FAR_WEIGHTS, FEWEST_ROWS
from edgeopt.codegen.kernels.loops import Kernel
from edgeopt.codegen.selection import Selector
from edgeopt.codegen.text import Constants, identifier
from edgeopt.graph import Graph, Names, Node, Tensor, ops

_FUSIBLE = ops.Affine | ops.Activation | ops.Add | ops.Multiply | ops.Requantize
_FUSING = _FUSIBLE | ops.Linear | ops.Pool | ops.Reduce | ops.Slice | ops.Transpose | ops.Cast
# An int8 sum reads its inputs four at a time, and so up to this far past the last one.
_OVERRUN = 3
# Samples go through together only if Dense layers do this share of the work, since those alone
# gain from reading their weights once for many, and only as many as fit this arena.
_DENSE_SHARE = 0.05
_BATCH_ARENA = 3 << 20


@dataclass(frozen=True, eq=False)
class Step:
    """A node that computes, and then the elementwise ones that become its epilogue."""

    nodes: list[Node]

    @property
    def head(self) -> Node:
        return self.nodes[0]

    @property
    def output(self) -> Tensor:
        return self.nodes[-1].output

    @property
    def inputs(self) -> list[Tensor]:
        inner = {node.output for node in self.nodes}
        return list(dict.fromkeys(t for node in self.nodes for t in node.inputs if t not in inner))


@dataclass(frozen=True, eq=False)
class Layer:
    """One C function. A `batched` one takes all rows of a batch at once, and any other a sample."""

    name: str
    step: Step
    parameters: list[View]
    kernels: list[Kernel]
    batched: bool


class Plan(NamedTuple):
    """Each layer with its arguments, for up to `rows` samples; and the buffers that those name."""

    rows: int
    calls: list[tuple[Layer, list[View]]]
    buffers: dict[str, Buffer]


def fuse_steps(graph: Graph) -> list[Step]:
    """A step runs where its last node stood, so that all it reads is ready."""
    ending_at: dict[Node, Step] = {}
    taken: set[Node] = set()
    for node in graph:
        if node in taken:
            continue
        step = Step([node])
        while isinstance(node.op, _FUSING) and (
            step.output.quant or step.output.dtype == "float32"
        ):
            reader = graph.only_reader(step.output)
            if not reader or reader in taken or not isinstance(reader.op, _FUSIBLE):
                break
            if reader.output.shape != step.output.shape:
                break
            step.nodes.append(reader)
            taken.add(reader)
        ending_at[step.nodes[-1]] = step
    return [ending_at[node] for node in graph if node in ending_at]


def batch_rows(graph: Graph, processor: Processor, sample_bytes: int, most: int | None) -> int:
    """How many samples go through together, given the arena that one takes."""
    work = {node: node.op.multiply_adds(node.site) or 0 for node in graph}
    dense = sum(amount for node, amount in work.items() if _takes_rows(node))
    # Weights from beyond the cache are worth reading for more samples at a time.
    rows = processor.batch_rows * (3 if dense > 4 * FAR_WEIGHTS else 1)
    rows = min(rows, most or rows, _BATCH_ARENA // max(sample_bytes, 1))
    return rows if rows >= FEWEST_ROWS and dense > _DENSE_SHARE * sum(work.values()) else 1


def _takes_rows(node: Node) -> bool:
    return isinstance(node.op, ops.Dense) and node.input.rank == 2


class Planner:
    """Plans for one sample first: a batch calls most of those layers again, row by row."""

    def __init__(self, interface: Interface, processor: Processor) -> None:
        self._steps, self._ports = fuse_steps(interface.graph), interface.ports
        self._byte = processor.byte
        self._names = Names(f"{interface.prefix}_{name}" for name in ("run", "run_batch"))
        self.constants = Constants(self._names)
        self._selector = Selector(processor, self.constants)
        self._layers: dict[Step, Layer] = {}

    def plan(self, rows: int) -> Plan:
        (views, lengths), calls = self._place(rows), []
        lives: dict[str, tuple[int, int]] = {}
        for time, step in enumerate(self._steps):
            used = [views[tensor] for tensor in (*step.inputs, step.output)]
            if passed := _passed(step, views):
                batched = rows > 1 and _takes_rows(step.head)
                if rows == 1 or batched:
                    self._layers[step] = self._layer(step, passed, batched)
                layer, arguments = self._layers[step], list(passed.values())
                if size := _scratch_bytes(layer.kernels):
                    lengths[f"#scratch{time}"] = size
                    arguments.append(replace(layer.parameters[-1], pointer=f"#scratch{time}"))
                calls.append((layer, arguments))
                used += arguments
            lives |= {v.pointer: (lives.get(v.pointer, [time])[0], time) for v in used}
        return Plan(rows, calls, {name: Buffer(n, *lives[name]) for name, n in lengths.items()})

    def _layer(self, step: Step, passed: dict[Tensor, View], batched: bool) -> Layer:
        count = len(passed) - 1
        names = [*(f"source{index + 1 if count > 1 else ''}" for index in range(count)), "result"]
        local = {
            tensor: replace(view, pointer=name, offset=0)
            for (tensor, view), name in zip(passed.items(), names, strict=True)
        }
        name = f"layer_{identifier(step.head.name, 'n')}"
        name = self._names.fresh(f"{name}_rows" if batched else name)
        kernels, parameters = self._selector.kernels(step.nodes, local), list(local.values())
        if size := _scratch_bytes(kernels):  # with no stride, so that all rows of a batch share it
            parameters.append(View("scratch", (size,), (0,), ctype="uint8_t"))
        return Layer(name, step, parameters, kernels, batched)

    def _place(self, rows: int) -> tuple[dict[Tensor, View], dict[str, int]]:
        """The view of each tensor, in a port or in a buffer, and the bytes of each buffer."""
        views = {
            p.tensor: View.packed(p.parameter, sizes(p.tensor, rows), p.ctype, p.tensor.quant)
            for p in self._ports
        }
        lengths: dict[str, int] = {}
        reshapes = [step.head for step in self._steps if isinstance(step.head.op, ops.Reshape)]
        packed = {tensor for node in reshapes for tensor in (node.input, node.output)}
        # A reshaped tensor that ends up in an output is written there in the first place.
        for node in reversed(reshapes):
            if node.output in views and node.input not in views:
                views[node.input] = views[node.output].reshaped(sizes(node.input, rows))

        def placed(tensor: Tensor) -> View:
            shape, node = sizes(tensor, rows), tensor.producer
            if tensor not in views and node and isinstance(node.op, ops.Reshape):
                views[tensor] = placed(node.input).reshaped(shape)
            if tensor not in views:
                element, overrun = (self._byte, _OVERRUN) if tensor.quant else (ctype(tensor), 0)
                views[tensor] = view = View.packed(f"#{len(lengths)}", shape, element, tensor.quant)
                lengths[view.pointer] = math.prod(shape) * view.itemsize + overrun
            return views[tensor]

        for step in reversed(self._steps):
            whole = placed(step.output)
            if isinstance(step.head.op, ops.Pad | ops.Concat):
                for tensor, part in parts_of(step.head, whole):
                    if tensor not in packed and step.head.inputs.count(tensor) == 1:
                        views.setdefault(tensor, part)
        return views, lengths


def _scratch_bytes(kernels: list[Kernel]) -> int:
    return max((kernel.scratch_bytes for kernel in kernels), default=0)


def _passed(step: Step, views: dict[Tensor, View]) -> dict[Tensor, View]:
    """The tensors that a step's function takes, the output last. None if its data is in place."""
    head, output, sources = step.head, views[step.output], step.inputs
    if isinstance(head.op, ops.Pad | ops.Concat):
        placed = {tensor for tensor, part in parts_of(head, output) if views[tensor] == part}
        sources = [tensor for tensor in sources if tensor not in placed]
        if not sources and isinstance(head.op, ops.Concat):
            return {}
    if isinstance(head.op, ops.Reshape) and views[head.input].reshaped(output.shape) == output:
        return {}
    return {tensor: views[tensor] for tensor in (*sources, step.output)}
