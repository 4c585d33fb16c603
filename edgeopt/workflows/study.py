"""`edgeopt.study`: cross-validate, then time, then choose, ship and report."""

from collections.abc import Sequence
from dataclasses import fields, replace
from os import PathLike
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from edgeopt.benchmarking.results import BenchResult, Settings
from edgeopt.data.loading import Source, source_path
from edgeopt.errors import EdgeoptError
from edgeopt.files import staging
from edgeopt.outputs import Outputs
from edgeopt.report.bench_tables import conditions, figure
from edgeopt.report.study_tables import reason_for, title_of
from edgeopt.studying.choice import choose
from edgeopt.studying.results import Budget, Entry, StudyResult
from edgeopt.studying.timing import SHIPPED, Rig, Timings, eligible_formats, ship
from edgeopt.studying.trials import (
    Trial,
    Words,
    candidate_recipes,
    cross_validate,
    name_of,
    require_folds,
)
from edgeopt.studying.workers import Workers
from edgeopt.training.recipe import Recipe, format_hidden, recipe_from
from edgeopt.training.result import task_notes
from edgeopt.training.task import Task, load_task, require_trainable_size

_PAGE, _RECORD, _TRIALS = "study.html", "study.json", "trials"
_SAMPLES = 256
_BENCH_OPTIONS = {field.name for field in fields(Settings)} - {"data", "progress", "target"}


def study_outputs(folder: Path, inputs: Sequence[Path | None], force: bool) -> Outputs:
    return Outputs(folder, _RECORD, (*SHIPPED, _PAGE), inputs, force)


def study(
    recipe: Recipe | str | PathLike[str] | None = None,
    *,
    output: str | PathLike[str],
    data: Source | None = None,
    budget_us: float | None = None,
    budget_flash: int | str | None = None,
    budget_ram: int | str | None = None,
    activations: Words = None,
    bn: Words = None,
    hidden: str | Sequence[Any] | None = None,
    folds: int = 5,
    format: str | None = None,
    c_target: str | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    force: bool = False,
    progress: bool = False,
    **settings: Any,
) -> StudyResult:
    """Finds the best network within the budgets, and leaves its exports and a page in `output`.

    `settings` are fields of `Recipe`, which all candidates share, and options of `bench` such as
    `device`. The same call after an interruption runs only the trials that are missing.
    """
    given = {key: value for key, value in settings.items() if value is not None}
    bench_options = {key: given.pop(key) for key in _BENCH_OPTIONS & set(given)}
    device = Settings(**bench_options).device
    base, recipe_path = recipe_from(recipe)
    activations = given.pop("activation", activations)
    recipes = candidate_recipes(base.overridden(given), activations, bn, hidden)
    budget, workers = Budget.of(budget_us, budget_flash, budget_ram), Workers(jobs, scheduler)
    formats = eligible_formats(format, budget)
    require_folds(folds)
    source, folder = base.data if data is None else data, Path(output).expanduser()
    outputs = study_outputs(folder, [recipe_path, source_path(source)], force)
    outputs.check()

    task = load_task(recipes[0], source)
    for each in recipes:
        require_trainable_size(each, task)
    samples = task.train.x[np.random.default_rng(0).permutation(len(task.train.x))[:_SAMPLES]]
    tuning = c_target or ("host" if device == "local" else "generic")
    rig, notes = Rig(Settings(data=samples, **bench_options), tuning, progress), task_notes(task)
    if task.split_reason and task.splitter.most_folds < folds:
        folds = task.splitter.most_folds
        notes.append(f"The data has only {folds} groups, so there are {folds} folds.")
    format = formats[0]
    # Ahead of the training, so that a device that is out of reach costs no time.
    if len(formats) > 1 or device != "local":
        from edgeopt.training.network import network_for

        format, format_notes = rig.fastest_format(network_for(recipes[0], task), formats)
        notes += format_notes

    trials = cross_validate(recipes, task, folds, folder / _TRIALS, workers, progress)
    if trials.reused:
        notes.append(
            f"Trials reused from an earlier run: {trials.reused} of {len(recipes) * folds}."
        )
    if not trials.models:
        raise EdgeoptError(
            f"every candidate diverged; lower --lr (now {recipes[0].learning_rate:g}) tenfold, "
            "or run `edgeopt diagnose` on the recipe."
        )
    timings = rig.time(trials.models, format)  # no worker is left by now
    named = {name_of(each): each for each in recipes}

    def is_faster(first: Entry, second: Entry) -> bool:
        one, other = (timings.by_recipe[named[entry.name]].fused for entry in (first, second))
        return one.against(other).verdict == "faster"

    entries = [_entry(each, trials.by_recipe[each], timings) for each in recipes]
    choice = choose(entries, task.metric, budget, is_faster)
    notes += [f"{title_of(entry)}: {entry.failure}" for entry in entries if entry.failure]
    notes += [note.replace("edgeopt bench", "edgeopt study") for note in timings.run.notes]
    result = StudyResult(
        data=task.name,
        metric=task.metric,
        rows=len(task.train.x) + len(task.validation.x),
        folds=folds,
        split=task.split,
        training=_training_words(recipes[0], task),
        budget=budget,
        format=format,
        device=device,
        conditions=_conditions(timings.run),
        candidates=choice.entries,
        recommended=choice.recommended,
        nearest=choice.nearest,
        reason=reason_for(choice, task.metric, budget, format),
        shipment=None,
        trials_run=trials.run,
        trials_reused=trials.reused,
        notes=list(dict.fromkeys(notes)),
    )
    with staging(folder) as scratch:
        if winner := choice.recommended:
            recipe = named[winner.name]
            shipment, more = ship(recipe, task, _address(source), rig, scratch, folder)
            result = replace(result, shipment=shipment, notes=list(dict.fromkeys(notes + more)))
        return _saved(result, outputs, scratch)


def _entry(recipe: Recipe, trials: list[Trial], timings: Timings) -> Entry:
    entry = Entry(name_of(recipe), recipe.activation, recipe.bn, format_hidden(recipe.hidden))
    scores = [trial.score for trial in trials if trial.score is not None]
    if recipe not in timings.by_recipe:
        diverged = f"it diverged in {len(trials) - len(scores)} of {len(trials)} folds."
        return replace(entry, failure=timings.failures.get(recipe, diverged))
    cost, fused, unfused = timings.by_recipe[recipe]
    return replace(
        entry,
        fold_scores=scores,
        train_losses=_mean_curve([trial.train_losses for trial in trials]),
        validation_losses=_mean_curve([trial.validation_losses for trial in trials]),
        cost=cost,
        unfused_us=unfused.median_us,
        fusing=fused.against(unfused),
    )


def _mean_curve(curves: list[list[float]]) -> list[float]:
    """Up to the epoch at which the first fold stopped early."""
    return [fmean(losses) for losses in zip(*curves, strict=False)]


def _address(source: Source) -> str | None:
    if path := source_path(source):
        return str(path.absolute())
    return source if isinstance(source, str) else None


def _training_words(recipe: Recipe, task: Task) -> str:
    target = f" of {task.target}" if task.target else ""
    return (
        f"{task.kind}{target} from {task.train.x[0].size:,} inputs; {recipe.optimizer} at "
        f"{recipe.learning_rate:g}, batch {recipe.batch_size}, {recipe.epochs} epochs; "
        f"each fold holds out {task.split}"
    )


def _conditions(run: BenchResult) -> str:
    overhead = not run.overhead_removed and run.results[0].overhead_us
    included = f"; times include {figure(overhead)} µs of call overhead" if overhead else ""
    return conditions(replace(run, inputs="real")) + included


def _saved(result: StudyResult, outputs: Outputs, scratch: Path) -> StudyResult:
    from edgeopt.report.study_page import render_page

    result = replace(result, page=outputs.folder / _PAGE)
    (scratch / _PAGE).write_text(render_page(result), encoding="utf-8")
    names = [name for name in outputs.names if (scratch / name).exists()]
    return replace(result, checksums=outputs.commit(scratch, names, result.to_dict()))
