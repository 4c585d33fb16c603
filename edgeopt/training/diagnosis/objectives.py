"""The loss that a model is trained by, told from its output and its targets."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf


def scores_of(output: tf.Tensor) -> tf.Tensor:
    """An output ahead of its softmax or sigmoid, which would hide how large it has grown."""
    return getattr(output, "_keras_logits", output)


@dataclass(frozen=True)
class CrossEntropy:
    """Targets are class indices. A single score stands for the second of two classes."""

    classes: int
    from_probabilities: bool = False  # the model's softmax is its own code, so its input is hidden
    each_alone: bool = False  # every score is such a choice of two
    measure = "share of wrong classes"

    def scores(self, output: tf.Tensor) -> tf.Tensor:
        return scores_of(output)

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
    return tf.square(
        tf.reshape(scores, (len(y), -1)) - tf.cast(y.reshape(len(y), -1), scores.dtype)
    )


Objective = CrossEntropy | SquaredError
