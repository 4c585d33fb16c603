"""Flags that several commands share."""

from collections.abc import Callable
from typing import Any

import click

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]


def together(*options: Decorator) -> Decorator:
    """One decorator for them all, which lists them in the order given."""

    def add(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return add


force_option = click.option(
    "--force", is_flag=True, help="Replace files that are read-only, edited, or not edgeopt's own."
)

code_options = together(
    click.option(
        "--custom-objects", metavar="MODULE", help="A module or .py file with your own layers."
    ),
    click.option("--trust", is_flag=True, help="Let the file run its own code (Lambda layers)."),
    click.option(
        "--upsampling",
        metavar="nearest|bilinear",
        help="For a file from TensorFlow 1.13 or 1.14, which does not say.",
    ),
)
