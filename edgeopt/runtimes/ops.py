"""The ops in a file and the ops that a runtime makes of it, and which of them are BatchNorm."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

ARITHMETIC = {"add", "sub", "mul", "div"}
# A constant added straight after one of these is the layer's own bias.
_LINEAR = {"matmul", "fusedmatmul", "batch_matmul", "conv", "convtranspose", "transpose_conv"}


class Op(NamedTuple):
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


def count_bn_ops(ops: Iterable[Op], constant_sizes: Mapping[Any, int]) -> int:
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
