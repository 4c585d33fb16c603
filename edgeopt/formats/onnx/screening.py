"""Refuses an ONNX file that should not be handed to ONNX Runtime."""

from pathlib import Path

from edgeopt.formats.limits import BadModelError, refuse_huge_tensors
from edgeopt.formats.onnx.loading import load
from edgeopt.formats.onnx.preparing import prepare
from edgeopt.formats.onnx.reader import read_onnx


def screen(path: Path) -> None:
    """A run would take as much memory as the file asks for."""
    try:
        graph, _ = read_onnx(prepare(load(path)), None)
        refuse_huge_tensors(graph)
    except BadModelError:
        raise
    except Exception:  # it runs much that cannot be exported, and judges the rest itself
        return
