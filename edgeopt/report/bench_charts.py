"""A benchmark's charts: a bar for each model's median, and its time over a sustained run."""

from collections.abc import Sequence
from textwrap import fill

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from edgeopt.benchmarking.results import BenchResult, Timing
from edgeopt.benchmarking.statistics import CONFIDENCE, Comparison
from edgeopt.report.bench_tables import ACTIVATION_NAMES, conditions, figure, short_names

_LONGEST_NAME, _TITLE_LETTERS = 40, 100
_BLUE, _GREY = "#2a78b5", "#b4b9bf"
_COLOURS = 10  # in matplotlib's cycle
_STYLES = ("-", "--", ":")


def draw_chart(result: BenchResult) -> Figure:
    chart = Figure(figsize=(9, 2 + 0.33 * len(result.results)), layout="constrained")
    if result.network:
        title = f"Activations, with BatchNorm unfused and fused ({result.network})"
        _draw_standard(chart, result)
        ratios = "fused over unfused"
    else:
        title, ratios = "Time for one call", "over the first model"
        axes = chart.subplots()
        places = range(len(result.results))
        comparisons = [None, *(timing.comparison for timing in result.results[1:])]
        _draw_bars(axes, places, result.results, comparisons, _BLUE, "median", 0.6)
        names = [clipped(name) for name in short_names(result)]
        axes.set_yticks(places, names, parse_math=False)
    reach = max(max(timing.median_us, timing.p90_us or 0) for timing in result.results)
    for axes in chart.axes:
        axes.set_xlim(0, 1.05 * reach)
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    last = chart.axes[-1]
    last.set_xlabel(f"µs a call (ratios are {ratios}, with {CONFIDENCE:.0%} intervals)")
    handles = dict(zip(*reversed(last.get_legend_handles_labels()), strict=True))
    chart.legend(handles.values(), handles, loc="outside lower center", ncols=3, frameon=False)
    chart.suptitle(chart_title(title, result), fontsize=11, parse_math=False)
    return chart


def _draw_standard(chart: Figure, result: BenchResult) -> None:
    runtimes = list(dict.fromkeys(timing.runtime for timing in result.results))
    panels = chart.subplots(len(runtimes), sharex=True, squeeze=False)[:, 0]
    for axes, runtime in zip(panels, runtimes, strict=True):
        own = [(t, t.variant) for t in result.results if t.runtime == runtime and t.variant]
        for label, shift, colour in ("unfused", -0.2, _GREY), ("fused", 0.2, _BLUE):
            rows = [(t, variant) for t, variant in own if variant.fused == (label == "fused")]
            places = [index + shift for index in range(len(rows))]
            timings, comparisons = [t for t, _ in rows], [variant.fusing for _, variant in rows]
            _draw_bars(axes, places, timings, comparisons, colour, f"{label}, median", 0.38)
        axes.set_yticks(range(len(rows)), [ACTIVATION_NAMES[v.activation] for _, v in rows])
        axes.set_title(runtime, loc="left", fontsize=10, fontweight="bold")


def _draw_bars(
    axes: Axes,
    places: Sequence[float],
    timings: Sequence[Timing],
    comparisons: Sequence[Comparison | None],
    colour: str,
    label: str,
    height: float,
) -> None:
    axes.barh(places, [t.median_us for t in timings], height, color=colour, label=label)
    if marks := [(t.p90_us, at) for t, at in zip(timings, places, strict=True) if t.p90_us]:
        axes.plot(*zip(*marks, strict=True), "|", color="black", label="p90")
    for place, timing, comparison in zip(places, timings, comparisons, strict=True):
        text = f"{figure(timing.median_us):\u2007>4} µs"  # padded with digit-wide spaces
        if comparison:
            ratio, (low, high), verdict = comparison
            text += f"   {ratio:.3f} ({low:.3f}-{high:.3f}) {verdict}"
        axes.text(1.01, place, text, transform=axes.get_yaxis_transform(), va="center", fontsize=9)


def clipped(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"...{name[-_LONGEST_NAME:]}"


def chart_title(title: str, result: BenchResult) -> str:
    """Wrapped here: Matplotlib's own wrapping reads `$` as mathematics, whatever it is told."""
    return "\n".join(fill(line, _TITLE_LETTERS) for line in (title, conditions(result)))


def draw_sustained(result: BenchResult) -> Figure:
    named = [(n, t.sustained) for n, t in zip(short_names(result), result.results, strict=True)]
    curves = {index: (name, points) for index, (name, points) in enumerate(named) if points}
    chart = Figure(figsize=(9, max(4.5, 1.2 + 0.2 * len(curves))), layout="constrained")
    axes, lines = chart.subplots(), []
    for index, (_, points) in curves.items():
        style = _STYLES[index // _COLOURS % len(_STYLES)]
        lines += axes.plot(*zip(*points, strict=True), style, color=f"C{index}", linewidth=1.2)
    axes.set(xlabel="seconds since the model started", ylabel="µs a call", xlim=0)
    axes.set_ylim(0, 1.08 * max(us for _, points in curves.values() for _, us in points))
    axes.spines[["top", "right"]].set_visible(False)
    names = [clipped(name) for name, _ in curves.values()]
    legend = axes.legend(lines, names, loc=2, bbox_to_anchor=(1, 1), frameon=False, fontsize=9)
    for text in legend.get_texts():
        text.set_parse_math(False)
    title = chart_title("Time for one call under sustained load", result)
    chart.suptitle(title, fontsize=11, parse_math=False)
    return chart
