"""Cross-validation that honours a task's classes, groups and order in time.

task = load_task(recipe, data)
scores = [train_fold(recipe, task, index, 5).validation_metric for index in range(5)]
"""

from dataclasses import replace

import numpy as np

from edgeopt.errors import UsageError
from edgeopt.training.recipe import Recipe
from edgeopt.training.result import TrainResult
from edgeopt.training.run import train_task
from edgeopt.training.scaling import measure_scaling, measure_target
from edgeopt.training.task import Part, Task


def fold_of(
    task: Task, index: int, count: int, seed: int = 0, *, early_stopping: bool = False
) -> Task:
    """One of `count` folds over the training and validation rows; the test part stays out.

    Scaling is measured afresh. To stop early, rows are set aside from the fold's training part,
    so that the rows that score a model have no say in choosing it.
    """
    if not 0 <= index < count or count < 2:
        raise UsageError(f"there is no fold {index} of {count}; use 2 or more, counted from 0.")
    pool = Part(*map(np.concatenate, zip(task.train, task.validation, strict=True)))
    trained, scored = map(np.flatnonzero, task.splitter.fold(index, count, seed))
    stopping = None
    if early_stopping and (inner := task.splitter.of_rows(trained)).most_folds > 1:
        kept, aside = inner.split(seed)
        if aside.any():
            stopping, trained = pool.rows(trained[aside]), trained[kept]
    train = pool.rows(trained)
    return replace(
        task,
        train=train,
        validation=pool.rows(scored),
        stopping=stopping,
        test=None,
        scaling=measure_scaling(train.x),
        target_scaling=task.target_scaling and measure_target(train.y),
        splitter=task.splitter.of_rows(np.concatenate([trained, scored])),
    )


def train_fold(recipe: Recipe, task: Task, index: int, count: int, seed: int = 0) -> TrainResult:
    """`seed` sets the folds, so recipes that share it are scored on the same rows."""
    fold = fold_of(task, index, count, seed, early_stopping=bool(recipe.early_stopping))
    return train_task(recipe, fold)
