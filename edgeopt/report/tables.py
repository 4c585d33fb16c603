"""What all terminal output shares. Users' names stay text, and never become markup or controls."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from edgeopt.errors import printable

Row = Sequence[str | Text]


def line(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def table(headers: Sequence[str], rows: Iterable[Row] = (), **options: Any) -> Table:
    """A header that starts with `>` is of figures: set to the right, and never cut.

    One that starts with `<` is of words that are never cut, and any other of names that may wrap.
    """
    options.setdefault("padding", (0, 1, 0, 0))
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, **options)
    for header in headers:
        side: Any = "right" if header.startswith(">") else "left"
        whole = header.startswith(("<", ">"))
        made.add_column(header.lstrip("<>"), justify=side, no_wrap=whole, overflow="fold")
    for row in rows:
        made.add_row(*(line(cell) if isinstance(cell, str) else cell for cell in row))
    return made


def titled(title: str, headers: Sequence[str], rows: Iterable[Row]) -> RenderableType:
    return Group(Text(), line(title, "bold"), table(headers, rows), Text())


def facts(rows: Iterable[tuple[str, object]]) -> Table:
    """Leaves out the empty ones."""
    made = Table.grid(Column(style="bold"), Column(overflow="fold"), padding=(0, 2))
    for label, fact in rows:
        if fact:
            made.add_row(label, line(str(fact)))
    return made


def closing_lines(notes: Iterable[str], files: Sequence[object] = ()) -> list[Text]:
    lines = [line(f"Note: {note}", "yellow") for note in notes]
    return [*lines, line(f"Wrote {', '.join(map(str, files))}")] if files else lines
