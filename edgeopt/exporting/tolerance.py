"""How far an output may stray: 1e-4 of its channel's variation across inputs, plus rounding."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

SHARE_OF_VARIATION = 1e-4
# Two float32 kernels for one function differ by a few units in the last place.
_ROUNDING_STEPS = 8
# Two float32 runs each err by about the source's measured error, which few samples understate.
_NOISE_FACTOR = 4
_ENOUGH_DRAWS = 32
# Below this, a wrong layer could hide in the rounding.
_SIGNAL_OVER_NOISE = 100


@dataclass(frozen=True)
class Expectation:
    """One output of the source, with what each element may differ by."""

    values: np.ndarray
    variation: np.ndarray
    noise: np.ndarray

    @classmethod
    def of(
        cls, values: np.ndarray, *, squashed: bool, precise: np.ndarray | None = None
    ) -> Expectation:
        """`squashed` marks values from an exponential, which runtimes round relative to 1.

        With `precise`, the float64 run, that is the truth and `values` shows the source's noise.
        """
        values = np.atleast_1d(values)
        step = np.finfo(values.dtype).eps if values.dtype.kind == "f" else 0.0
        truth = (
            values.astype(float) if precise is None else precise.reshape(values.shape).astype(float)
        )
        noise = _ROUNDING_STEPS * step * (_per_channel(np.abs(truth)) + squashed)
        if precise is not None:
            noise = noise + _NOISE_FACTOR * _source_noise(values, truth)
        return cls(truth, _per_channel(np.ptp(truth, axis=0, keepdims=True)), noise)

    @property
    def allowed(self) -> np.ndarray:
        return SHARE_OF_VARIATION * self.variation + self.noise + np.finfo(np.float32).tiny

    @property
    def informative(self) -> bool:
        """Whether the input moves the output enough for agreement to mean something."""
        return bool((self.variation > _SIGNAL_OVER_NOISE * self.noise).any())

    def compare(self, actual: np.ndarray) -> tuple[float, float]:
        """The largest error, and the largest share of its allowance that an error takes."""
        errors = np.abs(np.atleast_1d(actual) - self.values)
        errors = np.nan_to_num(errors, nan=np.inf, posinf=np.inf)
        return float(errors.max()), float((errors / self.allowed).max())


def _source_noise(values: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The source's own error in each channel. One with few draws of it borrows from others."""
    errors = np.abs(values - truth)
    noise = _per_channel(errors)
    if errors.size < _ENOUGH_DRAWS * max(errors.shape[1:], default=1):
        noise = np.maximum(noise, np.median(noise))
    stuck = (values == np.median(values, axis=0)).mean(axis=0, keepdims=True) > 0.5
    return np.where(stuck, errors.max(), noise)  # constant, or mostly clipped


def _per_channel(sizes: np.ndarray) -> np.ndarray:
    """The largest size in each element's channel. Any axis may hold them; the strictest counts."""
    axes = range(sizes.ndim)
    maxima = (sizes.max(tuple(a for a in axes if a != axis), keepdims=True) for axis in axes[1:])
    return reduce(np.minimum, maxima, sizes.max(keepdims=True))
