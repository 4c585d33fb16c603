"""Which candidate to recommend: the best within the budget, or a faster one that is as good."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr  # Student's t distribution

from edgeopt.studying.results import Budget, Entry

SIGNIFICANCE = 0.05
# An erratic candidate passes any test of difference, so a tie also needs close means.
MOST_POINTS_LOST, MOST_ERROR_ADDED = 0.02, 0.1


class Choice(NamedTuple):
    """`entries` are those given, best score first, with their standing filled in."""

    entries: list[Entry]
    leader: Entry | None  # the best scorer within the budget
    recommended: Entry | None
    nearest: Entry | None


def chance_of_no_loss(losses: Sequence[float]) -> float:
    """The one-sided p-value for a mean above zero, given a paired difference for each fold.

    Folds share training rows, so a plain t test finds differences that are not there. Nadeau and
    Bengio's correction adds the ratio of held-out to training rows to the variance's 1/k.
    """
    folds, mean = len(losses), float(np.mean(losses))
    error = math.sqrt(np.var(losses, ddof=1) * (1 / folds + 1 / (folds - 1)))
    return float(stdtr(folds - 1, -mean / error)) if error else float(mean <= 0)


def choose(
    entries: Sequence[Entry], metric: str, budget: Budget, is_faster: Callable[[Entry, Entry], bool]
) -> Choice:
    """`is_faster(a, b)` says whether the timing showed `a` to be faster than `b`."""
    sign = 1 if metric == "accuracy" else -1
    failed = [entry for entry in entries if entry.failure]
    timed = [entry for entry in entries if not entry.failure]
    timed.sort(key=lambda entry: (-sign * entry.score, entry.latency_us))
    ranked: list[Entry] = []
    for entry in timed:
        assert entry.cost
        pareto = all(entry.latency_us < better.latency_us for better in ranked)
        ranked.append(replace(entry, pareto=pareto, within_budget=budget.use(entry.cost) <= 1))
    leader = next((entry for entry in ranked if entry.within_budget), None)
    if leader is None:
        nearest = min(ranked, key=lambda entry: budget.use(entry.cost) if entry.cost else math.inf)
        return Choice(ranked + failed, None, None, nearest)

    worse: list[Entry] = []

    def against_leader(entry: Entry) -> Entry:
        losses = sign * np.subtract(leader.fold_scores, entry.fold_scores)
        p_value = chance_of_no_loss(losses.tolist())
        allowed = MOST_POINTS_LOST if sign > 0 else MOST_ERROR_ADDED * leader.score
        tied = p_value > SIGNIFICANCE and bool(losses.mean() <= allowed)
        # Nor may noisy folds lift it over one that scores better, is as fast, and lost.
        tied = tied and all(is_faster(entry, loser) for loser in worse)
        if not tied:
            worse.append(entry)
        return replace(entry, p_value=None if entry is leader else p_value, tied=tied)

    ranked = [against_leader(entry) if entry.within_budget else entry for entry in ranked]
    tied = [entry for entry in ranked if entry.tied]
    # Accuracy is not traded for a gain in speed that is itself noise.
    fastest = min(tied, key=lambda entry: entry.latency_us)
    recommended = next(e for e in tied if e is fastest or not is_faster(fastest, e))
    return Choice(ranked + failed, tied[0], recommended, None)
