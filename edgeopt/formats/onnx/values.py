"""What the reader knows about each of the source's tensors, nodes and ports."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper

from edgeopt.errors import EdgeoptError, brief
from edgeopt.formats.onnx.carried import label
from edgeopt.formats.source import (
    Carry,
    InputShapes,
    fixed_shapes,
    not_finite,
    refuse_if_huge,
    require,
)
from edgeopt.graph import Shape, Tensor
from edgeopt.graph.ops import Opaque

# A size, or the name of a free one. Equal names are equal sizes.
Dim = int | str
Dims = tuple[Dim, ...]
BATCH = "batch"


def fixed_count(dims: Dims | Shape) -> int:
    """The product of the sizes that are known."""
    return math.prod(dim for dim in dims if isinstance(dim, int))


@dataclass(eq=False)
class Value:
    """`dims` is None where the rank is unknown, or this is not a tensor.

    `sizes` is the content of a shape that is only partly known. `base` holds the same elements in
    the same order, but with the batch as its first axis, where this tensor has merged it away.
    """

    name: str
    type: onnx.TypeProto = field(default_factory=onnx.TypeProto)
    dims: Dims | None = None
    constant: np.ndarray | None = None
    sizes: np.ndarray | None = None
    tensor: Tensor | None = None
    base: Value | None = None
    producer: Call | None = None

    @classmethod
    def of_constant(cls, name: str, array: np.ndarray) -> Value:
        value = cls(name)
        value.hold(array)
        return value

    def hold(self, array: np.ndarray) -> None:
        self.constant = array
        self.declare(helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)

    def declare(self, element: int, dims: Dims | None) -> None:
        self.type, self.dims = helper.make_tensor_type_proto(element, dims), dims

    def adopt(self, declared: onnx.TypeProto) -> None:
        """Takes a type from ONNX, naming its nameless dimensions."""
        self.type = declared
        if declared.tensor_type.HasField("shape"):
            dims = (
                dim.dim_value
                if dim.HasField("dim_value") and dim.dim_value >= 0
                else dim.dim_param or self.free(axis)
                for axis, dim in enumerate(declared.tensor_type.shape.dim)
            )
            self.declare(self.element, tuple(dims))

    def learn(self, axis: int, size: int) -> None:
        """Fixes a size that was lost in a carried node, and that a reader of it reveals."""
        tensor, dims = self.tensor, self.known_dims()
        carried = tensor and tensor.producer and isinstance(tensor.producer.op, Opaque)
        if tensor and carried and isinstance(dims[axis], str):
            self.declare(self.element, (*dims[:axis], size, *dims[axis + 1 :]))
            tensor.shape = self.shape

    def free(self, axis: int) -> str:
        return f"{self.name}.shape[{axis}]"

    @property
    def element(self) -> int:
        return self.type.tensor_type.elem_type

    @property
    def dtype(self) -> str:
        known = self.element in helper.get_all_tensor_dtypes()
        return helper.tensor_dtype_to_np_dtype(self.element).name if known else "object"

    @property
    def shape(self) -> Shape:
        dims = (BATCH,) if self.dims is None else self.dims
        return tuple(dim if isinstance(dim, int) else None for dim in dims)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def fixed(self) -> bool:
        return None not in self.shape

    @property
    def batched(self) -> bool:
        """Whether this is data, of known rank and with a first axis to leave alone."""
        return self.constant is None and bool(self.dims) and 0 not in self.shape

    @property
    def native(self) -> bool:
        return self.batched and self.element == onnx.TensorProto.FLOAT

    def known_dims(self) -> Dims:
        if self.dims is None:
            raise Carry("the shape of its input is not known")
        return self.dims

    def made_by(self, op_type: str) -> Call | None:
        return self.producer if self.producer and self.producer.kind == op_type else None

    def refuse_if_huge(self) -> None:
        """Any axis may be the first here, so even a fixed batch counts as one sample."""
        refuse_if_huge(f"tensor '{self.name}'", self.shape, batched=False)


class Call:
    """A node with its operands. It notes which attributes were read, so that none is ignored."""

    def __init__(self, node: onnx.NodeProto, inputs: list[Value | None]) -> None:
        self.node, self.inputs = node, inputs
        self.kind = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
        self.outputs = [Value(name, producer=self) for name in node.output if name]
        self._attributes = {attribute.name: attribute for attribute in node.attribute}
        self._unread = set(self._attributes)

    @property
    def output(self) -> Value:
        return self.outputs[0]

    def attribute(self, name: str, default: Any = None) -> Any:
        self._unread.discard(name)
        if name not in self._attributes:
            return default
        value = helper.get_attribute_value(self._attributes[name])
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def ignore(self, *names: str) -> None:
        """For attributes that cannot change the result here."""
        self._unread.difference_update(names)

    def nothing_ignored(self, opset: int) -> bool:
        """Whether every attribute that was not read holds its default."""
        if not self._unread:
            return True
        known = onnx.defs.get_schema(self.kind, opset).attributes
        return all(
            name in known
            and known[name].default_value.type
            and helper.get_attribute_value(known[name].default_value)
            == helper.get_attribute_value(self._attributes[name])
            for name in self._unread
        )

    def form(self) -> str:
        """Its attributes and input shapes, for a message."""
        shown = (f"{name}={brief(repr(self.attribute(name)), 24)}" for name in self._attributes)
        shapes = (str(list(value.shape)).replace("None", "?") for value in self.inputs if value)
        return f"{' '.join(shown)} on {' and '.join(shapes)}".strip()

    def given(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def operand(self, index: int = 0) -> Value:
        value = self.inputs[index] if index < len(self.inputs) else None
        if value is None:
            raise Carry
        return value

    def operands(self) -> list[Value]:
        return [self.operand(index) for index in range(len(self.inputs))]

    def data(self, index: int = 0) -> Value:
        value = self.operand(index)
        require(value.constant is None, "an input that must be data is a constant")
        require(value.batched, "an input has no known first axis")
        require(value.native, f"it works on {value.dtype}, not float32")
        return value

    def constant(self, index: int, default: Any = None) -> np.ndarray:
        if default is not None and not self.given(index):
            return np.asarray(default)
        array = self.operand(index).constant
        if array is None:
            raise Carry("an input that must be a constant is computed")
        return array

    def integers(self, index: int, default: Any = None) -> list[int]:
        return self.constant(index, default).ravel().tolist()

    def weights(self, index: int, default: Any = None) -> np.ndarray:
        array = self.constant(index, default)
        require(array.size)
        if not np.isfinite([array.min(), array.max()]).all():
            raise not_finite(label(self.node))
        return array

    def axis(self, axis: int) -> int:
        """An axis of the first operand, counted from the front; never the batch."""
        rank = self.operand().rank
        require(-rank < axis < rank and axis, "it works along the first axis")
        return axis % rank

    def refuse_huge_padding(self) -> None:
        """Padding takes memory even where a long stride keeps the output small."""
        pads = self._attributes["pads"].ints if "pads" in self._attributes else ()
        half = len(pads) // 2
        extent = (max(a + b, 1) for a, b in zip(pads[:half], pads[half:], strict=False))
        refuse_if_huge(f"the padding of {label(self.node)}", tuple(extent), batched=False)

    def unusable(self, why: str) -> EdgeoptError:
        return EdgeoptError(f"{label(self.node)} cannot run: {why}")


def declared_shape(port: onnx.ValueInfoProto) -> Shape:
    """Old exporters write a free dimension as 0 or -1."""
    return tuple(d.dim_value if d.dim_value > 0 else None for d in port.type.tensor_type.shape.dim)


def input_values(
    ports: list[onnx.ValueInfoProto], given: InputShapes | None, batch: Dim = BATCH
) -> list[Value]:
    if not ports:
        raise EdgeoptError("the model has no inputs, so there is nothing to optimise.")
    for port in ports:
        if not declared_shape(port):
            raise EdgeoptError(
                f"input '{port.name}' must be a tensor that declares its shape, batch axis first."
            )
    shapes = fixed_shapes({port.name: declared_shape(port) for port in ports}, given)
    values = [Value(port.name, port.type) for port in ports]
    for value in values:
        # The file's names for free sizes are not trusted to mean "equal": some call them all "?".
        first, *sample = shapes[value.name]
        dims = (size or value.free(axis) for axis, size in enumerate(sample, 1))
        value.declare(value.element, (first or batch, *dims))
        value.refuse_if_huge()
    return values


def completed_port(port: onnx.ValueInfoProto, value: Value, narrowed: bool) -> onnx.ValueInfoProto:
    """`port` as declared, with the sizes that are missing or follow from `narrowed` inputs."""
    result = onnx.ValueInfoProto()
    result.CopyFrom(port)
    declared = result.type.tensor_type
    declared.elem_type = declared.elem_type or value.element
    if value.dims is not None and not declared.HasField("shape"):
        declared.shape.SetInParent()
        declared.shape.dim.extend(onnx.TensorShapeProto.Dimension(dim_value=n) for n in value.shape)
    elif narrowed and len(declared.shape.dim) == value.rank:
        for dim, size in zip(declared.shape.dim, value.shape, strict=True):
            if size:
                dim.dim_value = size
    return result
