"""Refuses an HDF5 file that would make its reader hang, crash, open other files or unpack too much.

The HDF5 library answers three kinds of damage with an endless loop or a crash, which Python cannot
catch. The layouts here are those of its specification: global heap, local heap and datatype.
"""

import io
import math
import mmap
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py

from edgeopt.errors import EdgeoptError
from edgeopt.files import check_unpacked_size

# The library walks groups by recursion.
MAX_GROUP_DEPTH = 1000
Content = bytes | mmap.mmap

_RECORD = struct.Struct("<H6xQ")  # a text's number and size; its heap's header has the same form
_NAME_HEAP = struct.Struct("<16xQQ")  # the first free block, and where the data lies
_FREE_BLOCK = struct.Struct("<Q8x")  # the next free block
_NO_BLOCK = 1


def checked_value_count(content: Path | bytes, path: Path) -> int:
    """How many values the file holds. `path` is the file itself, or the archive around it."""
    if isinstance(content, bytes):
        _check_heaps(content)
    else:
        with content.open("rb") as raw, mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ) as view:
            _check_heaps(view)
    with h5py.File(io.BytesIO(content) if isinstance(content, bytes) else content, "r") as file:
        return _count_values(file, path)


def _count_values(file: h5py.File, path: Path) -> int:
    values = unpacked = 0
    for name in (b"/", *_object_names(file, path)):
        # The low-level interface is several times quicker, which counts with 2,000 layers.
        _check_types(item := h5py.h5o.open(file.id, name))
        if not isinstance(item, h5py.h5d.DatasetID):
            continue
        storage = item.get_create_plist()
        layout = storage.get_layout()
        if layout == h5py.h5d.VIRTUAL or storage.get_external_count():
            raise _refusal(path, name, "lies in another file")
        count = math.prod(item.shape or ())
        if count > 1 and not item.get_storage_size():
            raise _refusal(path, name, f"declares {count:,} values and holds none")
        chunk = math.prod(storage.get_chunk()) if layout == h5py.h5d.CHUNKED else 0
        values += count
        unpacked += max(count, chunk) * item.get_type().get_size()
    check_unpacked_size(path, unpacked)
    return values


def _object_names(file: h5py.File, path: Path) -> list[bytes]:
    """Follows no link. A soft one can leave the file only through an external one."""
    names = []

    def visit(name: bytes, link: h5py.h5l.LinkInfo) -> EdgeoptError | None:
        if name.count(b"/") > MAX_GROUP_DEPTH:
            return _refusal(path, name[:40], f"nests more than {MAX_GROUP_DEPTH:,} groups deep")
        if link.type == h5py.h5l.TYPE_HARD:
            names.append(name)
        elif link.type != h5py.h5l.TYPE_SOFT:
            return _refusal(path, name, "lies in another file")
        return None

    # Returned, which ends the walk, because h5py garbles what a visitor raises.
    if refusal := file.id.links.visit(visit, info=True):
        raise refusal
    return names


def _refusal(path: Path, name: bytes, fault: str) -> EdgeoptError:
    shown = name.decode(errors="replace")
    return EdgeoptError(f"{path}: '{shown}' {fault}; save the model again from Keras.")


def _check_heaps(content: Content) -> None:
    if any(_has_empty_record(content, at) for at in _places(content, b"GCOL\1\0\0\0")):
        raise ValueError("its table of texts is corrupt")
    if any(_has_circular_free_list(content, at) for at in _places(content, b"HEAP\0\0\0\0")):
        raise ValueError("its table of names is corrupt")


def _check_types(item: Any) -> None:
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
