"""The types and shapes of one node's outputs, from ONNX's own rules."""

from collections import Counter
from collections.abc import Mapping
from itertools import zip_longest

import onnx
from onnx import helper, numpy_helper

from edgeopt.errors import EdgeoptError, brief
from edgeopt.formats.onnx.evaluation import sizes_in
from edgeopt.formats.onnx.preparing import SMALL
from edgeopt.formats.onnx.single import in_runtime
from edgeopt.formats.onnx.upgrading import opsets_of
from edgeopt.formats.onnx.values import BATCH, Call, Dim, Value, fixed_count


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
