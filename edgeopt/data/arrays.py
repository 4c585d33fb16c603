"""Data that is stored as arrays: .npy, .npz, the IDX files of MNIST and its relatives, named sets.

Pickled content is never loaded: it can run code.
"""

import gzip
import math
import re
import struct
import sys
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from edgeopt.data.dataset import AS_STORED, Dataset, Reading, require_loadable, require_unpackable
from edgeopt.errors import EdgeoptError, explained
from edgeopt.files import check_archive, undamaged

_FIELD_OF_KEY = {
    "x": "x_train",
    "y": "y_train",
    **{field: field for field in ("x_train", "y_train", "x_test", "y_test")},
}
_FILE_NAME = re.compile(r"(train|t10k|test)-(images|labels)[-.]idx\d-ubyte(\.gz)?", re.IGNORECASE)
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
NAMES = ("digits", "fashion-mnist", "mnist", "cifar10")
DEBIAN_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


def read_npy(path: Path) -> np.ndarray:
    require_loadable(path.stat().st_size, str(path))
    with undamaged(path), path.open("rb") as file:
        return _whole_array(file, path)


@contextmanager
def open_npz(path: Path) -> Iterator[Mapping[str, np.ndarray]]:
    """The arrays by name. Each is read when it is asked for, so unused ones cannot fail."""
    check_archive(path)
    with zipfile.ZipFile(path) as archive:
        yield _StoredArrays(archive, path)


class _StoredArrays(Mapping[str, np.ndarray]):
    """`numpy.load` stops where an array's header says, short of the checksum if that is damaged."""

    def __init__(self, archive: zipfile.ZipFile, path: Path) -> None:
        self._archive, self._path = archive, path
        self._members = {each.filename.removesuffix(".npy"): each for each in archive.infolist()}

    def __getitem__(self, key: str) -> np.ndarray:
        member = self._members[key]
        require_loadable(member.file_size, f"{member.filename} in {self._path}")
        with undamaged(self._path), self._archive.open(member) as file:
            return _whole_array(file, self._path)

    def __contains__(self, key: object) -> bool:
        return key in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)


def _whole_array(file: IO[bytes], path: Path) -> np.ndarray:
    if b"'descr': '|O'" in file.read(64):
        raise EdgeoptError(
            f"{path} holds pickled Python objects, which are never loaded; save plain arrays, "
            "with .astype(float) for samples and .astype(str) for text labels."
        )
    file.seek(0)
    array = np.lib.format.read_array(file, allow_pickle=False)
    if file.read(1):
        raise ValueError(f"it holds more than the one array of shape {array.shape} in its header")
    return array


def dataset_from_arrays(
    arrays: Mapping[str, Any], name: str, reading: Reading = AS_STORED
) -> Dataset:
    group = reading.group
    keys: dict[str, str] = {}
    for key in arrays:
        field = _FIELD_OF_KEY.get(str(key).lower())
        if field and keys.setdefault(field, key) != key:
            raise EdgeoptError(f"{name} holds both '{keys[field]}' and '{key}'; keep only one.")
    if "x_train" not in keys:
        raise EdgeoptError(
            f"{name} holds {brief_keys(arrays)}; expected arrays named x and y, or x_train, "
            "y_train, x_test and y_test, as from numpy.savez(path, x=samples, y=labels)."
        )
    if group and group not in arrays:
        raise EdgeoptError(
            f"{name} holds {brief_keys(arrays)}, and no array '{group}'; give --group the name of "
            "an array with one value for each training sample."
        )
    groups = np.asarray(arrays[group]) if group else None
    dataset = Dataset(name, groups=groups, **{field: arrays[key] for field, key in keys.items()})
    others = [key for key in arrays if isinstance(key, str) and key not in keys.values()]
    if not (reading.infer_split and others):
        return dataset
    from edgeopt.data.columns import is_id_name, may_name_groups, repeating_ids

    named = {k: np.asarray(arrays[k]) for k in others if is_id_name(k) or may_name_groups(k)}
    fitting = {key: each for key, each in named.items() if each.shape == dataset.x_train.shape[:1]}
    return replace(dataset, ids=repeating_ids(fitting))


def brief_keys(arrays: Mapping[str, Any], limit: int = 8) -> str:
    shown = ", ".join(repr(key) for key in list(arrays)[:limit]) or "nothing"
    return shown + (" and more" if len(arrays) > limit else "")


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
    with undamaged(path), (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        zeros, type_code, rank = struct.unpack(">HBB", file.read(4))
        if zeros or type_code not in _TYPES:
            raise ValueError("it does not start with an IDX header")
        shape, dtype = struct.unpack(f">{rank}I", file.read(4 * rank)), np.dtype(_TYPES[type_code])
        require_loadable(size := math.prod(shape) * dtype.itemsize, str(path))
        require_unpackable(size, path.stat().st_size, str(path))
        content = file.read(size + 1)  # reading to the end makes gzip test its checksum
        if len(content) != size:
            raise ValueError(f"its length does not fit the shape {shape} in its header")
        return np.frombuffer(content, dtype).reshape(shape).astype(dtype.newbyteorder("="))


def known_name(source: object) -> str | None:
    """The data set that `source` names, if any. A `Path` or `./mnist` is never a name."""
    name = source.lower().replace("_", "-") if isinstance(source, str) else None
    return name if name in NAMES else None


def load_named(name: str) -> Dataset:
    if name == "digits":
        return _digits()
    if name == "fashion-mnist" and DEBIAN_FASHION_MNIST.is_dir():
        return read_idx_folder(DEBIAN_FASHION_MNIST, name)
    return _through_keras(name)


def _digits() -> Dataset:
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    # scikit-learn gives no test part; a fixed one keeps accuracies comparable across seeds.
    test = np.arange(len(x)) % 5 == 0
    return Dataset("digits", x[~test], y[~test], x[test], y[test])


def _through_keras(name: str) -> Dataset:
    import keras

    way_out = (
        "check the connection, or give --data a local copy (an .npz file or a folder of IDX "
        "files), or use --data digits"
    )
    # Keras draws its download bar on stdout.
    with explained(f"could not download {name}", way_out), redirect_stdout(sys.stderr):
        train, test = getattr(keras.datasets, name.replace("-", "_")).load_data()
    return Dataset(name, *train, *test)
