"""A study as one HTML page that needs no other file, no script and no network.

Each chart is narrow enough to be read on a phone.
"""

import base64
import io
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, PercentFormatter

from edgeopt.errors import printable
from edgeopt.report import study_tables
from edgeopt.report.study_tables import (
    BN_NAMES,
    FORMAT_NAMES,
    METRIC_NAMES,
    activation_name,
    significant,
)
from edgeopt.studying.choice import MOST_ERROR_ADDED, MOST_POINTS_LOST, SIGNIFICANCE
from edgeopt.studying.results import Entry, StudyResult

_WIDE_INCHES, _NARROW_INCHES = 9.5, 4.3
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#7a5195", "#666666")
_MARKERS = {"none": "o", "before": "s", "after": "^"}
_INK, _FAINT = "#1c2530", "#e3e7eb"
_LOG_FROM_SPAN = 5


def render_page(result: StudyResult) -> str:
    timed = [entry for entry in result.candidates if not entry.failure]
    families: dict[str, list[Entry]] = defaultdict(list)
    for entry in sorted(timed, key=lambda entry: (entry.hidden, entry.activation, entry.bn)):
        families[f"{entry.hidden} {activation_name(entry.activation)}"].append(entry)
    environment = Environment(
        loader=PackageLoader("edgeopt.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"significant": significant, "printable": printable}
    return environment.get_template("study.html").render(
        study=result,
        timed=timed,
        words=study_tables,
        wide_front=_as_address(draw_front(result, _WIDE_INCHES)),
        narrow_front=_as_address(draw_front(result, _NARROW_INCHES)),
        curves={name: _as_address(draw_curves(own, timed)) for name, own in families.items()},
        longest_us=max(max(entry.latency_us, entry.unfused_us or 0) for entry in timed),
        significance=SIGNIFICANCE,
        closeness=f"{100 * MOST_POINTS_LOST:g} points"
        if result.metric == "accuracy"
        else f"{MOST_ERROR_ADDED:.0%}",
    )


def _as_address(chart: Figure) -> str:
    image = io.BytesIO()
    chart.savefig(image, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"


def draw_front(result: StudyResult, width: float) -> Figure:
    """Points on the front carry their row's number in the table of candidates."""
    chart, axes = _panel(width, 4.4)
    entries = [entry for entry in result.candidates if not entry.failure]
    activations = sorted({entry.activation for entry in entries})
    colours = dict(zip(activations, _COLOURS, strict=False))
    for number, entry in enumerate(entries, 1):
        place, colour = (entry.latency_us, entry.score), colours[entry.activation]
        axes.errorbar(*place, entry.deviation, color=colour, alpha=0.3, linewidth=1)
        axes.plot(*place, _MARKERS[entry.bn], color=colour, ms=8, mec="white", mew=0.6, zorder=3)
        if entry.pareto or entry == result.recommended:
            offset = (-9, 6 if number % 2 else -13)  # neighbours in rank are often close together
            axes.annotate(str(number), place, offset, textcoords="offset points", ha="right")
    handles = [_key(activation_name(a), marker="o", color=c) for a, c in colours.items()]
    for bn in (bn for bn in _MARKERS if any(entry.bn == bn for entry in entries)):
        handles.append(_key(BN_NAMES[bn], marker=_MARKERS[bn], color=_INK, mfc="white"))
    if best := result.recommended:
        ring: dict[str, Any] = {"marker": "o", "mfc": "none", "mec": _INK, "mew": 1.5, "ls": ""}
        handles += axes.plot(best.latency_us, best.score, ms=15, label="chosen", **ring)
    times = [entry.latency_us for entry in entries]
    # A budget far beyond the slowest would squeeze the points together.
    if (limit := result.budget.latency_us) and limit < 2 * max(times):
        handles.append(axes.axvline(limit, color="#b3261e", ls="--", lw=1.2, label="budget"))
        times.append(limit)
    _use_logarithms(axes, "x", max(times) / min(times))
    axes.margins(0.08)
    axes.set_xlim(axes.get_xlim())
    front = [(e.latency_us, e.score) for e in reversed(entries) if e.pareto]
    steps = zip(*front, (axes.get_xlim()[1], front[-1][1]), strict=True)
    handles += axes.step(*steps, where="post", color=_INK, lw=1.2, label="Pareto front")
    if result.metric == "accuracy":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.set_ylim(top=min(axes.get_ylim()[1], 1.005))
    axes.set_xlabel(f"µs a call, fused, as {FORMAT_NAMES[result.format]}")
    axes.set_ylabel(f"{METRIC_NAMES[result.metric]} over {result.folds} folds")
    columns = int(width / 1.35)
    chart.legend(handles=handles, loc="outside lower center", ncols=columns, frameon=False)
    return chart


def draw_curves(entries: Sequence[Entry], everyone: Sequence[Entry]) -> Figure:
    """One activation and size, on axes that fit `everyone` so that panels can be compared."""
    chart, axes = _panel(3.8, 2.9)
    for entry in entries:
        colour = _COLOURS[list(_MARKERS).index(entry.bn)]
        epochs = range(1, len(entry.train_losses) + 1)
        style: dict[str, Any] = {"color": colour, "marker": "o" if len(epochs) == 1 else ""}
        axes.plot(epochs, entry.validation_losses, label=BN_NAMES[entry.bn], **style)
        axes.plot(epochs, entry.train_losses, ls=":", **style)
    losses = [loss for e in everyone for loss in (*e.train_losses, *e.validation_losses) if loss]
    low, high = min(losses, default=0.1), max(losses, default=1)
    _use_logarithms(axes, "y", high / low)
    axes.set(xlabel="Epoch", ylabel="Loss", ylim=(0.9 * low, 1.1 * high))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    axes.legend(frameon=False, fontsize=9)
    return chart


def _panel(width: float, height: float) -> tuple[Figure, Axes]:
    chart = Figure(figsize=(width, height), layout="constrained")
    axes = chart.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color=_FAINT)
    return chart, axes


def _key(label: str, **style: Any) -> Line2D:
    return Line2D([], [], ls="", label=label, **style)


def _use_logarithms(axes: Axes, name: str, span: float) -> None:
    """With plain numbers on the ticks. `span` is the largest value over the smallest."""
    if span > _LOG_FROM_SPAN:
        axes.set(**{f"{name}scale": "log"})
        axis = getattr(axes, f"{name}axis")
        axis.set_major_locator(LogLocator(subs=(1,) if span > 100 else (1, 2, 5)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(NullFormatter())
