"""Tests the usual advice on training deep networks: `python -m benchmarks.usual_claims`.

It prints what it finds, whether or not that agrees. docs/study.md has the method and the figures.
"""

import math
from dataclasses import replace
from functools import cache
from itertools import pairwise
from statistics import fmean, stdev

import keras
import numpy as np
import tensorflow as tf

from edgeopt.data.loading import load_data
from edgeopt.training.diagnosis.subjects import task_subject
from edgeopt.training.fitting import DivergedError, make_optimizer
from edgeopt.training.network import network_for
from edgeopt.training.objective import evaluate
from edgeopt.training.recipe import Recipe
from edgeopt.training.result import TrainResult
from edgeopt.training.run import train_task
from edgeopt.training.task import Task, load_task

SEEDS = (0, 1, 2)
DEEP = Recipe(hidden="100x10", activation="relu", bn="none", optimizer="sgd", epochs=6)
CLAIMED_RANKING = ("selu", "elu", "leaky_relu", "relu", "tanh", "sigmoid")
RANKING_RATES = (0.003, 0.01, 0.03, 0.1)
BN_RATES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
TRAINED, GOAL = 0.6, 0.75  # accuracies: a run that works at all, and one that has arrived
DESCENT_STEPS, PASSES_PER_STEP = 200, 3  # a backward pass costs about two forward ones


@cache
def fashion() -> Task:
    data = load_data("fashion-mnist")
    rows = {"x_train": data.x_train[:4000], "y_train": data.y_train[:4000]}
    return load_task(DEEP, rows | {"x_test": data.x_test[:2000], "y_test": data.y_test[:2000]})


@cache
def trained(recipe: Recipe) -> TrainResult | None:
    try:
        return train_task(recipe, fashion())
    except DivergedError:
        return None


def over_seeds(recipe: Recipe) -> list[TrainResult | None]:
    return [trained(replace(recipe, seed=seed)) for seed in SEEDS]


def accuracies(runs: list[TrainResult | None]) -> list[float]:
    """A run that diverged counts as guessing."""
    return [run.test_metric if run else 1 / fashion().outputs for run in runs]


def spread(shares: list[float]) -> str:
    return f"{fmean(shares):.1%} ±{100 * stdev(shares):.1f}"


def activations() -> None:
    print(f"Claim: {' > '.join(CLAIMED_RANKING)}")
    scores = {}
    for activation in CLAIMED_RANKING:
        recipes = [replace(DEEP, activation=activation, lr=rate) for rate in RANKING_RATES]
        best = max(recipes, key=lambda each: getattr(trained(each), "validation_metric", 0))
        scores[activation] = accuracies(over_seeds(best))
        print(f"  {activation:11} lr {best.lr:<6} {spread(scores[activation])}")
    for better, worse in pairwise(CLAIMED_RANKING):
        gaps = np.subtract(scores[better], scores[worse])
        print(f"  {better} beats {worse} with {(gaps > 0).sum()} of {len(SEEDS)} seeds")


def batch_norm() -> None:
    print("Claim: BN allows larger learning rates, and needs fewer steps")
    steps_per_epoch = math.ceil(len(fashion().train.x) / DEEP.batch_size)
    for bn in "none", "before":
        usable = 0.0
        for rate in BN_RATES:
            runs = over_seeds(replace(DEEP, bn=bn, lr=rate))
            steps = [steps_per_epoch * epochs_to_goal(run) for run in runs]
            arrival = f"median steps to {GOAL:.0%}: {np.median(steps):g}"
            print(f"  bn {bn:6} lr {rate:<5} {spread(accuracies(runs)):12} {arrival}")
            usable = rate if min(accuracies(runs)) >= TRAINED else usable
        print(f"  bn {bn}: the largest rate at which every seed reaches {TRAINED:.0%} is {usable}")


def epochs_to_goal(run: TrainResult | None) -> float:
    history = enumerate(run.history if run else (), 1)
    return next((number for number, epoch in history if epoch.validation_metric >= GOAL), math.inf)


def clipping() -> None:
    print("Claim: clipping by norm keeps the gradient's direction, and clipping by value does not")
    exploding = replace(DEEP, init="unit_normal", lr=1.0)
    optimizers = {
        "--clip-norm 1": lambda: make_optimizer(replace(exploding, clip_norm=1.0), 1),
        "--clip-value 1": lambda: make_optimizer(replace(exploding, clip_value=1.0), 1),
        "Keras' clipnorm=1, by array": lambda: keras.optimizers.SGD(1.0, clipnorm=1.0),
    }
    probes = [
        task_subject(network_for(replace(exploding, seed=seed), fashion()), fashion()).probe
        for seed in SEEDS
    ]
    gradients = [probe.first(DEEP.batch_size).loss_and_gradients()[1] for probe in probes]
    for name, make in optimizers.items():
        angles = [f"{turn(make(), each):.2f}°" for each in gradients]
        print(f"  {name:28} turns the step by {', '.join(angles)}")


def turn(optimizer: keras.optimizers.Optimizer, gradients: list[tf.Tensor]) -> float:
    """The angle between the step that the optimiser takes and steepest descent."""
    weights = [keras.Variable(np.zeros(each.shape, np.float32)) for each in gradients]
    optimizer.apply(gradients, weights)
    step, gradient = (
        np.concatenate([np.ravel(each.numpy()) for each in arrays], dtype=np.float64)
        for arrays in (weights, gradients)
    )
    cosine = -step @ gradient / np.linalg.norm(step) / np.linalg.norm(gradient)
    return math.degrees(math.acos(min(cosine, 1.0)))


def random_search() -> None:
    print("Claim: gradient descent beats random search, given the same arithmetic")
    small = replace(DEEP, hidden="32", lr=0.3, batch_size=2**20, epochs=DESCENT_STEPS)
    task, recipes = load_task(small), [replace(small, seed=seed) for seed in SEEDS]
    print(f"  gradient descent    {spread([train_task(r, task).test_metric for r in recipes])}")
    for name, local in ("random local search", True), ("best random draw", False):
        print(f"  {name:19} {spread([searched(recipe, task, local) for recipe in recipes])}")


def searched(recipe: Recipe, task: Task, local: bool) -> float:
    """Keeps a draw if it lowers the loss. A local search adapts its step by the one-fifth rule."""
    model, generator = network_for(recipe, task), np.random.default_rng(recipe.seed)
    probe = replace(task_subject(model, task).probe, inputs=[task.train.x], targets=task.train.y)
    loss = tf.function(probe.loss)
    best, lowest, step = model.get_weights(), float(loss()), 0.1
    deviations = [weights.std() for weights in best]
    for _ in range(DESCENT_STEPS * PASSES_PER_STEP):
        draw = [
            weights + generator.normal(0, step, weights.shape)
            if local
            else generator.normal(0, deviation, weights.shape)
            for weights, deviation in zip(best, deviations, strict=True)
        ]
        model.set_weights(draw)
        gained = (value := float(loss())) < lowest
        best, lowest = (draw, value) if gained else (best, lowest)
        step *= 1.1 if gained else 1.1**-0.25
    model.set_weights(best)
    return evaluate(model, task.test).metric


if __name__ == "__main__":
    for experiment in activations, batch_norm, clipping, random_search:
        experiment()
        print(flush=True)
