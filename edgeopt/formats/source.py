"""A model as read: its graph, the original to check exports against, and the limits on both.

No model for a small device reaches these sizes, and they cost a bad file nothing to declare.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from edgeopt.errors import EdgeoptError, UsageError
from edgeopt.graph import MOST_ELEMENTS, Graph, Shape, ops
from edgeopt.runtimes.base import Run

# Sizes for inputs, by name. The key None stands for a model's only input.
InputShapes = Mapping[str | None, Sequence[int]]
MOST_BATCH_ELEMENTS = 1 << 30  # of one tensor, for a fixed batch
MOST_NODES = 1_000_000  # once nested models and functions are unfolded
# The formats' own limit: both are addressed with signed 32-bit offsets.
_MOST_PARAMETERS = 2**31 // 4


class Source(ABC):
    graph: Graph

    @abstractmethod
    def can_tap(self, node: str) -> bool: ...

    @abstractmethod
    def open(self, taps: Sequence[str], *, precise: bool = False) -> Run:
        """Runs the original in its own framework: its outputs, and then an array for each tap.

        A tap names a node of `graph` and stands for that node's input.
        `precise` computes in float64.
        """


@contextmanager
def judged_by(framework: Callable[[], object]) -> Iterator[None]:
    """Around a reader, which assumes a model that its own framework accepts.

    If the reader trips, the framework's refusal is the user's answer. Without one, the bug is ours.
    """
    try:
        yield
    except EdgeoptError:
        raise
    except Exception:
        framework()
        raise


def fixed_shapes(declared: dict[str, Shape], given: InputShapes | None) -> dict[str, Shape]:
    """The inputs' shapes with `--input-shape` applied, which may give a batch size or not."""
    shapes = dict(declared)
    for key, sizes in (given or {}).items():
        if key not in declared and (key is not None or len(declared) > 1):
            raise UsageError(f"--input-shape must be NAME=SIZES, naming one of {list(declared)}.")
        name = next(iter(declared)) if key is None else key
        batch, *sample = declared[name]
        wanted = list(sizes[1:] if len(sizes) == len(sample) + 1 else sizes)
        if len(wanted) != len(sample) or any(
            new < 1 or old not in (None, new) for old, new in zip(sample, wanted, strict=True)
        ):
            shown = ",".join(str(size or "?") for size in sample)
            raise UsageError(f"--input-shape does not fit input '{name}', which takes {shown}.")
        shapes[name] = (batch, *wanted)
    return shapes


class Carry(Exception):
    """The layer has no exact native form, so it is carried. The text, if any, says why."""


def require(condition: object, otherwise: str = "") -> None:
    if not condition:
        raise Carry(otherwise)


class BadModelError(EdgeoptError):
    """A model that should not even be run, unlike one that only cannot be exported."""


def refuse_if_huge(what: str, shape: Shape, *, batched: bool = True) -> None:
    """A free size counts as 1."""
    sizes = [max(size or 1, 1) for size in shape]
    if math.prod(sizes[batched:]) > MOST_ELEMENTS or math.prod(sizes) > MOST_BATCH_ELEMENTS:
        shown = "x".join(str(size or "?") for size in shape)
        raise BadModelError(
            f"{what} is {shown}, too large to run and verify; "
            "use smaller sizes, or copy the file again if it is damaged."
        )


def refuse_huge_tensors(graph: Graph) -> None:
    """Free sizes are followed from 1, so that padding and upsampling cannot hide behind them."""
    least = {tensor: tensor.shape for tensor in graph.inputs.values()}
    for name, tensor in graph.inputs.items():
        refuse_if_huge(f"input '{name}'", tensor.shape)
    for node in graph:
        least |= {tensor: tensor.shape for tensor in node.outputs}
        if isinstance(node.op, ops.Activation | ops.Affine | ops.Pad | ops.Spatial | ops.Transpose):
            least[node.output] = node.op.shape(tuple(max(n or 1, 1) for n in least[node.input]))
        if isinstance(node.op, ops.Conv | ops.ConvTranspose | ops.Pool):
            # The formats store these in 32 bits, and they need not show in any shape.
            steps = (*node.op.window.strides, *node.op.window.dilations)
            refuse_if_huge(f"a step of {node}", (max(steps),), batched=False)
        for tensor in node.outputs:
            refuse_if_huge(f"the output of {node}", least[tensor])


def not_finite(what: str) -> BadModelError:
    return BadModelError(
        f"{what} holds NaN or infinite weights, so its training diverged; "
        "use an earlier checkpoint."
    )


def bad_variance(what: str) -> BadModelError:
    return BadModelError(
        f"{what} has a variance that is not positive, even with epsilon, which gives NaN; "
        "use an earlier checkpoint."
    )


def check_graph(graph: Graph) -> None:
    if sum(node.op.parameters for node in graph) > _MOST_PARAMETERS:
        raise EdgeoptError(
            "the model's weights pass 2 GB, the most that one exported file holds; "
            "export it in parts."
        )
    refuse_huge_tensors(graph)
    for node in graph:
        arrays = []
        if isinstance(node.op, ops.Linear):
            arrays = [node.op.weights.source, node.op.weights.bias]
        elif isinstance(node.op, ops.Affine):
            arrays = [node.op.scale, node.op.shift]
        if not all(np.isfinite(array).all() for array in arrays):
            raise not_finite(str(node))
        if any(size is not None and size < 1 for size in node.output.shape) and not graph.carried():
            raise EdgeoptError(f"the input is too small for {node}; give a larger --input-shape.")
