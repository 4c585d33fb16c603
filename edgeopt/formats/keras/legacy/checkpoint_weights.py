"""Weights in a Keras 2 SavedModel, read from its checkpoint: none of its graphs is run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph

from edgeopt.formats.keras.legacy.parts import NamedWeight, Part, assign_by_name, mismatch, role

_NOT_WEIGHTS = ("states", "_states", "keras_api", "metrics", "layer_metrics", "_random_generator")


def fill(model: Part, path: Path) -> None:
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
                raise mismatch(part, "their names do not tell them apart")
            assign_by_name(part, weights)
        elif part.is_wrapper:
            self.fill(part.children[0], links["layer"])
        else:
            weighted = [child for child in part.children if child.weighted_leaves()]
            stored = sum(name.startswith("layer_with_weights-") for name in links)
            if stored < len(weighted) or (stored > len(weighted) and not part.pruned):
                raise mismatch(part, f"the file has {stored} layers with any, not {len(weighted)}")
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
    stored = {role(name) for name, _ in weights}
    own = {role(variable.name) for variable in part.variables}
    return len(weights) == 1 or (stored == own and len(stored) == len(weights))
