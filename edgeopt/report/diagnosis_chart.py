"""A diagnosis as one picture: each measurement by layer, the Jacobian and the learning curves."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from edgeopt.errors import printable
from edgeopt.report.diagnosis_tables import verdict_words
from edgeopt.training.diagnosis.results import Diagnosis

_BLUE, _ORANGE = "#0072b2", "#e69f00"
# A panel's title, its scale, and the fields of `LayerHealth` that it shows.
_BY_LAYER = (
    ("Activations", "linear", {"deviation": "deviation", "mean": "mean"}),
    ("Gradient norm", "log", {"gradient_norm": "by the weights", "signal_norm": "by the output"}),
    ("Dead and saturated units", "linear", {"dead": "dead", "saturated": "saturated"}),
)
_LINEAR_UP_TO = 100


def draw_diagnosis(result: Diagnosis) -> Figure:
    chart = Figure(figsize=(13, 7), layout="constrained")
    mosaic = chart.subplot_mosaic("aabbcc;dddeee" if result.train_losses else "ab;cd")
    activations, _, shares, jacobian, *curves = panels = [mosaic[key] for key in sorted(mosaic)]
    for axes, (title, scale, fields) in zip(panels, _BY_LAYER, strict=False):
        for (field, label), colour in zip(fields.items(), (_BLUE, _ORANGE), strict=True):
            _line(axes, [getattr(each, field) for each in result.layers], label, colour, scale)
            if result.start:
                values = [getattr(each, field) for each in result.start.layers]
                _line(axes, values, f"{label}, untrained", colour, scale, ls=":", alpha=0.6)
        axes.set(title=title, xlabel="Layer")
    if np.abs(activations.get_ylim()).max() > _LINEAR_UP_TO:
        activations.set_yscale("symlog", linscale=3)
        activations.locator_params(axis="y", numticks=6)
        activations.autoscale()
    shares.set_ylim(-0.03, 1.03)
    shares.yaxis.set_major_formatter(PercentFormatter(1))
    if found := result.jacobian:
        values = found.singular_values[: found.rank]
        _line(jacobian, values, f"median of {found.samples} samples", _BLUE, "log")
    jacobian.set(title="Singular values of the input-output Jacobian", xlabel="Rank")
    for axes in curves:
        _line(axes, result.train_losses, "training", _BLUE, "log")
        _line(axes, result.validation_losses, "validation", _ORANGE, "log")
        axes.set(title="Loss", xlabel="Epoch")
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        if axes.lines:
            axes.legend(frameon=False, fontsize=9)
        else:
            axes.text(0.5, 0.5, "nothing to show", ha="center", transform=axes.transAxes)
    verdicts = ", ".join(map(verdict_words, result.verdicts)).lower()
    chart.suptitle(printable(f"{result.model}: {verdicts}"), fontsize=14, parse_math=False)
    return chart


def _line(axes: Axes, values: list, label: str, colour: str, scale: str, **style: Any) -> None:
    """Leaves out what is missing or cannot be drawn on that scale."""
    heights = np.array(values, float)
    shown = np.isfinite(heights) & ((heights > 0) | (scale != "log"))
    if shown.any():
        places = np.arange(1, len(heights) + 1)
        axes.plot(places[shown], heights[shown], marker=".", color=colour, label=label, **style)
        axes.set_yscale(scale)
