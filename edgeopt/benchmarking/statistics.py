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
    return _comparison(logs.mean(), logs.std(ddof=1) / sqrt(len(logs)), len(logs) - 1)


def compare_unpaired(times: Sequence[float], baseline: Sequence[float]) -> Comparison:
    """Welch's interval, for times from separate runs."""
    logs = np.log(times), np.log(baseline)
    variances = [each.var(ddof=1) / len(each) for each in logs]
    spread = sum(v**2 / (len(each) - 1) for v, each in zip(variances, logs, strict=True))
    freedom = sum(variances) ** 2 / spread if spread else 1
    return _comparison(logs[0].mean() - logs[1].mean(), sqrt(sum(variances)), freedom)


def _comparison(centre: float, error: float, freedom: float) -> Comparison:
    reach = stdtrit(freedom, (1 + CONFIDENCE) / 2) * error
    low, high = exp(centre - reach), exp(centre + reach)
    verdict = "faster" if high < 1 - MARGIN else "slower" if low > 1 + MARGIN else "same"
    return Comparison(exp(centre), (low, high), verdict)


def ends(times: Sequence[float], share: float) -> tuple[float, float]:
    """The medians of the first and of the last `share` of the times."""
    count = max(1, round(share * len(times)))
    return float(np.median(times[:count])), float(np.median(times[-count:]))


def typical(times: Sequence[float]) -> float:
    """The geometric mean over processes, so that a ratio is exactly the quotient of two."""
    return exp(np.log(times).mean())
