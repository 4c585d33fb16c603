"""Keras 3's own files go to its own loader, past that loader's traps."""

import json
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import h5py
import keras

from edgeopt.formats.keras.legacy import layers  # noqa: F401  (files that we wrote name these)
from edgeopt.formats.keras.legacy.custom import is_keras, unknown_object
from edgeopt.formats.keras.legacy.stored import Stored
from edgeopt.formats.keras.legacy.wiring import CallKey, in_order


def load(stored: Stored, custom: dict[str, Any], trust: bool) -> keras.Model:
    _require_known(stored, custom)
    _refuse_cycles(stored)
    path = stored.source.resolve()
    suffix = ".h5" if stored.container == "hdf5" else ".keras"
    in_hdf5 = stored.container == "hdf5"
    edited = (in_hdf5 and _protect_axes(stored)) or stored.edited
    with tempfile.TemporaryDirectory() as scratch:
        if path.is_dir():
            path = path.copy_into(scratch) if edited else path
        elif not in_hdf5 and (edited or _is_compressed(path)):
            # Keras takes compressed zeros for a zip bomb; `check_archive` has judged that already.
            with zipfile.ZipFile(path) as archive:
                archive.extractall(scratch)
            path = Path(scratch)
        elif edited or path.suffix != suffix:  # Keras goes by the suffix
            path = path.copy(Path(scratch, "model" + suffix))
        if edited and in_hdf5:
            with h5py.File(path, "r+") as file:
                file.attrs["model_config"] = json.dumps(stored.config)
        elif edited:
            (path / "config.json").write_text(json.dumps(stored.config))
        model = keras.saving.load_model(path, custom, compile=False, safe_mode=not trust)
    # From HDF5, a Normalization inside a nested model would keep its initial statistics.
    for layer in model._flatten_layers():
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()
    return model


def _is_compressed(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        return any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist())


def _refuse_cycles(stored: Stored) -> None:
    """Older releases of Keras 3 wait for ever on one. Any call needs its layer's first."""
    for entry, _ in stored.entries():
        match entry:
            case {"layers": [*inner], "input_layers": _, "output_layers": _}:
                calls = {(each["name"], 0): each.get("inbound_nodes", [])[:1] for each in inner}
                in_order({key: _first_calls_in(call) for key, call in calls.items()})


def _first_calls_in(arguments: Any) -> list[CallKey]:
    match arguments:
        case {"keras_history": [name, *_]}:
            return [(name, 0)]
        case dict():
            return _first_calls_in(list(arguments.values()))
        case list():
            return [key for item in arguments for key in _first_calls_in(item)]
    return []


def _require_known(stored: Stored, custom: dict[str, Any]) -> None:
    """Name what is missing, and leave Keras no other package to import on the file's word."""
    for entry, layer in stored.entries():
        kind = entry.get("class_name")
        if not isinstance(kind, str) or "config" not in entry:
            continue
        if kind == "function":
            name = str(entry["config"])
            built_in = entry.get("module") == "builtins" and hasattr(keras.activations, name)
        elif "module" in entry:
            name, built_in = entry.get("registered_name") or kind, False
        else:  # HDF5 names no modules; there only layers are checked
            name = kind
            built_in = "inbound_nodes" not in entry or kind == "Functional"
            built_in = built_in or hasattr(keras.layers, kind) or hasattr(keras.models, kind)
        if built_in or is_keras(entry.get("module")):
            continue
        known = {**keras.saving.get_custom_objects(), **custom}
        # Up to Keras 3.6, functions were saved without their package.
        if not keras.saving.get_registered_object(name, custom) and not (
            kind == "function" and any(key.endswith(f">{name}") for key in known)
        ):
            raise unknown_object(f"{name} (layer '{layer}')")


def _protect_axes(stored: Stored) -> bool:
    """Keras' HDF5 reader silently drops an `axis` of several values, unless a module is named."""
    entries = [
        entry
        for entry, _ in stored.entries()
        if isinstance(entry.get("config"), dict)
        and isinstance(entry["config"].get("axis"), list)
        and len(entry["config"]["axis"]) != 1
    ]
    for entry in entries:
        entry.setdefault("module", "keras.layers")
        if not hasattr(keras.layers, entry["class_name"]):
            entry.setdefault("registered_name", entry["class_name"])
    return bool(entries)
