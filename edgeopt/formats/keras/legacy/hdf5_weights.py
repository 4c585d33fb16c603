"""Weights in a Keras 2 HDF5 file: one flat list for each of the outermost model's layers."""

from collections import defaultdict
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import h5py

from edgeopt.formats.keras.legacy.parts import (
    NamedWeight,
    Part,
    assign_by_name,
    mismatch,
    same_roles,
)
from edgeopt.formats.keras.legacy.stored import text


def fill(model: Part, path: Path) -> None:
    with h5py.File(path, "r") as file:
        root = file["model_weights"]
        parts = {part.name: part for part in model.children or ()}
        for name in _names(root, "layer_names"):
            group = root[name]
            weights = [(key, group[key]) for key in _names(group, "weight_names")]
            if name in parts:
                _fill_layer(parts[name], weights)
            elif weights and not model.pruned:
                raise mismatch(model, f"the file has more, for '{name}'")


def _names(group: h5py.Group, key: str) -> list[str]:
    """A list of names, which Keras splits into numbered attributes when it is long."""
    attrs = group.attrs
    keys = [key] if key in attrs else takewhile(attrs.__contains__, (f"{key}{n}" for n in count()))
    return [text(name) for piece in keys for name in attrs[piece]]


def _fill_layer(part: Part, weights: list[NamedWeight]) -> None:
    if part.children is None:
        assign_by_name(part, weights)
        return
    # The order of a nested model's list changed between releases, so names come first.
    leaves = part.weighted_leaves()
    for share_out in (_share_by_scope, _share_by_order):
        shares = share_out(part, weights)
        used = {name for leaf in leaves for name, _ in shares[leaf]}
        if len(used) == len(weights) and all(_fits(leaf, shares[leaf]) for leaf in leaves):
            for leaf in leaves:
                assign_by_name(leaf, shares[leaf])
            return
    raise mismatch(part, "neither their names nor their order match its layers")


def _fits(leaf: Part, weights: list[NamedWeight]) -> bool:
    if type(leaf.layer).__module__.startswith(("keras.", "edgeopt.")):
        return same_roles(leaf, weights)
    return len(weights) == len(leaf.variables)


def _share_by_scope(part: Part, weights: list[NamedWeight]) -> dict[Part, list[NamedWeight]]:
    """A variable's name holds its layer's, unless the layer was renamed or built twice."""
    in_scope = defaultdict(list)
    for weight in weights:
        scopes = weight[0].split("/")[:-1]
        spans = ((start, stop) for stop in range(len(scopes) + 1) for start in range(stop))
        for scope in {"/".join(scopes[start:stop]) for start, stop in spans}:
            in_scope[scope].append(weight)
    return {leaf: in_scope[leaf.name] for leaf in part.leaves()}


def _share_by_order(part: Part, weights: list[NamedWeight]) -> dict[Part, list[NamedWeight]]:
    trainable, frozen = _owners(part)
    shares = defaultdict(list)
    for (identity, _), weight in zip(dict.fromkeys(trainable + frozen), weights, strict=False):
        shares[identity].append(weight)
    return {leaf: shares[leaf.identity] for leaf in part.leaves()}


def _owners(part: Part) -> tuple[list[Any], list[Any]]:
    """(layer, place in it) for each trainable weight, and for each other one."""
    trainable: list[Any] = []
    frozen: list[Any] = []
    if part.children is None:
        for place, variable in enumerate(part.variables):
            (trainable if variable.trainable else frozen).append((part.identity, place))
    for child in part.children or ():
        more_trainable, more_frozen = _owners(child)
        trainable += more_trainable
        frozen += more_frozen
    return (trainable, frozen) if part.trainable else ([], trainable + frozen)
