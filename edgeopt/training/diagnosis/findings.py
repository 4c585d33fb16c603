"""From measurements to verdicts, each with its evidence and what to change."""

import math
from collections.abc import Iterator

import numpy as np

from edgeopt.training.diagnosis.results import (
    Curvature,
    Finding,
    Generalisation,
    GradientCheck,
    LayerHealth,
    Snapshot,
)

# How much backpropagation may shrink or grow between the last hidden layer and the first.
GRADIENT_RANGE = 1000
_EXPLODED_LOSS, _EXPLODED_NORM = 10, 100  # the loss is a multiple of guessing's
_SATURATED_SHARE, _SATURATED_LAYERS = 0.3, 3
_BOUNDED = ("sigmoid", "hard_sigmoid", "tanh", "hard_tanh", "softsign")
# Samples grow alike with depth, so even a fresh ReLU stack has silent units in its late layers.
_DEAD_IN_FIRST_LAYER, _DEAD_PER_LAYER, _DEAD_AT_DEPTH = 0.35, 0.04, 0.65
_FITTED, _UNLEARNT = 0.1, 0.9  # shares of guessing's loss
# The held-out error must pass the training error by this gap and this factor, for either pair.
_OVERFIT_GAPS = ((0.07, 3), (0.2, 1.5))
_SMALL_SAMPLE, _SMALL_SAMPLE_GAP = 500, (0.04, 10)  # so few rows are easily learnt by heart
_ONE_SIDED_95 = 1.645


def gradient_findings(state: Snapshot, labelled: bool, moment: str = "") -> Iterator[Finding]:
    """`moment` opens the evidence, if this is not the network that the tables show."""
    # Dead layers pass no gradient either, but they are the cause, and have their own verdict.
    vanishing = None if _dying_layers(state) else _vanishing(state)
    if evidence := _explosion(state) or (not vanishing and _huge_loss(state, labelled)):
        yield Finding(
            "exploding_gradients",
            moment + evidence,
            "Start from smaller weights (He for ReLU and ELU, LeCun for SELU), standardise inputs "
            "and targets, add BatchNorm, or clip the gradient by norm.",
        )
    if vanishing:
        yield Finding(
            "vanishing_gradients",
            moment + vanishing,
            "Use SELU with LeCun weights, or ELU with He weights; if the activation must stay, "
            "match the initialiser to it (Glorot for sigmoid and tanh) and add BatchNorm.",
        )


def _hidden(state: Snapshot) -> list[LayerHealth]:
    return state.layers[:-1]


def _ends(state: Snapshot) -> tuple[float, str]:
    """The backpropagated signal at the first hidden layer over that at the last, and in words."""
    trained = [layer for layer in _hidden(state) if layer.gradient_norm is not None]
    # Once the rows are fitted, the gradients have done their work, whatever they look like.
    if _has_fitted(state) or len(trained) < 2 or not trained[-1].signal_norm:
        return 1.0, ""
    first, last = trained[0], trained[-1]
    ratio = (first.signal_norm or 0) / (last.signal_norm or 1)
    return ratio, f"The gradient reaches {first.name} at {ratio:.2g} times its size at {last.name}."


def _explosion(state: Snapshot) -> str | None:
    if not math.isfinite(state.loss + state.gradient_norm):
        return "The loss or its gradient overflows."
    ratio, words = _ends(state)
    if ratio > GRADIENT_RANGE:
        return f"{words} Its norm is {state.gradient_norm:.2g}."
    return None


def _huge_loss(state: Snapshot, labelled: bool) -> str | None:
    # A confident, healthy network also has a high loss against made-up targets.
    ceiling = _EXPLODED_LOSS * state.guessing_loss * (1 if labelled else _EXPLODED_LOSS)
    if state.loss > ceiling and state.gradient_norm > _EXPLODED_NORM:
        return (
            f"The gradient's norm is {state.gradient_norm:.2g} and the loss {state.loss:.3g}, "
            f"where guessing costs {state.guessing_loss:.3g}."
        )
    return None


def _vanishing(state: Snapshot) -> str | None:
    ratio, words = _ends(state)
    if ratio < 1 / GRADIENT_RANGE:
        return words
    # Large weights can keep up the norm through the few units that are still on their slope.
    bounded = [layer.saturated or 0 for layer in _hidden(state) if layer.activation in _BOUNDED]
    flat = [share for share in bounded if share > _SATURATED_SHARE]
    if len(flat) >= max(_SATURATED_LAYERS * (2 if _has_fitted(state) else 1), len(bounded) / 2):
        return (
            f"{np.mean(flat):.0%} of the activations in {len(flat)} of {len(bounded)} hidden "
            "layers are saturated, and next to no gradient passes through those."
        )
    return None


def _dying_layers(state: Snapshot) -> list[LayerHealth]:
    mortal = [
        layer
        for layer in _hidden(state)
        if layer.dead is not None and layer.activation not in _BOUNDED
    ]
    dying = []
    for depth, layer in enumerate(mortal):
        usual = min(_DEAD_IN_FIRST_LAYER + depth * _DEAD_PER_LAYER, _DEAD_AT_DEPTH)
        luck = 0.75 / math.sqrt(layer.units)  # a narrow layer's share varies by chance
        if (layer.dead or 0) > min(usual + luck, 0.99):
            dying.append(layer)
    return dying


def dead_unit_findings(state: Snapshot, samples: int) -> Iterator[Finding]:
    if dying := _dying_layers(state):
        worst = max(dying, key=lambda layer: layer.dead or 0)
        others = f", and too many in {len(dying) - 1} more" if len(dying) > 1 else ""
        yield Finding(
            "dead_units",
            f"{worst.dead:.0%} of the units in {worst.name} pass no gradient for any of "
            f"{samples} samples{others}.",
            "Train again with a tenth of the learning rate, as dead units do not come back. "
            "Leaky ReLU keeps a gradient on its negative side, and BatchNorm re-centres units.",
        )


def overfitting_findings(fit: Generalisation) -> Iterator[Finding]:
    gap = fit.held_out_error - fit.train_error
    limits = (
        (*_OVERFIT_GAPS, _SMALL_SAMPLE_GAP) if fit.train_rows < _SMALL_SAMPLE else _OVERFIT_GAPS
    )
    large = any(gap > least and fit.held_out_error > k * fit.train_error for least, k in limits)
    if large and gap > _ONE_SIDED_95 * fit.gap_standard_error:
        yield Finding(
            "overfitting",
            f"The error is {fit.train_error:.1%} on {fit.train_rows:,} training rows but "
            f"{fit.held_out_error:.1%} on {fit.held_out_rows:,} held-out ones.",
            "More data helps most. Otherwise add dropout or L2, stop early, or use fewer units.",
        )


def _has_fitted(state: Snapshot) -> bool:
    return state.loss < _FITTED * state.guessing_loss


def has_learnt(state: Snapshot) -> bool:
    return state.loss < _UNLEARNT * state.guessing_loss


def not_learning_finding(state: Snapshot) -> Finding:
    return Finding(
        "not_learning",
        f"After training the loss is {state.loss:.3g}, where guessing costs "
        f"{state.guessing_loss:.3g}.",
        "Try ten times and a tenth of the learning rate, or more epochs, and check that the "
        "targets depend on the inputs.",
    )


def divergence_finding(
    epoch: int, rate: float, at_start: Curvature | None, bad_start: bool
) -> Finding:
    limit = at_start and at_start.max_stable_lr
    lower = min(rate / 10, (limit or rate) / 2)
    bound = f" Gradient descent is stable from the start only below {limit:.2g}." if limit else ""
    return Finding(
        "diverged",
        f"The loss blew up in epoch {epoch}, at a learning rate of {rate:g}.{bound}",
        "Mend the start first, as above; no learning rate makes up for it."
        if bad_start
        else f"Lower the learning rate to {lower:.1g}, clip by norm, or add BatchNorm.",
    )


def gradcheck_findings(check: GradientCheck) -> Iterator[Finding]:
    if wrong := [weight for weight in check.weights if weight.verdict == "wrong"]:
        worst = max(weight.relative_error for weight in wrong)
        where = f" in {', '.join(check.suspects)}" if check.suspects else ""
        yield Finding(
            "wrong_gradient",
            f"Backpropagation differs from central differences by up to {worst:.2%} for "
            f"{len(wrong)} of {len(check.weights)} weight arrays; the last is {wrong[-1].name}.",
            f"Look for a wrong custom gradient, or a stop_gradient,{where or ' in the model'}.",
        )
