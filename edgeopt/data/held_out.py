"""Splits data into rows to calibrate on, and other rows to judge the result by."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgeopt.data.loading import InputSpec, Source, fitted_inputs, read_parts
from edgeopt.data.matching import Matched
from edgeopt.errors import EdgeoptError

FEWEST_ROWS = 8


class Split(NamedTuple):
    """An array for each input in both parts. `all_labels` also has those that are not held out."""

    calibration: list[np.ndarray]
    held_out: list[np.ndarray]
    labels: np.ndarray | None
    all_labels: np.ndarray | None


def split_data(source: Source, specs: Sequence[InputSpec], calibrating: int, judging: int) -> Split:
    """The test part is held out if there is one; otherwise, at least half of the rows."""
    name, parts = read_parts(source, specs)
    (train, train_labels), (test, labels) = parts[0], parts[-1]
    generator = np.random.default_rng(0)
    order = others = generator.permutation(len(train[0]))
    if len(parts) > 1:
        others = generator.permutation(len(test[0]))
    elif calibrating:
        if len(order) < FEWEST_ROWS:
            raise EdgeoptError(
                f"{name} has {len(order)} samples; calibrating and then checking takes at least "
                f"{FEWEST_ROWS}, and a few hundred do it well."
            )
        if labels is not None and labels.ndim == 1:
            # Alternate rows of the sorted labels, so that a rare class lands in both halves.
            order = order[np.argsort(labels[order], kind="stable")]
        order, others = generator.permutation(order[1::2]), order[::2]
        others = generator.permutation(np.concatenate([others, order[calibrating:]]))
    rows, held = np.sort(order[:calibrating]), np.sort(others[:judging])
    known = [each for each in (train_labels, labels) if each is not None]
    if isinstance(source, Matched) and source.classes:  # the data may lack some of them
        known = [np.array(source.classes)]
    return Split(
        fitted_inputs(train, specs, name, rows),
        fitted_inputs(test, specs, name, held),
        None if labels is None else labels[held],
        np.concatenate(known) if labels is not None else None,
    )
