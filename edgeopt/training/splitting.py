"""Which rows to hold out: stratified at random, by whole groups, or the latest in time."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edgeopt.errors import EdgeoptError

VALIDATION_SHARE = 0.1
MAX_VALIDATION_ROWS = 5000
_TARGET_BINS = 10
# scikit-learn balances groups one by one, which is slow and needless when there are this many.
_MANY_GROUPS = 2000


@dataclass(frozen=True, eq=False)
class Splitter:
    """Each array has one value for each row. `times` is given only for a split by time.

    Equal `samples` are duplicates. A row is not trained on if it is a duplicate of one that is
    held out, or if their `positions` in a recording are within `gap`.
    """

    strata: np.ndarray
    groups: np.ndarray | None = None
    times: np.ndarray | None = None
    samples: np.ndarray | None = None
    positions: np.ndarray | None = None
    gap: int = 0
    parts: int = round(1 / VALIDATION_SHARE)  # of the groups, one of which validates

    def of_rows(self, rows: np.ndarray) -> Splitter:
        arrays: dict[str, Any] = {
            name: each[rows] for name, each in vars(self).items() if isinstance(each, np.ndarray)
        }
        return replace(self, **arrays)

    @property
    def most_folds(self) -> int:
        return len(self.strata if self.groups is None else np.unique(self.groups))

    def split(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Masks of the rows to train and to validate on."""
        held_out = self._validation(seed)
        return self._apart_from(held_out), held_out

    def fold(self, index: int, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """The same for one of `count` folds. By time, only the past is trained on."""
        if self.times is not None:
            moments = self._moments(count + 1)
            block = moments * (count + 1) // (moments.max() + 1)
            return (block <= index) & self._apart_from(block == index + 1), block == index + 1
        held_out = self._fold_of_row(count, seed) == index
        return self._apart_from(held_out), held_out

    def _validation(self, seed: int) -> np.ndarray:
        if self.times is not None:
            moments = self._moments(2)
            cut = np.quantile(moments, 1 - VALIDATION_SHARE, method="higher")
            return moments >= max(cut, 1)
        if self.groups is None:
            firsts, copies = self._distinct()
            return validation_mask(self.strata[firsts], seed)[copies]
        count = max(2, min(self.parts, len(np.unique(self.groups))))
        fold_of_row = self._fold_of_row(count, seed)
        masks = [fold_of_row == fold for fold in np.unique(fold_of_row)]
        # Training on every class comes first, then validating on as many as possible.
        return max(masks, key=lambda m: [len(np.unique(self.strata[rows])) for rows in (~m, m)])

    def _apart_from(self, held_out: np.ndarray) -> np.ndarray:
        near = held_out.copy()
        if self.samples is not None:
            near |= np.isin(self.samples, self.samples[held_out])
        if self.positions is not None:
            taken = np.sort(self.positions[held_out])
            before = taken.searchsorted(self.positions - self.gap)
            near |= taken.searchsorted(self.positions + self.gap, "right") > before
        return ~near

    def _distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """One row for each distinct sample, and for each row the place of its own among those."""
        samples = np.arange(len(self.strata)) if self.samples is None else self.samples
        return np.unique(samples, return_index=True, return_inverse=True)[1:]

    def _moments(self, fewest: int) -> np.ndarray:
        """Each row's rank in time. Equal times share one, and a group has that of its start."""
        assert self.times is not None
        moments = np.unique(self.times, return_inverse=True)[1]
        if self.groups is not None:
            starts = np.full(self.groups.max() + 1, len(moments))
            np.minimum.at(starts, self.groups, moments)
            moments = np.unique(starts[self.groups], return_inverse=True)[1]
        _require_enough(int(moments.max()) + 1, fewest, "different times")
        return moments

    def _fold_of_row(self, count: int, seed: int) -> np.ndarray:
        generator, folds = np.random.default_rng(seed), np.empty(len(self.strata), np.int64)
        if self.groups is None:
            firsts, copies = self._distinct()
            _require_enough(len(firsts), count, "rows")
            folds[_shuffled_within_strata(self.strata[firsts], seed)] = (
                np.arange(len(firsts)) % count
            )
            return folds[copies]
        names, groups = np.unique(self.groups, return_inverse=True)
        _require_enough(len(names), count, "groups")
        shuffled = generator.permutation(len(names))[groups]
        if len(names) <= _MANY_GROUPS and np.bincount(self.strata).max() >= count:
            from sklearn.model_selection import StratifiedGroupKFold

            splits = StratifiedGroupKFold(count).split(folds, self.strata, shuffled)
            for fold, (_, held_out) in enumerate(splits):
                folds[held_out] = fold
            if len(np.unique(folds)) == count:
                return folds
        return shuffled % count


def target_strata(y: np.ndarray) -> np.ndarray:
    """Bins of equal size over a continuous target, so that every part spans its range."""
    bins = max(1, min(_TARGET_BINS, len(y) // 10))
    return np.argsort(np.argsort(y[:, 0], kind="stable")) * bins // len(y)


def validation_mask(y: np.ndarray, seed: int) -> np.ndarray:
    """The same share of each class, but at least one row of it, and never its only row."""
    share = min(VALIDATION_SHARE, MAX_VALIDATION_ROWS / len(y))
    counts = np.bincount(y)
    quotas = np.minimum(np.maximum(np.rint(counts * share), 1), counts - 1)
    place_in_class = np.arange(len(y)) - np.repeat(counts.cumsum() - counts, counts)
    mask = np.zeros(len(y), bool)
    mask[_shuffled_within_strata(y, seed)] = place_in_class < np.repeat(quotas, counts)
    return mask


def _shuffled_within_strata(strata: np.ndarray, seed: int) -> np.ndarray:
    shuffled = np.random.default_rng(seed).permutation(len(strata))
    return shuffled[np.argsort(strata[shuffled], kind="stable")]


def _require_enough(found: int, needed: int, what: str) -> None:
    if found < needed:
        raise EdgeoptError(
            f"this split needs {needed} or more {what}, and the data has {found}; add data, "
            "use fewer folds, or check --group and --split."
        )
