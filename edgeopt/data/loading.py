"""The one loader behind every command's --data."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from edgeopt.data.arrays import brief_keys, dataset_from_arrays, open_npz, read_npy
from edgeopt.data.dataset import Dataset, as_samples, cast_samples
from edgeopt.data.idx import read_idx_folder
from edgeopt.data.named import NAMES, known_name, load_named
from edgeopt.data.reading import AS_STORED, Reading
from edgeopt.data.shapes import fitted_shape
from edgeopt.errors import EdgeoptError, UsageError
from edgeopt.files import require_kind

Source: TypeAlias = str | Path | Dataset | np.ndarray | Sequence[Any] | Mapping[str, Any]


class InputSpec(Protocol):
    """A model's input. `None` marks a free dimension; axis 0 is the batch."""

    @property
    def name(self) -> str: ...
    @property
    def shape(self) -> Sequence[int | None]: ...
    @property
    def dtype(self) -> Any: ...


class Part(NamedTuple):
    """An array for each of a model's inputs, and the labels if there are any."""

    arrays: list[np.ndarray]
    labels: np.ndarray | None


def load_data(source: Source, reading: Reading = AS_STORED) -> Dataset:
    """Reads a name, a path, an array, an (x, y) pair or a dict with the keys of an .npz."""
    with _opened(source) as (name, content):
        return _as_dataset(content, name, reading.group)


def load_inputs(source: Source, specs: Sequence[InputSpec], limit: int) -> list[np.ndarray]:
    """Up to `limit` samples for each of a model's inputs, in its shape and type."""
    name, parts = read_parts(source, specs)
    arrays = parts[-1].arrays
    # Files are often sorted by class, so the first rows would not stand for the rest.
    rows = np.sort(np.random.default_rng(0).permutation(len(arrays[0]))[:limit])
    return fitted_inputs(arrays, specs, name, rows)


def read_parts(source: Source, specs: Sequence[InputSpec]) -> tuple[str, list[Part]]:
    """A name for messages; then the training part and, if there is one, the test part."""
    with _opened(source) as (name, content):
        parts = _parts(content, specs, name)
    for arrays, labels in parts:
        counts = [len(array) for array in (*arrays, labels) if array is not None]
        if len(set(counts)) > 1:
            raise EdgeoptError(f"{name} has arrays of {counts} rows; give each the same number.")
    return name, parts


def fitted_inputs(
    arrays: Sequence[np.ndarray], specs: Sequence[InputSpec], name: str, rows: np.ndarray
) -> list[np.ndarray]:
    return [_fitted(array, spec, name)[rows] for array, spec in zip(arrays, specs, strict=True)]


def source_path(source: Source) -> Path | None:
    """The file or folder that `source` stands for, if it is one."""
    if isinstance(source, (str, Path)) and not known_name(source):
        return Path(source).expanduser()
    return None


@contextmanager
def _opened(source: Source) -> Iterator[tuple[str, Any]]:
    """A name for messages, and the content as if it had been given in memory."""
    if name := known_name(source):
        yield name, load_named(name)
    elif (path := source_path(source)) is None:
        yield source.name if isinstance(source, Dataset) else "the data", source
    elif not path.exists():
        raise EdgeoptError(
            f"{path} does not exist; check the path, or name a data set: {', '.join(NAMES)}."
        )
    else:
        wanted = "data: an .npz or .npy file, or a folder of IDX files"
        kind = require_kind(path, ("folder", "zip", "npy"), wanted)
        if kind == "zip":
            with open_npz(path) as arrays:
                yield str(path), arrays
        else:
            yield str(path), read_npy(path) if kind == "npy" else read_idx_folder(path, str(path))


def _as_dataset(content: Any, name: str, group: str | None = None) -> Dataset:
    if isinstance(content, Dataset):
        return content
    if isinstance(content, Mapping):
        return dataset_from_arrays(content, name, group)
    if not isinstance(content, tuple):
        return Dataset(name, content)
    if len(content) != 2:
        raise UsageError(f"data given as a tuple must be (x, y), not {len(content)} items.")
    return Dataset(name, *content)


def _parts(content: Any, specs: Sequence[InputSpec], name: str) -> list[Part]:
    names, labels = [spec.name for spec in specs], None
    if isinstance(content, Mapping) and set(names) <= set(content) and names != ["x"]:
        arrays = [content[key] for key in names]
        labels = np.asarray(content["y"]) if "y" in content and "y" not in names else None
    elif _is_array_list(content, len(specs)):
        arrays = list(content)
    elif len(specs) == 1:
        dataset = _as_dataset(content, name)
        pairs = (dataset.x_train, dataset.y_train), (dataset.x_test, dataset.y_test)
        return [Part([x], y) for x, y in pairs if x is not None]
    else:
        found = f"holds {brief_keys(content)}" if isinstance(content, Mapping) else "does not fit"
        raise EdgeoptError(
            f"the model has {len(names)} inputs and {name} {found}; give an .npz file with arrays "
            f"named {', '.join(names)} (in Python, also a dict, or a list in that order)."
        )
    checked = [
        as_samples(array, f"the samples for '{key}' in {name}")
        for key, array in zip(names, arrays, strict=True)
    ]
    return [Part(checked, labels)]


def _is_array_list(content: Any, count: int) -> bool:
    return (
        isinstance(content, (list, tuple))
        and len(content) == count
        and all(hasattr(item, "shape") for item in content)
    )


def _fitted(x: np.ndarray, spec: InputSpec, name: str) -> np.ndarray:
    shape = fitted_shape(x.shape[1:], spec.shape[1:])
    if shape is None:
        raise EdgeoptError(
            f"{name} has {len(x)} samples of shape {x.shape[1:]}, but input '{spec.name}' takes "
            f"samples of shape {tuple(spec.shape[1:])}; give data in that shape and axis order."
        )
    return cast_samples(x, spec.dtype, f"the samples of {name}").reshape(len(x), *shape)
