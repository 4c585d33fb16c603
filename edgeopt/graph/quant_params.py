"""How int8 values stand for real ones."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from edgeopt.graph.affine import AffineMap

LOWEST, HIGHEST = -128, 127
# x86 without VNNI adds two products of uint8 and int8 in 16 bits, which holds weights up to this.
REDUCED_RANGE = 64


class QuantParams(NamedTuple):
    """`real = (stored - zero_point) * scale`. Zero is always exact, as padding and ReLU need."""

    scale: float
    zero_point: int

    @classmethod
    def covering(cls, low: float, high: float) -> QuantParams:
        low, high = min(float(low), 0.0), max(float(high), 0.0)
        scale = float(np.float32((high - low) / (HIGHEST - LOWEST))) or 1 / HIGHEST
        return cls(scale, int(np.clip(round(LOWEST - low / scale), LOWEST, HIGHEST)))

    @property
    def low(self) -> float:
        return (LOWEST - self.zero_point) * self.scale

    @property
    def high(self) -> float:
        return (HIGHEST - self.zero_point) * self.scale

    def stored_zero(self, dtype: str) -> int:
        return self.zero_point - LOWEST if dtype == "uint8" else self.zero_point

    def real(self, stored: ArrayLike) -> np.ndarray:
        return (np.asarray(stored, float) - self.zero_point) * self.scale

    def times(self, factor: float) -> QuantParams:
        """Those under which `factor * x` loses nothing."""
        zero_point = self.zero_point if factor > 0 else LOWEST + HIGHEST - self.zero_point
        return QuantParams(float(np.float32(self.scale * abs(factor))), zero_point)

    def quantize(self, values: ArrayLike) -> np.ndarray:
        steps = np.rint(np.asarray(values, float) / self.scale) + self.zero_point
        return np.clip(steps, LOWEST, HIGHEST).astype(np.int8)


class QuantizedWeights(NamedTuple):
    """A symmetric int8 kernel, a scale for each output, and an int32 bias in the sums' units."""

    kernel: np.ndarray
    scales: np.ndarray
    bias: np.ndarray


class PortScale(NamedTuple):
    """An int8 or uint8 input or output: `real = stored * scale + offset`.

    Both arrays broadcast against a sample. `zero_point` is set where one scale serves all features.
    """

    scale: np.ndarray
    offset: np.ndarray
    zero_point: int | None
    dtype: str = "int8"

    @classmethod
    def uniform(cls, scale: float, zero_point: int, *, dtype: str) -> PortScale:
        return cls(np.array(scale), np.array(-zero_point * scale), zero_point, dtype)

    @classmethod
    def of(cls, quant: QuantParams, change: AffineMap) -> PortScale:
        """For real values that are `change` of the quantized ones."""
        whole = AffineMap.of(quant.scale, -quant.zero_point * quant.scale, change.rank).then(change)
        plain = not (change.axes or change.shifts) and change.scale.item() > 0
        scale, offset = np.broadcast_arrays(whole.scale[0], whole.shift[0])
        return cls(scale, offset, quant.zero_point if plain else None)

    def quantize(self, values: np.ndarray) -> np.ndarray:
        steps, limits = np.rint((values - self.offset) / self.scale), np.iinfo(self.dtype)
        return np.clip(steps, limits.min, limits.max).astype(self.dtype)

    def unsigned(self) -> PortScale:
        zero_point = None if self.zero_point is None else self.zero_point - LOWEST
        return PortScale(self.scale, self.offset + LOWEST * self.scale, zero_point, "uint8")

    def real(self, stored: np.ndarray) -> np.ndarray:
        return stored * self.scale + self.offset
