"""NumPy's .npy and .npz files. Pickled content is never loaded: it can run code."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from edgeopt.data.dataset import Dataset, require_loadable
from edgeopt.errors import EdgeoptError, brief

_FIELD_OF_KEY = {
    "x": "x_train",
    "y": "y_train",
    **{field: field for field in ("x_train", "y_train", "x_test", "y_test")},
}


def read_npy(path: Path) -> np.ndarray:
    require_loadable(path.stat().st_size, str(path))
    with _explained(path):
        return np.load(path, allow_pickle=False)


@contextmanager
def open_npz(path: Path) -> Iterator[Mapping[str, np.ndarray]]:
    """The arrays by name. Each is read when it is asked for, so unused ones cannot fail."""
    with _explained(path), path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        for member in archive.zip.infolist():
            require_loadable(member.file_size, f"{member.filename} in {path}")
        yield archive


def dataset_from_arrays(arrays: Mapping[str, Any], name: str, group: str | None = None) -> Dataset:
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
    return Dataset(name, groups=groups, **{field: arrays[key] for field, key in keys.items()})


def brief_keys(arrays: Mapping[str, Any], limit: int = 8) -> str:
    shown = ", ".join(repr(key) for key in list(arrays)[:limit]) or "nothing"
    return shown + (" and more" if len(arrays) > limit else "")


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, MemoryError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        if "allow_pickle" in str(error):
            raise EdgeoptError(
                f"{path} holds pickled Python objects, which are never loaded; save plain arrays, "
                "with .astype(float) for samples and .astype(str) for text labels."
            ) from error
        raise EdgeoptError(
            f"{path} is truncated or damaged ({brief(error)}); save or copy it again."
        ) from error
