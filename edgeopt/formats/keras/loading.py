"""Any Keras file -> a live Keras 3 model that computes what the original did.

Keras is imported only once the file has passed every check that can do without it.
"""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgeopt.errors import EdgeoptError, UsageError
from edgeopt.formats.keras.legacy.custom import CustomObjects, resolve_custom_objects
from edgeopt.formats.keras.legacy.stored import Stored, describe_file, describe_tf_keras
from edgeopt.formats.keras.legacy.trust import refuse_code, replace_bytecode
from edgeopt.formats.source import explained

if TYPE_CHECKING:
    import keras

__all__ = ["CustomObjects", "deep_recursion", "load_keras"]

_RECURSION_LIMIT = 100_000
# An honest file spends four bytes on a weight; the rest is room for compression and sharing.
_WEIGHTS_PER_STORED_BYTE = 4
_WEIGHTS_ALWAYS_ALLOWED = 1 << 24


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
    with explained(source if isinstance(source, str | Path) else "the model"):
        stored, custom = _describe(source), resolve_custom_objects(custom_objects)
        if stored.container != "memory":
            stored = replace_bytecode(stored, custom, trust)
            if not trust:
                refuse_code(stored)
        return _build(stored, custom, trust, upsampling)


def _describe(source: object) -> Stored:
    if isinstance(source, str | Path):
        return describe_file(Path(source))
    if not _is_model_of("tf_keras", source):
        raise EdgeoptError(f"expected a Keras model or its path, not a {type(source).__name__}.")
    with deep_recursion():
        return describe_tf_keras(source)


def _build(
    stored: Stored, custom: dict[str, Any], trust: bool, upsampling: str | None
) -> keras.Model:
    from edgeopt.formats.keras.legacy import keras2, keras3
    from edgeopt.formats.keras.screening import screen

    try:
        with deep_recursion(), _weight_budget(stored):
            if stored.version.startswith("2."):
                model = keras2.rebuild(stored, custom, upsampling)
            else:
                model = keras3.load(stored, custom, trust)
            screen(model)
    except EdgeoptError as error:
        raise EdgeoptError(f"{stored.label}: {error}") from error
    return model


def _is_model_of(package: str, source: object) -> bool:
    return package in sys.modules and isinstance(source, sys.modules[package].Model)


@contextmanager
def _weight_budget(stored: Stored) -> Iterator[None]:
    """Stop a small file that declares huge layers before their memory is taken.

    Keras allocates while it builds and has no hook for that, hence the stand-in method.
    """
    import keras

    add_weight = keras.layers.Layer.add_weight
    left = _WEIGHTS_ALWAYS_ALLOWED + _WEIGHTS_PER_STORED_BYTE * stored.size + stored.values
    refusal = None

    def add_weight_within_budget(layer: keras.Layer, *args: Any, **kwargs: Any) -> Any:
        nonlocal left, refusal
        shape = kwargs.get("shape", args[0] if args else None)
        if isinstance(shape, list | tuple):
            left -= math.prod(abs(size or 1) for size in shape)
        if left < 0:
            refusal = refusal or EdgeoptError(
                f"layer '{layer.name}' declares more weights than the file holds; "
                "copy or save the model again."
            )
            raise refusal
        return add_weight(layer, *args, **kwargs)

    keras.layers.Layer.add_weight = add_weight_within_budget
    try:
        yield
    except Exception:
        if refusal:  # Keras wraps or swallows errors that are raised while it builds.
            raise refusal from None
        raise
    finally:
        keras.layers.Layer.add_weight = add_weight
