"""Saved runs side by side, for the terminal."""

from rich.console import Group, RenderableType
from rich.text import Text

from edgeopt.benchmarking.across_runs import CompareResult
from edgeopt.benchmarking.statistics import Comparison
from edgeopt.errors import printable
from edgeopt.report.bench_tables import COMPARISON_COLUMNS, comparison_cells, note_lines, table
from edgeopt.report.bench_words import figure, shortened


def compare_view(result: CompareResult) -> RenderableType:
    first = result.runs[0]["file"]
    parts: list[RenderableType] = [
        Text(printable(f"{run['file']}: {run['device']}, {run['processor']}"))
        for run in result.runs
    ]
    for run in dict.fromkeys(change.run for change in result.results):
        changes = [change for change in result.results if change.run == run]
        rows = [
            [
                *(name, figure(c.first_us), figure(c.median_us)),
                *comparison_cells(Comparison(c.ratio, c.ratio_ci, c.verdict)),
            ]
            for name, c in zip(shortened([c.model for c in changes]), changes, strict=True)
        ]
        columns = ["Model", "First\nµs", "This\nµs", *COMPARISON_COLUMNS]
        parts.append(table(printable(f"{run}: its time over {first}'s"), columns, rows))
    parts += note_lines(result.notes)
    if result.fail_above is not None and result.passed:
        parts.append(Text(f"No model is shown to be over {result.fail_above:g}% slower.", "green"))
    return Group(*parts)
