"""What a saved model holds, found out without importing Keras."""

import json
import math
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import h5py
import msgspec

from edgeopt.errors import EdgeoptError, explained
from edgeopt.files import check_archive, read_member, require_kind, undamaged
from edgeopt.formats.keras.hdf5 import checked_value_count
from edgeopt.formats.source import MOST_NODES
from edgeopt.serialisation import first_field

WEIGHTS_MEMBER = "model.weights.h5"
MAX_CONFIG_BYTES = 64 << 20  # about 50,000 layers
MAX_CONFIG_DEPTH = 200  # about 60 models inside each other

_WANTED = "a Keras model (.keras, .h5 or a SavedModel folder)"


@dataclass(frozen=True)
class Stored:
    source: Any  # a path, or a tf_keras model
    container: Literal["archive", "hdf5", "savedmodel", "memory"]
    config: dict[str, Any]
    version: str  # of the Keras that wrote it
    size: float  # in bytes
    values: int = 0  # in its HDF5 datasets, which may be compressed
    backend: str = "tensorflow"
    edited: bool = False  # whether `config` differs from the one in the file

    @property
    def label(self) -> str:
        return f"model '{self.source.name}'" if self.container == "memory" else str(self.source)

    def entries(self) -> Iterator[tuple[dict[str, Any], str]]:
        """Every dict in the config, with the name of the innermost layer that holds it."""
        pending: list[tuple[Any, str, int]] = [(self.config, "", 0)]
        while pending:
            value, owner, depth = pending.pop()
            if depth > MAX_CONFIG_DEPTH:
                raise _too_deep(self.label)
            if isinstance(value, dict):
                if isinstance(value.get("config"), dict):
                    owner = str(value["config"].get("name", owner))
                yield value, owner
                # Losses and optimisers play no part in inference.
                value = [item for key, item in value.items() if key != "compile_config"]
            pending += [(item, owner, depth + 1) for item in value if isinstance(item, dict | list)]


def describe_file(path: Path) -> Stored:
    """Formats are told by content, as Keras up to 2.12 wrote HDF5 into `.keras` files."""
    readers = {"zip": _describe_zip, "hdf5": _describe_hdf5, "folder": _describe_folder}
    reader = readers[require_kind(path, readers, _WANTED)]
    with undamaged(path):
        stored = reader(path)
    if stored.version.startswith(("0.", "1.")):
        raise EdgeoptError(f"{path} is from Keras 1; open it in Keras 2 and save it again.")
    if "class_name" not in stored.config or not list(stored.entries()):  # which checks the depth
        raise EdgeoptError(f"{path} is damaged: its config describes no model; save it again.")
    if _unfolded_calls(stored.config) > MOST_NODES:
        raise EdgeoptError(
            f"{path} unfolds to over {MOST_NODES:,} calls of layers; save a smaller model."
        )
    return stored


def _too_deep(label: object) -> EdgeoptError:
    return EdgeoptError(
        f"{label} nests more than {MAX_CONFIG_DEPTH} levels deep; "
        "save it with fewer models inside each other."
    )


def _unfolded_calls(entry: Any) -> int:
    """A model that is called twice at each level of nesting doubles the count each time."""
    match entry:
        case {"config": {"layers": [*inner]} | [*inner]}:
            each = sum(map(_unfolded_calls, inner))
        case {"config": {"layer": inner}}:
            each = _unfolded_calls(inner)
        case _:
            each = 1
    match entry:
        case {"inbound_nodes": [_, *more]}:
            return each * (1 + len(more))
    return each


def describe_tf_keras(model: Any) -> Stored:
    with explained(f"model '{model.name}' has no config", "give its layers a get_config()"):
        config = json.loads(model.to_json())
    return Stored(model, "memory", config, config["keras_version"], math.inf)


def text(value: Any) -> str:
    """An HDF5 attribute, which is bytes or text depending on the h5py that wrote it."""
    return value.decode() if isinstance(value, bytes) else str(value)


def _describe_hdf5(path: Path) -> Stored:
    values = checked_value_count(path, path)
    with h5py.File(path, "r") as file:
        if "model_config" not in file.attrs:
            if {"layer_names", "layer_names0"} & set(file.attrs) or {"vars", "layers"} & set(file):
                raise EdgeoptError(
                    f"{path} holds weights only, with no architecture; "
                    "save the whole model with model.save()."
                )
            raise EdgeoptError(f"{path} is an HDF5 file with no model in it; expected {_WANTED}.")
        weights = file["model_weights"].attrs
        version = text(file.attrs.get("keras_version", weights.get("keras_version", "1.0")))
        backend = text(file.attrs.get("backend", "tensorflow"))
        config = _parse(path, file.attrs["model_config"])
    return Stored(path, "hdf5", config, version, path.stat().st_size, values, backend)


def _describe_zip(path: Path) -> Stored:
    check_archive(path)
    with zipfile.ZipFile(path) as archive:
        if "config.json" not in archive.namelist():
            raise EdgeoptError(
                f"{path} is a zip archive with no model in it, such as .npz data; "
                f"expected {_WANTED}."
            )
        return _describe_archive(path, zipfile.Path(archive), path)


def _describe_archive(path: Path, root: Path | zipfile.Path, container: Path) -> Stored:
    """`container` is the file on disk that holds the weights."""

    def member(name: str) -> Any:
        if isinstance(root, zipfile.Path):
            return _parse(path, read_member(root.root, name, MAX_CONFIG_BYTES + 1))
        with (root / name).open("rb") as file:
            return _parse(path, file.read(MAX_CONFIG_BYTES + 1))

    if not (root / WEIGHTS_MEMBER).exists():
        raise ValueError(f"it has no {WEIGHTS_MEMBER}")
    version = str(member("metadata.json")["keras_version"])
    config = member("config.json")
    # Seeking in a zip member starts again from its beginning, and HDF5 seeks all the time.
    weights = container if isinstance(root, Path) else read_member(root.root, WEIGHTS_MEMBER)
    values = checked_value_count(weights, container)
    return Stored(path, "archive", config, version, container.stat().st_size, values)


def _describe_folder(path: Path) -> Stored:
    if (path / WEIGHTS_MEMBER).is_file():  # what model.save(zipped=False) writes
        return _describe_archive(path, path, path / WEIGHTS_MEMBER)
    if not (path / "saved_model.pb").is_file():
        raise EdgeoptError(f"{path} is a folder with no saved_model.pb in it; expected {_WANTED}.")
    if (path / "keras_metadata.pb").is_file():
        # SavedMetadata.nodes[0].metadata
        metadata = first_field((path / "keras_metadata.pb").read_bytes(), 1, 5)
    else:
        # Before TensorFlow 2.5: meta_graphs[0].object_graph_def.nodes[0].user_object.metadata
        metadata = first_field((path / "saved_model.pb").read_bytes(), 2, 7, 1, 4, 3)
    if not metadata:
        raise EdgeoptError(
            f"{path} is a SavedModel with no Keras layers in it; give the original .keras file, "
            "or convert the folder with tf2onnx and give the .onnx file."
        )
    config = _parse(path, metadata)
    size = sum(file.stat().st_size for file in path.glob("variables/*"))
    return Stored(path, "savedmodel", config, str(config.get("keras_version", "2.4.0")), size)


def _parse(path: Path, document: str | bytes) -> Any:
    if len(document) > MAX_CONFIG_BYTES:
        raise EdgeoptError(
            f"{path} has a config of over {MAX_CONFIG_BYTES >> 20} MB; "
            "keep large constants in weights instead."
        )
    try:
        return msgspec.convert(json.loads(document), dict)
    except RecursionError as error:
        raise _too_deep(path) from error


def conforming[T](value: T, schema: Any) -> T:
    """A part of a config, once it is known to hold what we go on to look up in it."""
    with explained("its config is damaged", "save the model again"):
        msgspec.convert(value, schema)
    return value


def decode(value: Any) -> Any:
    """Undoes Keras 2's ways to write tuples, the ellipsis, and arrays and shapes (as lists)."""
    if isinstance(value, list):
        return [decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    match value:
        case {"class_name": "__tuple__", "items": items} | {
            "class_name": "__tuple__",
            "config": {"value": items} | [*items],
        }:
            return tuple(decode(items))
        case {"class_name": "__ellipsis__"}:
            return Ellipsis
        case (
            {"class_name": "__numpy__" | "__tensor__", "config": {"value": items}}
            | {"class_name": "TensorShape", "items": items}
            | {"type": "ndarray", "value": items}
        ):
            return items
    return {key: decode(item) for key, item in value.items()}
