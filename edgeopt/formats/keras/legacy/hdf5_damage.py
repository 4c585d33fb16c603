"""Damage that the HDF5 library answers with an endless loop or a crash, and not with an error.

Neither can be caught from Python, so it is looked for first. The layouts are those of the HDF5 file
format specification: global heap, local heap and datatype message.
"""

import mmap
import struct
from collections.abc import Iterator
from typing import Any

import h5py

Content = bytes | mmap.mmap

_RECORD = struct.Struct("<H6xQ")  # a text's number and size; its heap's header has the same form
_NAME_HEAP = struct.Struct("<16xQQ")  # the first free block, and where the data lies
_FREE_BLOCK = struct.Struct("<Q8x")  # the next free block
_NO_BLOCK = 1


def check_heaps(content: Content) -> None:
    if any(_has_empty_record(content, at) for at in _places(content, b"GCOL\1\0\0\0")):
        raise ValueError("its table of texts is corrupt")
    if any(_has_circular_free_list(content, at) for at in _places(content, b"HEAP\0\0\0\0")):
        raise ValueError("its table of names is corrupt")


def check_types(item: Any) -> None:
    """Of a group's or dataset's attributes, and of a dataset. `item` is a low-level identifier."""
    holders = [h5py.h5a.open(item, index=at) for at in range(h5py.h5a.get_num_attrs(item))]
    for holder in [*holders, item] if isinstance(item, h5py.h5d.DatasetID) else holders:
        kind = holder.get_type()
        # A type of variable length is a sequence (0) or a text (1); only its encoding shows which.
        if kind.get_class() == h5py.h5t.VLEN and kind.encode()[3] & 15 > 1:
            raise ValueError("one of its types is corrupt")


def _places(content: Content, signature: bytes) -> Iterator[int]:
    at = -1
    while 0 <= (at := content.find(signature, at + 1)) <= len(content) - _NAME_HEAP.size:
        yield at


def _has_empty_record(content: Content, heap: int) -> bool:
    end = min(heap + _RECORD.unpack_from(content, heap)[1], len(content))
    at = heap + _RECORD.size
    while at + _RECORD.size <= end:
        number, size = _RECORD.unpack_from(content, at)
        # Number 0 is the free space, whose size includes its header. Others are padded to 8.
        step = _RECORD.size + size + -size % 8 if number else size
        if step % 2**64 == 0:
            return True
        at += step
    return False


def _has_circular_free_list(content: Content, heap: int) -> bool:
    block, data = _NAME_HEAP.unpack_from(content, heap)
    seen = set()
    while block != _NO_BLOCK and data + block + _FREE_BLOCK.size <= len(content):
        if block in seen:
            return True
        seen.add(block)
        (block,) = _FREE_BLOCK.unpack_from(content, data + block)
    return False
