"""The one loader behind every command's --data, and its rows for a model's inputs."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from edgeopt.data.arrays import (
    NAMES,
    brief_keys,
    dataset_from_arrays,
    holds_idx,
    known_name,
    load_named,
    open_npz,
    read_idx_folder,
    read_npy,
)
from edgeopt.data.card import Matched, shortened
from edgeopt.data.dataset import AS_STORED, Dataset, Reading, as_samples, cast_samples, fitted_shape
from edgeopt.data.labels import known_places
from edgeopt.errors import EdgeoptError, UsageError, listed
from edgeopt.files import reading_from, require_kind
from edgeopt.runtimes.base import Spec

type Source = str | Path | Dataset | Matched | np.ndarray | Sequence[Any] | Mapping[str, Any]
_TEXT_TABLES = (".csv", ".tsv", ".tab", ".txt", ".data")
_PARQUET = (".parquet", ".pq")
_SPREADSHEETS = (".xlsx", ".xls", ".ods")
FEWEST_ROWS = 8
# With fewer, one changed answer is over half a point, so training rows join in the judging.
_ENOUGH_UNSEEN = 200


class Part(NamedTuple):
    """An array for each of a model's inputs, and the labels if there are any."""

    arrays: list[np.ndarray]
    labels: np.ndarray | None


def load_data(source: Source, reading: Reading = AS_STORED) -> Dataset:
    """Reads a name, a path, a data frame, an array, an (x, y) pair or a dict like an .npz."""
    if isinstance(source, Matched):
        source, reading = source.source, source.reading
    with _opened(source, reading) as (name, content):
        dataset = _as_dataset(content, name, reading)
    _refuse_idle_settings(dataset, reading)
    return dataset


def load_inputs(source: Source, specs: Sequence[Spec], limit: int) -> list[np.ndarray]:
    """Up to `limit` samples for each of a model's inputs, in its shape and type."""
    if isinstance(source, Matched):
        source = source.without_labels()
    name, parts = read_parts(source, specs)
    arrays = parts[-1].arrays
    # Files are often sorted by class, so the first rows would not stand for the rest.
    rows = np.sort(np.random.default_rng(0).permutation(len(arrays[0]))[:limit])
    return fitted_inputs(arrays, specs, name, rows)


def read_parts(source: Source, specs: Sequence[Spec]) -> tuple[str, list[Part]]:
    """A name for messages; then the training part and, if there is one, the test part."""
    given = source if isinstance(source, Matched) else Matched(source, AS_STORED)
    reading = given.reading.for_input(specs[0].shape[1:]) if specs else given.reading
    with _opened(given.source, reading) as (name, content):
        parts = _parts(content, specs, name)
    for arrays, labels in parts:
        counts = [len(array) for array in (*arrays, labels) if array is not None]
        if len(set(counts)) > 1:
            raise EdgeoptError(f"{name} has arrays of {counts} rows; give each the same number.")
    if not given.classes:
        return name, parts
    classes, what = np.array(given.classes), f"the labels of {name}"
    return name, [
        Part(arrays, None if y is None else classes[known_places(given.classes, y, what)])
        for arrays, y in parts
    ]


def fitted_inputs(
    arrays: Sequence[np.ndarray], specs: Sequence[Spec], name: str, rows: np.ndarray
) -> list[np.ndarray]:
    return [_fitted(array, spec, name)[rows] for array, spec in zip(arrays, specs, strict=True)]


def source_path(source: Source) -> Path | None:
    """The file or folder that `source` stands for, if it is one."""
    if isinstance(source, Matched):
        return source_path(source.source)
    if isinstance(source, (str, Path)) and not known_name(source):
        return Path(os.path.expanduser(source))  # noqa: PTH111 - pathlib raises for ~unknown
    return None


@contextmanager
def _opened(source: Source, reading: Reading) -> Iterator[tuple[str, Any]]:
    """A name for messages, and the content as if it had been given in memory."""
    if name := known_name(source):
        yield name, load_named(name)
    elif _is_frame(source):
        yield "the data", _read_table(source, reading)
    elif (path := source_path(source)) is None:
        yield source.name if isinstance(source, Dataset) else "the data", _named(source, reading)
    else:
        with reading_from(path), _opened_path(path, reading) as content:
            yield str(path), content


@contextmanager
def _opened_path(path: Path, reading: Reading) -> Iterator[Any]:
    if not path.exists():
        raise EdgeoptError(
            f"{path} does not exist; check the path, or name a data set: {', '.join(NAMES)}."
        )
    if path.is_dir():
        yield _read_folder(path, reading)
    elif path.suffix.lower() in _SPREADSHEETS:
        raise EdgeoptError(f"{path} is a spreadsheet; save it as 'CSV UTF-8' and give that.")
    else:
        tables = ("unknown",) if path.suffix.lower() in _TEXT_TABLES + _PARQUET else ()
        wanted = "data: a .csv, .tsv, .parquet, .npz or .npy file, or a folder"
        kind = require_kind(path, ("zip", "npy", *tables), wanted)
        if kind == "zip":
            with open_npz(path) as arrays:
                yield arrays
        else:
            yield read_npy(path) if kind == "npy" else _read_table(path, reading)


def _is_frame(source: Any) -> bool:
    return hasattr(source, "columns") and hasattr(source, "iloc")


def _named(source: Any, reading: Reading) -> Any:
    """A pair of a data frame and its labels keeps the frame's names."""
    if not (isinstance(source, tuple) and len(source) == 2 and _is_frame(source[0])):
        return source
    frame, y = source
    dataset = _read_table(frame, replace(reading, target=None, needs_target=False))
    name = getattr(y, "name", None)
    return replace(dataset, y_train=y, target=name if isinstance(name, str) else None)


def _read_table(source: Any, reading: Reading) -> Dataset:
    from edgeopt.data.columns import dataset_from_table
    from edgeopt.data.delimited import read_delimited
    from edgeopt.data.table import read_parquet, table_from_frame

    if not isinstance(source, Path):
        return dataset_from_table(table_from_frame(source, "the data"), reading)
    if source.suffix.lower() in _PARQUET:
        return dataset_from_table(read_parquet(source), reading)
    expected = [name for name in (reading.target, *(reading.features or ())) if name]
    return dataset_from_table(read_delimited(source, expected), reading)


def _read_folder(folder: Path, reading: Reading) -> Dataset:
    if holds_idx(folder):
        return read_idx_folder(folder, str(folder))
    from edgeopt.data.images import read_image_folder

    return read_image_folder(folder, reading)


def _refuse_idle_settings(dataset: Dataset, reading: Reading) -> None:
    if dataset.features or reading.features:
        return
    idle = {
        "--target": reading.target,
        "--drop": reading.drop,
        "--keep": reading.keep,
        "--group": reading.group and dataset.groups is None,
    }
    if flag := next((flag for flag, given in idle.items() if given), None):
        raise UsageError(f"{dataset.name} has no named columns, so leave out {flag}.")


def _as_dataset(content: Any, name: str, reading: Reading = AS_STORED) -> Dataset:
    if isinstance(content, Dataset):
        return content
    if isinstance(content, Mapping):
        return dataset_from_arrays(content, name, reading)
    if not isinstance(content, tuple):
        return Dataset(name, content)
    if len(content) != 2:
        raise UsageError(f"data given as a tuple must be (x, y), not {len(content)} items.")
    return Dataset(name, *content)


def _parts(content: Any, specs: Sequence[Spec], name: str) -> list[Part]:
    names, labels = [spec.name for spec in specs], None
    if isinstance(content, Mapping) and set(names) <= set(content) and names != ["x"]:
        arrays = [content[key] for key in names]
        labels = np.asarray(content["y"]) if "y" in content and "y" not in names else None
    elif _is_array_list(content, len(specs)):
        arrays = list(content)
    elif len(specs) == 1:
        dataset = _as_dataset(content, name)
        if dataset.features and not fitted_shape(dataset.x_train.shape[1:], specs[0].shape[1:]):
            raise EdgeoptError(
                f"{name} has {len(dataset.features)} feature columns ({listed(dataset.features, 8)}"
                f"), but the model takes samples of shape {tuple(specs[0].shape[1:])}; name the "
                "column of labels, or keep only the model's columns, in its order."
            )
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


def _fitted(x: np.ndarray, spec: Spec, name: str) -> np.ndarray:
    shape = fitted_shape(x.shape[1:], spec.shape[1:])
    if shape is None:
        raise EdgeoptError(
            f"{name} has {len(x)} samples of shape {x.shape[1:]}, but input '{spec.name}' takes "
            f"samples of shape {tuple(spec.shape[1:])}; give data in that shape and axis order."
        )
    return cast_samples(x, spec.dtype, f"the samples of {name}").reshape(len(x), *shape)


class Split(NamedTuple):
    """An array for each input in both parts. `all_labels` also has those that are not judged.

    `held_out` marks the judged rows that the model was not trained on, where that is known.
    """

    calibration: list[np.ndarray]
    judged: list[np.ndarray]
    labels: np.ndarray | None
    all_labels: np.ndarray | None
    held_out: np.ndarray | None = None


def split_data(source: Source, specs: Sequence[Spec], calibrating: int, judging: int) -> Split:
    """Rows to calibrate on, and others to judge by: the test part, or else half of them or more."""
    name, parts = read_parts(source, specs)
    (train, train_labels), (test, labels) = parts[0], parts[-1]
    unseen = None
    if isinstance(source, Matched) and source.seen:
        unseen = ~np.isin(shortened(test[0]), np.frombuffer(source.seen, "<u4"))
    generator = np.random.default_rng(0)
    order = others = generator.permutation(len(train[0]))
    if len(parts) > 1:
        others = generator.permutation(len(test[0]))
    elif calibrating:
        if len(order) < FEWEST_ROWS:
            raise EdgeoptError(
                f"{name} has {len(order)} samples; calibrating and then checking takes at least "
                f"{FEWEST_ROWS}, and a few hundred do it well."
            )
        # Rows that the model never saw are too scarce to calibrate on, unless they are most.
        spared = order[:0] if unseen is None or unseen.mean() > 0.5 else order[unseen[order]]
        order = order[~np.isin(order, spared)]
        if labels is not None and labels.ndim == 1:
            # Alternate rows of the sorted labels, so that a rare class lands in both halves.
            order = order[np.argsort(labels[order], kind="stable")]
        order, others = generator.permutation(order[1::2]), order[::2]
        others = generator.permutation(np.concatenate([spared, others, order[calibrating:]]))
    if unseen is not None:
        fresh, seen = others[unseen[others]], others[~unseen[others]]
        others = fresh if len(fresh) >= _ENOUGH_UNSEEN else np.concatenate([fresh, seen])
    rows, judged = np.sort(order[:calibrating]), np.sort(others[:judging])
    known = [each for each in (train_labels, labels) if each is not None]
    if isinstance(source, Matched) and source.classes:  # the data may lack some of them
        known = [np.array(source.classes)]
    return Split(
        fitted_inputs(train, specs, name, rows),
        fitted_inputs(test, specs, name, judged),
        None if labels is None else labels[judged],
        np.concatenate(known) if labels is not None else None,
        None if unseen is None else unseen[judged],
    )
