"""Activations, casts, and the operators that do nothing at inference."""

import numpy as np

from edgeopt.formats.onnx.layers.arithmetic import per_sample
from edgeopt.formats.onnx.layers.movement import permutation
from edgeopt.formats.onnx.layers.reading import Reading, reads
from edgeopt.formats.onnx.preparing import training_error
from edgeopt.formats.onnx.values import Call, require
from edgeopt.graph.maps import Map
from edgeopt.graph.ops import SELU_ALPHA, SELU_SCALE, Activation, Affine, Cast, Op, Softmax
from edgeopt.graph.ops.elementwise import Function

UNBOUNDED = float(np.finfo(np.float32).max)
_PLAIN: dict[str, Function] = {
    "Relu": "relu",
    "Tanh": "tanh",
    "Sigmoid": "sigmoid",
    "HardSwish": "hard_swish",
    "Swish": "swish",
}
_CASTABLE = {"float32", "bool", "uint8", "int8", "int16", "int32", "int64"}


def near(values: np.ndarray | float, wanted: float) -> bool:
    """Equal but for float32's rounding."""
    return bool(np.all(np.abs(values - wanted) <= 2e-7 * abs(wanted)))


def clip(low: float, high: float) -> Activation:
    bounds = (max(low, -UNBOUNDED), min(high, UNBOUNDED))
    return Activation("relu") if bounds == (0, UNBOUNDED) else Activation("clip", bounds=bounds)


def _applied(call: Call, *ops: Op) -> Reading:
    return Reading([call.data()], list(ops))


@reads(*_PLAIN)
def _plain(call: Call) -> Reading:
    return _applied(call, Activation(_PLAIN[call.kind]))


@reads("LeakyRelu")
def _leaky_relu(call: Call) -> Reading:
    return _applied(call, Activation("leaky_relu", call.attribute("alpha", 0.01)))


@reads("PRelu")
def _prelu(call: Call) -> Reading:
    return _applied(call, Activation("prelu", slopes=per_sample(call.weights(1), call.data())))


@reads("Elu")
def _elu(call: Call) -> Reading:
    return _applied(call, Activation("elu", call.attribute("alpha", 1.0)))


@reads("Selu")
def _selu(call: Call) -> Reading:
    alpha, scale = call.attribute("alpha", SELU_ALPHA), call.attribute("gamma", SELU_SCALE)
    if near(alpha, SELU_ALPHA) and near(scale, SELU_SCALE):
        return _applied(call, Activation("selu"))
    return _applied(call, Activation("elu", alpha), Affine(Map.of(scale, 0, call.data().rank)))


@reads("HardSigmoid")
def _hard_sigmoid(call: Call) -> Reading:
    alpha, beta = call.attribute("alpha", 0.2), call.attribute("beta", 0.5)
    if beta == 0.5:
        return _applied(call, Activation("hard_sigmoid", alpha))
    return _applied(call, Affine(Map.of(alpha, beta, call.data().rank)), clip(0, 1))


@reads("Clip")
def _clip(call: Call) -> Reading:
    low, high = call.constant(1, -np.inf), call.constant(2, np.inf)
    require(low.size == high.size == 1 and low.item() <= high.item())
    return _applied(call, clip(low.item(), high.item()))


@reads("Min", "Max")
def _one_sided_clip(call: Call) -> Reading:
    require(len(call.inputs) == 2)
    position = int(call.operand(0).constant is None)
    source = call.data(1 - position)
    bound = per_sample(call.constant(position), source)
    require(bound.size == 1)
    op = clip(bound.item(), np.inf) if call.kind == "Max" else clip(-np.inf, bound.item())
    return Reading([source], [op])


@reads("Softmax")
def _softmax(call: Call) -> Reading:
    return _applied(call, Softmax(call.axis(call.attribute("axis", -1))))


@reads("Identity")
def _identity(call: Call) -> Reading:
    return _applied(call)


@reads("Dropout")
def _dropout(call: Call) -> Reading:
    if call.constant(2, False).any():
        raise training_error(call.node)
    call.ignore("seed")
    return _applied(call)


@reads("Cast", "CastLike")
def _cast(call: Call) -> Reading:
    source, dtype = call.operand(), call.output.dtype
    call.ignore("to", "saturate", "round_mode")  # the last two are for 8-bit floats
    require(source.batched and {source.dtype, dtype} <= _CASTABLE)
    if source.dtype == dtype:
        return Reading([source], [])
    # `pixels.permute(0, 3, 1, 2).float()`: only floats are transposed natively, so cast first.
    transpose = source.made_by("Transpose")
    if transpose and dtype == "float32" and transpose.attribute("perm", [1])[0] == 0:
        return Reading([transpose.operand()], [Cast(dtype), permutation(transpose)])
    return Reading([source], [Cast(dtype)])
