"""Refuses an HDF5 file that would make its reader hang, open other files or unpack too much."""

import io
import math
import mmap
from pathlib import Path

import h5py

from edgeopt.archives import check_unpacked_size
from edgeopt.errors import EdgeoptError
from edgeopt.formats.keras.legacy.hdf5_damage import check_heaps, check_types

# The library walks groups by recursion.
MAX_GROUP_DEPTH = 1000


def checked_value_count(content: Path | bytes, path: Path) -> int:
    """How many values the file holds. `path` is the file itself, or the archive around it."""
    if isinstance(content, bytes):
        check_heaps(content)
    else:
        with content.open("rb") as raw, mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ) as view:
            check_heaps(view)
    with h5py.File(io.BytesIO(content) if isinstance(content, bytes) else content, "r") as file:
        return _count_values(file, path)


def _count_values(file: h5py.File, path: Path) -> int:
    values = unpacked = 0
    for name in (b"/", *_object_names(file, path)):
        # The low-level interface is several times quicker, which counts with 2,000 layers.
        check_types(item := h5py.h5o.open(file.id, name))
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
