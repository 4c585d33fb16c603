"""Errors meant for the user: each message names the cause and the way out, on one line."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class EdgeoptError(Exception):
    """Something the user can act on. The command line exits with 1."""

    def __str__(self) -> str:
        return printable(super().__str__())  # it may quote names from the user's files


class UsageError(EdgeoptError):
    """A wrong call. The command line exits with 2."""


class UnsupportedError(EdgeoptError):
    """A format that this model cannot reach."""


class VerificationError(EdgeoptError):
    """An export that disagrees with its source."""


@contextmanager
def explained(
    fault: str, way_out: str, *errors: type[Exception], kind: type[EdgeoptError] = EdgeoptError
) -> Iterator[None]:
    """Around a library's work on a user's input. Never around ours: a bug must look like one.

    Without `errors` it catches any, as most libraries' errors share no narrower base.
    """
    errors = errors or (Exception,)
    try:
        yield
    except EdgeoptError:
        raise
    except errors as error:
        raise kind(f"{fault} ({brief(error)}); {way_out}.") from error


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Says which file or layer the errors from inside are about."""
    try:
        yield
    except EdgeoptError as error:
        raise type(error)(f"{subject}: {error}") from error


def brief(error: BaseException | str, limit: int = 300) -> str:
    """Another program's or library's error as one line, to quote inside a message of ours."""
    text = " ".join(re.sub(r"\x1b\[[0-9;]*m", "", str(error)).split()) or (
        "no message" if isinstance(error, str) else type(error).__name__
    )
    return text if len(text) <= limit else text[:limit] + "..."


def printable(text: str) -> str:
    """With escapes for newlines, terminal controls and bytes of a file name that are not text."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def listed(items: Sequence[object], limit: int = 30) -> str:
    """Users' names, kept short enough for a message."""
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    names = (str(item) for item in items[:limit])
    return ", ".join(name if name.isprintable() else repr(name) for name in names) + rest


def plural(count: int, noun: str) -> str:
    return noun if count == 1 else f"{noun}s"
