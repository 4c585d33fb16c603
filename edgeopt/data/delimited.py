"""CSV and TSV files as people save them. This finds the cells; `table` interprets them."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edgeopt.data.dataset import require_loadable
from edgeopt.data.table import Table, column_names, plain_name
from edgeopt.errors import EdgeoptError, brief

_DELIMITERS = "\t;|,"  # the comma is last, as it may be a decimal mark beside any other
_HEAD_ROWS = 200
MOST_COLUMNS = 2**18
MOST_LINE_CHARACTERS = 2**24
_MOST_UNNAMED = 64  # columns after the last named one, to which short rows are filled up
_CHUNK_CELLS = 2**17  # Python's strings are large, so only this many exist at a time
_NUMBER = re.compile(r"\s*[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?\s*")
_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|average|mean)\s*:?", re.IGNORECASE)
Row = tuple[int, list[str]]


def read_delimited(path: Path, expected: Sequence[str] = ()) -> Table:
    """`expected` are names known to be in the header, which tell it from the lines above it."""
    require_loadable(path.stat().st_size, str(path))
    heads = {
        each: list(islice(_rows(path, each, strict=False), _HEAD_ROWS)) for each in _DELIMITERS
    }
    delimiter = max(_DELIMITERS, key=lambda each: _regular_rows(heads[each]))
    if not _regular_rows(heads[delimiter]):
        delimiter = ","
    head = heads[delimiter]
    if not head:
        raise EdgeoptError(f"{path} has no rows; give a table with a header and data.")
    place, has_header = _first_row(head, expected)
    first = head[place][1]
    used = max(len(cells) - _blank_tail(cells) for _, cells in head[place:])
    first = first[: used + _MOST_UNNAMED]
    names = column_names(first if has_header else [""] * len(first), str(path))
    rows = islice(_rows(path, delimiter, strict=True), place + has_header, None)
    notes = [] if has_header else [f"No header was found, so the columns are {names[0]} and on."]
    body = _Body(path, head[place][1] if has_header else None, len(names), notes)
    columns = dict(zip(names, body.columns(rows), strict=True))
    for name, cell in zip(names, first, strict=True):
        if not cell.strip() and pc.all(pc.equal(columns[name], "")).as_py():
            del columns[name]  # a spreadsheet's margin
    return Table(str(path), columns, np.concatenate(body.numbers), delimiter, tuple(notes))


def _rows(path: Path, delimiter: str, *, strict: bool) -> Iterator[Row]:
    """The rows that are not blank, numbered from 1."""
    number = 0
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.reader(
                _lines(file), delimiter=delimiter, skipinitialspace=True, strict=strict
            )
            for number, cells in enumerate(reader, 1):
                if len(cells) > MOST_COLUMNS:
                    raise EdgeoptError(
                        f"{path}, row {number}: it has {len(cells):,} cells, and the limit is "
                        f"{MOST_COLUMNS:,}; remove the empty columns, or give an .npz file."
                    )
                if cells and (cells[0].strip("\x1a \t") or "".join(cells[1:]).strip()):
                    yield number, cells
    except UnicodeDecodeError as error:
        raise EdgeoptError(
            f"{path} is not UTF-8 text; save it as 'CSV UTF-8' or as Parquet."
        ) from error
    except csv.Error as error:
        if strict:
            raise EdgeoptError(
                f"{path}, row {number + 1}: {brief(error)}; check that its quotes are closed."
            ) from error


def _lines(file: TextIO) -> Iterator[str]:
    while line := file.readline(MOST_LINE_CHARACTERS):
        if len(line) == MOST_LINE_CHARACTERS:
            raise EdgeoptError(
                f"{file.name} has a line of over {MOST_LINE_CHARACTERS:,} characters; "
                "give a table with one row on each line, or an .npz file."
            )
        yield line


def _blank_tail(cells: list[str]) -> int:
    return next((count for count, cell in enumerate(reversed(cells)) if cell.strip()), len(cells))


def _regular_rows(head: list[Row]) -> int:
    widths = Counter(len(cells) for _, cells in head if len(cells) > 1)
    most = max(widths.values(), default=0)
    return most if 2 * most >= len(head) else 0


def _filled(cells: list[str]) -> list[str]:
    return [text for cell in cells if (text := cell.strip())]


def _first_row(head: list[Row], expected: Sequence[str]) -> tuple[int, bool]:
    """Where the table starts, below any title, and whether that row is a header."""
    rows = [cells for _, cells in head]
    usual = Counter(len(_filled(cells)) for cells in rows[::-1]).most_common(1)[0][0]
    fewest = max(min(2, usual), usual - 1)
    full = [place for place, cells in enumerate(rows) if len(_filled(cells)) >= fewest]
    wanted = {plain_name(name) for name in expected if not _NUMBER.fullmatch(name)}
    for place in full:
        if wanted & set(map(plain_name, rows[place])):
            return place, True
        if sum(bool(_NUMBER.fullmatch(cell)) for cell in rows[place]) >= fewest:
            break
    first, following = rows[full[0]], rows[full[-1]]
    numeric = [a for a, b in zip(first, following, strict=False) if _NUMBER.fullmatch(b)]
    # pandas names the columns of an array 0, 1, 2 and so on.
    counted = len(numeric) > 2 and all(
        a.isdecimal() and b == str(int(a) + 1) for a, b in pairwise(_filled(numeric)[:-1])
    )
    is_data = numeric and all(_NUMBER.fullmatch(cell) for cell in numeric) and not counted
    return full[0], not is_data


class _Body:
    """Gathers the data rows into compact columns, and leaves out what is plainly not data."""

    def __init__(self, path: Path, header: list[str] | None, width: int, notes: list[str]) -> None:
        self.path, self.header, self.width, self.notes = path, header, width, notes
        self.named_width = max(
            (place for place, cell in enumerate(header or [], 1) if cell.strip()), default=width
        )
        self.numbers: list[np.ndarray] = []

    def columns(self, rows: Iterable[Row]) -> list[pa.ChunkedArray]:
        chunks: list[list[pa.Array]] = [[] for _ in range(self.width)]
        data = self._data_rows(rows)
        while True:
            # One flat list: rows kept as lists would set off the garbage collector again and again.
            numbers, flat = [], []
            for number, cells in islice(data, max(256, _CHUNK_CELLS // self.width)):
                numbers.append(number)
                flat += cells
            if not numbers:
                break
            self.numbers.append(np.array(numbers))
            texts = pc.utf8_trim_whitespace(pa.array(flat, pa.string()))
            for place, chunk in enumerate(chunks):
                chunk.append(texts.take(np.arange(place, len(flat), self.width)))
        if not self.numbers:
            raise EdgeoptError(f"{self.path} has no rows below its header; give a table with data.")
        return [pa.chunked_array(chunk) for chunk in chunks]

    def _data_rows(self, rows: Iterable[Row]) -> Iterator[Row]:
        # Totals and remarks are a footer if the file ends with them, and data if more follows.
        footer: list[Row] = []
        labels_read_as_totals = False
        for number, cells in rows:
            if cells == self.header:  # files were joined
                continue
            lone = self.named_width > 2 and not any(cells[1:]) and not _NUMBER.fullmatch(cells[0])
            if lone and cells[0].startswith("#"):
                continue
            summary = not labels_read_as_totals and _SUMMARY.fullmatch(cells[0].strip())
            if lone or (summary and all(cells[0] != other[0] for _, other in footer)):
                footer.append((number, cells))
                continue
            if footer:
                labels_read_as_totals = True
                yield from (self._fitted(*row) for row in footer)
                footer.clear()
            yield self._fitted(number, cells)
        if footer:
            shown = _filled(footer[0][1])[0][:40]
            self.notes.append(f"Left out as a footer: row {footer[0][0]} ({shown!r}) to the end.")

    def _fitted(self, number: int, cells: list[str]) -> Row:
        if len(cells) == self.width:
            return number, cells
        if len(cells) < self.named_width or _filled(cells[self.width :]):
            raise EdgeoptError(
                f"{self.path}, row {number}: it has {len(cells)} cells, and the table has "
                f"{self.named_width} columns; complete the row, or quote cells that hold the "
                "separator."
            )
        return number, (cells + [""] * self.width)[: self.width]
