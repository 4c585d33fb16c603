"""Judges a reduced-precision file on held-out samples. One that loses too much is not written.

Loss is in points: of accuracy with class labels, of R² with continuous ones. Without labels it is
the accuracy that the source's own probabilities expect to lose or, for other outputs, the error's
variance as a percentage of the output's, channel by channel.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from edgeopt.data.labels import Label, class_indices

# Labels that fit the model badly would let anything pass, so the label-free loss is bounded too.
_UNLABELLED_SLACK = 5


@dataclass(frozen=True)
class ClassRecall:
    label: Label
    samples: int
    recall_before: float
    recall_after: float


@dataclass(frozen=True)
class Quality:
    """One output, before and after. `drop` is in points of `measure`; the others are fractions."""

    output: str
    samples: int
    snr_db: float
    measure: str
    drop: float
    agreement: float | None = None
    accuracy_before: float | None = None
    accuracy_after: float | None = None
    classes: list[ClassRecall] | None = None


def noise_share(before: np.ndarray, after: np.ndarray) -> float:
    """The error's variance over the output's, averaged over the channels that vary."""
    before, after = (
        np.asarray(a, float).reshape(len(a), -1, *a.shape[1:][-1:]) for a in (before, after)
    )
    noise = (
        np.nan_to_num(np.square(after - before), nan=np.inf)
        .reshape(-1, before.shape[-1])
        .mean(axis=0)
    )
    variance = before.reshape(-1, before.shape[-1]).var(axis=0)
    varying = variance > 1e-12 * np.square(before).mean()
    if not varying.any():
        return float(min(noise.mean() / (np.square(before).mean() or 1), 1))
    return float(np.minimum(noise[varying] / variance[varying], 1).mean())


@dataclass(frozen=True)
class Gate:
    """`before` is the source's output. `labels` go with it, and `all_labels` name every class."""

    output: str
    before: np.ndarray
    probabilities: bool
    labels: np.ndarray | None
    all_labels: np.ndarray | None
    max_drop: float

    def judge(self, after: np.ndarray) -> tuple[Quality, list[str]]:
        """The figures, and each reason to refuse the file."""
        before = self.before
        noise = float(np.square(after.astype(float) - before).mean())
        ratio = (before.astype(float).var(axis=0).mean() + 1e-30) / (noise + 1e-30)
        snr = 10 * math.log10(ratio) if math.isfinite(noise) else -999.0
        quality = Quality(
            self.output, len(before), snr, "variance", 100 * noise_share(before, after)
        )
        faults: list[str] = []
        if self.probabilities:
            scores = _class_scores(before)
            old, new = scores.argmax(-1), _class_scores(after).argmax(-1)
            regret = scores.max(-1) - np.take_along_axis(scores, new[..., None], -1)[..., 0]
            drop, agreement = 100 * float(regret.mean()), float((old == new).mean())
            quality = replace(quality, measure="expected accuracy", drop=drop, agreement=agreement)
            if self.labels is None:
                classes = tuple(range(scores.shape[-1]))
                faults += _lost_classes(
                    classes, old.ravel(), old.ravel(), new.ravel(), self.max_drop, only_halved=True
                )
        unlabelled = quality
        quality = self._with_labels(quality, after, faults)
        for each, limit in (
            (quality, self.max_drop),
            (unlabelled, _UNLABELLED_SLACK * self.max_drop),
        ):
            if not each.drop <= limit + 1e-9:
                faults.insert(
                    0, f"output '{self.output}' loses {each.drop:.2f} points of {each.measure}"
                )
                break
        return quality, faults

    def _with_labels(self, quality: Quality, after: np.ndarray, faults: list[str]) -> Quality:
        before, labels = self.before, self.labels
        if labels is None or self.all_labels is None:
            return quality
        one_a_sample = before.size == len(before) * before.shape[-1]
        scored = one_a_sample and (self.probabilities or before.shape[-1] > 1)
        found = scored and class_indices(labels, self.all_labels, max(before.shape[-1], 2))
        if found:
            names, truth = found
            old, new = (_class_scores(a.reshape(len(a), -1)).argmax(-1) for a in (before, after))
            faults += _lost_classes(names, truth, old, new, self.max_drop)
            accuracy = [float((each == truth).mean()) for each in (old, new)]
            recalls = [
                ClassRecall(
                    names[c], int(rows.sum()), *(float((e[rows] == c).mean()) for e in (old, new))
                )
                for c, rows in ((c, truth == c) for c in np.unique(truth))
            ]
            return replace(
                quality,
                measure="accuracy",
                drop=100 * (accuracy[0] - accuracy[1]),
                agreement=float((old == new).mean()),
                accuracy_before=accuracy[0],
                accuracy_after=accuracy[1],
                classes=recalls,
            )
        if labels.dtype.kind in "fiu" and labels.size == before.size and not self.probabilities:
            truth = labels.reshape(before.shape)
            drop = 100 * (noise_share(truth, after) - noise_share(truth, before))
            return replace(quality, measure="R²", drop=drop)
        return quality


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
