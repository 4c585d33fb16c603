"""Ratios, their intervals and the verdicts.

Calls within one process share its memory layout and its moment, so they are not independent.
Each process therefore counts as one observation, and two models are compared process by process.
"""

from collections.abc import Sequence
from math import exp, log, sqrt
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit  # Student's t quantile; scipy.stats takes far longer to import

CONFIDENCE = 0.95
MARGIN = 0.02  # a difference smaller than this is not worth a verdict
PRECISION = 0.015  # the half-width at which an interval is narrow enough


class Comparison(NamedTuple):
    """One model's time over another's."""

    ratio: float
    ratio_ci: tuple[float, float]
    verdict: str

    @property
    def settled(self) -> bool:
        """Whether the interval is narrow, in itself or beside the difference that it shows."""
        low, high = self.ratio_ci
        return log(high / low) / 2 <= max(PRECISION, abs(log(self.ratio)) / 4)


def compare(times: Sequence[float], baseline: Sequence[float]) -> Comparison:
    """A paired t interval on the logarithm of the ratio. Each argument has one time a process."""
    logs = np.log(times) - np.log(baseline)
    quantile = stdtrit(len(logs) - 1, (1 + CONFIDENCE) / 2)
    centre, reach = logs.mean(), quantile * logs.std(ddof=1) / sqrt(len(logs))
    low, high = exp(centre - reach), exp(centre + reach)
    verdict = "faster" if high < 1 - MARGIN else "slower" if low > 1 + MARGIN else "same"
    return Comparison(exp(centre), (low, high), verdict)


def typical(times: Sequence[float]) -> float:
    """The geometric mean over processes, so that a ratio is exactly the quotient of two."""
    return exp(np.log(times).mean())
