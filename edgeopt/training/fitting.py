"""The training loop: steps, epochs, validation, early stopping and the watch for divergence.

Many steps run inside one compiled call, which spares Python's overhead.
"""

import math
import time
from collections.abc import Callable, Iterator

import keras
import numpy as np
import tensorflow as tf

from edgeopt.errors import EdgeoptError
from edgeopt.progress import Advance
from edgeopt.training.checkpoint import Checkpoint, State
from edgeopt.training.objective import (
    STATISTICS_ROWS,
    evaluate,
    guessing_loss,
    measure_batch_norm,
    row_losses,
    worst_guessing_loss,
)
from edgeopt.training.recipe import DEFAULT_SLOPES, RRELU_RANGE, Recipe
from edgeopt.training.result import Epoch, best_epoch
from edgeopt.training.task import Part

_STEPS_PER_CALL = 128
_ROWS_PER_CALL = 8192
_VALUES_PER_CALL = 2**24
_CURVE_ROWS = 2048
# XLA saves about a third of each step, but takes as long to compile as several thousand steps.
_XLA_FROM_STEPS = 5000
# A loss can explode and stay finite. Both limits are multiples of the untrained network's loss;
# the first is loose because healthy runs can spike early and recover.
_RUNNING_LOSS_LIMIT = 20
_FINAL_LOSS_LIMIT = 2


class DivergedError(EdgeoptError):
    """Training blew up."""


def fit(
    model: keras.Model,
    train: Part,
    recipe: Recipe,
    advance: Advance,
    validation: Part | None = None,
    checkpoint: Checkpoint | None = None,
) -> list[Epoch]:
    """Trains `model` in place. `advance` is told of progress in rows."""
    run = _Run(model, train, recipe, advance)
    if checkpoint and (saved := checkpoint.load()):
        run.restore(saved)
    while not run.finished:
        run.epoch(validation)
        if checkpoint and not run.finished and checkpoint.due:
            checkpoint.save(run.state())
    run.finish()
    return run.history


class _Run:
    def __init__(self, model: keras.Model, train: Part, recipe: Recipe, advance: Advance) -> None:
        self.model, self.train, self.recipe, self.advance = model, train, recipe, advance
        self.batch_size = min(recipe.batch_size, len(train.x))
        steps = math.ceil(len(train.x) / self.batch_size)
        rows = min(_ROWS_PER_CALL, _VALUES_PER_CALL // train.x[0].size)
        self.steps_per_call = max(1, min(steps, _STEPS_PER_CALL, rows // self.batch_size))
        # XLA's convolutions are slower than TensorFlow's own on a CPU.
        xla = steps * recipe.epochs >= _XLA_FROM_STEPS and not recipe.conv
        optimizer = make_optimizer(recipe, steps * recipe.epochs)
        call_shape = self.steps_per_call, self.batch_size
        self.run_steps = compile_steps(model, recipe, optimizer, train, call_shape, xla)
        self.variables = [*model.variables, *optimizer.variables]  # with dropout's random state
        self.shuffler = np.random.default_rng(recipe.seed)
        self.sample = train.rows(np.random.default_rng(0).permutation(len(train.x))[:_CURVE_ROWS])
        self.outlier = worst_guessing_loss(model, train.y)
        self.history: list[Epoch] = []
        self.best_weights: list[np.ndarray] = []
        self.untrained_loss = 0.0

    @property
    def finished(self) -> bool:
        done, patience = len(self.history), self.recipe.early_stopping
        stalled = bool(self.best_weights) and done - best_epoch(self.history) >= patience
        return done == self.recipe.epochs or stalled

    def epoch(self, validation: Part | None) -> None:
        recipe, model = self.recipe, self.model
        start, number = time.perf_counter(), len(self.history) + 1
        loss = self._pass_over_rows(number)
        if recipe.bn != "none" and recipe.bn_momentum is None:
            rows = STATISTICS_ROWS if number == recipe.epochs else _CURVE_ROWS
            measure_batch_norm(model, self.train.x, rows)
        seen = evaluate(model, self.sample)
        held_out = evaluate(model, validation) if validation else (math.nan, math.nan)
        self.history.append(Epoch(loss, time.perf_counter() - start, *seen, *held_out))
        if recipe.early_stopping and validation and best_epoch(self.history) == number:
            self.best_weights = model.get_weights()

    def finish(self) -> None:
        kept = best_epoch(self.history) if self.best_weights else len(self.history)
        if self.best_weights:
            self.model.set_weights(self.best_weights)
        # Each running loss was taken ahead of its update, so the last update is still unchecked.
        # Moving averages that the recipe asked for may lag without anything being wrong.
        lagging = self.recipe.bn_momentum is not None
        limit = _RUNNING_LOSS_LIMIT if lagging else _FINAL_LOSS_LIMIT
        self._stop_if_diverged(self.history[kept - 1].train_loss, limit, len(self.sample.x), kept)

    def state(self) -> State:
        values = [variable.numpy() for variable in self.variables]
        shuffler = dict(self.shuffler.bit_generator.state)
        return State(values, self.best_weights, self.history, shuffler, self.untrained_loss)

    def restore(self, state: State) -> None:
        for variable, value in zip(self.variables, state.variables, strict=True):
            variable.assign(value)
        self.shuffler.bit_generator.state = state.shuffler
        self.history, self.best_weights = state.history, state.best_weights
        self.untrained_loss = state.untrained_loss
        self.advance(len(self.history) * len(self.train.x), "resuming")

    def _pass_over_rows(self, number: int) -> float:
        train, total, done = self.train, 0.0, 0
        order = self.shuffler.permutation(len(train.x))
        for rows, count in epoch_calls(order, self.batch_size, self.steps_per_call):
            losses = self.run_steps(*map(tf.constant, (*train.rows(rows), count))).numpy()[:count]
            if not self.untrained_loss:
                self.untrained_loss = max(float(losses[0]), guessing_loss(self.model))
            new_rows = min(count * self.batch_size, len(order) - done * self.batch_size)
            total, done = total + float(losses.sum(dtype=np.float64)), done + count
            mean = total / done
            self._stop_if_diverged(mean, _RUNNING_LOSS_LIMIT, done * self.batch_size, number)
            self.advance(new_rows, f"epoch {number}/{self.recipe.epochs}, loss {mean:.3f}")
        return total / done

    def _stop_if_diverged(self, loss: float, limit: float, rows: int, epoch: int) -> None:
        if math.isfinite(loss) and loss <= limit * (self.untrained_loss + self.outlier / rows):
            return
        recipe = self.recipe
        unsteady = recipe.bn == "none" and recipe.activation != "selu"
        more = ", or add --bn before" if unsteady else ""
        raise DivergedError(
            f"training diverged in epoch {epoch}: the loss reached {loss:.3g}. Nothing was "
            f"written; lower --lr (now {recipe.learning_rate:g}) tenfold or more{more}."
        )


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
