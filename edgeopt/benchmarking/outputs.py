"""A device's outputs against the host's: a time is worth nothing if the answer is wrong."""

import re

import numpy as np

from edgeopt.benchmarking.devices.base import Model
from edgeopt.errors import EdgeoptError

# As shares of an output's largest value.
FLOAT_LIMIT = 0.01
COARSE_LIMIT = 0.25  # processors round 8-bit sums differently, and GPUs compute in 16 bits

Calls = list[list[np.ndarray]]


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
