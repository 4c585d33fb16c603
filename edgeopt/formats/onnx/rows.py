"""Layers applied to rows that mix the batch with other axes.

Exporters write a Dense on rank 3 as Reshape to (-1, features), MatMul, and Reshape back. What
treats each row alone can as well be applied to the tensor from before the first Reshape, so that
neither Reshape is needed.
"""

from edgeopt.formats.onnx.layers import Reading
from edgeopt.formats.onnx.values import fixed_count
from edgeopt.graph.ops import Dense, Elementwise, Op, Reshape, Softmax


def on_base(reading: Reading) -> Reading | None:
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
