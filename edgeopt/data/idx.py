"""Folders of IDX files, the format in which MNIST and its relatives are published."""

import gzip
import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np

from edgeopt.data.arrays import dataset_from_arrays
from edgeopt.data.dataset import Dataset, require_loadable, require_unpackable
from edgeopt.errors import EdgeoptError, brief

_FILE_NAME = re.compile(r"(train|t10k|test)-(images|labels)[-.]idx\d-ubyte(\.gz)?", re.IGNORECASE)
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def holds_idx(folder: Path) -> bool:
    return any(_FILE_NAME.fullmatch(path.name) for path in folder.iterdir())


def read_idx_folder(folder: Path, name: str) -> Dataset:
    files: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):  # an unpacked file sorts ahead of its .gz
        if (match := _FILE_NAME.fullmatch(path.name)) and path.is_file():
            axis = "x" if match[2].lower() == "images" else "y"
            part = "train" if match[1].lower() == "train" else "test"
            files.setdefault(f"{axis}_{part}", path)
    if "x_train" not in files:
        raise EdgeoptError(
            f"the folder {folder} has no train-images-idx3-ubyte or train-images-idx3-ubyte.gz; "
            "give a folder of IDX files, or an .npz file."
        )
    return dataset_from_arrays({field: _read_idx(path) for field, path in files.items()}, name)


def _read_idx(path: Path) -> np.ndarray:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            zeros, type_code, rank = struct.unpack(">HBB", file.read(4))
            if zeros or type_code not in _TYPES:
                raise ValueError("it does not start with an IDX header")
            shape = struct.unpack(f">{rank}I", file.read(4 * rank))
            dtype = np.dtype(_TYPES[type_code])
            size = math.prod(shape) * dtype.itemsize
            require_loadable(size, str(path))
            require_unpackable(size, path.stat().st_size, str(path))
            content = file.read(size + 1)  # reading to the end makes gzip test its checksum
        if len(content) != size:
            raise ValueError(f"its length does not fit the shape {shape} in its header")
        return np.frombuffer(content, dtype).reshape(shape).astype(dtype.newbyteorder("="))
    except (ValueError, EOFError, MemoryError, struct.error, zlib.error, gzip.BadGzipFile) as error:
        raise EdgeoptError(
            f"{path} is truncated or damaged ({brief(error)}); copy or download it again."
        ) from error
