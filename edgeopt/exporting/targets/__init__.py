"""The formats that can be written, by the name that --format takes."""

from edgeopt.exporting.targets.base import Settings, Target
from edgeopt.exporting.targets.c import CTarget
from edgeopt.exporting.targets.keras import KerasTarget
from edgeopt.exporting.targets.onnx import OnnxTarget
from edgeopt.exporting.targets.tflite import TFLiteTarget

__all__ = ["TARGETS", "KerasTarget", "OnnxTarget", "Settings", "Target"]

TARGETS: dict[str, type[Target]] = {
    "tflite": TFLiteTarget,
    "onnx": OnnxTarget,
    "keras": KerasTarget,
    "c": CTarget,
}
