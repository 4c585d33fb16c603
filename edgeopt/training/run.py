"""`edgeopt.train`: check the call and the data, and only then load TensorFlow and fit."""

import sys
from pathlib import Path
from typing import Any

import numpy as np

from edgeopt.data.arrays import known_name
from edgeopt.data.card import ModelCard, attach_card, shortened, store_card
from edgeopt.data.loading import Source, source_path
from edgeopt.errors import UsageError, listed, printable
from edgeopt.files import put_in_place, require_writable, staging
from edgeopt.progress import progress_bar
from edgeopt.training.checkpoint import Checkpoint
from edgeopt.training.recipe import Recipe, recipe_from
from edgeopt.training.result import (
    TrainResult,
    best_epoch,
    curve_notes,
    outcome_notes,
    recipe_notes,
    task_notes,
)
from edgeopt.training.task import Task, load_task, require_trainable_size

_SCALINGS = {"image": "shared", "table": "per_column", "window": "per_channel"}


def train(
    recipe: Recipe | str | Path | None = None,
    *,
    data: Source | None = None,
    output: str | Path | None = None,
    force: bool = False,
    progress: bool = False,
    **overrides: Any,
) -> TrainResult:
    """Trains a classifier or a regression on raw samples and, given `output`, saves it as .keras.

    `data` and `overrides` (any field of `Recipe`) take precedence over `recipe`. After an
    interruption, the same call with the same `output` carries on from the last saved epoch.
    """
    recipe, recipe_path = recipe_from(recipe)
    recipe = recipe.overridden(overrides)
    source = recipe.data if data is None else data
    path = None if output is None else Path(output).expanduser()
    if path:
        if path.suffix != ".keras" or path.is_dir():
            raise UsageError(f"-o must name a file that ends in .keras, not {path}.")
        require_writable(path.parent, [path.name], [recipe_path, source_path(source)], force=force)
    task = load_task(recipe, source)
    if progress and task.features:  # now, so that a wrong inference need not wait for the run's end
        inferred = f"{task.kind.capitalize()} of {task.target} from {listed(task.features, 12)}."
        print(*map(printable, (inferred, *task.notes)), sep="\n", file=sys.stderr)
    return train_task(recipe, task, output=path, progress=progress)


def train_task(
    recipe: Recipe, task: Task, *, output: Path | None = None, progress: bool = False
) -> TrainResult:
    """`train` on data that is prepared already, so the recipe's data settings are not applied."""
    require_trainable_size(recipe, task)
    checkpoint = Checkpoint(output, recipe, task) if output else None
    rows = recipe.epochs * len(task.train.x)
    with progress_bar(f"Training {recipe.activation}", rows, enabled=progress) as advance:
        advance(0, "starting")
        from edgeopt.training.fitting import DivergedError, fit
        from edgeopt.training.network import network_for
        from edgeopt.training.objective import evaluate

        model = network_for(recipe, task)
        watched = task.stopping or task.validation
        try:
            history = fit(model, task.train, recipe, advance, watched, checkpoint)
        except DivergedError:
            if checkpoint:
                checkpoint.remove()
            raise
    metric = evaluate(model, task.validation).metric
    test_metric = evaluate(model, task.test).metric if task.test else None
    card = _card(recipe, task)
    attach_card(model, card)
    if output and checkpoint:
        with staging(checkpoint.folder) as scratch:
            model.save(draft := scratch / output.name)
            store_card(draft, card)
            put_in_place([draft], output.parent)
        checkpoint.remove()
    kept = best_epoch(history) if recipe.early_stopping else len(history)
    return TrainResult(
        model=model,
        output=output,
        data=task.name,
        recipe=recipe,
        task=task.kind,
        metric=task.metric,
        target=task.target,
        features=task.features,
        parameters=model.count_params(),
        input_shape=task.train.x.shape[1:],
        scaling=_SCALINGS[task.scaling.layout],
        constant_columns=task.scaling.constant_columns,
        classes=task.classes,
        split=task.split,
        train_rows=len(task.train.x),
        validation_rows=len(task.validation.x),
        test_rows=len(task.test.x) if task.test else 0,
        validation_metric=metric,
        test_metric=test_metric,
        history=history,
        kept_epoch=kept,
        resumed_after=checkpoint.resumed_after if checkpoint else 0,
        notes=[
            *task_notes(task),
            *recipe_notes(recipe),
            *(checkpoint.notes if checkpoint else ()),
            *curve_notes(history, kept),
            *outcome_notes(task, metric, history[kept - 1].loss),
        ],
    )


def _card(recipe: Recipe, task: Task) -> ModelCard:
    # A path is left out: it would not hold on another machine, and may be private.
    data = {"data": task.name} if known_name(task.name) else {}
    shape, settings = task.train.x.shape[1:], recipe.settings() | data
    seen = np.unique(shortened(task.train.x)).tobytes()
    return ModelCard(task.kind, task.target, task.features, task.classes, shape, settings, seen)
