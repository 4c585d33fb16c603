"""The commands that train: `train`, `diagnose`, `study` and `demo`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

import edgeopt
from edgeopt.cli.bench import device_options
from edgeopt.cli.shell import (
    Decorator,
    Outcome,
    keras_options,
    option,
    output_options,
    shell,
    together,
)
from edgeopt.errors import EdgeoptError
from edgeopt.training import recipe as recipes

_RATES = ", ".join(f"{rate:g} for {name}" for name, rate in recipes.DEFAULT_RATES.items())
_HIDDEN = recipes.format_hidden(recipes.Recipe.hidden)


def _setting(
    flag: str, metavar: str, text: str, type: type = str, shown: object = None
) -> Decorator:
    """Flags default to None, so that only those given override a recipe."""
    default = shown or getattr(recipes.Recipe, flag.removeprefix("--").replace("-", "_")) or "none"
    return option(flag, metavar, f"{text} [default: {default}]", type=type)


def _any_of(choices: Iterable[str]) -> str:
    return ", ".join(choices) + "."


def _columns(flag: str, text: str) -> Decorator:
    return option(flag, "COLUMNS", text, multiple=True, callback=lambda _, __, names: names or None)


_data_options = together(
    option("--target", "COLUMN", "The column of a table to predict."),
    option("--task", "|".join(recipes.TASKS), "[default: inferred from the target]"),
    _columns("--drop", "Columns to leave out of the features: a,b or the flag repeated."),
    _columns("--keep", "Columns to use although they look like IDs or timestamps."),
    option("--group", "COLUMN", "Rows that share its value (or an .npz array's) stay together."),
    _setting(
        "--split",
        "|".join(recipes.SPLITS),
        "auto keeps repeating IDs, recordings and duplicates on one side; time holds out the "
        "latest rows.",
    ),
    option("--image-size", "HxW", "Resize a folder's images. [default: the commonest]"),
)
_recipe_options = together(
    click.argument("recipe", metavar="[RECIPE.toml]", required=False, type=Path),
    _setting(
        "--data",
        "D",
        "digits, fashion-mnist, mnist, cifar10; a CSV, TSV, Parquet or .npz file; or a folder of "
        "IDX files, or of images with a subfolder for each class.",
    ),
    _data_options,
    _setting("--conv", "FILTERS", "Convolutions ahead of the Dense layers, each pooled: 16,32."),
    _setting("--optimizer", "O", _any_of(recipes.DEFAULT_RATES)),
    _setting("--lr", "X", "Learning rate.", float, _RATES),
    _setting("--batch-size", "N", "Rows a step.", int),
    _setting("--epochs", "N", "Passes over the data.", int),
    _setting("--early-stopping", "N", "Stop after N epochs without gain, and keep the best.", int),
    _setting("--seed", "N", "The same seed gives the same model.", int, str(recipes.Recipe.seed)),
)


@click.command()
@output_options("Where to save the model.", metavar="MODEL.keras")
@_recipe_options
@_setting("--hidden", "WIDTHS", "Layer widths; 100x20 is 20 layers of 100.", shown=_HIDDEN)
@_setting("--kernel", "N", "The side of each convolution's kernel.", int)
@_setting("--activation", "A", _any_of(recipes.ALL_ACTIVATIONS))
@_setting("--slope", "X", "Of leaky_relu; prelu's first, rrelu's mean.", float, "0.01; 0.25, 0.229")
@_setting("--alpha", "X", "ELU's alpha.", float)
@_setting("--init", "I", _any_of(recipes.INITIALISERS), shown="to suit the activation")
@_setting("--fan-mode", "F", _any_of(recipes.FAN_MODES), shown="the initialiser's own")
@_setting("--bn", "|".join(recipes.BN_PLACES), "BatchNorm's place relative to the activation.")
@_setting("--bn-momentum", "X", "Keep BN's moving averages.", float, "measure exact statistics")
@_setting("--dropout", "X", "After each Dense block; alpha dropout under SELU.", float)
@_setting("--l2", "X", "Penalty on the sum of squared kernel weights.", float)
@_setting("--schedule", "|".join(recipes.SCHEDULES), "cosine lowers the rate to 0 over the run.")
@_setting("--clip-value", "X", "Clip each component of the gradient.", float)
@_setting("--clip-norm", "X", "Clip the whole gradient's norm, keeping its direction.", float)
@shell
def train(**options: Any) -> Outcome:
    """Train a classifier or a regression and save it as a Keras model.

    The model takes raw inputs: their scaling is part of it. Flags override the recipe.
    After an interruption, the same command carries on from the last saved epoch.
    """
    from edgeopt.report.training_tables import summary
    from edgeopt.training.checkpoint import resume_folder

    try:
        result = edgeopt.train(progress=True, **options)
    except KeyboardInterrupt:
        if not resume_folder(options["output"].expanduser()).exists():
            raise
        raise EdgeoptError("interrupted; run the same command again to resume.") from None
    return Outcome(result.to_dict(), summary(result))


@click.command()
@click.argument("model", metavar="MODEL|RECIPE.toml", type=Path)
@option("--data", "D", "A data set's name or a path. [default: the recipe's, if known]")
@_data_options
@option("--gradcheck", None, "Compare backpropagation with central differences in float64.")
@option("--epochs", "N", "Override a recipe's epochs.", type=int)
@option("--lr", "X", "Override a recipe's learning rate.", type=float)
@option("--seed", "N", "Override a recipe's seed.", type=int)
@keras_options
@output_options("Folder for diagnosis.png and diagnosis.json.", "edgeopt-diagnosis")
@shell
def diagnose(**options: Any) -> Outcome:
    """Say why a network trains badly, and what to change.

    MODEL is any Keras model. A recipe is built and trained first, and is measured before and after.
    """
    from edgeopt.report.diagnosis_tables import diagnosis_view

    result = edgeopt.diagnose(progress=True, **options)
    return Outcome(result.to_dict(), diagnosis_view(result))


@click.command()
@output_options("Folder for the page, the winner's exports and the finished trials.")
@option("--budget-us", "N", "The most microseconds for a call.", type=float)
@option("--budget-flash", "SIZE", "The most bytes to store, as 65536 or 64KiB.")
@option("--budget-ram", "SIZE", "The most working memory; implies --format c.")
@option("--format", "tflite|onnx|c", "That of the budgets. [default: the fastest on the device]")
@option("--activations", "LIST", f"Those to compare. [default: {','.join(recipes.ACTIVATIONS)}]")
@option("--bn", "LIST", f"BN places to compare. [default: {','.join(recipes.BN_PLACES)}]")
@option("--hidden", "WIDTHS", f"Repeat it to compare sizes. [default: {_HIDDEN}]", multiple=True)
@option("--folds", "N", "Of the data.", default=5)
@option("--jobs", "N", "Local processes. [default: one a core, to 8]", type=int)
@option("--scheduler", "ADDRESS", "Run the trials on this Dask cluster.")
@option("--c-target", "NAME", "As fuse-export --target. [default: host; generic on a device]")
@_recipe_options
@device_options
@shell
def study(hidden: tuple[str, ...], **options: Any) -> Outcome:
    """Find the most accurate network within a latency budget.

    Cross-validates activations, BatchNorm places and sizes, times each fused on the device, and
    leaves the winner's verified exports and an HTML page in DIR. A recipe sets what they share.
    """
    from edgeopt.report.study_tables import study_view

    try:
        result = edgeopt.study(hidden=hidden or None, progress=True, **options)
    except KeyboardInterrupt:
        raise EdgeoptError("interrupted; the same command reuses the finished trials.") from None
    return Outcome(result.to_dict(), study_view(result))


@click.command()
@output_options("Folder for the models, their exports and the results.", "edgeopt-demo")
@shell
def demo(output: Path, force: bool) -> Outcome:
    """Train four small networks, export them, compare their latency, and end with a study."""
    from rich.console import Group

    from edgeopt.report.bench_tables import bench_view
    from edgeopt.report.study_tables import study_view
    from edgeopt.workflows.demo import run_demo

    timed, studied = run_demo(output, force=force, progress=True)
    record = timed.to_dict() | {"study": studied.to_dict()}
    return Outcome(record, Group(bench_view(timed), study_view(studied)))
