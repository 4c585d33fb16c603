"""The source model, or one node of it, in ONNX's reference implementation or in ONNX Runtime.

ONNX Runtime lacks most float64 kernels, so the reference does that arithmetic. It is wrong in
corners of other operators (pools with `ceil_mode`, grouped ConvTranspose), and a wrong answer here
would widen the tolerance. Those stay with ONNX Runtime, in float32.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper

from edgeopt.formats.onnx.carried import names_read, opsets_of
from edgeopt.formats.onnx.preparing import Prepared
from edgeopt.runtimes.base import Runner, Spec
from edgeopt.runtimes.ort import OrtRunner

_IN_FLOAT64 = {
    "Add", "BatchNormalization", "Clip", "Concat", "Conv", "Div", "Elu", "Flatten", "Gather",
    "Gemm", "GlobalAveragePool", "HardSigmoid", "Identity", "LeakyRelu", "MatMul", "Max", "Min",
    "Mul", "Neg", "PRelu", "ReduceMax", "ReduceMean", "Relu", "Reshape", "Selu", "Sigmoid", "Slice",
    "Softmax", "Split", "Squeeze", "Sub", "Sum", "Tanh", "Transpose", "Unsqueeze",
}  # fmt: skip
# Before this opset, the reference's BN mixes in the statistics of the batch.
_INFERENCE_BN_OPSET = 15


def _graph(node: onnx.NodeProto) -> onnx.GraphProto:
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    return onnx.GraphProto(name="single", node=[node], output=outputs)


def in_reference(
    node: onnx.NodeProto, arrays: dict[str, np.ndarray], opsets: dict[str, int]
) -> list[np.ndarray]:
    from onnx.reference import ReferenceEvaluator  # slow to import, and many models need none

    with np.errstate(all="ignore"):
        results = ReferenceEvaluator(_graph(node), opsets).run(None, arrays)
    return [np.asarray(result) for result in results]


def in_runtime(
    node: onnx.NodeProto,
    types: Mapping[str, onnx.TypeProto],
    constants: Mapping[str, np.ndarray],
    opsets: dict[str, int],
) -> OrtRunner:
    """`types` are those of the operands that are not `constants`."""
    graph = _graph(node)
    graph.input.extend(helper.make_value_info(*item) for item in types.items())
    graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in constants.items())
    imports = [helper.make_opsetid(*opset) for opset in opsets.items()]
    version = helper.find_min_ir_version_for(imports, ignore_unknown=True)
    model = helper.make_model(graph, opset_imports=imports, ir_version=version)
    return OrtRunner(model.SerializeToString(), optimise=False)


class Float64Runner(Runner):
    """Without `widen`, every operator runs in ONNX Runtime and in float32."""

    def __init__(self, prepared: Prepared, *, widen: bool = True) -> None:
        self._wide_ops = _IN_FLOAT64 if widen else set()
        self._graph, self._constants = prepared.model.graph, prepared.constants
        self._opsets = opsets_of(prepared.model)
        needed, self._steps = {port.name for port in self._graph.output}, []
        for node in reversed(self._graph.node):
            reads = names_read(node)
            self._steps.append((node, reads, set(reads) - needed))
            needed.update(reads)
        self._steps.reverse()
        self.outputs = [Spec(port.name, (), np.dtype(float)) for port in self._graph.output]

    def _invoke(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        values = self._constants | {s.name: a for s, a in zip(self.inputs, arrays, strict=True)}
        # The tensors that are float32 in the source, whatever we hold them in.
        floats = {name for name, array in values.items() if array.dtype == np.float32}
        for node, reads, last_read in self._steps:
            wide = not node.domain and node.op_type in self._wide_ops and reads[0] in floats
            dtype = np.float64 if wide else np.float32
            operands = {n: np.asarray(values[n], dtype if n in floats else None) for n in reads}
            results = self._run_node(node, operands, wide)
            for name, array in zip(filter(None, node.output), results, strict=True):
                values[name] = array
                if wide or array.dtype == np.float32:
                    floats.add(name)
            for name in last_read:
                del values[name]
        outputs = (port.name for port in self._graph.output)
        return [values[n].astype(np.float64) if n in floats else values[n] for n in outputs]

    def _run_node(
        self, node: onnx.NodeProto, operands: dict[str, np.ndarray], wide: bool
    ) -> list[np.ndarray]:
        if not wide:
            return in_runtime(node, {}, operands, self._opsets).session.run(None, {})
        if node.op_type == "Conv":
            return [convolve(node, *(operands[name] for name in node.input if name))]
        opsets = {"": _INFERENCE_BN_OPSET} if node.op_type == "BatchNormalization" else self._opsets
        return in_reference(node, operands, opsets)


def convolve(
    node: onnx.NodeProto, x: np.ndarray, kernel: np.ndarray, bias: np.ndarray | None = None
) -> np.ndarray:
    """Conv, where the reference's is slow. It shares nothing with the reader that it checks."""
    given = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    rank, groups, size = x.ndim - 2, given.get("group", 1), kernel.shape[2:]
    strides, dilations = (np.array(given.get(key, [1] * rank)) for key in ("strides", "dilations"))
    reach = dilations * (np.array(size) - 1) + 1
    pads = np.reshape(given.get("pads", [0, 0] * rank), (2, rank))
    if (rule := given.get("auto_pad", b"")).startswith(b"SAME"):
        total = np.maximum(
            (np.array(x.shape[2:]) - 1) // strides * strides + reach - x.shape[2:], 0
        )
        pads = np.array([total // 2, total - total // 2])[:: 1 if rule == b"SAME_UPPER" else -1]
    if pads.any():
        x = np.pad(x, [(0, 0), (0, 0), *pads.T])
    windows = sliding_window_view(x, tuple(reach), tuple(range(2, x.ndim)))
    windows = windows[tuple(slice(None, None, step) for step in (1, 1, *strides, *dilations))]
    # As (sample, group, the group's channels by window, position), for one product a group.
    window_first = np.moveaxis(windows, range(-rank, 0), range(2, 2 + rank))
    columns = window_first.reshape(len(x), groups, kernel[0].size, -1)
    sums = kernel.reshape(groups, -1, kernel[0].size) @ columns
    result = sums.reshape(len(x), len(kernel), *windows.shape[2 : 2 + rank])
    return result if bias is None else result + bias.reshape(-1, *[1] * rank)
