"""How calls are timed within one process. Part of the worker: standard library only.

Where a model's weights land in memory moves its speed by several percent, so one load says
little however long it is timed. Each round therefore loads every model afresh, in random order,
and times it briefly.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from typing import NamedTuple

from edgeopt.runtimes.base import Timer

LOOP_SECONDS = 4e-4  # long beside a clock read, short enough for most loops to escape interrupts
LOOPS = 7
MOST_SINGLES = 500  # for each load; a model of 20 ns would send millions in a run
SAMPLING_SECONDS = 0.2  # slow models get fewer loops, and a shorter warm-up
MAX_WARM_UP_LOOPS = 30
STEADY_LOOPS = 3
STEADY_WITHIN = 0.02
PACED_CALLS = 5  # for each load; fewer, down to two, where the gaps outlast SAMPLING_SECONDS
SUSTAIN_POINTS = 200
CHECKED_CALLS = 2  # whose outputs a device returns, to be compared with the host's

# Loads a model afresh. Returns its timer and the seconds that loading took.
Loader = Callable[[], tuple[Timer, float]]


class Load(NamedTuple):
    """The timings of one fresh load of one model, in seconds."""

    load: float
    first_call: float
    steady: bool
    loop_means: list[float]
    singles: list[float]  # empty where a route cannot time calls one by one
    p95: float | None = None  # from a route that gives this in place of single calls


class Point(NamedTuple):
    """The mean time of a call, around the moment `at` of a sustained run. Both are seconds."""

    at: float
    call: float


def run_rounds(
    loaders: Sequence[Loader],
    seconds: float,
    seed: int,
    clock: Callable[[], float] = perf_counter,
    pace: float = 0.0,
) -> list[list[Load]]:
    """Whole rounds until `seconds` have passed. Returns each model's loads, in round order."""

    def trial(loader: Loader) -> Load:
        # One model is alive at a time: an idle one's threads would spin on the same cores.
        return time_load(*loader(), pace)

    return shuffled_rounds([partial(trial, loader) for loader in loaders], seconds, seed, clock)


def shuffled_rounds(
    trials: Sequence[Callable[[], Load]],
    seconds: float,
    seed: int,
    clock: Callable[[], float] = perf_counter,
) -> list[list[Load]]:
    loads: list[list[Load]] = [[] for _ in trials]
    order, shuffle = list(range(len(trials))), random.Random(seed).shuffle
    deadline = clock() + seconds
    while True:
        shuffle(order)
        for index in order:
            loads[index].append(trials[index]())
        if clock() >= deadline:
            return loads


def time_load(timer: Timer, load_seconds: float, pace: float = 0.0) -> Load:
    first_call = timer.loop(1)
    calls, steady = warm_up(timer)
    if pace:
        count = max(2, min(PACED_CALLS, round(SAMPLING_SECONDS / pace)))
        paced = [_paced_call(timer, pace) for _ in range(count)]
        return Load(load_seconds, first_call, steady, paced, paced)
    means: list[float] = []
    while len(means) < 2 or (len(means) < LOOPS and sum(means) * calls < SAMPLING_SECONDS):
        means.append(timer.loop(calls) / calls)
    # Loop means hide the slow calls, so percentiles need calls timed one by one.
    singles = means if calls == 1 else timer.singles(min(2 * calls, MOST_SINGLES))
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


def _paced_call(timer: Timer, pace: float) -> float:
    timer.pause(pace)
    return timer.singles(1)[0]


def sustain(
    timer: Timer, seconds: float, pace: float, clock: Callable[[], float] = perf_counter
) -> list[Point]:
    """Calls one load of a model for `seconds`, to show how its time moves as the device heats."""
    calls, _ = warm_up(timer)
    points, start, at = [], clock(), 0.0
    while at < seconds:
        call = _paced_call(timer, pace) if pace else timer.loop(calls) / calls
        at = clock() - start
        points.append(Point(at, call))
        if call:
            calls = max(1, round(seconds / SUSTAIN_POINTS / call))
    return points
