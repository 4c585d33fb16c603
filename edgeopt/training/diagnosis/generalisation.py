"""The error on training rows against that on rows that the model has not seen."""

import math

import numpy as np

from edgeopt.training.diagnosis.results import Generalisation
from edgeopt.training.diagnosis.subjects import Subject, task_subject
from edgeopt.training.folds import fold_of
from edgeopt.training.recipe import Recipe
from edgeopt.training.run import train_task
from edgeopt.training.task import Task

FOLDS = 5
ENOUGH_HELD_OUT = 100


def measure_generalisation(subject: Subject) -> Generalisation | None:
    if subject.held_out is None:
        return None
    return _compared(subject, subject.errors(subject.train), subject.errors(subject.held_out))


def cross_validated_generalisation(subject: Subject, recipe: Recipe, task: Task) -> Generalisation:
    """A small sample overfits most, and leaves too few rows to show it. Folds hold out them all."""
    errors, count = [], min(FOLDS, task.splitter.most_folds)
    for index in range(count):
        fold = fold_of(task, index, count, recipe.seed, early_stopping=bool(recipe.early_stopping))
        trained = task_subject(train_task(recipe, fold).model, fold)
        assert trained.held_out
        errors.append(trained.errors(trained.held_out))
    return _compared(subject, subject.errors(subject.train), np.concatenate(errors))


def _compared(subject: Subject, seen: np.ndarray, unseen: np.ndarray) -> Generalisation:
    return Generalisation(
        train_error=float(seen.mean()),
        held_out_error=float(unseen.mean()),
        gap_standard_error=math.sqrt(sum(errors.var() / len(errors) for errors in (seen, unseen))),
        train_rows=len(seen),
        held_out_rows=len(unseen),
        measure=subject.objective.measure,
    )
