"""A trained model's recipe and task, recovered from its card."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from edgeopt.data.card import card_of
from edgeopt.data.dataset import fitted_shape
from edgeopt.data.labels import class_indices
from edgeopt.data.loading import Source, load_data
from edgeopt.errors import EdgeoptError, UsageError
from edgeopt.training.recipe import Recipe
from edgeopt.training.task import Task, prepare_task, reading_of


def recipe_of(model: Any) -> Recipe | None:
    """The recipe that edgeopt trained this model with. Its `data` is kept only if it is a name."""
    card = card_of(model)
    try:
        return Recipe().overridden(card.recipe) if card else None
    except UsageError as error:
        raise EdgeoptError(
            f"the recipe in the model is damaged, or from a newer edgeopt ({error}); train it "
            "again, or upgrade."
        ) from error


def task_for_model(model: Any, data: Source | None = None, **settings: Any) -> Task:
    """`data` as a Keras model, or the path of one, takes it. `settings` are fields of `Recipe`.

    Columns and classes are matched by the model's names. Given the data that it was trained on,
    the validation rows are those of that run.
    """
    card = card_of(model)
    recipe = (recipe_of(model) or Recipe()).overridden(settings)
    if data is None and card and "data" not in card.recipe:
        raise EdgeoptError("this model was trained on your own data; give that with --data.")
    reading = reading_of(recipe)
    if card:
        reading = replace(reading.for_input(card.input_shape), features=card.features)
        if card.features:
            reading = replace(reading, target=recipe.target or card.target)
    dataset = load_data(recipe.data if data is None else data, reading)
    if isinstance(model, (str, PathLike)):
        from edgeopt.formats.keras.loading import load_keras

        model = load_keras(Path(model).expanduser())
    if len(model.inputs) != 1 or len(model.outputs) != 1:
        raise EdgeoptError("the model has several inputs or outputs; give one with one of each.")
    given, wanted = dataset.x_train.shape[1:], tuple(model.inputs[0].shape[1:])
    if (shape := fitted_shape(given, wanted)) is None:
        raise EdgeoptError(
            f"{dataset.name} has samples of shape {given}, but the model takes {wanted}; "
            "give --data in that shape and axis order."
        )
    x_test = None if dataset.x_test is None else dataset.x_test.reshape(-1, *shape)
    dataset = replace(dataset, x_train=dataset.x_train.reshape(-1, *shape), x_test=x_test)
    kind, classes = (card.task, card.classes) if card else (recipe.task, ())
    outputs = model.outputs[0].shape[-1]
    if not card and kind != "regression" and outputs > 1 and dataset.y_train is not None:
        labels = np.asarray(dataset.y_train)
        classes = (class_indices(labels, labels, outputs) or ((),))[0]
    return prepare_task(dataset, recipe.seed, kind=kind, split=recipe.split, classes=classes)
