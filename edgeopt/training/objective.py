"""The loss that training minimises, for a network from `build_network`."""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from edgeopt.training.network import PREDICTION
from edgeopt.training.scaling import Scaling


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
