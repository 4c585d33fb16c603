"""`edgeopt fuse-export` and `edgeopt inspect`."""

import os
import re
from pathlib import Path
from typing import Any

import click

from edgeopt.cli.options import code_options, force_option, together
from edgeopt.cli.shell import Outcome, shell


def _shapes(_context: Any, _option: Any, texts: tuple[str, ...]) -> dict[str | None, list[int]]:
    shapes: dict[str | None, list[int]] = {}
    for text in texts:
        name, _, sizes = text.rpartition("=")
        if not re.fullmatch(r"[(\[]? *\d+( *[,xX] *\d+)* *,?[)\]]?", sizes):
            raise click.BadParameter(f"'{text}' is not like 96,96,3 or image=96,96,3.")
        shapes[name or None] = [int(size) for size in re.findall(r"\d+", sizes)]
    return shapes


_model_options = together(
    click.argument("model", type=Path),
    click.option(
        "--input-shape",
        multiple=True,
        callback=_shapes,
        metavar="[NAME=]SIZES",
        help="Fix an input's free dimensions, as in 96,96,3. Repeat for several inputs.",
    ),
    code_options,
)


@click.command("fuse-export")
@click.option("-o", "--output", type=Path, required=True, metavar="DIR", help="Where files go.")
@click.option(
    "--format",
    "formats",
    metavar="LIST",
    help="Any of tflite,onnx,keras,c.  [default: tflite,onnx]",
)
@click.option("--no-fuse", is_flag=True, help="Keep every BN, as a baseline to measure against.")
@click.option(
    "--data", metavar="D", help="A data set or file to verify on, instead of seeded inputs."
)
@click.option(
    "--target-column", metavar="COLUMN", help="The labels in --data, if the model does not say."
)
@click.option("--quantize", metavar="int8|fp16", help="Reduce the precision; int8 needs --data.")
@click.option(
    "--io", default="float", metavar="float|int8|uint8", help="The type of int8 files' ports."
)
@click.option(
    "--max-drop",
    default=1.0,
    show_default=True,
    metavar="POINTS",
    help="The most accuracy that a quantized file may lose.",
)
@click.option(
    "--keep-float",
    multiple=True,
    metavar="LAYER",
    help="Exempt a layer from --quantize. Repeatable.",
)
@click.option(
    "--target",
    default="host",
    metavar="NAME",
    help="What C is tuned for: host (default), avx512, avx2, neon, generic or cortex-m.",
)
@click.option("--self-test", is_flag=True, help="Add STEM_test.c, which checks C on your board.")
@click.option(
    "--max-batch",
    type=click.IntRange(1),
    metavar="N",
    help="The most samples that C takes through together; 1 gives the smallest workspace.",
)
@click.option(
    "--allow-unverified", is_flag=True, help="Write files even if agreeing would prove nothing."
)
@force_option
@_model_options
@shell
def fuse_export(no_fuse: bool, **options: Any) -> Outcome:
    """Fold BatchNorm and write verified files.

    MODEL is a .keras, .h5 or .onnx file, or a Keras 2 SavedModel folder.
    """
    # oneDNN's allocator never gives back what loading a model briefly takes: twice the weights.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    from edgeopt.exporting.pipeline import export
    from edgeopt.report.export_tables import export_view

    result = export(fuse=not no_fuse, **options)
    return Outcome(result.to_dict(), export_view(result))


@click.command()
@_model_options
@shell
def inspect(**options: Any) -> Outcome:
    """List a model's layers, and what folding would do.

    MODEL is anything that fuse-export takes, or a .tflite file.
    """
    from edgeopt.exporting.inspection import inspect
    from edgeopt.report.export_tables import inspection_view

    result = inspect(**options)
    return Outcome(result.to_dict(), inspection_view(result))
