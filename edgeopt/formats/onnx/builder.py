"""Adds named operators, constants and int8 rounding to an ONNX graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgeopt.graph import ops
from edgeopt.graph.graph import Graph, Names, Node, Tensor
from edgeopt.graph.grids import REDUCED_RANGE, Grid
from edgeopt.graph.maps import ArrayFunction


class Builder:
    def __init__(self, graph: Graph, proto: onnx.GraphProto, opset: int, taken: set[str]) -> None:
        self.proto, self.opset, self.from_onnx = proto, opset, "onnx" in graph.origin
        ports = (*graph.inputs.items(), *graph.outputs.items())
        self.names = Names([*taken, *graph.inputs, *graph.outputs])
        self.graph = graph
        self.carried_constants: dict[str, str] = {}
        # Operators are written in float, between QuantizeLinear and DequantizeLinear pairs that the
        # runtime fuses into integer kernels. So `name` is always a tensor's float form.
        self.name = {tensor: name for name, tensor in ports if not tensor.grid}
        self.integer_ports = {tensor: name for name, tensor in ports if tensor.grid}
        for name, tensor in graph.inputs.items():
            if tensor.grid:
                real = self._operator(
                    "DequantizeLinear", name, *self._grid(name, tensor.grid, tensor.dtype)
                )
                self.name[tensor] = self._rounded(real, tensor.grid)

    def _name(self, node: Node, tensor: Tensor) -> str:
        if tensor not in self.name:
            self.name[tensor] = self.names.fresh(node.name)
        return self.name[tensor]

    def _constant(self, node: Node | str, what: str, values: Any, dtype: Any = np.float32) -> str:
        name = self.names.fresh(f"{getattr(node, 'name', node)}/{what}")
        self.proto.initializer.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def _grid(self, owner: str, grid: Grid, dtype: Any) -> tuple[str, str]:
        zero_point = grid.zero_point + 128 * (np.dtype(dtype) == np.uint8)
        scale = self._constant(owner, "scale", grid.scale)
        return scale, self._constant(owner, "zero_point", zero_point, dtype)

    def _rounded(self, name: str, grid: Grid) -> str:
        """Unsigned: on x86, ONNX Runtime leaves a signed tensor with two readers in float."""
        constants = self._grid(name, grid, np.uint8)
        return self._operator(
            "DequantizeLinear", self._operator("QuantizeLinear", name, *constants), *constants
        )

    def _operator(self, kind: str, *inputs: str, name: str | None = None, **attributes: Any) -> str:
        name = name or self.names.fresh(f"{inputs[0]}/{kind[0]}")
        self.proto.node.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def round(self, node: Node) -> None:
        """Puts a node's output on its grid, unless the runtime's kernel is better off without."""
        tensor, reader = node.output, self.graph.only_reader(node.output)
        following = reader.op.kind if reader else None
        if not tensor.grid or following in ("relu", "relu6"):
            return
        if following != "Dequantize" or not isinstance(node.op, ops.Dense):
            self.name[tensor] = self._rounded(self.name[tensor], tensor.grid)
        if port := self.integer_ports.get(tensor):
            constants = self._grid(port, tensor.grid, tensor.dtype)
            self._operator("QuantizeLinear", self.name[tensor], *constants, name=port)

    def _step(self, node: Node, kind: str, inputs: Sequence[str], **attributes: Any) -> str:
        """An operator short of the node's last."""
        return self._operator(
            kind, *inputs, name=self.names.fresh(f"{node.name}/{kind}"), **attributes
        )

    def _last(self, node: Node, kind: str, inputs: Sequence[str], **attributes: Any) -> None:
        self._operator(kind, *inputs, name=self._name(node, node.output), **attributes)

    def _simple(self, node: Node, kind: str, *constants: str, **attributes: Any) -> None:
        self._last(node, kind, [*(self.name[t] for t in node.inputs), *constants], **attributes)

    def _weights(self, node: Node, op: ops.Linear, arrange: ArrayFunction, axis: int) -> list[str]:
        """The kernel as `arrange` lays it out, with its outputs along `axis`; then any bias."""
        weights = op.weights
        if grid := node.input.grid:
            kernel, scales, bias = weights.integers(grid.scale)
            # Larger signed weights could saturate. Unsigned ones are widened before they multiply.
            dtype, zero = (np.int8, 0) if weights.limit <= REDUCED_RANGE else (np.uint8, 128)
            kernel_parts = [
                self._constant(node, "kernel", arrange(kernel).astype(np.int16) + zero, dtype),
                self._constant(node, "scales", scales),
                self._constant(node, "zero_points", np.full(len(scales), zero), dtype),
            ]
            bias_parts = [
                self._constant(node, "bias", bias, np.int32),
                self._constant(node, "bias_scales", scales * np.float32(grid.scale)),
            ]
            return [
                self._operator("DequantizeLinear", *kernel_parts, axis=axis),
                self._operator("DequantizeLinear", *bias_parts, axis=0),
            ]
        stored = np.float16 if weights.half else np.float32
        name = self._constant(node, "kernel", arrange(weights.kernel()), stored)
        if weights.half:
            name = self._step(node, "Cast", [name], to=onnx.TensorProto.FLOAT)
        return [name, *([self._constant(node, "bias", weights.bias)] if weights.bias.any() else [])]
