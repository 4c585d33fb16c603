"""Weights in a Keras 2 zip archive, which are filed by class and by attribute, not by name."""

import io
import re
import zipfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import h5py
import keras

from edgeopt.archives import read_member
from edgeopt.errors import EdgeoptError
from edgeopt.formats.keras.legacy.parts import Part, assign, mismatch, saved_variables
from edgeopt.formats.keras.legacy.stored import WEIGHTS_MEMBER, Stored

# Nested groups, without those that hold no data.
Tree = dict[str, Any]

# The attribute under which a model's layers are filed depends on the release.
_LAYER_LISTS = ("layers", "_layer_checkpoint_dependencies", "_self_tracked_trackables")


def fill(model: Part, path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        content = io.BytesIO(read_member(archive, WEIGHTS_MEMBER))
    with h5py.File(content, "r") as file:
        _fill_part(model, _tree(file), {})


def mark_shared_layers(stored: Stored) -> None:
    """An archive's config marks each appearance of a shared layer but the first: add that mark."""
    namesakes = defaultdict(list)
    for entry, name in stored.entries():
        if isinstance(entry.get("config"), dict) and "name" in entry["config"]:
            namesakes[str(entry.get("class_name")), name].append(entry)
    for (kind, name), entries in namesakes.items():
        marks = {entry["shared_object_id"] for entry in entries if "shared_object_id" in entry}
        firsts = [entry for entry in entries if "shared_object_id" not in entry]
        if marks and firsts and kind != "InputLayer":
            if len(marks) > 1 or len(firsts) > 1:
                raise EdgeoptError(
                    f"several layers are named '{name}' and the file does not say which of them "
                    "is shared; save the model as .h5."
                )
            firsts[0]["shared_object_id"] = marks.pop()


def _tree(file: h5py.File) -> Tree:
    root: Tree = {}

    def add(path: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset):
            *groups, name = re.split(r"[/\\]", path)  # backslashes, if written on Windows
            tree = root
            for group in groups:
                tree = tree.setdefault(group, {})
            tree[name] = item

    file.visititems(add)
    return root


def _fill_part(part: Part, tree: Tree, seen: dict[object, Tree]) -> None:
    """A shared layer is filed only where it is first met; `seen` keeps it for its copies."""
    if part.children is None:
        _fill_layer(part, part.layer, seen.setdefault(part.identity, tree))
        part.filled = True
        return
    if "vars" in tree:
        raise mismatch(part, "the file has some that belong to none of its layers")
    if part.is_wrapper:
        _fill_part(part.children[0], tree.get("layer", {}), seen)
        return
    groups = _by_class(next((tree[key] for key in _LAYER_LISTS if key in tree), {}))
    for child in part.children:
        if leaves := child.weighted_leaves():
            is_new = any(leaf.identity not in seen for leaf in leaves)
            _fill_part(child, _take(groups, child.kind, child) if is_new else {}, seen)
    if any(groups.values()) and not part.pruned:
        raise mismatch(part, "the file has some for more layers")


def _fill_layer(part: Part, layer: keras.Layer, tree: Tree) -> None:
    inner_layers = []
    for attribute in tree.keys() - {"vars"}:
        held = getattr(layer, attribute, None)
        if isinstance(held, keras.Layer):
            inner = [(held, tree[attribute])]
        elif isinstance(held, list | tuple | dict):
            groups = _by_class(tree[attribute])
            members = held.values() if isinstance(held, dict) else held
            weighted = [member for member in members if getattr(member, "weights", None)]
            inner = [(member, _take(groups, type(member).__name__, part)) for member in weighted]
            if any(groups.values()):
                raise mismatch(part, f"the file has more under '{attribute}'")
        else:
            raise mismatch(part, f"it has no '{attribute}'")
        for member, subtree in inner:
            _fill_layer(part, member, subtree)
            inner_layers.append(member)
    done = {id(variable) for member in inner_layers for variable in member.weights}
    own = [variable for variable in saved_variables(layer.weights) if id(variable) not in done]
    stored = tree.get("vars", {})
    assign(part, own, [stored[key] for key in sorted(stored, key=int)])


def _by_class(tree: Tree) -> dict[str, list[Tree]]:
    """'conv2d', 'conv2d_1', ... as a stack for each class, with the first on top."""
    numbered: dict[str, dict[int, Tree]] = defaultdict(dict)
    for key, subtree in tree.items():
        kind, number = re.split(r"(?:_(\d+))?$", key, maxsplit=1)[:2]
        numbered[_squashed(kind)][int(number or 0)] = subtree
    return {
        kind: [trees[number] for number in sorted(trees, reverse=True)]
        for kind, trees in numbered.items()
    }


def _take(groups: dict[str, list[Tree]], kind: str, part: Part) -> Tree:
    stack = groups.get(_squashed(kind))
    if not stack:
        raise mismatch(part, "the file has none for it")
    return stack.pop()


def _squashed(kind: str) -> str:
    return kind.replace("_", "").lower()
