"""A model paired with its rows and its loss, whoever trained it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import keras
import numpy as np

from edgeopt.data.labels import class_indices
from edgeopt.data.loading import Source, fitted_inputs, load_data, read_parts
from edgeopt.errors import EdgeoptError, explained
from edgeopt.exporting.samples import choose_samples
from edgeopt.formats.keras.internals import functional_form, logits_of
from edgeopt.formats.keras.source import KerasRunner, KerasSource
from edgeopt.runtimes.base import Spec
from edgeopt.training.diagnosis.probe import CrossEntropy, Objective, Probe, SquaredError, run_model
from edgeopt.training.recipe import Recipe
from edgeopt.training.task import Part, Task, reading_of

_MOST_SAMPLES, _FEWEST_SAMPLES = 512, 16
_BATCH_VALUES = 2**19  # of the inputs; a backward pass keeps every layer's output too
_BATCHES_SCORED = 10


class Rows(NamedTuple):
    inputs: Sequence[np.ndarray]
    targets: np.ndarray

    @classmethod
    def of(cls, *parts: Part) -> Rows:
        x, y = map(np.concatenate, zip(*parts, strict=True))
        chosen = _sample([x])
        return cls([x[chosen]], y[chosen])


@dataclass(frozen=True, eq=False)
class Subject:
    """Rows are in random order. `held_out` is None unless the model cannot have seen them."""

    model: keras.Model
    data: str | None
    objective: Objective
    train: Rows
    held_out: Rows | None = None
    labelled: bool = True
    notes: list[str] = field(default_factory=list)

    @property
    def probe(self) -> Probe:
        return Probe(self.model, *self.train, self.objective).first(_batch_size(self.train.inputs))

    def errors(self, rows: Rows) -> np.ndarray:
        step, errors = _batch_size(rows.inputs), []
        for start in range(0, len(rows.targets), step):
            *inputs, targets = (each[start : start + step] for each in (*rows.inputs, rows.targets))
            errors.append(self.objective.errors(self.probe.scores(inputs), targets))
        return np.concatenate(errors)


def task_subject(model: keras.Model, task: Task) -> Subject:
    """For a network that edgeopt built."""
    objective: Objective = CrossEntropy(task.outputs)
    if scaling := task.target_scaling:
        objective = SquaredError(scaling.variance, unit=scaling.variance)
    held_out = Rows.of(task.validation, *filter(None, [task.test]))
    return Subject(model, task.name, objective, Rows.of(task.train), held_out)


def seeded_subject(model: keras.Model) -> Subject:
    try:
        inputs = choose_samples(KerasSource(model).graph, None)
    except EdgeoptError as error:
        raise EdgeoptError("no inputs can be made up for this model; give --data.") from error
    note = "The inputs and targets are made up, so this is only a rough check; give --data."
    return _unlabelled(model, None, inputs, note)


def foreign_subject(model: keras.Model, data: Source, settings: Recipe) -> Subject:
    """How such a model was split is unknown, so only the data's test part counts as held out."""
    specs = KerasRunner(model).inputs if functional_form(model) else None
    if not specs or len(specs) == 1:
        data = load_data(data, reading_of(settings))
        specs = specs or [Spec("input", (None, *data.x_train.shape[1:]), np.dtype(np.float32))]
    name, parts = read_parts(data, specs)
    chosen = [_sample(part.arrays) for part in parts]
    inputs = [fitted_inputs(p.arrays, specs, name, r) for p, r in zip(parts, chosen, strict=True)]
    labels = [part.labels for part in parts if part.labels is not None]
    output = _first_output(model, inputs[0])
    encoded = _encoded(output, labels, settings.task) if parts[0].labels is not None else None
    if not encoded:
        lack = "labels do not fit the model's first output" if labels else "rows have no labels"
        note = f"The targets are made up, as the {lack}; a table needs --target."
        return _unlabelled(model, name, inputs[0], note)
    objective, targets = encoded
    train, *test = (Rows(x, y[rows]) for x, y, rows in zip(inputs, targets, chosen, strict=False))
    note = "Overfitting is not judged: the data has no test part (x_test, y_test)."
    return Subject(
        model, name, objective, train, next(iter(test), None), notes=[] if test else [note]
    )


def _encoded(
    output: Any, labels: list[np.ndarray], kind: str | None
) -> tuple[Objective, list[np.ndarray]] | None:
    shape, every = tuple(output.shape[1:]), np.concatenate(labels)
    if shape and kind != "regression":
        classes = max(shape[-1], 2)
        # A class for each step or pixel is encoded as if each were a row.
        flat = [y.ravel() if y.shape[1:] == shape[:-1] else y for y in (*labels, every)]
        found = [class_indices(y, flat[-1], classes) for y in flat[:-1]]
        places = [each[1] for each in found if each]
        if len(places) == len(labels) and places[0].size == len(labels[0]) * math.prod(shape[:-1]):
            targets = [each.reshape(-1, *shape[:-1]) for each in places]
            return CrossEntropy(classes, _hides_its_softmax(output)), targets
    if every.dtype.kind in "biuf" and every[0].size == math.prod(shape):
        squashed = logits_of(output) is not output
        if squashed and np.isin(every, (0, 1)).all() and kind != "regression":
            # Several labels a row, each with a sigmoid of its own.
            return CrossEntropy(2, each_alone=True), [y.reshape(-1, *shape) for y in labels]
        variance = labels[0].reshape(len(labels[0]), -1).var(0, dtype=np.float64)
        return SquaredError(np.where(variance > 0, variance, 1.0)), labels
    return None


def _unlabelled(
    model: keras.Model, name: str | None, inputs: list[np.ndarray], note: str
) -> Subject:
    output, generator = _first_output(model, inputs), np.random.default_rng(0)
    shape = (len(inputs[0]), *output.shape[1:])
    objective: Objective
    targets: np.ndarray
    if logits_of(output) is not output or _hides_its_softmax(output):
        objective = CrossEntropy(classes := max(shape[-1], 2), _hides_its_softmax(output))
        targets = generator.integers(classes, size=shape[:-1])
    else:
        objective, targets = SquaredError(1.0), generator.standard_normal(shape)
    return Subject(model, name, objective, Rows(inputs, targets), labelled=False, notes=[note])


def _first_output(model: keras.Model, inputs: Sequence[np.ndarray]) -> Any:
    with explained("Keras cannot run the model on these inputs", "check --data"):
        return run_model(model, [x[:_FEWEST_SAMPLES] for x in inputs])


def _hides_its_softmax(output: Any) -> bool:
    values = np.asarray(output, np.float64)
    is_distribution = values.shape[-1] > 1 and np.allclose(np.abs(values).sum(-1), 1, atol=1e-2)
    return bool(is_distribution and values.min() >= 0 and logits_of(output) is output)


def _batch_size(inputs: Sequence[np.ndarray]) -> int:
    fitting = _BATCH_VALUES // sum(x[0].size for x in inputs)
    return min(max(fitting, _FEWEST_SAMPLES), _MOST_SAMPLES)


def _sample(inputs: Sequence[np.ndarray]) -> np.ndarray:
    order = np.random.default_rng(0).permutation(len(inputs[0]))
    return order[: _BATCHES_SCORED * _batch_size(inputs)]
