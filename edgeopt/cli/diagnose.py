"""`edgeopt diagnose`."""

from pathlib import Path
from typing import Any

import click

from edgeopt.cli.data_options import data_options
from edgeopt.cli.options import code_options, force_option
from edgeopt.cli.shell import Outcome, shell


@click.command()
@click.argument("model", metavar="MODEL|RECIPE.toml", type=Path)
@click.option(
    "--data", metavar="D", help="A data set's name or a path. [default: the recipe's, if known]"
)
@data_options
@click.option(
    "--gradcheck", is_flag=True, help="Compare backpropagation with central differences in float64."
)
@click.option("--epochs", type=int, metavar="N", help="Override a recipe's epochs.")
@click.option("--lr", type=float, metavar="X", help="Override a recipe's learning rate.")
@click.option("--seed", type=int, metavar="N", help="Override a recipe's seed.")
@code_options
@click.option(
    "-o",
    "--output",
    metavar="DIR",
    default="edgeopt-diagnosis",
    show_default=True,
    help="Folder for diagnosis.png and diagnosis.json.",
)
@force_option
@shell
def diagnose(**options: Any) -> Outcome:
    """Say why a network trains badly, and what to change.

    MODEL is any Keras model. A recipe is built and trained first, and is measured before and after.
    """
    from edgeopt.report.diagnosis_tables import diagnosis_view
    from edgeopt.workflows import diagnose as workflow

    result = workflow.diagnose(progress=True, **options)
    return Outcome(result.to_dict(), diagnosis_view(result))
