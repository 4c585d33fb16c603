"""A data set made ready for training: checked, encoded, split and measured."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgeopt.data.dataset import Dataset, cast_samples
from edgeopt.data.labels import Label, encode_labels
from edgeopt.errors import EdgeoptError
from edgeopt.training.scaling import Scaling, measure_scaling

VALIDATION_SHARE = 0.1
MAX_VALIDATION_ROWS = 5000


class Part(NamedTuple):
    """Float32 samples and their class indices."""

    x: np.ndarray
    y: np.ndarray


@dataclass(frozen=True, eq=False)
class Task:
    name: str
    classes: tuple[Label, ...]
    train: Part
    validation: Part
    test: Part | None
    scaling: Scaling


def prepare_task(dataset: Dataset, seed: int) -> Task:
    name = dataset.name
    if dataset.y_train is None:
        raise EdgeoptError(
            f"{name} has no labels, and training needs them; give an .npz file with x and y, "
            "or IDX images with their label file (in Python, a pair (x, y))."
        )
    labels = encode_labels(dataset.y_train, dataset.y_test, name)
    x = _model_input(dataset.x_train, f"the samples of {name}")
    held_out = validation_mask(labels.train, seed)
    if not held_out.any():
        raise EdgeoptError(f"{name} has one row of each class, so none to validate on; add rows.")
    train = Part(x[~held_out], labels.train[~held_out])
    if (train.x == train.x[0]).all():
        raise EdgeoptError(f"all training samples of {name} are equal; check how x was saved.")
    test = None
    if dataset.x_test is not None and labels.test is not None:
        test = Part(_model_input(dataset.x_test, f"the test samples of {name}"), labels.test)
    validation = Part(x[held_out], labels.train[held_out])
    return Task(name, labels.classes, train, validation, test, measure_scaling(train.x))


def validation_mask(y: np.ndarray, seed: int) -> np.ndarray:
    """The same share of each class, but at least one row of it, and never its only row."""
    share = min(VALIDATION_SHARE, MAX_VALIDATION_ROWS / len(y))
    counts = np.bincount(y)
    quotas = np.minimum(np.maximum(np.rint(counts * share), 1), counts - 1)
    shuffled = np.random.default_rng(seed).permutation(len(y))
    by_class = shuffled[np.argsort(y[shuffled], kind="stable")]
    place_in_class = np.arange(len(y)) - np.repeat(counts.cumsum() - counts, counts)
    mask = np.zeros(len(y), bool)
    mask[by_class] = place_in_class < np.repeat(quotas, counts)
    return mask


def _model_input(x: np.ndarray, what: str) -> np.ndarray:
    return cast_samples(x[:, None] if x.ndim == 1 else x, np.float32, what)
