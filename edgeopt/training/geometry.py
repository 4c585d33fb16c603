"""The sizes of a recipe's layers, worked out without TensorFlow."""

import math
from itertools import pairwise
from typing import NamedTuple

from edgeopt.errors import UsageError
from edgeopt.training.layout import square_image_shape
from edgeopt.training.recipe import Recipe, format_hidden
from edgeopt.training.scaling import Scaling

MAX_WEIGHTS = 250_000_000


class ConvPlan(NamedTuple):
    shape: tuple[int, ...]  # of a sample as the first convolution sees it, channels last
    channels_first: bool
    pools: list[tuple[int, ...]]
    flat_size: int


def plan_convolutions(recipe: Recipe, shape: tuple[int, ...], scaling: Scaling) -> ConvPlan:
    if len(shape) > 3:
        raise UsageError(f"--conv takes signals and images, not samples of shape {shape}.")
    channels_first = scaling.axis == 1
    if channels_first:
        shape = (*shape[1:], shape[0])
    elif len(shape) == 1:
        shape = (scaling.layout == "image" and square_image_shape(shape[0])) or (*shape, 1)
    elif len(shape) == 2 and scaling.layout == "image":
        shape = (*shape, 1)
    sizes, pools = shape[:-1], []
    for _ in recipe.conv:
        pools.append(tuple(2 if size >= 4 else 1 for size in sizes))
        sizes = tuple(size // step for size, step in zip(sizes, pools[-1], strict=True))
    return ConvPlan(shape, channels_first, pools, math.prod(sizes) * recipe.conv[-1])


def require_buildable(
    recipe: Recipe, shape: tuple[int, ...], scaling: Scaling, outputs: int
) -> None:
    weights = count_weights(recipe, shape, scaling, outputs)
    if weights > MAX_WEIGHTS:
        raise UsageError(
            f"--hidden {format_hidden(recipe.hidden)} on {math.prod(shape):,} inputs makes "
            f"{weights:,} weights, over the limit of {MAX_WEIGHTS:,}; use narrower or fewer layers."
        )


def count_weights(recipe: Recipe, shape: tuple[int, ...], scaling: Scaling, outputs: int) -> int:
    def between(*widths: int) -> int:
        return sum(fan_in * fan_out for fan_in, fan_out in pairwise(widths))

    if not recipe.conv:
        return between(math.prod(shape), *recipe.hidden, outputs)
    plan = plan_convolutions(recipe, shape, scaling)
    taps = recipe.kernel ** (len(plan.shape) - 1)
    dense = between(plan.flat_size, *recipe.hidden, outputs)
    return taps * between(plan.shape[-1], *recipe.conv) + dense
