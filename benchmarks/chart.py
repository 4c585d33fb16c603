"""The README's chart: each float32 export's speed over that of the fastest peer."""

import numpy as np
from matplotlib.figure import Figure

from benchmarks.races import Race

COLOURS = {"c": "#0072b2", "tflite": "#e69f00", "onnx": "#999999"}
_BAR = 0.27
_CLEAR = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}


def draw_chart(races: dict[str, Race], titles: dict[str, str]) -> Figure:
    figure = Figure(figsize=(8, 1 + 0.42 * len(races)), layout="constrained")
    axes = figure.subplots()
    for place, (format, colour) in enumerate(COLOURS.items()):
        gains = [each.over_fastest(format) for each in races.values()]
        rows = np.arange(len(races)) + (place - 1) * _BAR
        bars = axes.barh(rows, gains, _BAR, color=colour, label=titles[format])
        if format == "c":
            axes.bar_label(bars, fmt="%.1fx", padding=3, color=colour, bbox=_CLEAR)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(races)), list(races))
    axes.set_ylim(len(races) - 0.4, -0.6)
    axes.set_xlabel("speed over the fastest of LiteRT, ONNX Runtime and OpenVINO on stock files")
    axes.set_title("edgeopt's exports: float32, batch 1, one x86-64 core", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    return figure
