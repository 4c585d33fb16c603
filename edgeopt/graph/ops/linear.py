"""Dense and convolutions: the operators in which a map ends.

    before:  W (s x + t) + b  =  (W s) x + (W t + b)
    after:   s (W x + b) + t  =  (s W) x + (s b + t)

The first holds for a shift only if every output reads a full window of real inputs.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from edgeopt.graph.affine import AffineMap, Blocked, Shape
from edgeopt.graph.ops.base import Op, Site, Spatial
from edgeopt.graph.quant_params import HIGHEST, QuantizedWeights
from edgeopt.graph.window import Window

# Leaves most of int32 for the sum itself, and for a kernel's own shifts.
_LARGEST_BIAS = 2**24


@dataclass(frozen=True, eq=False)
class Weights:
    """A kernel of shape (*window, inputs per group, outputs), and a bias.

    Folded scales wait in float64 beside the source's own array. A fold therefore copies no
    kernel, and `kernel()` rounds once.
    """

    source: np.ndarray
    groups: int
    input_scale: np.ndarray
    output_scale: np.ndarray
    bias: np.ndarray
    fp16: bool = False  # whether files store the kernel in float16
    limit: int = HIGHEST  # the largest size of a kernel value in int8

    @classmethod
    def of(cls, kernel: np.ndarray, bias: np.ndarray | None, groups: int = 1) -> Weights:
        *_, inputs, outputs = kernel.shape
        bias = np.zeros(outputs) if bias is None else np.asarray(bias, np.float64)
        return cls(kernel, groups, np.ones(inputs * groups), np.ones(outputs), bias)

    @property
    def inputs(self) -> int:
        return len(self.input_scale)

    @property
    def outputs(self) -> int:
        return len(self.output_scale)

    def kernel(self) -> np.ndarray:
        operands = self._by_group(self.input_scale)
        rounded = np.empty(operands[0].shape, np.float32)
        np.einsum("kigo,gi,go->kigo", *operands, out=rounded, dtype=float, casting="same_kind")
        return rounded.reshape(self.source.shape)

    def quantized(self, input_scale: float) -> QuantizedWeights:
        """For int8 inputs of this scale."""
        kernel = self.kernel()
        scales = np.abs(kernel).reshape(-1, self.outputs).max(axis=0) / self.limit
        # Beside tiny weights an ordinary bias would overflow, so their scale is widened.
        scales = np.maximum(scales, np.abs(self.bias) / (input_scale * _LARGEST_BIAS))
        scales = np.maximum(scales, 1e-9 * scales.max() or 1.0).astype(np.float32)
        bias = np.rint(self.bias / (input_scale * scales.astype(float))).astype(np.int32)
        return QuantizedWeights(np.rint(kernel / scales).astype(np.int8), scales, bias)

    def response(self, inputs: np.ndarray) -> np.ndarray:
        """The outputs, without bias, when every position holds `inputs`."""
        return np.einsum("kigo,gi,go->go", *self._by_group(self.input_scale * inputs)).ravel()

    def _by_group(self, input_scale: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        inputs, outputs = self.inputs // self.groups, self.outputs // self.groups
        return (
            self.source.reshape(-1, inputs, self.groups, outputs),
            input_scale.reshape(self.groups, inputs),
            self.output_scale.reshape(self.groups, outputs),
        )

    def reading(self, order: np.ndarray) -> Weights:
        """For inputs that arrive as `x[order]`."""
        return replace(self, source=self.source[order], input_scale=self.input_scale[order])

    def writing(self, order: np.ndarray) -> Weights:
        """For outputs that leave as `y[order]`."""
        source, scale = self.source[:, order], self.output_scale[order]
        return replace(self, source=source, output_scale=scale, bias=self.bias[order])

    def with_window(self, size: tuple[int, ...]) -> Weights:
        return replace(self, source=self.source.reshape(*size, *self.source.shape[-2:]))


@dataclass(frozen=True, eq=False)
class Linear(Op):
    weights: Weights

    @property
    def parameters(self) -> int:
        return self.weights.source.size + (self.weights.outputs if self.weights.bias.any() else 0)

    def multiply_adds(self, site: Site) -> int | None:
        return self._uses(site.output[1:-1])

    def _uses(self, positions: Shape) -> int | None:
        known = [size for size in positions if size is not None]
        return math.prod(known) * self.weights.source.size if len(known) == len(positions) else None

    def check_shift(self) -> None:
        """Raises where a shift of the input is not one constant for each output channel."""

    def absorb_input(self, change: AffineMap) -> Self:
        scale, shift = _per_channel(change)
        weights, bias = self.weights, self.weights.bias
        if change.shifts:
            self.check_shift()
            bias = bias + weights.response(shift)
        folded = replace(weights, input_scale=weights.input_scale * scale, bias=bias)
        return replace(self, weights=folded)

    def absorb_output(self, change: AffineMap) -> Self:
        scale, shift = _per_channel(change)
        weights = self.weights
        bias = weights.bias * scale + shift
        folded = replace(weights, output_scale=weights.output_scale * scale, bias=bias)
        return replace(self, weights=folded)


def _per_channel(change: AffineMap) -> tuple[np.ndarray, np.ndarray]:
    if change.axes - {change.rank - 1}:
        raise Blocked("shares its weights across positions that are scaled or shifted differently")
    return change.scale.ravel(), change.shift.ravel()


@dataclass(frozen=True, eq=False)
class Dense(Linear):
    """On the last axis of a tensor of any rank."""

    def shape(self, *inputs: Shape) -> Shape:
        return (*inputs[0][:-1], self.weights.outputs)


@dataclass(frozen=True, eq=False)
class _Windowed(Linear, Spatial):
    window: Window

    def channels(self, inputs: int | None) -> int:
        return self.weights.outputs

    def multiply_adds(self, site: Site) -> int | None:
        return self._uses(self.positions(site.output))

    def lifted(self) -> Self:
        window = self.window.lifted()
        return replace(self, window=window, weights=self.weights.with_window(window.size))


@dataclass(frozen=True, eq=False)
class Conv(_Windowed):
    """Plain, grouped or depthwise, in one or two dimensions."""

    @property
    def depthwise(self) -> bool:
        return 1 < self.weights.groups == self.weights.inputs

    @property
    def kind(self) -> str:
        return "DepthwiseConv" if self.depthwise else "Conv"

    def output_positions(self, positions: Shape) -> Shape:
        return self.window.outputs(positions)

    def check_shift(self) -> None:
        if self.window.padded:
            raise Blocked("pads with zeros, which a shift does not reach")


@dataclass(frozen=True, eq=False)
class ConvTranspose(_Windowed):
    """Each input adds one stamp of the kernel. `window.pads` are cropped from the result."""

    @classmethod
    def of(cls, weights: Weights, window: Window) -> ConvTranspose:
        """Writes dilation, and negative crops, into the kernel as zeros: all formats have those."""
        assert window.pads is not None
        extra = [(max(-before, 0), max(-after, 0)) for before, after in window.pads]
        stamp = np.zeros((*window.spans, *weights.source.shape[-2:]), np.float32)
        stamp[tuple(slice(None, None, step) for step in window.dilations)] = weights.source
        stamp = np.pad(stamp, [*extra, (0, 0), (0, 0)])
        crops = tuple((max(before, 0), max(after, 0)) for before, after in window.pads)
        plain = Window.valid(stamp.shape[:-2], window.strides).with_pads(crops)
        return cls(replace(weights, source=stamp), plain)

    @property
    def crops(self) -> tuple[tuple[int, int], ...]:
        assert self.window.pads is not None
        return self.window.pads

    def output_positions(self, positions: Shape) -> Shape:
        axes = zip(positions, self.window.strides, self.window.size, self.crops, strict=True)
        return tuple(None if n is None else (n - 1) * s + k - sum(crop) for n, s, k, crop in axes)

    def multiply_adds(self, site: Site) -> int | None:
        return self._uses(self.positions(site.inputs[0]))

    def check_shift(self) -> None:
        if max(*self.window.size, *self.window.strides) > 1:
            raise Blocked("spreads a shift unevenly over its outputs")
