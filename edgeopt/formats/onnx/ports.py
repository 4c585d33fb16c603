"""The model's inputs and outputs."""

import onnx

from edgeopt.errors import EdgeoptError
from edgeopt.formats.onnx.values import BATCH, Dim, Value
from edgeopt.formats.source import InputShapes, fixed_shapes
from edgeopt.graph.maps import Shape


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


def completed(port: onnx.ValueInfoProto, value: Value, narrowed: bool) -> onnx.ValueInfoProto:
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
