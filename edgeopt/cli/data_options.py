"""The flags that say how to read and split a user's data, for every command that trains."""

from typing import Any

import click

from edgeopt.cli.options import together
from edgeopt.training.recipe import SPLITS, TASKS


def _given(_context: click.Context, _parameter: click.Parameter, names: tuple[str, ...]) -> Any:
    return names or None


# Each arrives as the `Recipe` field of its name, and None if not given.
data_options = together(
    click.option("--target", metavar="COLUMN", help="The column of a table to predict."),
    click.option("--task", metavar="|".join(TASKS), help="[default: inferred from the target]"),
    click.option(
        "--drop",
        metavar="COLUMNS",
        multiple=True,
        callback=_given,
        help="Columns to leave out of the features: a,b or the flag repeated.",
    ),
    click.option(
        "--keep",
        metavar="COLUMNS",
        multiple=True,
        callback=_given,
        help="Columns to use although they look like IDs or timestamps.",
    ),
    click.option(
        "--group",
        metavar="COLUMN",
        help="Rows that share this column's value (or an .npz array's) are held out together.",
    ),
    click.option(
        "--split",
        metavar="|".join(SPLITS),
        help="auto keeps repeating IDs, recordings and duplicates on one side; time holds out "
        "the latest rows. [default: auto]",
    ),
    click.option(
        "--image-size", metavar="HxW", help="Resize a folder's images. [default: the commonest]"
    ),
)
