"""Works out the tensors that do not depend on the data: constants and arithmetic on shapes.

A shape may be known in part. Operators that only move its entries about are run on the entries'
positions, so `[batch, 8, 8]` keeps its name for the batch through a Gather or a Concat.
"""

import numpy as np
from onnx import TensorProto

from edgeopt.formats.onnx.carried import subgraphs
from edgeopt.formats.onnx.preparing import SMALL
from edgeopt.formats.onnx.single import in_reference
from edgeopt.formats.onnx.values import Call, Value, fixed_count

_INTEGERS = (TensorProto.INT32, TensorProto.INT64)
_MOVERS = {"Concat", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Unsqueeze"}
# Random, or (DequantizeLinear) the mark by which a runtime knows quantized weights.
_LEFT_TO_RUN_TIME = ("Random", "Bernoulli", "Multinomial", "Dropout", "DequantizeLinear")
# A constant that outgrows both this and its operands is smaller left as an operator.
_MOST_GROWTH = 1 << 16
_MOST_MULTIPLE = 16


def sizes_in(value: Value) -> np.ndarray | None:
    """The entries of a shape-like tensor, as numbers or as names."""
    if value.sizes is not None:
        return value.sizes
    count = fixed_count(value.shape)
    if not value.fixed or count > SMALL or value.element not in _INTEGERS:
        return None
    if value.constant is not None:
        return value.constant.astype(object)
    names = [f"{value.name}[{index}]" for index in range(count)]
    return np.array(names, object).reshape([size or 0 for size in value.shape])


def evaluate(call: Call, opsets: dict[str, int], stored: int) -> None:
    """Fills in `constant` or `sizes` of the outputs where it can. The file has `stored` values."""
    given = [value for value in call.inputs if value]
    arrays = {value.name: value.constant for value in given if value.constant is not None}
    if call.kind == "CastLike" and given[0].name in arrays and given[1].element:
        arrays.setdefault(given[1].name, np.empty(0, given[1].dtype))
    if all(value.name in arrays for value in given):
        if _worth_folding(call, arrays, stored):
            for output, array in zip(call.outputs, _run(call, arrays, opsets), strict=False):
                output.hold(array)
    elif call.kind == "Shape" and given[0].dims is not None:
        part = slice(call.attribute("start"), call.attribute("end"))
        _hold_sizes(call.output, np.array(given[0].dims[part], object))
    elif call.kind == "Size" and given[0].fixed:
        call.output.hold(np.array(fixed_count(given[0].shape), np.int64))
    elif call.kind == "Cast" and given[0].sizes is not None:
        if call.output.element in (*_INTEGERS, TensorProto.FLOAT):
            _hold_sizes(call.output, given[0].sizes)
    elif call.kind in _MOVERS:
        _move_sizes(call, given if call.kind == "Concat" else given[:1], arrays, opsets)


def _worth_folding(call: Call, arrays: dict[str, np.ndarray], stored: int) -> bool:
    if call.node.domain or call.kind.startswith(_LEFT_TO_RUN_TIME) or any(subgraphs(call.node)):
        return False
    operands = sum(array.size for array in arrays.values())
    # A chain of Concats could otherwise double a constant at each step.
    room = min(max(_MOST_GROWTH, operands), _MOST_MULTIPLE * max(_MOST_GROWTH, stored))
    return all(output.fixed and fixed_count(output.shape) <= room for output in call.outputs)


def _move_sizes(
    call: Call, moved: list[Value], arrays: dict[str, np.ndarray], opsets: dict[str, int]
) -> None:
    entries: list[object] = []
    for value in moved:
        sizes = sizes_in(value)
        if sizes is None:
            return
        arrays[value.name] = len(entries) + np.arange(sizes.size).reshape(sizes.shape)
        entries += sizes.ravel().tolist()
    small = all(output.fixed and fixed_count(output.shape) <= SMALL for output in call.outputs)
    others = call.inputs[len(moved) :]
    if small and all(not v or (v.constant is not None and v not in moved) for v in others):
        for output, positions in zip(call.outputs, _run(call, arrays, opsets), strict=False):
            _hold_sizes(output, np.array(np.array(entries, object)[positions], object))


def _hold_sizes(value: Value, sizes: np.ndarray) -> None:
    if any(isinstance(size, str) for size in sizes.flat):
        value.sizes = sizes
    else:
        value.hold(sizes.astype(np.int64).astype(value.dtype))


def _run(call: Call, arrays: dict[str, np.ndarray], opsets: dict[str, int]) -> list[np.ndarray]:
    """The outputs, or nothing if ONNX's reference implementation cannot give them."""
    try:
        return in_reference(call.node, arrays, opsets)
    except Exception:  # the node is then carried, and the runtime judges it
        return []
