"""ONNX -> Graph, in one walk.

Every node that is not constant enters the graph, natively or carried. The carried nodes that only
served a native one, such as the shape arithmetic of a Reshape, are then unused and drop out.
"""

import copy

import numpy as np
import onnx
from onnx import helper

from edgeopt.errors import EdgeoptError, brief
from edgeopt.formats.onnx.carried import (
    CarriedNode,
    OnnxOrigin,
    names_defined_inside,
    names_read,
    node_name,
    opsets_of,
    subgraphs,
)
from edgeopt.formats.onnx.inference import Inference, OnlyBatchOne, evaluate
from edgeopt.formats.onnx.layers.movement import RESHAPES
from edgeopt.formats.onnx.layers.reading import READERS, Reading, on_base
from edgeopt.formats.onnx.preparing import Prepared
from edgeopt.formats.onnx.values import Call, Value, completed_port, declared_shape, input_values
from edgeopt.formats.source import Carry, InputShapes, refuse_if_huge, require
from edgeopt.graph import Graph, Tensor
from edgeopt.graph.functions import op as pattern
from edgeopt.graph.ops import Activation, Add, Concat, Multiply, Op, Opaque, Pad, Reshape, Transpose
from edgeopt.passes.fuse_idioms import fuse_idioms
from edgeopt.passes.patterns import Bindings, match

_HEADER = ("doc_string", "domain", "model_version")


def read_onnx(
    prepared: Prepared, input_shapes: InputShapes | None
) -> tuple[Graph, dict[str, Value]]:
    """The graph and, for each native node, the source's tensor that it stands on."""
    _refuse_huge_bodies(prepared.model)
    try:
        return _Reader(prepared).read(input_values(prepared.inputs, input_shapes))
    except OnlyBatchOne:
        return _Reader(prepared).read(input_values(prepared.inputs, input_shapes, batch=1))


class _Reader:
    def __init__(self, prepared: Prepared) -> None:
        self.model, self.declared_inputs = prepared.model, prepared.inputs
        self.opsets, self.inference = opsets_of(self.model), Inference(self.model)
        self.values = {name: Value.of_constant(name, a) for name, a in prepared.constants.items()}
        self.stored = sum(array.size for array in prepared.constants.values())
        self.graph = Graph()
        self.operands: dict[Op, Value] = {}
        self.used = {port.name for port in self.model.graph.output}

    def read(self, inputs: list[Value]) -> tuple[Graph, dict[str, Value]]:
        for value in inputs:
            value.tensor = self.graph.add_input(value.name, value.shape, value.dtype)
            self.values[value.name] = value
        needed = []
        for node in reversed(self.model.graph.node):
            if not self.used.isdisjoint(node.output):
                needed.append((node, names_read(node)))
                self.used.update(needed[-1][1])
        for node, names in reversed(needed):
            self._read_node(node, [self.values[name] for name in names])
        for port in self.model.graph.output:
            self.graph.outputs[port.name] = self._output(self.values[port.name])
        graph = fuse_idioms(self.graph, _ELU_IDIOMS)
        graph.origin = self._origin(graph)
        return graph, {n.name: self.operands[n.op] for n in graph if n.op in self.operands}

    def _read_node(self, node: onnx.NodeProto, reads: list[Value]) -> None:
        call = Call(node, [self.values[name] if name else None for name in node.input])
        self.values.update((value.name, value) for value in call.outputs)
        call.refuse_huge_padding()
        self.inference.infer(call, reads)
        for value in call.outputs:
            value.refuse_if_huge()
        evaluate(call, self.opsets, self.stored)
        if all(value.constant is not None for value in call.outputs):
            return
        try:
            readings = self._readings(call)
        except Carry as why:
            reason = str(why) or f"not supported in this form: {brief(call.form(), 120)}"
            self._carry(call, reads, reason)
            if call.kind in RESHAPES and call.output.native:
                source = call.operand().base or call.operand()
                call.output.base = source if source.native else None
            return
        for output, reading in zip(call.outputs, readings, strict=False):
            self._apply(call, reading, output)
            if twin := on_base(reading):
                output.base = Value(f"{output.name}/base", dims=twin.operands[0].dims)
                self._apply(call, twin, output.base)

    def _readings(self, call: Call) -> list[Reading]:
        require(call.kind in READERS, Opaque.reason)
        found = READERS[call.kind](call)
        readings = found if isinstance(found, list) else [found]
        require(call.node.output[0])
        require(self.used.isdisjoint(value.name for value in call.outputs[len(readings) :]))
        require(call.nothing_ignored(self.opsets[""]))
        return readings

    def _apply(self, call: Call, reading: Reading, output: Value) -> None:
        name = _layer_name(call)
        tensor, *others = map(_tensor, reading.operands)
        helpers = (Transpose, Pad, Reshape)
        main = min(reading.ops, key=lambda op: isinstance(op, helpers), default=None)
        for op in reading.ops:
            taken = len(others) if isinstance(op, Concat) else isinstance(op, Add | Multiply)
            wish = name if op is main else f"{name}/{op.kind.lower()}"
            tensor = self.graph.add(wish, op, tensor, *others[:taken])
            assert tensor.producer
            # Unused nodes must not use names up; repeats are numbered once those have gone.
            tensor.producer.name, others = wish, others[taken:]
            self.operands[op] = call.operand()
        if any(size is not None and size < 1 for size in tensor.shape):
            raise call.unusable("its input is smaller than its window; check --input-shape.")
        refuse_if_huge(f"tensor '{output.name}'", tensor.shape)
        names = dict(enumerate(output.dims or ()))
        if len(reading.operands) == 1:
            # ONNX loses names that we know to be kept: the batch's, or all of them.
            kept = reading.operands[0].known_dims()
            names.update(enumerate(kept[:1] if reading.ops else kept))
        dims = (n or names.get(axis) or output.free(axis) for axis, n in enumerate(tensor.shape))
        output.tensor = tensor
        output.declare(helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype)), tuple(dims))

    def _carry(self, call: Call, reads: list[Value], reason: str) -> None:
        constants = {value.name: value.constant for value in reads if value.constant is not None}
        data = [value for value in reads if value.constant is None]
        payload = CarriedNode(call.node, [value.name for value in data], constants)
        count = sum(array.size for array in constants.values() if array.size > 1)
        op = Opaque("onnx", call.node.op_type, payload, count, _table_rows(call), reason)
        outputs = [Tensor(value.shape, value.dtype) for value in call.outputs]
        name = _layer_name(call)
        self.graph.add_node(name, op, [_tensor(value) for value in data], outputs).name = name
        for value, tensor in zip(call.outputs, outputs, strict=True):
            value.tensor = tensor

    def _output(self, value: Value) -> Tensor:
        if value.type.WhichOneof("value") not in (None, "tensor_type"):
            raise EdgeoptError(
                f"output '{value.name}' is not a tensor; export the model with tensor outputs "
                "(zipmap=False in skl2onnx)."
            )
        if value.constant is None:
            return _tensor(value)
        call = Call(helper.make_node("Identity", [value.name], [value.name]), [value])
        call.output.adopt(value.type)
        self._carry(call, [value], "the output is a constant")
        return _tensor(call.output)

    def _origin(self, graph: Graph) -> OnnxOrigin:
        model = self.model
        declared = (*self.declared_inputs, *model.graph.output)
        narrowed = any(
            declared_shape(p) != graph.inputs[p.name].shape for p in self.declared_inputs
        )
        carried = (node.op.payload.node for node in graph if isinstance(node.op, Opaque))
        return OnnxOrigin(
            self.opsets,
            {entry.key: entry.value for entry in model.metadata_props},
            {p.name: completed_port(p, self.values[p.name], narrowed) for p in declared},
            {name for node in carried for name in names_defined_inside(node)},
            {field: getattr(model, field) for field in _HEADER if model.HasField(field)},
        )


def _tensor(value: Value) -> Tensor:
    assert value.tensor
    return value.tensor


def _layer_name(call: Call) -> str:
    """PyTorch's newer exporter only numbers its nodes, but names weights after their module."""
    if call.node.name.startswith("node_"):
        for value in filter(None, call.inputs):
            if value.constant is not None and value.name.endswith(".weight"):
                return value.name.removesuffix(".weight")
    return node_name(call.node)


def _table_rows(call: Call) -> int | None:
    if call.kind != "Gather" or call.operand().constant is None:
        return None
    shape, axis = call.operand().shape, call.attribute("axis", 0)
    if not -len(shape) <= axis < len(shape):
        raise call.unusable(f"its table has no axis {axis}.")
    return shape[axis]


def _refuse_huge_bodies(model: onnx.ModelProto) -> None:
    """If, Loop and Scan are carried unread, and ONNX Runtime takes whatever memory they ask for."""
    if not _bodies(model):
        return
    model = copy.copy(model)
    # Inference hands a body the types of the constants around it, but not their values.
    outer = {tensor.name: tensor for tensor in model.graph.initializer}
    for body in _bodies(model):
        read = {name for node in body.node for name in node.input}
        own = {each.name for each in (*body.input, *body.initializer)}
        body.initializer.extend(outer[name] for name in (read - own) & outer.keys())
    try:
        model = onnx.shape_inference.infer_shapes(model)
    except onnx.shape_inference.InferenceError, onnx.checker.ValidationError:
        return  # the reader names the node that is at fault
    for body in _bodies(model):
        for value in (*body.value_info, *body.output):
            refuse_if_huge(f"tensor '{value.name}'", declared_shape(value), batched=False)


def _bodies(model: onnx.ModelProto) -> list[onnx.GraphProto]:
    return [body for node in model.graph.node for body in subgraphs(node)]


def _scaled_elu(found: Bindings) -> Activation | None:
    """`where(x > 0, elu(x), alpha * elu(x))`. The comparison is carried, and holds its constant."""
    condition = found["condition"]
    if not any(match(pattern.Greater("x"), condition, found)) or found["alpha"].size > 1:
        return None
    carried = condition.producer.op.payload
    threshold = carried.constants.get(carried.node.input[1])
    if threshold is None or np.any(threshold) or condition.shape != found["x"].shape:
        return None
    return Activation("elu", found["alpha"].item())


_ELU = pattern.elu("x", alpha=1)
_SCALED_ELU = pattern.Affine(_ELU, scale="alpha", shift=0)
_MASKED = (  # as tf2onnx writes a Where
    pattern.Multiply(pattern.Cast("condition"), _ELU),
    pattern.Multiply(pattern.Cast(pattern.Not("condition")), _SCALED_ELU),
)
_ELU_IDIOMS = [
    (pattern.Where("condition", _ELU, _SCALED_ELU), _scaled_elu),
    (pattern.Add(*_MASKED), _scaled_elu),
]
