"""What `study` prints."""

from rich import box
from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from edgeopt.errors import printable
from edgeopt.report import study_words as words
from edgeopt.studying.results import StudyResult

_STYLES = {"chosen": "bold green", "nearest": "bold yellow", "over budget": "dim"}


def study_view(result: StudyResult) -> RenderableType:
    heading = (
        f"{len(result.candidates)} candidates on {printable(result.data)}: {result.folds} folds of "
        f"{result.rows:,} rows, fused and timed as {words.FORMAT_NAMES[result.format]}"
    )
    return Group(
        Text(f"\n{heading}", "bold"),
        _candidates(result),
        Text(f"\n* on the Pareto front. {words.size_words(result.format)}", "dim"),
        Text(f"{result.conditions}.", "dim"),
        *(Text(f"Note: {printable(note)}", "yellow") for note in result.notes),
        _conclusion(result),
    )


def _conclusion(result: StudyResult) -> RenderableType:
    lines = [Text()]
    if result.recommended:
        lines.append(Text(f"Recommended: {words.title_of(result.recommended)}", "bold green"))
    lines.append(Text(result.reason, "" if result.recommended else "bold yellow"))
    if shipment := result.shipment:
        files = ", ".join(map(str, (shipment.model, shipment.recipe, *shipment.exports)))
        lines += [Text(words.retrained_words(shipment, result.metric))]
        lines += [Text(printable(f"Wrote {files}"))]
    return Group(*lines, Text(printable(f"Wrote the report: {result.page}"), "bold"))


def _candidates(result: StudyResult) -> Table:
    numbers = (words.METRIC_NAMES[result.metric], "", "µs", "Flash\nkB", "RAM\nkB")
    table = Table(
        Column("Candidate", overflow="fold"),
        *(Column(header, justify="right", no_wrap=True) for header in numbers),
        Column("Standing", no_wrap=True),
        box=box.SIMPLE_HEAD,
        show_edge=False,
        padding=0,
    )
    for entry in result.candidates:
        standing, cells = words.standing(entry, result), [""] * len(numbers)
        if cost := entry.cost:
            cells = [
                words.score_words(entry.score, result.metric),
                words.deviation_words(entry, result.metric),
                f" {words.significant(cost.latency_us)}",
                f" {words.kilobytes(cost.flash_bytes)}",
                f" {words.kilobytes(cost.ram_bytes) or '?'}",
            ]
        name = words.title_of(entry) + " *" * entry.pareto
        table.add_row(name, *cells, standing, style=_STYLES.get(standing))
    return table
