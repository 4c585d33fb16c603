"""A table as a data set: which columns are the features, the target, the groups and the time.

Columns that say which row this is, or when, are left out: what they teach fails on new data.
"""

import re
import warnings
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa

from edgeopt.data.dataset import Dataset, Reading
from edgeopt.data.table import HEAD_CELLS, Cells, Table, is_text, matching, numeric_cells
from edgeopt.errors import EdgeoptError, listed

ID, TIMESTAMP = "an ID", "a timestamp"
_ID_WORDS = {"id", "uuid", "guid", "idx"}
_NUMBERED = r"( ?(\d+|id|no|nr|num|number))?"
_PEOPLE = re.compile(
    rf"(subject|subj|user|patient|participant|person|speaker|volunteer){_NUMBERED}"
)
_RECORDINGS = re.compile(rf"(session|recording|trial){_NUMBERED}")
# These also name measurements, so the values decide: rising with each row, or in stretches.
_ROW_NAMES = re.compile(
    rf"(index( level)?|level \d+|unnamed|row|serial|key){_NUMBERED}|(.* )?(no|nr)"
)
_STRETCH_NAMES = re.compile(rf"(run|file ?(name)?|device|experiment|group){_NUMBERED}")
_CLOCK_WORDS = {"timestamp", "datetime", "date"}
_TIME_WORDS = {"time", "t", "ts", "epoch", "millis", "seconds"}
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d{4}|\d\d))($|[ T,])"
    rf"|^(\w+,? )?(\d\d?[-. ]+{_MONTH}[-., ]+\d\d|{_MONTH}\.? \d\d?,? \d\d)"
)
_TIME_OF_DAY = r"^\d\d?:\d\d"
_UNIX_TIME = 10**9  # seconds since 1970 reached this in 2001
_FEW_GROUPS = 5
_FEWEST_ROWS = 20  # with fewer, measurements are distinct or ordered by chance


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
        grouping = (name for name in judged if suspects.get(name) == ID or may_name_groups(name))
        ids = repeating_ids({name: cells.codes(name) for name in grouping})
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
    note = f"Labels that differ only in case are separate classes: {listed(alike)}."
    return [note] if alike else []


def looks_like(cells: Cells, name: str) -> str | None:
    """ID, TIMESTAMP, or None for a column that may be a feature."""
    column, words = cells.table.columns[name], _words(name)
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return TIMESTAMP
    named_id = is_id_name(name)
    if is_text(column):
        head = column[:HEAD_CELLS]
        if matching(head, f"{_DATE}|{_TIME_OF_DAY}").mean() > 0.5:
            return TIMESTAMP
        if numeric_cells(head).mean() < 0.5:
            # Numbers with a unit are distinct too, but they are features that need cleaning.
            measured = matching(head, r"^[-+(]?[$€£]|^[-+(]?\d[\d.,]*\s*[^\d]{1,5}$").mean() > 0.5
            distinct = len(head.unique()) > 0.95 * len(head) >= _FEWEST_ROWS / 2
            return ID if named_id or (distinct and not measured) else None
    if _CLOCK_WORDS & set(words[-1:]) or "timestamp" in words:
        return TIMESTAMP
    try:
        values = cells.numbers(name)
    except EdgeoptError:
        return ID if named_id else None
    return _by_values(values, name)


def is_id_name(name: str) -> bool:
    words = _words(name)
    return bool(_ID_WORDS & set(words) or _is(_PEOPLE, name) or _is(_RECORDINGS, name))


def repeating_ids(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Of these columns of codes, those that name groups of rows. The safest to split by is first.

    A person's rows are alike across recordings, and a coarse group holds the finer ones whole.
    """
    counts = {name: len(np.unique(codes)) for name, codes in columns.items()}

    def names_groups(name: str) -> bool:
        codes = columns[name]
        in_stretches = np.count_nonzero(codes[1:] != codes[:-1]) + 1 == counts[name]
        return 1 < counts[name] < len(codes) and (in_stretches or not _is(_STRETCH_NAMES, name))

    def risk(name: str) -> tuple[bool, bool, int]:
        return not _is(_PEOPLE, name), counts[name] < _FEW_GROUPS, counts[name]

    return {name: columns[name] for name in sorted(filter(names_groups, columns), key=risk)}


def may_name_groups(name: str) -> bool:
    return _is(_STRETCH_NAMES, name) or name.lower() == "groups"


def _is(names: re.Pattern[str], name: str) -> bool:
    return bool(names.fullmatch(" ".join(_words(name))))


def _by_values(values: np.ndarray, name: str) -> str | None:
    steps, named_time = np.diff(values), bool(_TIME_WORDS & set(_words(name)))
    whole = bool((values == np.rint(values)).all())
    distinct = whole and len(np.unique(values)) == len(values)
    if whole and is_id_name(name):
        return ID
    if distinct and _is(_ROW_NAMES, name) and (steps > 0).all():
        return ID
    if len(values) < _FEWEST_ROWS or not steps.any():
        return None
    rises, falls = (steps > 0).sum(), (steps < 0).sum()
    # A clock may start again with each recording.
    ticking = min(rises, falls) <= max(rises, falls) / 10 and rises + falls >= _FEWEST_ROWS / 2
    recent = values.min() >= _UNIX_TIME and values.max() < 2 * values.min()
    if (named_time and (ticking or recent)) or (ticking and recent):
        return TIMESTAMP
    # Being sorted makes no counter: files are often sorted by a feature.
    counter = np.ptp(values) < 1.2 * len(values)
    return ID if distinct and (counter or recent) else None


def moments(cells: Cells, name: str) -> np.ndarray | None:
    """Values that sort a timestamp column's rows; None for a clock that starts again."""
    column = cells.table.columns[name]
    cells.require_filled(name)
    if pa.types.is_temporal(column.type):
        return column.to_numpy()
    if is_text(column) and matching(column[:1], _DATE)[0]:
        return _dates(cells, name)
    if is_text(column) and matching(column[:1], _TIME_OF_DAY)[0]:
        return None
    values = cells.numbers(name)
    steps = np.diff(values)
    restarts = (steps < 0).any() and (steps > 0).any() and len(np.unique(values)) < len(values)
    return None if restarts and values.min() < _UNIX_TIME / 100 else values


def _dates(cells: Cells, name: str) -> np.ndarray:
    import pandas as pd

    column = cells.table.columns[name]
    texts = column.to_pandas()
    year_first = matching(column[:1], r"^\d{4}")[0]
    forms = [{"format": "ISO8601"}] if year_first else [{"dayfirst": True}, {"dayfirst": False}]
    with warnings.catch_warnings(action="ignore"):
        readings = [pd.to_datetime(texts, errors="coerce", utc=True, **form) for form in forms]
    ranks = [each.rank(method="dense").to_numpy() for each in readings if each.notna().all()]
    if ranks and np.array_equal(ranks[0], ranks[-1]):
        return ranks[0]
    best = min(readings, key=lambda each: each.isna().sum())
    row = int((ranks[0] != ranks[-1]).argmax() if ranks else best.isna().to_numpy().argmax())
    fault = "may have its day or its month first" if ranks else "is not a date like the others"
    way_out = "write dates as 2024-01-31, or --drop the column to go by the order of the rows"
    raise cells.table.bad_cell(name, row, f"{texts[row]!r} {fault}; {way_out}")


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
