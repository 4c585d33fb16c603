"""Forward passes outside the training loop. They run eagerly, so nothing has to be compiled."""

from typing import NamedTuple

import keras
import numpy as np

from edgeopt.data.labels import UNSEEN
from edgeopt.training.network import without_softmax
from edgeopt.training.task import Part

_PREDICTION_ROWS = 2048
_STATISTICS_ROWS = 20_000
_STATISTICS_VALUES = 2**25


class Score(NamedTuple):
    loss: float
    accuracy: float


def evaluate(model: keras.Model, part: Part) -> Score:
    """Rows of a class that the model lacks count as wrong, and stay out of the loss."""
    to_logits = without_softmax(model)
    batches = np.split(part.x, range(_PREDICTION_ROWS, len(part.x), _PREDICTION_ROWS))
    logits = np.concatenate([to_logits(x, training=False) for x in batches])
    losses = keras.losses.sparse_categorical_crossentropy(
        part.y, logits, from_logits=True, ignore_class=UNSEEN
    )
    loss = np.asarray(losses)[part.y != UNSEEN].mean(dtype=np.float64)
    return Score(float(loss), float(np.mean(logits.argmax(axis=1) == part.y)))


def measure_batch_norm(model: keras.Model, x: np.ndarray) -> None:
    """Sets each BN of a chain of layers to the statistics of what reaches it from `x`.

    Keras' moving averages lag the weights, and after a short run still lean on their initial
    values: at momentum 0.99, 100 steps leave 37% of them.
    """
    widest = max(np.prod(layer.output.shape[1:]) for layer in model.layers)
    count = min(_STATISTICS_ROWS, _STATISTICS_VALUES // widest)
    flow = x[np.random.default_rng(0).permutation(len(x))[:count]]
    for layer in model.layers[1:]:
        if isinstance(layer, keras.layers.BatchNormalization):
            mean, variance = keras.ops.moments(flow, axes=list(range(len(flow.shape) - 1)))
            layer.moving_mean.assign(mean)
            layer.moving_variance.assign(variance)
        flow = layer(flow, training=False)
