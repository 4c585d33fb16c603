"""`edgeopt.train`: check the call and the data, and only then load TensorFlow and fit."""

import os
from itertools import pairwise
from pathlib import Path
from typing import Any

from edgeopt.data.loading import Source, load_data, source_path
from edgeopt.errors import UsageError
from edgeopt.files import atomic, refuse_overwrite
from edgeopt.progress import progress_bar
from edgeopt.training.notes import outcome_notes, task_notes
from edgeopt.training.recipe import Recipe, format_hidden, read_recipe
from edgeopt.training.result import TrainResult
from edgeopt.training.task import Task, prepare_task

MAX_WEIGHTS = 250_000_000


def train(
    recipe: Recipe | str | Path | None = None,
    *,
    data: Source | None = None,
    output: str | Path | None = None,
    progress: bool = False,
    **overrides: Any,
) -> TrainResult:
    """Trains a classifier on raw samples and, given `output`, saves it as a .keras file.

    `data` and `overrides` (any field of `Recipe`) take precedence over `recipe`.
    """
    recipe_path = None
    if isinstance(recipe, (str, Path)):
        recipe_path = Path(recipe).expanduser()
        recipe = read_recipe(recipe_path)
    elif not isinstance(recipe, Recipe | None):
        raise UsageError("the first argument is a Recipe or a TOML path; pass samples as data=.")
    recipe = (recipe or Recipe()).overridden(overrides)
    source = recipe.data if data is None else data
    target = None if output is None else Path(output).expanduser()
    if target:
        refuse_overwrite(target, filter(None, (recipe_path, source_path(source))))
        _require_writable_model_path(target)
    task = prepare_task(load_data(source), recipe.seed)
    _require_trainable_size(recipe, task)
    return _fit_and_save(recipe, task, target, progress)


def _require_writable_model_path(target: Path) -> None:
    if target.suffix != ".keras" or target.is_dir():
        raise UsageError(f"-o must name a file that ends in .keras, not {target}.")
    folder = next(parent for parent in target.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise UsageError(f"{folder} is not a folder that you can write to; choose another -o.")


def _require_trainable_size(recipe: Recipe, task: Task) -> None:
    widths = (task.train.x[0].size, *recipe.hidden, len(task.classes))
    weights = sum(fan_in * fan_out for fan_in, fan_out in pairwise(widths))
    if weights > MAX_WEIGHTS:
        raise UsageError(
            f"--hidden {format_hidden(recipe.hidden)} on {widths[0]:,} inputs makes {weights:,} "
            f"weights, over the limit of {MAX_WEIGHTS:,}; use narrower or fewer layers."
        )


def _fit_and_save(recipe: Recipe, task: Task, target: Path | None, progress: bool) -> TrainResult:
    rows = recipe.epochs * len(task.train.x)
    with progress_bar(f"Training {recipe.activation}", rows, enabled=progress) as advance:
        advance(0, "starting")
        from edgeopt.training.fitting import fit
        from edgeopt.training.inference import evaluate
        from edgeopt.training.network import build_network

        model = build_network(recipe, task.train.x, len(task.classes), scaling=task.scaling)
        history = fit(model, task.train, recipe, advance)
    accuracy = evaluate(model, task.validation).accuracy
    test_accuracy = evaluate(model, task.test).accuracy if task.test else None
    if target:
        with atomic(target) as scratch:
            model.save(scratch)
    return TrainResult(
        model=model,
        output=target,
        data=task.name,
        recipe=recipe,
        parameters=model.count_params(),
        input_shape=task.train.x.shape[1:],
        scaling="shared" if task.scaling.shared else "per_column",
        constant_columns=task.scaling.constant_columns,
        classes=task.classes,
        train_rows=len(task.train.x),
        validation_rows=len(task.validation.x),
        test_rows=len(task.test.x) if task.test else 0,
        validation_accuracy=accuracy,
        test_accuracy=test_accuracy,
        epoch_losses=[epoch.loss for epoch in history],
        epoch_seconds=[epoch.seconds for epoch in history],
        notes=task_notes(task) + outcome_notes(task, accuracy, history[-1].loss),
    )
