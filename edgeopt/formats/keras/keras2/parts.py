"""Rebuilt layers in the order of their Keras 2 config, and giving them their weights."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from edgeopt.errors import EdgeoptError

# A variable's Keras 2 name, and its value: anything with a shape that NumPy can read.
NamedWeight = tuple[str, Any]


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
            return saved_variables(layer.trainable_weights + layer.non_trainable_weights)
        return saved_variables(layer.weights)

    def leaves(self) -> Iterator[Part]:
        if self.children is None:
            yield self
        for child in self.children or ():
            yield from child.leaves()

    def weighted_leaves(self) -> list[Part]:
        return [leaf for leaf in self.leaves() if leaf.variables]

    def finish(self) -> None:
        if self.variables and not self.filled:
            raise mismatch(self, "the file has none for it")
        if not self.trainable:
            self.layer.trainable = False


def saved_variables(variables: Sequence[keras.Variable]) -> list[keras.Variable]:
    """Keras 2 did not count a stateful layer's state among its weights."""
    return [variable for variable in variables if variable.name != "rnn_state"]


def mismatch(part: Part, reason: str) -> EdgeoptError:
    return EdgeoptError(
        f"the weights of layer '{part.name}' do not fit it ({reason}); "
        "check any custom layers, or save the model again."
    )


def role(name: str) -> str:
    """'block/depthwise_kernel_1:0' -> 'kernel': what both Keras versions call a variable."""
    return re.sub(r"^depthwise_|(_\d+)?(:\d+)?$", "", name.rpartition("/")[2]).lower()


def same_roles(part: Part, weights: Sequence[NamedWeight]) -> bool:
    stored = sorted(role(name) for name, _ in weights)
    return stored == sorted(role(variable.name) for variable in part.variables)


def assign_by_name(part: Part, weights: Sequence[NamedWeight]) -> None:
    """Fill one layer. Order decides only among namesakes, or if a custom layer's names differ."""
    variables = part.variables
    if same_roles(part, weights):
        variables = sorted(variables, key=lambda variable: role(variable.name))
        weights = sorted(weights, key=lambda weight: role(weight[0]))
    assign(part, variables, [value for _, value in weights])
    part.filled = True


def assign(part: Part, variables: Sequence[keras.Variable], values: Sequence[Any]) -> None:
    wanted = [tuple(variable.shape) for variable in variables]
    found = [tuple(value.shape) for value in values]
    # Checked before any is read, as a file can declare any size.
    if wanted != found and not (
        part.kind == "BatchNormalization" and _squeezed(wanted) == _squeezed(found)
    ):
        raise mismatch(part, f"it needs shapes {wanted} and the file has {found}")
    for variable, value in zip(variables, values, strict=True):
        variable.assign(np.asarray(value, dtype=variable.dtype).reshape(variable.shape))


def _squeezed(shapes: list[tuple[int, ...]]) -> list[list[int]]:
    """With virtual batches, a BN's weights have axes of length 1 that it otherwise lacks."""
    return [[size for size in shape if size != 1] for shape in shapes]
