"""A training result, laid out for people."""

from rich.table import Table

from edgeopt.errors import listed, plural
from edgeopt.report.tables import facts
from edgeopt.training.recipe import DEFAULT_SLOPES, Recipe, format_hidden
from edgeopt.training.result import TrainResult

_SCALINGS = {
    "shared": "as images, by one mean and deviation",
    "per_column": "by column",
    "per_channel": "by channel",
}


def summary(result: TrainResult) -> Table:
    recipe = result.recipe
    shape = "x".join(map(str, result.input_shape))
    task = result.task + (f" of {result.target}" if result.target else "")
    rows = {
        "Data": f"{result.data}, {result.train_rows:,} training rows",
        "Held out": result.split + (f" of {recipe.group!r}" if recipe.group else ""),
        "Task": task if recipe.task else f"{task} (inferred; --task overrides it)",
        "Features": result.features and listed(result.features),
        "Input": f"{shape} raw values, standardised inside the model {_SCALINGS[result.scaling]}",
        "Classes": result.classes and f"{listed(result.classes)} (in the order of the outputs)",
        "Network": f"{_network(recipe)}, {result.parameters:,} parameters",
        "Training": _training(result),
        "Accuracy" if result.classes else "RMSE": _scores(result),
    }
    notes = [("Note", note) for note in result.notes]
    return facts([*rows.items(), *notes, ("Saved", result.output)])


def _network(recipe: Recipe) -> str:
    layers = f"{format_hidden(recipe.hidden)} {recipe.activation}"
    if recipe.conv:
        layers = f"conv {format_hidden(recipe.conv)}, then {layers}"
    if recipe.activation in DEFAULT_SLOPES:
        layers += f" (slope {recipe.negative_slope:.3g})"
    elif recipe.activation == "elu" and recipe.alpha != 1:
        layers += f" (alpha {recipe.alpha:g})"
    dropout = "alpha dropout" if recipe.activation == "selu" else "dropout"
    return _joined(
        layers,
        "no BN" if recipe.bn == "none" else f"BN {recipe.bn} the activation",
        f"{recipe.initialiser} weights",
        recipe.dropout and f"{dropout} {recipe.dropout:g}",
        recipe.l2 and f"L2 {recipe.l2:g}",
    )


def _training(result: TrainResult) -> str:
    recipe, epochs = result.recipe, len(result.history)
    return _joined(
        f"{recipe.optimizer} at {recipe.learning_rate:g}",
        recipe.schedule == "cosine" and "cosine decay",
        recipe.clip_value and f"gradients clipped to ±{recipe.clip_value:g}",
        recipe.clip_norm and f"gradients clipped to norm {recipe.clip_norm:g}",
        f"batch {recipe.batch_size}, seed {recipe.seed}",
        f"{epochs} {plural(epochs, 'epoch')} in {sum(result.epoch_seconds):.1f} s",
        recipe.early_stopping and f"kept epoch {result.kept_epoch}",
    )


def _scores(result: TrainResult) -> str:
    form = ".1%" if result.classes else ".4g"
    test = result.test_metric
    return _joined(
        f"{result.validation_metric:{form}} on {result.validation_rows:,} validation rows",
        test is not None and f"{test:{form}} on {result.test_rows:,} test rows",
    )


def _joined(*phrases: object) -> str:
    return ", ".join(str(phrase) for phrase in phrases if phrase)
