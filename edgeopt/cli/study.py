"""`edgeopt study`."""

from pathlib import Path
from typing import Any

import click

from edgeopt.cli.bench import bench
from edgeopt.cli.data_options import data_options
from edgeopt.cli.options import force_option
from edgeopt.cli.shell import Outcome, shell
from edgeopt.cli.train import train
from edgeopt.errors import EdgeoptError
from edgeopt.training.recipe import ACTIVATIONS, BN_PLACES

_TRAINING_FLAGS = ("conv", "optimizer", "lr", "batch_size", "epochs", "early_stopping", "seed")
_DEVICE_FLAGS = (
    *("device", "threads", "max_seconds", "cores", "pace", "timeout", "remote_python", "tool"),
    *("download_tool", "gpu", "host", "port", "runtime_dir"),
)


def _flags_of(command: click.Command, *names: str) -> list[click.Parameter]:
    return [parameter for parameter in command.params if parameter.name in names]


@click.command(params=_flags_of(train, "recipe", "data"))
@click.option(
    "-o",
    "--output",
    type=Path,
    required=True,
    metavar="DIR",
    help="Folder for the page, the winner's exports and the finished trials.",
)
@click.option("--budget-us", type=float, metavar="N", help="The most microseconds for a call.")
@click.option("--budget-flash", metavar="SIZE", help="The most bytes to store, as 65536 or 64KiB.")
@click.option("--budget-ram", metavar="SIZE", help="The most working memory; implies --format c.")
@click.option(
    "--format",
    metavar="tflite|onnx|c",
    help="The format that the budgets apply to. [default: the fastest on the device]",
)
@click.option(
    "--activations", metavar="LIST", help=f"Those to compare. [default: {','.join(ACTIVATIONS)}]"
)
@click.option(
    "--bn", metavar="LIST", help=f"BN places to compare. [default: {','.join(BN_PLACES)}]"
)
@click.option(
    "--hidden",
    multiple=True,
    metavar="WIDTHS",
    help="Layer widths, as 64,32. Repeat it to compare sizes. [default: 300,100]",
)
@click.option("--folds", type=int, default=5, show_default=True, metavar="N", help="Of the data.")
@click.option("--jobs", type=int, metavar="N", help="Local processes. [default: one a core, to 8]")
@click.option("--scheduler", metavar="ADDRESS", help="Run the trials on this Dask cluster.")
@click.option(
    "--c-target",
    metavar="NAME",
    help="What C is tuned for, as in fuse-export --target. [default: host; generic on a device]",
)
@data_options
@force_option
@shell
def study(hidden: tuple[str, ...], **options: Any) -> Outcome:
    """Find the most accurate network within a latency budget.

    Cross-validates activations, BatchNorm places and sizes, times each fused on the device, and
    leaves the winner's verified exports and an HTML page in DIR. A recipe sets what they share.
    """
    from edgeopt.report.study_tables import study_view
    from edgeopt.workflows import study as workflow

    try:
        result = workflow.study(hidden=hidden or None, progress=True, **options)
    except KeyboardInterrupt:
        raise EdgeoptError("interrupted; the same command reuses the finished trials.") from None
    return Outcome(result.to_dict(), study_view(result))


study.params += _flags_of(train, *_TRAINING_FLAGS) + _flags_of(bench, *_DEVICE_FLAGS)
