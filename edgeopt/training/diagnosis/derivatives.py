"""The Jacobian's singular values, the Hessian's top eigenvalue, and the gradient check.

That check sets backpropagation against central differences, in float64.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import keras
import numpy as np
import tensorflow as tf
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from edgeopt.errors import explained
from edgeopt.formats.keras.internals import Copies
from edgeopt.training.diagnosis.layer_health import leaf_layers
from edgeopt.training.diagnosis.probe import Probe, Unmeasurable, dense_gradients
from edgeopt.training.diagnosis.results import Curvature, GradientCheck, Jacobian, WeightCheck

_JACOBIAN_SAMPLES = 16
_ROUNDING = 1e-6  # of the largest singular value, in float32
_MOST_OUTPUTS = 32  # each takes a backward pass
_LANCZOS_VECTORS, _LANCZOS_RESTARTS, _LANCZOS_TOLERANCE = 10, 20, 1e-3
TOLERANCE = 1e-4
_ROWS = 8  # few, so that a step seldom crosses a ReLU's kink
# A short step drowns in rounding and a long one in curvature; a right gradient passes with any.
_STEPS = (1e-6, 1e-8, 1e-4, 1e-2)
_LOSS_ROUNDING = 1e-14
_SURE = 10  # a miss must be this many times the difference's own uncertainty


def measure_jacobian(probe: Probe) -> Jacobian:
    """Of the scores by the raw inputs, in inference mode, where samples are independent."""
    inputs = [tf.constant(x[:_JACOBIAN_SAMPLES]) for x in probe.inputs]
    real = [x for x in inputs if x.dtype.is_floating]
    if not real:
        raise Unmeasurable("the model has no real-valued input")
    count = len(real[0])
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(real)
        scores = tf.reshape(probe.scores(inputs), (count, -1))
        width = scores.shape[1]
        chosen = np.linspace(0, width - 1, min(width, _MOST_OUTPUTS), dtype=int)
        outputs = [scores[:, index] for index in chosen]
    rows = [
        np.hstack([np.reshape(part, (count, -1)) for part in dense_gradients(tape, output, real)])
        for output in outputs
    ]
    matrices = np.stack(rows, axis=1, dtype=np.float64)
    if not np.isfinite(matrices).all():
        raise Unmeasurable("it overflows")
    values = np.median(np.linalg.svd(matrices, compute_uv=False), axis=0).tolist()
    rank = sum(value > _ROUNDING * values[0] for value in values)
    return Jacobian(values, rank, values[0] / values[rank - 1] if rank else math.nan, count)


def measure_curvature(probe: Probe) -> Curvature:
    """Lanczos on Hessian-vector products. Power iteration could find a negative eigenvalue."""
    probe = probe.copied(Copies())
    weights = probe.weights
    sizes = [math.prod(weight.shape) for weight in weights]
    size = sum(sizes)

    @tf.function(autograph=False)
    def product(vector: tf.Tensor) -> tf.Tensor:
        parts = zip(tf.split(vector, sizes), weights, strict=True)
        directions = [tf.cast(tf.reshape(part, w.shape), w.dtype) for part, w in parts]
        with tf.GradientTape() as tape:
            _, gradients = probe.loss_and_gradients()
        results = dense_gradients(tape, gradients, weights, output_gradients=directions)
        return tf.concat([tf.reshape(tf.cast(each, tf.float64), [-1]) for each in results], 0)

    def multiply(vector: np.ndarray) -> np.ndarray:
        try:
            result = product(tf.constant(vector.ravel(), tf.float64)).numpy()
        except Exception as error:  # TensorFlow's errors share no narrower base
            raise Unmeasurable("TensorFlow has no second derivative for a layer") from error
        if not np.isfinite(result).all():
            raise Unmeasurable("it overflows")
        return result

    start = np.random.default_rng(0).standard_normal(size)
    if not multiply(start).any():
        top = 0.0
    elif size <= _LANCZOS_VECTORS:
        top = np.linalg.eigvalsh(np.stack([multiply(unit) for unit in np.eye(size)]))[-1]
    else:
        try:
            (top,) = eigsh(
                LinearOperator((size, size), multiply, dtype=np.float64),
                k=1,
                which="LA",
                v0=start,
                ncv=_LANCZOS_VECTORS,
                maxiter=_LANCZOS_RESTARTS,
                tol=_LANCZOS_TOLERANCE,
                return_eigenvectors=False,
            )
        except ArpackError as error:
            raise Unmeasurable("the iteration did not converge") from error
    return Curvature(float(top), 2 / float(top) if top > 0 else None)


def check_gradients(probe: Probe) -> GradientCheck:
    """Each weight array is moved along its own gradient, and in a random direction."""
    narrow, generator = probe.first(_ROWS), np.random.default_rng(0)
    inputs = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in narrow.inputs]
    wide = replace(narrow, inputs=inputs).copied(Copies(float64=True, wide_weights=True))
    way_out = "make each custom layer compute in the type of its input"
    with explained("--gradcheck cannot run the model in float64", way_out):
        _, gradients = wide.loss_and_gradients()
        loss = tf.function(wide.loss).get_concrete_function()
    variables, checks = probe.model.trainable_variables, []
    _, usual = narrow.loss_and_gradients()
    for variable, weight, *both in zip(variables, wide.weights, gradients, usual, strict=True):
        checks.append(
            _check(variable.path, weight, both[0].numpy(), lambda: float(loss()), generator)
        )
        if both[1].numpy().any() and not both[0].numpy().any():  # a closure holds the original
            checks[-1] = WeightCheck(variable.path, math.nan, "undecided")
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
            measured, rounding = (ahead - behind) / (2 * step), _LOSS_ROUNDING * abs(centre) / step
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
