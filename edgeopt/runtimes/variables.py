"""Commands and flags that users give in environment variables."""

import os
import shlex
import sys

from edgeopt.errors import EdgeoptError


def words_in(variable: str, default: str = "") -> list[str]:
    """The variable's value, split as a shell would. On Windows, a backslash is part of a path."""
    words = shlex.shlex(os.environ.get(variable, default), posix=True)
    words.whitespace_split, words.commenters = True, ""
    if sys.platform == "win32":
        words.escape = ""
    try:
        return list(words)
    except ValueError as error:
        raise EdgeoptError(f"${variable} cannot be read ({error}); check its quotes.") from None
