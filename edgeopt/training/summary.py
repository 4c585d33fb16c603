"""A training result, laid out for people."""

from rich.table import Table

from edgeopt.training.notes import listed
from edgeopt.training.recipe import format_hidden
from edgeopt.training.result import TrainResult


def summary(result: TrainResult) -> Table:
    recipe = result.recipe
    shape = "x".join(map(str, result.input_shape))
    scaling = "as images, by one mean and deviation" if result.scaling == "shared" else "by column"
    bn = "no BN" if recipe.bn == "none" else f"BN {recipe.bn} the activation"
    accuracy = f"{result.validation_accuracy:.1%} on {result.validation_rows:,} validation rows"
    if result.test_accuracy is not None:
        accuracy += f", {result.test_accuracy:.1%} on {result.test_rows:,} test rows"
    epochs = f"{recipe.epochs} epoch{'s' * (recipe.epochs > 1)}"
    rows = [
        ("Data", f"{result.data}, {result.train_rows:,} training rows"),
        ("Input", f"{shape} raw values, standardised inside the model {scaling}"),
        ("Classes", f"{listed(result.classes)} (in the order of the outputs)"),
        (
            "Network",
            f"{format_hidden(recipe.hidden)} {recipe.activation}, {bn}, "
            f"{result.parameters:,} parameters",
        ),
        (
            "Training",
            f"{recipe.optimizer} at {recipe.learning_rate:g}, batch {recipe.batch_size}, "
            f"seed {recipe.seed}, {epochs} in {sum(result.epoch_seconds):.1f} s",
        ),
        ("Accuracy", accuracy),
        *(("Note", note) for note in result.notes),
    ]
    if result.output:
        rows.append(("Saved", str(result.output)))
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold")
    table.add_column(overflow="fold")
    for row in rows:
        table.add_row(*row)
    return table
