"""Graph -> TFLite. Takes a graph that is lowered and laid out for it.

Each operator gets the lowest version that has the features it uses, so older runtimes load it.
"""

import math
from functools import singledispatchmethod
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgeopt.errors import UnsupportedError
from edgeopt.formats.tflite.builder import Builder, name_ports, serialise
from edgeopt.graph import ops
from edgeopt.graph.graph import Graph, Node
from edgeopt.graph.maps import Shape
from edgeopt.graph.window import Window

_FUSED = {"relu": schema.ActivationFunctionType.RELU, "relu6": schema.ActivationFunctionType.RELU6}
_PLAIN_ACTIVATIONS = {
    "relu": "RELU",
    "relu6": "RELU6",
    "elu": "ELU",
    "tanh": "TANH",
    "sigmoid": "LOGISTIC",
    "hard_swish": "HARD_SWISH",
}
# The first version with int8, where that is not 2.
_INT8_VERSIONS = {"FULLY_CONNECTED": 4, "CONV_2D": 3, "DEPTHWISE_CONV_2D": 3} | dict.fromkeys(
    ("ELU", "LEAKY_RELU", "PRELU", "HARD_SWISH", "QUANTIZE", "RESHAPE", "SQUEEZE", "EXPAND_DIMS"), 1
)
# Runtimes before 2.10 load a scale for each output under a lower version, and give constants.
_PER_CHANNEL_DENSE_VERSION = 10


def is_resizable(graph: Graph) -> bool:
    """TRANSPOSE_CONV holds its output shape as a constant; resizing it corrupts old runtimes."""
    return not any(isinstance(node.op, ops.ConvTranspose) for node in graph)


def write_tflite(graph: Graph, description: str) -> memoryview:
    writer = _Writer(graph)
    inputs = {name: writer.index[tensor] for name, tensor in graph.inputs.items()}
    for node in graph:
        if node.output not in writer.index:
            writer.write(node.op, node)
    model = writer.file.model(description)
    name_ports(model, inputs, {name: writer.index[t] for name, t in graph.outputs.items()})
    return serialise(model)


def _fixed(node: Node, shape: Shape) -> list[int]:
    if None in shape:
        raise UnsupportedError(f"{node} needs a fixed size in TFLite; give --input-shape.")
    return [size or 0 for size in shape]


def _strides(window: Window) -> dict[str, int]:
    padding = schema.Padding.SAME if window.padded else schema.Padding.VALID
    return {"padding": padding, "strideH": window.strides[0], "strideW": window.strides[1]}


class _Writer:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.file = Builder(resizable=is_resizable(graph))
        inputs = graph.inputs.items()
        self.index = {t: self.file.tensor(name, t.shape, t.dtype, t.grid) for name, t in inputs}

    def _step(
        self,
        node: Node,
        code: str,
        inputs: list[int],
        options: Any = None,
        version: int = 1,
        shape: Shape | None = None,
    ) -> int:
        """One operator. The last step that a node takes gives its output."""
        output = node.output
        name = f"{node.name}/{code.lower()}"
        index = self.file.tensor(name, shape or output.shape, output.dtype, output.grid)
        if node.input.grid:
            version = max(version, _INT8_VERSIONS.get(code, 2))
            if code == "MUL" and math.prod(map(self.file.scale_of, inputs)) >= self.file.scale_of(
                index
            ):
                version = 3
        self.file.operator(code, inputs, index, options, version)
        self.index[output] = index
        return index

    def _last_step(
        self, node: Node, code: str, inputs: list[int], options: Any, version: int = 1
    ) -> None:
        """A last step that takes over a ReLU which follows it."""
        index = self._step(node, code, inputs, options, version)
        reader = self.graph.only_reader(node.output)
        if reader and reader.op.kind in _FUSED and reader.output.grid == node.output.grid:
            options.fusedActivationFunction = _FUSED[reader.op.kind]
            self.index[reader.output] = index

    def _operands(self, node: Node) -> list[int]:
        return [self.index[tensor] for tensor in node.inputs]

    def _floats(self, node: Node, what: str, values: Any) -> int:
        """Real values, in the number type of the node."""
        store = self.file.rounded if node.input.grid else self.file.constant
        return store(f"{node.name}/{what}", values)

    def _integers(self, node: Node, what: str, values: Any) -> int:
        return self.file.constant(f"{node.name}/{what}", values, "int32")

    def _kernel_and_bias(self, node: Node, op: ops.Linear, order: tuple[int, ...]) -> list[int]:
        """`order` is how the operator wants the kernel's axes."""
        file, weights, names = self.file, op.weights, (f"{node.name}/kernel", f"{node.name}/bias")
        if grid := node.input.grid:
            kernel, scales, bias = weights.integers(grid.scale)
            return [
                file.per_channel(
                    names[0], kernel.transpose(order), scales, order.index(max(order))
                ),
                file.per_channel(names[1], bias, scales * grid.scale, 0),
            ]
        store = file.halved if weights.half else file.constant
        return [
            store(names[0], weights.kernel().transpose(order)),
            file.constant(names[1], weights.bias),
        ]

    @singledispatchmethod
    def write(self, op: ops.Op, node: Node) -> None:
        raise UnsupportedError(f"{node} has no TFLite form.")

    @write.register
    def _dense(self, op: ops.Dense, node: Node) -> None:
        keep = node.input.rank > 2
        inputs = self._operands(node) + self._kernel_and_bias(node, op, (1, 0))
        options = schema.FullyConnectedOptionsT(keepNumDims=keep)
        version = 5 if keep else 1
        if node.input.grid and op.weights.outputs > 1:
            version = _PER_CHANNEL_DENSE_VERSION
        self._last_step(node, "FULLY_CONNECTED", inputs, options, version)

    @write.register
    def _conv(self, op: ops.Conv, node: Node) -> None:
        window, weights = op.window, op.weights
        geometry = _strides(window)
        geometry |= {"dilationHFactor": window.dilations[0], "dilationWFactor": window.dilations[1]}
        if op.depthwise:
            code, order = "DEPTHWISE_CONV_2D", (2, 0, 1, 3)
            multiplier = weights.outputs // weights.inputs
            options = schema.DepthwiseConv2DOptionsT(depthMultiplier=multiplier, **geometry)
            version = 2 if max(window.dilations) > 1 else 1
        else:
            code, order = "CONV_2D", (3, 0, 1, 2)
            options, version = schema.Conv2DOptionsT(**geometry), 6 if weights.groups > 1 else 1
        inputs = self._operands(node) + self._kernel_and_bias(node, op, order)
        self._last_step(node, code, inputs, options, version)

    @write.register
    def _conv_transpose(self, op: ops.ConvTranspose, node: Node) -> None:
        for tensor in self.graph.inputs.values():
            _fixed(node, tensor.shape[1:])
        size = self._integers(node, "shape", [size or 1 for size in node.output.shape])
        kernel, bias = self._kernel_and_bias(node, op, (3, 0, 1, 2))
        options = schema.TransposeConvOptionsT(**_strides(op.window))
        self._step(node, "TRANSPOSE_CONV", [size, kernel, self.index[node.input], bias], options, 3)

    @write.register
    def _affine(self, op: ops.Affine, node: Node) -> None:
        def operand(what: str, values: np.ndarray) -> int:
            leading = next((axis for axis, size in enumerate(values.shape) if size > 1), -1)
            return self._floats(node, what, values.reshape(values.shape[leading:]))

        tensor = self.index[node.input]
        if not op.map.shifts:
            self._last_step(
                node, "MUL", [tensor, operand("scale", op.map.scale)], schema.MulOptionsT()
            )
            return
        if op.map.scales:
            scale = operand("scale", op.map.scale)
            tensor = self._step(node, "MUL", [tensor, scale], schema.MulOptionsT())
        self._last_step(node, "ADD", [tensor, operand("shift", op.map.shift)], schema.AddOptionsT())

    @write.register
    def _activation(self, op: ops.Activation, node: Node) -> None:
        tensor = self.index[node.input]
        if op.kind in _PLAIN_ACTIVATIONS:
            self._step(node, _PLAIN_ACTIVATIONS[op.kind], [tensor])
        elif op.function == "leaky_relu":
            self._step(node, "LEAKY_RELU", [tensor], schema.LeakyReluOptionsT(op.alpha))
        elif op.function == "prelu":
            # One slope a channel at least: the GPU delegate takes no scalar.
            shape = (*op.slopes.shape[1:-1], node.input.shape[-1] or 1)
            slopes = np.broadcast_to(op.slopes[0], shape) if node.input.rank > 1 else op.slopes
            self._step(node, "PRELU", [tensor, self._floats(node, "slopes", slopes)])
        elif op.function == "swish":
            gate = self._step(node, "LOGISTIC", [tensor])
            self._step(node, "MUL", [tensor, gate], schema.MulOptionsT())
        else:
            assert op.function == "clip", f"{node} was not lowered"
            for code, bound in zip(("MAXIMUM", "MINIMUM"), op.bounds, strict=True):
                tensor = self._step(node, code, [tensor, self._floats(node, code.lower(), [bound])])

    @write.register
    def _softmax(self, op: ops.Softmax, node: Node) -> None:
        self._step(node, "SOFTMAX", self._operands(node), schema.SoftmaxOptionsT(beta=1.0))

    @write.register
    def _cast(self, op: ops.Cast, node: Node) -> None:
        # TFLite Micro has no CAST from uint8. Every uint8 tensor has a scale of 1, for this.
        widens = (node.input.dtype, op.dtype) == ("uint8", "float32")
        self._step(node, "DEQUANTIZE" if widens else "CAST", self._operands(node))

    @write.register
    def _requantize(self, op: ops.Requantize, node: Node) -> None:
        self._step(node, op.kind.upper(), self._operands(node))

    @write.register
    def _add(self, op: ops.Add, node: Node) -> None:
        if op.subtract:
            version = 3 if node.output.rank > 4 else 1
            self._last_step(node, "SUB", self._operands(node), schema.SubOptionsT(), version)
        else:
            self._last_step(node, "ADD", self._operands(node), schema.AddOptionsT())

    @write.register
    def _multiply(self, op: ops.Multiply, node: Node) -> None:
        self._last_step(node, "MUL", self._operands(node), schema.MulOptionsT())

    @write.register
    def _concat(self, op: ops.Concat, node: Node) -> None:
        options = schema.ConcatenationOptionsT(axis=op.axis)
        self._step(node, "CONCATENATION", self._operands(node), options)

    @write.register
    def _reshape(self, op: ops.Reshape, node: Node) -> None:
        tensor, shape = self.index[node.input], node.input.shape
        if node.output.shape.count(None) <= 1:
            target = self._integers(node, "shape", [size or -1 for size in node.output.shape])
            self._step(node, "RESHAPE", [tensor, target])
        else:
            # RESHAPE infers one dimension at most, and the batch is free too.
            if not op.only_unit_axes(shape):
                _fixed(node, op.sample)
            dropped, added = op.unit_axes(shape)
            shape = (shape[0], *(size for size in shape[1:] if size != 1))
            if dropped:
                options = schema.SqueezeOptionsT(dropped)
                tensor = self._step(node, "SQUEEZE", [tensor], options, shape=shape)
            elif not added:
                self._sliced(node, tensor, ops.Slice((slice(None),) * len(shape)), shape)
            for axis in added:
                shape = (*shape[:axis], 1, *shape[axis:])
                inputs = [tensor, self._integers(node, "axis", axis)]
                tensor = self._step(node, "EXPAND_DIMS", inputs, shape=shape)

    @write.register
    def _transpose(self, op: ops.Transpose, node: Node) -> None:
        inputs = [self.index[node.input], self._integers(node, "order", op.order)]
        self._step(node, "TRANSPOSE", inputs, version=4 if len(op.order) > 4 else 1)

    @write.register
    def _pad(self, op: ops.Pad, node: Node) -> None:
        inputs = [self.index[node.input], self._integers(node, "pads", op.pads)]
        if op.value and node.input.grid:
            inputs.append(self.file.rounded(f"{node.name}/value", op.value, node.input.grid))
        elif op.value:
            inputs.append(self._floats(node, "value", op.value))
        self._step(
            node, "PADV2" if op.value else "PAD", inputs, version=4 if len(op.pads) > 4 else 1
        )

    @write.register
    def _slice(self, op: ops.Slice, node: Node) -> None:
        self._sliced(node, self.index[node.input], op, node.input.shape)

    def _sliced(self, node: Node, tensor: int, op: ops.Slice, shape: Shape) -> None:
        starts, stops, steps = zip(*op.bounds(shape), strict=True)
        open_ended = sum(1 << axis for axis, stop in enumerate(stops) if stop is None)
        parts = {"starts": starts, "stops": [stop or 0 for stop in stops], "steps": steps}
        inputs = [tensor, *(self._integers(node, *part) for part in parts.items())]
        options = schema.StridedSliceOptionsT(endMask=open_ended)
        self._step(node, "STRIDED_SLICE", inputs, options, 4 if len(shape) > 4 else 1)

    @write.register
    def _pool(self, op: ops.Pool, node: Node) -> None:
        height, width = op.window.size
        geometry = _strides(op.window)
        options = schema.Pool2DOptionsT(filterHeight=height, filterWidth=width, **geometry)
        code = "MAX_POOL_2D" if op.statistic == "max" else "AVERAGE_POOL_2D"
        self._step(node, code, self._operands(node), options)

    @write.register
    def _reduce(self, op: ops.Reduce, node: Node) -> None:
        inputs = [self.index[node.input], self._integers(node, "axes", op.axes)]
        code = "REDUCE_MAX" if op.statistic == "max" else "MEAN"
        self._step(node, code, inputs, schema.ReducerOptionsT(keepDims=op.keep))

    @write.register
    def _upsample(self, op: ops.Upsample, node: Node) -> None:
        size = self._integers(node, "size", _fixed(node, node.output.shape[1:-1]))
        inputs = [self.index[node.input], size]
        if op.method == "nearest":
            # Sampling at pixel centres keeps float rounding from picking the wrong neighbour.
            centred = any(factor & (factor - 1) for factor in op.factors)
            nearest = schema.ResizeNearestNeighborOptionsT(halfPixelCenters=centred)
            self._step(node, "RESIZE_NEAREST_NEIGHBOR", inputs, nearest, 3 if centred else 1)
        else:
            centred = op.method == "linear"
            linear = schema.ResizeBilinearOptionsT(
                alignCorners=op.method == "corners", halfPixelCenters=centred
            )
            self._step(node, "RESIZE_BILINEAR", inputs, linear, 3 if centred else 1)
