"""Progress bars, on stderr so that stdout holds only results."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

Advance = Callable[[float, str], None]


@contextmanager
def progress_bar(title: str, total: float, *, enabled: bool) -> Iterator[Advance]:
    """Yields `advance(steps, status)`."""
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=24),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[status]}", markup=False),
        console=Console(stderr=True),
        redirect_stdout=False,
        redirect_stderr=False,
        refresh_per_second=2,
        disable=not enabled,
    ) as bar:
        task = bar.add_task(title, total=total, status="")
        yield lambda steps, status: bar.update(task, advance=steps, status=status)
