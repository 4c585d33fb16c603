"""A Keras 2 model, in any container: builds its layers in Keras 3, then fills in their weights.

Every model becomes a functional one, as only that kind can hold bare operations.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Annotated, Any

import keras
from msgspec import Meta

from edgeopt.errors import EdgeoptError, about
from edgeopt.formats.keras.internals import mask_of, set_mask
from edgeopt.formats.keras.keras2 import tf_ops
from edgeopt.formats.keras.keras2.translation import (
    LayerEntry,
    Translator,
    dtype_name,
    in_keras3,
    untranslatable,
)
from edgeopt.formats.keras.keras2.weights import Part, fill
from edgeopt.formats.keras.keras2.wiring import (
    MODEL_KINDS,
    CallKey,
    Output,
    Wiring,
    substitute,
    unwrap_single,
)
from edgeopt.formats.keras.stored import Stored, conforming, decode

Entry = dict[str, Any]

# Keras 3 changed what merging, attention and others do with a mask. These are as they were.
_SAME_WITH_MASK = (
    keras.layers.Activation,
    keras.layers.BatchNormalization,
    keras.layers.Bidirectional,
    keras.layers.Conv1D,
    keras.layers.Dense,
    keras.layers.Dropout,
    keras.layers.Flatten,
    keras.layers.GlobalAveragePooling1D,
    keras.layers.GlobalMaxPooling1D,
    keras.layers.LayerNormalization,
    keras.layers.ReLU,
    keras.layers.RNN,
)


def rebuild(stored: Stored, custom: dict[str, Any], upsampling: str | None) -> keras.Model:
    if (kind := stored.config["class_name"]) not in MODEL_KINDS:
        raise EdgeoptError(
            f"{kind} is a subclassed model, whose layers are wired by code that the file "
            "lacks; build it with the functional API, or convert it with tf2onnx."
        )
    if stored.container == "archive":
        _mark_shared_layers(stored)
    config, builder = decode(stored.config), _Builder(Translator(stored, custom, upsampling))
    model = builder.part(config, _options(config)["name"].replace("/", "_"), None)
    fill(model, stored)
    return model.layer


def _mark_shared_layers(stored: Stored) -> None:
    """An archive's config marks each appearance of a shared layer but the first: add that mark."""
    namesakes = defaultdict(list)
    for entry, name in stored.entries():
        if isinstance(entry.get("config"), dict) and "name" in entry["config"]:
            namesakes[str(entry.get("class_name")), name].append(entry)
    for (kind, name), entries in namesakes.items():
        marks = {conforming(e["shared_object_id"], int) for e in entries if "shared_object_id" in e}
        firsts = [entry for entry in entries if "shared_object_id" not in entry]
        if marks and firsts and kind != "InputLayer":
            if len(marks) > 1 or len(firsts) > 1:
                raise EdgeoptError(
                    f"several layers are named '{name}' and the file does not say which of them "
                    "is shared; save the model as .h5."
                )
            firsts[0]["shared_object_id"] = marks.pop()


@dataclass
class _Builder:
    translator: Translator

    def part(self, entry: Entry, name: str, sample: Any) -> Part:
        """`sample` is what the layer is first called on, for a Sequential that has no shape."""
        kind, options = entry["class_name"], _options(entry)
        children, pruned = None, False
        if kind == "Sequential":
            layer, children = self._build_sequential(entry, name, sample)
        elif kind in MODEL_KINDS:
            layer, children, pruned = self._build_functional(options, name)
        elif kind == "TimeDistributed":
            with in_keras3(kind):
                step = keras.KerasTensor((None, *sample.shape[2:]), sample.dtype)
            inner = options.get("layer", {})
            children = [self.part(inner, _options(inner)["name"].replace("/", "_"), step)]
            dtype = dtype_name(options.get("dtype"))
            with in_keras3(kind):
                layer = keras.layers.TimeDistributed(children[0].layer, name=name, dtype=dtype)
        else:
            layer = self.translator.layer(entry, name)
        identity = entry.get("shared_object_id", object())
        trainable = options.get("trainable", True)
        return Part(options["name"], kind, layer, trainable, identity, children, pruned)

    def _build_sequential(
        self, entry: Entry, name: str, sample: Any
    ) -> tuple[keras.Model, list[Part]]:
        entries = _layers(entry)
        names = _legal_names([_options(inner)["name"] for inner in entries])
        start = tensor = _sequential_input(entry, sample)
        parts = []
        for inner in entries:
            if inner["class_name"] != "InputLayer":
                old_name = _options(inner)["name"]
                with about(f"layer '{old_name}'"):
                    parts.append(self.part(inner, names[old_name], tensor))
                    tensor = _call(parts[-1].layer, tensor, {})
        with in_keras3("model"):
            return keras.Model(start, tensor, name=name), parts

    def _build_functional(self, options: Entry, name: str) -> tuple[keras.Model, list[Part], bool]:
        wiring = Wiring(options)
        names = _legal_names(list(wiring.entries))
        parts: dict[str, Part] = {}
        results: dict[CallKey, list[Any]] = {}

        def tensor_of(output: Output) -> Any:
            if not 0 <= output.index < len(results[output.call]):
                raise untranslatable(f"output {output.index} of layer '{output.call[0]}'")
            return results[output.call][output.index]

        for key in wiring.order:
            old_name, call = key[0], wiring.calls[key]
            entry, new_name = wiring.entries[old_name], names[old_name]
            with about(f"layer '{old_name}'"):
                if call is None:
                    results[key] = [_input(_options(entry), new_name)]
                    continue
                first, keywords = substitute([call.first, call.keywords], tensor_of)
                if entry["class_name"] in tf_ops.KINDS:
                    _refuse_mask(first, keywords)
                    op_name = f"{new_name}_call_{key[1]}" if key[1] else new_name
                    result = tf_ops.apply(entry, op_name, first, keywords)
                else:
                    first = unwrap_single(first)
                    if old_name not in parts:
                        parts[old_name] = self.part(entry, new_name, first)
                        parts[old_name].name = old_name
                    result = _call(parts[old_name].layer, first, keywords)
                results[key] = keras.tree.flatten(result)
        ports = substitute([wiring.inputs, wiring.outputs], tensor_of)
        with in_keras3("model"):
            model = keras.Model(*ports, name=name)
        in_file_order = [parts[old_name] for old_name in wiring.entries if old_name in parts]
        return model, in_file_order, len(results) < len(wiring.calls)


def _options(entry: Entry) -> Entry:
    """Up to Keras 2.2.2, a Sequential's config was the bare list of its layers."""
    options = conforming(entry, LayerEntry)["config"]
    options = {"layers": options} if isinstance(options, list) else options
    return {**options, "name": conforming(options.get("name") or entry.get("name", "model"), str)}


def _layers(entry: Entry) -> list[Entry]:
    return conforming(_options(entry).get("layers", []), Annotated[list, Meta(min_length=1)])


def _legal_names(names: list[str]) -> dict[str, str]:
    """Keras 3 allows no '/' in a name."""
    legal, taken = {}, set(names)
    for name in names:
        new = name.replace("/", "_")
        while new != name and new in taken:
            new += "_"
        legal[name] = new
        taken.add(new)
    return legal


def _input(options: Entry, name: str) -> keras.KerasTensor:
    if options.get("sparse") or options.get("ragged"):
        raise untranslatable("a sparse or ragged input")
    # A policy such as mixed_float16 on a first layer still meant float32 inputs.
    with in_keras3("input"):
        dtype = keras.DTypePolicy(dtype_name(options.get("dtype"))).variable_dtype
        return keras.Input(batch_shape=tuple(options["batch_input_shape"]), dtype=dtype, name=name)


def _sequential_input(entry: Entry, sample: Any) -> keras.KerasTensor:
    first = _layers(entry)[0]
    options = _options(first)
    name = options["name"].replace("/", "_")
    name += "" if first["class_name"] == "InputLayer" else "_input"
    if sample is not None:
        # What it is really called on: a shape that it stored may be that of some other call.
        with in_keras3("Sequential"):
            return keras.Input(batch_shape=sample.shape, dtype=sample.dtype, name=name)
    while "batch_input_shape" not in options and first["class_name"] in MODEL_KINDS:
        first = _layers(first)[0]
        options = _options(first)
    shape = (
        options.get("batch_input_shape")
        or _options(entry).get("build_input_shape")
        or (entry.get("build_config") or {}).get("input_shape")
    )
    if not shape:
        raise EdgeoptError("the model has no input shape; give it one, or call it before saving.")
    return _input({**options, "batch_input_shape": shape}, name)


def _call(layer: keras.Layer, first: Any, keywords: dict[str, Any]) -> Any:
    keywords = {key: value for key, value in keywords.items() if value is not None}
    is_recurrent = isinstance(layer, keras.layers.RNN | keras.layers.Bidirectional)
    if is_recurrent and isinstance(first, list) and first:
        first, *keywords["initial_state"] = first
    # Keras 2 handed the mask on with a returned sequence, and Keras 3 may drop it.
    loses_mask = is_recurrent and layer.return_sequences and not layer.supports_masking
    if loses_mask or not isinstance(layer, _SAME_WITH_MASK):
        _refuse_mask(first, keywords)
    with in_keras3(type(layer).__name__):
        result = layer(first, **keywords)
    # A mask leaves a nested model when it runs, but not on the symbolic tensors that we check.
    masks = map(mask_of, getattr(layer, "outputs", ()))
    for tensor, mask in zip(keras.tree.flatten(result), masks, strict=False):
        if mask is not None:
            set_mask(tensor, mask)
    return result


def _refuse_mask(*arguments: Any) -> None:
    if any(mask_of(each) is not None for each in keras.tree.flatten(arguments)):
        raise untranslatable("a masked input")
