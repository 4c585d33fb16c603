"""Opens the files once on this computer, makes their inputs, and keeps their outputs.

A model is timed on many inputs, because a constant one flatters some kernels. A device's outputs
are set against the host's, because a time is worth nothing if the answer is wrong.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from edgeopt.benchmarking.devices.base import Model
from edgeopt.benchmarking.devices.local import opened_from, order_for, run_locally
from edgeopt.benchmarking.results import Candidate, Settings
from edgeopt.data.card import card_beside, matched
from edgeopt.data.loading import load_inputs
from edgeopt.errors import EdgeoptError, about
from edgeopt.exporting.registry import screen_exported
from edgeopt.runtimes.base import Spec
from edgeopt.runtimes.compiled import library_of

_FORMATS = {"LiteRT": "tflite", "ONNX Runtime": "onnx", "C": "c"}
MAX_FEEDS = 64
MAX_BYTES = 8 << 20

InputScales = Mapping[str, Sequence[float]]
# As shares of an output's largest value.
FLOAT_LIMIT = 0.01
COARSE_LIMIT = 0.25  # processors round 8-bit sums differently, and GPUs compute in 16 bits

Calls = list[list[np.ndarray]]


def prepare(candidates: Sequence[Candidate], settings: Settings, scratch: Path) -> list[Model]:
    orders = [_order(c, scratch / f"{at}.library") for at, c in enumerate(candidates)]
    found = run_locally({"task": "inspect", "models": orders}, settings)["models"]
    models = []
    feeds: dict[str, tuple[list[np.ndarray], Path]] = {}  # shared where the inputs are alike
    for candidate, facts in zip(candidates, found, strict=True):
        specs = [Spec(name, tuple(shape), np.dtype(kind)) for name, shape, kind in facts["inputs"]]
        card = None if settings.data is None else card_beside(Path(candidate.path))
        key = repr((specs, facts["quantization"], card))
        if key not in feeds:
            with about(f"no inputs for {candidate.name}"):
                data = matched(settings.data, card, settings.target)
                stacks = make_feeds(specs, facts["quantization"], data)
            feeds[key] = stacks, scratch / f"{len(feeds)}.npz"
            np.savez(feeds[key][1], *stacks)
        library, ours = facts["options"].get("library"), candidate.opener == Candidate.opener
        size = Path(library).stat().st_size if library else None
        models.append(
            Model(
                label=candidate.name,
                path=Path(candidate.path),
                format=_FORMATS.get(facts["runtime"], "other") if ours else "other",
                inputs=specs,
                feeds=feeds[key][0],
                feeds_file=feeds[key][1],
                opener=candidate.opener,
                options=facts["options"],
                on_host=opened_from(facts)._replace(size_bytes=size),
            )
        )
    return models


def with_outputs(models: Sequence[Model], settings: Settings) -> list[Model]:
    """Adds this computer's outputs, for another's to be compared with."""
    orders = [order_for(model, model.on_host.runtime) for model in models]
    found = run_locally({"task": "inspect", "models": orders}, settings)["models"]
    return [
        replace(model, on_host=model.on_host._replace(outputs=opened_from(facts).outputs))
        for model, facts in zip(models, found, strict=True)
    ]


def _order(candidate: Candidate, library: Path) -> dict[str, Any]:
    """A C file is compiled here, once, and not by every worker."""
    path, options = Path(candidate.path), {}
    screen_exported(path)
    if path.suffix in (".c", ".h"):
        library.write_bytes(library_of(path))
        options["library"] = str(library)
    return {
        "label": candidate.name,
        "path": str(path),
        "opener": candidate.opener,
        "options": options,
    }


def make_feeds(specs: Sequence[Spec], quantization: InputScales, data: Any) -> list[np.ndarray]:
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
    specs: Sequence[Spec], quantization: InputScales, data: Any, calls: int
) -> list[np.ndarray]:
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


def split_outputs(content: bytes, like: Calls, label: str) -> Calls:
    """Raw bytes, one output after another, as arrays like the host's."""
    if len(content) != sum(array.nbytes for call in like for array in call):
        raise _wrong(label, "have another size than on this computer")
    stream, calls = memoryview(content), []
    for call in like:
        arrays = []
        for array in call:
            arrays.append(np.frombuffer(stream[: array.nbytes], array.dtype))
            stream = stream[array.nbytes :]
        calls.append(arrays)
    return calls


def output_error(model: Model, actual: Calls, gpu: bool) -> float:
    """The worst difference, as a share of its output's largest value. Too large a one is raised."""
    worst = 0.0
    for ours, theirs in zip(model.on_host.outputs or [], actual, strict=False):
        if [array.size for array in ours] != [np.size(array) for array in theirs]:
            raise _wrong(model.label, "have another size than on this computer")
        worst = max([worst, *map(_difference, ours, theirs, strict=True)])
    if worst > (COARSE_LIMIT if gpu or _quantized(model) else FLOAT_LIMIT):
        raise _wrong(model.label, f"differ from this computer's by {worst:.1%} of their range")
    return worst


def _difference(expected: np.ndarray, actual: np.ndarray) -> float:
    if expected.dtype.kind not in "biuf":
        return 0.0 if np.array_equal(expected.ravel(), np.ravel(actual)) else np.inf
    ours, theirs = (np.ravel(array).astype(np.float64) for array in (expected, actual))
    finite = np.isfinite(ours)
    if (finite != np.isfinite(theirs)).any():
        return np.inf
    scale = max(np.abs(ours[finite]).max(initial=0), 1e-6)
    return float(np.abs(ours[finite] - theirs[finite]).max(initial=0) / scale)


def _quantized(model: Model) -> bool:
    ops = " ".join(model.on_host.executed.ops) if model.on_host.executed else ""
    narrow = any(spec.dtype.itemsize < 4 for spec in model.inputs)
    return narrow or bool(re.search("quant|qlinear|qgemm|integer|int8", ops, re.IGNORECASE))


def _wrong(label: str, how: str) -> EdgeoptError:
    return EdgeoptError(
        f"{label} was not timed: its outputs on the device {how}; try another format, or another "
        "version of the runtime there."
    )
