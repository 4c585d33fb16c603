"""Weights that an ONNX model keeps in other files."""

from collections.abc import Sequence
from pathlib import Path

import onnx
from onnx import external_data_helper

from edgeopt.errors import EdgeoptError, brief
from edgeopt.formats.limits import BadModelError

# Tensors may share their bytes, but each gets a copy when it is read.
_MOST_REUSE, _ALWAYS_ALLOWED_BYTES = 4, 1 << 30


def load_external_data(tensors: Sequence[onnx.TensorProto], path: Path) -> None:
    folder = path.resolve().parent
    rule = f"the external data of {path} must be whole, in a file inside the model's folder"
    try:
        if fault := _fault(tensors, folder):
            raise BadModelError(f"{rule}: {fault}; export the model again.")
        for tensor in tensors:
            external_data_helper.load_external_data_for_tensor(tensor, str(folder))
            # Older releases leave the tensor marked as external.
            tensor.data_location = onnx.TensorProto.DEFAULT
            del tensor.external_data[:]
    except (onnx.checker.ValidationError, OSError, RuntimeError, TypeError, ValueError) as error:
        raise EdgeoptError(f"{rule}: {brief(error)}") from error


def _fault(tensors: Sequence[onnx.TensorProto], folder: Path) -> str | None:
    """Looks at every place before any is read. Older releases of onnx check little of this."""
    sizes: dict[Path, int] = {}
    wanted = 0
    for tensor in tensors:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        file = (folder / location).resolve()
        if not file.is_relative_to(folder):
            return f"'{location}' leads out of it"
        sizes[file] = file.stat().st_size
        start = int(entries.get("offset", 0))
        length = int(entries.get("length", 0)) or sizes[file] - start
        if not 0 <= start <= start + length <= sizes[file]:
            return f"tensor '{tensor.name}' lies outside the {sizes[file]:,} bytes of '{location}'"
        wanted += length
    if wanted > _ALWAYS_ALLOWED_BYTES + _MOST_REUSE * sum(sizes.values()):
        return f"its tensors read the same bytes over and over, {wanted >> 20:,} MB in all"
    return None
