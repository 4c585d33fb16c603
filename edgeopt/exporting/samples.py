"""The inputs that an export is verified on."""

from dataclasses import replace
from typing import Any

import numpy as np

from edgeopt.data.loading import load_inputs
from edgeopt.errors import EdgeoptError
from edgeopt.graph import AffineMap, Blocked, Graph, Node, Tensor
from edgeopt.graph.ops import Affine, Cast, Linear, Opaque, Pad, Reshape, Transpose, Weights
from edgeopt.runtimes.batching import FREE_SIZE, footprint, input_specs

_MOST, _FEWEST = 256, 6
_VALUES_IN_ALL = 2**25  # over all samples and layers


def choose_samples(graph: Graph, data: Any) -> list[np.ndarray]:
    """Rows of `data`, made up to a number that can show variation; or else seeded ones."""
    count = min(max(_VALUES_IN_ALL // footprint(graph), _FEWEST), _MOST)
    specs = input_specs(graph)
    rows = [] if data is None else load_inputs(data, specs, count)
    have = len(rows[0]) if rows else 0
    missing = max((_FEWEST if rows else count) - have, 0)
    missing += -(have + missing) % (specs[0].shape[0] or 1)
    generator = np.random.default_rng(0)
    samples = []
    for index, (name, tensor) in enumerate(graph.inputs.items()):
        sizes = rows[index].shape[1:] if rows else [n or FREE_SIZE for n in tensor.shape[1:]]
        seeded = _seeded(name, tensor, (missing, *sizes), generator)
        samples.append(np.concatenate([rows[index], seeded]) if rows else seeded)
    return samples


def _seeded(name: str, tensor: Tensor, shape: tuple[int, ...], generator: Any) -> np.ndarray:
    dtype = np.dtype(tensor.dtype)
    if dtype.kind not in "fiub":
        raise EdgeoptError(f"input '{name}' holds {tensor.dtype} values, which no export takes.")
    if rows := _table_rows(tensor):
        return generator.integers(0, rows, shape).astype(dtype)
    typical = _typical(tensor) or AffineMap.identity(tensor.rank)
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


def _typical(tensor: Tensor) -> AffineMap | None:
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
            typical = _implied_by_next_batch_norm(node) or AffineMap.identity(tensor.rank)
    typical = typical or AffineMap.identity(tensor.rank)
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


def _implied_by_next_batch_norm(node: Node) -> AffineMap | None:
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
    return AffineMap.of(np.median(deviation / np.sqrt(powers)), level, node.input.rank)
