"""A benchmark's results for the terminal. Each table fits 80 columns."""

from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from edgeopt.benchmarking.results import BenchResult, Timing
from edgeopt.benchmarking.statistics import CONFIDENCE, MARGIN, Comparison, ends
from edgeopt.errors import printable
from edgeopt.report.bench_words import ACTIVATION_NAMES, conditions, figure, short_names

_WORD_COLUMNS = {"Model", "Runtime", "Activation", "Verdict", "Device", "Runs", "Name"}
_WRAPPING_COLUMNS = {"Model", "Name"}
COMPARISON_COLUMNS = ["Ratio", f"{CONFIDENCE:.0%} interval", "Verdict"]
_VERDICT_STYLES = {"faster": "green", "slower": "red", "same": ""}

Row = Sequence[str | Text]


def bench_view(result: BenchResult) -> RenderableType:
    parts: list[RenderableType] = [_details(result), Text("\n".join(_legend(result)))]
    if result.network:
        parts += [_activation_costs(result), _fusing_gains(result)]
    elif len(result.results) > 1:
        parts.append(_against_first(result))
    if len(result.results) > 1:
        rule = f"`faster` and `slower` need the whole interval to lie beyond {MARGIN:.0%}."
        parts.append(Text(rule, "dim"))
    if any(timing.sustained for timing in result.results):
        parts.append(_sustained(result))
    parts += note_lines(result.notes)
    if result.files:
        parts.append(Text(printable(f"Wrote {', '.join(map(str, result.files))}")))
    return Group(*parts)


def note_lines(notes: Iterable[str]) -> list[Text]:
    return [Text(f"Note: {printable(note)}", "yellow") for note in notes]


def _details(result: BenchResult) -> RenderableType:
    only_p95 = any(t.p95_us and not t.p90_us for t in result.results)
    tail = "p95\nµs" if only_p95 else "p90\nµs"
    columns = ["Model", "Median\nµs", tail, "p99\nµs", "First\ncall µs", "Load\nms"]
    rows = []
    for name, t in zip(short_names(result), result.results, strict=True):
        times = (
            t.median_us,
            t.p95_us if only_p95 else t.p90_us,
            t.p99_us,
            t.first_call_us,
            t.load_ms,
        )
        bn_ops = f"{t.executed.bn_ops_run} of {t.executed.bn_ops_in_file}" if t.executed else "?"
        rows.append([name, *map(figure, times), figure(t.size_bytes / 1000), bn_ops])
    title = f"Time for one call ({result.network})" if result.network else "Time for one call"
    return table(title, [*columns, "Size\nkB", "BN ops\nrun"], rows)


def _legend(result: BenchResult) -> Iterator[str]:
    yield f"{conditions(result)}."
    for runtime, overhead in {t.runtime: t.overhead_us for t in result.results}.items():
        fate = "taken off" if result.overhead_removed else "included"
        cost = (
            f"its call overhead of {figure(overhead)} µs is {fate}"
            if overhead
            else "no call overhead to measure"
        )
        extents = dict.fromkeys(
            t.delegation or "unknown" for t in result.results if t.runtime == runtime
        )
        delegated = "" if list(extents) == ["none"] else f" Delegated: {'; '.join(extents)}."
        yield printable(f"{runtime} {result.versions[runtime]}: {cost}.{delegated}")
    if errors := [t.output_error for t in result.results if t.output_error is not None]:
        how = f"within {max(errors):.2g} of their range" if max(errors) else "exactly"
        yield f"Outputs match this computer's {how}."
    if start := result.hardware.get("celsius_start"):
        yield f"{start:.0f} °C at the start, and {result.hardware['celsius_peak']:.0f} °C at most."


def _sustained(result: BenchResult) -> RenderableType:
    rows = []
    for name, timing in zip(short_names(result), result.results, strict=True):
        if timing.sustained:
            times = [us for _, us in timing.sustained]
            first, last = ends(times, 0.1)
            rows.append([name, *map(figure, (first, last, max(times))), f"{last / first - 1:+.0%}"])
    columns = ["Model", "First tenth\nµs", "Last tenth\nµs", "Worst\nµs", "Change"]
    return table("Under sustained load", columns, rows)


def _against_first(result: BenchResult) -> RenderableType:
    rows = [
        [name, t.runtime, *comparison_cells(t.comparison if index else None)]
        for index, (name, t) in enumerate(zip(short_names(result), result.results, strict=True))
    ]
    return table("Time over the first model's", ["Model", "Runtime", *COMPARISON_COLUMNS], rows)


def _activation_costs(result: BenchResult) -> RenderableType:
    rows = [
        [*_place(t), figure(t.median_us), *comparison_cells(t.variant.activation_cost)]
        for t in result.results
        if t.variant and t.variant.fused
    ]
    columns = ["Runtime", "Activation", "Fused\nµs", *COMPARISON_COLUMNS]
    return table("What each activation costs: its time over ReLU's", columns, rows)


def _fusing_gains(result: BenchResult) -> RenderableType:
    rows = []
    for t in result.results:
        if t.variant and (fusing := t.variant.fusing):
            accuracy = [] if t.variant.accuracy is None else [f"{t.variant.accuracy:.1%}"]
            times = figure(t.median_us / fusing.ratio), figure(t.median_us)
            rows.append([*_place(t), *accuracy, *times, *comparison_cells(fusing)])
    scored = ["Test\naccuracy"] if accuracy else []
    columns = ["Runtime", "Activation", *scored, "Unfused\nµs", "Fused\nµs", *COMPARISON_COLUMNS]
    return table("What fusing BatchNorm gains: fused time over unfused", columns, rows)


def _place(timing: Timing) -> list[str]:
    assert timing.variant
    return [timing.runtime, ACTIVATION_NAMES[timing.variant.activation]]


def comparison_cells(comparison: Comparison | None) -> Row:
    if comparison is None:
        return ["1", "", Text("baseline", "dim")]
    ratio, (low, high), verdict = comparison
    return [f"{ratio:.3f}", f"{low:.3f}-{high:.3f}", Text(verdict, _VERDICT_STYLES[verdict])]


def table(title: str, columns: Sequence[str], rows: Iterable[Row]) -> RenderableType:
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0), pad_edge=False)
    for column in columns:
        # Only a long name may wrap; a figure is never cut.
        grid.add_column(
            column,
            justify="left" if column in _WORD_COLUMNS else "right",
            no_wrap=column not in _WRAPPING_COLUMNS,
            overflow="fold",
        )
    for row in rows:
        grid.add_row(*(Text(cell) if isinstance(cell, str) else cell for cell in row))
    return Group(Text(f"\n{title}", "bold"), grid, Text())
