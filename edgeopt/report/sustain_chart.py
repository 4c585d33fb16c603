"""A sustained run's chart: each model's time for a call, over the time that it ran."""

from matplotlib.figure import Figure

from edgeopt.benchmarking.results import BenchResult
from edgeopt.report.bench_words import chart_title, clipped, short_names

_COLOURS = 10  # in matplotlib's cycle
_STYLES = ("-", "--", ":")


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
    legend = axes.legend(
        lines, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    title = chart_title("Time for one call under sustained load", result)
    chart.suptitle(title, fontsize=11, parse_math=False)
    return chart
