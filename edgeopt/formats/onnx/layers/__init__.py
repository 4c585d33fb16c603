"""The native form of each ONNX operator. Importing a module here registers its operators."""

from edgeopt.formats.onnx.layers import elementwise, movement, windows
