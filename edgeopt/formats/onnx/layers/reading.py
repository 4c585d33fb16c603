"""What it means to read one ONNX node, and the parts that several operators share."""

from collections.abc import Callable
from typing import NamedTuple

from edgeopt.formats.onnx.values import Call, Carry, Value, require
from edgeopt.graph.ops import Op, Transpose
from edgeopt.graph.window import Pads, Window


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


def image(call: Call) -> Value:
    """The input of a spatial operator, in one or two dimensions."""
    source = call.data()
    require(source.rank in (3, 4))
    return source


def channels_last(source: Value, *ops: Op) -> Reading:
    rank = source.rank
    return Reading([source], [Transpose.channels_last(rank), *ops, Transpose.channels_first(rank)])


def paired(pads: list[int]) -> Pads:
    """ONNX lists all the starts, then all the ends."""
    half = len(pads) // 2
    return tuple(zip(pads[:half], pads[half:], strict=True))


def declared_window(call: Call, size: tuple[int, ...]) -> Window:
    """The window with its explicit pads."""
    window = Window.valid(size, call.attribute("strides"), call.attribute("dilations"))
    pads = call.attribute("pads", [0, 0] * len(size))
    require(tuple(call.attribute("kernel_shape", size)) == size)
    require(len(size) == len(window.strides) == len(window.dilations) == len(pads) / 2)
    require(min(*size, *window.strides, *window.dilations) > 0)
    return window.with_pads(paired(pads))


def sliding_window(call: Call, size: tuple[int, ...]) -> Window:
    """The window of a Conv or a pool."""
    window, rule = declared_window(call, size), call.attribute("auto_pad", "NOTSET")
    require(len(size) == call.operand().rank - 2 and min(call.attribute("pads", [0])) >= 0)
    require(rule == "NOTSET" or not window.padded)
    if rule in ("NOTSET", "VALID"):
        return window
    window = window.same(call.operand().shape[2:])
    if rule == "SAME_UPPER":
        return window
    if rule == "SAME_LOWER" and window.pads is not None:
        return window.with_pads(tuple((after, before) for before, after in window.pads))
    raise Carry
