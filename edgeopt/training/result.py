"""What a training run returns, with the notes on what its user should know."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from edgeopt.data.labels import UNSEEN, Label
from edgeopt.errors import listed
from edgeopt.serialisation import Record
from edgeopt.training.recipe import DEFAULT_SLOPES, Recipe
from edgeopt.training.task import Task

if TYPE_CHECKING:
    import keras


class Epoch(NamedTuple):
    """`loss` is the mean over the epoch's steps. The others are taken at its end, without dropout,
    and those of training on a fixed sample of rows. A metric is the accuracy or the RMSE.
    """

    loss: float
    seconds: float
    train_loss: float
    train_metric: float
    validation_loss: float
    validation_metric: float


def best_epoch(history: Sequence[Epoch]) -> int:
    """The first epoch, counted from 1, with the lowest validation loss."""
    losses = [math.inf if math.isnan(e.validation_loss) else e.validation_loss for e in history]
    return losses.index(min(losses)) + 1


@dataclass(frozen=True)
class TrainResult(Record):
    """Accuracies are shares from 0 to 1, and an RMSE is in the target's units.

    Input `i` of the model is `features[i]`, and output `i` stands for `classes[i]`.
    `history` holds the learning curves, and the model is that of epoch `kept_epoch`.
    """

    model: keras.Model
    output: Path | None
    data: str
    recipe: Recipe
    task: str
    metric: str  # "accuracy" or "rmse"
    target: str | None
    features: tuple[str, ...] | None
    parameters: int
    input_shape: tuple[int, ...]
    scaling: str  # "shared", "per_column" or "per_channel"
    constant_columns: tuple[int, ...]
    classes: tuple[Label, ...]
    split: str  # what was held out
    train_rows: int
    validation_rows: int
    test_rows: int
    validation_metric: float
    test_metric: float | None
    history: list[Epoch]
    kept_epoch: int
    resumed_after: int
    notes: list[str]

    @property
    def validation_accuracy(self) -> float | None:
        return self.validation_metric if self.classes else None

    @property
    def test_accuracy(self) -> float | None:
        return self.test_metric if self.classes else None

    @property
    def validation_rmse(self) -> float | None:
        return None if self.classes else self.validation_metric

    @property
    def test_rmse(self) -> float | None:
        return None if self.classes else self.test_metric

    @property
    def epoch_losses(self) -> list[float]:
        return [epoch.loss for epoch in self.history]

    @property
    def epoch_seconds(self) -> list[float]:
        return [epoch.seconds for epoch in self.history]

    def _json_fields(self) -> dict[str, Any]:
        def named(values: dict[str, Any]) -> dict[str, Any]:
            return {key.replace("metric", self.metric): value for key, value in values.items()}

        chosen = {"lr": self.recipe.learning_rate, "init": self.recipe.initialiser}
        return named({k: v for k, v in vars(self).items() if k not in ("model", "metric")}) | {
            "recipe": self.recipe.settings() | chosen,
            "history": [named(epoch._asdict()) for epoch in self.history],
            "epoch_losses": self.epoch_losses,
            "epoch_seconds": self.epoch_seconds,
        }


def recipe_notes(recipe: Recipe) -> list[str]:
    unused = {
        "slope": recipe.slope is not None and recipe.activation not in DEFAULT_SLOPES,
        "alpha": recipe.alpha != Recipe.alpha and recipe.activation != "elu",
        "fan_mode": recipe.fan_mode and recipe.initialiser == "unit_normal",
        "bn_momentum": recipe.bn_momentum is not None and recipe.bn == "none",
        "kernel": recipe.kernel != Recipe.kernel and not recipe.conv,
    }
    notes = []
    if keys := [key for key, idle in unused.items() if idle]:
        notes.append(f"Settings without effect on this network: {listed(keys)}.")
    if broken := broken_selu_conditions(recipe):
        notes.append(f"SELU will not normalise itself here: {'; '.join(broken)}.")
    return notes


def broken_selu_conditions(recipe: Recipe) -> list[str]:
    """Inputs are always standardised and dropout is always alpha dropout, so those two hold."""
    conditions = {
        f"it needs --init lecun_normal, not {recipe.initialiser}": (
            recipe.initialiser == "lecun_normal"
        ),
        f"it needs --fan-mode fan_in, not {recipe.fan}": recipe.fan_mode in (None, "fan_in"),
        "BN takes over its job (use --bn none)": recipe.bn == "none",
        "L2 shrinks the weights' variance (use --dropout)": not recipe.l2,
        "the proof covers only Dense layers, not convolutions and pools": not recipe.conv,
    }
    return [text for text, holds in conditions.items() if recipe.activation == "selu" and not holds]


def task_notes(task: Task) -> list[str]:
    notes = list(task.notes)
    if task.split_reason:
        notes.append(
            f"Held out: {task.split}, as {task.split_reason}; --group or --split chooses otherwise."
        )
    if columns := task.scaling.constant_columns:
        what = "columns" if task.scaling.layout == "table" else "channels"
        shown = [task.features[i] for i in columns] if task.features else columns
        origin = "" if task.features else " (from 0)"
        notes.append(f"Constant {what}{origin}, centred but left unscaled: {listed(shown)}.")
    if task.kind == "regression":
        return notes
    validated = set(task.validation.y.tolist())
    if lone := [label for i, label in enumerate(task.classes) if i not in validated]:
        notes.append(f"Classes trained on but not validated: {listed(lone)}.")
    if task.test and (unseen := int((task.test.y == UNSEEN).sum())):
        notes.append(f"Test rows of a class that training lacks, counted as wrong: {unseen}.")
    return notes


def curve_notes(history: list[Epoch], kept: int) -> list[str]:
    """An unsteady network can lose in its last few steps what whole epochs had gained."""
    best = best_epoch(history)
    was, now = history[best - 1], history[kept - 1]
    if now.validation_loss <= 1.5 * was.validation_loss or now.train_loss <= 1.5 * was.train_loss:
        return []
    return [
        f"The run ended on a setback: the validation loss is {now.validation_loss:.3g}, and was "
        f"{was.validation_loss:.3g} after epoch {best}; try --early-stopping or --clip-norm."
    ]


def outcome_notes(task: Task, metric: float, last_loss: float) -> list[str]:
    """A run can fail without diverging: dead units, or gradients lost in a deep network."""
    advice = "try another --lr, more --epochs, fewer layers or more data."
    y = task.validation.y
    if task.kind == "regression":
        guess = math.sqrt(np.square(y - task.train.y.mean(axis=0, dtype=np.float64)).mean())
        symptom = f"The RMSE is not clearly below that of guessing the mean ({guess:.4g})"
        return [f"{symptom}; {advice}"] if metric > 0.95 * guess else []
    guess = np.bincount(y).max() / len(y)
    standard_error = math.sqrt(guess * (1 - guess) / len(y))
    if metric < 1 and metric <= guess + 2 * standard_error:
        symptom = f"Accuracy is not clearly above guessing the commonest class ({guess:.1%})"
    elif last_loss >= math.log(len(task.classes)):
        symptom = f"The last epoch's loss ({last_loss:.3g}) is no lower than that of guessing"
    else:
        return []
    return [f"{symptom}; {advice}"]
