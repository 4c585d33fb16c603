"""The inputs that a model is timed on: many, because a constant one flatters some kernels."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from edgeopt.errors import EdgeoptError
from edgeopt.runtimes.base import Spec

MAX_FEEDS = 64
MAX_BYTES = 8 << 20

Quantization = Mapping[str, Sequence[float]]


def make_feeds(specs: Sequence[Spec], quantization: Quantization, data: Any) -> list[np.ndarray]:
    """For each input, the arrays of successive calls, stacked on a new first axis."""
    for spec in specs:
        if spec.dtype.kind not in "biuf":
            raise EdgeoptError(f"input '{spec.name}' is not numeric, so it cannot be timed.")
    shapes = [spec.default_shape() for spec in specs]
    size = sum(prod(shape) * spec.dtype.itemsize for shape, spec in zip(shapes, specs, strict=True))
    calls = int(np.clip(MAX_BYTES // max(size, 1), 2, MAX_FEEDS))
    if data is not None:
        return _from_data(specs, quantization, data, calls)
    generator = np.random.default_rng(0)
    return [
        _random(generator, (calls, *shape), spec.dtype)
        for shape, spec in zip(shapes, specs, strict=True)
    ]


def _random(generator: np.random.Generator, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    if dtype.kind == "f":
        return generator.standard_normal(shape, np.float32).astype(dtype)
    if dtype.kind != "b" and dtype.itemsize == 1:  # pixels, or quantized values
        return generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, True)
    # Wider integers are usually indices or masks, for which only 0 and 1 are sure to be valid.
    return generator.integers(0, 2, shape).astype(dtype)


def _from_data(
    specs: Sequence[Spec], quantization: Quantization, data: Any, calls: int
) -> list[np.ndarray]:
    from edgeopt.data.loading import load_inputs

    real = [s._replace(dtype=np.dtype("float32")) if s.name in quantization else s for s in specs]
    batches = [prod(spec.default_shape()[:1]) for spec in specs]
    arrays = load_inputs(data, real, calls * max(batches))
    stacks = []
    for spec, batch, array in zip(specs, batches, arrays, strict=True):
        if spec.name in quantization:
            scale, zero_point = quantization[spec.name]
            limits = np.iinfo(spec.dtype)
            array = np.clip(np.round(array / scale) + zero_point, limits.min, limits.max)
        rows = np.arange(calls * batch).reshape((calls, batch) if spec.shape else calls)
        stacks.append(array[rows % len(array)].astype(spec.dtype))
    return stacks
