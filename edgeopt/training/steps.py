"""Gradient steps. Many run inside one compiled call, which spares Python's overhead."""

from collections.abc import Callable

import keras
import tensorflow as tf

from edgeopt.training.objective import row_losses
from edgeopt.training.recipe import DEFAULT_SLOPES, RRELU_RANGE, Recipe
from edgeopt.training.task import Part


def make_optimizer(recipe: Recipe, total_steps: int) -> keras.optimizers.Optimizer:
    rate = recipe.learning_rate
    if recipe.schedule == "cosine":
        rate = keras.optimizers.schedules.CosineDecay(rate, total_steps)
    # One norm over all the gradients: clipping each layer's alone would turn the whole.
    clipping = {"clipvalue": recipe.clip_value, "global_clipnorm": recipe.clip_norm}
    if recipe.optimizer == "adam":
        return keras.optimizers.Adam(rate, **clipping)
    return keras.optimizers.SGD(rate, 0.9 if recipe.optimizer == "momentum" else 0.0, **clipping)


def training_logits(model: keras.Model, recipe: Recipe, x: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
    """The forward pass of training. RReLU's slopes follow from the seed and the step's number."""
    low, high = (end * recipe.negative_slope / DEFAULT_SLOPES["rrelu"] for end in RRELU_RANGE)
    for place, layer in enumerate(model.layers[1:-1]):
        if recipe.activation == "rrelu" and isinstance(layer, keras.layers.LeakyReLU):
            key = tf.constant(recipe.seed * len(model.layers) + place, tf.int64)
            seed = tf.stack([key, tf.cast(step, tf.int64)])
            x = tf.where(x < 0, x * tf.random.stateless_uniform(tf.shape(x), seed, low, high), x)
        else:
            x = layer(x, training=True)
    return x


def compile_steps(
    model: keras.Model,
    recipe: Recipe,
    optimizer: keras.optimizers.Optimizer,
    like: Part,
    call_shape: tuple[int, int],
    xla: bool,
) -> Callable[..., tf.Tensor]:
    """A function of (x, y, count) that runs `count` steps, and gives their losses without L2."""
    weights = model.trainable_variables
    optimizer.build(weights)

    def run_steps(x: tf.Tensor, y: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
        def step(index: tf.Tensor, losses: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            with tf.GradientTape() as tape:
                logits = training_logits(model, recipe, x[index], optimizer.iterations)
                loss = tf.reduce_mean(row_losses(model, y[index], logits))
                penalised = tf.add_n([loss, *model.losses])
            optimizer.apply(tape.gradient(penalised, weights))
            return index + 1, tf.tensor_scatter_nd_update(losses, [[index]], [loss])

        return tf.while_loop(lambda index, _: index < count, step, (0, tf.zeros(x.shape[0])))[1]

    return tf.function(run_steps, jit_compile=xla, autograph=False).get_concrete_function(
        *(tf.TensorSpec((*call_shape, *each.shape[1:]), each.dtype) for each in like),
        tf.TensorSpec((), tf.int32),
    )
