"""BN, arithmetic with constants, and arithmetic between tensors."""

import numpy as np

from edgeopt.formats.limits import bad_variance
from edgeopt.formats.onnx.carried import label
from edgeopt.formats.onnx.layers.reading import Reading, reads
from edgeopt.formats.onnx.values import Call, Value, require
from edgeopt.graph.maps import Map, along, constant, fits
from edgeopt.graph.ops import Add, Affine, Multiply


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
    change = Map.of(scale, shift, source.rank)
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
