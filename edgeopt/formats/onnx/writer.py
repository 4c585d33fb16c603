"""Graph -> ONNX. Takes a graph that is laid out channels first."""

from functools import singledispatchmethod
from typing import Any

import numpy as np
import onnx
from onnx import helper

from edgeopt.errors import UnsupportedError
from edgeopt.formats.onnx.builder import Builder
from edgeopt.formats.onnx.carried import BASE_OPSET, CarriedNode, OnnxOrigin, with_inner_nodes
from edgeopt.graph import ops
from edgeopt.graph.graph import Graph, Node, Tensor
from edgeopt.graph.window import Window

_REDUCE_AXES_AS_INPUT = 18
_NARROWEST_BLOCKED = 16
_PLAIN_ACTIVATIONS = {"relu": "Relu", "selu": "Selu", "tanh": "Tanh", "sigmoid": "Sigmoid"}
_ALPHA_ACTIVATIONS = {"elu": "Elu", "leaky_relu": "LeakyRelu", "hard_sigmoid": "HardSigmoid"}
_SAMPLING = {
    "nearest": {
        "mode": "nearest",
        "coordinate_transformation_mode": "asymmetric",
        "nearest_mode": "floor",
    },
    "linear": {"mode": "linear", "coordinate_transformation_mode": "half_pixel"},
    "corners": {"mode": "linear", "coordinate_transformation_mode": "align_corners"},
    "asymmetric": {"mode": "linear", "coordinate_transformation_mode": "asymmetric"},
}


def write_onnx(graph: Graph, metadata: dict[str, str]) -> bytes:
    origin: OnnxOrigin = graph.origin.get("onnx", OnnxOrigin())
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
            writer.write(node.op, node)
            writer.round(node)
    for ports, side in ((graph.inputs, model.graph.input), (graph.outputs, model.graph.output)):
        declared = {name: origin.ports.get(name) for name, t in ports.items() if not t.grid}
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


class _Writer(Builder):
    @singledispatchmethod
    def write(self, op: ops.Op, node: Node) -> None:
        raise UnsupportedError(f"{node} has no ONNX form.")

    @write.register
    def _opaque(self, op: ops.Opaque, node: Node) -> None:
        carried: CarriedNode = op.payload
        for name, value in carried.constants.items():
            if name not in self.carried_constants:
                self.carried_constants[name] = self._constant(node, "constant", value, value.dtype)
        inputs = [self.name[tensor] for tensor in node.inputs]
        outputs = [self._name(node, tensor) for tensor in node.outputs]
        self.proto.node.append(carried.rewired(inputs, outputs, self.carried_constants))

    @write.register
    def _dense(self, op: ops.Dense, node: Node) -> None:
        kernel, *bias = self._weights(node, op, lambda kernel: kernel, axis=1)
        if node.input.rank == 2:
            self._simple(node, "Gemm", kernel, *bias)
        elif bias:
            product = self._step(node, "MatMul", [self.name[node.input], kernel])
            self._last(node, "Add", [product, *bias])
        else:
            self._simple(node, "MatMul", kernel)

    @write.register
    def _conv(self, op: ops.Conv, node: Node) -> None:
        weights = self._weights(node, op, lambda k: np.moveaxis(k, (-1, -2), (0, 1)), axis=0)
        options = {"dilations": op.window.dilations, "group": op.weights.groups}
        self._simple(node, "Conv", *weights, **options, **_geometry(op.window))

    @write.register
    def _conv_transpose(self, op: ops.ConvTranspose, node: Node) -> None:
        weights, size = op.weights, op.window.size

        def by_input(kernel: np.ndarray) -> np.ndarray:
            grouped = kernel.reshape(*size, -1, weights.groups, weights.outputs // weights.groups)
            return np.moveaxis(grouped, (-2, -3, -1), (0, 1, 2)).reshape(weights.inputs, -1, *size)

        constants = self._weights(node, op, by_input, axis=1)
        self._simple(
            node, "ConvTranspose", *constants, group=weights.groups, **_geometry(op.window)
        )

    @write.register
    def _affine(self, op: ops.Affine, node: Node) -> None:
        change, channels = op.map, node.input.shape[1:2]
        # ONNX Runtime keeps a BatchNormalization between wide convolutions in their blocked
        # layout, but leaves it for an Add: swapping the one for the other would slow the model.
        blocked = self.from_onnx and op.role == "batch_norm" and node.input.rank == 4
        blocked = blocked and (channels[0] or 0) >= _NARROWEST_BLOCKED
        if (change.cost == 2 or blocked) and change.axes <= {1} and channels and channels[0]:
            values: dict[str, Any] = {
                "scale": change.scale,
                "shift": change.shift,
                "mean": 0,
                "variance": 1,
            }
            vectors = {
                what: np.broadcast_to(np.ravel(v), channels[0]) for what, v in values.items()
            }
            constants = [self._constant(node, *vector) for vector in vectors.items()]
            self._simple(node, "BatchNormalization", *constants, epsilon=0.0)
        elif not change.shifts:
            self._simple(node, "Mul", self._constant(node, "scale", change.scale[0]))
        else:
            tensor = self.name[node.input]
            if change.scales:
                scale = self._constant(node, "scale", change.scale[0])
                tensor = self._step(node, "Mul", [tensor, scale])
            self._last(node, "Add", [tensor, self._constant(node, "shift", change.shift[0])])

    @write.register
    def _activation(self, op: ops.Activation, node: Node) -> None:
        tensor = self.name[node.input]
        if node.output.grid and op.kind in ("relu", "relu6"):
            self.name[node.output] = tensor  # the ends of its grid do the clipping
        elif op.function in _PLAIN_ACTIVATIONS:
            self._simple(node, _PLAIN_ACTIVATIONS[op.function])
        elif op.function in _ALPHA_ACTIVATIONS:
            # ONNX Runtime's fused convolution looks for beta, default or not.
            beta = {"beta": 0.5} if op.function == "hard_sigmoid" else {}
            self._simple(node, _ALPHA_ACTIVATIONS[op.function], alpha=float(op.alpha), **beta)
        elif op.function == "prelu":
            self._simple(node, "PRelu", self._constant(node, "slopes", op.slopes[0]))
        elif op.function == "clip":
            self._simple(node, "Clip", *(self._constant(node, "bound", b) for b in op.bounds))
        elif op.function == "swish":
            self._simple(node, "Mul", self._step(node, "Sigmoid", [tensor]))
        else:
            gate = self._step(node, "HardSigmoid", [tensor], alpha=1 / 6, beta=0.5)
            self._simple(node, "Mul", gate)

    @write.register
    def _softmax(self, op: ops.Softmax, node: Node) -> None:
        self._simple(node, "Softmax", axis=op.axis)

    @write.register
    def _cast(self, op: ops.Cast, node: Node) -> None:
        self._simple(node, "Cast", to=_element_type(op.dtype))

    @write.register
    def _requantize(self, op: ops.Requantize, node: Node) -> None:
        if node.output in self.name:  # a float output, which needs its own name
            self._simple(node, "Identity")
        else:
            self.name[node.output] = self.name[node.input]

    @write.register
    def _add(self, op: ops.Add, node: Node) -> None:
        self._simple(node, "Sub" if op.subtract else "Add")

    @write.register
    def _multiply(self, op: ops.Multiply, node: Node) -> None:
        self._simple(node, "Mul")

    @write.register
    def _concat(self, op: ops.Concat, node: Node) -> None:
        self._simple(node, "Concat", axis=op.axis)

    @write.register
    def _reshape(self, op: ops.Reshape, node: Node) -> None:
        if node.input.shape == node.output.shape:
            self._simple(node, "Identity")
        elif node.output.rank == 2:
            self._simple(node, "Flatten")
        elif op.sample.count(None) <= 1:
            target = [0, *(size or -1 for size in op.sample)]
            self._simple(node, "Reshape", self._constant(node, "shape", target, np.int64))
        else:
            tensor = self.name[node.input]
            for kind, axes in zip(
                ("Squeeze", "Unsqueeze"), op.unit_axes(node.input.shape), strict=True
            ):
                if axes:
                    tensor = self._step(
                        node, kind, [tensor, self._constant(node, "axes", axes, np.int64)]
                    )
            self._last(node, "Identity", [tensor])

    @write.register
    def _transpose(self, op: ops.Transpose, node: Node) -> None:
        self._simple(node, "Transpose", perm=op.order)

    @write.register
    def _pad(self, op: ops.Pad, node: Node) -> None:
        self._simple(node, "Pad", self._constant(node, "pads", np.ravel(op.pads, "F"), np.int64))

    @write.register
    def _slice(self, op: ops.Slice, node: Node) -> None:
        starts, stops, steps = zip(*op.bounds(node.input.shape), strict=True)
        ends = [np.iinfo(np.int64).max if stop is None else stop for stop in stops]
        parts = {"starts": starts, "ends": ends, "axes": range(len(ends)), "steps": steps}
        constants = (self._constant(node, *part, np.int64) for part in parts.items())
        self._simple(node, "Slice", *constants)

    @write.register
    def _pool(self, op: ops.Pool, node: Node) -> None:
        self._simple(node, op.kind, **_geometry(op.window))

    @write.register
    def _reduce(self, op: ops.Reduce, node: Node) -> None:
        if op.axes == tuple(range(2, node.input.rank)):
            # Unlike the reductions, these stay in ONNX Runtime's blocked convolution layout.
            kind = "GlobalMaxPool" if op.statistic == "max" else "GlobalAveragePool"
            if op.keep:
                self._simple(node, kind)
            else:
                self._last(node, "Flatten", [self._step(node, kind, [self.name[node.input]])])
        elif self.opset >= _REDUCE_AXES_AS_INPUT:
            axes = self._constant(node, "axes", op.axes, np.int64)
            self._simple(node, f"Reduce{op.kind}", axes, keepdims=int(op.keep))
        else:
            self._simple(node, f"Reduce{op.kind}", axes=op.axes, keepdims=int(op.keep))

    @write.register
    def _upsample(self, op: ops.Upsample, node: Node) -> None:
        scales = self._constant(node, "scales", [1, 1, *op.factors])
        self._simple(node, "Resize", "", scales, **_SAMPLING[op.method])
