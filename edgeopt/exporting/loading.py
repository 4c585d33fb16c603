"""`edgeopt.load`."""

from os import PathLike
from pathlib import Path
from typing import Any

from edgeopt.runtimes import loading
from edgeopt.runtimes.base import Runner


def load(path: str | PathLike[str], *, threads: int = 1, **options: Any) -> Runner:
    """A callable for any exported file: batches of inputs in, batches of outputs out.

    `keep_bn=True` stops the runtime from folding BatchNorm as it loads the file.
    """
    path = Path(path)
    if path.suffix != ".keras":
        return loading.load(path, threads=threads, **options)
    from edgeopt.formats.keras.loading import load_keras
    from edgeopt.runtimes.keras_model import KerasRunner

    return KerasRunner(load_keras(path))
