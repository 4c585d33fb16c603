"""The inputs that an export is verified on."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from edgeopt.data.loading import load_inputs
from edgeopt.errors import EdgeoptError
from edgeopt.formats.limits import MOST_ELEMENTS
from edgeopt.formats.source import Run
from edgeopt.graph.graph import Graph, Node, Tensor
from edgeopt.graph.maps import Blocked, Map, Shape
from edgeopt.graph.ops import Affine, Cast, Linear, Opaque, Pad, Reshape, Transpose, Weights
from edgeopt.runtimes.base import Spec

_MOST, _FEWEST = 256, 6
# How many values, over all layers, the samples may take in all, and in one call.
_VALUES_IN_ALL, _VALUES_AT_ONCE = 2**25, 2**22
_VALUES_IN_A_TENSOR = 2**23
_VALUES_TO_JUDGE, _FEWEST_TO_JUDGE = 2**30, 200
# Divisible by 32, as U-Nets and detectors need, and larger than usual kernels.
_FREE_SIZE = 96


def _values(shape: Shape) -> int:
    return math.prod(size or _FREE_SIZE for size in shape[1:])


def _sizes(graph: Graph) -> list[int]:
    tensors = [*graph.inputs.values(), *(tensor for node in graph for tensor in node.outputs)]
    sizes = [_values(tensor.shape) for tensor in tensors]
    if max(sizes) > MOST_ELEMENTS:
        raise EdgeoptError(
            f"one sample makes a tensor of {max(sizes):,} values; the limit is {MOST_ELEMENTS:,}."
        )
    return sizes


def _footprint(graph: Graph) -> int:
    return sum(_sizes(graph))


def affordable(graph: Graph, most: int) -> int:
    """How many samples to calibrate or judge on: `most`, unless the model is large."""
    return min(max(_VALUES_TO_JUDGE // _footprint(graph), _FEWEST_TO_JUDGE), most)


def input_specs(graph: Graph) -> list[Spec]:
    return [Spec(name, t.shape, np.dtype(t.dtype)) for name, t in graph.inputs.items()]


def in_steps(
    graph: Graph, samples: Sequence[np.ndarray], run: Run, *, bulk: bool = False
) -> Iterator[list[np.ndarray]]:
    """The first call takes one sample, as a device would; the others take batches.

    `bulk` makes those as large as they can be for a `run` that lets go of tensors once read.
    """
    fixed, count = next(iter(graph.inputs.values())).shape[0], len(samples[0])
    step = (
        _VALUES_IN_A_TENSOR // max(_sizes(graph)) if bulk else _VALUES_AT_ONCE // _footprint(graph)
    )
    step = fixed or max(step, 1)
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


def choose_samples(graph: Graph, data: Any) -> list[np.ndarray]:
    """Rows of `data`, made up to a number that can show variation; or else seeded ones."""
    count = min(max(_VALUES_IN_ALL // _footprint(graph), _FEWEST), _MOST)
    specs = input_specs(graph)
    rows = [] if data is None else load_inputs(data, specs, count)
    have = len(rows[0]) if rows else 0
    missing = max((_FEWEST if rows else count) - have, 0)
    missing += -(have + missing) % (specs[0].shape[0] or 1)
    generator = np.random.default_rng(0)
    samples = []
    for index, (name, tensor) in enumerate(graph.inputs.items()):
        sizes = rows[index].shape[1:] if rows else [n or _FREE_SIZE for n in tensor.shape[1:]]
        seeded = _seeded(name, tensor, (missing, *sizes), generator)
        samples.append(np.concatenate([rows[index], seeded]) if rows else seeded)
    return samples


def _seeded(name: str, tensor: Tensor, shape: tuple[int, ...], generator: Any) -> np.ndarray:
    dtype = np.dtype(tensor.dtype)
    if dtype.kind not in "fiub":
        raise EdgeoptError(f"input '{name}' holds {tensor.dtype} values, which no export takes.")
    if rows := _table_rows(tensor):
        return generator.integers(0, rows, shape).astype(dtype)
    typical = _typical(tensor) or Map.identity(tensor.rank)
    values = typical(generator.standard_normal(shape, np.float32))
    if dtype.kind in "iu":
        values = np.clip(np.rint(values), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return values > 0 if dtype.kind == "b" else values.astype(dtype)


def _table_rows(tensor: Tensor) -> int | None:
    """The size of the smallest table that `tensor` indexes, directly or past weightless layers."""
    sizes, pending, seen = [], list(tensor.readers), set(tensor.readers)
    while pending:
        node = pending.pop()
        if isinstance(node.op, Opaque) and node.op.table_rows:
            sizes.append(node.op.table_rows)
        elif not node.op.parameters:
            fresh = {reader for output in node.outputs for reader in output.readers} - seen
            seen |= fresh
            pending += fresh
    return min(sizes, default=None)


def _typical(tensor: Tensor) -> Map | None:
    """What turns unit noise into the values that the first stored statistics expect."""
    path: list[Node] = []
    typical = None
    while typical is None and tensor.readers:
        node = next((r for r in tensor.readers if isinstance(r.op, Affine)), tensor.readers[0])
        # Statistics of 0 and 1 are a layer's defaults, and say nothing.
        if isinstance(node.op, Affine) and node.op.expects and node.op.expects.cost:
            typical = node.op.expects
        elif isinstance(node.op, Affine | Cast | Reshape | Transpose | Pad):
            path.append(node)
            tensor = node.output
        else:
            typical = _implied_by_next_batch_norm(node) or Map.identity(tensor.rank)
    typical = typical or Map.identity(tensor.rank)
    try:
        for node in reversed(path):
            if isinstance(node.op, Affine):
                typical = typical.then(node.op.map.inverse())
            elif isinstance(node.op, Pad):
                typical = typical.rearranged(lambda array: array.mean(keepdims=True))
            elif not isinstance(node.op, Cast):
                (typical,) = node.op.backward(typical, node.site)
    except Blocked:
        return None
    return typical


def _implied_by_next_batch_norm(node: Node) -> Map | None:
    """One mean and deviation for all inputs, fitted to the statistics of a layer's output."""
    after = node
    while after.output.readers and isinstance((after := after.output.readers[0]).op, Transpose):
        pass
    if not (isinstance(node.op, Linear) and isinstance(after.op, Affine) and after.op.expects):
        return None
    weights: Weights = node.op.weights
    mean, deviation = after.op.expects.shift.ravel(), after.op.expects.scale.ravel()
    if {mean.size, deviation.size} - {1, weights.outputs}:
        return None
    sums = weights.response(np.ones(1))
    powers = replace(weights, source=np.square(weights.source)).response(np.ones(1))
    if not (sums.any() and powers.all()):
        return None
    level = sums @ (mean - weights.bias) / (sums @ sums)
    return Map.of(np.median(deviation / np.sqrt(powers)), level, node.input.rank)
