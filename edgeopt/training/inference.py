"""Forward passes outside the training loop. They run eagerly, so nothing has to be compiled."""

import math
from typing import NamedTuple

import keras
import numpy as np

from edgeopt.data.labels import UNSEEN
from edgeopt.training.objective import row_losses, target_scaling
from edgeopt.training.task import Part

STATISTICS_ROWS = 20_000
_PREDICTION_ROWS = 2048
_LAYER_VALUES = 2**25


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
