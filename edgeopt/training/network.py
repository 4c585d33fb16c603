"""A recipe's network, from plain Keras layers so that the saved model opens anywhere."""

from collections.abc import Iterator

import keras
import numpy as np
from keras import layers

from edgeopt.training.recipe import Recipe
from edgeopt.training.scaling import Scaling, measure_scaling
from edgeopt.training.task import ConvPlan, Task, plan_convolutions, require_buildable

PREDICTION = "prediction"
_GAINS = {"glorot": 1.0, "he": 2.0, "lecun": 1.0}
_BN_MOMENTUM = 0.99
Layers = Iterator[keras.layers.Layer]


def network_for(recipe: Recipe, task: Task) -> keras.Model:
    """The untrained network from which `train` starts on this task."""
    return build_network(
        recipe, task.train.x, task.outputs, scaling=task.scaling, target=task.target_scaling
    )


def build_network(
    recipe: Recipe,
    x: np.ndarray,
    outputs: int,
    *,
    scaling: Scaling | None = None,
    target: Scaling | None = None,
) -> keras.Model:
    """An untrained chain of layers for raw samples like `x`. `scaling` saves measuring `x` again.

    It ends in class probabilities or, given `target`, in predictions in that target's units.
    """
    shape, scaling = x.shape[1:], scaling or measure_scaling(x)
    require_buildable(recipe, shape, scaling, outputs)
    flow = inputs = keras.Input(shape, dtype="float32", name="input")
    for layer in _Builder(recipe).chain(shape, scaling, outputs, target):
        flow = layer(flow)
    return keras.Model(inputs, flow, name=f"{recipe.activation}_bn_{recipe.bn}")


class _Builder:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        # Each layer gets a seed of its own, which leaves the caller's global random state alone.
        self._seeds = np.random.default_rng(recipe.seed)

    def chain(
        self, shape: tuple[int, ...], scaling: Scaling, outputs: int, target: Scaling | None
    ) -> Layers:
        recipe = self.recipe
        last = self._initializer() if recipe.init == "unit_normal" else None
        last = last or keras.initializers.GlorotUniform(self._seed())
        yield layers.Normalization(
            axis=None if scaling.shared else scaling.axis,
            mean=scaling.mean.tolist(),
            variance=scaling.variance.tolist(),
            name="standardise",
        )
        if recipe.conv:
            yield from self._convolutions(plan_convolutions(recipe, shape, scaling), shape)
        elif len(shape) > 1:
            yield layers.Flatten(name="flatten")
        if recipe.bn != "none" and not recipe.conv:
            yield self._batch_norm("input_bn")
        for number, units in enumerate(recipe.hidden, 1):
            dense = layers.Dense(units, name=f"dense_{number}", **self._linear_options())
            yield from self._block(dense, str(number), spatial_axes=0)
            if recipe.dropout:
                # Plain dropout would undo the mean and variance that SELU keeps.
                kind = layers.AlphaDropout if recipe.activation == "selu" else layers.Dropout
                yield kind(recipe.dropout, seed=self._seed(), name=f"dropout_{number}")
        yield layers.Dense(
            outputs, kernel_initializer=last, kernel_regularizer=self._penalty(), name="logits"
        )
        if target:
            yield layers.Rescaling(target.deviation.tolist(), target.mean.tolist(), name=PREDICTION)
        else:
            yield layers.Activation("softmax", name="probabilities")

    def _convolutions(self, plan: ConvPlan, shape: tuple[int, ...]) -> Layers:
        if plan.channels_first:
            yield layers.Permute((*range(2, len(shape) + 1), 1), name="channels_last")
        elif plan.shape != shape:
            yield layers.Reshape(plan.shape, name="unfold")
        if self.recipe.bn != "none":
            yield self._batch_norm("input_bn")
        rank = len(plan.shape) - 1
        conv = layers.Conv1D if rank == 1 else layers.Conv2D
        pool = layers.MaxPooling1D if rank == 1 else layers.MaxPooling2D
        for number, (filters, window) in enumerate(
            zip(self.recipe.conv, plan.pools, strict=True), 1
        ):
            name, options = f"conv_{number}", self._linear_options()
            linear = conv(filters, self.recipe.kernel, padding="same", name=name, **options)
            yield from self._block(linear, name, spatial_axes=rank)
            if max(window) > 1:
                yield pool(window, name=f"pool_{number}")
        yield layers.Flatten(name="flatten")

    def _block(self, linear: keras.layers.Layer, suffix: str, spatial_axes: int) -> Layers:
        yield linear
        if self.recipe.bn == "before":
            yield self._batch_norm(f"bn_{suffix}")
        yield self._activation(f"{self.recipe.activation}_{suffix}", spatial_axes)
        if self.recipe.bn == "after":
            yield self._batch_norm(f"bn_{suffix}")

    def _activation(self, name: str, spatial_axes: int) -> keras.layers.Layer:
        recipe = self.recipe
        if recipe.activation in ("leaky_relu", "rrelu"):  # the fitting loop draws RReLU's slopes
            return layers.LeakyReLU(recipe.negative_slope, name=name)
        if recipe.activation == "prelu":
            start = keras.initializers.Constant(recipe.negative_slope)
            shared = list(range(1, spatial_axes + 1)) or None
            return layers.PReLU(start, shared_axes=shared, name=name)
        if recipe.activation == "elu" and recipe.alpha != 1:
            return layers.ELU(recipe.alpha, name=name)
        return layers.Activation(recipe.activation, name=name)

    def _batch_norm(self, name: str) -> keras.layers.Layer:
        given = self.recipe.bn_momentum
        return layers.BatchNormalization(
            momentum=_BN_MOMENTUM if given is None else given, name=name
        )

    def _linear_options(self) -> dict[str, object]:
        return {
            "use_bias": self.recipe.bn != "before",  # a BN straight after would subtract it again
            "kernel_initializer": self._initializer(),
            "kernel_regularizer": self._penalty(),
        }

    def _initializer(self) -> keras.initializers.Initializer:
        family, law = self.recipe.initialiser.split("_")
        if family == "unit":
            return keras.initializers.RandomNormal(stddev=1.0, seed=self._seed())
        law = "truncated_normal" if law == "normal" else law
        return keras.initializers.VarianceScaling(
            _GAINS[family], self.recipe.fan, law, self._seed()
        )

    def _penalty(self) -> keras.regularizers.Regularizer | None:
        return keras.regularizers.L2(self.recipe.l2) if self.recipe.l2 else None

    def _seed(self) -> int:
        return int(self._seeds.integers(2**31 - 1))
