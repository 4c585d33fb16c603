"""Reshaping samples to a model's input, where that has only one meaning."""

import math
from collections.abc import Sequence


def fitted_shape(given: tuple[int, ...], wanted: Sequence[int | None]) -> tuple[int, ...] | None:
    """The shape that one sample should take, or None if a reshape could scramble it."""
    if _matches(given, wanted):
        return given
    given_axes = [size for size in given if size != 1]
    wanted_axes = [size for size in wanted if size != 1]
    if _matches(given_axes, wanted_axes):
        sizes = iter(given_axes)
        return tuple(1 if size == 1 else next(sizes) for size in wanted)
    fixed = tuple(size for size in wanted if size is not None)
    if len(fixed) != len(wanted) or math.prod(fixed) != math.prod(given):
        return None
    # A flat row does not say whether its channels come first or last, so it unfolds to 2-D only.
    flattens = len(wanted_axes) == 1
    unfolds = len(given_axes) == 1 and len(wanted_axes) == 2
    return fixed if flattens or unfolds else None


def _matches(given: Sequence[int], wanted: Sequence[int | None]) -> bool:
    return len(given) == len(wanted) and all(
        want in (None, size) for size, want in zip(given, wanted, strict=True)
    )
