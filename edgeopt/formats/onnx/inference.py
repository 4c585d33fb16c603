"""Works out each node's types and shapes, and the tensors that do not depend on the data.

A shape may be known in part. Operators that only move its entries about are run on the entries'
positions, so `[batch, 8, 8]` keeps its name for the batch through a Gather or a Concat.
"""

from collections import Counter
from collections.abc import Mapping
from itertools import zip_longest

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from edgeopt.errors import EdgeoptError, brief
from edgeopt.formats.onnx.carried import opsets_of, subgraphs
from edgeopt.formats.onnx.preparing import SMALL
from edgeopt.formats.onnx.reference import in_reference, in_runtime
from edgeopt.formats.onnx.values import BATCH, Call, Dim, Value, fixed_count

_INTEGERS = (TensorProto.INT32, TensorProto.INT64)
_MOVERS = {"Concat", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Unsqueeze"}
# Random, or (DequantizeLinear) the mark by which a runtime knows quantized weights.
_LEFT_TO_RUN_TIME = ("Random", "Bernoulli", "Multinomial", "Dropout", "DequantizeLinear")
# A constant that outgrows both this and its operands is smaller left as an operator.
_MOST_GROWTH = 1 << 16
_MOST_MULTIPLE = 16


class OnlyBatchOne(Exception):
    """The model declares a free batch, but a Reshape in it has a batch of 1 written in."""


class Inference:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.imports, self.opsets = list(model.opset_import), opsets_of(model)
        self.declared = {info.name: info.type for info in model.graph.value_info}

    def infer(self, call: Call, reads: list[Value]) -> None:
        if all(value.type.WhichOneof("value") for value in reads):
            types = self._types(call, reads)
            for output in call.outputs:
                output.adopt(types.get(output.name, output.type))
        if call.kind == "Reshape":
            _resolve_reshape(call)
        elif call.kind == "Expand":
            _resolve_expand(call)
        elif call.kind == "Tile":
            _resolve_tile(call)
        for output in call.outputs:
            if output.dims is None:
                self._recall(output)

    def _types(self, call: Call, reads: list[Value]) -> Mapping[str, onnx.TypeProto]:
        node, types = call.node, {value.name: value.type for value in reads}
        small = {
            value.name: value.constant
            for value in reads
            if value.constant is not None and value.constant.size <= SMALL
        }
        data = {name: numpy_helper.from_array(array) for name, array in small.items()}
        try:
            schema = onnx.defs.get_schema(node.op_type, self.opsets[node.domain], node.domain)
            return onnx.shape_inference.infer_node_outputs(
                schema, node, types, data, opset_imports=self.imports
            )
        except Exception:  # ONNX Runtime has more operators, and the last word on the rest
            types = {name: each for name, each in types.items() if name not in small}
        try:
            specs = in_runtime(node, types, small, self.opsets).outputs
        except EdgeoptError as error:
            raise call.unusable(brief(error.__cause__ or error)) from error
        return {
            # The runtime reports an unknown rank as a scalar.
            name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(t), shape or None)
            for name, shape, t in specs
        }

    def _recall(self, value: Value) -> None:
        """Falls back on the shape in the file, as after a Loop."""
        declared = self.declared.get(value.name)
        if declared and declared.tensor_type.HasField("shape"):
            value.adopt(declared)
            # Its names are not ours, and its batch may date from before that was made free.
            dims = (n if n and axis else value.free(axis) for axis, n in enumerate(value.shape))
            value.declare(value.element, tuple(dims))


def _resolve_tile(call: Call) -> None:
    """Keeps the names of the dimensions that are not repeated."""
    own, new, repeats = call.operand(0).dims, call.output.dims, call.operand(1).constant
    if own and new and repeats is not None and len(own) == len(new) == repeats.size:
        dims = (a if n == 1 else b for a, b, n in zip(own, new, repeats.flat, strict=True))
        call.output.declare(call.output.element, tuple(dims))


def _resolve_expand(call: Call) -> None:
    own, target = call.operand(0).dims, sizes_in(call.operand(1))
    if own is None or target is None:
        return
    pairs = zip_longest(own[::-1], target.ravel()[::-1], fillvalue=1)
    # Sizes that broadcast are equal unless one is 1, which two free ones might be.
    dims = [
        b if a == 1 else a if b in (1, a) or isinstance(a, int) else call.output.free(-back)
        for back, (a, b) in enumerate(pairs, 1)
    ]
    call.output.declare(call.output.element, tuple(dims[::-1]))


def _resolve_reshape(call: Call) -> None:
    """ONNX gives up on a target computed from shapes, as in `x.view(x.size(0), -1)`."""
    source, output, target = call.operand(0), call.output, sizes_in(call.operand(1))
    if target is None:
        return
    dims: list[Dim] = target.ravel().tolist()
    if not call.attribute("allowzero"):
        copied = dict(enumerate(source.dims or ()))
        dims = [dim or copied.get(axis, output.free(axis)) for axis, dim in enumerate(dims)]
    dims = [output.free(axis) if dim == -1 else dim for axis, dim in enumerate(dims)]
    whole = (source.base or source).dims
    if whole is not None and (placed := fixed_count(tuple(dims))):
        before, after = (Counter(d for d in each if isinstance(d, str)) for each in (whole, dims))
        spare, unknown = list((before - after).elements()), list((after - before).elements())
        ratio, rest = divmod(fixed_count(whole), placed)
        if len(unknown) == 1 and not rest:
            if not spare:
                dims[dims.index(unknown[0])] = ratio
            elif len(spare) == ratio == 1 and unknown != [BATCH]:
                dims[dims.index(unknown[0])] = spare[0]
        elif not unknown and spare == [BATCH] and (ratio, rest) == (1, 0):
            raise OnlyBatchOne
        if not spare and (rest or (not unknown and ratio != 1)):
            raise call.unusable(f"it cannot give shape {target.tolist()} to one of {list(whole)}.")
    output.declare(output.element, tuple(dims))


def sizes_in(value: Value) -> np.ndarray | None:
    """The entries of a shape-like tensor, as numbers or as names."""
    if value.sizes is not None:
        return value.sizes
    count = fixed_count(value.shape)
    if not value.fixed or count > SMALL or value.element not in _INTEGERS:
        return None
    if value.constant is not None:
        return value.constant.astype(object)
    names = [f"{value.name}[{index}]" for index in range(count)]
    return np.array(names, object).reshape([size or 0 for size in value.shape])


def evaluate(call: Call, opsets: dict[str, int], stored: int) -> None:
    """Fills in `constant` or `sizes` of the outputs where it can. The file has `stored` values."""
    given = [value for value in call.inputs if value]
    arrays = {value.name: value.constant for value in given if value.constant is not None}
    if call.kind == "CastLike" and given[0].name in arrays and given[1].element:
        arrays.setdefault(given[1].name, np.empty(0, given[1].dtype))
    if all(value.name in arrays for value in given):
        if _worth_folding(call, arrays, stored):
            for output, array in zip(call.outputs, _run(call, arrays, opsets), strict=False):
                output.hold(array)
    elif call.kind == "Shape" and given[0].dims is not None:
        part = slice(call.attribute("start"), call.attribute("end"))
        _hold_sizes(call.output, np.array(given[0].dims[part], object))
    elif call.kind == "Size" and given[0].fixed:
        call.output.hold(np.array(fixed_count(given[0].shape), np.int64))
    elif call.kind == "Cast" and given[0].sizes is not None:
        if call.output.element in (*_INTEGERS, TensorProto.FLOAT):
            _hold_sizes(call.output, given[0].sizes)
    elif call.kind in _MOVERS:
        _move_sizes(call, given if call.kind == "Concat" else given[:1], arrays, opsets)


def _worth_folding(call: Call, arrays: dict[str, np.ndarray], stored: int) -> bool:
    if call.node.domain or call.kind.startswith(_LEFT_TO_RUN_TIME) or any(subgraphs(call.node)):
        return False
    operands = sum(array.size for array in arrays.values())
    # A chain of Concats could otherwise double a constant at each step.
    room = min(max(_MOST_GROWTH, operands), _MOST_MULTIPLE * max(_MOST_GROWTH, stored))
    return all(output.fixed and fixed_count(output.shape) <= room for output in call.outputs)


def _move_sizes(
    call: Call, moved: list[Value], arrays: dict[str, np.ndarray], opsets: dict[str, int]
) -> None:
    entries: list[object] = []
    for value in moved:
        sizes = sizes_in(value)
        if sizes is None:
            return
        arrays[value.name] = len(entries) + np.arange(sizes.size).reshape(sizes.shape)
        entries += sizes.ravel().tolist()
    small = all(output.fixed and fixed_count(output.shape) <= SMALL for output in call.outputs)
    others = call.inputs[len(moved) :]
    if small and all(not v or (v.constant is not None and v not in moved) for v in others):
        for output, positions in zip(call.outputs, _run(call, arrays, opsets), strict=False):
            _hold_sizes(output, np.array(np.array(entries, object)[positions], object))


def _hold_sizes(value: Value, sizes: np.ndarray) -> None:
    if any(isinstance(size, str) for size in sizes.flat):
        value.sizes = sizes
    else:
        value.hold(sizes.astype(np.int64).astype(value.dtype))


def _run(call: Call, arrays: dict[str, np.ndarray], opsets: dict[str, int]) -> list[np.ndarray]:
    """The outputs, or nothing if ONNX's reference implementation cannot give them."""
    try:
        return in_reference(call.node, arrays, opsets)
    except Exception:  # the node is then carried, and the runtime judges it
        return []
