"""A data set made ready for training: checked, encoded, split and measured.

`load_task` prepares a recipe's data, `saved.task_for_model` a trained model's, and `folds.fold_of`
one fold of either. `run.train_task` trains on any of them. The sizes of the layers for a task are
worked out here too, without TensorFlow.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from edgeopt.data.dataset import Dataset, Reading, cast_samples
from edgeopt.data.labels import Label, encode_labels, known_places, looks_continuous, places_among
from edgeopt.data.loading import Source, load_data
from edgeopt.errors import EdgeoptError, UsageError, listed
from edgeopt.training.recipe import Recipe, format_hidden
from edgeopt.training.scaling import Scaling, measure_scaling, measure_target, square_image_shape
from edgeopt.training.splitting import Splitter, choose_split, target_strata

MAX_WEIGHTS = 250_000_000


class Part(NamedTuple):
    """Raw float32 samples; and their class indices, or raw float32 targets as (row, output)."""

    x: np.ndarray
    y: np.ndarray

    def rows(self, chosen: np.ndarray | slice) -> Part:
        return Part(self.x[chosen], self.y[chosen])


@dataclass(frozen=True, eq=False)
class Task:
    """Both scalings are measured on `train` alone. A regression has no `classes`.

    `splitter` holds the groups and times of the training rows, then of the validation rows.
    `stopping`, if given, takes the place of `validation` in the curves and in early stopping.
    """

    name: str
    classes: tuple[Label, ...]
    train: Part
    validation: Part
    test: Part | None
    scaling: Scaling
    target_scaling: Scaling | None
    splitter: Splitter
    features: tuple[str, ...] | None = None
    target: str | None = None
    notes: tuple[str, ...] = ()
    stopping: Part | None = None
    split: str = "rows at random"  # what is held out
    split_reason: str | None = None  # set where the data decided that

    @property
    def kind(self) -> str:
        return "classification" if self.classes else "regression"

    @property
    def loss(self) -> str:
        """Keras' name for the loss between the model's outputs and `y`."""
        return "sparse_categorical_crossentropy" if self.classes else "mean_squared_error"

    @property
    def metric(self) -> str:
        return "accuracy" if self.classes else "rmse"

    @property
    def outputs(self) -> int:
        return len(self.classes) or self.train.y.shape[1]


def load_task(recipe: Recipe, data: Source | None = None) -> Task:
    """The recipe's data, or `data` read as the recipe says. TensorFlow is not loaded."""
    dataset = load_data(recipe.data if data is None else data, reading_of(recipe))
    return prepare_task(dataset, recipe.seed, kind=recipe.task, split=recipe.split)


def reading_of(recipe: Recipe) -> Reading:
    return Reading(
        recipe.target,
        recipe.drop,
        recipe.keep,
        recipe.group,
        by_time=recipe.split == "time",
        infer_split=recipe.split == "auto" and not recipe.group,
        needs_target=True,
        image_size=recipe.image_size,
    )


def prepare_task(
    dataset: Dataset,
    seed: int,
    *,
    kind: str | None = None,
    split: str = "random",
    classes: tuple[Label, ...] = (),
) -> Task:
    """`kind` is inferred unless given. `classes` are those of a model that is trained already."""
    name = dataset.name
    classes, y, y_test = _encoded_targets(dataset, kind, classes)
    rows = Part(_model_input(dataset.x_train, f"the samples of {name}"), y)
    strata = y if classes else target_strata(y)
    chosen = choose_split(dataset, rows.x, strata, split, seed, classes=bool(classes))
    trained, held_out = chosen.splitter.split(seed)
    if not held_out.any():
        raise EdgeoptError(f"{name} has one row of each class, so none to validate on; add rows.")
    train, validation = rows.rows(trained), rows.rows(held_out)
    if not trained.any() or (train.x.min(axis=0) == train.x.max(axis=0)).all():
        raise EdgeoptError(f"all training samples of {name} are equal; check how x was saved.")
    if classes and len(untrained := np.setdiff1d(validation.y, train.y)):
        raise EdgeoptError(
            f"every row of the class {listed([classes[i] for i in untrained], 5)} of {name} falls "
            "in the validation part; add recordings of it, or change --group or --split."
        )
    test = None
    if dataset.x_test is not None and y_test is not None:
        test = Part(_model_input(dataset.x_test, f"the test samples of {name}"), y_test)
    return Task(
        name,
        classes,
        train,
        validation,
        test,
        measure_scaling(train.x),
        None if classes else measure_target(train.y),
        chosen.splitter.of_rows(np.r_[np.flatnonzero(trained), np.flatnonzero(held_out)]),
        dataset.features,
        dataset.target,
        dataset.notes,
        split=chosen.held_out,
        split_reason=chosen.reason,
    )


def _encoded_targets(
    dataset: Dataset, kind: str | None, classes: tuple[Label, ...]
) -> tuple[tuple[Label, ...], np.ndarray, np.ndarray | None]:
    name, y, y_test = dataset.name, dataset.y_train, dataset.y_test
    if y is None:
        raise EdgeoptError(
            f"{name} has no labels, and training needs them; give a table with --target, an .npz "
            "file with x and y, or a folder of images for each class (in Python, a pair (x, y))."
        )
    if classes:
        train = known_places(classes, y, f"the labels of {name}")
        what = f"the test labels of {name}"
        return classes, train, None if y_test is None else places_among(classes, y_test, what)
    if kind == "classification" or (kind is None and not looks_continuous(y)):
        return encode_labels(y, y_test, name)
    train = _measurements(y, f"the targets of {name}")
    if (train == train[0]).all():
        raise EdgeoptError(f"every target of {name} is {y[0]}; check --target.")
    return (), train, None if y_test is None else _measurements(y_test, f"{name}'s test targets")


def _measurements(y: np.ndarray, what: str) -> np.ndarray:
    if y.dtype.kind == "U" and np.strings.isdecimal(y).all():
        y = y.astype(float)
    if y.dtype.kind not in "biuf":
        raise EdgeoptError(
            f"{what} are not numbers (such as {str(y.flat[0])!r}); use --task classification."
        )
    return cast_samples(y.reshape(len(y), -1), np.float32, what)


def _model_input(x: np.ndarray, what: str) -> np.ndarray:
    return cast_samples(x[:, None] if x.ndim == 1 else x, np.float32, what)


class ConvPlan(NamedTuple):
    shape: tuple[int, ...]  # of a sample as the first convolution sees it, channels last
    channels_first: bool
    pools: list[tuple[int, ...]]
    flat_size: int


def plan_convolutions(recipe: Recipe, shape: tuple[int, ...], scaling: Scaling) -> ConvPlan:
    if len(shape) > 3:
        raise UsageError(f"--conv takes signals and images, not samples of shape {shape}.")
    channels_first = scaling.axis == 1
    if channels_first:
        shape = (*shape[1:], shape[0])
    elif len(shape) == 1:
        shape = (scaling.layout == "image" and square_image_shape(shape[0])) or (*shape, 1)
    elif len(shape) == 2 and scaling.layout == "image":
        shape = (*shape, 1)
    sizes, pools = shape[:-1], []
    for _ in recipe.conv:
        pools.append(tuple(2 if size >= 4 else 1 for size in sizes))
        sizes = tuple(size // step for size, step in zip(sizes, pools[-1], strict=True))
    return ConvPlan(shape, channels_first, pools, math.prod(sizes) * recipe.conv[-1])


def require_buildable(
    recipe: Recipe, shape: tuple[int, ...], scaling: Scaling, outputs: int
) -> None:
    weights = count_weights(recipe, shape, scaling, outputs)
    if weights > MAX_WEIGHTS:
        raise UsageError(
            f"--hidden {format_hidden(recipe.hidden)} on {math.prod(shape):,} inputs makes "
            f"{weights:,} weights, over the limit of {MAX_WEIGHTS:,}; use narrower or fewer layers."
        )


def count_weights(recipe: Recipe, shape: tuple[int, ...], scaling: Scaling, outputs: int) -> int:
    def between(*widths: int) -> int:
        return sum(fan_in * fan_out for fan_in, fan_out in pairwise(widths))

    if not recipe.conv:
        return between(math.prod(shape), *recipe.hidden, outputs)
    plan = plan_convolutions(recipe, shape, scaling)
    window = recipe.kernel ** (len(plan.shape) - 1)
    dense = between(plan.flat_size, *recipe.hidden, outputs)
    return window * between(plan.shape[-1], *recipe.conv) + dense


def require_trainable_size(recipe: Recipe, task: Task) -> None:
    require_buildable(recipe, task.train.x.shape[1:], task.scaling, task.outputs)
