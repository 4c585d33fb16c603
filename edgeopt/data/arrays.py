"""NumPy's .npy and .npz files. Pickled content is never loaded: it can run code."""

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from edgeopt.archives import check_archive
from edgeopt.data.dataset import Dataset, require_loadable
from edgeopt.data.reading import AS_STORED, Reading
from edgeopt.errors import EdgeoptError, brief

_FIELD_OF_KEY = {
    "x": "x_train",
    "y": "y_train",
    **{field: field for field in ("x_train", "y_train", "x_test", "y_test")},
}


def read_npy(path: Path) -> np.ndarray:
    require_loadable(path.stat().st_size, str(path))
    with _explained(path), path.open("rb") as file:
        return _whole_array(file)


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
        with _explained(self._path), self._archive.open(member) as file:
            return _whole_array(file)

    def __contains__(self, key: object) -> bool:
        return key in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)


def _whole_array(file: IO[bytes]) -> np.ndarray:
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
    from edgeopt.data.identifiers import is_id_name, may_name_groups, repeating_ids

    named = {
        key: np.asarray(arrays[key]) for key in others if is_id_name(key) or may_name_groups(key)
    }
    fitting = {key: each for key, each in named.items() if each.shape == dataset.x_train.shape[:1]}
    return replace(dataset, ids=repeating_ids(fitting))


def brief_keys(arrays: Mapping[str, Any], limit: int = 8) -> str:
    shown = ", ".join(repr(key) for key in list(arrays)[:limit]) or "nothing"
    return shown + (" and more" if len(arrays) > limit else "")


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the errors of NumPy and of the decompressors share no other base
        if "allow_pickle" in str(error):
            raise EdgeoptError(
                f"{path} holds pickled Python objects, which are never loaded; save plain arrays, "
                "with .astype(float) for samples and .astype(str) for text labels."
            ) from error
        raise EdgeoptError(
            f"{path} is truncated or damaged ({brief(error)}); save or copy it again."
        ) from error
