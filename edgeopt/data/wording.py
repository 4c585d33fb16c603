"""Lists of users' names, kept short enough for a message."""

from collections.abc import Sequence


def listed(items: Sequence[object], limit: int = 30) -> str:
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(_shown(str(item)) for item in items[:limit]) + rest


def _shown(name: str) -> str:
    return name if name.isprintable() else repr(name)
