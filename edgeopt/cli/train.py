"""`edgeopt train`."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from edgeopt.cli.data_options import data_options
from edgeopt.cli.options import force_option
from edgeopt.cli.shell import Outcome, shell
from edgeopt.errors import EdgeoptError
from edgeopt.training import recipe as recipes

_RATES = ", ".join(f"{rate:g} for {name}" for name, rate in recipes.DEFAULT_RATES.items())


def _setting(
    flag: str, metavar: str, text: str, type: type = str, shown: object = None
) -> Callable[[Any], Any]:
    """Flags default to None, so that only those given override a recipe."""
    default = shown or getattr(recipes.Recipe, flag.removeprefix("--").replace("-", "_")) or "none"
    return click.option(flag, type=type, metavar=metavar, help=f"{text} [default: {default}]")


def _any_of(choices: Iterable[str]) -> str:
    return ", ".join(choices) + "."


@click.command()
@click.argument("recipe", metavar="[RECIPE.toml]", required=False, type=click.Path(path_type=Path))
@click.option(
    "-o", "--output", metavar="MODEL.keras", required=True, help="Where to save the model."
)
@_setting(
    "--data",
    "D",
    "digits, fashion-mnist, mnist, cifar10; a CSV, TSV, Parquet or .npz file; or a folder of "
    "IDX files, or of images with a subfolder for each class.",
)
@data_options
@_setting(
    "--hidden",
    "WIDTHS",
    "Layer widths; 100x20 is 20 layers of 100.",
    shown=recipes.format_hidden(recipes.Recipe.hidden),
)
@_setting("--conv", "FILTERS", "Convolutions ahead of the Dense layers, each pooled: 16,32.")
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
@_setting("--optimizer", "O", _any_of(recipes.DEFAULT_RATES))
@_setting("--lr", "X", "Learning rate.", float, _RATES)
@_setting("--schedule", "|".join(recipes.SCHEDULES), "cosine lowers the rate to 0 over the run.")
@_setting("--clip-value", "X", "Clip each component of the gradient.", float)
@_setting("--clip-norm", "X", "Clip the whole gradient's norm, keeping its direction.", float)
@_setting("--batch-size", "N", "Rows a step.", int)
@_setting("--epochs", "N", "Passes over the data.", int)
@_setting("--early-stopping", "N", "Stop after N epochs without gain, and keep the best.", int)
@_setting("--seed", "N", "The same seed gives the same model.", int, str(recipes.Recipe.seed))
@force_option
@shell
def train(**options: Any) -> Outcome:
    """Train a classifier or a regression and save it as a Keras model.

    The model takes raw inputs: their scaling is part of it. Flags override the recipe.
    After an interruption, the same command carries on from the last saved epoch.
    """
    from edgeopt.training import run
    from edgeopt.training.checkpoint import resume_folder
    from edgeopt.training.summary import summary

    try:
        result = run.train(progress=True, **options)
    except KeyboardInterrupt:
        if not resume_folder(Path(options["output"]).expanduser()).exists():
            raise
        raise EdgeoptError("interrupted; run the same command again to resume.") from None
    return Outcome(result.to_dict(), summary(result))
