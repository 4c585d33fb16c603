"""Cross-validation. Each trial, one recipe on one fold, is stored as soon as it finishes."""

import json
import math
import tempfile
import zipfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from edgeopt.data.records import MALFORMED, list_of, typed
from edgeopt.errors import UsageError
from edgeopt.files import atomic, write_json
from edgeopt.progress import progress_bar
from edgeopt.studying.candidates import name_of
from edgeopt.studying.workers import Workers
from edgeopt.training.checkpoint import fingerprint
from edgeopt.training.folds import fold_of, train_fold
from edgeopt.training.recipe import Recipe
from edgeopt.training.task import Task

VERSION = 1


class Trial(NamedTuple):
    """`score` is None if the training diverged."""

    score: float | None
    train_losses: list[float]
    validation_losses: list[float]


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
        write_json(draft, {"version": VERSION, "trial": trial._asdict()})


def _stored(path: Path, has_model: bool) -> Trial | None:
    """A record that is damaged, or of another version, counts as missing and is made again."""
    try:
        record = json.loads(path.read_bytes())
        if record["version"] != VERSION:
            return None
        trial = Trial(**record["trial"])
        score = typed(float | None, trial.score)
        seen, unseen = (list_of(float, losses) for losses in trial[1:])
    except (OSError, *MALFORMED):
        return None
    if score is None:
        return None if seen or unseen else trial
    if not seen or len(seen) != len(unseen) or min(score, *seen, *unseen) < 0:
        return None
    return trial if not has_model or _is_whole(path.with_suffix(".keras")) else None


def _is_whole(model: Path) -> bool:
    try:
        with zipfile.ZipFile(model) as archive:
            return archive.testzip() is None
    except Exception:  # the errors of the decompressors share no other base
        return False
