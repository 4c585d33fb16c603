"""Picks the runtime for an exported file."""

from os import PathLike
from pathlib import Path

from edgeopt.files import require_kind
from edgeopt.runtimes.base import Runner


def load(
    path: str | PathLike[str],
    *,
    threads: int = 1,
    keep_bn: bool = False,
    library: str | None = None,
) -> Runner:
    """A callable for a TFLite, ONNX or C file: batches of inputs in, batches of outputs out.

    `keep_bn` stops the runtime from folding BatchNorm as it loads the file. `library` is a C
    file's compiled form, which saves compiling it again.
    """
    path = Path(path)
    if path.suffix in (".c", ".h"):
        from edgeopt.runtimes.compiled import CRunner

        return CRunner(path, library)
    kind = require_kind(path, ("tflite", "onnx"), "a .tflite, .onnx or .c file")
    if kind == "tflite":
        from edgeopt.runtimes.litert import LiteRTRunner

        return LiteRTRunner(path, threads)
    from edgeopt.runtimes.ort import OrtRunner

    return OrtRunner(path, threads, keep_bn=keep_bn)
