"""A Hypothesis strategy for Keras models made of every layer that we write natively."""

import keras
import numpy as np
from hypothesis import assume
from hypothesis import strategies as st
from keras import layers as L
from keras import ops

from edgeopt.formats.keras.keras2.layers import MultiAxisBatchNormalization
from edgeopt.graph import functions
from tests.networks import inputs_for, predict, settle

FUNCTIONS = [row.keras for row in functions.FUNCTIONS.values() if row.keras]
WIDTHS = [1, 2, 3, 4, 6, 8, 17, 20, 33]


class Choices:
    def __init__(self, generator):
        self.generator = generator

    def __call__(self, *options):
        return options[self.generator.integers(len(options))]

    def axis(self, x):
        return self(-1, -1, *range(1, len(x.shape)))


def _named(kind, x, suffix=""):
    return getattr(L, f"{kind}{len(x.shape) - 2}D{suffix}")


def _sizes(pick, x, *options):
    return tuple(min(pick(*options), length) for length in x.shape[1:-1])


def batch_norm(pick, x, others):
    if len(x.shape) > 2 and pick(*range(8)) == 0:
        return MultiAxisBatchNormalization(axis=(1, 2))(x)
    options = {"scale": pick(True, True, False), "center": pick(True, True, False)}
    return L.BatchNormalization(pick.axis(x), epsilon=pick(1e-3, 1e-5, 0.1), **options)(x)


def constants(pick, x, others):
    row = pick.generator.uniform(0.5, 2, x.shape[-1]).astype("float32")
    return pick(
        lambda: L.Rescaling(pick(0.1, -2.0), pick(0.0, 1.5))(x),
        lambda: L.Normalization(mean=row, variance=row, invert=pick(False, True))(x),
        lambda: x * row,
        lambda: ops.subtract(row, x),
        lambda: (x + 3) / 6,
        lambda: -x,
        lambda: L.Dropout(0.5)(x),
    )()


def activation(pick, x, others):
    shared = [axis for axis in range(1, len(x.shape)) if pick(True, False)]
    return pick(
        L.ReLU,
        L.ReLU,
        lambda: L.Activation(pick(*FUNCTIONS)),
        lambda: L.Activation(pick(*FUNCTIONS)),
        lambda: L.ELU(pick(1.0, 0.3, 2.0)),
        lambda: L.LeakyReLU(pick(0.01, 0.3, 1.5)),
        lambda: L.PReLU(shared_axes=shared),
        lambda: L.ReLU(max_value=pick(6.0, 1.5)),
        lambda: L.Softmax(pick.axis(x)) if min(x.shape[1:]) > 1 else L.ELU(),
    )()(x)


def _weighted(pick):
    return {"use_bias": pick(True, False), "activation": pick(None, None, None, "relu", "elu")}


def dense(pick, x, others):
    return L.Dense(pick(*WIDTHS), **_weighted(pick))(x)


def convolution(pick, x, others):
    if len(x.shape) not in (3, 4):
        return dense(pick, x, others)
    channels, filters = x.shape[-1], pick(*WIDTHS)
    kernel = _sizes(pick, x, 1, 2, 3, 3, 5)
    options = _weighted(pick) | {"padding": pick("same", "valid"), "strides": pick(1, 1, 2, 3)}
    if options["strides"] == 1 and min(x.shape[1:-1]) >= 2 * max(kernel):
        options["dilation_rate"] = pick(1, 2)
    kind = pick("plain", "plain", "grouped", "depthwise", "separable", "transposed")
    if kind == "depthwise":
        return _named("DepthwiseConv", x)(kernel, depth_multiplier=pick(1, 1, 2), **options)(x)
    if kind == "separable":
        return _named("SeparableConv", x)(filters, kernel, depth_multiplier=pick(1, 2), **options)(
            x
        )
    if kind == "transposed" and max(x.shape[1:-1]) < 12:
        options.pop("dilation_rate", None)  # TensorFlow has no CPU kernel for that
        return _named("Conv", x, "Transpose")(filters, kernel, **options)(x)
    if kind == "grouped" and channels % 2 == 0:
        return _named("Conv", x)(2 * filters, kernel, groups=2, **options)(x)
    if len(x.shape) == 3 and pick(True, False):
        options["padding"] = "causal"
    return _named("Conv", x)(filters, kernel, **options)(x)


def pooling(pick, x, others):
    if len(x.shape) not in (3, 4):
        return activation(pick, x, others)
    kind = pick("MaxPooling", "AveragePooling")
    return pick(
        lambda: _named(kind, x)(_sizes(pick, x, 2, 3), pick(1, 2, 3), pick("same", "valid"))(x),
        lambda: _named(kind, x)(_sizes(pick, x, 2))(x),
        lambda: _named("Global" + kind, x)(keepdims=pick(True, False))(x),
        lambda: ops.mean(x, pick.axis(x), keepdims=pick(True, False)),
    )()


def movement(pick, x, others):
    rank, size = len(x.shape), int(np.prod(x.shape[1:]))
    factor = next((n for n in (4, 3, 2) if size % n == 0), 1)
    moves = [
        lambda: L.Flatten()(x),
        lambda: L.Reshape(pick((factor, -1), (-1, 1, factor), (-1, x.shape[-1])))(x),
        lambda: L.Permute(pick.generator.permutation(range(1, rank)).tolist())(x),
        lambda: x[..., pick(0, x.shape[-1] // 2) :: pick(1, 2)],
        lambda: ops.pad(x, [(0, 0), *((pick(0, 1), pick(0, 2)) for _ in range(1, rank))]),
    ]
    if rank in (3, 4):
        crop = [(int(length > 2), int(length > 3)) for length in x.shape[1:-1]]
        moves += [
            lambda: _named("ZeroPadding", x)(pick(1, 2))(x),
            lambda: _named("Cropping", x)(crop if rank == 4 else crop[0])(x),
            lambda: x[:, -1],
        ]
    if rank in (3, 4) and max(x.shape[1:-1]) < 12:
        smooth = {"interpolation": pick("nearest", "bilinear")} if rank == 4 else {}
        moves.append(lambda: _named("UpSampling", x)(pick(2, 3), **smooth)(x))
    return pick(*moves)()


def join(pick, x, others):
    alike = [other for other in others if other.shape == x.shape and other is not x]
    other = pick(*alike) if alike and pick(True, True, False) else L.Dense(x.shape[-1])(x)
    if len(x.shape) > 2 and pick(*range(5)) == 0:
        other = ops.mean(other, tuple(range(1, len(x.shape) - 1)), keepdims=True)
        return pick(L.Add, L.Multiply)()([x, other])
    layer = pick(
        L.Add, L.Add, L.Subtract, L.Multiply, L.Average, lambda: L.Concatenate(pick.axis(x))
    )
    return layer()(pick([x, other], [other, x]))


STEPS = (
    [batch_norm] * 4 + [activation, convolution, join] * 2 + [constants, dense, pooling, movement]
)


def _make_awkward(model, pick):
    """Gammas that are zero or nearly, and variances of zero, in one channel here and there."""
    for weight in model.weights:
        if weight.name in ("gamma", "moving_variance") and pick(*range(6)) == 0:
            values = weight.numpy()
            if values.size > 2:
                values.flat[0] = pick(0.0, 1e-20, 1e-6, 1e-3)
                weight.assign(values)


def build_model(seed, steps):
    pick = Choices(np.random.default_rng(seed))
    keras.utils.set_random_seed(seed)
    shapes = [(5,), (20,), (9, 3), (12, 4), (7, 6, 1), (8, 8, 3), (6, 9, 4), (5, 5, 16)]
    shape = pick(*shapes)
    inputs = [keras.Input(shape, name=f"in{index}") for index in range(pick(1, 1, 1, 2))]
    tensors = [*inputs, L.Add()(inputs)] if len(inputs) > 1 else list(inputs)
    first = len(tensors) - 1
    for step in steps:
        x = pick(*tensors[first:]) if pick(*range(12)) == 0 else tensors[-1]
        if np.prod(x.shape[1:]) < 3000:
            tensors.append(step(pick, x, tensors))
    outputs = [tensors[-1], pick(*tensors[first + 1 :])] if pick(*range(4)) == 0 else [tensors[-1]]
    model = settle(keras.Model(inputs, outputs), signs=pick([1], [-1, 1]), seed=seed)
    _make_awkward(model, pick)
    return model


def live_model(seed, steps):
    """One with an output that ignores its input is rightly refused, so it is no example."""
    model = build_model(seed, steps)
    assume(all(np.ptp(y, axis=0).any() for y in predict(model, inputs_for(model, count=32))))
    return model


# Only the recipe is drawn, so that a failure prints in a form that `build_model` takes.
recipes = st.tuples(
    st.integers(0, 2**31), st.lists(st.sampled_from(STEPS), min_size=3, max_size=14)
)
