"""An ONNX file, with its external data, or the reason why it cannot be read."""

import math
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError, Message
from onnx.external_data_helper import (
    ExternalDataInfo,
    load_external_data_for_tensor,
    uses_external_data,
)

from edgeopt.errors import EdgeoptError, explained
from edgeopt.files import require_kind
from edgeopt.formats.source import BadModelError, refuse_if_huge

# Tensors may share their bytes, but each gets a copy when it is read.
_MOST_REUSE, _ALWAYS_ALLOWED_BYTES = 4, 1 << 30


def load(source: Path | onnx.ModelProto) -> onnx.ModelProto:
    """A model of our own, free to change."""
    model = onnx.ModelProto()
    if isinstance(source, onnx.ModelProto):
        model.CopyFrom(source)
        if any(map(uses_external_data, _checked_tensors(model))):
            raise EdgeoptError("the model's external data is not loaded; pass its path instead.")
    else:
        _read_file(source, model)
    if not model.opset_import or not model.graph.output:
        what = source if isinstance(source, Path) else "the model"
        raise EdgeoptError(f"{what} has no opset or no outputs, so it is probably truncated.")
    return model


def _checked_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    """Every tensor at any depth, from one walk that also checks texts and sparse tensors."""
    tensors = []
    pending: list[Message] = [model]
    while pending:
        message = pending.pop()
        if isinstance(message, onnx.SparseTensorProto):
            what = f"sparse tensor '{message.values.name}'"
            refuse_if_huge(what, tuple(message.dims), batched=False)
        # Listing a tensor's fields would copy its data.
        if isinstance(message, onnx.TensorProto):
            texts = [message.name]
            pending += message.external_data
            tensors.append(message)
        else:
            texts = []
            for field, value in message.ListFields():
                values: Any = [value] if isinstance(value, str | bytes | Message) else value
                if field.type == field.TYPE_MESSAGE:
                    pending += values
                elif field.type == field.TYPE_STRING:
                    texts += values
        # Protobuf hands over a string that is not UTF-8 as bytes, which would fail anywhere later.
        if not all(isinstance(text, str) for text in texts):
            raise DecodeError("a name is not text")
    return tensors


def _read_file(path: Path, model: onnx.ModelProto) -> None:
    require_kind(path, ["onnx"], "an ONNX model")
    fault = f"{path} is truncated or corrupt, or nests its subgraphs too deeply"
    with explained(fault, "copy or export it again", DecodeError):
        model.ParseFromString(path.read_bytes())
        tensors = list(filter(uses_external_data, _checked_tensors(model)))
    fault = f"the external data of {path} must be whole, in a file inside the model's folder"
    folder = path.resolve().parent
    with explained(fault, "export the model again", kind=BadModelError):
        places = [ExternalDataInfo(tensor) for tensor in tensors]
        sizes = {each.location: (folder / each.location).stat().st_size for each in places}
        wanted = sum(min(p.length or math.inf, sizes[p.location] - (p.offset or 0)) for p in places)
        if wanted > _ALWAYS_ALLOWED_BYTES + _MOST_REUSE * sum(sizes.values()):
            raise ValueError("its tensors read the same bytes over and over")
        for tensor in tensors:
            load_external_data_for_tensor(tensor, str(folder))
