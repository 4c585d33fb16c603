"""Turns a float graph into an int8 one, given the range of every tensor.

The ranges are the same for all formats; a format only says which operators it runs in integers.
Values are quantized and dequantized wherever an integer operator meets a float one.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from edgeopt.graph import HIGHEST, Graph, Node, QuantParams, Range, Tensor, ops

_MOVEMENT = ops.Reshape | ops.Transpose | ops.Slice | ops.Pad


@dataclass(frozen=True)
class Int8Plan:
    """`floats` stay float in every format. `ports`, if set, makes inputs and outputs int8.

    It maps each name to the tensor that then takes the port's place.
    """

    graph: Graph
    ranges: Mapping[Tensor, Range]
    means: Mapping[Tensor, np.ndarray]
    floats: frozenset[Node]
    ports: tuple[dict[str, Tensor], dict[str, Tensor]] | None = None

    def nodes(self) -> list[Node]:
        """Those between the ports."""
        inputs, outputs = self.ports or (self.graph.inputs, self.graph.outputs)
        return self.graph.upstream(outputs.values(), lambda node: node.output in inputs.values())

    def port_quant(self, tensor: Tensor) -> QuantParams:
        """The same in every format, so that one description of the ports serves them all."""
        while tensor.producer and isinstance(tensor.producer.op, _MOVEMENT):
            tensor = tensor.producer.input
        fixed = tensor.producer and _fixed_output(tensor.producer.op)
        return fixed or QuantParams.covering(*self.ranges[tensor])


def _fixed_output(op: ops.Op) -> QuantParams | None:
    """What TFLite's kernels demand."""
    if isinstance(op, ops.Activation):
        return op.row.int8_output
    return QuantParams(1 / 256, -128) if isinstance(op, ops.Softmax) else None


def keeps_quant(op: ops.Op) -> bool:
    """Whether its kernels need the same scale and zero point going in and coming out."""
    maximum = isinstance(op, ops.Reduce) and op.statistic == "max"
    return maximum or isinstance(op, _MOVEMENT | ops.Pool | ops.Upsample)


def _only_selects(op: ops.Op) -> bool:
    """Whether clipping its input to its output's range changes nothing."""
    takes_maximum = isinstance(op, ops.Pool | ops.Reduce) and op.statistic == "max"
    return takes_maximum or isinstance(op, _MOVEMENT | ops.Concat) or op.rectifies


def to_int8(
    plan: Int8Plan, native: Callable[[Node], bool] = lambda _: True, conv_limit: int = HIGHEST
) -> Graph:
    """`native` says whether the format can run a node in int8. `conv_limit` bounds conv weights."""
    source = plan.graph
    inputs, outputs = plan.ports or (source.inputs, source.outputs)
    nodes = plan.nodes()
    integer = _integer_nodes(nodes, plan, native)
    params = {tensor: QuantParams.covering(*extent) for tensor, extent in plan.ranges.items()}
    if plan.ports:
        params |= {tensor: plan.port_quant(tensor) for tensor in outputs.values()}
    for node in reversed(nodes):
        if node in integer and _only_selects(node.op):
            private = (tensor for tensor in node.inputs if source.only_reader(tensor))
            params |= dict.fromkeys(private, params[node.output])

    graph = Graph(source.origin)
    made: dict[Tensor, Tensor] = {}
    converted: dict[tuple[Tensor, QuantParams | None], Tensor] = {}
    for name, tensor in inputs.items():
        quant = plan.port_quant(tensor) if plan.ports else None
        made[tensor] = graph.add_input(name, tensor.shape, tensor.dtype, quant)

    def on(quant: QuantParams | None, tensor: Tensor, user: str) -> Tensor:
        if made[tensor].quant == quant:
            return made[tensor]
        if (tensor, quant) not in converted:
            op = ops.Requantize(quant)
            converted[tensor, quant] = graph.add(f"{user}/{op.kind.lower()}", op, made[tensor])
        return converted[tensor, quant]

    for node in nodes:
        if node not in integer:
            results = graph.copy_node(node, [on(None, tensor, node.name) for tensor in node.inputs])
            made.update(zip(node.outputs, results, strict=True))
            continue
        joint = params[node.output] if isinstance(node.op, ops.Concat) else None
        operands = [on(joint or made[t].quant or params[t], t, node.name) for t in node.inputs]
        quant = None if keeps_quant(node.op) else _fixed_output(node.op) or params[node.output]
        op = node.op
        if isinstance(op, ops.Dense | ops.Conv) and operands[0].quant:
            weights = replace(op.weights, limit=conv_limit if isinstance(op, ops.Conv) else HIGHEST)
            op = replace(op, weights=_unbiased(weights, operands[0].quant, plan.means[node.input]))
        made[node.output] = graph.add(node.name, op, *operands, quant=quant)
    for name, tensor in outputs.items():
        graph.outputs[name] = on(plan.port_quant(tensor) if plan.ports else None, tensor, name)
    return graph


def with_requantized_ports(graph: Graph, dtype: str) -> Graph:
    """Puts a conversion between each integer port, which becomes `dtype`, and the layers."""
    new, made = graph.blank()
    for old, tensor in made.items():
        if tensor.quant:
            tensor.dtype = dtype
            made[old] = new.add("input", ops.Requantize(tensor.quant), tensor)
    for node in graph:
        outputs = new.copy_node(node, [made[tensor] for tensor in node.inputs])
        made.update(zip(node.outputs, outputs, strict=True))
    for name, old in graph.outputs.items():
        convert = ops.Requantize(old.quant, dtype)
        new.outputs[name] = new.add(name, convert, made[old]) if old.quant else made[old]
    return new.rewritten()


def _unbiased(weights: ops.Weights, quant: QuantParams, mean: np.ndarray) -> ops.Weights:
    """Rounding the kernel shifts each output by a constant on average; the bias takes it back."""
    kernel, scales, _ = weights.quantized(quant.scale)
    error = ops.Weights.of(kernel * scales - weights.kernel(), None, weights.groups)
    return replace(weights, bias=weights.bias - error.response(mean))


def _integer_nodes(nodes: list[Node], plan: Int8Plan, native: Callable[[Node], bool]) -> set[Node]:
    """Those that can, less any that would only round values between two float operators."""
    able = {
        node
        for node in nodes
        if node not in plan.floats
        and not isinstance(node.op, ops.Opaque | ops.Cast)
        and all(tensor in plan.ranges for tensor in (*node.inputs, node.output))
        and native(node)
    }
    inputs, outputs = ({*side.values()} for side in plan.ports or ({}, {}))
    after: set[Node] = set()
    for node in nodes:
        fed = any(tensor.producer in after or tensor in inputs for tensor in node.inputs)
        if node in able and (fed or isinstance(node.op, ops.Linear)):
            after.add(node)
    before: set[Node] = set()
    for node in reversed(nodes):
        feeds = node.output in outputs or not before.isdisjoint(node.output.readers)
        if node in able and (isinstance(node.op, ops.Linear) or (feeds and keeps_quant(node.op))):
            before.add(node)
    return after | before
