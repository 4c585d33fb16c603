"""What a training run returns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from edgeopt.data.labels import Label
from edgeopt.training.recipe import Recipe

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
class TrainResult:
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

    def to_dict(self) -> dict[str, Any]:
        """Everything but the model, ready for JSON."""
        values = {
            field.name.replace("metric", self.metric): getattr(self, field.name)
            for field in fields(self)
            if field.name not in ("model", "metric")
        }
        history = [
            {
                key.replace("metric", self.metric): value if math.isfinite(value) else None
                for key, value in epoch._asdict().items()
            }
            for epoch in self.history
        ]
        chosen = {"lr": self.recipe.learning_rate, "init": self.recipe.initialiser}
        return values | {
            "output": self.output and str(self.output),
            "recipe": self.recipe.settings() | chosen,
            "history": history,
            "epoch_losses": self.epoch_losses,
            "epoch_seconds": self.epoch_seconds,
        }
