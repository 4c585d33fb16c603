"""Backpropagation against central differences, in float64."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from unittest.mock import patch

import keras
import numpy as np
import tensorflow as tf

from edgeopt.errors import EdgeoptError, brief
from edgeopt.training.diagnosis.layer_health import leaf_layers
from edgeopt.training.diagnosis.probe import Probe, overriding
from edgeopt.training.diagnosis.results import GradientCheck, WeightCheck

TOLERANCE = 1e-4
_ROWS = 8  # few, so that a step seldom crosses a ReLU's kink
# A short step drowns in rounding and a long one in curvature; a right gradient passes with any.
_STEPS = (1e-6, 1e-8, 1e-4, 1e-2)
_ROUNDING = 1e-14  # of the loss
_SURE = 10  # a miss must be this many times the difference's own uncertainty


def check_gradients(probe: Probe) -> GradientCheck:
    """Each weight array is moved along its own gradient, and in a random direction."""
    probe = probe.first(_ROWS)
    inputs = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in probe.inputs]
    probe, generator = replace(probe, inputs=inputs), np.random.default_rng(0)
    variables = probe.model.trainable_variables
    with _in_float64(probe.model):
        try:
            _, gradients = probe.loss_and_gradients()
            loss = tf.function(probe.loss).get_concrete_function()
        except (TypeError, ValueError, tf.errors.OpError) as error:
            raise EdgeoptError(
                f"--gradcheck cannot run the model in float64 ({brief(error, 200)}); make each "
                "custom layer compute in the type of its input."
            ) from error
        checks = [
            _check(variable.path, weight, gradient.numpy(), lambda: float(loss()), generator)
            for variable, weight, gradient in zip(variables, probe.weights, gradients, strict=True)
        ]
    verdicts = {id(v): check.verdict for v, check in zip(variables, checks, strict=True)}
    return GradientCheck("wrong" not in verdicts.values(), checks, _suspects(probe.model, verdicts))


def _check(
    name: str,
    weight: tf.Variable,
    gradient: np.ndarray,
    loss: Callable[[], float],
    generator: np.random.Generator,
) -> WeightCheck:
    original, centre = weight.numpy(), loss()

    def loss_at(offset: np.ndarray) -> float:
        weight.assign(original + offset)
        return loss()

    def along(direction: np.ndarray) -> tuple[str, float]:
        claimed, trials = float(np.vdot(gradient, direction)), []
        for step in _STEPS:
            ahead, behind = loss_at(step * direction), loss_at(-step * direction)
            measured, rounding = (ahead - behind) / (2 * step), _ROUNDING * abs(centre) / step
            miss, size = abs(measured - claimed), max(abs(measured), abs(claimed))
            if miss <= TOLERANCE * size:
                return "right", miss / size if size else 0.0
            # The one-sided differences part at a kink, and where a layer rounds to float32.
            trials.append((abs(ahead + behind - 2 * centre) / (2 * step) + rounding, miss, size))
        if size <= rounding:  # both are zero, as for a bias that a BN takes off again
            return "right", 0.0
        doubt, miss, size = min(trials)
        return ("wrong" if miss > _SURE * doubt else "undecided"), miss / size

    directions = [generator.standard_normal(gradient.shape), gradient]
    if not (math.isfinite(centre) and np.isfinite(gradient).all()):
        return WeightCheck(name, math.nan, "undecided")
    results = [along(each / np.linalg.norm(each)) for each in directions if np.linalg.norm(each)]
    weight.assign(original)
    verdict = next(v for v in ("wrong", "right", "undecided") if v in dict(results))
    return WeightCheck(name, max(error for v, error in results if v == verdict), verdict)


def _suspects(model: keras.Model, verdicts: dict[int, str]) -> list[str]:
    """A fault spoils every gradient ahead of it: it lies from the last wrong one to a right one."""
    suspects: list[str] = []
    reaching = False
    for name, layer in leaf_layers(model):
        own = {verdicts.get(id(weight)) for weight in layer.weights}
        if "wrong" in own:
            suspects, reaching = [], True
        if reaching:
            suspects.append(name)
        reaching = reaching and ("wrong" in own or "right" not in own)
    return suspects


@contextmanager
def _in_float64(model: keras.Model) -> Iterator[None]:
    """Lends the model wide copies of its weights. Custom layers need no config for this."""
    from keras.src.backend.common import dtypes

    with ExitStack() as stack:
        # Keras rounds the result of every operation down to 32 bits by this table.
        stack.enter_context(patch.dict(dtypes.BIT64_TO_BIT32_DTYPE, float64="float64"))
        for layer in model._flatten_layers():
            stack.enter_context(overriding(layer, _dtype_policy=keras.DTypePolicy("float64")))
            # A nested model casts what it is handed to the type of its input.
            tensors = getattr(getattr(layer, "_functional", layer), "_inputs", ())
            for port in (*tensors, *(tensor._keras_history.operation for tensor in tensors)):
                if "float" in port.dtype:
                    stack.enter_context(overriding(port, _dtype="float64"))
        for weight in model.weights:
            if "float" in weight.dtype:
                wide = tf.Variable(tf.cast(weight.value, tf.float64), trainable=weight.trainable)
                stack.enter_context(overriding(weight, _value=wide, _dtype="float64"))
        yield
