"""A study's charts. Each is narrow enough to be read on a phone."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, PercentFormatter

from edgeopt.report import study_words as words
from edgeopt.studying.results import Entry, StudyResult

_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#7a5195", "#666666")
_MARKERS = {"none": "o", "before": "s", "after": "^"}
_INK, _FAINT = "#1c2530", "#e3e7eb"
_LOG_FROM_SPAN = 5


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
    handles = [_key(words.activation_name(a), marker="o", color=c) for a, c in colours.items()]
    for bn in (bn for bn in _MARKERS if any(entry.bn == bn for entry in entries)):
        handles.append(_key(words.BN_NAMES[bn], marker=_MARKERS[bn], color=_INK, mfc="white"))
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
    axes.set_xlabel(f"µs a call, fused, as {words.FORMAT_NAMES[result.format]}")
    axes.set_ylabel(f"{words.METRIC_NAMES[result.metric]} over {result.folds} folds")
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
        axes.plot(epochs, entry.validation_losses, label=words.BN_NAMES[entry.bn], **style)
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
