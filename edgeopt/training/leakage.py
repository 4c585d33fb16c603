"""Finds rows that are near-copies of each other, and chooses a split that keeps them together.

Held out at random, such a row is recognised and not predicted: random labels can score 99%.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from edgeopt.data.dataset import Dataset
from edgeopt.data.fingerprints import fingerprints
from edgeopt.training.splitting import Splitter

_BLOCKS, _FEWEST_IN_A_BLOCK = 50, 5
_GAP_SHARE = 0.1  # of a block
_PAIRS, _FEATURES = 2000, 256  # how much of the data is looked at
_FEWEST_ROWS = 50
# A feature is smooth if neighbours differ by under this share of what any two rows of a class do.
_SMOOTH = 0.2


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
