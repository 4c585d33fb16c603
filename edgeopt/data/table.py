"""Named columns as they were stored, from a text file, a Parquet file or a data frame."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from edgeopt.data.dataset import require_loadable, require_unpackable
from edgeopt.data.wording import listed
from edgeopt.errors import EdgeoptError, brief

_BATCH_ROWS = 4096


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
        return EdgeoptError(
            f"{self.name}, row {self.row_numbers[row]}, column {column!r}: {fault}."
        )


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
    try:
        with parquet.ParquetFile(path, page_checksum_verification=True) as file:
            declared = 4 * file.metadata.num_rows * file.metadata.num_columns
            require_loadable(declared, name)
            require_unpackable(declared, stored, name)
            # Text may be stored once and repeated in every row, which only unpacking shows.
            for batch in file.iter_batches(_BATCH_ROWS):
                require_unpackable(unpacked := unpacked + batch.nbytes, stored, name)
                batch.validate(full=True)
                batches.append(batch)
            return _from_arrow(pa.Table.from_batches(batches, file.schema_arrow), name)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise EdgeoptError(
            f"{path} is not a whole Parquet file ({brief(error)}); save or copy it again."
        ) from error


def table_from_frame(frame: Any, name: str) -> Table:
    try:
        return _from_arrow(pa.Table.from_pandas(frame, preserve_index=False), name)
    except (pa.ArrowException, ValueError) as error:
        raise EdgeoptError(
            f"{name} is not a plain table ({brief(error)}); give each column one name and type."
        ) from error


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
