"""Reads what the page posts. It comes over the network, so nothing about it is assumed."""

from base64 import b64decode
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from edgeopt.benchmarking.protocol import Load, Point
from edgeopt.errors import EdgeoptError, brief
from edgeopt.runtimes.base import Spec

MAX_NUMBER = 1e9


class Browser(NamedTuple):
    agent: str
    cores: int
    isolated: bool  # cross-origin isolation gives threads, and a finer clock
    tick: float  # the step of its clock, in seconds


@contextmanager
def well_formed() -> Iterator[None]:
    """Around any use of the readers below."""
    try:
        yield
    except (LookupError, TypeError, ValueError) as error:
        raise EdgeoptError(
            f"the page sent a malformed answer ({text(brief(error, 80))}); "
            "run again, in an up-to-date browser."
        ) from error


def text(value: Any) -> str:
    """One line, with nothing that a terminal would obey."""
    return "".join(c if c.isprintable() else " " for c in str(value)[:500])


def number(value: Any, *, positive: bool = False) -> float:
    if type(value) not in (int, float) or not 0 <= value < MAX_NUMBER or (positive and not value):
        raise ValueError(f"{value!r} is out of range")
    return float(value)


def items(value: Any, count: int | None = None) -> list[Any]:
    """A list of `count` items, or of at least one."""
    if not isinstance(value, list) or (not value if count is None else len(value) != count):
        raise ValueError("a list has the wrong length")
    return value


def browser(record: Any) -> Browser:
    cores, tick = int(number(record["cores"])), number(record["tick"], positive=True)
    return Browser(text(record["agent"]), cores, record["isolated"] is True, tick)


def load(record: Any) -> Load:
    return Load(
        load=number(record["load"]),
        first_call=number(record["firstCall"]),
        steady=record["steady"] is True,
        loop_means=[number(mean, positive=True) for mean in items(record["means"])],
        singles=[number(single) for single in record["singles"]],
    )


def points(record: Any) -> list[Point]:
    return [Point(number(at), number(call)) for at, call in items(record)]


def outputs(record: Any, specs: Sequence[Spec], calls: int) -> list[list[np.ndarray]]:
    return [
        [
            np.frombuffer(b64decode(encoded, validate=True), spec.dtype)
            for encoded, spec in zip(items(call, len(specs)), specs, strict=True)
        ]
        for call in items(record, calls)
    ]
