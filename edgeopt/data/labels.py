"""From users' labels to class indices, which are the positions in the model's output."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from edgeopt.errors import EdgeoptError, listed

Label = int | float | str | bool
MAX_CLASSES = 100_000
# Past this many classes, labels that are mostly unique are measurements or IDs.
_FEW_CLASSES = 20
UNSEEN = -1


class Labels(NamedTuple):
    classes: tuple[Label, ...]
    train: np.ndarray
    test: np.ndarray | None  # UNSEEN where the training part lacks the class


def as_numbers(y: np.ndarray) -> np.ndarray:
    """Digits such as 07 as whole numbers, unless two would become one. Other labels as they are."""
    if y.dtype.kind != "U" or not np.strings.isdecimal(y).all() or np.strings.str_len(y).max() > 18:
        return y
    numbers = y.astype(np.int64)
    return numbers if len(np.unique(numbers)) == len(np.unique(y)) else y


def looks_continuous(y: np.ndarray) -> bool:
    """Whether these are measurements to predict, as against the names or numbers of classes."""
    if y.dtype.kind == "U" and (np.strings.startswith(y, "0") & (y != "0")).any():
        y = as_numbers(y)
    if y.dtype.kind not in "iuf":
        return False
    values, counts = np.unique(y[np.isfinite(y)], return_counts=True)
    if y.size != len(y):
        return not np.isin(values, (0, 1)).all()
    if (values != np.rint(values)).any():
        return True
    if len(values) <= _FEW_CLASSES:
        return False
    # Many classes are numbered from 0 or 1 without gaps, and lack the thin tails of a count.
    numbered = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    return not (numbered and counts.min() >= max(3, np.median(counts) / 4))


def encode_labels(y_train: np.ndarray, y_test: np.ndarray | None, name: str) -> Labels:
    values = _one_label_a_row(y_train, f"the labels of {name}")
    classes, train = np.unique(values, return_inverse=True)
    if len(classes) < 2:
        raise EdgeoptError(f"every label of {name} is {classes[0]}; give two or more classes.")
    if len(classes) > min(MAX_CLASSES, max(_FEW_CLASSES, len(values) // 2)):
        raise EdgeoptError(
            f"{name} has {len(classes):,} different labels in {len(values):,} rows, which look "
            "like measurements or IDs; check --target, or use --task regression for numbers."
        )
    if y_test is None:
        return Labels(tuple(classes.tolist()), train, None)
    known = tuple(classes.tolist())
    return Labels(known, train, places_among(known, y_test, f"the test labels of {name}"))


def places_among(classes: tuple[Label, ...], y: np.ndarray, what: str) -> np.ndarray:
    """Each label's place in `classes`, or UNSEEN. 7 is found as "7" too, and "TRUE" as True."""
    index = {label: place for place, label in enumerate(classes)}
    values, rows = np.unique(_one_label_a_row(y, what), return_inverse=True)
    # A spreadsheet drops the zero of 07.
    spellings = Counter(_unpadded(label) for label in classes)
    loose = {_unpadded(c): place for place, c in enumerate(classes) if spellings[_unpadded(c)] == 1}
    places = np.array([index.get(v, loose.get(_unpadded(v), UNSEEN)) for v in values.tolist()])
    if (places == UNSEEN).all():
        raise EdgeoptError(
            f"none of {what} (such as {values[0].item()!r}) is among the training labels "
            f"(such as {classes[0]!r}); label both parts alike."
        )
    return places[rows]


def _unpadded(label: Label) -> str:
    return re.sub(r"^0+(?=\d+$)", "", str(label).casefold())


def known_places(classes: tuple[Label, ...], y: np.ndarray, what: str) -> np.ndarray:
    """As `places_among`, for the classes of a trained model, which must cover every label.

    Whole numbers beside classes that are words are places already.
    """
    y = _one_label_a_row(y, what)
    words = all(isinstance(label, str) and not label.isdecimal() for label in classes)
    if words and y.dtype.kind in "iu" and y.min() >= 0 and y.max() < len(classes):
        return y.astype(np.int64)
    places = places_among(classes, y, what)
    if (places == UNSEEN).any():
        raise EdgeoptError(
            f"{what} include {str(y[places.argmin()])!r}, which is not one of the model's classes "
            f"({listed(classes, 12)}); relabel or remove such rows."
        )
    return places


def _one_label_a_row(y: np.ndarray, what: str) -> np.ndarray:
    if y.dtype.kind == "O":  # as pandas gives them
        if len({isinstance(label, str) for label in y.flat}) > 1:
            raise EdgeoptError(f"{what} mix text with missing values or numbers; use one kind.")
        y = np.array(y.tolist())
    if y.size == len(y):
        y = y.ravel()
    elif y.ndim == 2 and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all():
        return y.argmax(axis=1)
    else:
        raise EdgeoptError(
            f"{what} have shape {y.shape} and are not one-hot; give exactly one class for "
            "each row, or use --task regression."
        )
    if y.dtype.kind == "S":
        return np.char.decode(y, "utf-8", "replace")
    if y.dtype.kind == "f":
        return _whole_if_possible(y, what)
    if y.dtype.kind not in "biuU":
        raise EdgeoptError(f"{what} are of type {y.dtype}; use whole numbers or text.")
    return y


def _whole_if_possible(y: np.ndarray, what: str) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        whole = y.astype(np.int64)
    if (whole == y).all():
        return whole
    if not np.isfinite(y).all():
        row = int(np.isfinite(y).argmin())
        raise EdgeoptError(f"{what} hold {y[row]} at row {row}; label or drop such rows.")
    return y


def class_indices(
    labels: np.ndarray, all_labels: np.ndarray, outputs: int
) -> tuple[tuple[Label, ...], np.ndarray] | None:
    """The classes of a model with this many outputs, and each label's place among them.

    Whole numbers that fit are places already; other labels count in sorted order, as in training.
    None if they are not that model's classes.
    """
    try:
        own, every = (_one_label_a_row(each, "the labels") for each in (labels, all_labels))
    except EdgeoptError:
        return None
    classes, numbers = np.unique(every), as_numbers(every)
    if numbers.dtype.kind in "iu" and numbers.min() >= 0 and numbers.max() < outputs:
        return tuple(range(outputs)), as_numbers(own)
    return (tuple(classes.tolist()), classes.searchsorted(own)) if len(classes) == outputs else None
