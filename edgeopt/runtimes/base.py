"""What every runtime offers: a call that takes any batch, a timer, and the ops that really run."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import cycle, islice
from time import perf_counter, sleep
from typing import Any, NamedTuple

import numpy as np

from edgeopt.errors import EdgeoptError

Feed = Sequence[np.ndarray]  # the arrays of one call, in the order of the inputs
Run = Callable[[list[np.ndarray]], list[np.ndarray]]

# Large enough for deep convolutional networks, and divisible by any usual stride.
FREE_DIMENSION = 128
ARITHMETIC = {"add", "sub", "mul", "div"}
# A constant added straight after one of these is the layer's own bias.
_LINEAR = {"matmul", "fusedmatmul", "batch_matmul", "conv", "convtranspose", "transpose_conv"}


class Spec(NamedTuple):
    """An input or output. `None` marks a free dimension; axis 0 is the batch."""

    name: str
    shape: tuple[int | None, ...]
    dtype: np.dtype

    def default_shape(self) -> tuple[int, ...]:
        """A shape for one call, where there is no data to give one."""
        return tuple(size or (FREE_DIMENSION if at else 1) for at, size in enumerate(self.shape))


class Runner(ABC):
    """An exported file, ready to call. One runner serves one thread at a time."""

    inputs: list[Spec]
    outputs: list[Spec]
    runtime = "unknown"
    version = "unknown"
    native = False  # whether `timer` loops outside Python

    @abstractmethod
    def _invoke(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """One call of the runtime, on arrays that fit `inputs`."""

    def __call__(self, *arrays: Any, **named: Any) -> Any:
        """Takes a batch for each input: in order, by name, or as one list or dict.

        Returns an array, or a list of them for a model with several outputs.
        """
        if len(arrays) == 1 and isinstance(arrays[0], dict):
            named, arrays = arrays[0], ()
        elif len(arrays) == 1 and len(self.inputs) > 1 and isinstance(arrays[0], (list, tuple)):
            arrays = tuple(arrays[0])
        if named:
            rest = [spec.name for spec in self.inputs[len(arrays) :]]
            if set(named) != set(rest):
                raise EdgeoptError(f"the model takes {rest} by name, not {list(named)}.")
            arrays += tuple(named[name] for name in rest)
        results = self.run(arrays)
        return results[0] if len(results) == 1 else results

    def run(self, arrays: Sequence[Any]) -> list[np.ndarray]:
        """A list of input batches in, a list of output batches out."""
        if len(arrays) != len(self.inputs):
            names = ", ".join(spec.name for spec in self.inputs)
            raise EdgeoptError(f"the model takes one array for each of: {names}.")
        batch = [_fitted(array, self.inputs[index]) for index, array in enumerate(arrays)]
        count, step = len(batch[0]), self.inputs[0].shape[0]
        if any(len(array) != count for array in batch[1:]):
            raise EdgeoptError("the inputs hold different numbers of samples.")
        if step is None or step == count:
            return self._invoke(batch)
        # A fixed batch size: go in steps, filling the last with repeats.
        steps = [np.arange(start, start + step) % count for start in range(0, count, step)]
        parts = [self._invoke([array[rows] for array in batch]) for rows in steps]
        return [np.concatenate([p[i] for p in parts])[:count] for i in range(len(self.outputs))]

    def timer(self, feeds: Sequence[Feed]) -> Timer:
        """Times calls that rotate through `feeds`, which all have the same shapes.

        A runtime overrides this with a thinner path, or with a native loop.
        """
        return PythonTimer(self._invoke, feeds)

    def overhead_timer(self) -> Timer | None:
        """The same path around a model that does nothing, if this runtime has one."""
        return None

    def timing_options(self) -> dict[str, Any]:
        """Further keywords with which to open this file when it is to be timed."""
        return {}

    def quantization(self) -> dict[str, tuple[float, int]]:
        """The scale and zero point of each quantized input, by name."""
        return {}

    def executed(self) -> Executed | None:
        """The ops that really run, if this runtime can tell."""
        return None


def _fitted(values: Any, spec: Spec) -> np.ndarray:
    array = np.ascontiguousarray(values, spec.dtype)
    if array.shape[1:] != spec.shape[1:] and (
        array.ndim != len(spec.shape)
        or any(spec.shape[axis] not in (None, array.shape[axis]) for axis in range(1, array.ndim))
    ):
        wanted = ", ".join(["batch", *(str(size or "any") for size in spec.shape[1:])])
        raise EdgeoptError(f"input '{spec.name}' takes shape ({wanted}), not {array.shape}.")
    if not len(array):
        raise EdgeoptError(f"input '{spec.name}' was given no samples.")
    return array


class Timer(ABC):
    """Calls one loaded model, each time on the next of its inputs."""

    @abstractmethod
    def loops(self, loops: int, calls: int) -> list[float]:
        """The seconds of each of `loops` loops of `calls` calls, with no clock read inside one."""

    def loop(self, calls: int) -> float:
        return self.loops(1, calls)[0]

    def singles(self, calls: int) -> list[float]:
        return self.loops(calls, 1)

    def pause(self, seconds: float) -> None:
        sleep(seconds)


class PythonTimer(Timer):
    """Times `call(feed)` from a Python loop."""

    def __init__(self, call: Callable[[Any], object], feeds: Sequence[Any]) -> None:
        self._call = call
        self._feeds = cycle(feeds)

    def loops(self, loops: int, calls: int) -> list[float]:
        call, seconds = self._call, []
        for feeds in [list(islice(self._feeds, calls)) for _ in range(loops)]:
            start = perf_counter()
            for feed in feeds:
                call(feed)
            seconds.append(perf_counter() - start)
        return seconds


class FileOp(NamedTuple):
    kind: str
    inputs: Sequence[Any]
    outputs: Sequence[Any]


class Executed(NamedTuple):
    """What runs after the runtime's own optimiser has seen the file."""

    ops: list[str]
    bn_ops_in_file: int
    bn_ops_run: int
    marked_unfused: bool
    partitions: int | None = None  # pieces handed to XNNPACK; None without delegates
    outside_delegate: list[str] | None = None


def count_bn_ops(ops: Iterable[FileOp], constant_sizes: Mapping[Any, int]) -> int:
    """BatchNormalization, and arithmetic with one constant for each channel.

    Arithmetic with a single number is not counted: activations such as SELU are made of it.
    """
    constants = dict(constant_sizes)
    from_linear: set[Any] = set()
    count = 0
    for op in ops:
        kind = op.kind.lower()
        sizes = [constants[name] for name in op.inputs if name in constants]
        if len(sizes) == len(op.inputs):  # weights being dequantized or reshaped, not a layer
            constants.update(dict.fromkeys(op.outputs, max(sizes, default=1)))
        elif kind in _LINEAR:
            from_linear.update(op.outputs)
        elif kind == "batchnormalization":
            count += 1
        elif kind in ARITHMETIC and sizes and sizes[0] > 1:
            is_bias = kind == "add" and not from_linear.isdisjoint(op.inputs)
            count += not is_bias
    return count
