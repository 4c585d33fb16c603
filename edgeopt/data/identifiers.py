"""Columns that say which row this is, or when. A model that learns from them fails on new data."""

import re
import warnings

import numpy as np
import pyarrow as pa

from edgeopt.data.cells import HEAD_CELLS, Cells, is_text, matching, numeric_cells
from edgeopt.errors import EdgeoptError

ID, TIMESTAMP = "an ID", "a timestamp"
_ID_WORDS = {"id", "uuid", "guid", "idx"}
_ID_NAMES = re.compile(
    r"(index|level|unnamed|row|serial|key|no|nr|subject|user|patient|participant|session"
    r"|recording|trial)( (\d+|no|nr|num|number))?|index level \d+|(row|user|subject|patient)id"
)
_CLOCK_WORDS = {"timestamp", "datetime", "date"}
_TIME_WORDS = {"time", "t", "ts", "epoch", "millis", "seconds"}
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d{4}|\d\d))($|[ T,])"
    rf"|^(\w+,? )?(\d\d?[-. ]+{_MONTH}[-., ]+\d\d|{_MONTH}\.? \d\d?,? \d\d)"
)
_TIME_OF_DAY = r"^\d\d?:\d\d"
_UNIX_TIME = 10**9  # seconds since 1970 reached this in 2001
_FEWEST_ROWS = 20  # with fewer, measurements are distinct or ordered by chance


def looks_like(cells: Cells, name: str) -> str | None:
    """ID, TIMESTAMP, or None for a column that may be a feature."""
    column, words = cells.table.columns[name], _words(name)
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return TIMESTAMP
    named_id = bool(_ID_WORDS & set(words) or _ID_NAMES.fullmatch(" ".join(words)))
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
    return _by_values(values, bool(_TIME_WORDS & set(words)), named_id)


def _by_values(values: np.ndarray, named_time: bool, named_id: bool) -> str | None:
    steps = np.diff(values)
    whole = bool((values == np.rint(values)).all())
    if named_id and whole:
        return ID
    if len(values) < _FEWEST_ROWS or not steps.any():
        return None
    rises, falls = (steps > 0).sum(), (steps < 0).sum()
    # A clock may start again with each recording.
    ticking = min(rises, falls) <= max(rises, falls) / 10 and rises + falls >= _FEWEST_ROWS / 2
    recent = values.min() >= _UNIX_TIME and values.max() < 2 * values.min()
    if (named_time and (ticking or recent)) or (ticking and recent):
        return TIMESTAMP
    if not whole or len(np.unique(values)) < len(values):
        return None
    counter = np.ptp(values) < 1.2 * len(values) or not min(rises, falls)
    return ID if counter or (recent and np.ptp(values) < values.min()) else None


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
