"""A model and one batch, run as a training step would run them but leaving the model unchanged."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from unittest.mock import patch

import keras
import numpy as np
import tensorflow as tf

from edgeopt.training.diagnosis.objectives import Objective


class Unmeasurable(Exception):
    """A measurement that this network does not allow. The message says why."""


def overriding(owner: Any, **attributes: Any) -> Any:
    """A context that goes through the instance's dict, as Keras tracks what is set on a layer."""
    return patch.dict(vars(owner), attributes)


def run_model(model: keras.Model, inputs: Sequence[Any]) -> tf.Tensor:
    """The first output, in inference mode."""
    tensors = [tf.convert_to_tensor(each) for each in inputs]
    nesting = getattr(getattr(model, "_functional", model), "_inputs_struct", None)
    packed = tensors[0] if nesting is None else keras.tree.pack_sequence_as(nesting, tensors)
    return keras.tree.flatten(model(packed, training=False))[0]


@dataclass(frozen=True, eq=False)
class Probe:
    model: keras.Model
    inputs: Sequence[np.ndarray]
    targets: np.ndarray
    objective: Objective

    @property
    def weights(self) -> list[tf.Variable]:
        return [weight.value for weight in self.model.trainable_variables]

    def first(self, rows: int) -> Probe:
        return replace(self, inputs=[x[:rows] for x in self.inputs], targets=self.targets[:rows])

    def scores(self, inputs: Sequence[Any]) -> tf.Tensor:
        scores = self.objective.scores(run_model(self.model, inputs))
        return scores if scores.dtype == tf.float64 else tf.cast(scores, tf.float32)

    def loss(self) -> tf.Tensor:
        """BN uses the batch's statistics, as in training. Dropout is off, so the loss repeats."""
        with _batch_statistics(self.model):
            return self.objective.loss(self.scores(self.inputs), self.targets)

    def loss_and_gradients(self) -> tuple[tf.Tensor, list[tf.Tensor]]:
        with tf.GradientTape() as tape:
            loss = self.loss()
        return loss, dense_gradients(tape, loss, self.weights)


def dense_gradients(tape: tf.GradientTape, of: Any, by: Any, **options: Any) -> list[tf.Tensor]:
    """Zeros where there is no path, and an embedding's slices filled out."""
    gradients = tape.gradient(of, by, unconnected_gradients="zero", **options)
    return [tf.convert_to_tensor(gradient) for gradient in gradients]


@contextmanager
def _batch_statistics(model: keras.Model) -> Iterator[None]:
    with ExitStack() as stack:
        for layer in model._flatten_layers():
            if isinstance(layer, keras.layers.BatchNormalization):
                stack.enter_context(overriding(layer, call=partial(_in_training, layer.call)))
        # Keeps the moving averages, and any other state, from being written.
        stack.enter_context(keras.StatelessScope())
        yield


def _in_training(call: Any, *args: Any, **kwargs: Any) -> Any:
    return call(*args, **kwargs | {"training": True})
