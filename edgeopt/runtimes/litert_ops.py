"""Reads which ops a LiteRT interpreter runs, and which of them XNNPACK took."""

from __future__ import annotations

import struct
from math import prod
from typing import Any

from edgeopt.runtimes.ops import Executed, Op, count_bn_ops

_DESCRIPTION_FIELD = 3  # of the Model table in the TFLite schema


def executed(interpreter: Any, content: bytes) -> Executed:
    # No public call lists ops. This one gives the file's, then one DELEGATE for each partition.
    nodes = [
        Op(node["op_name"], [int(i) for i in node["inputs"] if i >= 0], list(node["outputs"]))
        for node in interpreter._get_ops_details()
    ]
    ops = [op for op in nodes if op.kind != "DELEGATE"]
    partitions = [op for op in nodes if op.kind == "DELEGATE"]
    delegated = {index for partition in partitions for index in _members(partition, ops)}
    varying = {details["index"] for details in interpreter.get_input_details()}
    varying.update(tensor for op in ops for tensor in op.outputs)
    constant_sizes = {
        details["index"]: prod(details["shape"].tolist())
        for details in interpreter.get_tensor_details()
        if details["index"] not in varying
    }
    bn_ops = count_bn_ops(ops, constant_sizes)
    return Executed(
        ops=[op.kind for op in ops],
        bn_ops_in_file=bn_ops,
        bn_ops_run=bn_ops,  # LiteRT hands ops to the delegate as they are
        marked_unfused=b"unfused" in _description(content),
        partitions=len(partitions),
        outside_delegate=[op.kind for index, op in enumerate(ops) if index not in delegated],
    )


def _members(partition: Op, ops: list[Op]) -> set[int]:
    """The ops between a partition's inputs and its outputs."""
    members, needed = set(), set(partition.outputs)
    for index, op in reversed(list(enumerate(ops))):
        if needed.intersection(op.outputs):
            members.add(index)
            needed.update(set(op.inputs).difference(partition.inputs))
    return members


def _description(content: bytes) -> bytes:
    """Read by offset, because tflite-runtime comes without the schema classes."""

    def number(layout: str, at: int) -> int:
        return struct.unpack_from(layout, content, at)[0]

    table = number("<I", 0)
    fields = table - number("<i", table)
    slot = 4 + 2 * _DESCRIPTION_FIELD
    offset = number("<H", fields + slot) if slot < number("<H", fields) else 0
    if not offset:
        return b""
    text = table + offset + number("<I", table + offset)
    return content[text + 4 : text + 4 + number("<I", text)]
