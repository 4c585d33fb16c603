"""What a model holds, and what folding would do to it."""

from dataclasses import asdict, dataclass
from typing import Any

from edgeopt.exporting.pipeline import optimise
from edgeopt.exporting.reading import Shapes, as_path, open_source
from edgeopt.files import require_kind
from edgeopt.graph.listing import Layer, list_layers
from edgeopt.passes.folding import Fate
from edgeopt.passes.layout import lay_out


@dataclass(frozen=True)
class Inspection:
    """`multiply_adds` leaves out the layers for which it is not known. TFLite has no `folds`."""

    layers: list[Layer]
    parameters: int
    multiply_adds: int
    folds: list[Fate] | None
    carried: list[str]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def inspect(
    model: Any,
    *,
    input_shape: Shapes = None,
    custom_objects: Any = None,
    trust: bool = False,
    upsampling: str | None = None,
) -> Inspection:
    """Takes whatever `export` takes, and TFLite files."""
    path = as_path(model)
    kinds = ("zip", "hdf5", "folder", "onnx", "tflite")
    if path and require_kind(path, kinds, "a Keras, ONNX or TFLite model") == "tflite":
        from edgeopt.formats.tflite.listing import list_tflite

        layers, folds, carried = list_tflite(path), None, []
    else:
        graph = open_source(model, input_shape, custom_objects, trust, upsampling).graph
        # Laid out as its own format would be, so that shapes read as its author wrote them.
        from_onnx = "onnx" in graph.origin
        as_written = lay_out(graph, channels_first=from_onnx, merge_pads=False)
        layers = list_layers(as_written, has_batch_axis=not from_onnx)
        folds, carried = optimise(graph)[1], [str(node) for node in graph.carried()]
    parameters = sum(layer.parameters for layer in layers)
    multiply_adds = sum(layer.multiply_adds or 0 for layer in layers)
    return Inspection(layers, parameters, multiply_adds, folds, carried)
