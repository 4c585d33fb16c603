"""A table as a data set: which columns are the features, the target, the groups and the time."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from edgeopt.data.cells import Cells
from edgeopt.data.dataset import Dataset
from edgeopt.data.identifiers import (
    ID,
    TIMESTAMP,
    looks_like,
    may_name_groups,
    moments,
    repeating_ids,
)
from edgeopt.data.reading import Reading
from edgeopt.data.table import Table
from edgeopt.data.wording import listed
from edgeopt.errors import EdgeoptError


def dataset_from_table(table: Table, reading: Reading) -> Dataset:
    for_a_model = reading.features is not None

    def named(name: str | None, flag: str) -> str | None:
        # Later data need not have the columns that only training used.
        return name and (table.find(name) if for_a_model else table.require(name, flag))

    def all_named(names: Iterable[str], flag: str) -> set[str | None]:
        parts = ([name] if table.find(name) else name.split(",") for name in names)
        return {named(part.strip(), flag) for each in parts for part in each}

    target, group = named(reading.target, "--target"), named(reading.group, "--group")
    dropped, kept = all_named(reading.drop, "--drop"), all_named(reading.keep, "--keep")
    if target and target in (group, *dropped):
        raise EdgeoptError(f"{target!r} is the target, so it cannot go in --drop or --group too.")
    if reading.needs_target and not target:
        raise EdgeoptError(
            f"say which column of {table.name} to predict, with --target: "
            f"{listed(list(table.columns), 12)}."
        )
    cells = Cells(table, [name for name in table.columns if name not in dropped])
    if group:
        cells.require_filled(group)
    unlabelled = not target or (for_a_model and not reading.needs_target and cells.is_blank(target))
    y = cells.labels(target) if target and not unlabelled else None
    candidates = [name for name in table.columns if name not in {target, group, *dropped}]
    judged = candidates if reading.by_time or not for_a_model else []
    if reading.infer_split:  # a column that is dropped still says which rows belong together
        judged = [name for name in table.columns if name not in (target, group)]
    suspects = {name: kind for name in judged if (kind := looks_like(cells, name))}
    notes = [*table.notes, *_label_notes(y)]
    if reading.features is None:
        features = _inferred(cells, candidates, suspects, kept, notes)
    else:
        features = _matched(table, reading.features)
    x = np.empty((len(table.row_numbers), len(features)), np.float32)
    for place, name in enumerate(features):
        x[:, place] = cells.numbers(name)
    clocks = [name for name, kind in suspects.items() if kind == TIMESTAMP]
    ids, times, clock = {}, None, None
    if reading.by_time:
        times = _times(cells, clocks, notes)
    elif reading.infer_split:
        named_groups = (
            name for name in judged if suspects.get(name) == ID or may_name_groups(name)
        )
        ids = repeating_ids({name: cells.codes(name) for name in named_groups})
        if clock := next(iter(clocks), None):
            with suppress(EdgeoptError):  # the order of the rows then stands for that in time
                times = moments(cells, clock)
    return Dataset(
        table.name,
        x,
        y,
        features=reading.features or tuple(features),
        target=target,
        groups=cells.codes(group) if group else None,
        times=times,
        notes=tuple(notes),
        ids=ids,
        clock=clock,
    )


def _inferred(
    cells: Cells,
    candidates: list[str],
    suspects: dict[str, str],
    kept: set[str | None],
    notes: list[str],
) -> list[str]:
    features, reasons = [], []
    for name in candidates:
        if name in suspects and name not in kept:
            reasons.append(f"{name!r}, which looks like {suspects[name]} (see --keep)")
        elif name not in kept and cells.is_words(name):
            reasons.append(f"{name!r}, which holds no numbers; encode it as numbers to use it")
        else:
            features.append(name)
    if not features:
        why = f"it left out {reasons[0]}" if reasons else "check its separators, and --drop"
        raise EdgeoptError(f"{cells.table.name} has no columns left to use as features: {why}.")
    notes += [f"Left out {reason}." for reason in reasons]
    return features


def _matched(table: Table, features: tuple[str, ...]) -> list[str]:
    found = {feature: table.find(feature) for feature in features}
    if lacking := [feature for feature, name in found.items() if name is None]:
        raise EdgeoptError(
            f"{table.name} lacks columns that the model takes: {listed(lacking, 8)}; it has "
            f"{listed(list(table.columns), 8)}. Add or rename them."
        )
    return [name for name in found.values() if name]


def _times(cells: Cells, clocks: list[str], notes: list[str]) -> np.ndarray | None:
    for name in clocks:
        if (times := moments(cells, name)) is not None:
            notes.append(f"The order in time is that of {name!r}.")
            return times
    notes.append("The order in time is that of the rows.")
    return None


def _label_notes(y: np.ndarray | None) -> list[str]:
    labels = sorted(set(y.tolist())) if y is not None and y.dtype.kind == "U" else []
    spellings = Counter(label.casefold() for label in labels)
    alike = [label for label in labels if spellings[label.casefold()] > 1]
    return [f"Labels that differ only in case are separate classes: {listed(alike)}."] * bool(alike)
