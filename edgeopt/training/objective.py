"""The loss that training minimises, and forward passes outside its loop, which run eagerly."""

import math
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from edgeopt.data.labels import UNSEEN
from edgeopt.training.network import PREDICTION
from edgeopt.training.scaling import Scaling
from edgeopt.training.task import Part

STATISTICS_ROWS = 20_000
_PREDICTION_ROWS = 2048
_LAYER_VALUES = 2**25


def target_scaling(model: keras.Model) -> Scaling | None:
    """What turns a regression's logits into predictions. A classifier has none."""
    last = model.layers[-1]
    if last.name != PREDICTION:
        return None
    return Scaling(np.array(last.offset), np.square(last.scale), ())


def row_losses(model: keras.Model, y: Any, logits: Any) -> tf.Tensor:
    """Cross-entropy; or squared error in deviations of the target, so that units do not matter."""
    if scaling := target_scaling(model):
        wanted = (y - np.float32(scaling.mean)) / np.float32(scaling.deviation)
        return tf.reduce_mean(tf.square(logits - wanted), axis=-1)
    return tf.nn.sparse_softmax_cross_entropy_with_logits(y, logits)


def guessing_loss(model: keras.Model) -> float:
    return 1.0 if target_scaling(model) else math.log(model.output_shape[-1])


def worst_guessing_loss(model: keras.Model, y: np.ndarray) -> float:
    """What one outlying target can add to a sum of losses in a healthy run."""
    if not target_scaling(model):
        return 0.0
    return float(np.max(row_losses(model, y, np.zeros_like(y))))


class Score(NamedTuple):
    """`metric` is the accuracy, or the RMSE in the target's own units."""

    loss: float
    metric: float


def evaluate(model: keras.Model, part: Part) -> Score:
    """Rows of a class that the model lacks count as wrong, and stay out of the loss."""
    step = min(_PREDICTION_ROWS, _rows_that_fit(model))
    batches = np.split(part.x, range(step, len(part.x), step))
    logits = np.concatenate([_logits(model, x) for x in batches])
    if scaling := target_scaling(model):
        errors = logits.astype(np.float64) * scaling.deviation + scaling.mean - part.y
        known, metric = np.ones(len(logits), bool), math.sqrt(np.square(errors).mean())
    else:
        known, metric = part.y != UNSEEN, float(np.mean(logits.argmax(axis=1) == part.y))
    losses = np.asarray(row_losses(model, part.y[known], logits[known]))
    return Score(float(losses.mean(dtype=np.float64)), metric)


def _logits(model: keras.Model, x: np.ndarray) -> np.ndarray:
    """Without the last layer: a saturated softmax hides how large a loss has grown."""
    flow = keras.ops.convert_to_tensor(x)
    for layer in model.layers[1:-1]:
        flow = layer(flow, training=False)
    return np.asarray(flow)


def _rows_that_fit(model: keras.Model) -> int:
    widest = max(math.prod(layer.output.shape[1:]) for layer in model.layers)
    return max(2, _LAYER_VALUES // widest)


def measure_batch_norm(model: keras.Model, x: np.ndarray, rows: int = STATISTICS_ROWS) -> None:
    """Sets each BN of a chain of layers to the statistics of what reaches it from `x`.

    Keras' moving averages lag the weights, and after a short run still lean on their initial
    values: at momentum 0.99, 100 steps leave 37% of them.
    """
    count = min(rows, _rows_that_fit(model))
    flow = x[np.random.default_rng(0).permutation(len(x))[:count]]
    for layer in model.layers[1:]:
        if isinstance(layer, keras.layers.BatchNormalization):
            mean, variance = keras.ops.moments(flow, axes=list(range(len(flow.shape) - 1)))
            layer.moving_mean.assign(mean)
            layer.moving_variance.assign(variance)
        flow = layer(flow, training=False)
