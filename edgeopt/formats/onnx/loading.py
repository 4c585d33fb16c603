"""An ONNX file, with its external data, or the reason why it cannot be read."""

from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError, Message
from onnx import external_data_helper

from edgeopt.errors import EdgeoptError, brief
from edgeopt.files import require_kind


def load(source: Path | onnx.ModelProto) -> onnx.ModelProto:
    """A model of our own, free to change."""
    model = onnx.ModelProto()
    if isinstance(source, onnx.ModelProto):
        model.CopyFrom(source)
        if any(map(external_data_helper.uses_external_data, model.graph.initializer)):
            raise EdgeoptError("the model's external data is not loaded; pass its path instead.")
    else:
        _read_file(source, model)
    if not model.opset_import or not model.graph.output:
        what = source if isinstance(source, Path) else "the model"
        raise EdgeoptError(f"{what} has no opset or no outputs, so it is probably truncated.")
    return model


def _check_text(model: onnx.ModelProto) -> None:
    """Protobuf hands over a string that is not UTF-8 as bytes, which would fail anywhere later."""
    pending: list[Message] = [model]
    while pending:
        message = pending.pop()
        # Listing a tensor's fields would copy its data.
        if isinstance(message, onnx.TensorProto):
            texts = [message.name]
            pending += message.external_data
        else:
            texts = []
            for field, value in message.ListFields():
                values: Any = [value] if isinstance(value, str | bytes | Message) else value
                if field.type == field.TYPE_MESSAGE:
                    pending += values
                elif field.type == field.TYPE_STRING:
                    texts += values
        if not all(isinstance(text, str) for text in texts):
            raise DecodeError("a name is not text")


def _read_file(path: Path, model: onnx.ModelProto) -> None:
    require_kind(path, ["onnx"], "an ONNX model")
    try:
        model.ParseFromString(path.read_bytes())
        _check_text(model)
    except DecodeError as error:
        raise EdgeoptError(f"{path} is truncated or corrupt; copy or export it again.") from error
    try:
        # This refuses absolute paths, links and paths that leave the folder.
        external_data_helper.load_external_data_for_model(model, str(path.resolve().parent))
    except (onnx.checker.ValidationError, OSError, TypeError, ValueError) as error:
        raise EdgeoptError(
            f"the external data of {path} must be whole, in a file inside the model's folder: "
            + brief(error)
        ) from error
