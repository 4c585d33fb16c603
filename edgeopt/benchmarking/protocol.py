"""How calls are timed within one process. Part of the worker: standard library only.

Where a model's weights land in memory moves its speed by several percent, so one load says
little however long it is timed. Each round therefore loads every model afresh, in random order,
and times it briefly.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import NamedTuple

from edgeopt.runtimes.timer import Timer

LOOP_SECONDS = 4e-4  # long beside a clock read, short enough for most loops to escape interrupts
LOOPS = 7
SAMPLING_SECONDS = 0.2  # slow models get fewer loops, and a shorter warm-up
MAX_WARM_UP_LOOPS = 30
STEADY_LOOPS = 3
STEADY_WITHIN = 0.02

# Loads a model afresh. Returns its timer and the seconds that loading took.
Loader = Callable[[], tuple[Timer, float]]


class Load(NamedTuple):
    """The timings of one fresh load of one model, in seconds."""

    load: float
    first_call: float
    steady: bool
    loop_means: list[float]
    singles: list[float]


def run_rounds(
    loaders: Sequence[Loader], seconds: float, seed: int, clock: Callable[[], float] = perf_counter
) -> list[list[Load]]:
    """Whole rounds until `seconds` have passed. Returns each model's loads, in round order."""
    loads: list[list[Load]] = [[] for _ in loaders]
    order, shuffle = list(range(len(loaders))), random.Random(seed).shuffle
    deadline = clock() + seconds
    while True:
        shuffle(order)
        for index in order:
            # One model is alive at a time: an idle one's threads would spin on the same cores.
            loads[index].append(time_load(*loaders[index]()))
        if clock() >= deadline:
            return loads


def time_load(timer: Timer, load_seconds: float) -> Load:
    first_call = timer.loop(1)
    calls, steady = warm_up(timer)
    means: list[float] = []
    while len(means) < 2 or (len(means) < LOOPS and sum(means) * calls < SAMPLING_SECONDS):
        means.append(timer.loop(calls) / calls)
    # Loop means hide the slow calls, so percentiles need calls timed one by one.
    singles = means if calls == 1 else timer.singles(2 * calls)
    return Load(load_seconds, first_call, steady, means, singles)


def warm_up(timer: Timer) -> tuple[int, bool]:
    """Loops until calls stop getting faster.

    Returns the number of calls that fill a loop, and whether they did stop.
    """
    calls, best, unimproved, spent = 1, float("inf"), 0, 0.0
    for _ in range(MAX_WARM_UP_LOOPS):
        seconds = timer.loop(calls)
        spent += seconds
        if not seconds:  # shorter than a tick of the clock
            calls *= 4
            continue
        unimproved = unimproved + 1 if seconds / calls > best * (1 - STEADY_WITHIN) else 0
        best = min(best, seconds / calls)
        calls = max(1, round(LOOP_SECONDS / best))
        # A model slow enough to use up the time has had the processor's clock and caches settle.
        if unimproved == STEADY_LOOPS or spent > SAMPLING_SECONDS:
            return calls, True
    return calls, False
