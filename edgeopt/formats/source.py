"""A model as read: its graph, and the original to check exports against."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from edgeopt.errors import EdgeoptError, UsageError, brief, printable
from edgeopt.graph.graph import Graph
from edgeopt.graph.maps import Shape

# Sizes for inputs, by name. The key None stands for a model's only input.
InputShapes = Mapping[str | None, Sequence[int]]
Run = Callable[[list[np.ndarray]], list[np.ndarray]]


class Source(ABC):
    graph: Graph

    def can_tap(self, node: str) -> bool:
        return True

    @abstractmethod
    def open(self, taps: Sequence[str], *, precise: bool = False) -> Run:
        """Runs the original in its own framework: its outputs, and then an array for each tap.

        A tap names a softmax, sigmoid or tanh node of `graph` and stands for that node's input.
        `precise` computes in float64.
        """


@contextmanager
def explained(label: object) -> Iterator[None]:
    """Whatever a model makes a reader or its libraries raise leaves as one printable line."""
    try:
        try:
            yield
        except EdgeoptError:
            raise
        except Exception as error:
            raise EdgeoptError(
                f"{label} cannot be read ({brief(_first_cause(error))}); save or export it again."
            ) from error
    except EdgeoptError as error:
        error.args = (printable(str(error)),)
        raise


def _first_cause(error: BaseException) -> BaseException:
    """Keras wraps an error once for each model around it, in paragraphs of general advice."""
    while "could not be deserialized" in str(error) and error.__context__:
        error = error.__context__
    return error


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
