"""What the user should know about a run, though it does not stop it."""

import math

import numpy as np

from edgeopt.data.labels import UNSEEN, Label
from edgeopt.training.task import Task


def task_notes(task: Task) -> list[str]:
    notes = []
    if columns := task.scaling.constant_columns:
        notes.append(f"Constant columns (from 0), centred but left unscaled: {listed(columns)}.")
    validated = set(task.validation.y.tolist())
    if lone := tuple(label for i, label in enumerate(task.classes) if i not in validated):
        notes.append(f"Classes with a single row, trained on but not validated: {listed(lone)}.")
    if task.test and (unseen := int((task.test.y == UNSEEN).sum())):
        notes.append(f"Test rows of a class that training lacks, counted as wrong: {unseen}.")
    return notes


def outcome_notes(task: Task, accuracy: float, last_loss: float) -> list[str]:
    """A run can fail without diverging: dead units, or gradients lost in a deep network."""
    y = task.validation.y
    guess = np.bincount(y).max() / len(y)
    standard_error = math.sqrt(guess * (1 - guess) / len(y))
    if accuracy < 1 and accuracy <= guess + 2 * standard_error:
        symptom = f"Accuracy is not clearly above guessing the commonest class ({guess:.1%})"
    elif last_loss >= math.log(len(task.classes)):
        symptom = f"The last epoch's loss ({last_loss:.3g}) is no lower than that of guessing"
    else:
        return []
    return [f"{symptom}; try another --lr, more --epochs, fewer layers or more data."]


def listed(items: tuple[Label, ...], limit: int = 30) -> str:
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(map(str, items[:limit])) + rest
