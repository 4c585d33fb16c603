"""Wording that a benchmark's tables and chart share."""

from collections.abc import Sequence
from itertools import count
from pathlib import PurePath
from textwrap import fill

from edgeopt.benchmarking.results import BenchResult
from edgeopt.errors import printable

ACTIVATION_NAMES = {"relu": "ReLU", "leaky_relu": "leaky ReLU", "elu": "ELU", "selu": "SELU"}
_LONGEST_NAME = 40
_TITLE_LETTERS = 100


def figure(value: float | None) -> str:
    """At least three significant digits, and never an exponent."""
    if value is None:
        return "-"
    return f"{value:,.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f}"


def short_names(result: BenchResult) -> list[str]:
    return shortened([timing.model for timing in result.results])


def clipped(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"...{name[-_LONGEST_NAME:]}"


def shortened(models: Sequence[str]) -> list[str]:
    """The models' names, with only as many folders as it takes to tell them apart."""
    paths = [PurePath(model).parts for model in models]
    depth = next(n for n in count(1) if len({parts[-n:] for parts in paths}) == len(set(paths)))
    return [printable(str(PurePath(*parts[-depth:]))) for parts in paths]


def chart_title(title: str, result: BenchResult) -> str:
    """Wrapped here: Matplotlib's own wrapping reads `$` as mathematics, whatever it is told."""
    return "\n".join(fill(line, _TITLE_LETTERS) for line in (title, conditions(result)))


def conditions(result: BenchResult) -> str:
    cores = result.hardware["pinned_cores"]
    where = f"on core{'s' * (len(cores) > 1)} {','.join(map(str, cores))}" if cores else "unpinned"
    parts = [
        result.device != "local" and result.device,
        result.hardware["cpu"],
        f"{result.threads} thread{'s' * (result.threads > 1)} {where}",
        f"{result.inputs} inputs",
        result.pace_ms and f"{result.pace_ms:g} ms between calls",
        f"{result.processes} processes",
        result.incomplete and "INCOMPLETE",
    ]
    return printable(", ".join(str(part) for part in parts if part))
