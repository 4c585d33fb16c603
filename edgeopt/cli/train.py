"""`edgeopt train`."""

from pathlib import Path
from typing import Any

import click

from edgeopt.cli.shell import Outcome, shell
from edgeopt.training.recipe import ACTIVATIONS, BN_PLACES, DEFAULT_RATES, Recipe, format_hidden

# Flags default to None, so that only those given override a recipe.
_DEFAULTS = Recipe()
_RATES = ", ".join(f"{rate:g} for {name}" for name, rate in DEFAULT_RATES.items())


@click.command()
@click.argument("recipe", metavar="[RECIPE.toml]", required=False, type=click.Path(path_type=Path))
@click.option(
    "-o", "--output", metavar="MODEL.keras", required=True, help="Where to save the model."
)
@click.option(
    "--data",
    metavar="D",
    help="digits, fashion-mnist, mnist, cifar10, an .npz file or a folder of IDX files. "
    f"[default: {_DEFAULTS.data}]",
)
@click.option(
    "--hidden",
    metavar="WIDTHS",
    help=f"Layer widths; 100x20 is 20 layers of 100. [default: {format_hidden(_DEFAULTS.hidden)}]",
)
@click.option(
    "--activation", metavar="A", help=f"{', '.join(ACTIVATIONS)}. [default: {_DEFAULTS.activation}]"
)
@click.option(
    "--bn",
    metavar="|".join(BN_PLACES),
    help=f"BatchNorm's place relative to the activation. [default: {_DEFAULTS.bn}]",
)
@click.option(
    "--optimizer", metavar="O", help=f"{', '.join(DEFAULT_RATES)}. [default: {_DEFAULTS.optimizer}]"
)
@click.option("--lr", type=float, metavar="X", help=f"Learning rate. [default: {_RATES}]")
@click.option(
    "--batch-size", type=int, metavar="N", help=f"Rows a step. [default: {_DEFAULTS.batch_size}]"
)
@click.option(
    "--epochs", type=int, metavar="N", help=f"Passes over the data. [default: {_DEFAULTS.epochs}]"
)
@click.option(
    "--seed",
    type=int,
    metavar="N",
    help=f"The same seed gives the same model. [default: {_DEFAULTS.seed}]",
)
@shell
def train(**options: Any) -> Outcome:
    """Train a Dense classifier and save it as a Keras model.

    The model takes raw inputs: their scaling is part of it. Flags override the recipe.
    """
    from edgeopt.training import run
    from edgeopt.training.summary import summary

    result = run.train(progress=True, **options)
    return Outcome(result.to_dict(), summary(result))
