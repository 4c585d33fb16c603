"""The training loop. Many steps run inside one compiled call, which spares Python's overhead."""

import math
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from edgeopt.errors import EdgeoptError
from edgeopt.progress import Advance
from edgeopt.training.inference import evaluate, measure_batch_norm
from edgeopt.training.network import without_softmax
from edgeopt.training.recipe import Recipe
from edgeopt.training.task import Part

_STEPS_PER_CALL = 128
_ROWS_PER_CALL = 8192
# XLA saves about a third of each step, but takes as long to compile as several thousand steps.
_XLA_FROM_STEPS = 5000
# A loss can explode and stay finite. Both limits are multiples of the untrained network's loss;
# the first is loose because healthy runs can spike early and recover.
_RUNNING_LOSS_LIMIT = 20
_FINAL_LOSS_LIMIT = 2


class DivergedError(EdgeoptError):
    """Training blew up."""


class Epoch(NamedTuple):
    loss: float
    seconds: float


def fit(model: keras.Model, train: Part, recipe: Recipe, advance: Advance) -> list[Epoch]:
    """Trains `model` in place. `advance` is told of progress in rows."""
    batch_size = min(recipe.batch_size, len(train.x))
    steps = math.ceil(len(train.x) / batch_size)
    steps_per_call = max(1, min(steps, _STEPS_PER_CALL, _ROWS_PER_CALL // batch_size))
    xla = steps * recipe.epochs >= _XLA_FROM_STEPS
    run_steps = _compile_steps(model, _optimizer(recipe), (steps_per_call, batch_size), xla)
    shuffler = np.random.default_rng(recipe.seed)
    history: list[Epoch] = []
    untrained = 0.0
    for epoch in range(1, recipe.epochs + 1):
        start, total, done = time.perf_counter(), 0.0, 0
        order = shuffler.permutation(len(train.x))
        for rows, count in epoch_calls(order, batch_size, steps_per_call):
            arguments = map(tf.constant, (train.x[rows], train.y[rows], count))
            losses = run_steps(*arguments).numpy()[:count]
            untrained = untrained or max(float(losses[0]), math.log(model.output_shape[-1]))
            new_rows = min(count * batch_size, len(order) - done * batch_size)
            total, done = total + float(losses.sum(dtype=np.float64)), done + count
            _stop_if_diverged(total / done, _RUNNING_LOSS_LIMIT * untrained, recipe, epoch)
            advance(new_rows, f"epoch {epoch}/{recipe.epochs}, loss {total / done:.3f}")
        history.append(Epoch(total / steps, time.perf_counter() - start))
    if recipe.bn != "none":
        measure_batch_norm(model, train.x)
    # Each loss above was taken ahead of its update, so the last update is still unchecked.
    sample = order[:_ROWS_PER_CALL]
    final = evaluate(model, Part(train.x[sample], train.y[sample]))
    _stop_if_diverged(final.loss, _FINAL_LOSS_LIMIT * untrained, recipe, recipe.epochs)
    return history


def epoch_calls(
    order: np.ndarray, batch_size: int, steps_per_call: int
) -> Iterator[tuple[np.ndarray, int]]:
    """Row numbers for each call, as (step, row), and how many of those steps to run.

    Every call has one shape, so it compiles once. The last batch is filled up from the start of
    `order`: no sample is dropped, and BN never sees a batch of one.
    """
    steps = math.ceil(len(order) / batch_size)
    calls = np.resize(order, (math.ceil(steps / steps_per_call), steps_per_call, batch_size))
    for number, rows in enumerate(calls):
        yield rows, min(steps_per_call, steps - number * steps_per_call)


def _optimizer(recipe: Recipe) -> keras.optimizers.Optimizer:
    if recipe.optimizer == "adam":
        return keras.optimizers.Adam(recipe.learning_rate)
    momentum = 0.9 if recipe.optimizer == "momentum" else 0.0
    return keras.optimizers.SGD(recipe.learning_rate, momentum)


def _compile_steps(
    model: keras.Model,
    optimizer: keras.optimizers.Optimizer,
    call_shape: tuple[int, int],
    xla: bool,
) -> Callable[..., tf.Tensor]:
    to_logits = without_softmax(model)
    weights = model.trainable_variables
    optimizer.build(weights)

    def run_steps(x: tf.Tensor, y: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
        def step(index: tf.Tensor, losses: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            with tf.GradientTape() as tape:
                logits = to_logits(x[index], training=True)
                each = tf.nn.sparse_softmax_cross_entropy_with_logits(y[index], logits)
                loss = tf.reduce_mean(each)
            optimizer.apply(tape.gradient(loss, weights))
            return index + 1, tf.tensor_scatter_nd_update(losses, [[index]], [loss])

        return tf.while_loop(lambda index, _: index < count, step, (0, tf.zeros(x.shape[0])))[1]

    return tf.function(run_steps, jit_compile=xla, autograph=False).get_concrete_function(
        tf.TensorSpec((*call_shape, *model.input_shape[1:]), tf.float32),
        tf.TensorSpec(call_shape, tf.int64),
        tf.TensorSpec((), tf.int32),
    )


def _stop_if_diverged(loss: float, ceiling: float, recipe: Recipe, epoch: int) -> None:
    if math.isfinite(loss) and loss <= ceiling:
        return
    steadier = ", or add --bn before" if recipe.bn == "none" and recipe.activation != "selu" else ""
    raise DivergedError(
        f"training diverged in epoch {epoch}: the loss reached {loss:.3g}. Nothing was written; "
        f"lower --lr (now {recipe.learning_rate:g}) tenfold or more{steadier}."
    )
