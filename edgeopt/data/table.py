"""Named columns as they were stored, and their cells as numbers or labels.

What cannot be read with certainty is named.
"""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edgeopt.data.dataset import require_loadable, require_unpackable
from edgeopt.errors import EdgeoptError, explained, listed

_BATCH_ROWS = 4096
HEAD_CELLS = 2000
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "?", "<na>")
_TRUE, _FALSE = ("true", "yes"), ("false", "no")
_SPACES = r"[ \x{a0}\x{202f}\x{2009}'\x{2019}]"
_OTHER_MARK = {".": ",", ",": "."}


@dataclass(frozen=True, eq=False)
class Table:
    """`row_numbers` are those that a spreadsheet would show for a text file."""

    name: str
    columns: dict[str, pa.ChunkedArray]
    row_numbers: np.ndarray
    delimiter: str = ""
    notes: tuple[str, ...] = ()

    def find(self, wanted: str) -> str | None:
        """The column of this name or, failing that, the only one spelt nearly the same."""
        if wanted in self.columns:
            return wanted
        alike = [name for name in self.columns if plain_name(name) == plain_name(wanted)]
        return alike[0] if len(alike) == 1 else None

    def require(self, wanted: str, flag: str) -> str:
        if found := self.find(wanted):
            return found
        close = difflib.get_close_matches(wanted, self.columns, 1)
        names = listed(list(self.columns), 12)
        hint = f"did you mean {close[0]!r}?" if close else f"use one of {names}."
        raise EdgeoptError(f"{self.name} has no column {wanted!r} for {flag}; {hint}")

    def bad_cell(self, column: str, row: int, fault: str) -> EdgeoptError:
        where = f"{self.name}, row {self.row_numbers[row]}, column {column!r}"
        return EdgeoptError(f"{where}: {fault}.")


def plain_name(name: str) -> str:
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()


def column_names(header: Iterable[str], name: str) -> list[str]:
    names = [" ".join(cell.split()) or f"column{place}" for place, cell in enumerate(header, 1)]
    if twice := next((each for each, count in Counter(names).items() if count > 1), None):
        raise EdgeoptError(f"{name} has two columns named {twice!r}; rename or remove one.")
    return names


def read_parquet(path: Path) -> Table:
    from pyarrow import parquet

    name, stored, unpacked, batches = str(path), path.stat().st_size, 0, []
    with explained(f"{path} is not a whole Parquet file", "save or copy it again"):
        with parquet.ParquetFile(path, page_checksum_verification=True) as file:
            declared = 4 * file.metadata.num_rows * file.metadata.num_columns
            require_loadable(declared, name)
            require_unpackable(declared, stored, name)
            # Text may be stored once and repeated in every row, which only unpacking shows.
            for batch in file.iter_batches(_BATCH_ROWS):
                require_unpackable(unpacked := unpacked + batch.nbytes, stored, name)
                batch.validate(full=True)
                batches.append(batch)
        table = pa.Table.from_batches(batches, file.schema_arrow)
    return _from_arrow(table, name)


def table_from_frame(frame: Any, name: str) -> Table:
    with explained(f"{name} is not a plain table", "give each column one name and type"):
        table = pa.Table.from_pandas(frame, preserve_index=False)
    return _from_arrow(table, name)


def _from_arrow(table: pa.Table, name: str) -> Table:
    if not table.num_rows:
        raise EdgeoptError(f"{name} has no rows; give a table with data.")
    columns = {
        key: column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
        for key, column in zip(column_names(table.column_names, name), table.columns, strict=True)
    }
    for key, column in columns.items():
        if pa.types.is_large_string(column.type) or pa.types.is_string_view(column.type):
            columns[key] = column.cast(pa.string())
    return Table(name, columns, np.arange(1, table.num_rows + 1))


def _number_pattern(mark: str) -> str:
    whole = rf"[1-9]\d{{0,2}}(([{_OTHER_MARK[mark]}]|{_SPACES})\d{{3}})+|\d+"
    return rf"^[-+\x{{2212}}]?(({whole})([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"


def is_text(column: pa.ChunkedArray) -> bool:
    return pa.types.is_string(column.type)


def matching(column: pa.ChunkedArray, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(column, pattern).fill_null(False).to_numpy()


def numeric_cells(column: pa.ChunkedArray) -> np.ndarray:
    return matching(column, "|".join(map(_number_pattern, _OTHER_MARK)))


class Cells:
    """`used` are the columns whose numbers show which decimal mark the file has."""

    def __init__(self, table: Table, used: list[str]) -> None:
        self.table, self._used = table, used
        self._marks: dict[str, str | None] = {}

    def numbers(self, name: str) -> np.ndarray:
        """The column as float64, every value within the range of float32."""
        column = self.table.columns[name]
        self.require_filled(name)
        if is_text(column):
            column = self._parsed(name)
        try:
            values = column.cast(pa.float64(), safe=False).to_numpy()
        except pa.ArrowException as error:
            fault = f"values of type {column.type} are not numbers; convert it, or --drop it"
            raise self.table.bad_cell(name, 0, fault) from error
        if not (held := np.abs(values) <= np.finfo(np.float32).max).all():
            row = int(held.argmin())
            fault = f"{values[row]} is not a finite float32 value; fix or remove the row"
            raise self.table.bad_cell(name, row, fault)
        return values

    def labels(self, name: str) -> np.ndarray:
        """A target: numbers if it is made of them, and otherwise its text."""
        column = self.table.columns[name]
        if pa.types.is_integer(column.type) or pa.types.is_boolean(column.type):
            self.require_filled(name)
            return column.to_numpy()
        if not is_text(column):
            return self.numbers(name)
        self.require_filled(name, words=_MISSING)
        distinct = pa.chunked_array([column.unique()])
        numeric = numeric_cells(distinct)
        # A few words among many numbers are slips, where "1, 2, other" is three classes.
        fractions = (numeric & matching(distinct, "[.,]")).mean() > 0.5
        numbers = numeric.all() or fractions or (numeric.sum() > 10 and numeric.mean() > 0.8)
        # As numbers, the codes 010 and 10 would be one class.
        codes = matching(distinct, r"^\d+$").all() and matching(distinct, r"^0\d").any()
        if numbers and not codes:
            return self.numbers(name)
        texts = np.array([unicodedata.normalize("NFC", text) for text in distinct.to_pylist()])
        return texts[pc.index_in(column, distinct).to_numpy()]

    def is_blank(self, name: str) -> bool:
        return set(self.table.columns[name].unique()[:3].to_pylist()) <= {"", None}

    def is_words(self, name: str) -> bool:
        """Remarks or categories: text with no digit in it, which does not just say yes or no."""
        column = self.table.columns[name]
        if not is_text(column) or any(matching(c, r"\d").any() for c in (column[:1], column)):
            return False
        return bool(_yes_or_no(column).mean() < 0.5)

    def codes(self, name: str) -> np.ndarray:
        """Equal numbers for equal cells."""
        column = self.table.columns[name]
        return pc.index_in(column, column.unique()).to_numpy()

    def require_filled(self, name: str, words: tuple[str, ...] = ("",)) -> None:
        column = self.table.columns[name]
        missing = column.is_null(nan_is_null=True)
        if is_text(column):
            text = pc.utf8_lower(column) if any(words) else column
            missing = pc.or_(missing, pc.is_in(text, pa.array(words)))
        if (row := pc.index(missing, True).as_py()) >= 0:
            count = pc.sum(missing).as_py()
            others = f", as in {count - 1:,} more rows" if count > 1 else ""
            fault = f"the value is missing{others}; fill it in, or remove the row"
            raise self.table.bad_cell(name, row, fault)

    def _parsed(self, name: str) -> pa.ChunkedArray:
        column = self.table.columns[name]
        if _yes_or_no(column[:1])[0] and _yes_or_no(column).all():
            return pc.is_in(pc.utf8_lower(column), pa.array(_TRUE))
        mark = self._own_mark(name) or self._assumed_mark(name)
        if mark == ".":
            try:
                return column.cast(pa.float64())
            except pa.ArrowInvalid:
                pass  # thousands separators, or a cell to be named below
        if not (valid := matching(column, _number_pattern(mark))).all():
            flags = _yes_or_no(column)
            valid = flags if flags.sum() > valid.sum() else valid
            row = int(valid.argmin())
            way_out = "fix it" if valid.any() else "encode the column as numbers, or --drop it"
            cell = column[row].as_py()[:60]
            like = f" with {mark!r} as its decimal mark" if numeric_cells(column)[row] else ""
            raise self.table.bad_cell(name, row, f"{cell!r} is not a number{like}; {way_out}")
        column = pc.replace_substring_regex(column, f"[{_OTHER_MARK[mark]}]|{_SPACES}", "")
        return pc.replace_substring(pc.replace_substring(column, mark, "."), "\N{MINUS SIGN}", "-")

    def _own_mark(self, name: str) -> str | None:
        """The decimal mark that the column itself proves: 1,5 does, but 1,500 does not."""
        if name not in self._marks:
            column = self.table.columns[name]
            self._marks[name] = _proven_mark(column[:HEAD_CELLS]) or _proven_mark(column)
        return self._marks[name]

    @cached_property
    def _marks_in_file(self) -> set[str]:
        texts = (name for name in self._used if is_text(self.table.columns[name]))
        return {mark for name in texts if (mark := self._own_mark(name))}

    def _assumed_mark(self, name: str) -> str:
        column = self.table.columns[name]
        marked = matching(column, "[.,]")
        if not marked.any() or not (marked := marked & numeric_cells(column)).any():
            return "."
        if len(self._marks_in_file) == 1:
            return next(iter(self._marks_in_file))
        commas_in_use = self.table.delimiter == ";" or "," in self._marks_in_file
        if not commas_in_use and not matching(column, ",").any():
            return "."
        row = int(marked.argmax())
        raise self.table.bad_cell(
            name,
            row,
            f"{column[row].as_py()!r} may hold a decimal mark or a thousands separator; save the "
            "file with commas between cells, decimal points and no thousands separators",
        )


def _yes_or_no(column: pa.ChunkedArray) -> np.ndarray:
    return pc.is_in(pc.utf8_lower(column), pa.array(_TRUE + _FALSE)).to_numpy()


def _proven_mark(column: pa.ChunkedArray) -> str | None:
    column = column.filter(matching(column, "[.,]"))
    point, comma = (matching(column, _number_pattern(mark)).sum() for mark in ".,")
    return None if point == comma else "." if point > comma else ","
