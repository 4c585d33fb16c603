"""Judges a reduced-precision file on rows not calibrated on. One that loses too much is refused.

Loss is in points: of accuracy with class labels, of R² with continuous ones. Without labels it is
the accuracy that the source's own probabilities expect to lose or, for other outputs, the error's
variance as a percentage of the output's, channel by channel.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from edgeopt.data.labels import Label, class_indices
from edgeopt.data.loading import Split
from edgeopt.graph import Graph, ops

# Labels that fit badly, or probabilities that favour no class, would let anything pass. So the
# error's share of the variance is bounded too, at this many times the allowed drop.
_SLACK = 5


@dataclass(frozen=True)
class ClassRecall:
    label: Label
    samples: int
    recall_before: float
    recall_after: float


@dataclass(frozen=True)
class Quality:
    """One output, before and after. `drop` is in points of `measure`; the others are fractions.

    Accuracies and recalls leave out the rows that the model is known to have been trained on.
    """

    output: str
    samples: int
    snr_db: float
    measure: str
    drop: float
    agreement: float | None = None
    accuracy_before: float | None = None
    accuracy_after: float | None = None
    classes: list[ClassRecall] | None = None


def _powers(before: np.ndarray, after: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each channel: the error's mean square, and the output's variance across samples."""
    shape = (len(before), -1, before.shape[-1] if before.ndim > 1 else 1)
    before, after = (np.asarray(each, float).reshape(shape) for each in (before, after))
    noise = np.nan_to_num(np.square(after - before).mean(axis=(0, 1)), nan=np.inf, posinf=np.inf)
    variance = before.var(axis=0).mean(axis=0)
    return noise, np.where(variance > 1e-13 * np.square(before).mean(axis=(0, 1)), variance, 0)


def noise_share(before: np.ndarray, after: np.ndarray) -> float:
    """The error's variance over the output's, averaged over the channels that vary."""
    noise, variance = _powers(before, after)
    if not variance.any():
        return float(min(noise.mean() / (np.square(before, dtype=float).mean() or 1), 1))
    return float(np.minimum(noise[variance > 0] / variance[variance > 0], 1).mean())


@dataclass(frozen=True)
class Gate:
    """`before` is the source's output. `labels` go with it, and `all_labels` name every class.

    `held_out` marks the rows that the model was not trained on, where that is known.
    """

    output: str
    before: np.ndarray
    probabilities: bool
    labels: np.ndarray | None
    all_labels: np.ndarray | None
    max_drop: float
    held_out: np.ndarray | None = None

    def judge(self, after: np.ndarray) -> tuple[Quality, list[str]]:
        """The figures, and each reason to refuse the file."""
        noise, variance = (float(each.sum()) + 1e-30 for each in _powers(self.before, after))
        snr = 10 * math.log10(max(variance / noise, 1e-30))
        share = noise_share(self.before, after)
        quality = Quality(self.output, len(after), snr, "variance", 100 * share)
        if self._has_classes:
            old, new = self._answers(after)
            quality = replace(quality, agreement=float((old == new).mean()))
        # Rare classes' probabilities are all noise in int8, so those channels are pooled.
        distortion = 100 * (min(noise / variance, 1) if self.probabilities else share)
        quality, faults = self._labelled(quality, after) or self._unlabelled(quality, after)
        if quality.drop > self.max_drop + 1e-9:
            loss = f"{quality.drop:.2f} points of {quality.measure}"
            faults.insert(0, f"output '{self.output}' loses {loss}")
        elif distortion > _SLACK * self.max_drop:
            faults.append(f"{distortion:.1f}% of the variance of output '{self.output}' is error")
        return quality, faults

    @property
    def _has_classes(self) -> bool:
        before = self.before
        return self.probabilities or before.size == len(before) * before.shape[-1] > len(before)

    def _answers(self, after: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        old, new = (_class_scores(each).argmax(-1).ravel() for each in (self.before, after))
        return old, new

    def _unlabelled(self, quality: Quality, after: np.ndarray) -> tuple[Quality, list[str]]:
        if not self.probabilities:
            return quality, []
        old, new = self._answers(after)
        scores = _class_scores(self.before).reshape(len(old), -1)
        regret = scores.max(axis=1) - scores[np.arange(len(new)), new]
        names = tuple(range(scores.shape[1]))
        faults = _lost_classes(names, old, old, new, self.max_drop, only_halved=True)
        drop = 100 * float(regret.mean())
        return replace(quality, measure="expected accuracy", drop=drop), list(faults)

    def _labelled(self, quality: Quality, after: np.ndarray) -> tuple[Quality, list[str]] | None:
        """None unless the labels are this output's classes or values."""
        before, labels = self.before, self.labels
        if labels is None or self.all_labels is None:
            return None
        if self._has_classes:
            (old, new), classes = self._answers(after), _class_scores(before).shape[-1]
            found = class_indices(labels, self.all_labels, classes)
            if found and len(old) == len(labels):
                return self._classified(quality, *found, old, new)
        if self.probabilities or labels.dtype.kind not in "fiu" or labels.size != before.size:
            return None
        truth = labels.reshape(before.shape)
        drop = 100 * (noise_share(truth, after) - noise_share(truth, before))
        return replace(quality, measure="R²", drop=drop), []

    def _classified(
        self, quality: Quality, names: tuple[Label, ...], *answers: np.ndarray
    ) -> tuple[Quality, list[str]]:
        """`answers` are the true ones, the source's and the file's."""
        truth, old, new = answers
        drop = 100 * float((old == truth).mean() - (new == truth).mean())
        quality = replace(quality, measure="accuracy", drop=drop)
        faults = list(_lost_classes(names, truth, old, new, self.max_drop))
        if self.held_out is not None:
            truth, old, new = (each[self.held_out] for each in answers)
            faults = faults or list(_lost_classes(names, truth, old, new, self.max_drop))
        return _with_accuracy(quality, names, truth, old, new) if len(truth) else quality, faults


def _with_accuracy(
    quality: Quality, names: tuple[Label, ...], truth: np.ndarray, old: np.ndarray, new: np.ndarray
) -> Quality:
    def recall(index: int) -> ClassRecall:
        rows = truth == index
        before, after = (float((each[rows] == index).mean()) for each in (old, new))
        return ClassRecall(names[index], int(rows.sum()), before, after)

    before, after = (float((each == truth).mean()) for each in (old, new))
    classes = [recall(index) for index in np.unique(truth)]
    return replace(quality, accuracy_before=before, accuracy_after=after, classes=classes)


def _class_scores(values: np.ndarray) -> np.ndarray:
    """A single probability stands for two classes."""
    values = values.reshape(len(values), 1) if values.ndim == 1 else values
    return np.concatenate([1 - values, values], -1) if values.shape[-1] == 1 else values


def _lost_classes(
    names: tuple[Label, ...],
    truth: np.ndarray,
    old: np.ndarray,
    new: np.ndarray,
    max_drop: float,
    *,
    only_halved: bool = False,
) -> Iterator[str]:
    """Classes that lose more than `max_drop` beyond chance, or half of what they had.

    Against the source's own answers every change is a loss, so `only_halved` is the test there.
    """
    for index in np.unique(truth):
        rows = truth == index
        had, has = old[rows] == index, new[rows] == index
        net, flips = had.sum() - has.sum(), (had != has).sum()
        beyond_chance = net - 2 * math.sqrt(flips) > max_drop / 100 * rows.sum()
        halved = net >= 3 and has.sum() <= had.sum() / 2 and 100 * net / rows.sum() > max_drop
        if halved or (beyond_chance and not only_halved):
            yield (
                f"the recall of class {names[index]} falls from {had.mean():.0%} to "
                f"{has.mean():.0%} on {rows.sum()} samples"
            )


def gates_for(graph: Graph, split: Split, before: list[np.ndarray], max_drop: float) -> list[Gate]:
    """One for each output of the source, whose values are `before`. Labels go with the first."""
    gates: list[Gate] = []
    for (name, tensor), values in zip(graph.outputs.items(), before, strict=True):
        op = tensor.producer and tensor.producer.op
        softmax = isinstance(op, ops.Softmax) and op.axis == tensor.rank - 1
        binary = bool(op and op.kind == "sigmoid") and values.size == len(values)
        labels = (None, None) if gates else (split.labels, split.all_labels)
        gates.append(Gate(name, values, softmax or binary, *labels, max_drop, split.held_out))
    return gates
