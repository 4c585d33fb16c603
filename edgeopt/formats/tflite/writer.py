"""Graph -> TFLite. Takes a graph that is lowered and laid out for it.

Each operator gets the lowest version that has the features it uses, so older runtimes load it.
"""

import math
from dataclasses import replace
from functools import singledispatchmethod
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgeopt.errors import UnsupportedError
from edgeopt.formats.tflite.builder import Builder, name_ports, serialise
from edgeopt.graph import Expression, Graph, Node, Shape, Tensor, Window, ops

_FUSED = {"relu": schema.ActivationFunctionType.RELU, "relu6": schema.ActivationFunctionType.RELU6}
# Any other activation is a lookup table in int8.
_INT8_ACTIVATIONS = ("RELU", "RELU6", "ELU", "TANH", "LOGISTIC", "LEAKY_RELU", "PRELU")
_ARITHMETIC = {"Add": "ADD", "Subtract": "SUB", "Multiply": "MUL"}
# The first version with int8, where that is not 2.
_INT8_VERSIONS = {"FULLY_CONNECTED": 4, "CONV_2D": 3, "DEPTHWISE_CONV_2D": 3, "CAST": 3}
_INT8_VERSIONS |= dict.fromkeys(
    ("ELU", "LEAKY_RELU", "PRELU", "HARD_SWISH", "QUANTIZE", "RESHAPE", "SQUEEZE", "EXPAND_DIMS"), 1
)
# Runtimes before 2.10 load a scale for each output under a lower version, and give constants.
_PER_CHANNEL_DENSE_VERSION = 10


def write_tflite(graph: Graph, description: str) -> memoryview:
    writer = _Writer(graph)
    inputs = {name: writer.index[tensor] for name, tensor in graph.inputs.items()}
    for node in graph:
        if node.output not in writer.index:
            writer.write(node)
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


def _options(code: str, **given: Any) -> Any:
    return getattr(schema, f"{code.title().replace('_', '')}OptionsT")(**given)


class _Writer:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        # TRANSPOSE_CONV holds its output shape as a constant; resizing it corrupts old runtimes.
        self.file = Builder(resizable=not any(isinstance(n.op, ops.ConvTranspose) for n in graph))
        inputs = graph.inputs.items()
        self.index = {t: self.file.tensor(name, t.shape, t.dtype, t.quant) for name, t in inputs}

    def _step(
        self, node: Node, code: str, inputs: list[int], options: Any = None, version: int = 1
    ) -> int:
        """One operator. The last step that a node takes gives its output."""
        file, output = self.file, node.output
        index = file.tensor(f"{node.name}/{code.lower()}", output.shape, output.dtype, output.quant)
        if node.input.quant:
            version = max(version, _INT8_VERSIONS.get(code, 2))
            if code == "MUL" and math.prod(map(file.scale_of, inputs)) >= file.scale_of(index):
                version = 3
        file.operator(code, inputs, index, options, version)
        self.index[output] = index
        return index

    def _inner(
        self, node: Node, code: str, inputs: list[int], like: Tensor, options: Any = None
    ) -> int:
        """A step whose result differs in shape or type from the node's."""
        return self._step(replace(node, outputs=[like]), code, inputs, options)

    def _last_step(
        self, node: Node, code: str, inputs: list[int], options: Any, version: int = 1
    ) -> None:
        """A last step that takes over a ReLU which follows it."""
        index = self._step(node, code, inputs, options, version)
        reader = self.graph.only_reader(node.output)
        if reader and reader.op.kind in _FUSED and reader.output.quant == node.output.quant:
            options.fusedActivationFunction = _FUSED[reader.op.kind]
            self.index[reader.output] = index

    def _operands(self, node: Node) -> list[int]:
        return [self.index[tensor] for tensor in node.inputs]

    def _floats(self, node: Node, what: str, values: Any) -> int:
        """Real values, in the number type of the node."""
        store = self.file.rounded if node.input.quant else self.file.constant
        return store(f"{node.name}/{what}", values)

    def _integers(self, node: Node, what: str, values: Any) -> int:
        return self.file.constant(f"{node.name}/{what}", values, "int32")

    def _kernel_and_bias(self, node: Node, op: ops.Linear, order: tuple[int, ...]) -> list[int]:
        """`order` is how the operator wants the kernel's axes."""
        file, weights, names = self.file, op.weights, (f"{node.name}/kernel", f"{node.name}/bias")
        if quant := node.input.quant:
            kernel, scales, bias = weights.quantized(quant.scale)
            stored = file.per_channel(
                names[0], kernel.transpose(order), scales, order.index(max(order))
            )
            return [stored, file.per_channel(names[1], bias, scales * quant.scale, 0)]
        store = file.fp16 if weights.fp16 else file.constant
        stored = store(names[0], weights.kernel().transpose(order))
        return [stored, file.constant(names[1], weights.bias)]

    def write(self, node: Node) -> None:
        inputs, high_rank = self._operands(node), node.output.rank > 4
        match op := node.op:
            case ops.Add() | ops.Multiply():
                code = _ARITHMETIC[op.kind]
                version = 3 if code == "SUB" and high_rank else 1
                self._last_step(node, code, inputs, _options(code), version)
            case ops.Softmax():
                self._step(node, "SOFTMAX", inputs, schema.SoftmaxOptionsT(beta=1.0))
            case ops.Cast():
                # TFLite Micro has no CAST from uint8. For this, uint8 tensors have a scale of 1.
                widens = (node.input.dtype, op.dtype) == ("uint8", "float32")
                self._step(node, "DEQUANTIZE" if widens else "CAST", inputs)
            case ops.Requantize():
                self._step(node, op.kind.upper(), inputs)
            case ops.Concat():
                self._step(node, "CONCATENATION", inputs, schema.ConcatenationOptionsT(op.axis))
            case ops.Transpose():
                inputs.append(self._integers(node, "order", op.order))
                self._step(node, "TRANSPOSE", inputs, version=4 if high_rank else 1)
            case ops.Pool():
                (height, width), geometry = op.window.size, _strides(op.window)
                options = schema.Pool2DOptionsT(filterHeight=height, filterWidth=width, **geometry)
                code = "MAX_POOL_2D" if op.statistic == "max" else "AVERAGE_POOL_2D"
                self._step(node, code, inputs, options)
            case ops.Reduce():
                inputs.append(self._integers(node, "axes", op.axes))
                code = "REDUCE_MAX" if op.statistic == "max" else "MEAN"
                self._step(node, code, inputs, schema.ReducerOptionsT(keepDims=op.keep))
            case _:
                self._write(op, node)

    @singledispatchmethod
    def _write(self, op: ops.Op, node: Node) -> None:
        raise UnsupportedError(f"{node} has no TFLite form.")

    @_write.register
    def _dense(self, op: ops.Dense, node: Node) -> None:
        keep = node.input.rank > 2
        inputs = self._operands(node) + self._kernel_and_bias(node, op, (1, 0))
        options = schema.FullyConnectedOptionsT(keepNumDims=keep)
        version = 5 if keep else 1
        if node.input.quant and op.weights.outputs > 1:
            version = _PER_CHANNEL_DENSE_VERSION
        self._last_step(node, "FULLY_CONNECTED", inputs, options, version)

    @_write.register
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

    @_write.register
    def _conv_transpose(self, op: ops.ConvTranspose, node: Node) -> None:
        for tensor in self.graph.inputs.values():
            _fixed(node, tensor.shape[1:])
        size = self._integers(node, "shape", [size or 1 for size in node.output.shape])
        kernel, bias = self._kernel_and_bias(node, op, (3, 0, 1, 2))
        options = schema.TransposeConvOptionsT(**_strides(op.window))
        self._step(node, "TRANSPOSE_CONV", [size, kernel, self.index[node.input], bias], options, 3)

    @_write.register
    def _affine(self, op: ops.Affine, node: Node) -> None:
        def operand(what: str, values: np.ndarray) -> int:
            leading = next((axis for axis, size in enumerate(values.shape) if size > 1), -1)
            return self._floats(node, what, values.reshape(values.shape[leading:]))

        tensor = self.index[node.input]
        if not op.map.shifts:
            self._last_step(node, "MUL", [tensor, operand("scale", op.scale)], _options("MUL"))
            return
        if op.map.scales:
            tensor = self._step(node, "MUL", [tensor, operand("scale", op.scale)], _options("MUL"))
        self._last_step(node, "ADD", [tensor, operand("shift", op.shift)], _options("ADD"))

    @_write.register
    def _activation(self, op: ops.Activation, node: Node) -> None:
        whole = Expression("RELU6", ("x",), {}) if op.kind == "relu6" else op.row.as_tflite
        native = whole and whole.operator in _INT8_ACTIVATIONS and whole.inputs[0] == "x"
        if node.input.quant and node.output.quant and not native:
            self._look_up(node, op(node.input.quant.real(np.arange(-128, 128))))
            return
        if not whole:
            raise UnsupportedError(f"{node} has no TFLite form.")
        values = {name: np.atleast_1d(value) for name, value in op.arguments.items()}
        if op.slopes.size and node.input.rank > 1:
            # One slope a channel at least: the GPU delegate takes no scalar.
            shape = (*op.slopes.shape[1:-1], node.input.shape[-1] or 1)
            values["slopes"] = np.broadcast_to(op.slopes[0], shape)

        def named(name: str) -> int:
            return self.index[node.input] if name == "x" else self._floats(node, name, values[name])

        def apply(part: Expression, inputs: list[int]) -> int:
            given = {key: op.arguments.get(each, each) for key, each in part.attributes.items()}
            needed = given or part.operator in _ARITHMETIC.values()
            options = _options(part.operator, **given) if needed else None
            return self._step(node, part.operator, inputs, options)

        whole.evaluate(named, apply)

    def _look_up(self, node: Node, outputs: np.ndarray) -> None:
        """`outputs` are the real ones for each int8 input, from the lowest."""
        table = self.file.rounded(f"{node.name}/table", outputs, node.output.quant)
        places = Tensor(node.input.shape, "int32")
        signed = self._inner(node, "CAST", self._operands(node), places)
        inputs = [signed, self._integers(node, "offset", [128])]
        unsigned = self._inner(node, "ADD", inputs, places, _options("ADD"))
        self._step(node, "GATHER", [table, unsigned], _options("GATHER"))

    @_write.register
    def _reshape(self, op: ops.Reshape, node: Node) -> None:
        tensor, shape = self.index[node.input], node.input.shape
        if node.output.shape.count(None) <= 1:
            target = self._integers(node, "shape", [size or -1 for size in node.output.shape])
            self._step(node, "RESHAPE", [tensor, target])
            return
        # RESHAPE infers one dimension at most, and the batch is free too.
        if not op.only_unit_axes(shape):
            _fixed(node, op.sample)
        dropped, added = op.unit_axes(shape)
        like = replace(node.output, shape=(shape[0], *(size for size in shape[1:] if size != 1)))
        if dropped:
            tensor = self._inner(node, "SQUEEZE", [tensor], like, schema.SqueezeOptionsT(dropped))
        elif not added:
            self._slice(ops.Slice((slice(None),) * len(shape)), node)
            return
        for axis in added:
            like = replace(like, shape=(*like.shape[:axis], 1, *like.shape[axis:]))
            inputs = [tensor, self._integers(node, "axis", axis)]
            tensor = self._inner(node, "EXPAND_DIMS", inputs, like)
        self.index[node.output] = tensor

    @_write.register
    def _pad(self, op: ops.Pad, node: Node) -> None:
        inputs = [self.index[node.input], self._integers(node, "pads", op.pads)]
        if op.value and node.input.quant:
            inputs.append(self.file.rounded(f"{node.name}/value", op.value, node.input.quant))
        elif op.value:
            inputs.append(self._floats(node, "value", op.value))
        version = 4 if len(op.pads) > 4 else 1
        self._step(node, "PADV2" if op.value else "PAD", inputs, version=version)

    @_write.register
    def _slice(self, op: ops.Slice, node: Node) -> None:
        tensor, shape = self.index[node.input], node.input.shape
        starts, stops, steps = zip(*op.bounds(shape), strict=True)
        open_ended = sum(1 << axis for axis, stop in enumerate(stops) if stop is None)
        parts = {"starts": starts, "stops": [stop or 0 for stop in stops], "steps": steps}
        inputs = [tensor, *(self._integers(node, *part) for part in parts.items())]
        options = schema.StridedSliceOptionsT(endMask=open_ended)
        self._step(node, "STRIDED_SLICE", inputs, options, 4 if len(shape) > 4 else 1)

    @_write.register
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
