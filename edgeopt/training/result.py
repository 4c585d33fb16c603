"""What a training run returns."""

from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgeopt.data.labels import Label
from edgeopt.training.recipe import Recipe

if TYPE_CHECKING:
    import keras


@dataclass(frozen=True)
class TrainResult:
    """Accuracies are shares from 0 to 1. Output `i` of the model stands for `classes[i]`."""

    model: "keras.Model"
    output: Path | None
    data: str
    recipe: Recipe
    parameters: int
    input_shape: tuple[int, ...]
    scaling: str  # "shared" or "per_column"
    constant_columns: tuple[int, ...]
    classes: tuple[Label, ...]
    train_rows: int
    validation_rows: int
    test_rows: int
    validation_accuracy: float
    test_accuracy: float | None
    epoch_losses: list[float]
    epoch_seconds: list[float]
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        """Everything but the model, ready for JSON."""
        values = {f.name: getattr(self, f.name) for f in fields(self) if f.name != "model"}
        recipe = {**asdict(self.recipe), "lr": self.recipe.learning_rate}
        # The recipe's data field goes unused when the samples are given in memory.
        del recipe["data"]
        return {**values, "output": self.output and str(self.output), "recipe": recipe}
