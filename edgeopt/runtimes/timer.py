"""Clocks around a model's calls."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import cycle, islice
from time import perf_counter
from typing import Any, Protocol


class Timer(Protocol):
    """Calls one loaded model, each time on the next of its inputs."""

    def loop(self, calls: int) -> float:
        """The seconds that `calls` calls take together, with no clock read between them."""

    def singles(self, calls: int) -> list[float]:
        """The seconds that each of `calls` calls takes."""


class NativeTimer(ABC):
    """A timer whose loops run in harness.c, so there is no call overhead to take off."""

    @abstractmethod
    def _loops(self, loops: int, calls: int) -> list[float]:
        """The seconds of each of `loops` loops of `calls` calls."""

    def loop(self, calls: int) -> float:
        return self._loops(1, calls)[0]

    def singles(self, calls: int) -> list[float]:
        return self._loops(calls, 1)


class PythonTimer:
    """Times `call(feed)` from a Python loop."""

    def __init__(self, call: Callable[[Any], object], feeds: Sequence[Any]) -> None:
        self._call = call
        self._feeds = cycle(feeds)

    def loop(self, calls: int) -> float:
        call, feeds = self._call, list(islice(self._feeds, calls))
        start = perf_counter()
        for feed in feeds:
            call(feed)
        return perf_counter() - start

    def singles(self, calls: int) -> list[float]:
        call, seconds = self._call, []
        for feed in islice(self._feeds, calls):
            start = perf_counter()
            call(feed)
            seconds.append(perf_counter() - start)
        return seconds
