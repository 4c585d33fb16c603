"""Which measurements a saved model or a recipe gets, and which verdicts they may draw."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from edgeopt.data.card import card_of
from edgeopt.data.loading import Source
from edgeopt.errors import EdgeoptError
from edgeopt.progress import Advance
from edgeopt.training.diagnosis import findings, subjects
from edgeopt.training.diagnosis.derivatives import (
    check_gradients,
    measure_curvature,
    measure_jacobian,
)
from edgeopt.training.diagnosis.layer_health import take_snapshot
from edgeopt.training.diagnosis.probe import Probe, Unmeasurable
from edgeopt.training.diagnosis.results import Diagnosis, Generalisation
from edgeopt.training.diagnosis.subjects import Subject, task_subject
from edgeopt.training.fitting import DivergedError, fit
from edgeopt.training.folds import fold_of
from edgeopt.training.network import network_for
from edgeopt.training.recipe import Recipe
from edgeopt.training.result import recipe_notes
from edgeopt.training.run import train_task
from edgeopt.training.saved import recipe_of, task_for_model
from edgeopt.training.task import Task

FOLDS = 5
ENOUGH_HELD_OUT = 100


def examine_model(
    model: keras.Model, name: str, data: Source | None, settings: dict[str, Any], gradcheck: bool
) -> Diagnosis:
    if not model.trainable_variables:
        raise EdgeoptError(f"{name} has no trainable weights; build it, or unfreeze its layers.")
    card, recipe, origin = card_of(model), recipe_of(model), None
    if card and recipe and (data is not None or "data" in card.recipe):
        task = task_for_model(model, data, **settings)
        subject, origin = subjects.task_subject(model, task), (recipe, task)
        # The model's own scaling is a fingerprint of the rows that it was trained on.
        trained_on = np.ravel(model.layers[1].input_mean)
        if not np.allclose(trained_on, np.ravel(task.scaling.mean), 1e-5, 0):
            note = "Overfitting is not judged: the model was trained on other rows than these."
            subject, origin = replace(subject, held_out=None, notes=[note]), None
    elif data is None:
        subject = subjects.seeded_subject(model)
    else:
        subject = subjects.foreign_subject(model, data, Recipe().overridden(settings))
    result = _examined(subject, name, origin, gradcheck)
    if result.healthy and subject.labelled and not findings.has_learnt(result.state):
        if origin:
            result.findings.append(findings.not_learning_finding(result.state))
        else:
            result.notes.append(
                "The model does no better than guessing: it is untrained, or expects other inputs."
            )
    return result


def examine_recipe(
    recipe: Recipe, task: Task, name: str, gradcheck: bool, advance: Advance
) -> Diagnosis:
    """`advance` is told of the training's progress in rows."""
    model, rows_done = network_for(recipe, task), 0.0
    subject, untrained = subjects.task_subject(model, task), model.get_weights()
    start = take_snapshot(subject.probe)
    # A bad start is the cause, even where the optimiser has since covered it up.
    at_start = list(findings.gradient_findings(start, True, "Before training: "))
    subject.notes.extend(recipe_notes(recipe))

    def counting(rows: float, status: str) -> None:
        nonlocal rows_done
        rows_done += rows
        advance(rows, status)

    history, diverged = [], []
    try:
        history = fit(model, task.train, recipe, counting, task.validation)
    except DivergedError:
        epoch = min(int(rows_done // len(task.train.x)) + 1, recipe.epochs)
        fresh = subjects.task_subject(network_for(recipe, task), task).probe
        curvature = _attempt(measure_curvature, fresh, "The untrained Hessian", subject.notes)
        rate = recipe.learning_rate
        diverged = [findings.divergence_finding(epoch, rate, curvature, bool(at_start))]
        subject = replace(subject, held_out=None)
        if not math.isfinite(take_snapshot(subject.probe).gradient_norm):
            model.set_weights(untrained)
            subject.notes.append("The network overflowed, so it is shown as it was untrained.")
    advance(0, "measuring")
    result = _examined(subject, name, None if diverged else (recipe, task), gradcheck)
    causes = [*at_start, *diverged]
    effects = ("vanishing_gradients", "exploding_gradients", "overfitting") if causes else ()
    found = [*causes, *(each for each in result.findings if each.kind not in effects)]
    if not (found or findings.has_learnt(result.state)):
        found.append(findings.not_learning_finding(result.state))
    return replace(
        result,
        findings=found,
        start=start,
        train_losses=[epoch.train_loss for epoch in history],
        validation_losses=[epoch.validation_loss for epoch in history],
    )


def _examined(
    subject: subjects.Subject, name: str, origin: tuple[Recipe, Task] | None, gradcheck: bool
) -> Diagnosis:
    """`origin` is what the model was trained from, if that is known."""
    probe, notes = subject.probe, list(subject.notes)
    state = take_snapshot(probe)
    fit = measure_generalisation(subject)
    few = fit and fit.held_out_rows < ENOUGH_HELD_OUT
    if few and origin and findings.has_learnt(state):
        with suppress(EdgeoptError):  # too few groups for the folds, or one of them diverges
            fit = cross_validated_generalisation(subject, *origin)
            notes.append(
                f"So few rows were held out that the recipe was trained on {FOLDS} "
                "folds to find the held-out error."
            )
    check = check_gradients(probe) if gradcheck else None
    found = [
        *(findings.gradcheck_findings(check) if check else ()),
        *findings.gradient_findings(state, subject.labelled),
        *findings.dead_unit_findings(state, len(probe.targets)),
        *(findings.overfitting_findings(fit) if fit and findings.has_learnt(state) else ()),
    ]
    return Diagnosis(
        model=name,
        data=subject.data,
        samples=len(probe.targets),
        findings=found,
        state=state,
        start=None,
        jacobian=_attempt(measure_jacobian, probe, "The Jacobian", notes),
        hessian=_attempt(measure_curvature, probe, "The Hessian", notes),
        generalisation=fit,
        gradcheck=check,
        train_losses=[],
        validation_losses=[],
        notes=notes,
    )


def _attempt[Measurement](
    measure: Callable[[Probe], Measurement], probe: Probe, what: str, notes: list[str]
) -> Measurement | None:
    try:
        return measure(probe)
    except Unmeasurable as reason:
        notes.append(f"{what} is left out: {reason}.")
        return None


def measure_generalisation(subject: Subject) -> Generalisation | None:
    if subject.held_out is None:
        return None
    return _compared(subject, subject.errors(subject.train), subject.errors(subject.held_out))


def cross_validated_generalisation(subject: Subject, recipe: Recipe, task: Task) -> Generalisation:
    """A small sample overfits most, and leaves too few rows to show it. Folds hold out them all."""
    errors, count = [], min(FOLDS, task.splitter.most_folds)
    for index in range(count):
        fold = fold_of(task, index, count, recipe.seed, early_stopping=bool(recipe.early_stopping))
        trained = task_subject(train_task(recipe, fold).model, fold)
        assert trained.held_out
        errors.append(trained.errors(trained.held_out))
    return _compared(subject, subject.errors(subject.train), np.concatenate(errors))


def _compared(subject: Subject, seen: np.ndarray, unseen: np.ndarray) -> Generalisation:
    return Generalisation(
        train_error=float(seen.mean()),
        held_out_error=float(unseen.mean()),
        gap_standard_error=math.sqrt(sum(errors.var() / len(errors) for errors in (seen, unseen))),
        train_rows=len(seen),
        held_out_rows=len(unseen),
        measure=subject.objective.measure,
    )
