"""Gives each rebuilt layer its weights, from whichever container Keras 2 kept them in."""

import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import h5py
import keras
import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph

from edgeopt.errors import EdgeoptError, explained
from edgeopt.files import read_member
from edgeopt.formats.keras.stored import WEIGHTS_MEMBER, Stored, text

# A variable's Keras 2 name, and its value: anything with a shape that NumPy can read.
NamedWeight = tuple[str, Any]
# Nested groups, without those that hold no data.
Tree = dict[str, Any]

# The attribute under which a model's layers are filed depends on the release.
_LAYER_LISTS = ("layers", "_layer_checkpoint_dependencies", "_self_tracked_trackables")
_NOT_WEIGHTS = ("states", "_states", "keras_api", "metrics", "layer_metrics", "_random_generator")


@dataclass(eq=False)
class Part:
    name: str  # as in the file
    kind: str
    layer: keras.Layer
    trainable: bool
    # Equal for the copies that stand for one layer which several nested models share.
    identity: object
    children: list[Part] | None = None  # of a model or a TimeDistributed
    pruned: bool = False  # layers that only served training were left out
    filled: bool = False

    @property
    def is_wrapper(self) -> bool:
        return self.kind == "TimeDistributed"

    @property
    def variables(self) -> list[keras.Variable]:
        """In Keras 2's order. Layers stay trainable until `finish`, so that it can be told."""
        layer = self.layer
        if self.trainable:
            return _saved_variables(layer.trainable_weights + layer.non_trainable_weights)
        return _saved_variables(layer.weights)

    def leaves(self) -> Iterator[Part]:
        if self.children is None:
            yield self
        for child in self.children or ():
            yield from child.leaves()

    def weighted_leaves(self) -> list[Part]:
        return [leaf for leaf in self.leaves() if leaf.variables]

    def finish(self) -> None:
        if self.variables and not self.filled:
            raise _mismatch(self, "the file has none for it")
        if not self.trainable:
            self.layer.trainable = False


def _saved_variables(variables: Sequence[keras.Variable]) -> list[keras.Variable]:
    """Keras 2 did not count a stateful layer's state among its weights."""
    return [variable for variable in variables if variable.name != "rnn_state"]


def _mismatch(part: Part, reason: str) -> EdgeoptError:
    return EdgeoptError(
        f"the weights of layer '{part.name}' do not fit it ({reason}); "
        "check any custom layers, or save the model again."
    )


def _readable() -> AbstractContextManager[None]:
    return explained("its weights are truncated or damaged", "copy or save it again")


def _role(name: str) -> str:
    """'block/depthwise_kernel_1:0' -> 'kernel': what both Keras versions call a variable."""
    return re.sub(r"^depthwise_|(_\d+)?(:\d+)?$", "", name.rpartition("/")[2]).lower()


def _same_roles(part: Part, weights: Sequence[NamedWeight]) -> bool:
    stored = sorted(_role(name) for name, _ in weights)
    return stored == sorted(_role(variable.name) for variable in part.variables)


def _assign_by_name(part: Part, weights: Sequence[NamedWeight]) -> None:
    """Fill one layer. Order decides only among namesakes, or if a custom layer's names differ."""
    variables = part.variables
    if _same_roles(part, weights):
        variables = sorted(variables, key=lambda variable: _role(variable.name))
        weights = sorted(weights, key=lambda weight: _role(weight[0]))
    _assign(part, variables, [value for _, value in weights])
    part.filled = True


def _assign(part: Part, variables: Sequence[keras.Variable], values: Sequence[Any]) -> None:
    wanted = [tuple(variable.shape) for variable in variables]
    found = [tuple(getattr(value, "shape", None) or ()) for value in values]
    # Checked before any is read, as a file can declare any size.
    if wanted != found and not (
        part.kind == "BatchNormalization" and _squeezed(wanted) == _squeezed(found)
    ):
        raise _mismatch(part, f"it needs shapes {wanted} and the file has {found}")
    for variable, value in zip(variables, values, strict=True):
        with _readable():
            variable.assign(np.asarray(value, dtype=variable.dtype).reshape(variable.shape))


def _squeezed(shapes: list[tuple[int, ...]]) -> list[list[int]]:
    """With virtual batches, a BN's weights have axes of length 1 that it otherwise lacks."""
    return [[size for size in shape if size != 1] for shape in shapes]


def fill(model: Part, stored: Stored) -> None:
    readers = {"hdf5": _from_hdf5, "archive": _from_archive, "savedmodel": _from_checkpoint}
    readers.get(stored.container, _from_memory)(model, stored.source)
    for leaf in model.leaves():
        leaf.finish()


def _from_hdf5(model: Part, path: Path) -> None:
    """There is one flat list for each of the outermost model's layers."""
    with h5py.File(path, "r") as file:
        with _readable():
            root = file["model_weights"]
            lists = {}
            for name in _names(root, "layer_names"):
                group = root[name]
                lists[name] = [(key, group[key]) for key in _names(group, "weight_names")]
        parts = {part.name: part for part in model.children or ()}
        for name, weights in lists.items():
            if name in parts:
                _fill_from_list(parts[name], weights)
            elif weights and not model.pruned:
                raise _mismatch(model, f"the file has more, for '{name}'")


def _names(group: h5py.Group, key: str) -> list[str]:
    """A list of names, which Keras splits into numbered attributes when it is long."""
    attrs = group.attrs
    keys = [key] if key in attrs else takewhile(attrs.__contains__, (f"{key}{n}" for n in count()))
    return [text(name) for piece in keys for name in attrs[piece]]


def _fill_from_list(part: Part, weights: list[NamedWeight]) -> None:
    if part.children is None:
        _assign_by_name(part, weights)
        return
    # The order of a nested model's list changed between releases, so names come first.
    leaves = part.weighted_leaves()
    for share_out in (_share_by_scope, _share_by_order):
        shares = share_out(part, weights)
        used = {name for leaf in leaves for name, _ in shares[leaf]}
        if len(used) == len(weights) and all(_fits(leaf, shares[leaf]) for leaf in leaves):
            for leaf in leaves:
                _assign_by_name(leaf, shares[leaf])
            return
    raise _mismatch(part, "neither their names nor their order match its layers")


def _fits(leaf: Part, weights: list[NamedWeight]) -> bool:
    if type(leaf.layer).__module__.startswith(("keras.", "edgeopt.")):
        return _same_roles(leaf, weights)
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


def _from_archive(model: Part, path: Path) -> None:
    """Weights are filed by class and by attribute there, not by name."""
    with zipfile.ZipFile(path) as archive:
        content = io.BytesIO(read_member(archive, WEIGHTS_MEMBER))
    with h5py.File(content, "r") as file:
        _fill_part(model, _tree(file), {})


def _tree(file: h5py.File) -> Tree:
    root: Tree = {}

    def add(path: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset):
            *groups, name = re.split(r"[/\\]", path)  # backslashes, if written on Windows
            tree = root
            for group in groups:
                tree = tree.setdefault(group, {})
            tree[name] = item

    with _readable():
        file.visititems(add)
    return root


def _fill_part(part: Part, tree: Tree, seen: dict[object, Tree]) -> None:
    """A shared layer is filed only where it is first met; `seen` keeps it for its copies."""
    if part.children is None:
        _fill_layer(part, part.layer, seen.setdefault(part.identity, tree))
        part.filled = True
        return
    if "vars" in tree:
        raise _mismatch(part, "the file has some that belong to none of its layers")
    if part.is_wrapper:
        _fill_part(part.children[0], tree.get("layer", {}), seen)
        return
    groups = _by_class(next((tree[key] for key in _LAYER_LISTS if key in tree), {}))
    for child in part.children:
        if leaves := child.weighted_leaves():
            is_new = any(leaf.identity not in seen for leaf in leaves)
            _fill_part(child, _take(groups, child.kind, child) if is_new else {}, seen)
    if any(groups.values()) and not part.pruned:
        raise _mismatch(part, "the file has some for more layers")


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
                raise _mismatch(part, f"the file has more under '{attribute}'")
        else:
            raise _mismatch(part, f"it has no '{attribute}'")
        for member, subtree in inner:
            _fill_layer(part, member, subtree)
            inner_layers.append(member)
    done = {id(variable) for member in inner_layers for variable in member.weights}
    own = [variable for variable in _saved_variables(layer.weights) if id(variable) not in done]
    stored = tree.get("vars", {})
    _assign(part, own, [stored.get(str(place)) for place in range(len(stored))])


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
        raise _mismatch(part, "the file has none for it")
    return stack.pop()


def _squashed(kind: str) -> str:
    return kind.replace("_", "").lower()


def _from_checkpoint(model: Part, path: Path) -> None:
    """A SavedModel's weights are read from its checkpoint: none of its graphs is run."""
    _Checkpoint(path).fill(model, 0)


@dataclass
class _Unread:
    reader: Any
    key: str
    shape: list[int]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.reader.get_tensor(self.key), dtype)


class _Checkpoint:
    def __init__(self, path: Path) -> None:
        with _readable():
            self.reader = tf.train.load_checkpoint(str(path.resolve() / "variables" / "variables"))
            self.shapes = self.reader.get_variable_to_shape_map()
            graph = self.reader.get_tensor("_CHECKPOINTABLE_OBJECT_GRAPH")
            self.nodes = TrackableObjectGraph.FromString(graph).nodes

    def fill(self, part: Part, node: int) -> None:
        links = self._links(node)
        if part.children is None:
            # `variables` has the layer's own order, but is missing if it was saved without traces.
            weights = self._weights(links.get("variables", node), set())
            is_custom = not type(part.layer).__module__.startswith("keras.")
            if is_custom and "variables" not in links and not _names_tell_apart(part, weights):
                raise _mismatch(part, "their names do not tell them apart")
            _assign_by_name(part, weights)
        elif part.is_wrapper and "layer" in links:
            self.fill(part.children[0], links["layer"])
        else:
            weighted = [child for child in part.children if child.weighted_leaves()]
            stored = sum(name.startswith("layer_with_weights-") for name in links)
            if stored < len(weighted) or (stored > len(weighted) and not part.pruned):
                raise _mismatch(part, f"the file has {stored} layers with any, not {len(weighted)}")
            for index, child in enumerate(weighted):
                self.fill(child, links[f"layer_with_weights-{index}"])

    def _links(self, node: int) -> dict[str, int]:
        return {link.local_name: link.node_id for link in self.nodes[node].children}

    def _weights(self, node: int, seen: set[int]) -> list[NamedWeight]:
        if node in seen:
            return []
        seen.add(node)
        weights: list[NamedWeight] = [
            (value.full_name, _Unread(self.reader, key, self.shapes[key]))
            for value in self.nodes[node].attributes
            if value.name == "VARIABLE_VALUE" and (key := value.checkpoint_key)
        ]
        for name, child in self._links(node).items():
            if name not in _NOT_WEIGHTS:
                weights += self._weights(child, seen)
        return weights


def _names_tell_apart(part: Part, weights: list[NamedWeight]) -> bool:
    stored = {_role(name) for name, _ in weights}
    own = {_role(variable.name) for variable in part.variables}
    return len(weights) == 1 or (stored == own and len(stored) == len(weights))


def _from_memory(part: Part, original: Any) -> None:
    if part.children is None:
        _assign_by_name(part, [(weight.name, weight) for weight in original.weights])
        return
    inner = [original.layer] if part.is_wrapper else original.layers
    by_name = {layer.name: layer for layer in inner}
    for child in part.children:
        _from_memory(child, by_name[child.name])
