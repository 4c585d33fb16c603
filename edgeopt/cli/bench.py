"""`edgeopt bench`, `edgeopt compare` and `edgeopt devices`."""

from typing import Any

import click

import edgeopt
from edgeopt.cli.shell import Outcome, option, output_options, shell, together

_python_option = option("--remote-python", "PATH", "ssh: the board's Python.  [default: python3]")
device_options = together(
    option(
        "--device",
        "DEVICE",
        "Where to run: local, adb[:SERIAL], ssh://[USER@]HOST[:PORT] or browser.",
        default="local",
    ),
    option("--threads", "N", "Threads for each model.", default=1),
    option(
        "--max-seconds",
        "SECONDS",
        "Stop sampling then, even if an interval is still wide.  [default: 8, and 1 for each file]",
        type=float,
    ),
    option("--cores", "CORES", "big (the default), little, all, or as 4-7."),
    option("--pace", "MS", "Leave this gap before each call.", type=float),
    option("--timeout", "SECONDS", "Give up on a device that is silent this long.", default=120.0),
    _python_option,
    option("--tool", "PATH", "adb: Google's benchmark_model, for TFLite files."),
    option("--download-tool", None, "adb: download benchmark_model to the cache."),
    option("--gpu", None, "adb: run TFLite files on the GPU delegate."),
    option("--host", "ADDRESS", "browser: this computer's address, for a phone."),
    option("--port", "N", "browser: the port to listen on.  [default: any free one]", type=int),
    option("--runtime-dir", "DIR", "browser: an npm install of the runtimes."),
)


@click.command()
@click.argument("files", nargs=-1, type=click.Path(), metavar="[FILE]...")
@option("--data", "D", "Real inputs: a data set's name or a path.")
@option("--target", "COLUMN", "The column of --data that is not an input.")
@option("--hidden", "SIZES", "Layers of the standard comparison, as 300,100 (default) or 100x20.")
@option("--sustain", "SECONDS", "Then run each model this long, and plot its latency.", type=float)
@device_options
@output_options("Folder for bench.json, bench.csv and bench.png.", "edgeopt-bench")
@shell
def bench(files: tuple[str, ...], **options: Any) -> Outcome:
    """Time .tflite, .onnx and .c files, comparing each with the first.

    With no files, runs the standard comparison: ReLU, leaky ReLU, ELU and SELU, each with
    BatchNorm unfused and fused, in each format.
    """
    from edgeopt.benchmarking.results import CutShort
    from edgeopt.report.bench_tables import bench_view

    try:
        result = edgeopt.bench(files or None, progress=True, **options)
    except CutShort as cut:
        return Outcome(cut.result.to_dict(), bench_view(cut.result), str(cut))
    return Outcome(result.to_dict(), bench_view(result))


@click.command()
@click.argument("files", nargs=-1, type=click.Path(), metavar="A.json B.json...")
@option("--fail-above", "PERCENT", "Exit with 1 if a model is so much slower, or gone.", type=float)
@shell
def compare(files: tuple[str, ...], fail_above: float | None) -> Outcome:
    """Set saved runs of `bench` against the first. Takes bench.json files or their folders."""
    from edgeopt.report.bench_tables import compare_view

    result = edgeopt.compare(files, fail_above=fail_above)
    failure = None if result.passed else f"the gate failed: {' '.join(result.failures)}"
    return Outcome(result.to_dict(), compare_view(result), failure)


@click.command()
@click.argument("boards", nargs=-1, metavar="[ssh://[USER@]HOST[:PORT]]...")
@_python_option
@shell
def devices(boards: tuple[str, ...], remote_python: str | None) -> Outcome:
    """List what `bench --device` can use, and the formats that each runs."""
    from edgeopt.report.bench_tables import devices_view
    from edgeopt.serialisation import to_json

    found = edgeopt.devices(boards, remote_python=remote_python)
    return Outcome({"devices": to_json(found)}, devices_view(found))
