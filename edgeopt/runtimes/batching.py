"""Runs many samples through a graph's file, in batches that fit the memory."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from edgeopt.errors import EdgeoptError
from edgeopt.graph import MOST_ELEMENTS, Graph
from edgeopt.runtimes.base import Run, Spec

# How many values, over all layers, one call may take; and one whose results are only scored.
_VALUES_AT_ONCE, _VALUES_IN_BULK = 2**22, 2**25
# Divisible by 32, as U-Nets and detectors need, and larger than usual kernels.
FREE_SIZE = 96


def footprint(graph: Graph) -> int:
    """The values that one sample makes in all layers."""
    sizes = [math.prod(size or FREE_SIZE for size in t.shape[1:]) for t in graph.tensors()]
    if max(sizes) > MOST_ELEMENTS:
        raise EdgeoptError(
            f"one sample makes a tensor of {max(sizes):,} values; the limit is {MOST_ELEMENTS:,}."
        )
    return sum(sizes)


def input_specs(graph: Graph) -> list[Spec]:
    return [Spec(name, t.shape, np.dtype(t.dtype)) for name, t in graph.inputs.items()]


def calls_of(graph: Graph, samples: Sequence[np.ndarray]) -> Iterator[list[np.ndarray]]:
    """The samples one by one, or in whole batches of the graph's fixed size."""
    batch = input_specs(graph)[0].shape[0] or 1
    for row in range(0, len(samples[0]) - batch + 1, batch):
        yield [array[row : row + batch] for array in samples]


def in_steps(
    graph: Graph, samples: Sequence[np.ndarray], run: Run, *, bulk: bool = False
) -> Iterator[list[np.ndarray]]:
    """The first call takes one sample, as a device would; the others take batches."""
    fixed, count = input_specs(graph)[0].shape[0], len(samples[0])
    step = fixed or max((_VALUES_IN_BULK if bulk else _VALUES_AT_ONCE) // footprint(graph), 1)
    for start, stop in pairwise([0, *range(fixed or 1, count, step), count]):
        yield run([array[start:stop] for array in samples])


def run_all(
    graph: Graph, samples: Sequence[np.ndarray], run: Run, *, bulk: bool = False
) -> list[np.ndarray]:
    """Each output over all samples. One that has no batch axis first comes flat."""

    def join(parts: tuple[np.ndarray, ...]) -> np.ndarray:
        if len({np.shape(part)[1:] for part in parts}) > 1 or not np.ndim(parts[0]):
            return np.concatenate([np.ravel(part) for part in parts])
        return np.concatenate(parts)

    return [join(parts) for parts in zip(*in_steps(graph, samples, run, bulk=bulk), strict=True)]
