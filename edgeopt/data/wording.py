"""Users' names as they are shown: on one line, and in lists short enough for a message."""

from collections.abc import Sequence


def listed(items: Sequence[object], limit: int = 30) -> str:
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(_shown(str(item)) for item in items[:limit]) + rest


def printable(text: str) -> str:
    """With escapes for newlines, terminal controls and bytes of a file name that are not text."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _shown(name: str) -> str:
    return name if name.isprintable() else repr(name)
