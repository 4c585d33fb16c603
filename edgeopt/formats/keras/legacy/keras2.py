"""A Keras 2 model, in any container: build its layers in Keras 3, then fill in their weights."""

from typing import Any

import keras

from edgeopt.formats.keras.legacy import archive_weights, checkpoint_weights, hdf5_weights
from edgeopt.formats.keras.legacy.building import Builder
from edgeopt.formats.keras.legacy.parts import Part, assign_by_name
from edgeopt.formats.keras.legacy.stored import Stored


def rebuild(stored: Stored, custom: dict[str, Any], upsampling: str | None) -> keras.Model:
    if stored.container == "archive":
        archive_weights.mark_shared_layers(stored)
    model = Builder(stored, custom, upsampling).build()
    fill = {
        "hdf5": hdf5_weights.fill,
        "archive": archive_weights.fill,
        "savedmodel": checkpoint_weights.fill,
        "memory": _fill_from_memory,
    }[stored.container]
    fill(model, stored.source)
    for leaf in model.leaves():
        leaf.finish()
    return model.layer


def _fill_from_memory(part: Part, original: Any) -> None:
    if part.children is None:
        assign_by_name(part, [(weight.name, weight) for weight in original.weights])
        return
    inner = [original.layer] if part.is_wrapper else original.layers
    by_name = {layer.name: layer for layer in inner}
    for child in part.children:
        _fill_from_memory(child, by_name[child.name])
