"""`edgeopt bench`."""

from pathlib import Path
from typing import Any

import click

from edgeopt.cli.shell import Outcome, shell


@click.command()
@click.argument("files", nargs=-1, type=click.Path(), metavar="[FILE]...")
@click.option("--device", default="local", show_default=True, help="Where to run: this CPU.")
@click.option("--threads", type=int, default=1, show_default=True, help="Threads for each model.")
@click.option("--data", metavar="D", help="Real inputs: a data set's name or a path.")
@click.option(
    "--hidden",
    metavar="SIZES",
    help="Layers of the standard comparison, as 300,100 (the default) or 100x20.",
)
@click.option(
    "--max-seconds",
    type=float,
    help="Stop sampling after this long, even if an interval is still wide."
    "  [default: 8, plus 1 for each file]",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    metavar="DIR",
    default="edgeopt-bench",
    show_default=True,
    help="Folder for bench.json, bench.csv and bench.png.",
)
@shell
def bench(**options: Any) -> Outcome:
    """Time .tflite, .onnx and .c files, comparing each with the first.

    With no files, runs the standard comparison: ReLU, leaky ReLU, ELU and SELU, each with
    BatchNorm unfused and fused, in each format.
    """
    from edgeopt.benchmarking import run
    from edgeopt.report.bench_tables import bench_view

    result = run.bench(options.pop("files") or None, progress=True, **options)
    return Outcome(result.to_dict(), bench_view(result))
