"""A benchmark's chart: a bar for each model's median, and a mark at its p90."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from edgeopt.benchmarking.results import BenchResult, Timing
from edgeopt.benchmarking.statistics import CONFIDENCE, Comparison
from edgeopt.report.bench_words import ACTIVATION_NAMES, chart_title, clipped, figure, short_names

_BLUE, _GREY = "#2a78b5", "#b4b9bf"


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
        for fused, shift, colour, label in (
            (False, -0.2, _GREY, "unfused"),
            (True, 0.2, _BLUE, "fused"),
        ):
            rows = [
                (t, t.variant)
                for t in result.results
                if t.runtime == runtime and t.variant and t.variant.fused == fused
            ]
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
