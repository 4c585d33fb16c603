"""Builds a stored model in Keras 3, past its loader's traps and within our limits."""

import json
import math
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import keras
import numpy as np
import tensorflow as tf

from edgeopt.errors import EdgeoptError, explained
from edgeopt.formats.keras.internals import all_layers, calls_in, own_weights, sublayers
from edgeopt.formats.keras.keras2.building import rebuild
from edgeopt.formats.keras.stored import Stored
from edgeopt.formats.keras.user_code import is_keras, unknown_object
from edgeopt.formats.source import bad_variance, not_finite, refuse_if_huge

# An honest file spends four bytes on a weight; the rest is room for compression and sharing.
_WEIGHTS_PER_STORED_BYTE = 4
_WEIGHTS_ALWAYS_ALLOWED = 1 << 24


def build(
    stored: Stored, custom: dict[str, Any], trust: bool, upsampling: str | None
) -> keras.Model:
    with _weight_budget(stored):
        from_keras2 = stored.version.startswith("2.")
        model = rebuild(stored, custom, upsampling) if from_keras2 else _load(stored, custom, trust)
    for layer in all_layers(model):
        # Until it is told, a Normalization can keep its initial statistics.
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()
    screen(model)
    return model


@contextmanager
def _weight_budget(stored: Stored) -> Iterator[None]:
    """Stops a small file that declares huge layers, before their memory is taken."""
    left = _WEIGHTS_ALWAYS_ALLOWED + _WEIGHTS_PER_STORED_BYTE * stored.size + stored.values
    culprits: list[str] = []

    def create(create_next: Callable[..., Any], **options: Any) -> Any:
        nonlocal left
        left -= math.prod(abs(size or 1) for size in options.get("shape") or ())
        if left < 0:
            culprits.append(tf.get_current_name_scope().rpartition("/")[2])
            raise MemoryError
        return create_next(**options)

    try:
        with tf.variable_creator_scope(create):
            yield
    finally:
        if culprits:  # Keras wraps or swallows errors that are raised while it builds
            raise EdgeoptError(
                f"layer '{culprits[0]}' declares more weights than the file holds; "
                "copy or save the model again."
            )


def _load(stored: Stored, custom: dict[str, Any], trust: bool) -> keras.Model:
    _require_known(stored, custom)
    path = stored.source.resolve()
    in_hdf5 = stored.container == "hdf5"
    suffix = ".h5" if in_hdf5 else ".keras"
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
        with explained("Keras cannot load it", "save it again"):
            try:
                return keras.saving.load_model(path, custom, compile=False, safe_mode=not trust)
            except TypeError as error:
                # Keras wraps the cause once for each model around it, in paragraphs of advice.
                cause: BaseException = error
                while isinstance(cause, TypeError) and cause.__context__:
                    cause = cause.__context__
                raise cause from None


def _is_compressed(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        return any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist())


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


def screen(model: keras.Model) -> None:
    """Refuses a model whose tensors would not fit in memory, or whose weights give NaN."""
    owners: dict[int, str] = {}  # users know a recurrent layer by name, and not its cell
    for layer in all_layers(model):
        name = owners.get(id(layer), layer.name)
        if not isinstance(layer, keras.Model):
            owners |= dict.fromkeys(map(id, sublayers(layer)), name)
        _check_weights(layer, f"layer '{name}'")
        for node in calls_in(layer):
            _check_sizes(node)


def _check_sizes(node: Any) -> None:
    layer = node.operation
    for tensor in node.outputs:
        refuse_if_huge(f"the output of layer '{layer.name}'", tensor.shape)
    size = getattr(layer, "kernel_size", None) or getattr(layer, "pool_size", None)
    if isinstance(size, tuple) and is_keras(type(layer).__module__):
        # "Same" padding grows the input to fit any window, while the output stays small.
        steps = getattr(layer, "dilation_rate", (1,) * len(size))
        spans = ((length - 1) * step + 1 for length, step in zip(size, steps, strict=False))
        refuse_if_huge(f"the window of layer '{layer.name}'", tuple(spans), batched=False)


def _check_weights(layer: Any, what: str) -> None:
    stock = is_keras(type(layer).__module__)
    for variable in own_weights(layer):
        if "float" not in variable.dtype or 0 in variable.shape:
            continue
        values = np.asarray(keras.ops.convert_to_tensor(variable.value))  # shares the buffer
        extremes = np.array([values.min(), values.max()], float)
        # A user's own layer may keep a mask of infinities as a weight.
        if np.isnan(extremes).any() or (stock and np.isinf(extremes).any()):
            raise not_finite(what)
        if variable is getattr(layer, "moving_variance", None) and (
            not extremes[0] + getattr(layer, "epsilon", np.inf) > 0
        ):
            raise bad_variance(what)
