"""What it means to read one ONNX node, and the parts that several operators share."""

from collections.abc import Callable
from typing import NamedTuple

from edgeopt.formats.onnx.values import Call, Value, fixed_count
from edgeopt.graph import Pads
from edgeopt.graph.ops import Dense, Elementwise, Op, Reshape, Softmax


class Reading(NamedTuple):
    """Operators to apply in turn to the first operand; those that join take the others."""

    operands: list[Value]
    ops: list[Op]


# Gives one reading for each output, or raises `Carry`.
Reader = Callable[[Call], Reading | list[Reading]]
READERS: dict[str, Reader] = {}


def reads(*op_types: str) -> Callable[[Reader], Reader]:
    def register(reader: Reader) -> Reader:
        READERS.update(dict.fromkeys(op_types, reader))
        return reader

    return register


def paired(pads: list[int]) -> Pads:
    """ONNX lists all the starts, then all the ends."""
    half = len(pads) // 2
    return tuple(zip(pads[:half], pads[half:], strict=True))


def on_base(reading: Reading) -> Reading | None:
    """The same on the tensor from before a Reshape that mixed the batch with other axes.

    Exporters write a Dense on rank 3 as Reshape to (-1, features), MatMul, and Reshape back. What
    treats each row alone needs neither Reshape.
    """
    rows, *others = reading.operands
    base, width = rows.base, rows.shape[-1]
    if others or not base or rows.rank != 2 or not width:
        return None
    steps: list[Op] = []
    rank, sample = base.rank, base.shape[1:]
    if sample[-1:] != (width,):
        count, rest = divmod(fixed_count(sample), width)
        if rest or None in sample:
            return None
        steps, rank = [Reshape((count, width))], 3
    for op in reading.ops:
        if isinstance(op, Dense):
            steps.append(op)
        elif isinstance(op, Elementwise):
            steps.append(op.stored_as((0, *[None] * (rank - 2), 1)))
        elif isinstance(op, Softmax):
            steps.append(Softmax(rank - 1))
        else:
            return None
    return Reading([base], steps)
