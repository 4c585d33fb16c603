"""Benchmarks, saved runs and devices, for the terminal. Each table fits 80 columns."""

from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import PurePath

from rich.console import Group, RenderableType
from rich.text import Text

from edgeopt.benchmarking.across_runs import CompareResult
from edgeopt.benchmarking.devices import Listed
from edgeopt.benchmarking.results import BenchResult, Timing
from edgeopt.benchmarking.statistics import CONFIDENCE, MARGIN, Comparison, ends
from edgeopt.errors import plural, printable
from edgeopt.report.tables import Row, closing_lines, line, titled

COMPARISON_COLUMNS = [">Ratio", f">{CONFIDENCE:.0%} interval", "<Verdict"]
_PLACE = ["<Runtime", "<Activation"]
_VERDICT_STYLES = {"faster": "green", "slower": "red", "same": ""}
ACTIVATION_NAMES = {"relu": "ReLU", "leaky_relu": "leaky ReLU", "elu": "ELU", "selu": "SELU"}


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
    return Group(*parts, *closing_lines(result.notes, result.files))


def _details(result: BenchResult) -> RenderableType:
    only_p95 = any(t.p95_us and not t.p90_us for t in result.results)
    tail = ">p95\nµs" if only_p95 else ">p90\nµs"
    columns = ["Model", ">Median\nµs", tail, ">p99\nµs", ">First\ncall µs", ">Load\nms"]
    rows = []
    for name, t in zip(short_names(result), result.results, strict=True):
        slow = t.p95_us if only_p95 else t.p90_us
        times = t.median_us, slow, t.p99_us, t.first_call_us, t.load_ms
        bn_ops = f"{t.executed.bn_ops_run} of {t.executed.bn_ops_in_file}" if t.executed else "?"
        rows.append([name, *map(figure, times), figure(t.size_bytes / 1000), bn_ops])
    title = f"Time for one call ({result.network})" if result.network else "Time for one call"
    return titled(title, [*columns, ">Size\nkB", ">BN ops\nrun"], rows)


def _legend(result: BenchResult) -> Iterator[str]:
    yield f"{conditions(result)}."
    for runtime, overhead in {t.runtime: t.overhead_us for t in result.results}.items():
        cost = "no call overhead to measure"
        if overhead:
            counted = "taken off" if result.overhead_removed else "included"
            cost = f"its call overhead of {figure(overhead)} µs is {counted}"
        own = (timing for timing in result.results if timing.runtime == runtime)
        extents = dict.fromkeys(timing.delegation or "unknown" for timing in own)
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
    columns = ["Model", ">First tenth\nµs", ">Last tenth\nµs", ">Worst\nµs", ">Change"]
    return titled("Under sustained load", columns, rows)


def _against_first(result: BenchResult) -> RenderableType:
    rows = [
        [name, t.runtime, *comparison_cells(t.comparison if index else None)]
        for index, (name, t) in enumerate(zip(short_names(result), result.results, strict=True))
    ]
    return titled("Time over the first model's", ["Model", "<Runtime", *COMPARISON_COLUMNS], rows)


def _activation_costs(result: BenchResult) -> RenderableType:
    rows = [
        [*_place(t), figure(t.median_us), *comparison_cells(t.variant.activation_cost)]
        for t in result.results
        if t.variant and t.variant.fused
    ]
    columns = [*_PLACE, ">Fused\nµs", *COMPARISON_COLUMNS]
    return titled("What each activation costs: its time over ReLU's", columns, rows)


def _fusing_gains(result: BenchResult) -> RenderableType:
    rows = []
    for t in result.results:
        if t.variant and (fusing := t.variant.fusing):
            accuracy = [] if t.variant.accuracy is None else [f"{t.variant.accuracy:.1%}"]
            times = figure(t.median_us / fusing.ratio), figure(t.median_us)
            rows.append([*_place(t), *accuracy, *times, *comparison_cells(fusing)])
    scored = [">Test\naccuracy"] if accuracy else []
    columns = [*_PLACE, *scored, ">Unfused\nµs", ">Fused\nµs", *COMPARISON_COLUMNS]
    return titled("What fusing BatchNorm gains: fused time over unfused", columns, rows)


def _place(timing: Timing) -> list[str]:
    assert timing.variant
    return [timing.runtime, ACTIVATION_NAMES[timing.variant.activation]]


def comparison_cells(comparison: Comparison | None) -> Row:
    if comparison is None:
        return ["1", "", Text("baseline", "dim")]
    ratio, (low, high), verdict = comparison
    return [f"{ratio:.3f}", f"{low:.3f}-{high:.3f}", Text(verdict, _VERDICT_STYLES[verdict])]


def compare_view(result: CompareResult) -> RenderableType:
    parts: list[RenderableType] = []
    parts += [line(f"{run['file']}: {run['device']}, {run['processor']}") for run in result.runs]
    for run in dict.fromkeys(change.run for change in result.results):
        changes, rows = [change for change in result.results if change.run == run], []
        for name, c in zip(shortened([c.model for c in changes]), changes, strict=True):
            cells = comparison_cells(Comparison(c.ratio, c.ratio_ci, c.verdict))
            rows.append([name, figure(c.first_us), figure(c.median_us), *cells])
        columns = ["Model", ">First\nµs", ">This\nµs", *COMPARISON_COLUMNS]
        parts.append(titled(f"{run}: its time over {result.runs[0]['file']}'s", columns, rows))
    parts += closing_lines(result.notes)
    if result.fail_above is not None and result.passed:
        parts.append(Text(f"No model is shown to be over {result.fail_above:g}% slower.", "green"))
    return Group(*parts)


def devices_view(found: Sequence[Listed]) -> RenderableType:
    rows = [[each.device, ", ".join(each.formats) or "nothing", each.name] for each in found]
    faults = [line(f"{each.device}: {text}", "yellow") for each in found for text in each.problems]
    return Group(
        titled("Devices for `bench --device`", ["<Device", "<Runs", "Name"], rows), *faults
    )


def figure(value: float | None) -> str:
    """At least three significant digits, and never an exponent."""
    if value is None:
        return "-"
    return f"{value:,.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f}"


def short_names(result: BenchResult) -> list[str]:
    return shortened([timing.model for timing in result.results])


def shortened(models: Sequence[str]) -> list[str]:
    """The models' names, with only as many folders as it takes to tell them apart."""
    paths = [PurePath(model).parts for model in models]
    depth = next(n for n in count(1) if len({parts[-n:] for parts in paths}) == len(set(paths)))
    return [printable(str(PurePath(*parts[-depth:]))) for parts in paths]


def conditions(result: BenchResult) -> str:
    cores = result.hardware["pinned_cores"]
    where = f"on {plural(len(cores), 'core')} {','.join(map(str, cores))}" if cores else "unpinned"
    parts = [
        result.device != "local" and result.device,
        result.hardware["cpu"],
        f"{result.threads} {plural(result.threads, 'thread')} {where}",
        f"{result.inputs} inputs",
        result.pace_ms and f"{result.pace_ms:g} ms between calls",
        f"{result.processes} processes",
        result.incomplete and "INCOMPLETE",
    ]
    return printable(", ".join(str(part) for part in parts if part))
