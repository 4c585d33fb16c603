"""The native form of each ONNX operator. Importing a module here registers its operators."""

from edgeopt.formats.onnx.layers import arithmetic, linear, movement, pooling, unary
from edgeopt.formats.onnx.layers.reading import READERS, Reading

__all__ = ["READERS", "Reading", "arithmetic", "linear", "movement", "pooling", "unary"]
