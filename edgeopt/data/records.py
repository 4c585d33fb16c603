"""Checks on the JSON that edgeopt stored earlier, which may since have been damaged or edited."""

import math
from typing import Any

# What parsing such a record, or picking it apart with the functions below, can raise.
MALFORMED = (ValueError, TypeError, KeyError, RecursionError, OverflowError)


def typed(kind: Any, value: Any) -> Any:
    """`value`, if it is a `kind`. Nothing that we store is NaN or infinite."""
    if not isinstance(value, kind) or (isinstance(value, float) and not math.isfinite(value)):
        raise TypeError(f"it holds a wrong {type(value).__name__}")
    return value


def list_of(kind: Any, values: Any) -> list[Any]:
    return [typed(kind, value) for value in typed(list, values)]
