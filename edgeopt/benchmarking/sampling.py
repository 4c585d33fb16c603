"""Gathers timings from fresh processes until the comparisons are sharp, and watches the heat."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import median
from time import perf_counter, sleep
from typing import Any

from edgeopt.benchmarking.devices.base import Process, Sensors
from edgeopt.benchmarking.protocol import Load, Point
from edgeopt.benchmarking.statistics import compare
from edgeopt.progress import Advance

FEWEST_PROCESSES = 4  # run even after the time is up: fewer give no useful interval
USUAL_PROCESSES = 10  # before this many, an interval may be narrow by luck
LEAST_SHARE = 0.05  # of a time, once its overhead is off: less is lost in the overhead's noise
COOLING_SECONDS = 180
POLL_SECONDS = 3


class Samples:
    """Everything measured so far. Models are known by their place in the run.

    `net_of`, if given, names for each model the runtime whose call overhead is taken off its times.
    That is each process's own, unless `paced`: then one process has too few calls to tell it.
    """

    def __init__(self, models: int, net_of: Sequence[str] = (), paced: bool = False) -> None:
        self._net_of, self._paced = net_of, paced
        self._raw: list[Process] = []
        self.loads: list[list[Load]] = [[] for _ in range(models)]
        self.process_us: list[list[float]] = [[] for _ in range(models)]
        self.overheads: dict[str, list[float]] = defaultdict(list)
        self.sustained: dict[int, list[tuple[float, float]]] = {}  # seconds, and µs a call

    @property
    def processes(self) -> int:
        return len(self.process_us[0])

    def add(self, process: Process) -> None:
        self._raw.append(process)
        for runtime, means in process.overheads.items():
            self.overheads[runtime] += means
        loads, process_us = [], []
        for index in range(len(self.loads)):
            net = [
                self._net_loads(index, each) for each in (self._raw if self._paced else [process])
            ]
            times = [1e6 * median(median(load.loop_means) for load in each) for each in net]
            flat = [load for each in net for load in each]
            loads.append(flat if self._paced else self.loads[index] + flat)
            process_us.append(times if self._paced else self.process_us[index] + times)
        self.loads, self.process_us = loads, process_us  # at once, whenever Ctrl-C comes

    def _net_loads(self, index: int, process: Process) -> list[Load]:
        overhead = self._overhead(index, self.overheads if self._paced else process.overheads)
        loads = process.loads[index]
        return [_without(overhead, load) for load in loads] if overhead else loads

    def add_sustained(self, index: int, points: Sequence[Point]) -> None:
        calls = less_overhead([p.call for p in points], self._overhead(index, self.overheads))
        self.sustained[index] = [(p.at, 1e6 * call) for p, call in zip(points, calls, strict=True)]

    def _overhead(self, index: int, overheads: dict[str, list[float]]) -> float:
        return median(overheads.get(self._net_of[index]) or [0.0]) if self._net_of else 0.0

    def settled(self, pairs: Iterable[tuple[int, int]]) -> bool:
        return all(compare(self.process_us[a], self.process_us[b]).settled for a, b in pairs)


def less_overhead(times: Sequence[float], overhead: float) -> list[float]:
    return [max(time - overhead, LEAST_SHARE * time) for time in times]


def _without(overhead: float, load: Load) -> Load:
    means, singles = (less_overhead(times, overhead) for times in (load.loop_means, load.singles))
    return load._replace(loop_means=means, singles=singles)


def gather(
    run_process: Callable[[int], Process],
    samples: Samples,
    pairs: list[tuple[int, int]],
    max_seconds: float,
    advance: Advance,
    clock: Callable[[], float] = perf_counter,
) -> Samples:
    """Stops on the intervals' widths, never on a verdict, which would favour lucky runs."""
    start, shown = clock(), 0.0
    while True:
        samples.add(run_process(samples.processes))
        count, used = samples.processes, (clock() - start) / max_seconds
        done = min(used, count / FEWEST_PROCESSES, 1.0)
        if count >= USUAL_PROCESSES and samples.settled(pairs):
            done = 1.0
        advance(done - shown, f"process {count}")
        shown = done
        if done == 1:
            return samples


class Watch:
    def __init__(self, read: Callable[[], Sensors], tell: Callable[[str], None]) -> None:
        self._read, self._tell = read, tell
        self._readings: list[Sensors] = []

    def cool_down(self) -> None:
        now = self._read()
        if now.hot:
            self._tell(f"The device is hot; waiting up to {COOLING_SECONDS} s for it to cool.")
        for _ in range(COOLING_SECONDS // POLL_SECONDS):
            if not now.hot:
                break
            sleep(POLL_SECONDS)
            now = self._read()
        self._readings.append(now)

    def record(self) -> None:
        self._readings.append(self._read())

    def facts(self) -> dict[str, Any]:
        known = [each.celsius for each in self._readings if each.celsius is not None]
        return {
            "celsius_start": known[0] if known else None,
            "celsius_peak": max(known, default=None),
            "under_voltage": any(each.under_voltage for each in self._readings),
        }

    def notes(self) -> Iterator[str]:
        if any(each.hot for each in self._readings):
            yield "The device was hot, and may have slowed itself down; let it cool and run again."
        if any(each.under_voltage for each in self._readings):
            yield "The device reported under-voltage, which slows it; use a stronger power supply."
