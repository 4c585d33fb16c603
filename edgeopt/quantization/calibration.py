"""Measures the range of every tensor, on real data and after folding."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from edgeopt.graph import Graph, Names, QuantParams, Range, Tensor
from edgeopt.graph.ops import Activation, Softmax
from edgeopt.runtimes.base import Run
from edgeopt.runtimes.batching import in_steps

# A logit this far below the winner has a probability under one step.
_LOSING_MARGIN = 6.5
_TAIL_SAMPLES = 8
_VALUES_KEPT = 2**16
_SHRINKS = np.linspace(1, 0.3, 15)

# Opens a float or int8 graph in any runtime.
Open = Callable[[Graph], Run]


def observe(
    graph: Graph, tensors: Sequence[Tensor], samples: Sequence[np.ndarray], open_graph: Open
) -> Iterator[list[np.ndarray]]:
    """The values of `tensors`, a few samples at a time."""
    names = Names(graph.inputs)
    probe = graph.with_outputs({names.fresh("probe"): tensor for tensor in tensors}).rewritten()
    return in_steps(graph, samples, open_graph(probe))


def measure(
    graph: Graph, samples: Sequence[np.ndarray], open_graph: Open
) -> tuple[dict[Tensor, Range], dict[Tensor, np.ndarray]]:
    """The range to give each float tensor, and the mean of each of its channels."""
    floats = (tensor for tensor in graph.tensors() if tensor.dtype == "float32" and tensor.rank)
    records = {t: _Record(len(samples[0]), _is_logits(graph, t)) for t in floats}
    for arrays in observe(graph, list(records), samples, open_graph):
        for record, values in zip(records.values(), arrays, strict=True):
            record.add(values)
    # An outlier among the outputs is an answer that somebody wants, so those are never clipped.
    tail = graph.tail(graph.outputs.values())
    outputs = {*graph.outputs.values(), *(tensor for node in tail for tensor in node.inputs)}
    ranges = {t: _range(graph, t, record, t in outputs) for t, record in records.items()}
    return ranges, {tensor: record.total / record.rows for tensor, record in records.items()}


def _is_logits(graph: Graph, tensor: Tensor) -> bool:
    reader = graph.only_reader(tensor)
    return bool(reader and isinstance(reader.op, Softmax) and reader.op.axis == tensor.rank - 1)


class _Record:
    def __init__(self, samples: int, logits: bool) -> None:
        self.logits, self.lowest_winner = logits, math.inf
        self.lows: list[float] = []
        self.highs: list[float] = []
        self.total, self.rows = np.zeros(1), 0
        self.kept: list[np.ndarray] = []
        self._share = _VALUES_KEPT / samples

    def add(self, values: np.ndarray) -> None:
        rows = values.reshape(-1, values.shape[-1] if values.ndim > 1 else 1)
        self.lows += values.reshape(len(values), -1).min(axis=1).tolist()
        self.highs += values.reshape(len(values), -1).max(axis=1).tolist()
        if self.logits:
            self.lowest_winner = min(self.lowest_winner, rows.max(axis=1).min())
        self.total, self.rows = self.total + rows.sum(axis=0, dtype=float), self.rows + len(rows)
        count = math.ceil(self._share * len(values))
        picks = np.random.default_rng(self.rows).integers(values.size, size=count)
        self.kept.append(values.ravel()[picks] if count < values.size else values.ravel())


def _reach(maxima: ArrayLike) -> float:
    """The largest, plus room for what unseen samples add: none if values pile up at a bound."""
    top = np.sort(maxima)[-_TAIL_SAMPLES:]
    return float(top[-1] + (top[-1] - top[0]) / 2)


def _range(graph: Graph, tensor: Tensor, record: _Record, near_output: bool) -> Range:
    low, high = -_reach(np.negative(record.lows)), _reach(record.highs)
    reader = graph.only_reader(tensor)
    if tensor.producer and isinstance(op := tensor.producer.op, Activation):
        floor, ceiling = op.range(op.row.outputs)  # in TFLite, saturation is what clips to these
        low, high = max(low, floor), min(high, ceiling)
    if record.logits:
        return max(low, float(record.lowest_winner) - _LOSING_MARGIN), high
    if reader and isinstance(reader.op, Activation):
        floor, ceiling = reader.op.range(reader.op.row.saturation)
        low, high = max(low, floor), min(high, ceiling)
    if near_output or not tensor.producer:
        return low, high
    return _least_error(np.clip(np.concatenate(record.kept), low, high), low, high)


def _least_error(values: np.ndarray, low: float, high: float) -> Range:
    """Clips rare outliers where that loses less than the coarser steps would."""
    nonzero = np.count_nonzero(values)
    outer = values[(values < low * _SHRINKS[-1]) | (values > high * _SHRINKS[-1])]

    def error(extent: Range) -> float:
        step = QuantParams.covering(*extent).scale
        return float(np.square(outer - np.clip(outer, *extent)).sum()) + nonzero * step**2 / 12

    _, high = min(((low, high * shrink) for shrink in _SHRINKS), key=error)
    return min(((low * shrink, high) for shrink in _SHRINKS), key=error)
