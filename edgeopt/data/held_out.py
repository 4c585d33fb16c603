"""Splits data into rows to calibrate on, and other rows to judge the result by."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgeopt.data.fingerprints import shortened
from edgeopt.data.loading import InputSpec, Source, fitted_inputs, read_parts
from edgeopt.data.matching import Matched
from edgeopt.errors import EdgeoptError

FEWEST_ROWS = 8
# With fewer, one changed answer is over half a point, so training rows join in the judging.
_ENOUGH_UNSEEN = 200


class Split(NamedTuple):
    """An array for each input in both parts. `all_labels` also has those that are not judged.

    `held_out` marks the judged rows that the model was not trained on, where that is known.
    """

    calibration: list[np.ndarray]
    judged: list[np.ndarray]
    labels: np.ndarray | None
    all_labels: np.ndarray | None
    held_out: np.ndarray | None = None


def split_data(source: Source, specs: Sequence[InputSpec], calibrating: int, judging: int) -> Split:
    """The test part is judged if there is one; otherwise, at least half of the rows."""
    name, parts = read_parts(source, specs)
    (train, train_labels), (test, labels) = parts[0], parts[-1]
    unseen = None
    if isinstance(source, Matched) and source.seen:
        unseen = ~np.isin(shortened(test[0]), np.frombuffer(source.seen, "<u4"))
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
        # Rows that the model never saw are too scarce to calibrate on, unless they are most.
        spared = order[:0] if unseen is None or unseen.mean() > 0.5 else order[unseen[order]]
        order = order[~np.isin(order, spared)]
        if labels is not None and labels.ndim == 1:
            # Alternate rows of the sorted labels, so that a rare class lands in both halves.
            order = order[np.argsort(labels[order], kind="stable")]
        order, others = generator.permutation(order[1::2]), order[::2]
        others = generator.permutation(np.concatenate([spared, others, order[calibrating:]]))
    if unseen is not None:
        fresh, seen = others[unseen[others]], others[~unseen[others]]
        others = fresh if len(fresh) >= _ENOUGH_UNSEEN else np.concatenate([fresh, seen])
    rows, judged = np.sort(order[:calibrating]), np.sort(others[:judging])
    known = [each for each in (train_labels, labels) if each is not None]
    if isinstance(source, Matched) and source.classes:  # the data may lack some of them
        known = [np.array(source.classes)]
    return Split(
        fitted_inputs(train, specs, name, rows),
        fitted_inputs(test, specs, name, judged),
        None if labels is None else labels[judged],
        np.concatenate(known) if labels is not None else None,
        None if unseen is None else unseen[judged],
    )
