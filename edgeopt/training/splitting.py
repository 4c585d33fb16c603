"""Which rows to hold out: stratified at random, by whole groups, or the latest in time.

Rows that are near-copies of each other stay together. Held out at random, such a row is recognised
and not predicted: random labels can score 99%.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from edgeopt.data.card import fingerprints
from edgeopt.data.dataset import Dataset
from edgeopt.errors import EdgeoptError

VALIDATION_SHARE = 0.1
MAX_VALIDATION_ROWS = 5000
_TARGET_BINS = 10
# scikit-learn balances groups one by one, which is slow and needless when there are this many.
_MANY_GROUPS = 2000
_BLOCKS, _FEWEST_IN_A_BLOCK = 50, 5
_GAP_SHARE = 0.1  # of a block
_PAIRS, _FEATURES = 2000, 256  # how much of the data is looked at
_FEWEST_ROWS = 50
# A feature is smooth if neighbours differ by under this share of what any two rows of a class do.
_SMOOTH = 0.2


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
            order = _shuffled_within_strata(self.strata[firsts], seed)
            folds[order] = np.arange(len(firsts)) % count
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


class Split(NamedTuple):
    """`held_out` says in words what validates. `reason` is set where the data decided that."""

    splitter: Splitter
    held_out: str
    reason: str | None = None


def choose_split(
    dataset: Dataset, x: np.ndarray, strata: np.ndarray, how: str, seed: int, *, classes: bool
) -> Split:
    """`how` is auto, random or time. `strata` are the classes, or else bins of the target."""
    groups = None if dataset.groups is None else np.unique(dataset.groups, return_inverse=True)[1]
    rows = "rows" if groups is None else "groups"
    if how == "time":
        times = np.arange(len(x)) if dataset.times is None else dataset.times
        return Split(Splitter(strata, groups, times), f"the latest {rows}")
    plain = Splitter(strata, groups, samples=_duplicates(x) if how == "auto" else None)
    if groups is not None:
        return Split(plain, "whole groups")
    for split in _candidates(dataset, x, plain, classes) if how == "auto" else ():
        trained, held_out = split.splitter.split(seed)
        has_every_class = not classes or np.isin(strata, strata[trained]).all()
        if trained.any() and held_out.any() and has_every_class:
            return split
    if plain.samples is None:
        return Split(plain, "rows at random")
    repeats = len(x) - len(np.unique(plain.samples))
    return Split(
        plain, "rows at random, each with its duplicates", f"{repeats:,} rows repeat others"
    )


def _candidates(dataset: Dataset, x: np.ndarray, plain: Splitter, classes: bool) -> Iterator[Split]:
    for name, codes in dataset.ids.items():
        groups = np.unique(codes, return_inverse=True)[1]
        yield Split(replace(plain, groups=groups), f"whole groups of {name!r}", "that ID repeats")
    rows = x.reshape(len(x), -1)
    overlap = _overlapping_rows(rows)
    if dataset.clock:
        reason = f"{dataset.clock!r} puts the rows in an order in time"
    elif overlap:
        reason = "neighbouring rows are overlapping windows"
    elif dataset.ids or _is_smooth(rows, plain.strata if classes else np.zeros(len(x), int)):
        reason = "neighbouring rows are alike, as in a recording"
    else:
        return
    order = np.arange(len(x)) if dataset.times is None else np.argsort(dataset.times, kind="stable")
    gap = max(int(_GAP_SHARE * len(x) / _BLOCKS), overlap)
    positions = np.argsort(order)
    ordered = replace(plain, positions=positions, gap=gap)
    if not classes:  # between two blocks, a smooth target could be interpolated
        yield Split(replace(ordered, times=positions), "the latest rows", reason)
        return
    blocks = _blocks(plain.strata[order])[positions]
    per_class = np.median(np.bincount(np.unique(np.c_[plain.strata, blocks], axis=0)[:, 0]))
    if per_class >= 2:
        parts = min(int(per_class), plain.parts)
        yield Split(
            replace(ordered, groups=blocks, parts=parts), "separated blocks in time", reason
        )
    tenths = _shares_of_each_class(plain.strata[order], plain.parts)[positions]
    yield Split(replace(ordered, groups=tenths), "a separated block of each class", reason)


def _blocks(labels: np.ndarray) -> np.ndarray:
    """Each row's block. Blocks end where the label changes, so no stretch of a class is cut."""
    changes = np.flatnonzero(np.diff(labels)) + 1
    wanted = np.arange(1, len(labels), max(len(labels) / _BLOCKS, _FEWEST_IN_A_BLOCK))[1:]
    starts = np.unique(np.append(changes, len(labels))[changes.searchsorted(wanted - 1)])
    return starts.searchsorted(np.arange(len(labels)), "right")


def _shares_of_each_class(labels: np.ndarray, parts: int) -> np.ndarray:
    counts = np.bincount(labels)
    rank = np.argsort(np.argsort(labels, kind="stable")) - (counts.cumsum() - counts)[labels]
    return rank * parts // counts[labels]


def _duplicates(x: np.ndarray) -> np.ndarray | None:
    """Equal numbers for equal rows. None if there are none, or too few values to avoid them.

    A few switches or categories repeat in new data too, so all their patterns must be trained on.
    """
    _, firsts, samples = np.unique(fingerprints(x), return_index=True, return_inverse=True)
    if len(firsts) == len(x):
        return None
    expected_twins = float(len(firsts))
    for column in x.reshape(len(x), -1).T:
        shares = np.unique(column[firsts], return_counts=True)[1] / len(firsts)
        expected_twins *= float(shares @ shares)
        if expected_twins < 0.5:
            return samples
    return None


def _overlapping_rows(rows: np.ndarray) -> int:
    """How many rows that follow a window share values with it; 0 if rows are no such windows."""
    size, hops = rows.shape[1], []
    tried = np.unique(np.linspace(0, max(len(rows) - 2, 0), 21).astype(int))
    for row, following in zip(rows[tried], rows[1:][tried[: len(rows) - 1]], strict=False):
        for hop in np.flatnonzero(row[1 : size - size // 8] == following[0])[:_FEATURES] + 1:
            if len(np.unique(row[hop:])) > 3 and np.array_equal(row[hop:], following[: size - hop]):
                hops.append(hop)
                break
    return int((size - 1) // np.median(hops)) if 2 * len(hops) > len(tried) else 0


def _is_smooth(rows: np.ndarray, labels: np.ndarray) -> bool:
    """Within classes, and without monotonic features, since files are sorted by either."""
    generator = np.random.default_rng(0)
    starts = np.sort(generator.permutation(np.flatnonzero(np.diff(labels) == 0))[:_PAIRS])
    columns = generator.permutation(rows.shape[1])[:_FEATURES]
    first, second = (rows[np.ix_(starts + step, columns)].astype(float) for step in (0, 1))
    moved = (first != second).any(axis=1)
    if moved.sum() < _FEWEST_ROWS:
        return False
    first, steps, labels = first[moved], (second - first)[moved], labels[starts[moved]]
    shuffled = generator.permutation(len(first))
    shuffled = shuffled[np.argsort(labels[shuffled], kind="stable")]
    any_two = np.diff(first[shuffled], axis=0)[np.diff(labels[shuffled]) == 0]
    if not len(any_two):
        return False
    spread = np.square(any_two).mean(axis=0)
    wanders = np.minimum((steps > 0).sum(axis=0), (steps < 0).sum(axis=0)) > len(steps) / 20
    smooth = wanders & (np.square(steps).mean(axis=0) < _SMOOTH * spread)
    return bool(smooth.sum() >= max(2, np.count_nonzero(spread) / 2))
