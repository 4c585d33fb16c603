"""Errors meant for the user: each message names the cause and the way out, on one line."""

from __future__ import annotations

import re


class EdgeoptError(Exception):
    """Something the user can act on. The command line exits with 1."""


class UsageError(EdgeoptError):
    """A wrong call. The command line exits with 2."""


class UnsupportedError(EdgeoptError):
    """A format that this model cannot reach."""


class VerificationError(EdgeoptError):
    """An export that disagrees with its source."""


def brief(error: BaseException | str, limit: int = 300) -> str:
    """Another program's or library's error as one line, to quote inside a message of ours."""
    text = " ".join(re.sub(r"\x1b\[[0-9;]*m", "", str(error)).split()) or (
        "no message" if isinstance(error, str) else type(error).__name__
    )
    return text if len(text) <= limit else text[:limit] + "..."


def printable(text: str) -> str:
    """With escapes for newlines, terminal controls and bytes of a file name that are not text."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
