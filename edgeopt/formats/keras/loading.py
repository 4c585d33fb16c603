"""Any Keras file -> a live Keras 3 model that computes what the original did."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from edgeopt.files import require_kind

if TYPE_CHECKING:
    import keras


@contextmanager
def deep_recursion() -> Iterator[None]:
    """Room for Keras, which walks a model's graph with one call for each layer."""
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(max(before, 100_000))
    try:
        yield
    finally:
        sys.setrecursionlimit(before)


def load_keras(
    source: Path | keras.Model,
    *,
    custom_objects: Mapping[str, Any] | str | Path | ModuleType | None = None,
    trust: bool = False,
) -> keras.Model:
    if not isinstance(source, Path):
        return source
    require_kind(source, ("zip", "hdf5"), "a Keras model")
    import keras

    with deep_recursion():
        return keras.saving.load_model(source, custom_objects, compile=False, safe_mode=not trust)
