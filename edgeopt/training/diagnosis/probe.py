"""A model, its loss and one batch, run as a training step would but leaving the model unchanged."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from edgeopt.formats.keras.internals import Copies, all_layers, graph_of, logits_of


@dataclass(frozen=True)
class CrossEntropy:
    """Targets are class indices. A single score stands for the second of two classes."""

    classes: int
    from_probabilities: bool = False  # the model's softmax is its own code, so its input is hidden
    each_alone: bool = False  # every score is such a choice of two
    measure = "share of wrong classes"

    def scores(self, output: tf.Tensor) -> tf.Tensor:
        return logits_of(output)

    def loss(self, scores: tf.Tensor, y: np.ndarray) -> tf.Tensor:
        wanted = tf.one_hot(y.astype(np.int64), self.classes, dtype=scores.dtype)
        # Spelt out, as TensorFlow's fused op is not differentiable twice in every version.
        return -tf.reduce_mean(tf.reduce_sum(wanted * tf.nn.log_softmax(self._logits(scores)), -1))

    def guessing_loss(self, y: np.ndarray) -> float:
        shares = np.unique(y, return_counts=True)[1] / y.size
        return float(-shares @ np.log(shares) or np.log(self.classes))

    def errors(self, scores: tf.Tensor, y: np.ndarray) -> np.ndarray:
        wrong = np.argmax(self._logits(scores), -1) != y
        return wrong.reshape(len(y), -1).mean(1)

    def _logits(self, scores: tf.Tensor) -> tf.Tensor:
        if self.from_probabilities:
            return tf.math.log(scores + 1e-30)
        if self.each_alone:
            scores = scores[..., None]
        return tf.concat([tf.zeros_like(scores), scores], -1) if scores.shape[-1] == 1 else scores


@dataclass(frozen=True, eq=False)
class SquaredError:
    """`variance` is each target's, and `unit` what the loss divides its squared error by."""

    variance: Any
    unit: Any = 1.0
    measure = "squared error over the targets' variance"

    def scores(self, output: tf.Tensor) -> tf.Tensor:
        return output

    def loss(self, scores: tf.Tensor, y: np.ndarray) -> tf.Tensor:
        return tf.reduce_mean(_squares(scores, y) / np.asarray(self.unit))

    def guessing_loss(self, y: np.ndarray) -> float:
        return float(np.mean(self.variance / self.unit))

    def errors(self, scores: tf.Tensor, y: np.ndarray) -> np.ndarray:
        return np.mean(np.asarray(_squares(scores, y), np.float64) / self.variance, 1)


def _squares(scores: tf.Tensor, y: np.ndarray) -> tf.Tensor:
    targets = tf.cast(y.reshape(len(y), -1), scores.dtype)
    return tf.square(tf.reshape(scores, (len(y), -1)) - targets)


Objective = CrossEntropy | SquaredError


class Unmeasurable(Exception):
    """A measurement that this network does not allow. The message says why."""


def run_model(model: keras.Model, inputs: Sequence[Any]) -> tf.Tensor:
    """The first output, in inference mode."""
    tensors = [tf.convert_to_tensor(each) for each in inputs]
    nesting = graph_of(model).input if isinstance(graph_of(model), keras.Function) else None
    packed = tensors[0] if nesting is None else keras.tree.pack_sequence_as(nesting, tensors)
    return keras.tree.flatten(model(packed, training=False))[0]


@dataclass(frozen=True, eq=False)
class Probe:
    model: keras.Model
    inputs: Sequence[np.ndarray]
    targets: np.ndarray
    objective: Objective

    def copied(self, copies: Copies) -> Probe:
        """On a copy of the model whose BN uses the batch's statistics, as in training."""
        for layer in all_layers(self.model):
            if isinstance(layer, keras.layers.BatchNormalization):
                copies(layer, call=partial(_in_training, copies(layer).call))
        return replace(self, model=copies(self.model))

    @property
    def weights(self) -> list[tf.Variable]:
        return [weight.value for weight in self.model.trainable_variables]

    def first(self, rows: int) -> Probe:
        return replace(self, inputs=[x[:rows] for x in self.inputs], targets=self.targets[:rows])

    def scores(self, inputs: Sequence[Any]) -> tf.Tensor:
        scores = self.objective.scores(run_model(self.model, inputs))
        return scores if scores.dtype == tf.float64 else tf.cast(scores, tf.float32)

    def loss(self) -> tf.Tensor:
        """Dropout is off, so the loss repeats. No moving average, or other state, is written."""
        with keras.StatelessScope():
            return self.objective.loss(self.scores(self.inputs), self.targets)

    def loss_and_gradients(self) -> tuple[tf.Tensor, list[tf.Tensor]]:
        with tf.GradientTape() as tape:
            loss = self.loss()
        return loss, dense_gradients(tape, loss, self.weights)


def dense_gradients(tape: tf.GradientTape, of: Any, by: Any, **options: Any) -> list[tf.Tensor]:
    """Zeros where there is no path, and an embedding's slices filled out."""
    gradients = tape.gradient(of, by, unconnected_gradients="zero", **options)
    return [tf.convert_to_tensor(gradient) for gradient in gradients]


def _in_training(call: Any, *args: Any, **kwargs: Any) -> Any:
    return call(*args, **kwargs | {"training": True})
