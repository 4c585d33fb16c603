"""Opens whatever the user hands in as a `Source`."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from edgeopt.errors import EdgeoptError
from edgeopt.files import require_kind
from edgeopt.formats.limits import not_finite, refuse_huge_tensors
from edgeopt.formats.source import InputShapes, Source, explained
from edgeopt.graph.graph import Graph
from edgeopt.graph.ops import Affine, Linear

# The formats' own limit: both are addressed with signed 32-bit offsets.
_MOST_PARAMETERS = 2**31 // 4

Shapes = InputShapes | tuple[int, ...] | list[int] | None


def as_path(model: Any) -> Path | None:
    return Path(model) if isinstance(model, str | os.PathLike) else None


def is_onnx(model: Any) -> bool:
    """Also refuses a file that is no model, before any framework is imported."""
    if path := as_path(model):
        wanted = "a .keras, .h5 or .onnx file, or a SavedModel folder"
        return require_kind(path, ("zip", "hdf5", "folder", "onnx"), wanted) == "onnx"
    return type(model).__name__ == "ModelProto"


def open_source(
    model: Any, input_shape: Shapes, custom_objects: Any, trust: bool, upsampling: str | None = None
) -> Source:
    shapes: InputShapes | None = (
        {None: input_shape} if isinstance(input_shape, tuple | list) else input_shape
    )
    with explained(as_path(model) or "the model"):
        source = _read(
            as_path(model) or model,
            shapes,
            custom_objects=custom_objects,
            trust=trust,
            upsampling=upsampling,
        )
        _check(source.graph)
    return source


def screen_exported(path: Path) -> None:
    """Refuses an ONNX file that should not reach its runtime. Any other file passes."""
    try:
        require_kind(path, ["onnx"], "an ONNX model")
    except EdgeoptError:
        return
    from edgeopt.formats.onnx.screening import screen

    with explained(path):
        screen(path)


def _read(model: Any, shapes: InputShapes | None, **for_keras: Any) -> Source:
    if is_onnx(model):
        from edgeopt.formats.onnx.source import OnnxSource

        return OnnxSource(model, shapes)
    from edgeopt.formats.keras.loading import load_keras

    loaded = load_keras(model, **for_keras)
    from edgeopt.formats.keras.screening import screen
    from edgeopt.formats.keras.source import KerasSource

    if loaded is model:  # whatever had to be loaded has been screened
        screen(loaded)
    return KerasSource(loaded, shapes)


def _check(graph: Graph) -> None:
    if sum(node.op.parameters for node in graph) > _MOST_PARAMETERS:
        raise EdgeoptError(
            "the model's weights pass 2 GB, the most that one exported file holds; "
            "export it in parts."
        )
    refuse_huge_tensors(graph)
    for node in graph:
        arrays = []
        if isinstance(node.op, Linear):
            arrays = [node.op.weights.source, node.op.weights.bias]
        elif isinstance(node.op, Affine):
            arrays = [node.op.map.scale, node.op.map.shift]
        if not all(np.isfinite(array).all() for array in arrays):
            raise not_finite(str(node))
        if any(size is not None and size < 1 for size in node.output.shape) and not graph.carried():
            raise EdgeoptError(f"the input is too small for {node}; give a larger --input-shape.")
