"""The charts of docs/performance.md: horizontal bars, with one panel for each quantity."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from benchmarks.common import CHARTS, SUMMARIES

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLOURS = ("#0072b2", "#e69f00", "#999999", "#009e73", "#cc79a7")
_ROW = 0.8  # the share of a row that its bars fill
_CLEAR = {"facecolor": "white", "edgecolor": "none", "pad": 0.3}


@dataclass(frozen=True)
class Panel:
    """Each series has one value for each row of the chart, or None for no bar."""

    axis: str
    series: dict[str, Sequence[float | None]]
    label: str = "{:.2f}"
    ratios: bool = False  # bars start at 1 on a log scale, so gains and losses point apart


def save_chart(name: str, title: str, rows: Sequence[str], *panels: Panel) -> str:
    """Returns the Markdown that shows the chart."""
    # Imported late, or it would add to the memory and start-up time that the scripts measure.
    from matplotlib.figure import Figure

    bars = len(panels[0].series)
    figure = Figure(figsize=(8, 1.3 + len(rows) * (0.1 + 0.13 * bars)), layout="constrained")
    (all_axes,) = figure.subplots(1, len(panels), sharey=True, squeeze=False)
    for axes, panel in zip(all_axes, panels, strict=True):
        _draw(axes, panel)
    all_axes[0].set_yticks(range(len(rows)), rows)
    all_axes[0].set_ylim(len(rows) - 0.4, -0.6)
    figure.suptitle(title)
    legend = all_axes[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=bars, frameon=False)
    (SUMMARIES / CHARTS).mkdir(parents=True, exist_ok=True)
    figure.savefig(SUMMARIES / CHARTS / f"{name}.png", dpi=100)
    return f"![{title}]({CHARTS}/{name}.png)"


def _draw(axes: Axes, panel: Panel) -> None:
    start, height = (1 if panel.ratios else 0), _ROW / len(panel.series)
    for place, (name, values) in enumerate(panel.series.items()):
        shown = {row: value for row, value in enumerate(values) if value is not None}
        middles = [row - _ROW / 2 + (place + 0.5) * height for row in shown]
        widths = [value - start for value in shown.values()]
        bars = axes.barh(middles, widths, height, left=start, color=COLOURS[place], label=name)
        labels = [panel.label.format(value) for value in shown.values()]
        axes.bar_label(bars, labels, padding=3, fontsize=8, bbox=_CLEAR)
    if panel.ratios:
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter(lambda x, _: f"{x:g}" if x >= 1 else f"1/{1 / x:g}")
        axes.axvline(1, color="black", linewidth=0.8)
        axes.use_sticky_edges = False
    axes.margins(x=0.14)
    axes.set_xlabel(panel.axis)
    axes.spines[["top", "right"]].set_visible(False)
