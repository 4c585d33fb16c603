"""`edgeopt bench`."""

from pathlib import Path
from typing import Any

import click

from edgeopt.cli.options import force_option
from edgeopt.cli.shell import Outcome, shell


@click.command()
@click.argument("files", nargs=-1, type=click.Path(), metavar="[FILE]...")
@click.option(
    "--device",
    default="local",
    show_default=True,
    help="Where to run: local, adb[:SERIAL], ssh://[USER@]HOST[:PORT] or browser.",
)
@click.option("--threads", type=int, default=1, show_default=True, help="Threads for each model.")
@click.option("--data", metavar="D", help="Real inputs: a data set's name or a path.")
@click.option("--target", metavar="COLUMN", help="The column of --data that is not an input.")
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
@click.option("--cores", metavar="CORES", help="big (the default), little, all, or as 4-7.")
@click.option("--pace", type=float, metavar="MS", help="Leave this gap before each call.")
@click.option(
    "--sustain",
    type=float,
    metavar="SECONDS",
    help="Then run each model for this long, and plot its latency over time.",
)
@click.option(
    "--timeout",
    type=float,
    metavar="SECONDS",
    default=120,
    show_default=True,
    help="Give up on a device that is silent for this long.",
)
@click.option(
    "--remote-python", metavar="PATH", help="ssh: the board's Python.  [default: python3]"
)
@click.option("--tool", metavar="PATH", help="adb: Google's benchmark_model, for TFLite files.")
@click.option("--download-tool", is_flag=True, help="adb: download benchmark_model to the cache.")
@click.option("--gpu", is_flag=True, help="adb: run TFLite files on the GPU delegate.")
@click.option("--host", metavar="ADDRESS", help="browser: this computer's address, for a phone.")
@click.option("--port", type=int, help="browser: the port to listen on.  [default: any free one]")
@click.option("--runtime-dir", metavar="DIR", help="browser: an npm install of the runtimes.")
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    metavar="DIR",
    default="edgeopt-bench",
    show_default=True,
    help="Folder for bench.json, bench.csv and bench.png.",
)
@force_option
@shell
def bench(**options: Any) -> Outcome:
    """Time .tflite, .onnx and .c files, comparing each with the first.

    With no files, runs the standard comparison: ReLU, leaky ReLU, ELU and SELU, each with
    BatchNorm unfused and fused, in each format.
    """
    from edgeopt.benchmarking.results import CutShort
    from edgeopt.report.bench_tables import bench_view
    from edgeopt.workflows import bench as workflow

    try:
        result = workflow.bench(options.pop("files") or None, progress=True, **options)
    except CutShort as cut:
        return Outcome(cut.result.to_dict(), bench_view(cut.result), str(cut))
    return Outcome(result.to_dict(), bench_view(result))
