"""BN, arithmetic, activations, casts, and the operators that do nothing at inference."""

from dataclasses import replace

import numpy as np
import onnx

from edgeopt.formats.onnx.carried import label, training_error
from edgeopt.formats.onnx.layers.movement import permutation
from edgeopt.formats.onnx.layers.reading import Reading, reads
from edgeopt.formats.onnx.values import Call, Value
from edgeopt.formats.source import bad_variance, require
from edgeopt.graph import FUNCTIONS, SELU_ALPHA, SELU_SCALE, AffineMap, along, constant, fits
from edgeopt.graph.ops import Activation, Add, Affine, Cast, Multiply, Op, Softmax
from edgeopt.passes.fuse_idioms import clip
from edgeopt.passes.patterns import near

_FUNCTION_OF = {row.onnx: name for name, row in FUNCTIONS.items() if row.onnx}
_CASTABLE = {"float32", "bool", "uint8", "int8", "int16", "int32", "int64"}


def per_sample(array: np.ndarray, source: Value) -> np.ndarray:
    """A constant that is the same for every sample and leaves the shape of `source` alone."""
    require(array.size and fits(array.shape, source.shape) and np.isfinite(array).all())
    compact = constant(array, source.rank)
    require(len(compact) == 1)
    return compact


@reads("BatchNormalization")
def _batch_norm(call: Call) -> Reading:
    source = call.data()
    vectors = [call.weights(index) for index in range(1, 5)]
    require(source.rank > 1)
    source.learn(1, vectors[0].size)
    require(all(each.shape == source.shape[1:2] for each in vectors))
    gamma, beta, mean, variance = (along(each, (1,), source.rank) for each in vectors)
    variance = variance + call.attribute("epsilon", 1e-5)
    call.ignore("momentum")
    if not variance.min() > 0:
        raise bad_variance(label(call.node))
    op = Affine.standardising("batch_norm", mean, np.sqrt(variance), gamma, beta)
    return Reading([source], [op])


def _affine(source: Value, scale: np.ndarray | float, shift: np.ndarray | float) -> Reading:
    change = AffineMap.of(scale, shift, source.rank)
    return Reading([source], [Affine(change)] if change.cost else [])


@reads("Neg")
def _negate(call: Call) -> Reading:
    return _affine(call.data(), -1, 0)


@reads("Add", "Sub", "Mul", "Div", "Sum")
def _arithmetic(call: Call) -> Reading:
    operands = call.operands()
    constants = [index for index, value in enumerate(operands) if value.constant is not None]
    if not constants:
        return _between_tensors(call)
    require(len(operands) == 2)
    leading = constants[0] == 0
    source = call.data(int(leading))
    values = per_sample(call.constant(constants[0]), source)
    if call.kind == "Mul":
        return _affine(source, values, 0)
    if call.kind == "Div":
        require(not leading and values.all())
        return _affine(source, 1 / values, 0)
    if call.kind == "Sub":
        return _affine(source, -1, values) if leading else _affine(source, 1, -values)
    return _affine(source, 1, values)


def _between_tensors(call: Call) -> Reading:
    operands = [call.data(index) for index in range(len(call.inputs))]
    require(call.kind != "Div" and len({value.rank for value in operands}) == 1)
    for index, value in enumerate(operands):
        # `y * gate.expand_as(y)`: broadcasting does the same.
        expand = value.made_by("Expand")
        others = operands[:index] + operands[index + 1 :]
        if expand and any(other.dims == value.dims for other in others):
            small = expand.operand()
            operands[index] = small if small.native and small.rank == value.rank else value
    op = Multiply() if call.kind == "Mul" else Add(subtract=call.kind == "Sub")
    return Reading(operands, [op] * (len(operands) - 1))


def _applied(call: Call, *ops: Op) -> Reading:
    return Reading([call.data()], list(ops))


@reads(*_FUNCTION_OF)
def _activation(call: Call) -> Reading:
    """The readers below take the place of this one, where attributes change the function."""
    op = Activation(_FUNCTION_OF[call.kind])
    if "alpha" in op.arguments:
        default = onnx.defs.get_schema(call.kind).attributes["alpha"].default_value.f
        op = replace(op, alpha=call.attribute("alpha", default))
    return _applied(call, op)


@reads("PRelu")
def _prelu(call: Call) -> Reading:
    return _applied(call, Activation("prelu", slopes=per_sample(call.weights(1), call.data())))


@reads("Selu")
def _selu(call: Call) -> Reading:
    alpha, scale = call.attribute("alpha", SELU_ALPHA), call.attribute("gamma", SELU_SCALE)
    if near(alpha, SELU_ALPHA) and near(scale, SELU_SCALE):
        return _applied(call, Activation("selu"))
    return _applied(
        call, Activation("elu", alpha), Affine(AffineMap.of(scale, 0, call.data().rank))
    )


@reads("HardSigmoid")
def _hard_sigmoid(call: Call) -> Reading:
    alpha, beta = call.attribute("alpha", 0.2), call.attribute("beta", 0.5)
    if beta == 0.5:
        return _applied(call, Activation("hard_sigmoid", alpha))
    return _applied(call, Affine(AffineMap.of(alpha, beta, call.data().rank)), clip(0, 1))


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
