"""The formats that can be read and written. Each is imported only once it is needed."""

from os import PathLike
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from edgeopt.errors import EdgeoptError, UsageError
from edgeopt.files import as_path, require_kind
from edgeopt.runtimes import loading
from edgeopt.runtimes.base import Runner

if TYPE_CHECKING:  # `load` starts three times as fast without the compiler
    from edgeopt.exporting.targets import Settings, Target
    from edgeopt.formats.source import InputShapes, Source

type Shapes = InputShapes | tuple[int, ...] | list[int] | None

# By format: the kinds of file that it reads, and what opens one, or a model in memory.
SOURCES = {
    "keras": (("zip", "hdf5", "folder"), "edgeopt.formats.keras.loading:open_keras"),
    "onnx": (("onnx",), "edgeopt.formats.onnx.source:OnnxSource"),
}
# By the name that --format takes.
TARGETS = {
    "tflite": "edgeopt.exporting.targets.tflite:TFLiteTarget",
    "onnx": "edgeopt.exporting.targets.onnx:OnnxTarget",
    "keras": "edgeopt.exporting.targets.keras:KerasTarget",
    "c": "edgeopt.exporting.targets.c:CTarget",
}
SOURCE_KINDS = {kind: format for format, (kinds, _) in SOURCES.items() for kind in kinds}


class KerasOptions(TypedDict, total=False):
    """How to open a Keras file, as the flags of the same names say."""

    custom_objects: Any
    trust: bool
    upsampling: str | None


def format_of(model: Any) -> str:
    """Also refuses a file that is no model, before any framework is imported."""
    if path := as_path(model):
        wanted = "a .keras, .h5 or .onnx file, or a SavedModel folder"
        return SOURCE_KINDS[require_kind(path, SOURCE_KINDS, wanted)]
    return "onnx" if type(model).__name__ == "ModelProto" else "keras"


def open_source(model: Any, input_shape: Shapes = None, **options: Unpack[KerasOptions]) -> Source:
    from edgeopt.formats.source import check_graph

    shapes = {None: input_shape} if isinstance(input_shape, tuple | list) else input_shape
    if unknown := options.keys() - KerasOptions.__optional_keys__:
        raise UsageError(f"there is no option {min(unknown)!r}.")
    opener = resolve_name(SOURCES[format_of(model)][1])
    source: Source = opener(as_path(model) or model, shapes, **options)
    check_graph(source.graph)
    return source


def target_for(format: str, settings: Settings) -> Target:
    return resolve_name(TARGETS[format])(settings)


def load(path: str | PathLike[str], *, threads: int = 1, **options: Any) -> Runner:
    """A callable for any exported file: batches of inputs in, batches of outputs out.

    `keep_bn=True` stops the runtime from folding BatchNorm as it loads the file.
    """
    if Path(path).suffix != ".keras":
        return loading.load(path, threads=threads, **options)
    from edgeopt.formats.keras.loading import load_keras
    from edgeopt.formats.keras.source import KerasRunner

    return KerasRunner(load_keras(path))


def screen_exported(path: Path) -> None:
    """Refuses an ONNX file that should not reach its runtime. Any other file passes."""
    try:
        require_kind(path, ["onnx"], "an ONNX model")
    except EdgeoptError:
        return
    from edgeopt.formats.onnx.source import screen

    screen(path)
