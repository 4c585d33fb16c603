"""The recipes that a study compares."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from edgeopt.errors import UsageError
from edgeopt.training.recipe import ACTIVATIONS, BN_PLACES, Recipe, format_hidden

Words = str | Sequence[str] | None


def candidate_recipes(base: Recipe, activations: Words, bn: Words, hidden: Any) -> list[Recipe]:
    """Every combination, once. `hidden` is one size, such as "64,32", or a list of such sizes."""
    is_list = isinstance(hidden, list | tuple) and not any(isinstance(h, int) for h in hidden)
    sizes = hidden if is_list else [base.hidden if hidden is None else hidden]
    choices = product(sizes, _words(activations, ACTIVATIONS), _words(bn, BN_PLACES))
    recipes = [replace(base, hidden=size, activation=a, bn=place) for size, a, place in choices]
    if not recipes:
        raise UsageError("there is nothing to compare; give an activation, a BN place and a size.")
    return list(dict.fromkeys(recipes))


def name_of(recipe: Recipe) -> str:
    return f"{recipe.activation}_bn_{recipe.bn}_{format_hidden(recipe.hidden).replace(',', '-')}"


def _words(given: Words, default: Sequence[str]) -> Sequence[str]:
    if given is None:
        return default
    return given.split(",") if isinstance(given, str) else given
