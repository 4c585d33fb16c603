"""A data set in memory, with its values as stored; and how it is to be read and reshaped."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from edgeopt.errors import EdgeoptError, explained
from edgeopt.files import MOST_UNPACKING_RATIO, unpacks_too_far

MAX_ARRAY_BYTES = 8 * 2**30


@dataclass(frozen=True, eq=False)
class Dataset:
    """Axis 0 counts samples. Labels and the test part are optional.

    `groups` and `times` have one value for each training row, as have the `ids`, which are
    columns that may serve as groups. `clock` names a column of timestamps. `notes` say what
    reading assumed.
    """

    name: str
    x_train: np.ndarray
    y_train: np.ndarray | None = None
    x_test: np.ndarray | None = None
    y_test: np.ndarray | None = None
    features: tuple[str, ...] | None = None
    target: str | None = None
    groups: np.ndarray | None = None
    times: np.ndarray | None = None
    notes: tuple[str, ...] = ()
    ids: dict[str, np.ndarray] = field(default_factory=dict)
    clock: str | None = None

    def __post_init__(self) -> None:
        for part, x_field, y_field in (("", "x_train", "y_train"), ("test ", "x_test", "y_test")):
            x, y = getattr(self, x_field), getattr(self, y_field)
            if x is None:
                if y is not None or x_field == "x_train":
                    raise EdgeoptError(f"{self.name} has no {part}samples; add {x_field}.")
                continue
            x = as_samples(x, f"the {part}samples of {self.name}")
            object.__setattr__(self, x_field, x)
            if y is not None:
                y = np.atleast_1d(_as_array(y, f"the {part}labels of {self.name}"))
                object.__setattr__(self, y_field, y)
                if len(y) != len(x):
                    raise EdgeoptError(
                        f"{self.name} has {len(x)} {part}samples but {len(y)} {part}labels; "
                        "give one label for each sample."
                    )
        for what, values in ("groups", self.groups), ("times", self.times):
            if values is not None and np.shape(values) != (len(self.x_train),):
                raise EdgeoptError(
                    f"{self.name} has {len(self.x_train)} samples but {what} of shape "
                    f"{np.shape(values)}; give one value for each training sample."
                )
        if self.x_test is not None and self.x_test.shape[1:] != self.x_train.shape[1:]:
            raise EdgeoptError(
                f"{self.name} has training samples of shape {self.x_train.shape[1:]} but test "
                f"samples of shape {self.x_test.shape[1:]}; store both alike."
            )


def as_samples(values: Any, what: str) -> np.ndarray:
    """`values` as a non-empty array of real numbers."""
    array = _as_array(values, what)
    if array.dtype.kind not in "biuf":
        raise EdgeoptError(f"{what} are of type {array.dtype}; convert them to real numbers.")
    if not array.ndim or not array.size:
        raise EdgeoptError(f"{what} have shape {array.shape}; give one or more rows of values.")
    return array


def cast_samples(x: np.ndarray, dtype: Any, what: str) -> np.ndarray:
    """`x` in a model's input type. A value that the type cannot hold is named."""
    with np.errstate(invalid="ignore", over="ignore"):
        cast = np.ascontiguousarray(x, dtype)
    held = np.isfinite(cast) if cast.dtype.kind == "f" else cast == x
    if not held.all():
        row, column = divmod(int(held.argmin()), held[0].size)
        raise EdgeoptError(
            f"{what} hold {np.ravel(x[row])[column]} at row {row}, column {column} (counting "
            f"from 0), which is not a finite {cast.dtype} value; fix or drop such rows."
        )
    return cast


def require_loadable(size: int, what: str) -> None:
    if size > MAX_ARRAY_BYTES:
        raise EdgeoptError(
            f"{what} declares {_gibibytes(size)}, over the limit of "
            f"{MAX_ARRAY_BYTES // 2**30} GiB for one array; if it is not damaged, use a subset."
        )


def require_unpackable(size: int, stored: int, what: str) -> None:
    """The rule of `check_archive`, for other files that declare `size` bytes in `stored`."""
    if unpacks_too_far(size, stored):
        raise EdgeoptError(
            f"{what} unpacks to {_gibibytes(size)}, over {MOST_UNPACKING_RATIO} times its size; if "
            "it is not damaged, save it without compression."
        )


def _gibibytes(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB" if size < 2**60 else "more than a billion GiB"


def _as_array(values: Any, what: str) -> np.ndarray:
    with explained(f"{what} need rows of one shape", "pad or crop them", ValueError):
        return np.asarray(values)


@dataclass(frozen=True)
class Reading:
    """What a user or a model says. With `features`, just those columns are taken, in that order."""

    target: str | None = None
    drop: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    group: str | None = None
    by_time: bool = False
    infer_split: bool = False  # look for repeating IDs and timestamps to split by
    needs_target: bool = False
    features: tuple[str, ...] | None = None
    image_size: tuple[int, int] | None = None
    image_channels: int | None = None

    def for_input(self, sample: Sequence[int | None]) -> Reading:
        """Has images read at the size that a model's input takes."""
        height, width, channels = (*sample, 1)[:3] if len(sample) in (2, 3) else (None,) * 3
        if not height or not width or channels not in (1, 3):
            return self
        return replace(self, image_size=(height, width), image_channels=channels)


AS_STORED = Reading()


def fitted_shape(given: tuple[int, ...], wanted: Sequence[int | None]) -> tuple[int, ...] | None:
    """The shape that one sample should take, or None if a reshape could scramble it."""
    if _matches(given, wanted):
        return given
    given_axes = [size for size in given if size != 1]
    wanted_axes = [size for size in wanted if size != 1]
    if _matches(given_axes, wanted_axes):
        sizes = iter(given_axes)
        return tuple(1 if size == 1 else next(sizes) for size in wanted)
    fixed = tuple(size for size in wanted if size is not None)
    if len(fixed) != len(wanted) or math.prod(fixed) != math.prod(given):
        return None
    # A flat row does not say whether its channels come first or last, so it unfolds to 2-D only.
    flattens = len(wanted_axes) == 1
    unfolds = len(given_axes) == 1 and len(wanted_axes) == 2
    return fixed if flattens or unfolds else None


def _matches(given: Sequence[int], wanted: Sequence[int | None]) -> bool:
    return len(given) == len(wanted) and all(
        want in (None, size) for size, want in zip(given, wanted, strict=True)
    )
