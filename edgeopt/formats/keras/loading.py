"""Any Keras file -> a live Keras 3 model that computes what the original did.

Keras is imported only once the file has passed every check that can do without it.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgeopt.errors import EdgeoptError, UsageError, about
from edgeopt.formats.keras.stored import describe_file, describe_tf_keras
from edgeopt.formats.keras.user_code import (
    CustomObjects,
    refuse_code,
    replace_bytecode,
    resolve_custom_objects,
)
from edgeopt.formats.source import InputShapes, Source

if TYPE_CHECKING:
    import keras


_RECURSION_LIMIT = 100_000


@contextmanager
def deep_recursion() -> Iterator[None]:
    """Room for Keras, which walks a model's graph with one call for each layer."""
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(max(before, _RECURSION_LIMIT))
    try:
        yield
    finally:
        sys.setrecursionlimit(before)


def load_keras(
    source: str | Path | keras.Model,
    *,
    custom_objects: CustomObjects = None,
    trust: bool = False,
    upsampling: str | None = None,
) -> keras.Model:
    """`source` as a Keras 3 model. Code that a file holds is run only with `trust`."""
    if upsampling not in (None, "nearest", "bilinear"):
        raise UsageError(f"--upsampling takes nearest or bilinear, not '{upsampling}'.")
    if _is_model_of("keras", source):
        return source
    if isinstance(source, str | Path):
        stored, custom = describe_file(Path(source)), resolve_custom_objects(custom_objects)
        stored = replace_bytecode(stored, custom, trust)
        if not trust:
            refuse_code(stored)
    elif _is_model_of("tf_keras", source):
        with deep_recursion():
            stored, custom = describe_tf_keras(source), resolve_custom_objects(custom_objects)
    else:
        raise EdgeoptError(f"expected a Keras model or its path, not a {type(source).__name__}.")
    from edgeopt.formats.keras.building import build

    with deep_recursion(), about(stored.label):
        return build(stored, custom, trust, upsampling)


def open_keras(model: Any, input_shapes: InputShapes | None, **options: Any) -> Source:
    loaded = load_keras(model, **options)
    from edgeopt.formats.keras.building import screen
    from edgeopt.formats.keras.source import KerasSource

    if loaded is model:  # whatever had to be loaded has been screened
        screen(loaded)
    return KerasSource(loaded, input_shapes)


def _is_model_of(package: str, source: object) -> bool:
    return package in sys.modules and isinstance(source, sys.modules[package].Model)
