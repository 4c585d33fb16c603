"""A recipe's network, from plain Keras layers so that the saved model opens anywhere."""

from collections.abc import Iterator

import keras
import numpy as np
from keras import layers

from edgeopt.training.recipe import Recipe
from edgeopt.training.scaling import Scaling, measure_scaling

LEAKY_SLOPE = 0.01
_LOGITS = "logits"


def build_network(
    recipe: Recipe, x: np.ndarray, outputs: int, *, scaling: Scaling | None = None
) -> keras.Model:
    """An untrained classifier for raw samples like `x`. `scaling` saves measuring `x` again."""
    flow = inputs = keras.Input(x.shape[1:], dtype="float32", name="input")
    for layer in _layers(recipe, scaling or measure_scaling(x), x.ndim > 2, outputs):
        flow = layer(flow)
    return keras.Model(inputs, flow, name=f"{recipe.activation}_bn_{recipe.bn}")


def without_softmax(model: keras.Model) -> keras.Model:
    """The same layers up to the logits: a saturated softmax hides how large a loss has grown."""
    return keras.Model(model.input, model.get_layer(_LOGITS).output)


def _layers(
    recipe: Recipe, scaling: Scaling, flatten: bool, outputs: int
) -> Iterator[keras.layers.Layer]:
    # Each layer gets a seed of its own, which leaves the caller's global random state alone.
    seeds = np.random.default_rng(recipe.seed).integers(2**31 - 1, size=len(recipe.hidden) + 1)
    initializers = keras.initializers
    initializer = initializers.LecunNormal if recipe.activation == "selu" else initializers.HeNormal

    yield layers.Normalization(
        axis=None if scaling.shared else -1,
        mean=scaling.mean.tolist(),
        variance=scaling.variance.tolist(),
        name="standardise",
    )
    if flatten:
        yield layers.Flatten(name="flatten")
    if recipe.bn != "none":
        yield layers.BatchNormalization(name="input_bn")
    for number, units in enumerate(recipe.hidden, 1):
        yield layers.Dense(
            units,
            use_bias=recipe.bn != "before",  # a BN straight after it would subtract the bias again
            kernel_initializer=initializer(int(seeds[number])),
            name=f"dense_{number}",
        )
        if recipe.bn == "before":
            yield layers.BatchNormalization(name=f"bn_{number}")
        yield _activation(recipe.activation, f"{recipe.activation}_{number}")
        if recipe.bn == "after":
            yield layers.BatchNormalization(name=f"bn_{number}")
    glorot = initializers.GlorotUniform(int(seeds[0]))
    yield layers.Dense(outputs, kernel_initializer=glorot, name=_LOGITS)
    yield layers.Activation("softmax", name="probabilities")


def _activation(kind: str, name: str) -> keras.layers.Layer:
    if kind == "leaky_relu":
        return layers.LeakyReLU(LEAKY_SLOPE, name=name)
    return layers.Activation(kind, name=name)
