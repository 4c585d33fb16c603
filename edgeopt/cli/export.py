"""`edgeopt fuse-export` and `edgeopt inspect`."""

import os
import re
from pathlib import Path
from typing import Any

import click

import edgeopt
from edgeopt.cli.shell import Outcome, keras_options, option, output_options, shell, together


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
    option(
        "--input-shape",
        "[NAME=]SIZES",
        "Fix an input's free dimensions, as in 96,96,3. Repeat for several inputs.",
        multiple=True,
        callback=_shapes,
    ),
    keras_options,
)


@click.command("fuse-export")
@output_options("Where files go.")
@option("--format formats", "LIST", "Any of tflite,onnx,keras,c.  [default: tflite,onnx]")
@option("--no-fuse", None, "Keep every BN, as a baseline to measure against.")
@option("--data", "D", "A data set or file to verify on, instead of seeded inputs.")
@option("--target-column", "COLUMN", "The labels in --data, if the model does not say.")
@option("--quantize", "int8|fp16", "Reduce the precision; int8 needs --data.")
@option("--io", "float|int8|uint8", "The type of int8 files' ports.", default="float")
@option("--max-drop", "POINTS", "The most accuracy that a quantized file may lose.", default=1.0)
@option("--keep-float", "LAYER", "Exempt a layer from --quantize. Repeatable.", multiple=True)
@option("--target", "NAME", "Tune C for avx512, avx2, neon, generic or cortex-m.", default="host")
@option("--self-test", None, "Add STEM_test.c, which checks C on your board.")
@option(
    "--max-batch",
    "N",
    "The most samples that C takes through together; 1 gives the smallest workspace.",
    type=click.IntRange(1),
)
@option("--allow-unverified", None, "Write files even if agreeing would prove nothing.")
@_model_options
@shell
def fuse_export(no_fuse: bool, **options: Any) -> Outcome:
    """Fold BatchNorm and write verified files.

    MODEL is a .keras, .h5 or .onnx file, or a Keras 2 SavedModel folder.
    """
    # oneDNN's allocator never gives back what loading a model briefly takes: twice the weights.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    from edgeopt.report.export_tables import export_view

    result = edgeopt.export(fuse=not no_fuse, **options)
    return Outcome(result.to_dict(), export_view(result))


@click.command()
@_model_options
@shell
def inspect(**options: Any) -> Outcome:
    """List a model's layers, and what folding would do.

    MODEL is anything that fuse-export takes, or a .tflite file.
    """
    from edgeopt.report.export_tables import inspection_view

    result = edgeopt.inspect(**options)
    return Outcome(result.to_dict(), inspection_view(result))
