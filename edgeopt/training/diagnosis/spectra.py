"""The Jacobian's singular values and the Hessian's top eigenvalue."""

import math

import numpy as np
import tensorflow as tf
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from edgeopt.training.diagnosis.probe import Probe, Unmeasurable, dense_gradients
from edgeopt.training.diagnosis.results import Curvature, Jacobian

_JACOBIAN_SAMPLES = 16
_ROUNDING = 1e-6  # of the largest singular value, in float32
_MOST_OUTPUTS = 32  # each takes a backward pass
_LANCZOS_VECTORS, _LANCZOS_RESTARTS, _LANCZOS_TOLERANCE = 10, 20, 1e-3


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
        except (
            LookupError,
            NotImplementedError,
            TypeError,
            ValueError,
            tf.errors.OpError,
        ) as error:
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
