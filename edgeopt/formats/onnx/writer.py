"""Graph -> ONNX. Takes a graph that is laid out as NCHW.

int8 operators are written in float, between QuantizeLinear and DequantizeLinear pairs that the
runtime fuses into integer kernels.
"""

from collections.abc import Sequence
from functools import singledispatchmethod
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgeopt.errors import UnsupportedError
from edgeopt.formats.onnx.carried import BASE_OPSET, CarriedNode, OnnxOrigin, with_inner_nodes
from edgeopt.graph import (
    REDUCED_RANGE,
    ArrayFunction,
    Expression,
    Graph,
    Names,
    Node,
    QuantParams,
    Tensor,
    Window,
    ops,
)

_REDUCE_AXES_AS_INPUT = 18
_NARROWEST_BLOCKED = 16
_COORDINATES = {"linear": "half_pixel", "corners": "align_corners"}


def write_onnx(graph: Graph, metadata: dict[str, str]) -> bytes:
    origin = graph.origin if isinstance(graph.origin, OnnxOrigin) else OnnxOrigin()
    opsets = _opsets(graph, origin)
    model = onnx.ModelProto(producer_name="edgeopt", **origin.header)
    model.opset_import.extend(helper.make_opsetid(*opset) for opset in opsets.items())
    model.ir_version = helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
    helper.set_model_props(model, origin.metadata | metadata)
    model.graph.name = "main"
    writer = _Writer(graph, model.graph, opsets[""], origin.inner_names)
    passed_through = [t for name, t in graph.outputs.items() if name in graph.inputs]
    for node in graph:
        # An input that is also an output, under the one name, needs no operator.
        if node.output not in passed_through:
            writer.write(node)
            writer.round(node)
    for ports, side in ((graph.inputs, model.graph.input), (graph.outputs, model.graph.output)):
        declared = {name: origin.ports.get(name) for name, t in ports.items() if not t.quant}
        side.extend(declared.get(name) or _port(name, t) for name, t in ports.items())
    return model.SerializeToString()


def _opsets(graph: Graph, origin: OnnxOrigin) -> dict[str, int]:
    """The source's versions of the domains that carried nodes use."""
    carried = (node.op.payload.node for node in graph if isinstance(node.op, ops.Opaque))
    domains = sorted({node.domain for node in with_inner_nodes(carried)})
    return {"": BASE_OPSET} | {domain: origin.opsets[domain] for domain in domains}


def _element_type(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _port(name: str, tensor: Tensor) -> onnx.ValueInfoProto:
    free = ["batch", *(f"{name}_{axis}" for axis in range(1, tensor.rank))]
    shape = [size or free[axis] for axis, size in enumerate(tensor.shape)]
    return helper.make_tensor_value_info(name, _element_type(tensor.dtype), shape)


def _geometry(window: Window) -> dict[str, Any]:
    sizes = {"kernel_shape": window.size, "strides": window.strides}
    if window.pads is None:
        return sizes | {"auto_pad": "SAME_UPPER"}
    return sizes | {"pads": [pad[side] for side in (0, 1) for pad in window.pads]}


def _sampling(method: str) -> dict[str, Any]:
    coordinates = {"coordinate_transformation_mode": _COORDINATES.get(method, "asymmetric")}
    if method == "nearest":
        return coordinates | {"mode": "nearest", "nearest_mode": "floor"}
    return coordinates | {"mode": "linear"}


class _Writer:
    def __init__(self, graph: Graph, proto: onnx.GraphProto, opset: int, taken: set[str]) -> None:
        self.graph, self.proto, self.opset = graph, proto, opset
        ports = (*graph.inputs.items(), *graph.outputs.items())
        self.names = Names([*taken, *graph.inputs, *graph.outputs])
        self.carried_constants: dict[str, str] = {}
        # Of each tensor's float form.
        self.name = {tensor: name for name, tensor in ports if not tensor.quant}
        self.integer_ports = {tensor: name for name, tensor in ports if tensor.quant}
        for name, tensor in graph.inputs.items():
            if tensor.quant:
                constants = self._quant(name, tensor.quant, tensor.dtype)
                real = self._operator("DequantizeLinear", name, *constants)
                self.name[tensor] = self._rounded(real, tensor.quant)

    def _name(self, node: Node, tensor: Tensor) -> str:
        if tensor not in self.name:
            self.name[tensor] = self.names.fresh(node.name)
        return self.name[tensor]

    def _constant(self, node: Node | str, what: str, values: Any, dtype: Any = np.float32) -> str:
        name = self.names.fresh(f"{getattr(node, 'name', node)}/{what}")
        self.proto.initializer.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def _integers(self, node: Node, what: str, values: Any) -> str:
        return self._constant(node, what, values, np.int64)

    def _quant(self, owner: str, quant: QuantParams, dtype: Any) -> tuple[str, str]:
        zero_point = quant.stored_zero(np.dtype(dtype).name)
        scale = self._constant(owner, "scale", quant.scale)
        return scale, self._constant(owner, "zero_point", zero_point, dtype)

    def _rounded(self, name: str, quant: QuantParams) -> str:
        """Unsigned: on x86, ONNX Runtime leaves a signed tensor with two readers in float."""
        constants = self._quant(name, quant, np.uint8)
        stored = self._operator("QuantizeLinear", name, *constants)
        return self._operator("DequantizeLinear", stored, *constants)

    def _operator(self, kind: str, *inputs: str, name: str | None = None, **attributes: Any) -> str:
        name = name or self.names.fresh(f"{inputs[0]}/{kind[0]}")
        self.proto.node.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def round(self, node: Node) -> None:
        """Quantizes a node's output, unless the runtime's kernel is better off without."""
        tensor, reader = node.output, self.graph.only_reader(node.output)
        following = reader.op.kind if reader else None
        if not tensor.quant or following in ("relu", "relu6"):
            return
        if following != "Dequantize" or not isinstance(node.op, ops.Dense):
            self.name[tensor] = self._rounded(self.name[tensor], tensor.quant)
        if port := self.integer_ports.get(tensor):
            constants = self._quant(port, tensor.quant, tensor.dtype)
            self._operator("QuantizeLinear", self.name[tensor], *constants, name=port)

    def _step(self, node: Node, kind: str, inputs: Sequence[str], **attributes: Any) -> str:
        """An operator short of the node's last."""
        name = self.names.fresh(f"{node.name}/{kind}")
        return self._operator(kind, *inputs, name=name, **attributes)

    def _last(self, node: Node, kind: str, inputs: Sequence[str], **attributes: Any) -> str:
        return self._operator(kind, *inputs, name=self._name(node, node.output), **attributes)

    def _simple(self, node: Node, kind: str, *constants: str, **attributes: Any) -> None:
        self._last(node, kind, [*(self.name[t] for t in node.inputs), *constants], **attributes)

    def _weights(self, node: Node, op: ops.Linear, arrange: ArrayFunction, axis: int) -> list[str]:
        """The kernel as `arrange` lays it out, with its outputs along `axis`; then any bias."""
        weights = op.weights
        if quant := node.input.quant:
            kernel, scales, bias = weights.quantized(quant.scale)
            # Larger signed weights could saturate. Unsigned ones are widened before they multiply.
            dtype, zero = (np.int8, 0) if weights.limit <= REDUCED_RANGE else (np.uint8, 128)
            kernel_parts = [
                self._constant(node, "kernel", arrange(kernel).astype(np.int16) + zero, dtype),
                self._constant(node, "scales", scales),
                self._constant(node, "zero_points", np.full(len(scales), zero), dtype),
            ]
            bias_parts = [
                self._constant(node, "bias", bias, np.int32),
                self._constant(node, "bias_scales", scales * np.float32(quant.scale)),
            ]
            return [
                self._operator("DequantizeLinear", *kernel_parts, axis=axis),
                self._operator("DequantizeLinear", *bias_parts, axis=0),
            ]
        stored = np.float16 if weights.fp16 else np.float32
        name = self._constant(node, "kernel", arrange(weights.kernel()), stored)
        if weights.fp16:
            name = self._step(node, "Cast", [name], to=onnx.TensorProto.FLOAT)
        return [name, *([self._constant(node, "bias", weights.bias)] if weights.bias.any() else [])]

    def write(self, node: Node) -> None:
        match op := node.op:
            case ops.Softmax() | ops.Concat():
                self._simple(node, type(op).__name__, axis=op.axis)
            case ops.Add() | ops.Multiply():
                self._simple(node, {"Add": "Add", "Subtract": "Sub", "Multiply": "Mul"}[op.kind])
            case ops.Cast():
                self._simple(node, "Cast", to=_element_type(op.dtype))
            case ops.Transpose():
                self._simple(node, "Transpose", perm=op.order)
            case ops.Pool():
                self._simple(node, op.kind, **_geometry(op.window))
            case ops.Pad():
                self._simple(node, "Pad", self._integers(node, "pads", np.ravel(op.pads, "F")))
            case ops.Upsample():
                scales = self._constant(node, "scales", [1, 1, *op.factors])
                self._simple(node, "Resize", "", scales, **_sampling(op.method))
            case ops.Requantize() if node.output in self.name:  # a float output needs its own name
                self._simple(node, "Identity")
            case ops.Requantize():
                self.name[node.output] = self.name[node.input]
            case _:
                self._write(op, node)

    @singledispatchmethod
    def _write(self, op: ops.Op, node: Node) -> None:
        raise UnsupportedError(f"{node} has no ONNX form.")

    @_write.register
    def _opaque(self, op: ops.Opaque, node: Node) -> None:
        carried: CarriedNode = op.payload
        for name, value in carried.constants.items():
            if name not in self.carried_constants:
                self.carried_constants[name] = self._constant(node, "constant", value, value.dtype)
        inputs = [self.name[tensor] for tensor in node.inputs]
        outputs = [self._name(node, tensor) for tensor in node.outputs]
        self.proto.node.append(carried.rewired(inputs, outputs, self.carried_constants))

    @_write.register
    def _dense(self, op: ops.Dense, node: Node) -> None:
        kernel, *bias = self._weights(node, op, lambda kernel: kernel, axis=1)
        if node.input.rank == 2:
            self._simple(node, "Gemm", kernel, *bias)
        elif bias:
            product = self._step(node, "MatMul", [self.name[node.input], kernel])
            self._last(node, "Add", [product, *bias])
        else:
            self._simple(node, "MatMul", kernel)

    @_write.register
    def _conv(self, op: ops.Conv, node: Node) -> None:
        weights = self._weights(node, op, lambda k: np.moveaxis(k, (-1, -2), (0, 1)), axis=0)
        options = {"dilations": op.window.dilations, "group": op.weights.groups}
        self._simple(node, "Conv", *weights, **options, **_geometry(op.window))

    @_write.register
    def _conv_transpose(self, op: ops.ConvTranspose, node: Node) -> None:
        weights, size = op.weights, op.window.size

        def by_input(kernel: np.ndarray) -> np.ndarray:
            grouped = kernel.reshape(*size, -1, weights.groups, weights.outputs // weights.groups)
            return np.moveaxis(grouped, (-2, -3, -1), (0, 1, 2)).reshape(weights.inputs, -1, *size)

        constants = self._weights(node, op, by_input, axis=1)
        options = {"group": weights.groups} | _geometry(op.window)
        self._simple(node, "ConvTranspose", *constants, **options)

    @_write.register
    def _affine(self, op: ops.Affine, node: Node) -> None:
        change, channels = op.map, node.input.shape[1:2]
        # ONNX Runtime keeps a BatchNormalization between wide convolutions in their blocked
        # layout, but leaves it for an Add: swapping the one for the other would slow the model.
        blocked = isinstance(self.graph.origin, OnnxOrigin) and op.role == "batch_norm"
        blocked = blocked and node.input.rank == 4 and (channels[0] or 0) >= _NARROWEST_BLOCKED
        if (change.cost == 2 or blocked) and change.axes <= {1} and channels and channels[0]:
            parts = {
                "scale": op.scale,
                "shift": op.shift,
                "mean": np.zeros(1),
                "variance": np.ones(1),
            }
            constants = [
                self._constant(node, name, np.broadcast_to(np.ravel(values), channels[0]))
                for name, values in parts.items()
            ]
            self._simple(node, "BatchNormalization", *constants, epsilon=0.0)
        elif not change.shifts:
            self._simple(node, "Mul", self._constant(node, "scale", change.scale[0]))
        else:
            tensor = self.name[node.input]
            if change.scales:
                scale = self._constant(node, "scale", change.scale[0])
                tensor = self._step(node, "Mul", [tensor, scale])
            self._last(node, "Add", [tensor, self._constant(node, "shift", change.shift[0])])

    @_write.register
    def _activation(self, op: ops.Activation, node: Node) -> None:
        if node.output.quant and op.rectifies:
            self.name[node.output] = self.name[node.input]  # saturation does the clipping
            return
        whole = op.row.as_onnx or (op.row.onnx and Expression(op.row.onnx, ("x",), {}))
        if not whole:
            raise UnsupportedError(f"{node} has no ONNX form.")
        values = op.arguments | ({"slopes": op.slopes[0]} if op.slopes.size else {})

        def named(name: str) -> str:
            return (
                self.name[node.input] if name == "x" else self._constant(node, name, values[name])
            )

        def apply(part: Expression, inputs: list[str]) -> str:
            attributes = {key: values.get(each, each) for key, each in part.attributes.items()}
            write = self._last if part is whole else self._step
            return write(node, part.operator, inputs, **attributes)

        whole.evaluate(named, apply)

    @_write.register
    def _reshape(self, op: ops.Reshape, node: Node) -> None:
        if node.input.shape == node.output.shape:
            self._simple(node, "Identity")
        elif node.output.rank == 2:
            self._simple(node, "Flatten")
        elif op.sample.count(None) <= 1:
            target = [0, *(size or -1 for size in op.sample)]
            self._simple(node, "Reshape", self._integers(node, "shape", target))
        else:
            tensor, (dropped, added) = self.name[node.input], op.unit_axes(node.input.shape)
            for kind, axes in ("Squeeze", dropped), ("Unsqueeze", added):
                if axes:
                    tensor = self._step(node, kind, [tensor, self._integers(node, "axes", axes)])
            self._last(node, "Identity", [tensor])

    @_write.register
    def _slice(self, op: ops.Slice, node: Node) -> None:
        starts, stops, steps = zip(*op.bounds(node.input.shape), strict=True)
        ends = [np.iinfo(np.int64).max if stop is None else stop for stop in stops]
        parts = {"starts": starts, "ends": ends, "axes": range(len(ends)), "steps": steps}
        self._simple(node, "Slice", *(self._integers(node, *part) for part in parts.items()))

    @_write.register
    def _reduce(self, op: ops.Reduce, node: Node) -> None:
        if op.axes == tuple(range(2, node.input.rank)):
            # Unlike the reductions, these stay in ONNX Runtime's blocked convolution layout.
            kind = "GlobalMaxPool" if op.statistic == "max" else "GlobalAveragePool"
            if op.keep:
                self._simple(node, kind)
            else:
                self._last(node, "Flatten", [self._step(node, kind, [self.name[node.input]])])
        elif self.opset >= _REDUCE_AXES_AS_INPUT:
            axes = self._integers(node, "axes", op.axes)
            self._simple(node, f"Reduce{op.kind}", axes, keepdims=int(op.keep))
        else:
            self._simple(node, f"Reduce{op.kind}", axes=op.axes, keepdims=int(op.keep))
