"""What to train and how: the settings, their checks and their TOML form."""

import difflib
import math
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, get_args

from edgeopt.errors import EdgeoptError, UsageError, explained
from edgeopt.files import KIND_NAMES, as_path, kind_of, reading_from

VERSION = 1
ACTIVATIONS = ("relu", "leaky_relu", "elu", "selu")  # those of the standard comparison
ALL_ACTIVATIONS = (*ACTIVATIONS, "prelu", "rrelu", "tanh", "sigmoid")
INITIALISERS = (
    *(f"{family}_{law}" for family in ("glorot", "he", "lecun") for law in ("normal", "uniform")),
    "unit_normal",
)
FAN_MODES = ("fan_in", "fan_out", "fan_avg")
BN_PLACES = ("none", "before", "after")
SCHEDULES = ("constant", "cosine")
TASKS = ("classification", "regression")
SPLITS = ("auto", "random", "time")
DEFAULT_RATES = {"sgd": 0.01, "momentum": 0.01, "adam": 0.001}
RRELU_RANGE = (1 / 8, 1 / 3)
DEFAULT_SLOPES = {"leaky_relu": 0.01, "prelu": 0.25, "rrelu": sum(RRELU_RANGE) / 2}
MAX_LAYERS = 1000
MAX_CONV_LAYERS = 12
MAX_UNITS = 65_536
MAX_RECIPE_BYTES = 2**20
# A dotted key of hundreds of parts, which takes tomllib quadratic time and memory.
_DEEP_KEY = re.compile(r"(?:\.[^.,\n]++){200}")
_DEFAULT_INITIALISERS = {"selu": "lecun", "tanh": "glorot", "sigmoid": "glorot"}
_SHORT_FORMS = {
    "glorot": "glorot_uniform",
    "he": "he_normal",
    "lecun": "lecun_normal",
    "normal": "unit_normal",
}
# Other libraries' words, which are too far from ours for a spelling match.
_SYNONYMS = {
    "learning_rate": "lr",
    "patience": "early_stopping",
    "initializer": "init",
    "initialiser": "init",
    "weight_decay": "l2",
    "batch_norm": "bn",
    "layers": "hidden",
    "label": "target",
}


def _wrong(key: str, must: str, value: Any) -> UsageError:
    return UsageError(f"{key} must {must}, not {value!r}.")


def _spelling(word: str) -> str:
    return re.sub(r"[-\s]", "_", word.strip().lower())


def _text(key: str, value: Any, wanted: str = "a column's name") -> str:
    if not isinstance(value, (str, Path)) or not value:
        raise _wrong(key, f"be {wanted}, as text", value)
    return str(value)


def _choice(key: str, value: Any, choices: Iterable[str]) -> str:
    word = _spelling(value) if isinstance(value, str) else ""
    for choice in choices:
        if _SHORT_FORMS.get(word, word) in (choice, choice.replace("_", "")):
            return choice
    raise _wrong(key, f"be one of {', '.join(choices)}", value)


def _widths(key: str, value: Any, most_layers: int) -> tuple[int, ...]:
    """Layer widths from `300,100`, or `100x20` for 20 layers of 100; the two forms mix."""

    def layer_count(count: int) -> int:
        return _whole(f"the number of {key} layers", count, 1, most_layers)

    if key == "conv" and value in ((), [], "", "none"):
        return ()
    widths = list(value) if isinstance(value, (list, tuple)) else [value]
    if isinstance(value, str):
        widths = []
        for group in value.split(","):
            match = re.fullmatch(r"\s*(\d{1,9})\s*(?:[xX]\s*(\d{1,9})\s*)?", group)
            if not match:
                raise _wrong(key, "look like 64,32 or 32x4 (4 layers of 32)", value)
            widths += [int(match[1])] * layer_count(int(match[2] or 1))
            layer_count(len(widths))
    layer_count(len(widths))
    return tuple(_whole(f"a {key} layer's width", width, 1, MAX_UNITS) for width in widths)


def _image_size(key: str, value: Any) -> tuple[int, int]:
    sides = value if isinstance(value, (list, tuple)) else [value]
    if isinstance(value, str) and re.fullmatch(r"\d{1,9}([xX,]\d{1,9})?", value):
        sides = [int(side) for side in re.findall(r"\d+", value)]
    if len(sides) not in (1, 2):
        raise _wrong(key, "be a side, or a height and a width", value)
    return _whole(key, sides[0], 1, 4096), _whole(key, sides[-1], 1, 4096)


def _whole(key: str, value: Any, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise _wrong(key, f"be a whole number from {low} to {high:,}", value)
    return int(value)


def _number(key: str, value: Any, span: str, within: Callable[[float], bool]) -> float:
    with suppress(OverflowError):
        if not isinstance(value, bool) and isinstance(value, Real) and within(float(value)):
            return float(value)
    raise _wrong(key, f"be a number {span}", value)


def _columns(key: str, value: Any) -> tuple[str, ...]:
    return tuple(
        _text(key, name) for name in (value if isinstance(value, list | tuple) else [value])
    )


_POSITIVE = _number, "above 0", lambda number: 0 < number < math.inf
_NOT_NEGATIVE = _number, "of 0 or more", lambda number: 0 <= number < math.inf
_SHARE = _number, "from 0 to below 1", lambda number: 0 <= number < 1


@dataclass(frozen=True)
class Recipe:
    """Fields are named as the flags of `edgeopt train`. `None` leaves a choice to edgeopt.

    Beside each type stands the function that checks a value and gives it that form.
    """

    data: Annotated[str, _text, "a data set's name or a path"] = "digits"
    hidden: Annotated[tuple[int, ...], _widths, MAX_LAYERS] = (300, 100)
    activation: Annotated[str, _choice, ALL_ACTIVATIONS] = "elu"
    bn: Annotated[str, _choice, BN_PLACES] = "before"
    optimizer: Annotated[str, _choice, DEFAULT_RATES] = "adam"
    lr: Annotated[float | None, *_POSITIVE] = None
    batch_size: Annotated[int, _whole, 1, 2**20] = 32
    epochs: Annotated[int, _whole, 1, 10**6] = 20
    seed: Annotated[int, _whole, 0, 2**32 - 1] = 0
    conv: Annotated[tuple[int, ...], _widths, MAX_CONV_LAYERS] = ()
    kernel: Annotated[int, _whole, 1, 63] = 3
    slope: Annotated[float | None, *_NOT_NEGATIVE] = None
    alpha: Annotated[float, *_POSITIVE] = 1.0
    init: Annotated[str | None, _choice, INITIALISERS] = None
    fan_mode: Annotated[str | None, _choice, FAN_MODES] = None
    bn_momentum: Annotated[float | None, *_SHARE] = None
    l2: Annotated[float, *_NOT_NEGATIVE] = 0.0
    dropout: Annotated[float, *_SHARE] = 0.0
    clip_value: Annotated[float | None, *_POSITIVE] = None
    clip_norm: Annotated[float | None, *_POSITIVE] = None
    schedule: Annotated[str, _choice, SCHEDULES] = "constant"
    early_stopping: Annotated[int, _whole, 0, 10**6] = 0
    target: Annotated[str | None, _text] = None
    task: Annotated[str | None, _choice, TASKS] = None
    drop: Annotated[tuple[str, ...], _columns] = ()
    keep: Annotated[tuple[str, ...], _columns] = ()
    group: Annotated[str | None, _text] = None
    split: Annotated[str, _choice, SPLITS] = "auto"
    image_size: Annotated[tuple[int, int] | None, _image_size] = None

    def __post_init__(self) -> None:
        for field in fields(self):
            if (value := getattr(self, field.name)) is not None or field.default is not None:
                _, check, *limits = get_args(field.type)
                object.__setattr__(self, field.name, check(field.name, value, *limits))
        if self.bn != "none" and self.batch_size == 1:
            raise UsageError("BatchNorm needs a batch size of 2 or more; raise it, or use bn none.")
        if self.clip_value and self.clip_norm:
            raise UsageError("clip_value and clip_norm are alternatives; keep only one.")

    @property
    def learning_rate(self) -> float:
        return self.lr or DEFAULT_RATES[self.optimizer]

    @property
    def initialiser(self) -> str:
        return self.init or _SHORT_FORMS[_DEFAULT_INITIALISERS.get(self.activation, "he")]

    @property
    def fan(self) -> str:
        return self.fan_mode or ("fan_avg" if self.initialiser.startswith("glorot") else "fan_in")

    @property
    def negative_slope(self) -> float:
        """Leaky ReLU's slope, PReLU's at the start, or RReLU's mean."""
        return DEFAULT_SLOPES.get(self.activation, 0.0) if self.slope is None else self.slope

    def settings(self) -> dict[str, Any]:
        """All but `data`, which goes unused when the samples are given in memory."""
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name != "data"}

    def overridden(self, settings: Mapping[str, Any]) -> Recipe:
        """A copy with these settings. `None` stands for a flag that was not given."""
        known = [field.name for field in fields(self)]
        for key in settings:
            if key not in known:
                close = difflib.get_close_matches(_SYNONYMS.get(key, key), known, 1)
                hint = f"did you mean {close[0]}?" if close else f"use {', '.join(known)}."
                raise UsageError(f"{key!r} is not a setting; {hint}")
        return replace(self, **{key: value for key, value in settings.items() if value is not None})


def format_hidden(widths: tuple[int, ...]) -> str:
    if len(widths) > 2 and len(set(widths)) == 1:
        return f"{widths[0]}x{len(widths)}"
    return ",".join(map(str, widths))


def read_recipe(path: Path) -> Recipe:
    from edgeopt.data.loading import source_path  # NumPy is too slow an import for --help

    with reading_from(path):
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
    data = str(path.absolute().parent / data_path)
    if re.search(r"[\x00-\x1f]", recipe.data) and not Path(data).exists():
        raise EdgeoptError(
            f"{path}: between double quotes, a backslash in data starts an escape such as \\t; "
            "put the path in single quotes, or use forward slashes."
        )
    return replace(recipe, data=data)


def _read_settings(path: Path) -> dict[str, Any]:
    if not path.is_file():
        cause = "is a folder" if path.is_dir() else "does not exist"
        raise EdgeoptError(f"the recipe {path} {cause}; give a TOML file (data goes after --data).")
    if path.stat().st_size and (kind := kind_of(path)) != "unknown":
        raise EdgeoptError(
            f"{path} is {KIND_NAMES[kind]}, not a TOML recipe; the model to write goes after -o, "
            "and data after --data."
        )
    way_out = 'it should be UTF-8 text with lines like activation = "elu" (data goes after --data)'
    with explained(f"{path} is not a TOML recipe", way_out, ValueError, RecursionError):
        if path.stat().st_size > MAX_RECIPE_BYTES:
            raise ValueError(f"it is over {MAX_RECIPE_BYTES // 2**20} MiB")
        text = path.read_text(encoding="utf-8-sig")
        if _DEEP_KEY.search(text):
            raise ValueError("its keys are nested too deeply")
        table = tomllib.loads(text)
    settings = {_spelling(key): value for key, value in table.items()}
    if not settings:
        raise EdgeoptError(f"{path} has no settings; add some, or leave it out for the defaults.")
    if len(settings) < len(table):
        raise EdgeoptError(f"{path} gives one setting under two spellings; keep only one.")
    return settings


def recipe_from(given: Recipe | str | PathLike[str] | None) -> tuple[Recipe, Path | None]:
    """Also gives its file, if it has one."""
    if path := as_path(given):
        return read_recipe(path.expanduser()), path.expanduser()
    if not isinstance(given, Recipe | None):
        raise UsageError("the first argument is a Recipe or a TOML path; pass samples as data=.")
    return given or Recipe(), None
