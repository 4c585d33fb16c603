"""What to train and how: the settings, their checks and their TOML form."""

import difflib
import math
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from edgeopt.errors import EdgeoptError, UsageError, brief

VERSION = 1
ACTIVATIONS = ("relu", "leaky_relu", "elu", "selu")
BN_PLACES = ("none", "before", "after")
DEFAULT_RATES = {"sgd": 0.01, "momentum": 0.01, "adam": 0.001}
MAX_LAYERS = 1000
MAX_UNITS = 65_536
MAX_RECIPE_BYTES = 2**20
_WHOLE_RANGES = {"batch_size": (1, 2**20), "epochs": (1, 10**6), "seed": (0, 2**32 - 1)}


@dataclass(frozen=True)
class Recipe:
    """Fields are named as the flags of `edgeopt train`. `lr=None` follows the optimizer."""

    data: str = "digits"
    hidden: tuple[int, ...] = (300, 100)
    activation: str = "elu"
    bn: str = "before"
    optimizer: str = "adam"
    lr: float | None = None
    batch_size: int = 32
    epochs: int = 20
    seed: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.data, (str, Path)) or not self.data:
            raise UsageError(f"data must be a data set's name or a path, not {self.data!r}.")
        checked = {
            "data": str(self.data),
            "hidden": _hidden(self.hidden),
            "activation": _choice("activation", self.activation, ACTIVATIONS),
            "bn": _choice("bn", self.bn, BN_PLACES),
            "optimizer": _choice("optimizer", self.optimizer, DEFAULT_RATES),
            "lr": None if self.lr is None else _positive("lr", self.lr),
            **{key: _whole(key, getattr(self, key), *span) for key, span in _WHOLE_RANGES.items()},
        }
        for key, value in checked.items():
            object.__setattr__(self, key, value)
        if self.bn != "none" and self.batch_size == 1:
            raise UsageError("BatchNorm needs a batch size of 2 or more; raise it, or use bn none.")

    @property
    def learning_rate(self) -> float:
        return self.lr or DEFAULT_RATES[self.optimizer]

    def overridden(self, settings: Mapping[str, Any]) -> "Recipe":
        """A copy with these settings. `None` stands for a flag that was not given."""
        known = [field.name for field in fields(self)]
        for key in settings:
            if key not in known:
                close = difflib.get_close_matches(key.replace("learning_rate", "lr"), known, 1)
                hint = f"did you mean {close[0]}?" if close else f"use {', '.join(known)}."
                raise UsageError(f"{key!r} is not a setting; {hint}")
        return replace(self, **{key: value for key, value in settings.items() if value is not None})


def parse_hidden(text: str) -> tuple[int, ...]:
    """Layer widths from `300,100`, or `100x20` for 20 layers of 100; the two forms mix."""
    widths: list[int] = []
    for group in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,9})\s*(?:[xX]\s*(\d{1,9})\s*)?", group)
        if not match:
            raise UsageError(
                f"hidden must look like 300,100 or 100x20 (20 layers of 100 units), not {text!r}."
            )
        widths += [int(match[1])] * _layer_count(int(match[2] or 1))
    return _hidden(widths)


def format_hidden(widths: tuple[int, ...]) -> str:
    if len(widths) > 2 and len(set(widths)) == 1:
        return f"{widths[0]}x{len(widths)}"
    return ",".join(map(str, widths))


def read_recipe(path: Path) -> Recipe:
    from edgeopt.data.loading import source_path  # NumPy is too slow an import for --help

    settings = _read_settings(path)
    try:
        version = _whole("version", settings.pop("version", VERSION), 1, 10**6)
        if version > VERSION:
            raise UsageError(
                f"it is a version {version} recipe, and this edgeopt reads up to version "
                f"{VERSION}; upgrade edgeopt."
            )
        recipe = Recipe().overridden(settings)
    except UsageError as error:
        raise EdgeoptError(f"{path}: {error}") from error
    data_path = source_path(recipe.data)
    if data_path is None:
        return recipe
    # Absolute, so that a folder called ./mnist is not later taken for the name.
    return replace(recipe, data=str(path.absolute().parent / data_path))


def _read_settings(path: Path) -> dict[str, Any]:
    if not path.is_file():
        cause = "is a folder" if path.is_dir() else "does not exist"
        raise EdgeoptError(f"the recipe {path} {cause}; give a TOML file (data goes after --data).")
    try:
        if path.stat().st_size > MAX_RECIPE_BYTES:
            raise ValueError(f"it is over {MAX_RECIPE_BYTES // 2**20} MiB")
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise EdgeoptError(
            f"{path} is not a TOML recipe ({brief(error)}); it should be UTF-8 text with lines "
            'like activation = "elu" (data goes after --data).'
        ) from error
    settings = {_spelling(key): value for key, value in table.items()}
    if not settings:
        raise EdgeoptError(f"{path} has no settings; add some, or leave it out for the defaults.")
    if len(settings) < len(table):
        raise EdgeoptError(f"{path} gives one setting under two spellings; keep only one.")
    return settings


def _spelling(word: str) -> str:
    return re.sub(r"[-\s]", "_", word.strip().lower())


def _choice(key: str, value: Any, choices: Iterable[str]) -> str:
    for choice in choices:
        if isinstance(value, str) and _spelling(value) in (choice, choice.replace("_", "")):
            return choice
    raise UsageError(f"{key} must be one of {', '.join(choices)}, not {value!r}.")


def _hidden(value: Any) -> tuple[int, ...]:
    if isinstance(value, str):
        return parse_hidden(value)
    widths = value if isinstance(value, (list, tuple)) else [value]
    _layer_count(len(widths))
    return tuple(_whole("a hidden layer's width", width, 1, MAX_UNITS) for width in widths)


def _layer_count(count: int) -> int:
    return _whole("the number of hidden layers", count, 1, MAX_LAYERS)


def _whole(key: str, value: Any, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise UsageError(f"{key} must be a whole number from {low} to {high:,}, not {value!r}.")
    return int(value)


def _positive(key: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise UsageError(f"{key} must be a number above 0, not {value!r}.")
    return float(value)
