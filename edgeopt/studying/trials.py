"""The recipes that a study compares, and their cross-validation, stored trial by trial."""

import math
import tempfile
import zipfile
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta

from edgeopt.errors import EdgeoptError, UsageError
from edgeopt.files import atomic, undamaged, write_json
from edgeopt.progress import progress_bar
from edgeopt.serialisation import from_json, to_json
from edgeopt.studying.workers import Workers
from edgeopt.training.checkpoint import fingerprint
from edgeopt.training.folds import fold_of, train_fold
from edgeopt.training.recipe import ACTIVATIONS, BN_PLACES, Recipe, format_hidden
from edgeopt.training.task import Task

Words = str | Sequence[str] | None
VERSION = 1
_Amount = Annotated[float, Meta(ge=0)]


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


class Trial(msgspec.Struct):
    """`score` is None if the training diverged."""

    score: _Amount | None
    train_losses: list[_Amount]
    validation_losses: list[_Amount]


class _Stored(msgspec.Struct):
    version: int
    trial: Trial


class Trials(NamedTuple):
    """`models` are those of the last fold; how long a call takes can depend on trained weights."""

    by_recipe: dict[Recipe, list[Trial]]
    models: dict[Recipe, Path]
    run: int
    reused: int


def require_folds(folds: Any) -> None:
    if not isinstance(folds, int) or not 2 <= folds <= 100:
        raise UsageError(f"--folds must be a whole number from 2 to 100, not {folds!r}.")


def cross_validate(
    recipes: Sequence[Recipe], task: Task, folds: int, store: Path, workers: Workers, progress: bool
) -> Trials:
    """The recipes share their seed, so all are scored on the same rows."""
    seed, stops = recipes[0].seed, bool(recipes[0].early_stopping)
    paths: dict[tuple[Recipe, int], Path] = {}
    for index in range(folds):
        fold = fold_of(task, index, folds, seed, early_stopping=stops)
        paths |= {(each, index): store / f"{fingerprint(each, fold)}.json" for each in recipes}
    done = {key: _stored(path, key[1] == folds - 1) for key, path in paths.items()}
    missing = [key for key, trial in done.items() if trial is None]
    calls = [(recipe, index, folds) for recipe, index in missing]
    with (
        progress_bar("Cross-validating", len(paths), enabled=progress) as advance,
        closing(workers.run(run_trial, task, calls)) as results,
    ):
        advance(len(paths) - len(missing), "")
        for place, (trial, model) in results:
            recipe, index = key = missing[place]
            _store(paths[key], trial, model)
            done[key] = trial
            advance(1, f"{name_of(recipe)}, fold {index + 1}")
    by_recipe = {each: [t for i in range(folds) if (t := done[each, i])] for each in recipes}
    models = {
        recipe: paths[recipe, folds - 1].with_suffix(".keras")
        for recipe, trials in by_recipe.items()
        if all(trial.score is not None for trial in trials)
    }
    return Trials(by_recipe, models, len(missing), len(paths) - len(missing))


def run_trial(task: Task, recipe: Recipe, index: int, folds: int) -> tuple[Trial, bytes | None]:
    """Runs in a worker, which may share no disk with the study, so the model returns as bytes."""
    from edgeopt.training.fitting import DivergedError

    diverged = Trial(None, [], []), None
    try:
        result = train_fold(recipe, task, index, folds, recipe.seed)
    except DivergedError:
        return diverged
    seen = [epoch.train_loss for epoch in result.history]
    unseen = [epoch.validation_loss for epoch in result.history]
    if not all(map(math.isfinite, (result.validation_metric, *seen, *unseen))):
        return diverged
    trial = Trial(result.validation_metric, seen, unseen)
    if index < folds - 1:
        return trial, None
    with tempfile.TemporaryDirectory(prefix="edgeopt-") as scratch:
        result.model.save(path := Path(scratch, "model.keras"))
        return trial, path.read_bytes()


def _store(path: Path, trial: Trial, model: bytes | None) -> None:
    if model:  # first, so that a record never lacks its model
        with atomic(path.with_suffix(".keras")) as draft:
            draft.write_bytes(model)
    with atomic(path) as draft:
        write_json(draft, to_json(_Stored(VERSION, trial)))


def _stored(path: Path, has_model: bool) -> Trial | None:
    """A record that is damaged, or of another version, counts as missing and is made again."""
    with suppress(OSError, EdgeoptError):
        trial = from_json(path.read_bytes(), _Stored, path, "remove it").trial
        epochs = len(trial.train_losses)
        if has_model and epochs:
            with undamaged(path), zipfile.ZipFile(path.with_suffix(".keras")) as archive:
                if archive.testzip():
                    return None
        if epochs == len(trial.validation_losses) and (trial.score is None) == (epochs == 0):
            return trial
    return None
